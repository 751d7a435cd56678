"""The integer form of a convolution or matmul: its operator, and the integers for its scales."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.arithmetic import nearest_multipliers
from tilewright.compiler.ops.elementwise import Binary, Dequantize, DequantizeChannels
from tilewright.compiler.ops.int16_layers import (
    SHORT_MULTIPLIER_BITS,
    QuantizedConv2D16x8,
    QuantizedMatMul16x8,
    short_multipliers,
)
from tilewright.compiler.ops.nn import Conv2D
from tilewright.compiler.ops.quantized import (
    QuantizedConv2D,
    QuantizedMatMul,
)
from tilewright.compiler.quantize.grids import Grid

_INT32_MAX = (1 << 31) - 1

_COARSE_GRID_STEPS = 63
"""With six bits or fewer, a result that is one step off is far off."""

_NEGLIGIBLE_BIAS_STEPS = 1e-4
"""A bias that is a whole number of units misses it by less, in float32."""


class Operand(NamedTuple):
    """Integers that stand for `(value - zero) * scale`. Weights have a scale per channel."""

    value: Value
    scale: Any
    zero: int

    @property
    def reach(self) -> int:
        """The largest magnitude of a value less the zero point."""
        limits = np.iinfo(self.value.dtype)
        return max(limits.max - self.zero, self.zero - limits.min)


def channel_axis(layer: Node) -> int:
    """The axis of a convolution's or a matmul's second input that runs over the outputs."""
    return 0 if isinstance(layer.op, Conv2D) else len(layer.inputs[1].shape) - 2


def sum_fits_int32(layer: Node, image: Operand, weights: Operand, largest_bias: int = 0) -> bool:
    terms = math.prod(weights.value.shape[channel_axis(layer) + 1 :])
    room = (_INT32_MAX - largest_bias) // image.reach
    if terms * weights.reach <= room:
        return True
    if weights.value.data is None:
        return False
    sizes = np.abs(weights.value.data.astype(np.int64) - weights.zero).reshape(-1, terms)
    return int(sizes.sum(axis=1).max()) <= room


def rounded_layer(
    rewriter: Rewriter, layer: Node, image: Operand, weights: Operand, bias: Any, grid: Grid
) -> Value | None:
    """A convolution or matmul with its result on a grid, if its bias and scale can be held."""
    channels = layer.output.shape[-1]
    unit = np.broadcast_to(np.float64(image.scale) * weights.scale, channels)
    coarsening = np.maximum(np.abs(bias / unit) / _INT32_MAX, 1)
    value = weights.value
    if (coarsening > 1).any():
        if value.data is None:
            return None
        # Such a channel is nearly all bias, so coarser weights change nothing that int8 can show.
        along = coarsening.reshape(-1, *[1] * (len(value.shape) - 1 - channel_axis(layer)))
        steps = np.rint((value.data.astype(np.int32) - weights.zero) / along)
        value = Value.constant(value.name, (steps + weights.zero).astype(np.int8))
        unit = unit * coarsening
    biases, scales = np.rint(bias / unit).astype(np.int32), nearest_multipliers(unit / grid.scale)
    bias_error_steps = np.abs(bias - biases * unit).max() / grid.scale
    if grid.high - grid.low <= _COARSE_GRID_STEPS and bias_error_steps > _NEGLIGIBLE_BIAS_STEPS:
        return None
    if image.value.dtype == grid.dtype == "int8":
        op = _layer_op(layer, image, weights, grid)
    else:
        op = _int16_layer_op(layer, image, weights, grid)
        # A short multiplier is off by less than a step at 2**15 steps from the zero point.
        is_near = grid.dtype == "int8" or grid.zero == 0
        if is_near and (unit / grid.scale).max() < 1 << SHORT_MULTIPLIER_BITS - 2:
            biases, scales = biases.astype(np.int64), short_multipliers(scales)
        elif not sum_fits_int32(layer, image, weights, int(np.abs(biases).max())):
            return None
    records = {"bias": biases, "multiplier": scales[0], "shift": scales[1]}
    constants = [Value.constant(f"{layer.name}/{name}", each) for name, each in records.items()]
    return rewriter.apply(op, image.value, value, *constants, name=layer.name)


def wide_layer(rewriter: Rewriter, layer: Node, image: Operand, weights: Operand) -> Value:
    """A convolution or matmul whose int32 sums go to float without being rounded to int8."""
    op = _layer_op(layer, image, weights, None)
    sums = rewriter.apply(op, image.value, weights.value, name=layer.name)
    name, unit = f"{layer.name}/dequantize", np.float32(image.scale * np.float64(weights.scale))
    if np.ndim(unit) == 0:
        result = rewriter.apply(Dequantize(float(unit)), sums, name=name)
    else:
        scales = Value.constant(f"{layer.name}/scales", np.asarray(unit))
        zero = Value.constant("zero", np.zeros((), np.int32))
        result = rewriter.apply(DequantizeChannels(), sums, scales, zero, name=name)
    for bias in layer.inputs[2:]:
        bias = rewriter.current(bias)
        result = rewriter.apply(Binary("add"), result, bias, name=f"{layer.name}/bias")
    return result


def _layer_op(layer: Node, image: Operand, weights: Operand, grid: Grid | None) -> Operator:
    output = grid.requantization if grid else None
    if isinstance(layer.op, Conv2D):
        return QuantizedConv2D(layer.op.window, layer.op.groups, image.zero, weights.zero, output)
    return QuantizedMatMul(image.zero, weights.zero, output)


def _int16_layer_op(layer: Node, image: Operand, weights: Operand, grid: Grid) -> Operator:
    op: QuantizedConv2D16x8 | QuantizedMatMul16x8 = QuantizedMatMul16x8()
    if isinstance(layer.op, Conv2D):
        op = QuantizedConv2D16x8(layer.op.window, layer.op.groups)
    op = replace(op, input_zero=image.zero, weight_zero=weights.zero)
    return replace(op, dtype=grid.dtype, output_zero=grid.zero, low=grid.low, high=grid.high)
