"""The ALU's operations, which take the place of the first accumulators' adders."""

from enum import IntEnum
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import AluOp
from tilewright.hw_rtl.design.compute.alu_fields import WORD, alu_step_layout
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.signals import add_with_carry, low_ones, named


class _Outcome(IntEnum):
    SUM = 0
    INVERTED_SUM = 1
    BEFORE = 2
    TERM = 3
    AND = 4
    OR = 5
    XOR = 6
    COUNT = 7  # of leading zeros, or a comparison's 0 or 1


class Lanes(wiring.Component):
    """Combinational. One adder serves every sum and comparison: it makes `before + term`, or a
    difference as `before + ~term + swapped`. That is `a - b` if the operands are swapped, and
    `~(a - b)` if they are not."""

    def __init__(self, config: Config) -> None:
        lanes = config.lanes
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "step": In(alu_step_layout(config)),
                "before": In(WORD).array(lanes),
                "terms": In(WORD).array(lanes),
                "after": Out(WORD).array(lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        own, lanes = self.op.arithmetic, len(self.after)
        subtracts, if_negative, otherwise = self._decode(m)
        reached = named(m, low_ones(self.step.elements, lanes), "reached")
        counts_zeros = named(m, own.function == AluOp.LEADING_ZEROS, "counts_zeros")
        for lane, (before, term) in enumerate(zip(self.before, self.terms, strict=True)):
            addend = Mux(subtracts, ~term, term)
            total = named(m, add_with_carry(before, addend, subtracts & own.swapped), f"sum_{lane}")
            outcome = Mux(total[-1], if_negative, otherwise)
            # The tail of a fold by lanes leaves some lanes as they are.
            outcome = Mux(own.folds_lanes & ~reached[lane], _Outcome.BEFORE, outcome)
            outcomes = {
                _Outcome.SUM: total,
                _Outcome.INVERTED_SUM: ~total,
                _Outcome.BEFORE: before,
                _Outcome.TERM: term,
                _Outcome.AND: before & term,
                _Outcome.OR: before | term,
                _Outcome.XOR: before ^ term,
                _Outcome.COUNT: Mux(counts_zeros, _leading_zeros(term), total[-1] == own.swapped),
            }
            with m.Switch(named(m, outcome, f"outcome_{lane}")):
                for key, value in outcomes.items():
                    with m.Case(key):
                        m.d.comb += self.after[lane].eq(value)
        return m

    def _decode(self, m: Module) -> tuple[Signal, Signal, Signal]:
        """Whether the adder subtracts; the outcome if its result is negative, and if it is not."""
        swapped = self.op.arithmetic.swapped
        outcomes: dict[AluOp, tuple[Any, Any]] = {
            AluOp.MINIMUM: (_Outcome.BEFORE, _Outcome.TERM),
            AluOp.MAXIMUM: (_Outcome.TERM, _Outcome.BEFORE),
        }
        for function, outcome in {
            AluOp.ADD: _Outcome.SUM,
            AluOp.SUBTRACT: Mux(swapped, _Outcome.SUM, _Outcome.INVERTED_SUM),
            AluOp.AND: _Outcome.AND,
            AluOp.OR: _Outcome.OR,
            AluOp.XOR: _Outcome.XOR,
            AluOp.LESS: _Outcome.COUNT,
            AluOp.LEADING_ZEROS: _Outcome.COUNT,
            AluOp.MULTIPLY: _Outcome.TERM,
            AluOp.SQUARE: _Outcome.TERM,
            AluOp.SHIFT: Mux(swapped, _Outcome.BEFORE, _Outcome.TERM),
        }.items():
            outcomes[function] = outcome, outcome
        function = named(m, Mux(self.op.maximum, AluOp.MAXIMUM, self.op.arithmetic.function), "op")
        pair = [Signal(range(len(_Outcome)), name=name) for name in ("if_negative", "otherwise")]
        with m.Switch(function):
            for known, values in outcomes.items():
                with m.Case(known):
                    m.d.comb += [one.eq(value) for one, value in zip(pair, values, strict=True)]
        with m.If(self.step.passes):
            m.d.comb += [one.eq(_Outcome.TERM) for one in pair]
        return named(m, function != AluOp.ADD, "subtracts"), pair[0], pair[1]


def _leading_zeros(word: Value) -> Value:
    """By halves: the lower one counts only if the upper one is all zeros."""

    def below_width(bits: Value) -> Value:
        if len(bits) == 1:
            return Const(0, 0)
        lower, upper = bits[: len(bits) // 2], bits[len(bits) // 2 :]
        is_empty = ~upper.any()
        return Cat(Mux(is_empty, below_width(lower), below_width(upper)), is_empty)

    return Mux(word.any(), below_width(word), len(word))
