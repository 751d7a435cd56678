"""The path beside the array: inputs as they are, or scaled for elementwise arithmetic."""

from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.fixed_point import MAX_SHIFT
from tilewright.accel.isa import ADD_HEADROOM_BITS
from tilewright.hw_rtl.design.compute.array import OPERAND
from tilewright.hw_rtl.design.compute.multipliers import PIECE_BITS
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.compute.rounding import FIRST_ROUNDING_BITS
from tilewright.hw_rtl.design.compute.step import CENTRED_STAGE, TERM_STAGE
from tilewright.hw_rtl.design.signals import delayed, history, low_ones, named, pick, registered

TERM = signed(OPERAND.width + ADD_HEADROOM_BITS + 1)
TERM_LATENCY = TERM_STAGE - CENTRED_STAGE

_STRIDE = 4
"""A lane shifts by multiples of this. The multiplier is shifted left to make up the difference."""
_STRIDE_BITS = exact_log2(_STRIDE)
_MULTIPLIER = signed(FIRST_ROUNDING_BITS + _STRIDE)
_LEAST_SHIFT = FIRST_ROUNDING_BITS - ADD_HEADROOM_BITS + _STRIDE - 1
_FACTOR_SHIFT = _MULTIPLIER.width - OPERAND.width
"""A product's second input takes the multiplier's top bits, and the shift undoes that."""
_SUM = signed(_LEAST_SHIFT + TERM.width)


class _Scale(NamedTuple):
    """What all lanes share, each at the stage that needs it."""

    multiplier: Value
    nudge_if_negative: Value
    nudge_otherwise: Value
    strides: Value


