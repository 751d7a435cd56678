"""Plug-in units of other shapes than the example's, and ways to get them wrong."""

import runpy
from enum import IntEnum

import numpy as np
from amaranth import Module, Mux, Signal
from amaranth.lib.memory import Memory as Ram

from support.shared import ROOT
from tilewright import graph, hw, te
from tilewright.accel import isa

EXAMPLE = ROOT / "examples" / "custom_unit.py"
SQUARES = np.minimum(np.arange(256, dtype=np.uint8).view(np.int8).astype(int) ** 2 >> 6, 127)


def load_example():
    return runpy.run_path(str(EXAMPLE), run_name="custom_unit")


class Side(IntEnum):
    LOWER = 0
    UPPER = 1


def row_unit(name, opcode, *, on="compute", depth=0, error=0, retires=True, flaw=0):
    """A unit on plain runs of bytes, with two instructions: `NAME_clip` against a signed limit,
    and `NAME_square` from a ROM. Its pipeline has `depth` extra stages. Its stated timing is wrong
    by `error`, and its RTL by the bits of `flaw`."""

    @isa.instruction(f"{name}_square", opcode)
    class Square(isa.Instruction):
        source: int = isa.operand(isa.ACTIVATION, "first input", default=0)
        target: int = isa.operand(isa.ACTIVATION, "first result", default=0)
        length: int = isa.operand(isa.CHANNELS, "bytes", default=1)

    @isa.instruction(f"{name}_clip", opcode + 1)
    class Clip(Square):
        limit: int = isa.operand(isa.INT8, "the bound", default=0)
        side: Side = isa.operand(isa.choice(Side), "which bound it is", default=Side.LOWER)

    class Rtl(hw.UnitComponent):
        def elaborate(self, platform):
            m, lanes = Module(), self.config.lanes
            op = self.hold(m, Clip)
            walk = hw.Walk(m, self.start, op.length, (), lanes)
            latency = hw.READ_LATENCY + 1 + depth
            m.d.comb += [
                self.inputs.address.eq(walk.address(op.source)),
                self.inputs.mask.eq(walk.mask),
                self.results.address.eq(hw.delayed(m, walk.address(op.target), latency)),
                self.results.mask.eq(hw.delayed(m, self.inputs.data_mask, 1 + depth)),
                self.retire.eq(hw.delayed(m, walk.last, latency) & retires),
            ]
            for lane in range(lanes):
                byte = self.inputs.data.word_select(lane, 8).as_signed()
                m.submodules[f"rom_{lane}"] = rom = Ram(shape=8, depth=256, init=SQUARES.tolist())
                read, clipped = rom.read_port(), Signal(8)
                m.d.comb += read.addr.eq(byte)
                m.d.sync += clipped.eq(Mux((byte > op.limit) == op.side, op.limit, byte))
                value = Mux(op.opcode == Clip.opcode, clipped, read.data ^ flaw)
                m.d.comb += self.results.data.word_select(lane, 8).eq(hw.delayed(m, value, depth))
            return m

    class RowUnit(hw.Unit):
        instructions, engine, component = (Square, Clip), on, Rtl

        def accesses(self, op, config):
            return [hw.reads(op.source, op.length), hw.writes(op.target, op.length)]

        def execute(self, op, state):
            source, target = map(state.array, self.accesses(op, state.config))
            if isinstance(op, Clip):
                target[...] = (np.minimum if op.side else np.maximum)(source, op.limit)
            else:
                target[...] = SQUARES[source.view(np.uint8)]

        def cycles(self, op, config):
            return -(-op.length // config.lanes) + hw.READ_LATENCY + 3 + depth + error

        def intrinsics(self, config):
            x = te.placeholder((4096,), "int8", "x")
            y = te.compute(x.shape, lambda i: square(x[i]), "y")
            return [run_intrinsic(name, y, Square, config)]

    unit = RowUnit()
    unit.name = name
    return unit


def absolute_unit():
    """The instruction that the first release's manual added inside the package."""

    @isa.instruction("absolute", 200)
    class Absolute(isa.Instruction):
        source: int = isa.operand(isa.ACTIVATION, "first input", default=0)
        target: int = isa.operand(isa.ACTIVATION, "first result", default=0)
        length: int = isa.operand(isa.CHANNELS, "bytes", default=1)

    class Rtl(hw.UnitComponent):
        def elaborate(self, platform):
            m, lanes = Module(), self.config.lanes
            op = self.hold(m, Absolute)
            walk = hw.Walk(m, self.start, op.length, (), lanes)
            m.d.comb += [
                self.inputs.address.eq(walk.address(op.source)),
                self.inputs.mask.eq(walk.mask),
                self.results.address.eq(hw.delayed(m, walk.address(op.target), hw.READ_LATENCY)),
                self.results.mask.eq(self.inputs.data_mask),
                self.retire.eq(hw.delayed(m, walk.last, hw.READ_LATENCY)),
            ]
            for lane in range(lanes):
                size = abs(self.inputs.data.word_select(lane, 8).as_signed())
                m.d.comb += self.results.data.word_select(lane, 8).eq(Mux(size > 127, 127, size))
            return m

    class Unit(hw.Unit):
        name, instructions, component = "absolute", (Absolute,), Rtl

        def accesses(self, op, config):
            return [hw.reads(op.source, op.length), hw.writes(op.target, op.length)]

        def execute(self, op, state):
            source, target = map(state.array, self.accesses(op, state.config))
            target[...] = np.minimum(np.abs(source.astype(int)), 127)

        def cycles(self, op, config):
            return -(-op.length // config.lanes) + hw.READ_LATENCY + 2

        def intrinsics(self, config):
            def magnitude(i):
                value = x[i].astype("int32")
                return te.minimum(te.maximum(value, -value), 127).astype("int8")

            x = te.placeholder((4096,), "int8", "x")
            return [
                run_intrinsic(
                    "vector_absolute", te.compute(x.shape, magnitude, "y"), Absolute, config
                )
            ]

    return Unit()


def peak_unit():
    """A reduction: the largest byte of each column. It has no RTL."""

    @isa.instruction("peak", 201)
    class Peak(isa.Instruction):
        source: int = isa.operand(isa.ACTIVATION, "first input", default=0)
        target: int = isa.operand(isa.ACTIVATION, "first result", default=0)
        rows: int = isa.operand(isa.SIDE, "rows", default=1)
        length: int = isa.operand(isa.CHANNELS, "bytes in a row", default=1)
        row_stride: int = isa.operand(isa.ACTIVATION, "step per row", default=0)

    class Unit(hw.Unit):
        name, instructions = "peak", (Peak,)

        def accesses(self, op, config):
            rows = op.rows, op.row_stride
            return [hw.reads(op.source, op.length, rows), hw.writes(op.target, op.length)]

        def execute(self, op, state):
            source, target = map(state.array, self.accesses(op, state.config))
            target[...] = source.max(axis=0)

        def cycles(self, op, config):
            return op.rows + 1

        def intrinsics(self, config):
            def emit(call):
                x, y = call.operands["x"], call.operands["y"]
                sizes = {"rows": call.extents["k"], "length": call.extents["i"]}
                yield Peak(source=x.address, target=y.address, row_stride=x.step("k"), **sizes)

            x, k = te.placeholder((1000, 4096), "int8", "x"), te.reduce_axis(1000, "k")
            y = te.compute((4096,), lambda i: te.max(x[k, i], k), "y")
            how = te.Instructions(emit, lambda tile, _: tile["k"], latency_cycles=1)
            operands = dict.fromkeys("xy", te.Operand("activation"))
            flexible = {"i": te.Flexible(config.lanes), "k": te.Flexible()}
            return [te.Intrinsic("peak", y, how, operands, flexible)]

    return Unit()


def run_intrinsic(name, result, cls, config):
    """For an instruction that maps a run of bytes, `x`, to another, `y`."""

    def emit(call):
        source, target = (call.operands[name].address for name in "xy")
        yield cls(source=source, target=target, length=call.extents["i"])

    how = te.Instructions(emit, lambda tile, _: -(-tile["i"] // config.lanes))
    operands = dict.fromkeys("xy", te.Operand("activation"))
    return te.Intrinsic(name, result, how, operands, {"i": te.Flexible(config.lanes)})


def square(x):
    return te.minimum(x.astype("int32") * x.astype("int32") >> 6, 127).astype("int8")


@graph.operator("scaled_square", graph.OpKind.ELEMENTWISE)
class ScaledSquare(graph.Operator):
    def compute(self, x):
        return te.compute(x.shape, lambda *at: square(x[at]))


def squares(shape=(1, 6, 500)):
    builder = graph.GraphBuilder("squares")
    builder.output("y", builder.apply(ScaledSquare(), builder.input("x", shape, "int8")))
    return builder.build()
