"""Softmax and norms on integers: a few sums along each row, one reciprocal, and a product."""

import math
from functools import reduce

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
from tilewright.compiler.ops.shapes import broadcast_shape, expect

_INT32_MAX = (1 << 31) - 1
_FACTOR_BITS = 28
"""A row's factor is at most `2**28`, which leaves its table two bits to spare."""
_MANTISSA_GAP_BITS = 23  # leaves 256 entries
_EXTRA_BITS = {"int8": 8, "int16": 0}
"""A norm widens its input to 16 bits, so that the mean is not rounded to a step of int8."""


def _quotient(numerator: float, value: Expr, least: int, root: bool, shift: ExprLike = 0) -> Expr:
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
class FixedPointSoftmax(Operator):
    """Softmax along an axis, in `steps_in_one` steps to a probability of 1.

    The mask, times `mask_scale`, is added to the logits. A logit's distance below the largest,
    times `distance_scale` and at most 255, indexes `powers`, which holds the exponentials in any
    unit. Each scale is a (multiplier, shift)."""

    axis: int
    steps_in_one: float
    distance_scale: tuple[int, int] = (1, 0)
    mask_scale: tuple[int, int] = (1, 0)
    output: Saturation = Saturation()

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

        peak = fold_elements("maximum", shape, logit, axes, name="peak")
        as_index = Saturation("int8", zero=-128)
        distances = te.compute(
            shape,
            lambda *at: as_index.apply(word(peak, at) - logit(*at), *self.distance_scale),
            "distances",
        )
        planes = [_byte_of(powers, n, distances) for n in range(-(-top.bit_length() // 8))]

        def power(*at: Var) -> Expr:
            digits = [word(plane, at, zero=-128) for plane in reversed(planes)]
            return reduce(lambda high, low: (high << 8) + low, digits)

        bits = math.floor(_FACTOR_BITS + math.log2(top / self.steps_in_one))
        total = fold_elements("add", shape, power, axes, name="total")
        factor = te.compute(
            total.shape,
            lambda *at: _quotient(self.steps_in_one * 2**bits, total[at], top, root=False),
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


def _byte_of(powers: Tensor, byte: int, distances: Tensor) -> Tensor:
    """One byte of each power, less 128. A table of bytes is read a vector at a time, and a wider
    one an element at a time."""
    digits = np.asarray(powers.data) >> 8 * byte & 255
    table = te.constant((digits - 128).astype(np.int8), f"table{byte}")
    return te.compute(
        distances.shape, lambda *at: table[distances[at].astype("int32") + 128], f"powers{byte}"
    )


@operator("fixed_point_norm", OpKind.OPAQUE)
class FixedPointNorm(Operator):
    """Layer norm over `axes`, or RMS norm if it is not `centred`. `epsilon` is in squared steps.

    A normalised value has `NORMAL_BITS` fraction bits. Its product with the gain is shifted right
    by `gain_shift`, which leaves it, like the bias, with `fraction_bits`."""

    NORMAL_BITS = 16
    MOST_TERMS = (1 << 14) - 1

    axes: tuple[int, ...]
    centred: bool
    input_zero: int
    epsilon: float
    gain_shift: int
    fraction_bits: int
    output: Saturation = Saturation()

    @property
    def labels(self) -> tuple[str, ...]:
        return ("fixed_point_layer_norm" if self.centred else "fixed_point_rms_norm",)

    @classmethod
    def holds(cls, dtype: str, count: int, epsilon: float) -> bool:
        """Whether the sum of this many squares has room."""
        return count <= cls.MOST_TERMS and 0 <= epsilon * 4 ** _EXTRA_BITS[dtype] <= _INT32_MAX

    def compute(self, values: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        expect_integers(gain, bias)
        shape = values.shape
        count = math.prod(shape[axis] for axis in {resolve_axis(a, len(shape)) for a in self.axes})
        if values.dtype not in _EXTRA_BITS:
            raise TilewrightError(f"'{values.name}' is {values.dtype} and must be int8 or int16")
        if not self.holds(values.dtype, count, self.epsilon):
            raise TilewrightError("the sum of its squares would not fit")
        if broadcast_shape(shape, gain.shape, bias.shape) != shape:
            raise TilewrightError("the gain or the bias is larger than the input")
        extra_bits = _EXTRA_BITS[values.dtype]
        mean_shift = 30 + (count - 1).bit_length()
        mean = fold_elements(
            "add", shape, lambda *at: word(values, at), self.axes, name="mean",
            finish=lambda total: rescale(
                total, round(2**mean_shift / count), mean_shift - extra_bits, Rounding.EVEN
            ).astype("int32"),
        )  # fmt: skip

        def deviation(at: tuple[Var, ...]) -> Expr:
            value = word(values, at, 0 if self.centred else self.input_zero)
            value = value << extra_bits if extra_bits else value
            return value - word(mean, at) if self.centred else value

        # Squares take 32 bits, so their sum comes in two forms: with its low bits dropped from
        # each term, and with its high bits wrapped away. Together those give it exactly.
        dropped = (count.bit_length() + 3) & ~1
        epsilon = round(self.epsilon * count * 4**extra_bits)

        def coarse_square(*at: Var) -> Expr:
            each = deviation(at)
            return high_word(each, each, dropped)

        def wrapped_square(*at: Var) -> Expr:
            each = deviation(at)
            return each * each

        coarse = fold_elements("add", shape, coarse_square, self.axes, name="coarse_squares")
        wrapped = fold_elements("add", shape, wrapped_square, self.axes, name="wrapped_squares")

        def inverse_deviation(*at: Var) -> Expr:
            low = wrapped[at] + int(np.int64(epsilon).astype(np.int32))
            high = coarse[at] + (epsilon >> dropped)
            high = high + ((low - (high << dropped)) >> dropped)
            is_large = high >= 1 << 31 - dropped
            squares, shift = te.where(is_large, high, low), te.where(is_large, dropped // 2, 0)
            return _quotient(math.sqrt(count) * 2**_FACTOR_BITS, squares, count, True, shift)

        factor = te.compute(coarse.shape, inverse_deviation, "factor")

        def element(*at: Var) -> Expr:
            normal = high_word(deviation(at), word(factor, at), _FACTOR_BITS - self.NORMAL_BITS)
            scaled = high_word(normal, word(gain, at), self.gain_shift)
            return self.output.apply(scaled + word(bias, at), 1, self.fraction_bits)

        return te.compute(shape, element, "norm")

    def macs(self, *inputs: Tensor) -> int:
        return 0
