"""Functions of one int8 value as 256-entry tables, in the arithmetic of TFLite's reference kernels.

Multipliers come from float64. Where those kernels compute with values in float32, so does this.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.fixed_point import rescale, to_fixed_point
from tilewright.accel.isa import Rounding
from tilewright.compiler.loops.functions import FUNCTIONS
from tilewright.compiler.loops.ranges import Range

Table: TypeAlias = NDArray[np.int8]

STORED = np.arange(-128, 128, dtype=np.int64)
_INT32_MAX = (1 << 31) - 1
_round_away = FUNCTIONS["round_away"].evaluate


class Quantization(NamedTuple):
    scale: float
    zero: int


def clamp_range(
    output: Quantization, low: float | None, high: float | None, dtype: str = "int8"
) -> tuple[int, int]:
    """The stored values that stand for two real bounds."""
    least, most = Range.of_dtype(dtype)

    def stored(bound: float) -> int:
        steps = float(_round_away(np.float32(bound) / output.scale))
        return int(min(max(steps + output.zero, least), most))

    return least if low is None else stored(low), most if high is None else stored(high)


def _finish(steps: Any, output: Quantization) -> Table:
    # `nan_to_num` and `clip` say the same, and take several times as long on so few numbers.
    stored = np.where(np.isnan(steps), 0, steps) + output.zero
    return np.asarray(np.minimum(np.maximum(stored, -128), 127)).astype(np.int8)


def _scaled(values: Any, scale: float) -> NDArray[np.int64]:
    multiplier, shift = to_fixed_point(abs(scale))
    return rescale(values, -multiplier if scale < 0 else multiplier, shift, Rounding.DOUBLE)


def _high_product(a: Any, b: Any, bits: int = 31) -> Any:
    return (a * b + (1 << (bits - 1))) >> bits


def _halved(values: Any, times: int) -> NDArray[np.int64]:
    return rescale(values, 1, times, Rounding.AWAY)


def requantize(source: Quantization, output: Quantization) -> Table:
    return _finish(_scaled(STORED - source.zero, source.scale / output.scale), output)


def concatenation(source: Quantization, output: Quantization) -> Table:
    """The change of scale inside a uint8 concatenation, which is in float32 on uint8 values."""
    ratio = source.scale * (1 / np.float32(output.scale))
    real = (STORED + 128).astype(np.float32) * ratio - (source.zero + 128) * ratio
    return _finish(_round_away(real), output)


def clamp(
    source: Quantization, output: Quantization, low: float | None, high: float | None
) -> Table:
    table = _finish(_scaled(STORED - source.zero, source.scale / output.scale), output)
    return np.clip(table, *clamp_range(output, low, high))


def absolute(source: Quantization, output: Quantization) -> Table:
    return _finish(_scaled(np.abs(STORED - source.zero), source.scale / output.scale), output)


def leaky_relu(source: Quantization, output: Quantization, slope: float) -> Table:
    x = STORED - source.zero
    negative = _scaled(x, source.scale * slope / output.scale)
    return _finish(np.where(x < 0, negative, _scaled(x, source.scale / output.scale)), output)


def comparable(source: Quantization) -> NDArray[np.int32]:
    """What comparisons compare: the real values with 8 fraction bits."""
    return _scaled((STORED - source.zero) << 8, source.scale).astype(np.int32)


def rounded(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function of the C library's float32 kind, whatever NumPy's vector code would give."""
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(np.float32)


def from_c_library(name: str, exact: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For float32 functions that C libraries round badly enough to show in a table of int16. TFLite
    calls the machine's, so this does too, where it can be found."""

    def function(values: Any) -> Any:
        try:
            each = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, ctypes.CDLL(None)))
        except (AttributeError, OSError, TypeError):
            return rounded(exact)(values)
        return np.array([each(value) for value in values.tolist()], np.float32)

    return function


def of_real(source: Quantization, output: Quantization, function: Callable[[Any], Any]) -> Table:
    real = source.scale * (STORED - source.zero).astype(np.float32)
    return _finish(_round_away(function(real) * (1 / np.float32(output.scale))), output)


