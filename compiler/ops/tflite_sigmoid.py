"""gemmlowp's logistic function and tanh of int16, bit for bit, as TFLite's integer LSTM has them.

Every product rounds to 16 bits, so the results stray from the smooth curves by a few steps and no
interpolated table gives them. Both come from one chain, since tanh(x) = 2 / (1 + exp(-2x)) - 1.
Values are int32, and have 15 fraction bits unless a docstring says otherwise.
"""

import math

from tilewright.accel.isa import Rounding
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike
from tilewright.compiler.ops.arithmetic import rescale

FRACTION_BITS = 15
MOST_INTEGER_BITS = 6
_ONE = 1 << FRACTION_BITS
_ESTIMATE_ONE = 1 << 13
"""Reciprocals have two integer bits."""
_NEWTON_STEPS = 3
_QUARTER_EXPONENT = -2
_VANISHING_EXPONENT = 4
"""exp(-2**4) rounds to zero."""


def sigmoid(x: Expr, integer_bits: int, is_logistic: Expr) -> Expr:
    """The logistic function where `is_logistic` is 1, and tanh where it is 0. `x` is an int16 with
    so many integer bits."""
    sign = te.clamp(x, -1, 1)
    argument = x * sign * (2 - is_logistic)
    power = _exp_of_negated(argument, FRACTION_BITS - integer_bits, integer_bits + 1)
    # The distance from the curve's middle, which for the logistic function is in half steps.
    height = te.minimum((_twice_reciprocal(power) * 4 - _ONE) + is_logistic, _ONE - 1)
    return (height * sign + is_logistic * _ONE) >> is_logistic


def _product(a: Expr, b: ExprLike) -> Expr:
    factor = b.astype("int64") if isinstance(b, Expr) else b
    return ((a.astype("int64") * factor + _ONE // 2) >> FRACTION_BITS).astype("int32")


def _halved(value: Expr, times: int) -> Expr:
    return rescale(value, 1, times, Rounding.AWAY).astype("int32")


def _exp_of_negated(x: Expr, fraction_bits: int, integer_bits: int) -> Expr:
    """exp(-x) for x above zero. A Taylor series around -1/8 covers the last quarter of x, and each
    higher bit multiplies in a constant."""
    below, quarter = x - 1, 1 << fraction_bits + _QUARTER_EXPONENT
    step = _ONE >> fraction_bits
    t = (below & quarter - 1) * -step + (_ONE // 8 - step)
    square = _product(t, t)
    higher = _halved(_product(square, square), 2) + _product(square, t)
    series = t + _halved(_product(higher, round(_ONE / 3)) + square, 1)
    centre = round(math.exp(-1 / 8) * _ONE)
    power = te.clamp(_product(series, centre) + centre, 0, _ONE - 1)
    for exponent in range(_QUARTER_EXPONENT, min(integer_bits, _VANISHING_EXPONENT)):
        bit, loss = fraction_bits + exponent, round(math.exp(-(2.0**exponent)) * _ONE) - _ONE
        power = _product(power, ((below & 1 << bit) * loss >> bit) + _ONE)
    if integer_bits > _VANISHING_EXPONENT:
        power *= (below < 1 << fraction_bits + _VANISHING_EXPONENT).astype("int32")
    return power


def _twice_reciprocal(x: Expr) -> Expr:
    """2 / (1 + x) with 13 fraction bits, for x from 0 to 1, by Newton's method."""
    half = (x >> 1) + _ONE // 2
    estimate = _product(half, round(-32 / 17 * _ESTIMATE_ONE)) + round(48 / 17 * _ESTIMATE_ONE)
    for _ in range(_NEWTON_STEPS):
        error = _ESTIMATE_ONE - _product(half, estimate)
        estimate += _product(estimate, error) * 4
    return estimate
