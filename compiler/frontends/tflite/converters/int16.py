"""The operators that have arithmetic of their own for int16 activations, apart from products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import to_fixed_point
from tilewright.compiler.frontends.tflite import int16_tables, tables
from tilewright.compiler.frontends.tflite.conversion import Operand, graph_dtype
from tilewright.compiler.frontends.tflite.converters.binary import check_batch_leads
from tilewright.compiler.frontends.tflite.converters.pooling import window_of
from tilewright.compiler.frontends.tflite.converters.reductions import reduced_axes, sum_scale
from tilewright.compiler.frontends.tflite.converters.unary import FLOAT32_FUNCTIONS
from tilewright.compiler.frontends.tflite.layer import CLAMPS, CONVERTERS, Layer, converts_int16
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.tflite_int16 import (
    HIGHEST,
    LOWEST,
    Int16Add,
    Int16Lookup,
    Int16Multiply,
    Int16Pool,
    Int16Rescale,
    Int16Sigmoid,
    Int16Softmax,
    Int16Sum,
)

_FRACTION_BITS = 15
"""Of the results of softmax, the logistic function and tanh, whatever the file says."""
_SCALE_TOLERANCE = 0.001
_SIGMOID_STEPS = 3 * 4096
"""To 1, in the input of its table."""


def _signed_scale(scale: float) -> tuple[int, int]:
    multiplier, shift = to_fixed_point(abs(scale))
    return -multiplier if scale < 0 else multiplier, shift


@converts_int16("QUANTIZE")
def _requantize(layer: Layer) -> Operand | Sequence[Operand]:
    value, dtype = layer.input(), graph_dtype(layer.output)
    if value.dtype == "float32":
        return _as_for_other_types(layer)
    source, output, limits = layer.quantization(), layer.output_quantization, np.iinfo(dtype)
    scale = to_fixed_point(source.scale / output.scale)
    op = Int16Rescale(
        "requantize", scale, scale, source.zero, dtype, output.zero, limits.min, limits.max
    )
    return layer.apply(op, value)


@converts_int16("RELU", "RELU6", "LEAKY_RELU", "ABS", "PRELU")
def _two_slopes(layer: Layer) -> Value:
    source, output = layer.quantization().scale, layer.output_quantization
    slope, slope_zero = -1.0 if layer.kind == "ABS" else 1.0, 0
    if layer.kind == "LEAKY_RELU":
        slope = float(layer.option("Alpha"))
    elif layer.kind == "PRELU":
        check_batch_leads(layer)
        slope, slope_zero = layer.quantization(1)
    low, high = tables.clamp_range(output, *CLAMPS.get(layer.kind, (None, None)), "int16")
    scales = (_signed_scale(source * gain / output.scale) for gain in (1, slope))
    op = Int16Rescale(
        layer.kind.lower(), next(scales), next(scales), low=low, high=high, slope_zero=slope_zero
    )
    return layer.apply(op, *layer.inputs())


@converts_int16("ADD", "SUB")
def _add(layer: Layer) -> Value:
    check_batch_leads(layer)
    a, b, output = (q.scale for q in (*map(layer.quantization, (0, 1)), layer.output_quantization))
    common = 2 * max(a, b)
    scales = [a / common, b / common, common / 2**Int16Add.HEADROOM_BITS / output]
    # With scales that are powers of two, TFLite may only shift one side right.
    exponents = [int16_tables.exponent_of(scale) for scale in (a, b, output)]
    if layer.option("PotScaleInt16", True) and None not in exponents:
        gaps = [int(exponent or 0) - int(exponents[2] or 0) for exponent in exponents[:2]]
        if max(gaps) == 0:
            scales = [*(2.0 ** (gap - Int16Add.HEADROOM_BITS) for gap in gaps), 1.0]
    a_scale, b_scale, scale = map(to_fixed_point, scales)
    op = Int16Add(a_scale, b_scale, scale, *layer.int16_range(), subtract=layer.kind == "SUB")
    return layer.apply(op, *layer.inputs())


@converts_int16("MUL")
def _multiply(layer: Layer) -> Value:
    check_batch_leads(layer)
    scale = layer.quantization(0).scale * layer.quantization(1).scale
    scale /= layer.output_quantization.scale
    return layer.apply(Int16Multiply(to_fixed_point(scale), *layer.int16_range()), *layer.inputs())


@converts_int16("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(layer: Layer) -> Value:
    image, kernel = layer.input(), (layer.option("FilterHeight"), layer.option("FilterWidth"))
    window, averages = window_of(layer, image.shape, kernel), layer.kind == "AVERAGE_POOL_2D"
    return layer.apply(Int16Pool(kernel, window, averages, *layer.int16_range()), image)


@converts_int16("MEAN", "SUM")
def _sum(layer: Layer) -> Value:
    axes, values = reduced_axes(layer), layer.input()
    scale = sum_scale(layer, math.prod(values.shape[axis] for axis in axes))
    return layer.apply(Int16Sum(axes, bool(layer.option("KeepDims")), scale), values)


def _check_gives_fractions(layer: Layer) -> None:
    scale = layer.output_quantization.scale
    if not math.isclose(scale, 2**-_FRACTION_BITS, rel_tol=_SCALE_TOLERANCE):
        raise TilewrightError("its output must have the scale 1/32768; quantise the model again")


@converts_int16("SOFTMAX")
def _softmax(layer: Layer) -> Value:
    layer.axis(-1)
    _check_gives_fractions(layer)
    if not (beta := float(layer.option("Beta"))) > 0:
        raise TilewrightError(f"beta is {beta} and must be above zero")
    # The exponential's table has all of int16 for the logits from 10 below the largest.
    scale = layer.quantization().scale * beta / (10 / (HIGHEST - LOWEST))
    exponential = layer.constant(int16_tables.softmax_exponential(), "exponential")
    reciprocal = layer.constant(int16_tables.softmax_reciprocal(), "reciprocal")
    return layer.apply(Int16Softmax(to_fixed_point(scale)), layer.input(), exponential, reciprocal)


@converts_int16("LOGISTIC", "TANH")
def _sigmoid(layer: Layer) -> Value:
    _check_gives_fractions(layer)
    scale, is_tanh = layer.quantization().scale, layer.kind == "TANH"
    exponent = int16_tables.exponent_of(scale)
    if exponent is not None and exponent in (-12, -11 if is_tanh else -12):
        multiplier, shift = _SIGMOID_STEPS * 2.0**exponent, 0
    else:
        multiplier, shift = _SIGMOID_STEPS * scale, 0
        while multiplier <= HIGHEST / 2 and shift <= 30:
            multiplier, shift = 2 * multiplier, shift + 1
    if not 1 <= multiplier < 1 << 16:
        raise TilewrightError(f"the input's scale, {scale}, is outside what TFLite's kernel takes")
    segments = layer.constant(int16_tables.sigmoid(is_tanh), "table")
    return layer.apply(Int16Sigmoid(int(multiplier), shift, is_tanh), layer.input(), segments)


@converts_int16("EXP", "GELU", "LOG", "RSQRT")
def _by_table(layer: Layer) -> Value:
    name = "gelu_tanh" if layer.option("Approximate") else layer.kind.lower()
    step = np.float32(layer.output_quantization.scale)
    functions: dict[str, Callable[[Any], Any]] = FLOAT32_FUNCTIONS | {
        "log": lambda x: np.where(x > 0, FLOAT32_FUNCTIONS["log"](x), LOWEST * step),
        "rsqrt": lambda x: np.where(x > 0, 1 / np.sqrt(x), HIGHEST * step),
    }
    segments = int16_tables.of_real(layer.quantization(), float(step), functions[name])
    op = Int16Lookup(layer.kind.lower())
    return layer.apply(op, layer.input(), layer.constant(segments, "table"))


_AS_FOR_OTHER_TYPES = """
    BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO CAST CONCATENATION CONV_2D DEPTH_TO_SPACE
    DEPTHWISE_CONV_2D DEQUANTIZE EXPAND_DIMS FILL FULLY_CONNECTED GATHER GATHER_ND MAXIMUM MINIMUM
    MIRROR_PAD PACK PAD PADV2 RANK REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2 SHAPE SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV UNPACK
    ASSIGN_VARIABLE DYNAMIC_UPDATE_SLICE IF READ_VARIABLE WHILE
"""


@converts_int16(*_AS_FOR_OTHER_TYPES.split())
def _as_for_other_types(layer: Layer) -> Operand | Sequence[Operand]:
    """These only move or compare stored values, or their converters know of int16."""
    return CONVERTERS[layer.kind](layer)
