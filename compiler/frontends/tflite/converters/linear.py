"""Convolutions and matrix products."""

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.common.transposed_conv import transposed_conv
from tilewright.compiler.frontends.tflite.conversion import channel_quantization
from tilewright.compiler.frontends.tflite.converters import hybrid
from tilewright.compiler.frontends.tflite.converters.hybrid import Convolve
from tilewright.compiler.frontends.tflite.converters.pooling import window_of
from tilewright.compiler.frontends.tflite.converters.weights import (
    WEIGHTS,
    quantized_weights,
    symmetric_scales,
    symmetric_weights,
)
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.frontends.tflite.multipliers import exact_multipliers
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops import te
from tilewright.compiler.ops.arithmetic import nearest_multipliers
from tilewright.compiler.ops.elementwise import Binary, Unary
from tilewright.compiler.ops.int16_layers import (
    QuantizedConv2D16x8,
    QuantizedMatMul16x8,
    short_multipliers,
)
from tilewright.compiler.ops.nn import Conv2D, MatMul
from tilewright.compiler.ops.quantized import QuantizedConv2D, QuantizedMatMul
from tilewright.compiler.ops.tflite_int16_products import Int16Dense, Int16MatMul
from tilewright.compiler.ops.tflite_kernels import Float64Requantize


def _is_hybrid(layer: Layer, activations: Value) -> bool:
    return activations.dtype == "float32" and layer.input(WEIGHTS).dtype == "int8"


def _weights(layer: Layer, activations: Value) -> Value:
    if _is_hybrid(layer, activations):
        return symmetric_weights(layer)
    is_quantized = activations.dtype in ("int8", "int16")
    return quantized_weights(layer) if is_quantized else layer.input(WEIGHTS)


def _bias(layer: Layer, index: int, channels: int, dtype: str) -> Value:
    if layer.has(index) and 0 not in layer.input(index).shape:
        return layer.reshape(layer.input(index), (channels,))
    return layer.constant(np.zeros(channels, dtype), "bias")


def _int16_bias(layer: Layer, index: int, channels: int) -> Value:
    """Its type is that of the sums, which the options may give for a layer that has no bias."""
    is_stated = bool(layer.option("QuantizedBiasType"))
    dtype = layer.choice("QuantizedBiasType", "TensorType").lower() if is_stated else "int64"
    bias = _bias(layer, index, channels, dtype)
    if is_stated and bias.dtype != dtype:
        raise TilewrightError(
            f"its bias is {bias.dtype} and its quantized_bias_type is {dtype}; "
            "export the model again"
        )
    return bias


def _int16_scales(layer: Layer, source: int, channels: int) -> NDArray[np.float64]:
    scales, weight_zero = _scales(layer, source, channels)
    if weight_zero or layer.input(WEIGHTS).dtype != "int8":
        raise TilewrightError("with int16 activations, the weights must be int8 with no zero point")
    return scales


def _scales(layer: Layer, source: int, channels: int) -> tuple[NDArray[np.float64], int]:
    """Each channel's real multiplier, and the zero point of the weights."""
    scales, zeros = channel_quantization(layer.tensor(WEIGHTS))
    if scales.size not in (1, channels) or np.any(zeros != zeros[0]):
        raise TilewrightError(
            f"the weights must have one zero point, and one scale or {channels} scales"
        )
    product = scales.astype(np.float64) * layer.quantization(source).scale
    real = product / layer.output_quantization.scale
    return np.broadcast_to(real, channels), int(zeros[0])


def _records(layer: Layer, multipliers: NDArray[np.int32]) -> list[Value]:
    return [layer.constant(multipliers[0], "multiplier"), layer.constant(multipliers[1], "shift")]


def _convolver(
    layer: Layer, source: int, bias_index: int, channels: int, groups: int
) -> tuple[Value, Convolve]:
    """The image as the layer reads it, and its convolution and activation."""
    image = layer.input(source)
    if not _is_hybrid(layer, image):
        return image, _plain_convolver(layer, source, bias_index, channels, groups)
    bias = _bias(layer, bias_index, channels, "float32")
    return hybrid.convolver(layer, image, symmetric_scales(layer), bias, groups)


