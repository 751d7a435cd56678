"""TFLite's matrix products on int16 activations, whose sums and scales both outgrow a lane.

The int8 array multiplies the operands' bytes apart, and the ALU joins those sums in pieces.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike, call
from tilewright.compiler.loops.functions import FUNCTIONS
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import centered
from tilewright.compiler.ops.int16_layers import (
    SHORT_MULTIPLIER_BITS,
    QuantizedMatMul16x8,
    of_channel,
)
from tilewright.compiler.ops.shapes import expect, matrix_product
from tilewright.compiler.ops.tflite_int16 import HIGHEST, LOWEST

_WORD_BITS = 31
_WORD_MASK = (1 << _WORD_BITS) - 1
_LARGEST_SUM = _WORD_MASK - (1 << 10)
"""It leaves room in a lane for the low bytes, which are added after the rest is clamped."""
_DEEPEST_BYTE_SUM = 1 << 14
"""Three sums of so many products of bytes fit a lane together."""


def _high_bits(a: Expr, b: ExprLike, shift: int) -> Expr:
    factor = b.astype("int64") if isinstance(b, Expr) else b
    return (a.astype("int64") * factor >> shift).astype("int32")


@operator("tflite_int16_dense", OpKind.REDUCTION)
class Int16Dense(Operator):
    """`values[M, K]` times the transpose of int8 `weights[N, K]`, plus a bias whose type the sum
    has. That is multiplied by each channel's scale in float64, and rounded away from zero."""

    low: int = LOWEST
    high: int = HIGHEST

    def compute(self, values: Tensor, weights: Tensor, bias: Tensor, scales: Tensor) -> Tensor:
        expect(values, "int16", rank=2)
        expect(weights, "int8", rank=2)
        expect(scales, "float64")
        if bias.dtype not in ("int32", "int64") or {bias.shape, scales.shape} != {
            weights.shape[:1]
        }:
            raise TilewrightError("each channel takes an int32 or int64 bias, and a scale")

        def finish(total: Expr, channel: Var) -> Expr:
            real = (total + bias[channel]).astype("float64") * scales[channel]
            return te.clamp(call("round_away", real), self.low, self.high).astype("int16")

        return matrix_product(
            values,
            weights,
            lambda x, w: (x.astype("int32") * w.astype("int32")).astype(bias.dtype),
            finish,
        )

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        """Twice each scale is replaced by a number with 62 fraction bits that rounds every sum in
        the same way. The product with it is exact, in two words."""
        values, weights, bias, scales = inputs
        if bias.data is None or scales.data is None or not np.all(scales.data < 1 << 14):
            return None
        product = QuantizedMatMul16x8()
        sums, mass = product.byte_sums(values, weights), product.weight_mass(weights)
        biases = bias.data.astype(object)
        reach = mass * -LOWEST + abs(biases)
        if bias.dtype == "int32" or reach.max() <= _LARGEST_SUM:
            reach = np.minimum(reach, _WORD_MASK)
            is_long = False
        else:
            is_long = True
            if (reach.max() >> 8) + 2 * mass > _WORD_MASK or mass * 255 > _WORD_MASK:
                return None
        # Past these, a sum saturates the result or cannot occur.
        limits = [
            min(most, int((2 - LOWEST) / max(scale, 2.0**-60)) + 1)
            for most, scale in zip(reach, scales.data.tolist(), strict=True)
        ]
        pairs = list(zip(scales.data.tolist(), limits, strict=True))
        if is_long and max(limits) > _LARGEST_SUM:
            return None
        found = {pair: _doubled_scale(*pair) for pair in set(pairs)}
        if None in found.values():
            return None
        factors = np.array([found[pair] for pair in pairs], object)

        def total_of(at: tuple[Var, ...]) -> Expr:
            if not is_long:
                return sums.wrapped(at, biases)
            assert sums.high is not None
            offsets = biases + sums.offsets
            low = sums.low(at) + of_channel(offsets & 0xFF, at, "bias_byte")
            high = sums.high(at) + (low >> 8) + of_channel(offsets >> 8, at, "bias")
            most = (_LARGEST_SUM >> 8) + 2
            return (te.clamp(high, -most, most) << 8) + (low & 0xFF)

        def element(*at: Var) -> Expr:
            total = te.maximum(total_of(at), -_WORD_MASK)
            halves = _times(abs(total), factors, np.array(limits, object), at)
            rounded = (halves.astype("int64") + 1 >> 1).astype("int32") * (total >> 31 | 1)
            return te.clamp(rounded, self.low, self.high).astype("int16")

        return te.compute(sums.shape, element, "dense")


