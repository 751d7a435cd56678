"""Convolutions and matmuls whose activations or results are int16. Weights are int8.

The type of the bias chooses the arithmetic, as it does in TFLite's 16x8 kernels:

    int64   The sum is exact. Multipliers are below 2**15, and the one rounding takes ties up.
    int32   The sum wraps in 32 bits. Multipliers have 31 bits, and `rounding` applies.

On the accelerator, the int8 array multiplies the high and the low bytes of the activations apart,
and the ALU joins the two sums in lanes of 32 bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import centered, rescale
from tilewright.compiler.ops.shapes import (
    Window,
    broadcast_indices,
    convolution,
    expect,
    matrix_product,
)

SHORT_MULTIPLIER_BITS = 15
_LANE_LIMIT = 1 << 31
_SUM_LIMIT = 1 << 47  # past this, the product with a multiplier may wrap in 64 bits
_MOST_REMAINDER_BITS = 29  # three remainders of this size add up within a lane

_Product = Callable[[Expr, Expr], Expr]
_Finish = Callable[[Expr, Var], Expr]
_Element = Callable[[tuple[Var, ...]], Expr]


def short_multipliers(records: NDArray[np.int32]) -> NDArray[np.int32]:
    """The two rows of `nearest_multipliers`, rounded as TFLite rounds them for 64-bit sums."""
    dropped = 31 - SHORT_MULTIPLIER_BITS
    multipliers, shifts = records.astype(np.int64)
    rounded = (multipliers + (1 << dropped - 1)) >> dropped
    if (shifts <= dropped).any():
        raise TilewrightError("a scale is too large for a 16-bit layer")
    largest = (1 << SHORT_MULTIPLIER_BITS) - 1
    return np.array([np.minimum(rounded, largest), shifts - dropped], np.int32)


class _Sums(NamedTuple):
    """The array's results. The whole sum is `256 * high + low + offsets[channel]`."""

    shape: tuple[int, ...]
    high: _Element | None  # int8 activations have no high byte
    low: _Element
    offsets: NDArray[Any] | int = 0

    def wrapped(self, at: tuple[Var, ...], bias: NDArray[Any]) -> Expr:
        """The low 32 bits of the whole sum and a bias."""
        total = (self.high(at) << 8) + self.low(at) if self.high else self.low(at)
        return total + of_channel(bias + self.offsets, at, "bias")


def of_channel(values: NDArray[Any], at: tuple[Var, ...], name: str) -> Expr:
    """The low 32 bits of a constant for each channel. Narrow types are quicker to read."""
    words = np.asarray((values + _LANE_LIMIT) % (2 * _LANE_LIMIT) - _LANE_LIMIT, np.int32)
    if (words == words[0]).all():
        return te.const(int(words[0]), "int32")
    dtype = next(t for t in (np.int8, np.int16, np.int32) if (words.astype(t) == words).all())
    return te.constant(words.astype(dtype), name)[at[-1]].astype("int32")


def _scaled(value: Expr, multiplier: Expr, shift: int, nudge: int = 0) -> Expr:
    product = value.astype("int64") * multiplier.astype("int64")
    return (product + nudge if nudge else product) >> shift


