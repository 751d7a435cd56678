"""TFLite's softmax of int8, bit for bit."""

import math
from collections.abc import Callable

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import MAX_SHIFT
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import rescale, saturate
from tilewright.compiler.ops.reductions import fold, fold_elements
from tilewright.compiler.ops.row_wise import RowWise, joined_bytes, looked_up_bytes
from tilewright.compiler.ops.shapes import broadcast_element, expect

_SUM_INTEGER_BITS = 12
_INT32_MAX = (1 << 31) - 1
_UNIT_TOTAL = 1 << 31 - _SUM_INTEGER_BITS
"""What the largest logit adds to a softmax's total."""
_VANISHING_TOTAL = 512 * _UNIT_TOTAL
"""From here up, every share is less than half a step."""
_COARSE_BITS = 10
_LONGEST_ROW = 1 << 20
_SHORT_ROW = 32
"""Shorter rows are turned to lie side by side, a row in each lane. That costs two transposes, and
saves idle lanes and the end of each fold along the lanes."""
_FEW_LOGITS = 1024
"""So few are looked up one by one sooner than four tables of bytes are filled."""

_Element = Callable[..., Expr]


def _high_product(a: Expr, b: ExprLike) -> Expr:
    """gemmlowp's rounding doubling high multiply, in the type of `a`."""
    factor = b.astype("int64") if isinstance(b, Expr) else b
    return ((a.astype("int64") * factor + (1 << 30)) >> 31).astype(a.dtype)


def _reciprocal(normalized: Expr) -> Expr:
    """1 / x with 31 fraction bits, for x in [1, 2) with as many."""
    return te.minimum(_half_reciprocal(normalized >> 1) << 1, _INT32_MAX)


def _half_reciprocal(half: Expr) -> Expr:
    """The same for half of each, by three Newton steps. Every value fits int32."""
    estimate = _high_product(half, round(-32 / 17 * 2**29)) + round(48 / 17 * 2**29)
    for _ in range(3):
        error = (1 << 29) - _high_product(half, estimate)
        estimate = estimate + (_high_product(estimate, error) << 2)
    return estimate


@operator("quantized_softmax", OpKind.OPAQUE)
class QuantizedSoftmax(RowWise):
    """Softmax along the last axis, to a scale of 1/256 and a zero point of -128. `powers[d]` is the
    exponential, with 31 fraction bits, of a logit `d` steps below the largest."""

    def compute(self, logits: Tensor, powers: Tensor) -> Tensor:
        expect(logits, "int8")
        expect(powers, "int32")
        if powers.shape != (256,) or not logits.shape:
            raise TilewrightError("it takes logits with at least one axis, and 256 powers")
        peak = fold("maximum", logits, (-1,), name="peak", keep_dims=False)
        k = te.reduce_axis(logits.shape[-1])

        def power(at: tuple[Var, ...]) -> Expr:
            below = peak[at[:-1]].astype("int32") - logits[at].astype("int32")
            return powers[below].astype("int64")

        def total_of(*row: Var) -> Expr:
            half = 1 << (_SUM_INTEGER_BITS - 1)
            return te.sum((power((*row, k)) + half) >> _SUM_INTEGER_BITS, k)

        total = te.compute(peak.shape, total_of, "total")

        def headroom(row: tuple[Var, ...]) -> Expr:
            return call("leading_zeros", total[row])

        inverse = te.compute(
            peak.shape,
            lambda *row: _reciprocal((total[row] << (headroom(row) - 1)) >> 31),
            "inverse",
        )

        def element(*at: Var) -> Expr:
            whole_bits = 32 + _SUM_INTEGER_BITS - headroom(at[:-1])
            shift = te.minimum(whole_bits + (31 + 31 - 8), MAX_SHIFT)
            share = rescale(power(at), inverse[at[:-1]], shift, Rounding.DOUBLE)
            return saturate(share - 128, -128, 127)

        return te.compute(logits.shape, element, "softmax")

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        """In int32."""
        logits, table = inputs
        if table.data is None or table.data.min() < 0 or table.data[0] != _INT32_MAX:
            return None
        *rows, count = logits.shape
        if count > _LONGEST_ROW:
            return None
        if count >= _SHORT_ROW or math.prod(logits.shape) <= _FEW_LOGITS:
            return _softmax_along(logits, table, axis=-1)
        turned = te.compute((count, *rows), lambda *at: logits[(*at[1:], at[0])], "turned")
        shares = _softmax_along(turned, table, axis=0)
        return te.compute(logits.shape, lambda *at: shares[(at[-1], *at[:-1])], "turned_back")


