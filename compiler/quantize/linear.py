"""Weighted sums of integer tensors. A chain of sums and scalings becomes one operator, and so is
rounded once."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.fixed_point import to_fixed_point
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.fixed_point import FixedPointLinear
from tilewright.compiler.quantize.grids import Grid

_MOST_TERMS = 4
_LANE_BITS = 30
_FRACTION_BITS = range(4, 17)
"""With fewer, what the terms lose could add up to a step. More would change nothing."""
_COARSEST_BASE = 4
"""In steps of the result. What terms lose to a base that is no coarser is nothing beside int8."""


class Term(NamedTuple):
    """`(value - zero) * factors`, where the factors broadcast."""

    value: Value
    zero: int
    factors: Any

    @property
    def reach(self) -> float:
        """The largest magnitude that it can have."""
        limits = np.iinfo(self.value.dtype)
        return float(
            max(limits.max - self.zero, self.zero - limits.min) * np.abs(self.factors).max()
        )


@dataclass(frozen=True)
class Linear:
    """The sum of some terms and an offset. With no terms it is a constant."""

    terms: tuple[Term, ...] = ()
    offset: Any = 0.0

    def times(self, factors: Any) -> Linear:
        terms = tuple(term._replace(factors=term.factors * factors) for term in self.terms)
        return Linear(terms, self.offset * factors if np.any(self.offset) else 0.0)

    def plus(self, other: Linear) -> Linear:
        return Linear(self.terms + other.terms, self.offset + other.offset)

    @property
    def shape(self) -> tuple[int, ...]:
        parts = (shape for t in self.terms for shape in (t.value.shape, np.shape(t.factors)))
        return np.broadcast_shapes(np.shape(self.offset), *parts)


def combined(function: str, a: Linear, b: Linear) -> Linear | None:
    """The result of a binary function, if that is linear too."""
    result = None
    with np.errstate(all="ignore"):
        if function in ("add", "subtract"):
            result = a.plus(b if function == "add" else b.times(-1))
        elif function in ("multiply", "divide") and not b.terms:
            result = a.times(b.offset if function == "multiply" else 1 / b.offset)
        elif function == "multiply" and not a.terms:
            result = b.times(a.offset)
    return result if result and 0 < len(result.terms) <= _MOST_TERMS else None


def rounded_sum(rewriter: Rewriter, linear: Linear, grid: Grid, name: str) -> Value | None:
    """The sum on a grid, unless its terms are too large beside a step to be added in a lane."""
    with np.errstate(all="ignore"):
        steps = linear.times(1 / grid.scale)
        reach = sum(term.reach for term in steps.terms)
        # An offset that saturates the result whatever is added need be no larger than that takes.
        offset = np.clip(steps.offset, -reach - 2**17, reach + 2**17)
    bits = fraction_bits(reach + np.abs(offset).max())
    if bits is None:
        return None
    inputs, shifts = [], []
    is_scaling = grid.dtype == "int8" and len(steps.terms) == 1 and not np.any(offset)
    for term in steps.terms:
        multipliers, shift = with_one_shift(term.factors * 2.0**bits, most_shift=62 - bits)
        if is_scaling and (short := _short_multipliers(term.factors * 2.0**bits)):
            multipliers, shift = short
        inputs += [term.value, Value.constant(f"{name}/multipliers", multipliers)]
        shifts.append(shift)
    if np.ndim(offset) or offset:
        inputs.append(Value.constant(f"{name}/offset", whole(offset * 2.0**bits)))
    zeros = tuple(term.zero for term in steps.terms)
    op = FixedPointLinear(zeros, tuple(shifts), bits, grid.saturation)
    return rewriter.apply(op, *inputs, name=name)


def sum_onto_a_term(rewriter: Rewriter, linear: Linear, grid: Grid, name: str) -> Value | None:
    """A sum that is taken in the steps of one of its int16 terms, which then needs no product.
    Each other term loses up to one of those steps."""
    bases = [t for t in linear.terms if t.value.dtype == "int16" and np.ndim(t.factors) == 0]
    if not bases or len(linear.terms) < 2 or np.any(linear.offset):
        return None
    base = min(bases, key=lambda term: abs(term.factors))
    scale = base.factors / grid.scale
    if not 0 < scale <= _COARSEST_BASE:
        return None
    terms = linear.times(1 / base.factors).terms
    if not sum(term.reach for term in terms) < 1 << _LANE_BITS:
        return None
    inputs, shifts = [], []
    for given, term in zip(linear.terms, terms, strict=True):
        multipliers, shift = (whole(1), 0) if given is base else with_one_shift(term.factors)
        inputs += [term.value, Value.constant(f"{name}/multipliers", multipliers)]
        shifts.append(shift)
    multiplier, bits = to_fixed_point(scale)
    zeros = tuple(term.zero for term in terms)
    op = FixedPointLinear(zeros, tuple(shifts), bits, grid.saturation, multiplier)
    return rewriter.apply(op, *inputs, name=name)


def _short_multipliers(scales: Any) -> tuple[NDArray[Any], int] | None:
    """As int16, which is quicker to read, if that moves no int8 result by half a step."""
    multipliers, shift = with_one_shift(scales, bits=15, most_shift=62 - _FRACTION_BITS[-1])
    is_precise = shift >= 0 and np.abs(multipliers).min() >= 256
    return (multipliers.astype(np.int16), shift) if is_precise else None


def fraction_bits(reach: float) -> int | None:
    """How many a lane has room for beside a number of this magnitude, if they are enough."""
    if not math.isfinite(reach):
        return None
    bits = min(_LANE_BITS - math.frexp(reach)[1], _FRACTION_BITS[-1])
    return bits if bits in _FRACTION_BITS else None


def with_one_shift(
    scales: Any, bits: int = _LANE_BITS, most_shift: int = 62
) -> tuple[NDArray[np.int32], int]:
    """Multipliers of `bits` bits, over one power of two."""
    shift = min(bits - math.frexp(np.abs(scales).max())[1], most_shift)
    return whole(np.clip(scales * 2.0**shift, 1 - 2**bits, 2**bits - 1)), shift


def whole(reals: Any) -> NDArray[np.int32]:
    return np.asarray(np.rint(reals), np.int32)
