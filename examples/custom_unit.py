"""A new hardware unit, defined outside the package: a divider that finds one bit in each cycle.

Running this file checks the unit and saves `ratios.twm`. It also works as a `--plugin`.
"""

import numpy as np
from amaranth import Cat, Module, Mux, Signal

import tilewright as tw
from tilewright import graph, hw, te
from tilewright.accel import isa

BITS = 7
PERIOD = BITS + 1  # Cycles for each vector: one to take the operands, then one for each bit.
LATENCY = 8  # Cycles on top of those, to fetch the first operands.


@isa.instruction("divide", opcode=128)
class Divide(isa.Compute):
    """`input / divisor` in 128ths, from 0 to 127. Compute brings the extents and other operands."""

    divisor: int = isa.operand(isa.ACTIVATION, "address of the divisor", default=0)
    divisor_y_stride: int = isa.operand(isa.ACTIVATION, "its step per y", default=0)
    divisor_x_stride: int = isa.operand(isa.ACTIVATION, "its step per x", default=0)


class DividerRtl(hw.UnitComponent):
    def elaborate(self, platform):
        m, lanes = Module(), self.config.lanes
        op = self.hold(m, Divide)
        walk = hw.Walk(m, self.start, op.channels, (op.height, op.width), lanes)
        dividend = walk.address(op.input, op.y_stride, op.x_stride)
        divisor = walk.address(op.divisor, op.divisor_y_stride, op.divisor_x_stride)
        output = walk.address(op.output, op.output_y_stride, op.output_x_stride)

        # There is one read port: the dividends come in phase 0, and the divisors in phase 1.
        phase = Signal(range(PERIOD))
        m.d.sync += phase.eq(Mux(walk.active & ~walk.advance, phase + 1, 0))
        loads = hw.delayed(m, phase == 1, hw.READ_LATENCY)
        to_result = hw.READ_LATENCY + PERIOD
        m.d.comb += [
            walk.advance.eq(phase == PERIOD - 1),
            self.inputs.address.eq(Mux(phase == 0, dividend, divisor)),
            self.inputs.mask.eq(Mux(phase < 2, walk.mask, 0)),
            self.results.address.eq(hw.delayed(m, output, to_result)),
            self.results.mask.eq(hw.delayed(m, Mux(phase == 1, walk.mask, 0), to_result)),
            self.retire.eq(hw.delayed(m, walk.last & (phase == 1), to_result)),
        ]
        for lane in range(lanes):
            byte = self.inputs.data.word_select(lane, 8).as_signed()
            m.d.comb += self.results.data.word_select(lane, 8).eq(divide_lane(m, byte, loads))
        return m


def divide_lane(m, byte, loads):
    """Restoring division. `byte` is the divisor while `loads`, and the dividend just before."""
    earlier, divisor, remainder, quotient = (Signal(BITS) for _ in range(4))
    m.d.sync += earlier.eq(Mux(byte < 0, 0, byte))
    with m.If(loads):
        positive = Mux(byte < 1, 1, byte)
        m.d.sync += [divisor.eq(positive), remainder.eq(Mux(earlier > positive, positive, earlier))]
    with m.Else():
        fits = (remainder << 1) >= divisor
        m.d.sync += remainder.eq((remainder << 1) - Mux(fits, divisor, 0))
        m.d.sync += quotient.eq(Cat(fits, quotient))
    return quotient


def ratio(a, b):
    scaled = te.maximum(a.astype("int32"), 0) * 128
    return te.minimum(scaled // te.maximum(b.astype("int32"), 1), 127).astype("int8")


class Divider(hw.Unit):
    name = "divider"
    instructions = (Divide,)
    component = DividerRtl

    def accesses(self, op, config):
        def loops(y_stride, x_stride):
            return (op.height, y_stride), (op.width, x_stride)

        return [
            hw.reads(op.input, op.channels, *loops(op.y_stride, op.x_stride)),
            hw.reads(op.divisor, op.channels, *loops(op.divisor_y_stride, op.divisor_x_stride)),
            hw.writes(op.output, op.channels, *loops(op.output_y_stride, op.output_x_stride)),
        ]

    def execute(self, op, state):
        a, b, result = map(state.array, self.accesses(op, state.config))
        result[...] = np.minimum(np.maximum(a.astype(int), 0) * 128 // np.maximum(b, 1), 127)

    def cycles(self, op, config):
        return steps(op.height, op.width, op.channels, config) + LATENCY

    def intrinsics(self, config):
        a, b = (te.placeholder((1024, 1024, 4096), "int8", name) for name in "ab")
        result = te.compute(a.shape, lambda y, x, c: ratio(a[y, x, c], b[y, x, c]), "result")
        how = te.Instructions(
            emit_divide, lambda t, _: steps(t["y"], t["x"], t["c"], config), latency_cycles=LATENCY
        )
        operands = dict.fromkeys(("a", "b", "result"), te.Operand("activation"))
        flexible = {"y": te.Flexible(), "x": te.Flexible(), "c": te.Flexible(config.lanes)}
        return [te.Intrinsic("divide", result, how, operands, flexible)]


def steps(height, width, channels, config):
    return height * width * -(-channels // config.lanes) * PERIOD


def emit_divide(call):
    a, b, result = (call.operands[name] for name in ("a", "b", "result"))
    yield Divide(
        height=call.extents["y"],
        width=call.extents["x"],
        channels=call.extents["c"],
        input=a.address,
        y_stride=a.step("y"),
        x_stride=a.step("x"),
        divisor=b.address,
        divisor_y_stride=b.step("y"),
        divisor_x_stride=b.step("x"),
        output=result.address,
        output_y_stride=result.step("y"),
        output_x_stride=result.step("x"),
    )


hw.register_unit(Divider())


@graph.operator("ratio", graph.OpKind.ELEMENTWISE)
class Ratio(graph.Operator):
    def compute(self, a, b):
        return te.compute(a.shape, lambda *at: ratio(a[at], b[at]))


if __name__ == "__main__":
    hw.check_unit("divider", config="tiny")
    builder = graph.GraphBuilder("ratios")
    inputs = [builder.input(name, (1, 30, 30, 40), "int8") for name in "ab"]
    builder.output("y", builder.apply(Ratio(), *inputs))
    module = tw.compile(builder.build(), "tiny")
    module.save("ratios.twm")
    print(module.report())
