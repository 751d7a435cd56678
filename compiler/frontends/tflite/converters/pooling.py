"""Pools, and the window that they share with convolutions."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Clip, Dequantize, Quantize, Unary
from tilewright.compiler.ops.nn import AveragePool, MaxPool
from tilewright.compiler.ops.quantized import (
    QuantizedAveragePool,
    QuantizedMaxPool,
    QuantizedSumPool,
)
from tilewright.compiler.ops.shapes import Window

_MAX_WINDOW_SIDE = 1 << 15


def window_of(layer: Layer, image_shape: Sequence[int], kernel: Sequence[int]) -> Window:
    stride = layer.option("StrideH"), layer.option("StrideW")
    dilation = layer.option("DilationHFactor", 1), layer.option("DilationWFactor", 1)
    if len(image_shape) != 4:
        raise TilewrightError(f"the image has shape {list(image_shape)} and must have 4 dimensions")
    if not all(1 <= side <= _MAX_WINDOW_SIDE for side in (*stride, *dilation, *kernel)):
        raise TilewrightError(
            f"strides, dilations and kernel sides must be 1 to {_MAX_WINDOW_SIDE}"
        )
    if layer.choice("Padding", "Padding") == "VALID":
        return Window(stride, dilation)
    return Window.same(image_shape[1:3], kernel, stride, dilation)


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(layer: Layer) -> Value:
    image, kernel = layer.input(), (layer.option("FilterHeight"), layer.option("FilterWidth"))
    window, is_max = window_of(layer, image.shape, kernel), layer.kind == "MAX_POOL_2D"
    if layer.kind == "L2_POOL_2D":
        mean = layer.apply(AveragePool(kernel, window), layer.apply(Unary("square"), image))
        return layer.activate(layer.apply(Unary("sqrt"), mean))
    if layer.output.dtype == "uint8" and not is_max:
        return _unsigned_average(layer, kernel, window)
    if layer.is_quantized:
        output = layer.requantization()
        pool = QuantizedMaxPool if is_max else QuantizedAveragePool
        return layer.apply(pool(kernel, window, output.low, output.high), image)
    return layer.activate(layer.apply((MaxPool if is_max else AveragePool)(kernel, window), image))


def _unsigned_average(layer: Layer, kernel: tuple[int, int], window: Window) -> Value:
    """uint8 averages round their ties up, which is away from zero once they count from -128."""
    output = replace(layer.requantization(Rounding.AWAY), output_zero=-128)
    if any(window.padding):  # the count then varies; float32 holds these sums and ties exactly
        unsigned = layer.apply(Dequantize(1.0, -128), layer.input())
        means = layer.apply(AveragePool(kernel, window), unsigned)
        stored = layer.apply(Quantize(1.0, -128, "int8", Rounding.AWAY), means)
        return layer.apply(Clip(output.low, output.high), stored)
    count = math.prod(kernel)
    shift = 30 + (count - 1).bit_length()
    multiplier = -(-(1 << shift) // count)  # rounded up, so that no tie falls short
    pool = QuantizedSumPool(kernel, multiplier, shift, window, -128, output)
    return layer.apply(pool, layer.input())
