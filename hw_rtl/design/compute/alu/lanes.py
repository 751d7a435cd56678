"""The ALU's operations, which take the place of the first accumulators' adders."""

from enum import IntEnum
from operator import and_, or_, xor
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import SHIFT, AluOp
from tilewright.hw_rtl.design.compute.alu_fields import WORD
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.compute.step import step_layout
from tilewright.hw_rtl.design.signals import (
    add_with_carry,
    first_of,
    low_ones,
    named,
    one_of,
    pick,
    registered,
)


class _Source(IntEnum):
    """Of an outcome that is not the term itself."""

    NOTHING = 0
    BITWISE = 1
    SUM = 2
    INVERTED_SUM = 3


_BITWISE = {AluOp.AND: and_, AluOp.OR: or_, AluOp.XOR: xor}
_PASSING_THE_TERM = (AluOp.MULTIPLY, AluOp.SQUARE, AluOp.GATHER)


class _Controls(NamedTuple):
    """A function, decoded into registers."""

    subtracts: Value
    carry: Value
    source: Value
    bitwise: Value
    """One of `_BITWISE`; or, after those, what came before as it is."""
    term_if_negative: Value
    """The outcome is the term if the adder's result is negative."""
    term_otherwise: Value
    counts_zeros: Value
    is_less: Value


class Lanes(wiring.Component):
    """Each lane holds what came `before` its term. If the `coming` step `restarts`, that will be
    its `row` or the instruction's number. `after` is what a step that closes makes of the two.

    One adder serves every sum and comparison: it makes `before + term`, or a difference as
    `before + ~term + swapped`. That is `a - b` if the operands are swapped, and `~(a - b)` if they
    are not."""

    def __init__(self, config: Config) -> None:
        self._config, lanes = config, config.lanes
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "coming": In(step_layout(config)),  # a cycle before its terms
                "restarts": In(1),
                "has_row": In(1),
                "row": In(WORD).array(lanes),
                "terms": In(WORD).array(lanes),
                "after": Out(WORD).array(lanes),
                "scales": Out(WORD).array(lanes),  # the multiplier or shift of the last to close
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        own, coming, lanes = self.op.arithmetic, self.coming, len(self.after)
        function = registered(m, Mux(self.op.maximum, AluOp.MAXIMUM, own.function), "function")
        controls = self._decode(m, function)
        # Only a fold, or a step that passes b, leaves something for the next step.
        adds = registered(m, (function == AluOp.ADD) & ~coming.alu.passes, "adds")
        compares = function.matches(AluOp.MINIMUM, AluOp.MAXIMUM) & ~coming.alu.passes
        compares = registered(m, compares, "compares")
        # The tail of a fold by lanes leaves some lanes as they are.
        reached = Mux(own.folds_lanes, low_ones(coming.alu.elements, lanes), -1)
        reached = registered(m, Mux(coming.valid, reached, 0), "reached")
        halves = registered(m, coming.alu.halves, "halves")
        is_whole = registered(m, coming.alu.halves == 0, "is_whole")

        befores = [Signal(WORD, name=f"before_{n}", reset_less=True) for n in range(lanes)]
        for lane, (before, term) in enumerate(zip(befores, self.terms, strict=True)):
            first_level = lane.bit_length()
            others = [befores[lane + (1 << level)] for level in range(first_level, len(halves))]
            term = one_of([is_whole, *halves[first_level:]], [term, *others]) if others else term
            term = named(m, term, f"term_{lane}")
            addend = Mux(controls.subtracts, ~term, term)
            total = named(m, add_with_carry(before, addend, controls.carry), f"sum_{lane}")
            takes_term = Mux(total[-1], controls.term_if_negative, controls.term_otherwise)
            takes_term = named(m, takes_term, f"takes_term_{lane}")
            with m.If(self.restarts | reached[lane] & (~compares | takes_term)):
                first = Mux(self.has_row, self.row[lane], own.number)
                m.d.sync += before.eq(Mux(self.restarts, first, Mux(adds, total, term)))
            outcome = _outcome(controls, before, self.terms[lane], total)
            m.d.comb += self.after[lane].eq(Mux(takes_term, term, outcome))
        self._keep_scales(m, function, befores)
        return m

    def _decode(self, m: Module, function: Value) -> _Controls:
        swapped, subtracts = self.op.arithmetic.swapped, function != AluOp.ADD
        passes = function.matches(*_PASSING_THE_TERM) | (function == AluOp.SHIFT) & ~swapped
        decoded = _Controls(
            subtracts=subtracts,
            carry=subtracts & swapped,
            source=first_of(
                [
                    function.matches(AluOp.LESS, AluOp.LEADING_ZEROS),
                    function.matches(AluOp.ADD, AluOp.SUBTRACT),
                ],
                [
                    _Source.NOTHING,
                    Mux(subtracts & ~swapped, _Source.INVERTED_SUM, _Source.SUM),
                    _Source.BITWISE,
                ],
            ),
            bitwise=first_of([function == op for op in _BITWISE], range(len(_BITWISE) + 1)),
            term_if_negative=passes | (function == AluOp.MAXIMUM),
            term_otherwise=passes | (function == AluOp.MINIMUM),
            counts_zeros=function == AluOp.LEADING_ZEROS,
            is_less=function == AluOp.LESS,
        )
        return _Controls(*(registered(m, value, name) for name, value in decoded._asdict().items()))

    def _keep_scales(self, m: Module, function: Value, befores: list[Signal]) -> None:
        squares, shift_bits = function == AluOp.SQUARE, SHIFT.bits(self._config)
        shifts_by_term = self.op.arithmetic.swapped & (function == AluOp.SHIFT)
        low_is_term = registered(m, shifts_by_term | squares, "low_is_term")
        rest_is_term = registered(m, squares, "rest_is_term")
        with m.If(registered(m, self.coming.closes, "closes")):
            for scale, before, term in zip(self.scales, befores, self.terms, strict=True):
                low = Mux(low_is_term, term, before)[:shift_bits]
                m.d.sync += scale.eq(Cat(low, Mux(rest_is_term, term, before)[shift_bits:]))


def _outcome(controls: _Controls, before: Value, term: Value, total: Value) -> Value:
    bitwise = pick([*(op(before, term) for op in _BITWISE.values()), before], controls.bitwise)
    outcome = pick([Const(0), bitwise, total, ~total], controls.source)
    is_less = controls.is_less & (total[-1] == controls.carry)
    return outcome | is_less | Mux(controls.counts_zeros, _leading_zeros(term), 0)


def _leading_zeros(word: Value) -> Value:
    """By halves: the lower one counts only if the upper one is all zeros."""

    def below_width(bits: Value) -> Value:
        if len(bits) == 1:
            return Const(0, 0)
        lower, upper = bits[: len(bits) // 2], bits[len(bits) // 2 :]
        is_empty = ~upper.any()
        return Cat(Mux(is_empty, below_width(lower), below_width(upper)), is_empty)

    return Mux(word.any(), below_width(word), len(word))