class _Int16Layer(Operator):
    input_zero: int
    weight_zero: int
    dtype: str
    output_zero: int
    low: int
    high: int
    rounding: Rounding

    def _apply(
        self, values: Tensor, weights: Tensor, fill: int, product: _Product, finish: _Finish
    ) -> Tensor:
        raise NotImplementedError

    def _shared_sums(self, values: Tensor, weights: Tensor) -> _Sums:
        """For constant weights and no zero point, where one product may serve both bytes."""
        raise NotImplementedError

    def _depth(self, weights: Tensor) -> int:
        """The terms of one sum."""
        raise NotImplementedError

    def compute(
        self, values: Tensor, weights: Tensor, bias: Tensor, multiplier: Tensor, shift: Tensor
    ) -> Tensor:
        self._check(values, weights, bias, multiplier, shift)

        def product(value: Expr, weight: Expr) -> Expr:
            left, right = centered(value, self.input_zero), centered(weight, self.weight_zero)
            return left.astype(bias.dtype) * right.astype(bias.dtype)

        def finish(total: Expr, channel: Var) -> Expr:
            if wrong := [t for t in (bias, multiplier, shift) if t.shape != (channel.extent,)]:
                raise TilewrightError(f"'{wrong[0].name}' must have {channel.extent} channels")
            total = total + bias[channel]
            if bias.dtype == "int32":
                scaled = rescale(total, multiplier[channel], shift[channel], self.rounding)
            else:
                halves = total * multiplier[channel].astype("int64")
                scaled = ((halves >> (shift[channel].astype("int64") - 1)) + 1) >> 1
            return self._saturated(scaled)

        return self._apply(values, weights, self.input_zero, product, finish)

    def _check(
        self, values: Tensor, weights: Tensor, bias: Tensor, multiplier: Tensor, shift: Tensor
    ) -> None:
        if not {values.dtype, self.dtype} <= {"int8", "int16"}:
            raise TilewrightError("the activations and the result must be int8 or int16")
        if bias.dtype not in ("int32", "int64"):
            raise TilewrightError(f"'{bias.name}' is {bias.dtype} and must be int32 or int64")
        expect(weights, "int8")
        expect(multiplier, "int32")
        expect(shift, "int32")
        if bias.dtype == "int64" and multiplier.data is not None and shift.data is not None:
            is_short = (multiplier.data >> SHORT_MULTIPLIER_BITS == 0).all()
            if not is_short or shift.data.min() < 1 or shift.data.max() > 63:
                raise TilewrightError(
                    "an int64 bias goes with multipliers below 2**15 and shifts from 1 to 63"
                )

    def _saturated(self, scaled: Expr) -> Expr:
        limits = np.iinfo(self.dtype)
        low, high = max(self.low, limits.min), min(self.high, limits.max)
        shifted = scaled + self.output_zero if self.output_zero else scaled
        return te.clamp(shifted, low, high).astype(self.dtype)

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        values, weights, *records = inputs
        if any(tensor.data is None for tensor in records):
            return None
        # Python's integers, because a bias times a multiplier may not fit 64 bits.
        bias, multipliers, shifts = (np.asarray(t.data).astype(object) for t in records)
        if values.dtype == "int8":
            total = self._int8_sums(values, weights, self.input_zero)
            sums = _Sums(total.shape, None, total.__getitem__)
        else:
            sums = self.byte_sums(values, weights)
        if records[0].dtype == "int32":
            element = self._from_wrapped_sums(sums, bias, multipliers, shifts)
        elif abs(bias).max() >= _SUM_LIMIT:
            return None
        else:
            mass = self.weight_mass(weights)
            element = self._from_short_sums(sums, mass, bias, multipliers, shifts)
            element = element or self._from_long_sums(sums, mass, bias, multipliers, shifts)
        if element is None:
            return None
        return te.compute(sums.shape, lambda *at: self._saturated(element(at)), "result")

    def byte_sums(self, values: Tensor, weights: Tensor) -> _Sums:
        """The array's part of the work, for int16 values."""
        if self.input_zero or weights.data is None:
            return self._separate_sums(values, weights)
        return self._shared_sums(values, weights)

    def _int8_sums(self, values: Tensor, weights: Tensor, zero: int) -> Tensor:
        def product(value: Expr, weight: Expr) -> Expr:
            return centered(value, zero) * centered(weight, self.weight_zero)

        return self._apply(values, weights, zero, product, lambda total, _: total)

    def _separate_sums(self, values: Tensor, weights: Tensor) -> _Sums:
        """Each byte has a product of its own, and so a zero point of its own."""

        def plane(name: str, byte: Callable[[Expr], Expr], zero: int) -> Tensor:
            def element(*at: Var) -> Expr:
                return byte(values[at].astype("int32")).astype("int8")

            return self._int8_sums(te.compute(values.shape, element, name), weights, zero)

        high = plane("high_bytes", lambda x: x >> 8, self.input_zero >> 8)
        low = plane("low_bytes", lambda x: x + 128, (self.input_zero & 255) - 128)
        return _Sums(high.shape, high.__getitem__, low.__getitem__)

    def weight_mass(self, weights: Tensor) -> int:
        """The most that the magnitudes of one sum's weights add up to."""
        if weights.data is None:
            return (128 + abs(self.weight_zero)) * self._depth(weights)
        return int(np.abs(self._weight_rows(weights)).sum(axis=1).max())

    def _weight_rows(self, weights: Tensor) -> NDArray[np.int16]:
        """Constant weights less their zero point, with a row for each sum."""
        steps = np.asarray(weights.data, np.int16) - np.int16(self.weight_zero)
        return steps.reshape(-1, self._depth(weights))

    def _from_wrapped_sums(
        self, sums: _Sums, bias: NDArray[Any], multipliers: NDArray[Any], shifts: NDArray[Any]
    ) -> _Element | None:
        """An instruction takes a multiplier or a shift for each channel, but not both."""
        if (shifts == shifts[0]).all():
            return lambda at: rescale(
                sums.wrapped(at, bias),
                of_channel(multipliers, at, "multiplier"),
                shifts[0],
                self.rounding,
            )
        lefts, rights = np.maximum(31 - shifts, 0), np.maximum(shifts - 31, 0)
        # A sum that is held back from overflowing must still saturate the result.
        saturates = ((lefts == 0) | ((multipliers >= 1 << 30) & (lefts < 14))).all()
        if self.rounding != Rounding.DOUBLE or not saturates:
            return None

        def element(at: tuple[Var, ...]) -> Expr:
            total = sums.wrapped(at, bias)
            if lefts.any():
                most = of_channel((_LANE_LIMIT - 1) >> lefts, at, "most")
                least = of_channel(-_LANE_LIMIT >> lefts, at, "least")
                total = te.clamp(total, least, most) * of_channel(1 << lefts, at, "left")
            high = _scaled(total, of_channel(multipliers, at, "multiplier"), 31, 1 << 30)
            return rescale(high.astype("int32"), 1, of_channel(rights, at, "right"), Rounding.AWAY)

        return element

    def _from_short_sums(
        self,
        sums: _Sums,
        mass: int,
        bias: NDArray[Any],
        multipliers: NDArray[Any],
        shifts: NDArray[Any],
    ) -> _Element | None:
        """For sums that fit a lane, and scales that are near enough to share a shift."""
        shift = int(shifts.max())
        shared = multipliers << (shift - shifts)
        largest = (
            mass * (abs(self.input_zero) + (1 << 15 if sums.high else 128)) + np.abs(bias).max()
        )
        if largest >= _LANE_LIMIT or shared.max() >= _LANE_LIMIT:
            return None
        return lambda at: _scaled(
            sums.wrapped(at, bias), of_channel(shared, at, "multiplier"), shift, 1 << shift - 1
        )

    def _from_long_sums(
        self,
        sums: _Sums,
        mass: int,
        bias: NDArray[Any],
        multipliers: NDArray[Any],
        shifts: NDArray[Any],
    ) -> _Element | None:
        """The rounded product has three terms: from the high sum, the low sum and the bias. Each
        is divided by `2**bits` alone, which loses less than 3. What is lost shows in the low 32
        bits of the product, which the lanes get right, and is put back."""
        bits = min(_MOST_REMAINDER_BITS, int(shifts.min()) + 8)
        lefts, rights = np.maximum(bits - shifts, 0), np.maximum(shifts - bits, 0)
        factors = multipliers << lefts
        constants = ((bias + sums.offsets) * multipliers + (1 << shifts - 1)) << lefts
        reach = mass * (1 << 16 if sums.high else 255) * factors
        # A bias that saturates the result for every input need be no larger than it takes to.
        enough = reach + (1 << 17 + bits + rights)
        constants = np.clip(constants, -enough, enough)
        if mass * 255 >= _LANE_LIMIT or (reach + abs(constants)).max() >> bits >= _LANE_LIMIT // 2:
            return None
        terms = [(sums.low, factors), *([(sums.high, factors << 8)] if sums.high else [])]

        def element(at: tuple[Var, ...]) -> Expr:
            quotient = of_channel(constants >> bits, at, "bias_quotient")
            product = of_channel(constants, at, "bias_product")
            for part, scales in terms:
                value, factor = part(at), of_channel(scales, at, "multiplier")
                quotient = quotient + _scaled(value, factor, bits).astype("int32")
                product = product + value * factor
            lost = (product - (quotient << bits)) >> bits
            return (quotient + lost) >> of_channel(np.minimum(rights, 31), at, "shift")

        return element


