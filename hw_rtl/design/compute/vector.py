"""The paths beside the array: pooling, elementwise arithmetic and the lookup tables."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.memory import Memory as Ram
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import ADD_HEADROOM_BITS, Rounding
from tilewright.accel.timing import TABLE_ENTRIES
from tilewright.hw_rtl.design.compute.array import OPERAND
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.compute.rounding import RoundingShift
from tilewright.hw_rtl.design.compute.step import ACCUMULATE_STAGE, OPERAND_STAGE, step_layout
from tilewright.hw_rtl.design.signals import delayed, registered

_TERM = signed(OPERAND.width + ADD_HEADROOM_BITS + 1)
_UNIT_SHIFT = 31


class VectorLanes(wiring.Component):
    """Turns each input into a term for the accumulators, in as many cycles as the array takes.

    The two inputs of an elementwise instruction come in successive steps and share one multiplier
    per lane; the accumulators add the two terms.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "step": In(step_layout(config)),
                "inputs": In(OPERAND).array(config.gemm.block_out),
                "terms": Out(_TERM).array(config.gemm.block_out),
                "sloped": Out(
                    config.lanes
                ),  # a cycle after the terms: a PReLU's input was negative
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, units, lanes = self.op, self._config.units, self._config.lanes
        taps = [registered(m, value, f"tap_{j}") for j, value in enumerate(self.inputs)]
        previous = [registered(m, tap, f"previous_{j}") for j, tap in enumerate(taps)]
        if units.elementwise:
            self._choose_slopes(m, taps[:lanes], previous[:lanes])
        # Pooling passes its inputs on as they are, and it alone uses more columns than lanes.
        passed = previous if units.pool else [Const(0)] * len(taps)
        if units.lookup:
            entries = self._look_up(m, taps[:lanes])
            passed = _with_lanes(passed, op.lookup if units.pool else Const(1), entries)
        results = [registered(m, value, f"passed_{j}") for j, value in enumerate(passed)]
        if units.elementwise:
            scaled = self._scale(m, taps[:lanes], previous)
            results = _with_lanes(results, op.elementwise, scaled)
        for j, (term, result) in enumerate(zip(self.terms, results, strict=True)):
            m.d.comb += term.eq(registered(m, result, f"term_{j}", _TERM))
        return m

    def _choose_slopes(self, m: Module, taps: list[Signal], previous: list[Signal]) -> None:
        """A PReLU is a product in which an input from zero up has a slope of 1."""
        for tap in taps:
            with m.If(self.op.prelu & self.step.closes & (tap >= 0)):
                m.d.sync += tap.eq(1)
        negative = Mux(self.op.prelu, Cat(value[-1] for value in previous), 0)
        m.d.comb += self.sloped.eq(delayed(m, negative, ACCUMULATE_STAGE + 1 - OPERAND_STAGE))

    def _scale(self, m: Module, taps: list[Signal], previous: list[Signal]) -> list[Value]:
        """The elementwise unit: each lane's term, two cycles after its tap."""
        op = self.op
        second = registered(m, self.step.closes, "second")
        multiplier = Mux(self.step.closes, op.other_multiplier, op.input_multiplier)
        multiplier = registered(m, multiplier, "multiplier")
        shift = Mux(op.multiply, _UNIT_SHIFT, Mux(second, op.other_shift, op.input_shift))
        shift = registered(m, shift, "shift")
        negate = registered(m, registered(m, second & op.subtract, "subtracts"), "negate")
        terms = []
        for j, tap in enumerate(taps):
            # Scaling by `previous << 11` undoes the headroom and the shift: a plain product.
            as_factor = previous[j].shift_left(_UNIT_SHIFT - ADD_HEADROOM_BITS)
            scaled = self._rescale(m, j, tap * Mux(op.multiply, as_factor, multiplier), shift)
            terms.append(Mux(negate, ~scaled.floor, scaled.floor) + (scaled.up ^ negate))
        return terms

    def _rescale(self, m: Module, lane: int, product: Value, shift: Value) -> RoundingShift:
        m.submodules[f"rounding_{lane}"] = rounding = RoundingShift(_TERM.width)
        m.d.comb += [
            rounding.product.eq(
                registered(m, product, f"product_{lane}").shift_left(ADD_HEADROOM_BITS)
            ),
            rounding.shift.eq(shift),
            rounding.rounding.eq(Rounding.DOUBLE),
        ]
        return rounding

    def _look_up(self, m: Module, taps: list[Signal]) -> list[Value]:
        """The lookup unit: each lane's entry, a cycle after its tap."""
        fills, entry, found = Signal(), Signal(range(TABLE_ENTRIES)), []
        m.d.sync += [fills.eq(self.step.fills_table), entry.eq(entry + fills)]
        for lane, tap in enumerate(taps):
            m.submodules[f"table_{lane}"] = table = Ram(shape=8, depth=TABLE_ENTRIES, init=[])
            read, write = table.read_port(), table.write_port()
            m.d.comb += [
                write.en.eq(fills),
                write.addr.eq(entry),
                write.data.eq(taps[0]),
                read.en.eq(~fills),
                read.addr.eq(tap + TABLE_ENTRIES // 2),
            ]
            found.append(read.data.as_signed())
        return found


def _with_lanes(columns: list[Value], chosen: Value, lanes: list[Value]) -> list[Value]:
    """While `chosen`, the lanes' values stand in for those of the first columns."""
    replaced = [Mux(chosen, lane, column) for lane, column in zip(lanes, columns, strict=False)]
    return replaced + columns[len(lanes) :]