def square_root(source: Quantization, output: Quantization) -> Table:
    """This one kernel truncates."""
    real = source.scale * (STORED - source.zero).astype(np.float32)
    return _finish(np.trunc(np.sqrt(real) / output.scale), output)


def hard_swish(source: Quantization, output: Quantization) -> Table:
    """All in 16-bit fixed point: the input on the output's scale, times a gate from 0 to 1."""

    def short_multiplier(scale: float) -> tuple[int, int]:
        multiplier, shift = to_fixed_point(scale)
        return min((multiplier + (1 << 15)) >> 16, 32767), 31 - shift

    def doubled(values: Any, times: int) -> Any:
        return np.clip(values << times, -32768, 32767)

    fine, fine_scale = (STORED - source.zero) << 7, source.scale / 128
    multiplier, exponent = short_multiplier(fine_scale / (3 / 32768))
    if exponent > 0:
        gate = doubled(_high_product(doubled(fine, exponent - 1), multiplier, 15), 1)
    else:
        gate = _halved(_high_product(fine, multiplier, 15), -exponent)
    multiplier, exponent = short_multiplier(fine_scale / output.scale)
    product = ((gate + (1 << 15)) >> 1) * _high_product(fine, multiplier, 15)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return _finish(_halved(truncated << max(exponent, 0), max(-exponent, 0)), output)


def reciprocal_root(source: Quantization, output: Quantization) -> Table:
    """Zero, and the negative values that TFLite rejects, give the largest output."""
    fraction_bits = 20
    x = STORED - source.zero
    roots = np.array([_reciprocal_root(max(int(value), 1)) for value in x])
    shifts = 31 - fraction_bits + roots[:, 1]
    multiplier, shift = to_fixed_point(1 / (math.sqrt(source.scale) * output.scale))
    fixed = rescale(1, roots[:, 0], shifts, Rounding.DOUBLE)
    steps = rescale(fixed, multiplier, min(shift + fraction_bits, 63), Rounding.DOUBLE)
    return np.where(x > 0, _finish(steps, output), np.int8(127))


def _reciprocal_root(value: int) -> tuple[int, int]:
    """A 31-bit fraction and a right shift, by five Newton steps with 3 integer bits."""
    if value == 1:
        return _INT32_MAX, 0
    pairs = (31 - value.bit_length()) // 2 - 1
    half = _halved((value << 2 * pairs) >> 1, 1)
    x = 1 << 28
    for _ in range(5):
        cube = min(_high_product(_high_product(x, x), x) << 6, _INT32_MAX)
        x = (_high_product(3 << 27, x) - _high_product(int(half), cube)) << 3
    x, shift = _high_product(x, round(math.sqrt(0.5) * 2**31)), 11 - pairs
    return (x << -shift, 0) if shift < 0 else (x, shift)


def softmax_powers(scale: float) -> NDArray[np.int32]:
    """`exp(-d * scale)` for d from 0 to 255 with 31 fraction bits, as gemmlowp computes it."""
    fraction_bits = 26
    multiplier, shift = to_fixed_point(min(scale * 2**fraction_bits, 2.0**30 - 1))
    steps = np.arange(256, dtype=np.int64)
    counted = steps <= (31 << fraction_bits << shift) >> 31
    x = rescale(-steps * counted, multiplier, shift, Rounding.DOUBLE)

    # A Taylor series covers the last quarter; each higher bit of x multiplies in a constant.
    quarter = 1 << (fraction_bits - 2)
    last_quarter = (x & (quarter - 1)) - quarter
    t = (last_quarter << (31 - fraction_bits)) + (1 << 28)
    square = _high_product(t, t)
    higher = _halved(_high_product(square, square), 2) + _high_product(square, t)
    series = t + _halved(_high_product(higher, round(2**31 / 3)) + square, 1)
    centre = round(math.exp(-1 / 8) * 2**31)
    power = centre + _high_product(centre, series)
    for bit in range(-2, 5):
        factor = round(math.exp(-(2.0**bit)) * 2**31)
        is_set = (last_quarter - x) >> (fraction_bits + bit) & 1
        power = np.where(is_set, _high_product(power, factor), power)
    return np.asarray(np.where(x == 0, _INT32_MAX, power) * counted, np.int32)