@operator("quantized_conv2d_16x8", OpKind.REDUCTION)
class QuantizedConv2D16x8(_Int16Layer):
    """Convolution with weights [out, kh, kw, in / groups], and a bias, a multiplier and a shift
    for each channel. The result is `dtype`, and is also held between `low` and `high`."""

    window: Window = Window()
    groups: int = 1
    input_zero: int = 0
    dtype: str = "int16"
    output_zero: int = 0
    low: int = -32768
    high: int = 32767
    rounding: Rounding = Rounding.DOUBLE
    weight_zero: int = 0

    def _apply(
        self, values: Tensor, weights: Tensor, fill: int, product: _Product, finish: _Finish
    ) -> Tensor:
        expect(values, rank=4)
        expect(weights, rank=4)
        return convolution(values, weights, self.window, self.groups, fill, product, finish)

    def _depth(self, weights: Tensor) -> int:
        return math.prod(weights.shape[1:])

    def _shared_sums(self, values: Tensor, weights: Tensor) -> _Sums:
        """Padding stands for a different byte in each plane, so those cannot share a product."""
        if any(self.window.padding) or values.shape[0] > 1:
            return self._separate_sums(values, weights)
        both = self._int8_sums(_stacked_bytes(values, values.shape[1:]), weights, 0)
        return _Sums(
            (1, *both.shape[1:]),
            lambda at: both[(0, *at[1:])],
            lambda at: both[(1, *at[1:])],
            128 * self._weight_rows(weights).sum(axis=1, dtype=np.int64).astype(object),
        )