def _softmax_along(logits: Tensor, table: Tensor, axis: int) -> Tensor:
    peak = fold("maximum", logits, (axis,), name="peak")

    def gap(*at: Var) -> Expr:
        below = broadcast_element(peak, at).astype("int32") - logits[at].astype("int32")
        return (below - 128).astype("int8")

    power, term = _powers_and_terms(te.compute(logits.shape, gap, "gaps"), table)
    total = _total(term, logits.shape, axis)

    def inverse_of(*row: Var) -> Expr:
        half = _half_reciprocal(total[row] << call("leading_zeros", total[row]) - 1)
        return te.minimum(half, 1 << 30) + te.minimum(half, (1 << 30) - 1)

    def shift_of(*row: Var) -> Expr:
        return (_SUM_INTEGER_BITS + 31 - 8 - call("leading_zeros", total[row])).astype("int8")

    inverse = te.compute(peak.shape, inverse_of, "inverse")
    shift = te.compute(peak.shape, shift_of, "shift")

    def element(*at: Var) -> Expr:
        product = _high_product(power(*at), broadcast_element(inverse, at))
        share = rescale(product, 1, broadcast_element(shift, at), Rounding.AWAY)
        return saturate(share - 128, -128, 127)

    return te.compute(logits.shape, element, "softmax")


def _powers_and_terms(gaps: Tensor, table: Tensor) -> tuple[_Element, _Element]:
    """Each logit's power, and what that adds to the total. Each is looked up only once."""

    def rounded(value: Expr, bits: int) -> Expr:
        return ((value.astype("int64") + (1 << bits - 1)) >> bits).astype("int32")

    if math.prod(gaps.shape) <= _FEW_LOGITS:
        powers = te.compute(gaps.shape, lambda *at: table[gaps[at].astype("int32") + 128], "powers")
        return lambda *at: powers[at], lambda *at: rounded(powers[at], _SUM_INTEGER_BITS)
    planes = looked_up_bytes(table, gaps)
    return (
        lambda *at: joined_bytes(planes, at),
        # The lowest byte cannot change how a term rounds.
        lambda *at: rounded(joined_bytes(planes[1:], at), _SUM_INTEGER_BITS - 8),
    )


def _total(term: _Element, shape: tuple[int, ...], axis: int) -> Tensor:
    """The sum of each row, held at `_VANISHING_TOTAL`. Where that could overflow, a coarser sum
    tells whether it did."""

    def summed(name: str, term: _Element, finish: Callable[[Expr], Expr]) -> Tensor:
        return fold_elements("add", shape, term, (axis,), name=name, finish=finish)

    def held(total: Expr) -> Expr:
        return te.clamp(total, _UNIT_TOTAL, _VANISHING_TOTAL)

    if shape[axis] * _UNIT_TOTAL <= _INT32_MAX:
        return summed("total", term, held)
    fine = summed("fine_total", term, lambda total: total)
    least = summed(
        "coarse_total",
        lambda *at: term(*at) >> _COARSE_BITS,
        lambda total: te.minimum(total, _VANISHING_TOTAL >> _COARSE_BITS) << _COARSE_BITS,
    )
    return te.compute(fine.shape, lambda *row: held(te.maximum(fine[row], least[row])), "total")