class VectorLanes(wiring.Component):
    """Turns each input into a term, ready for a register, in as many cycles as the array takes.

    An elementwise operation's second input comes a step before its first, and they share one
    multiplier per lane. A sum is that of their two terms, and a product is the later term alone.

    A term is `(input * multiplier + nudge) >> shift`, as in `accel.fixed_point.rescale`. All lanes
    have the same scale, so as much as can be is done to that, once, and not to their products.
    With an instruction's shift of 36, the headroom leaves 16 bits to drop. A lane can drop 14, 18,
    22 and so on, so it drops 18, and is given 4 times the multiplier.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "other_is_next": In(1),  # the next cycle's inputs are the second input's
                "inputs": In(OPERAND).array(config.gemm.block_out),
                "terms": Out(TERM).array(config.gemm.block_out),
                "sloped": Out(config.lanes),  # a cycle after `terms`: a PReLU's input was negative
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        units, lanes = self._config.units, self._config.lanes
        scaling = lanes * units.elementwise
        # Pooling and lookups pass their inputs on, and only pooling uses more columns than lanes.
        for j in range(scaling, len(self.inputs) if units.pool else lanes * units.lookup):
            m.d.comb += self.terms[j].eq(history(m, self.inputs[j], TERM_LATENCY, f"tap_{j}")[-1])
        if scaling:
            self._scale_inputs(m)
        return m

    def _scale_inputs(self, m: Module) -> None:
        op, inputs = self.op, self.inputs[: self._config.lanes]
        scales = op.elementwise | op.combines
        adds = registered(m, scales & ~op.multiply, "adds")
        multiplies = registered(m, scales & op.multiply, "multiplies")
        prelu = registered(m, op.prelu, "prelu")
        of_other = registered(m, self.other_is_next, "of_other")
        scale = self._prepare_scale(m, adds)
        for j, value in enumerate(inputs):
            other = Signal(OPERAND, name=f"other_{j}", reset_less=True)
            with m.If(of_other):
                m.d.sync += other.eq(value)
            # An input that is passed on has a factor of 1, and so has a PReLU's from zero up.
            factor = Mux(multiplies & (value[-1] | ~prelu), other, ~adds)
            multiplier = scale.multiplier | factor.shift_left(_FACTOR_SHIFT)
            multiplier = registered(m, multiplier, f"multiplier_{j}", _MULTIPLIER)
            tap = registered(m, value, f"tap_{j}")
            m.d.comb += self.terms[j].eq(_term(m, j, tap, multiplier, scale))
        negative = Mux(prelu, Cat(value[-1] for value in inputs), 0)
        m.d.comb += self.sloped.eq(delayed(m, negative, TERM_LATENCY + 1))

    def _prepare_scale(self, m: Module, adds: Value) -> _Scale:
        """`-((a + nudge) >> n)` is `(-a + (1 << n) - 1 - nudge) >> n`, so a term to be subtracted
        needs only another multiplier and other nudges."""
        op, of_other = self.op, self.other_is_next
        other = Mux(op.subtract, -op.other_multiplier, op.other_multiplier)
        other = registered(m, other, "other_multiplier")
        excesses = (_excess(m, op[f"{side}_shift"], adds, side) for side in ("other", "input"))
        excess = named(m, Mux(of_other, *excesses), "excess")
        multiplier = Mux(of_other, other, op.input_multiplier) << ~excess[:_STRIDE_BITS]
        multiplier = registered(m, Mux(adds, multiplier, 0), "multiplier", _MULTIPLIER)

        excess, negates = registered(m, excess, "excess"), delayed(m, of_other & op.subtract, 1)
        more, less = (named(m, nudge, "nudge") for nudge in _nudges(excess, negates))
        return _Scale(
            multiplier,
            registered(m, Mux(negates, more, less), "nudge_if_negative"),
            registered(m, Mux(negates, less, more), "nudge_otherwise"),
            history(m, excess[_STRIDE_BITS:], TERM_LATENCY, "strides")[-1],
        )


def _nudges(excess: Value, negates: Value) -> tuple[Value, Value]:
    """`second + first - negates` and `second - first - negates`, where those two are the halves of
    the two roundings. Each is a single bit, so this takes no adder."""
    strides, below_first = excess[_STRIDE_BITS:], low_ones(~excess[:_STRIDE_BITS], _STRIDE - 1)
    groups = (bit.replicate(_STRIDE) for bit in low_ones(strides, (1 << len(strides)) - 1))
    below_second = Cat(Const(1).replicate(_LEAST_SHIFT - 1), *groups)
    below_first = Cat(Const(1).replicate(_LEAST_SHIFT - _STRIDE), below_first)
    first, second = (Cat(1, below) ^ below for below in (below_first, below_second))
    alone = Mux(negates, below_first, first)  # With no excess, there is no second rounding.
    more, less = second | alone, below_second ^ Mux(negates, first, below_first)
    return Mux(excess == 0, alone, more), Mux(excess == 0, alone, less)


def _excess(m: Module, shift: Value, adds: Value, side: str) -> Signal:
    """The bits that the second rounding drops. The two greatest shifts both leave nothing."""
    own = Mux(shift == MAX_SHIFT, MAX_SHIFT - 1, shift) - FIRST_ROUNDING_BITS
    excess = Mux(adds, own, _FACTOR_SHIFT - _LEAST_SHIFT + _STRIDE - 1)
    return registered(m, excess[: len(shift) - 1], f"{side}_excess")


def _term(m: Module, lane: int, tap: Value, multiplier: Value, scale: _Scale) -> Value:
    """Two cycles after its tap."""
    low = registered(m, tap * multiplier[:PIECE_BITS], f"low_product_{lane}")
    high = registered(m, tap * multiplier.shift_right(PIECE_BITS), f"high_product_{lane}")
    nudge = Mux(tap[-1], scale.nudge_if_negative, scale.nudge_otherwise)
    nudged = named(m, low + registered(m, nudge, f"nudge_{lane}", _SUM), f"nudged_{lane}")
    total = Cat(nudged[:PIECE_BITS], high + nudged.shift_right(PIECE_BITS))
    word: Value = registered(m, total[_LEAST_SHIFT:], f"sum_{lane}", TERM)
    word = named(m, Mux(scale.strides[2], word.shift_right(4 * _STRIDE), word), f"coarse_{lane}")
    return pick([word.shift_right(n * _STRIDE) for n in range(4)], scale.strides)
