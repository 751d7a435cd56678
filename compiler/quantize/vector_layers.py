"""The integer form of products, sums, means and pools. Where all is int8, those are the operators
that have a unit of their own."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.fixed_point import to_fixed_point
from tilewright.accel.isa import ADD_HEADROOM_BITS
from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.elementwise import Clip
from tilewright.compiler.ops.fixed_point import FixedPointProduct, FixedPointTotal
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.nn import AveragePool
from tilewright.compiler.ops.quantized import (
    QuantizedAdd,
    QuantizedAveragePool,
    QuantizedMultiply,
    QuantizedSumPool,
)
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.ops.tflite_kernels import QuantizedPRelu
from tilewright.compiler.quantize.grids import NEGLIGIBLE_SCALE, Grid
from tilewright.compiler.quantize.layers import Operand
from tilewright.compiler.quantize.linear import Linear, Term, rounded_sum

_INT32_MAX = (1 << 31) - 1
_SLOPE_ERROR_STEPS = 0.9
"""How far rounding a PReLU's slopes may move a result, which then stays within one step."""


def _all_int8(grid: Grid, *operands: Operand) -> bool:
    return {grid.dtype, *(operand.value.dtype for operand in operands)} == {"int8"}


def arithmetic(function: str, a: Operand, b: Operand, grid: Grid) -> Operator | None:
    """A binary function of two integer tensors."""
    product = to_fixed_point(a.scale * b.scale / grid.scale)
    if not _all_int8(grid, a, b):
        if function == "multiply" and a.reach * b.reach <= _INT32_MAX:
            return FixedPointProduct((a.zero, b.zero), *product, grid.saturation)
        return None
    if function == "multiply":
        return QuantizedMultiply(a.zero, b.zero, *product, grid.requantization)
    if function == "prelu":
        positive = to_fixed_point(a.scale / grid.scale)
        return QuantizedPRelu(a.zero, b.zero, positive, product, grid.requantization)
    if function not in ("add", "subtract"):
        return None
    common = 2 * max(a.scale, b.scale)
    return QuantizedAdd(
        a.zero,
        to_fixed_point(a.scale / common),
        b.zero,
        to_fixed_point(b.scale / common),
        *to_fixed_point(common / (grid.scale * (1 << ADD_HEADROOM_BITS))),
        grid.requantization,
        subtract=function == "subtract",
    )


def prelu(rewriter: Rewriter, node: Node, source: Operand, slopes: Any, grid: Grid) -> Value | None:
    """With float slopes. If int8 is too coarse for them, it is a sum of the two sides of zero."""
    if not np.isfinite(slopes).all():
        return None
    scale = max(float(np.abs(slopes).max()) / 127, NEGLIGIBLE_SCALE)
    steps = np.rint(slopes / scale)
    error = np.abs(steps * scale - slopes).max() * (source.zero + 128) * source.scale
    if _all_int8(grid, source) and error < _SLOPE_ERROR_STEPS * grid.scale:
        rounded = Operand(Value.constant(f"{node.name}/slopes", steps.astype(np.int8)), scale, 0)
        op = arithmetic("prelu", source, rounded, grid)
        assert op is not None
        return rewriter.apply(op, source.value, rounded.value, name=node.name)
    below = rewriter.apply(Clip(high=source.zero), source.value, name=f"{node.name}/negative")
    correction = (slopes.astype(np.float64) - 1) * source.scale
    terms = Term(source.value, source.zero, source.scale), Term(below, source.zero, correction)
    return rounded_sum(rewriter, Linear(terms), grid, node.name)


def total(rewriter: Rewriter, node: Node, source: Operand, grid: Grid) -> Value | None:
    """A sum or a mean over some axes."""
    op, shape = node.op, source.value.shape
    assert isinstance(op, Reduce)
    axes = sorted({axis % len(shape) for axis in op.axes})
    count = math.prod(shape[axis] for axis in axes)
    if op.function not in ("sum", "mean") or not axes or count * source.reach > _INT32_MAX:
        return None
    scale = to_fixed_point(source.scale / (grid.scale * (count if op.function == "mean" else 1)))
    first, last = axes[0], axes[-1]
    # A pool takes adjacent axes. It would sum the last one alone in a single lane.
    if last - first >= len(axes) or first == len(shape) - 1 or not _all_int8(grid, source):
        summed = FixedPointTotal(op.axes, op.keep_dims, source.zero, *scale, grid.saturation)
        return rewriter.apply(summed, source.value, name=node.name)
    image, kernel = source.value, (math.prod(shape[first:last]), shape[last])
    as_image = (math.prod(shape[:first]), *kernel, math.prod(shape[last + 1 :]))
    if as_image != shape:
        image = rewriter.apply(Reshape(as_image), image, name=f"{node.name}/image")
    pool = QuantizedSumPool(kernel, *scale, input_zero=source.zero, output=grid.requantization)
    result = rewriter.apply(pool, image, name=node.name)
    if result.shape == node.output.shape:
        return result
    return rewriter.apply(Reshape(node.output.shape), result, name=f"{node.name}/view")


def average_pool(pool: AveragePool, source: Operand, grid: Grid) -> Operator | None:
    image = source.value.as_tensor()
    counts: NDArray[Any] = pool.window.tap_counts(image, pool.kernel, pool.counted_padding)
    if math.prod(pool.kernel) * 255 > _INT32_MAX or not _all_int8(grid, source):
        return None
    if counts.min() == counts.max():
        scale = to_fixed_point(source.scale / (grid.scale * int(counts.max())))
        return QuantizedSumPool(pool.kernel, *scale, pool.window, source.zero, grid.requantization)
    if (source.scale, source.zero) == (grid.scale, grid.zero) and not any(pool.counted_padding):
        return QuantizedAveragePool(pool.kernel, pool.window, grid.low, grid.high)
    return None
