"""Products of int8 tensors whose scales and zero points may be known only at run time.

The array gives raw int32 sums. A zero point that is one known number goes into its instruction,
and any other is taken out of the sums afterwards.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.dynamic import (
    DynamicQuantize,
    DynamicScale,
    DynamicZeroPoint,
    PadWithZeroPoint,
    RemoveZeroPoint,
)
from tilewright.compiler.ops.elementwise import Binary, Cast, Unary
from tilewright.compiler.ops.movement import Gather
from tilewright.compiler.ops.quantized import QuantizedConv2D, QuantizedMatMul
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.ops.shapes import Window


class Integers(NamedTuple):
    """int8 values, and an int8 zero point that broadcasts against the result of their product."""

    stored: Value
    zero: Value | None = None

    def split_zero(self) -> tuple[int, Value | None]:
        """The zero point as one known number, or else 0 and the zero point."""
        if self.zero is None:
            return 0, None
        if self.zero.data is None or np.ptp(self.zero.data.astype(np.int32)):
            return 0, self.zero
        return int(self.zero.data.flat[0]), None


def quantize_dynamically(
    builder: GraphBuilder, values: Value, rule: str, axes: Iterable[int] | None, name: str
) -> tuple[Integers, Value]:
    """The integers and their scales. Values share a scale along `axes`, which it keeps with an
    extent of 1. With None, the scale and the zero point are scalars."""
    along = tuple(range(len(values.shape)) if axes is None else axes)

    def bound(function: str, of: Value) -> Value:
        op = Reduce(function, along, keep_dims=axes is not None)
        return builder.apply(op, of, name=f"{name}/{function}")

    if rule == "symmetric":  # Only the largest magnitude counts, and that takes one pass.
        low = high = bound("max", builder.apply(Unary("abs"), values, name=f"{name}/abs"))
        zero = None
    else:
        low, high = bound("min", values), bound("max", values)
        zero = builder.apply(DynamicZeroPoint(rule), low, high, name=f"{name}/zero_point")
    stored = builder.apply(DynamicQuantize(rule), values, low, high, name=f"{name}/quantize")
    scale = builder.apply(DynamicScale(rule), low, high, name=f"{name}/scale")
    return Integers(stored, zero), scale


def integer_matmul(builder: GraphBuilder, a: Integers, b: Integers, name: str) -> Value:
    """`a[..., M, K]` times the transpose of `b[..., N, K]`, each less its zero point, in int32."""
    (a_known, a_zero), (b_known, b_zero) = a.split_zero(), b.split_zero()
    sums = builder.apply(QuantizedMatMul(a_known, b_known, None), a.stored, b.stored, name=name)
    if b_zero:
        rows = (*a.stored.shape[:-1], 1)
        totals = _totals(builder, a._replace(zero=None if a_zero else a.zero), rows, name)
        sums = builder.apply(RemoveZeroPoint(1), sums, b_zero, totals, name=f"{name}/centred")
    if a_zero:
        totals = _totals(builder, b, (*b.stored.shape[:-2], 1, b.stored.shape[-2]), name)
        sums = builder.apply(RemoveZeroPoint(0), sums, a_zero, totals, name=f"{name}/centred")
    return sums


def integer_conv(
    builder: GraphBuilder,
    image: Integers,
    weights: Integers,
    window: Window,
    groups: int,
    name: str,
) -> Value:
    """A convolution in NHWC, of an image and weights that are less their zero points, in int32."""
    (known, zero), (weight_known, weight_zero) = image.split_zero(), weights.split_zero()
    stored, (channels, *kernel) = image.stored, weights.stored.shape
    if zero and any(window.padding):
        stored = builder.apply(PadWithZeroPoint(window.padding), stored, zero, name=f"{name}/pad")
        window = replace(window, padding=(0, 0, 0, 0))
    op = QuantizedConv2D(window, groups, known, weight_known, None)
    sums = builder.apply(op, stored, weights.stored, name=name)
    if weight_zero:
        ones = builder.constant(np.ones((groups, *kernel), np.int8), f"{name}/ones")
        totals = builder.apply(op, stored, ones, name=f"{name}/totals")
        if 1 < groups < channels:
            owners = builder.constant(np.arange(channels, dtype=np.int32) // (channels // groups))
            totals = builder.apply(Gather(3), totals, owners, name=f"{name}/totals")
        sums = builder.apply(RemoveZeroPoint(1), sums, weight_zero, totals, name=f"{name}/centred")
    if zero:
        totals = _totals(builder, weights, (channels,), name)
        sums = builder.apply(RemoveZeroPoint(0), sums, zero, totals, name=f"{name}/centred")
    return sums


def _totals(builder: GraphBuilder, operand: Integers, shape: tuple[int, ...], name: str) -> Value:
    """The sum of each row less its zero point. `shape` has an element for each row."""
    name, rows = f"{name}/totals", math.prod(shape)
    if operand.stored.data is None:
        flat = rearrange.reshape(builder, operand.stored, (rows, -1), name)
        wide = builder.apply(Cast("int32"), flat, name=name)
        totals = builder.apply(Reduce("sum", (1,)), wide, name=name)
    else:  # Folding would first make a copy of the weights that is four times their size.
        totals = builder.constant(operand.stored.data.reshape(rows, -1).sum(1, np.int32), name)
    totals = rearrange.reshape(builder, totals, shape, name)
    if operand.zero is None:
        return totals
    terms = builder.constant(np.int32(math.prod(operand.stored.shape) // rows), name)
    zero = builder.apply(Cast("int32"), operand.zero, name=name)
    excess = builder.apply(Binary("multiply"), zero, terms, name=name)
    return builder.apply(Binary("subtract"), totals, excess, name=name)
