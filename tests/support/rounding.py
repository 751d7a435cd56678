"""The roundings in Python integers, from their definitions."""

import math
from fractions import Fraction

from tilewright.accel.isa import AluRounding, Rounding


def doubling_high_multiply(a, b):
    product = a * b
    nudge = 1 << 30 if product >= 0 else 1 - (1 << 30)
    return math.trunc(Fraction(product + nudge, 1 << 31))


def ties_away(fraction):
    magnitude = math.floor(abs(fraction) + Fraction(1, 2))
    return magnitude if fraction >= 0 else -magnitude


def exact_rescale(value, multiplier, shift, rounding):
    if rounding == Rounding.DOUBLE:
        high = doubling_high_multiply(value << max(31 - shift, 0), multiplier)
        return ties_away(Fraction(high, 1 << max(shift - 31, 0)))
    exact = Fraction(value * multiplier, 1 << shift)
    if rounding in (AluRounding.UP, AluRounding.FLOOR):
        return math.floor(exact + Fraction(rounding == AluRounding.UP, 2))
    return ties_away(exact) if rounding == Rounding.AWAY else round(exact)
