"""The path beside the array: inputs as they are, or scaled for elementwise arithmetic."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import ADD_HEADROOM_BITS, Rounding
from tilewright.hw_rtl.design.compute.array import OPERAND
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.compute.rounding import RoundingShift
from tilewright.hw_rtl.design.compute.step import ACCUMULATE_STAGE, INPUT_STAGE
from tilewright.hw_rtl.design.signals import delayed, named, registered

TERM = signed(OPERAND.width + ADD_HEADROOM_BITS + 1)
TERM_LATENCY = ACCUMULATE_STAGE - INPUT_STAGE
_UNIT_SHIFT = 31


class VectorLanes(wiring.Component):
    """Turns each input into a term, in as many cycles as the array takes.

    An elementwise operation's second input comes a step before its first, and they share one
    multiplier per lane. A sum is that of their two terms, and a product is the later term alone.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "of_other": In(1),
                "inputs": In(OPERAND).array(config.gemm.block_out),
                "terms": Out(TERM).array(config.gemm.block_out),
                "sloped": Out(config.lanes),  # with the terms: a PReLU's input was negative
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, units, lanes = self.op, self._config.units, self._config.lanes
        taps = [registered(m, value, f"tap_{j}") for j, value in enumerate(self.inputs)]
        # Pooling and lookups pass their inputs on, and only pooling uses more columns than lanes.
        passing = len(taps) if units.pool else lanes * units.lookup
        results: list[Value] = [
            registered(m, registered(m, tap, f"previous_{j}"), f"passed_{j}")
            for j, tap in enumerate(taps[:passing])
        ]
        results += [Const(0)] * (len(taps) - passing)
        if units.elementwise:
            scales = named(m, op.elementwise | op.combines, "scales")
            for j, scaled in enumerate(self._scale(m, taps[:lanes])):
                results[j] = Mux(scales, scaled, results[j])
            negative = Mux(op.prelu, Cat(tap[-1] for tap in taps[:lanes]), 0)
            m.d.comb += self.sloped.eq(delayed(m, negative, TERM_LATENCY - 1))
        for j, (term, result) in enumerate(zip(self.terms, results, strict=True)):
            m.d.comb += term.eq(registered(m, result, f"term_{j}", TERM))
        return m

    def _scale(self, m: Module, taps: list[Signal]) -> list[Value]:
        """The elementwise unit: each lane's term, two cycles after its tap."""
        op, of_other = self.op, registered(m, self.of_other, "of_other")
        multiplier = Mux(self.of_other, op.other_multiplier, op.input_multiplier)
        multiplier = registered(m, multiplier, "multiplier")
        shift = Mux(op.multiply, _UNIT_SHIFT, Mux(of_other, op.other_shift, op.input_shift))
        shift = registered(m, shift, "shift")
        negate = registered(m, registered(m, of_other & op.subtract, "subtracts"), "negate")
        terms = []
        for j, tap in enumerate(taps):
            other = Signal(OPERAND, name=f"other_{j}", reset_less=True)
            with m.If(of_other):
                m.d.sync += other.eq(tap)
            # A PReLU is a product in which an input from zero up has a slope of 1.
            factor = named(m, Mux(op.prelu & (tap >= 0), 1, other), f"factor_{j}")
            # Scaling by `factor << 11` undoes the headroom and the shift: a plain product.
            as_multiplier = factor.shift_left(_UNIT_SHIFT - ADD_HEADROOM_BITS)
            scaled = self._rescale(m, j, tap * Mux(op.multiply, as_multiplier, multiplier), shift)
            terms.append(Mux(negate, ~scaled.floor, scaled.floor) + (scaled.up ^ negate))
        return terms

    def _rescale(self, m: Module, lane: int, product: Value, shift: Value) -> RoundingShift:
        m.submodules[f"rounding_{lane}"] = rounding = RoundingShift(TERM.width)
        m.d.comb += [
            rounding.product.eq(
                registered(m, product, f"product_{lane}").shift_left(ADD_HEADROOM_BITS)
            ),
            rounding.shift.eq(shift),
            rounding.rounding.eq(Rounding.DOUBLE),
        ]
        return rounding
