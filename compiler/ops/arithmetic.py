"""The integer arithmetic of quantised operators, as scalar expressions."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import MAX_SHIFT, to_fixed_point
from tilewright.accel.isa import Rounding
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike, call
from tilewright.compiler.loops.functions import rescale_function
from tilewright.compiler.loops.stmt import is_dot_product


def centered(value: Expr, zero: ExprLike) -> Expr:
    """An int8 value less its zero point, in int32."""
    return value.astype("int32") - zero


def rescale(value: Expr, multiplier: ExprLike, shift: ExprLike, rounding: Rounding) -> Expr:
    """`value * multiplier / 2**shift` in int64; see `accel.fixed_point`."""
    wide = (a.astype("int64") if isinstance(a, Expr) else a for a in (value, multiplier, shift))
    return call(rescale_function(rounding), *wide)


def saturate(value: Expr, low: ExprLike, high: ExprLike) -> Expr:
    return te.clamp(value, low, high).astype("int8")


def nearest_multipliers(scales: NDArray[np.floating]) -> NDArray[np.int32]:
    """Two rows: the multiplier and the shift that `to_fixed_point` gives each finite scale."""
    if not np.isfinite(scales).all():
        raise TilewrightError("a scale is not finite")
    fractions, exponents = np.frexp(scales.astype(np.float64))
    multipliers = np.floor(fractions * (1 << 31) + 0.5).astype(np.int64)
    rounded_up = multipliers == 1 << 31
    multipliers, exponents = multipliers >> rounded_up, exponents + rounded_up
    records = np.array([multipliers, 31 - exponents], np.int32)
    records[:, exponents < -31] = [[0], [31]]
    records[:, exponents > 30] = [[(1 << 31) - 1], [1]]
    return records


@dataclass(frozen=True)
class Requantization:
    """How a wide result returns to int8. A fused ReLU or ReLU6 is a narrower `low` to `high`."""

    output_zero: int = 0
    low: int = -128
    high: int = 127
    rounding: Rounding = Rounding.DOUBLE

    def apply(self, value: Expr, multiplier: ExprLike, shift: ExprLike) -> Expr:
        scaled = rescale(value, multiplier, shift, self.rounding)
        return saturate(scaled + self.output_zero, self.low, self.high)


def requantize(
    value: Expr,
    scale: float | tuple[ExprLike, ExprLike],
    *,
    bias: ExprLike = 0,
    zero_point: int = 0,
    low: int = -128,
    high: int = 127,
    rounding: str = "even",
) -> Expr:
    """`clamp(round((value + bias) * scale) + zero_point, low, high)` as int8, in the form that the
    accelerator's intrinsics have.

    `scale` is a number, or a multiplier and a shift that stand for `multiplier / 2**shift`; like
    `bias`, those may be read from int32 tensors. `rounding` is "even" or "away" for where ties go,
    or "double" for the two roundings of TFLite's convolutions.
    """
    modes = {mode.name.lower(): mode for mode in Rounding}
    if rounding not in modes:
        raise TilewrightError(f"unknown rounding '{rounding}'; it may be {', '.join(modes)}")
    for name, limit in (("zero_point", zero_point), ("low", low), ("high", high)):
        if not -128 <= limit <= 127:
            raise TilewrightError(f"requantize gives int8, so {name} cannot be {limit}")
    if low > high:
        raise TilewrightError(f"requantize was given a low of {low}, above its high of {high}")
    multiplier, shift = _fixed_point(scale)
    for term in (value, bias, multiplier, shift):
        if isinstance(term, Expr) and term.dtype.startswith("float"):
            raise TilewrightError(f"requantize works on integers, and was given {term.dtype}")
    total = value.astype("int64")
    if isinstance(bias, Expr):
        total += bias.astype("int64")
    elif bias or is_dot_product(value):  # The array always adds a bias, and the lanes never do.
        total += bias
    return Requantization(zero_point, low, high, modes[rounding]).apply(total, multiplier, shift)


def _fixed_point(scale: float | tuple[ExprLike, ExprLike]) -> tuple[ExprLike, ExprLike]:
    if isinstance(scale, Real):
        if not 0 <= scale < 1 << 30:
            raise TilewrightError(f"the scale is {scale}; it must be from 0 to below 2**30")
        return to_fixed_point(float(scale))
    if not isinstance(scale, tuple | list) or len(scale) != 2:
        raise TilewrightError("the scale must be a number, or a multiplier and a shift")
    for name, part, most in zip(
        ("multiplier", "shift"), scale, (2**31 - 1, MAX_SHIFT), strict=True
    ):
        if not isinstance(part, Expr) and not 0 <= part <= most:
            raise TilewrightError(f"the {name} is {part}; it must be from 0 to {most}")
    return scale[0], scale[1]
