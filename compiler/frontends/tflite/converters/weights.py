"""What the scales and zero points of weights mean, which in TFLite depends on the operator."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite import tables
from tilewright.compiler.frontends.tflite.conversion import channel_quantization
from tilewright.compiler.frontends.tflite.converters.unary import dequantized
from tilewright.compiler.frontends.tflite.layer import Layer
from tilewright.compiler.frontends.tflite.model_file import FileTensor
from tilewright.compiler.graph.ir import Value

WEIGHTS = 1
"""Their place among the inputs of every operator that has them."""

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_TAKE_HYBRID_UINT8 = ("CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED")
# The graph holds uint8 values 128 lower. This gives back their bytes, read as int8.
_SIGNED_BYTES = (tables.STORED + 128).astype(np.int8)


def quantized_weights(layer: Layer) -> Value:
    """The weights of a layer whose input is quantised too."""
    tensor = layer.tensor(WEIGHTS)
    _check_channel_axis(layer)
    is_symmetric = layer.kind in _CONVOLUTIONS or tensor.scales.size > 1
    if is_symmetric and tensor.dtype != "uint8":
        _check_no_zero_point(layer)
    return layer.input(WEIGHTS)


def symmetric_weights(layer: Layer) -> Value:
    """The quantised weights of a float layer.

    TFLite takes them as symmetric int8. That holds for those marked uint8 too, which is how its
    first converter wrote them.
    """
    tensor, stored = layer.tensor(WEIGHTS), layer.input(WEIGHTS)
    _check_channel_axis(layer)
    if layer.kind not in _CONVOLUTIONS:  # Those ignore a zero point, and the others refuse one.
        _check_no_zero_point(layer)
    if tensor.dtype == "uint8":
        is_per_channel_conv = layer.kind == "CONV_2D" and tensor.scales.size > 1
        if layer.kind not in _TAKE_HYBRID_UINT8 or is_per_channel_conv:
            raise TilewrightError(
                f"TFLite does not run uint8 weights such as '{tensor.name}' on float inputs; "
                "quantise them to int8"
            )
        if stored.data is None:
            return layer.lookup(stored, _SIGNED_BYTES, "reinterpret")
        return layer.constant(stored.data ^ np.int8(-128))
    return stored


def symmetric_scales(layer: Layer) -> NDArray[np.float32]:
    """Those of `symmetric_weights`: one, or one for each output channel."""
    scales, _ = channel_quantization(_symmetric_tensor(layer))
    channels = layer.input(WEIGHTS).shape[_output_channel_axis(layer)]
    if scales.size not in (1, channels):
        raise TilewrightError(f"the weights must have one scale or {channels} scales")
    return scales


def hybrid_weights(layer: Layer) -> Value:
    """The real values of the quantised weights of a float layer."""
    tensor, stored = layer.tensor(WEIGHTS), symmetric_weights(layer)
    if tensor.block_scales is None:
        return dequantized(layer, stored, _symmetric_tensor(layer))
    scales = tensor.block_scales.repeat(tensor.block_size, axis=1)
    return layer.constant(layer.known(WEIGHTS) * scales, "weights")


def _symmetric_tensor(layer: Layer) -> FileTensor:
    tensor = layer.tensor(WEIGHTS)
    zeros, axis = np.zeros_like(tensor.zero_points), _output_channel_axis(layer)
    return replace(tensor, dtype="int8", zero_points=zeros, channel_axis=axis)


def _output_channel_axis(layer: Layer) -> int:
    last_axis = len(layer.input(WEIGHTS).shape) - 1
    if layer.kind == "BATCH_MATMUL":
        return last_axis - 1 if layer.option("AdjY") else last_axis
    return last_axis if layer.kind == "DEPTHWISE_CONV_2D" else 0


def _check_channel_axis(layer: Layer) -> None:
    """TFLite gives the scales to the output channels whatever the file says. An axis that cannot
    hold them is only a stray number, which TFLite Micro accepts."""
    tensor, axis = layer.tensor(WEIGHTS), _output_channel_axis(layer)
    extents = dict(enumerate(layer.input(WEIGHTS).shape))
    is_claimed = tensor.scales.size > 1 and extents.get(tensor.channel_axis) == tensor.scales.size
    if is_claimed and tensor.channel_axis != axis:
        raise TilewrightError(
            f"'{tensor.name}' has quantized_dimension {tensor.channel_axis}; quantise it along "
            f"its output channels, which are axis {axis}"
        )


def _check_no_zero_point(layer: Layer) -> None:
    tensor = layer.tensor(WEIGHTS)
    if tensor.zero_points.any():
        raise TilewrightError(
            f"'{tensor.name}' has a zero point that is not 0; quantise the weights symmetrically"
        )
