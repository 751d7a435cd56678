"""Softmax and norms on integers: a few sums along each row, one reciprocal, and a product."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import rescale
from tilewright.compiler.ops.fixed_point import (
    Saturation,
    expect_integers,
    high_word,
    interpolated,
    word,
)
from tilewright.compiler.ops.movement import resolve_axis
from tilewright.compiler.ops.reductions import fold_elements
from tilewright.compiler.ops.row_wise import RowWise, joined_bytes, looked_up_bytes
from tilewright.compiler.ops.shapes import broadcast_shape, expect

_INT32_MAX = (1 << 31) - 1
_FACTOR_BITS = 28
"""A row's factor is at most `2**28`, which leaves its table two bits to spare."""
_MANTISSA_GAP_BITS = 23  # leaves 256 entries
_FAINTEST_ROW = 32
"""Powers that add up to less than the first of them over this give less than a probability of 1."""
_EXTRA_BITS = {"int8": 8, "int16": 0}
"""A norm widens its input to 16 bits, so that the mean is not rounded to a step of int8."""
_FINE_MEAN_BITS = 14
_MEAN_SQUARE_ERROR = 4
"""What a mean with that many fraction bits can put a sum of rounded squares off by."""
_MOST_ROUNDED_EPSILON = 1 << 15
"""What the largest sum of rounded squares, that of `MOST_TERMS`, leaves room for in each term."""


def quotient(numerator: float, value: Expr, least: int, root: bool, shift: ExprLike = 0) -> Expr:
    """`numerator / value >> shift`, or with `root` over the value's square root, to 14 bits. A
    value below `least` counts as that.

    The value is shifted left by an even count, into [2**29, 2**31). A table gives the quotient for
    that, and the count is taken out again."""
    most_bits = (31 - least.bit_length()) & ~1
    mantissas = np.maximum(np.arange(257) << _MANTISSA_GAP_BITS, 1 << 29)
    divisors = np.sqrt(mantissas / 2**most_bits) if root else mantissas / 2**most_bits
    table = te.constant(np.rint(numerator / divisors).astype(np.int32), "quotients")
    value = te.maximum(value, least)
    bits = te.minimum((call("leading_zeros", value) - 1) & 30, most_bits)
    found = interpolated(table, (value << bits) & _INT32_MAX, _MANTISSA_GAP_BITS)
    spare = most_bits - bits
    return found >> (spare >> 1 if root else spare) + shift