@operator("quantized_matmul_16x8", OpKind.REDUCTION)
class QuantizedMatMul16x8(_Int16Layer):
    """`values[..., M, K]` times the transpose of `weights[..., N, K]`; leading axes broadcast.
    The rest is as in `QuantizedConv2D16x8`."""

    input_zero: int = 0
    dtype: str = "int16"
    output_zero: int = 0
    low: int = -32768
    high: int = 32767
    rounding: Rounding = Rounding.DOUBLE
    weight_zero: int = 0

    def _apply(
        self, values: Tensor, weights: Tensor, fill: int, product: _Product, finish: _Finish
    ) -> Tensor:
        return matrix_product(values, weights, product, finish)

    def _depth(self, weights: Tensor) -> int:
        return weights.shape[-1]

    def _shared_sums(self, values: Tensor, weights: Tensor) -> _Sums:
        if len(weights.shape) > 2:
            return self._separate_sums(values, weights)
        both = self._int8_sums(_stacked_bytes(values, values.shape), weights, 0)
        return _Sums(
            both.shape[1:],
            lambda at: both[(0, *at)],
            lambda at: both[(1, *at)],
            128 * self._weight_rows(weights).sum(axis=1, dtype=np.int64).astype(object),
        )


def _stacked_bytes(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The high bytes, and then the low bytes less 128, as a batch of two that shares its weights.
    `shape` is that of the values, less any leading axis of 1."""
    nudges = te.constant(np.array([0, -128], np.int8), "nudges")
    shifts = te.constant(np.array([8, 0], np.int8), "shifts")

    def element(*at: Var) -> Expr:
        plane = at[0]
        value = values[broadcast_indices(values.shape, at)].astype("int32")
        nudged = value + nudges[plane].astype("int32")
        return (nudged >> shifts[plane].astype("int32")).astype("int8")

    return te.compute((2, *shape), element, "bytes")