def _plain_convolver(
    layer: Layer, source: int, bias_index: int, channels: int, groups: int
) -> Convolve:
    dtype = layer.input(source).dtype
    if dtype == "int16":
        return _int16_convolver(layer, source, _int16_bias(layer, bias_index, channels), groups)
    bias = _bias(layer, bias_index, channels, "int32" if dtype == "int8" else dtype)
    if dtype != "int8":
        return lambda image, weights, window: layer.activate(
            layer.apply(Conv2D(window, groups), image, weights, bias)
        )
    scales, weight_zero = _scales(layer, source, channels)
    records = _records(layer, nearest_multipliers(scales))
    zero, output = layer.quantization(source).zero, layer.requantization()
    return lambda image, weights, window: layer.apply(
        QuantizedConv2D(window, groups, zero, weight_zero, output), image, weights, bias, *records
    )


def _int16_convolver(layer: Layer, source: int, bias: Value, groups: int) -> Convolve:
    multipliers = nearest_multipliers(_int16_scales(layer, source, bias.shape[0]))
    records = _records(
        layer, short_multipliers(multipliers) if bias.dtype == "int64" else multipliers
    )
    low, high = layer.int16_range()
    return lambda image, weights, window: layer.apply(
        QuantizedConv2D16x8(window, groups, low=low, high=high), image, weights, bias, *records
    )


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def _conv(layer: Layer) -> Value:
    image = layer.input()
    weights = _weights(layer, image)
    if layer.kind == "DEPTHWISE_CONV_2D":
        weights = rearrange.transpose(layer.builder, weights, (3, 1, 2, 0), f"{layer.name}/weights")
    channels, *kernel, depth = weights.shape
    window = window_of(layer, image.shape, kernel)
    image, convolve = _convolver(layer, 0, 2, channels, image.shape[3] // depth)
    return convolve(image, weights, window)


@converts("TRANSPOSE_CONV")
def _transposed_conv(layer: Layer) -> Value:
    image = layer.input(2)
    weights, (_, height, width, _) = _weights(layer, image), layer.integers(0)
    shape = (image.shape[0], height, width, weights.shape[0])
    limits.check_tensor(layer.name, shape, image.dtype)
    window = window_of(layer, shape, weights.shape[1:3])
    if image.shape[1:3] != window.output_size(te.placeholder(shape), weights.shape[1:3]):
        raise TilewrightError(
            f"its output is fixed at {height} by {width}, which does not suit an input of "
            f"{image.shape[1]} by {image.shape[2]}; export the model for the size that you need"
        )
    has_zero = image.dtype != "float32" and weights.dtype == "int8"
    zero = int(channel_quantization(layer.tensor(WEIGHTS))[1][0]) if has_zero else 0
    image, convolve = _convolver(layer, 2, 3, weights.shape[0], groups=1)
    return transposed_conv(
        layer.builder, image, weights, window, (height, width), convolve, layer.name, zero
    )


@converts("FULLY_CONNECTED")
def _fully_connected(layer: Layer) -> Value:
    source = layer.input()
    weights = _weights(layer, source)
    channels, depth = weights.shape
    rows = layer.reshape(source, (-1, depth))
    if layer.is_quantized:
        result = _quantized_dense(layer, rows, weights, _bias(layer, 2, channels, "int32"))
    elif source.dtype == "int16":
        scales = layer.constant(_int16_scales(layer, 0, channels), "scale")
        bias = _int16_bias(layer, 2, channels)
        result = layer.apply(Int16Dense(*layer.int16_range()), rows, weights, bias, scales)
    elif _is_hybrid(layer, source):
        bias = _bias(layer, 2, channels, "float32")
        sums = layer.apply(Binary("add"), _hybrid_product(layer, rows, weights), bias)
        is_tanh = layer.activation == "TANH"  # No other kernel applies it.
        result = layer.apply(Unary("tanh"), sums) if is_tanh else layer.activate(sums)
    else:
        bias = _bias(layer, 2, channels, source.dtype)
        result = layer.activate(layer.apply(MatMul(), rows, weights, bias))
    if layer.option("KeepNumDims"):
        return layer.reshape(result, (*source.shape[:-1], channels))
    return result


def _hybrid_product(layer: Layer, rows: Value, weights: Value) -> Value:
    asymmetric = bool(layer.option("AsymmetricQuantizeInputs"))
    if (block_scales := layer.tensor(WEIGHTS).block_scales) is not None:
        return hybrid.blockwise_product(layer, rows, weights, block_scales)
    return hybrid.hybrid_product(layer, rows, weights, symmetric_scales(layer), asymmetric)


def _quantized_dense(layer: Layer, rows: Value, weights: Value, bias: Value) -> Value:
    """TFLite rounds this operator once, in float64; with sparse weights, as a convolution."""
    channels, depth = weights.shape
    scales, weight_zero = _scales(layer, 0, channels)
    if (tensor := layer.tensor(WEIGHTS)).is_sparse:
        if tensor.scales.size == 1:  # This kernel then multiplies the two scales in float32.
            product = float(tensor.scales[0] * np.float32(layer.quantization().scale))
            scales = np.full(channels, product / layer.output_quantization.scale)
        op = QuantizedMatMul(layer.quantization().zero, weight_zero, layer.requantization())
        return layer.apply(op, rows, weights, bias, *_records(layer, nearest_multipliers(scales)))
    zero, output = layer.quantization().zero, layer.requantization(Rounding.AWAY)
    largest_bias = 1 << 31 if bias.data is None else int(np.abs(bias.data.astype(np.int64)).max())
    largest_sum = min(largest_bias + depth * 255 * (128 + abs(weight_zero)), (1 << 32) - 1)
    multipliers = exact_multipliers(scales, output, largest_sum)
    if multipliers is None:
        sums = layer.apply(QuantizedMatMul(zero, weight_zero, None), rows, weights)
        return layer.apply(Float64Requantize(output), sums, bias, layer.constant(scales, "scale"))
    op = QuantizedMatMul(zero, weight_zero, output)
    return layer.apply(op, rows, weights, bias, *_records(layer, multipliers))


@converts("BATCH_MATMUL")
def _batch_matmul(layer: Layer) -> Value:
    def swapped(value: Value) -> Value:
        order = (*range(len(value.shape) - 2), -1, -2)
        return rearrange.transpose(layer.builder, value, order, f"{layer.name}/transpose")

    a = layer.input()
    b = _weights(layer, a)
    a = swapped(a) if layer.option("AdjX") else a
    b = b if layer.option("AdjY") else swapped(b)
    if _is_hybrid(layer, a):
        return _hybrid_product(layer, a, b)
    if a.dtype not in ("int8", "int16"):
        return layer.apply(MatMul(), a, b)
    left, right = layer.quantization(0), layer.quantization(1)
    if layer.output.dtype == "int32":
        return layer.apply(QuantizedMatMul(left.zero, right.zero, None), a, b)
    channels = b.shape[-2]
    scale = left.scale * right.scale / layer.output_quantization.scale
    multipliers = nearest_multipliers(np.full(channels, scale))
    if b.dtype == "int16":
        multiplier, shift = map(int, short_multipliers(multipliers)[:, 0])
        return layer.apply(Int16MatMul(multiplier, shift), a, b)
    if a.dtype == "int16":
        records = _records(
            layer, short_multipliers(nearest_multipliers(_int16_scales(layer, 0, channels)))
        )
        return layer.apply(
            QuantizedMatMul16x8(), a, b, _bias(layer, 2, channels, "int64"), *records
        )
    records = _records(layer, multipliers)
    op = QuantizedMatMul(left.zero, right.zero, layer.requantization())
    return layer.apply(op, a, b, _bias(layer, 2, channels, "int32"), *records)