@operator("fixed_point_softmax", OpKind.OPAQUE)
class FixedPointSoftmax(RowWise):
    """Softmax along an axis, in `steps_in_one` steps to a probability of 1.

    The mask, times `mask_scale`, is added to the logits. A logit's distance below the largest,
    times `distance_scale` and at most 255, indexes `powers`, which holds the exponentials in any
    unit. Each scale is a (multiplier, shift).

    If the largest is below `least_peak`, distances are taken from there. Logits at the bottom of
    their type can then be sure of a power of 0. A row with no others is all zeros."""

    axis: int
    steps_in_one: float
    distance_scale: tuple[int, int] = (1, 0)
    mask_scale: tuple[int, int] = (1, 0)
    output: Saturation = Saturation()
    least_peak: int | None = None

    def leading_axes(self, rank: int) -> int:
        return resolve_axis(self.axis, rank)

    def compute(self, logits: Tensor, powers: Tensor, mask: Tensor | None = None) -> Tensor:
        expect_integers(logits, *([mask] if mask else []))
        expect(powers, "int32")
        if powers.data is None or powers.shape != (256,) or powers.data[0] < 1:
            raise TilewrightError("it takes 256 constant powers, of which the first is positive")
        if mask and broadcast_shape(mask.shape, logits.shape) != logits.shape:
            raise TilewrightError(f"'{mask.name}' is larger than the logits")
        shape, axes, top = logits.shape, (self.axis,), int(powers.data[0])
        offsets = mask and self._in_logit_steps(mask, logits.dtype)

        def logit(*at: Var) -> Expr:
            return word(logits, at) + word(offsets, at) if offsets else word(logits, at)

        def raised(largest: Expr) -> Expr:
            return largest if self.least_peak is None else te.maximum(largest, self.least_peak)

        peak = fold_elements("maximum", shape, logit, axes, name="peak", finish=raised)
        as_index = Saturation("int8", zero=-128)
        distances = te.compute(
            shape,
            lambda *at: as_index.apply(word(peak, at) - logit(*at), *self.distance_scale),
            "distances",
        )
        planes = looked_up_bytes(powers, distances)

        def power(*at: Var) -> Expr:
            return joined_bytes(planes, at)

        least = top if self.least_peak is None else max(top // _FAINTEST_ROW, 1)
        bits = math.floor(_FACTOR_BITS + math.log2(least / self.steps_in_one))
        total = fold_elements("add", shape, power, axes, name="total")
        factor = te.compute(
            total.shape,
            lambda *at: quotient(self.steps_in_one * 2**bits, total[at], least, root=False),
            "factor",
        )
        return te.compute(
            shape, lambda *at: self.output.apply(power(*at), word(factor, at), bits), "softmax"
        )

    def _in_logit_steps(self, mask: Tensor, dtype: str) -> Tensor:
        """In a type whose least value outweighs any difference between two logits."""

        def element(*at: Var) -> Expr:
            if dtype == "int8":
                return Saturation("int16", 0, -32768, 32767).apply(word(mask, at), *self.mask_scale)
            return rescale(word(mask, at), *self.mask_scale, Rounding.EVEN).astype("int32")

        return te.compute(mask.shape, element, "mask")

    def macs(self, *inputs: Tensor) -> int:
        return 0


@operator("fixed_point_norm", OpKind.OPAQUE)
class FixedPointNorm(Operator):
    """Layer norm over `axes`, or RMS norm if it is not `centred`. `epsilon` is in squared steps.

    A normalised value has `NORMAL_BITS` fraction bits. Its product with the gain is shifted right
    by `gain_shift`, which leaves it, like the bias, with `fraction_bits`. If it
    `rounds_squares`, their sum takes one pass in place of two."""

    NORMAL_BITS = 16
    MOST_TERMS = (1 << 14) - 1

    axes: tuple[int, ...]
    centred: bool
    input_zero: int
    epsilon: float
    gain_shift: int
    fraction_bits: int
    output: Saturation = Saturation()
    rounds_squares: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return ("fixed_point_layer_norm" if self.centred else "fixed_point_rms_norm",)

    @classmethod
    def holds(cls, dtype: str, count: int, epsilon: float) -> bool:
        """Whether the sum of this many squares has room."""
        return count <= cls.MOST_TERMS and 0 <= epsilon * 4 ** _EXTRA_BITS[dtype] <= _INT32_MAX

    def unit_of_rounded_squares(self, dtype: str, count: int) -> float:
        """The deviation, in steps, whose rounded square is 1. Infinite if their sum may not fit."""
        widening = 1 << _EXTRA_BITS[dtype]
        is_off_centre = self.input_zero and not self.centred
        if is_off_centre or self.epsilon * widening**2 > _MOST_ROUNDED_EPSILON:
            return math.inf
        return (1 << _rounded_bits(count) // 2) / widening

    def compute(self, values: Tensor, gain: Tensor, bias: Tensor | None = None) -> Tensor:
        constants = [gain, bias] if bias else [gain]
        expect_integers(*constants)
        shape = values.shape
        count = math.prod(shape[axis] for axis in {resolve_axis(a, len(shape)) for a in self.axes})
        if values.dtype not in _EXTRA_BITS:
            raise TilewrightError(f"'{values.name}' is {values.dtype} and must be int8 or int16")
        if not self.holds(values.dtype, count, self.epsilon):
            raise TilewrightError("the sum of its squares would not fit")
        if broadcast_shape(shape, *(each.shape for each in constants)) != shape:
            raise TilewrightError("the gain or the bias is larger than the input")
        if self.rounds_squares and self.unit_of_rounded_squares(values.dtype, count) == math.inf:
            raise TilewrightError("the sum of its rounded squares would not fit")
        rows, extra_bits = _Rows(values, self.axes, count), _EXTRA_BITS[values.dtype]
        mean_bits = _FINE_MEAN_BITS if self.rounds_squares else 0
        mean = rows.mean(extra_bits + mean_bits) if self.centred else None

        def deviation(at: tuple[Var, ...]) -> Expr:
            value = word(values, at, 0 if mean else self.input_zero)
            value = value << extra_bits if extra_bits else value
            return value - _rounded(word(mean, at), 1, mean_bits) if mean else value

        epsilon = round(self.epsilon * count * 4**extra_bits)
        if self.rounds_squares:
            factor = _factors_by_rounded_squares(rows, mean, epsilon)
        else:
            factor = _factors(rows, deviation, epsilon)

        def element(*at: Var) -> Expr:
            normal = high_word(deviation(at), word(factor, at), _FACTOR_BITS - self.NORMAL_BITS)
            if bias is None:
                shift = self.gain_shift + self.fraction_bits
                return self.output.apply(normal, word(gain, at), shift)
            scaled = high_word(normal, word(gain, at), self.gain_shift)
            return self.output.apply(scaled + word(bias, at), 1, self.fraction_bits)

        return te.compute(shape, element, "norm")

    def macs(self, *inputs: Tensor) -> int:
        return 0


def _rounded(value: Expr, multiplier: ExprLike, shift: int) -> Expr:
    if not shift and multiplier == 1:
        return value
    return rescale(value, multiplier, shift, Rounding.EVEN).astype("int32")


class _Rows(NamedTuple):
    """What a norm reads."""

    values: Tensor
    axes: tuple[int, ...]
    length: int

    def total(self, term: Callable[..., Expr], name: str) -> Tensor:
        return fold_elements("add", self.values.shape, term, self.axes, name=name)

    def mean(self, fraction_bits: int) -> Tensor:
        shift = 30 + (self.length - 1).bit_length()
        reciprocal = round(2**shift / self.length)
        return fold_elements(
            "add",
            self.values.shape,
            lambda *at: word(self.values, at),
            self.axes,
            name="mean",
            finish=lambda total: _rounded(total, reciprocal, shift - fraction_bits),
        )


def _factors(rows: _Rows, deviation: Callable[[tuple[Var, ...]], Expr], epsilon: int) -> Tensor:
    """Squares take 32 bits, so their sum comes in two forms: with its low bits dropped from each
    term, and with its high bits wrapped away. Together those give it exactly."""
    count = rows.length
    dropped = (count.bit_length() + 3) & ~1

    def coarse_square(*at: Var) -> Expr:
        each = deviation(at)
        return high_word(each, each, dropped)

    def wrapped_square(*at: Var) -> Expr:
        each = deviation(at)
        return each * each

    coarse = rows.total(coarse_square, "coarse_squares")
    wrapped = rows.total(wrapped_square, "wrapped_squares")

    def inverse_deviation(*at: Var) -> Expr:
        low = wrapped[at] + int(np.int64(epsilon).astype(np.int32))
        high = coarse[at] + (epsilon >> dropped)
        high = high + ((low - (high << dropped)) >> dropped)
        is_large = high >= 1 << 31 - dropped
        squares, shift = te.where(is_large, high, low), te.where(is_large, dropped // 2, 0)
        return quotient(math.sqrt(count) * 2**_FACTOR_BITS, squares, count, True, shift)

    return te.compute(coarse.shape, inverse_deviation, "factor")


def _rounded_bits(count: int) -> int:
    """An even count. A square is at most `2**30`, and their sum then fits a lane."""
    return count.bit_length() & ~1


def _factors_by_rounded_squares(rows: _Rows, mean: Tensor | None, epsilon: int) -> Tensor:
    """The squares are those of the values as they are stored, and that of the mean is taken out of
    their sum. Each is off by up to a half, so a smaller sum than those errors counts as that."""
    count, bits = rows.length, _rounded_bits(rows.length)
    widening_bits = 2 * _EXTRA_BITS[rows.values.dtype]

    def square(*at: Var) -> Expr:
        each = word(rows.values, at)
        return _rounded(each, each, 0 if widening_bits else bits)

    squares = rows.total(square, "squares")

    def inverse_deviation(*at: Var) -> Expr:
        total = squares[at] << widening_bits - bits if widening_bits else squares[at]
        if mean:
            total = total - _rounded(_rounded(mean[at], mean[at], 2 * _FINE_MEAN_BITS), count, bits)
        numerator = math.sqrt(count) * 2 ** (_FACTOR_BITS - bits // 2)
        least = count // 2 + _MEAN_SQUARE_ERROR
        return quotient(numerator, total + (epsilon >> bits), least, root=True)

    return te.compute(squares.shape, inverse_deviation, "factor")