def _times(size: Expr, factors: NDArray[Any], limits: NDArray[Any], at: tuple[Var, ...]) -> Expr:
    """`size * factor >> 62`, where the size is not negative."""
    wholes = factors >> 2 * _WORD_BITS
    if wholes.any():
        size = te.minimum(size, of_channel(limits, at, "limit"))
    upper = of_channel(factors >> _WORD_BITS & _WORD_MASK, at, "upper")
    lower = of_channel(factors & _WORD_MASK, at, "lower")
    middle = (size * upper & _WORD_MASK) + _high_bits(size, lower, _WORD_BITS)
    product = _high_bits(size, upper, _WORD_BITS) - (middle >> _WORD_BITS)  # Its sign is the carry.
    return product + size * of_channel(wholes, at, "whole") if wholes.any() else product


def _doubled_scale(scale: float, limit: int) -> int | None:
    """A factor for which `n * factor >> 62` is the whole part of `2 * n * scale` in float64 for
    each n up to a limit, as far as rounding to the nearest integer can tell.

    Those whole parts change only where the scale passes a fraction whose denominator is such an n.
    Those fractions lie more than 2**-62 apart, so it is enough to be on the right side of the
    nearest. If that is within float64's error of the scale, its ties show which side is right.
    """
    exact = 2 * Fraction(scale)
    nearest = exact.limit_denominator(max(limit, 1))
    is_above = exact >= nearest
    if nearest.numerator % 2 and abs(exact - nearest) <= exact / (1 << 52):
        odd = np.arange(1, limit // nearest.denominator + 1, 2)
        rounded = FUNCTIONS["round_away"].evaluate(odd * nearest.denominator * scale)
        rounds_up = 2 * rounded > odd * nearest.numerator
        if rounds_up.any() != rounds_up.all():
            return None
        is_above = bool(rounds_up.all())
    return math.ceil(nearest * (1 << 2 * _WORD_BITS)) - (not is_above)


@operator("tflite_int16_matmul", OpKind.REDUCTION)
class Int16MatMul(Operator):
    """`a[..., M, K]` times the transpose of `b[..., N, K]`, both int16; leading axes broadcast.
    The exact sum is multiplied by a number below 2**15, and shifted with ties going up."""

    multiplier: int
    shift: int

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        expect(a, "int16")
        expect(b, "int16")
        if self.multiplier >> SHORT_MULTIPLIER_BITS or not 1 <= self.shift <= 47:
            raise TilewrightError("it takes a multiplier below 2**15, and a shift from 1 to 47")
        return matrix_product(
            a,
            b,
            lambda x, y: (x.astype("int32") * y.astype("int32")).astype("int64"),
            lambda total, _: _stored(total * self.multiplier >> self.shift - 1),
        )

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        a, b = inputs
        if a.shape[-1] > _DEEPEST_BYTE_SUM:
            return None
        left, right = _bytes_of(a, "left"), _bytes_of(b, "right")
        highs, high_low, low_high, lows = (_byte_sums(*x, *y) for x in left for y in right)
        # No sum beyond this many times 2**16 leaves the result unsaturated.
        most = min((1 << self.shift) // max(self.multiplier, 1) + 2, _WORD_MASK)

        def element(*at: Var) -> Expr:
            middle = high_low[at] + low_high[at] + (lows[at] >> 8)
            high = te.clamp(highs[at] + (middle >> 8), -most, most)
            low = (middle & 0xFF) << 8 | lows[at] & 0xFF
            if most < 1 << 14:
                total = ((high << 16) + low).astype("int64")
                return _stored(te.clamp(total * self.multiplier >> self.shift - 1, -65536, 65535))
            bits = max(self.shift - 17, 0)
            rest = (high * self.multiplier & (1 << bits) - 1) + (low * self.multiplier >> 16)
            return _stored(
                (_high_bits(high, self.multiplier, bits) + (rest >> bits)).astype("int64")
            )

        if most >= 1 << 14 and self.shift < 17:
            return None
        return te.compute(highs.shape, element, "matmul")


def _stored(halves: Expr) -> Expr:
    return te.clamp(halves + 1 >> 1, LOWEST, HIGHEST).astype("int16")


def _bytes_of(values: Tensor, name: str) -> list[tuple[Tensor, int]]:
    """The high bytes and the low bytes as int8, each with its zero point."""

    def plane(role: str, byte: Callable[[Expr], Expr]) -> Tensor:
        def element(*at: Var) -> Expr:
            return byte(values[at].astype("int32")).astype("int8")

        return te.compute(values.shape, element, f"{name}_{role}")

    return [(plane("high", lambda x: x >> 8), 0), (plane("low", lambda x: x + 128), -128)]


def _byte_sums(a: Tensor, a_zero: int, b: Tensor, b_zero: int) -> Tensor:
    return matrix_product(
        a, b, lambda x, y: centered(x, a_zero) * centered(y, b_zero), lambda total, _: total
    )
