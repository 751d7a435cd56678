"""Functions of one value, and conversions between types."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.accel.isa import Rounding
from tilewright.compiler.frontends.tflite import tables
from tilewright.compiler.frontends.tflite.conversion import (
    Operand,
    channel_quantization,
    graph_dtype,
    tensor_quantization,
)
from tilewright.compiler.frontends.tflite.layer import CLAMPS, Layer, converts
from tilewright.compiler.frontends.tflite.model_file import FileTensor
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Cast, Clip, Dequantize, Quantize, Unary
from tilewright.compiler.ops.movement import resolve_axis
from tilewright.compiler.ops.tflite_kernels import Recenter

_FUNCTIONS = {
    "ABS": "abs",
    "CEIL": "ceil",
    "COS": "cos",
    "ELU": "elu",
    "EXP": "exp",
    "FLOOR": "floor",
    "GELU": "gelu",
    "HARD_SWISH": "hard_swish",
    "LOG": "log",
    "LOGICAL_NOT": "not",
    "LOGISTIC": "sigmoid",
    "NEG": "negative",
    "ROUND": "round_even",
    "RSQRT": "rsqrt",
    "SIGN": "sign",
    "SIN": "sin",
    "SQRT": "sqrt",
    "SQUARE": "square",
    "TANH": "tanh",
}

_exp = tables.rounded(np.exp)
_erfc = tables.from_c_library("erfcf", np.vectorize(math.erfc))
_tanh = tables.from_c_library("tanhf", np.tanh)

_SPECIAL_TABLES = {
    "abs": tables.absolute,
    "hard_swish": tables.hard_swish,
    "rsqrt": tables.reciprocal_root,
    "sqrt": tables.square_root,
}
FLOAT32_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "elu": lambda x: np.where(x < 0, _exp(x) - 1, x),
    "exp": _exp,
    "gelu": lambda x: 0.5 * x * _erfc(x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: (
        0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    ),
    "log": tables.rounded(np.log),
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "tanh": tables.rounded(np.tanh),
}


@converts(*_FUNCTIONS)
def _unary(layer: Layer) -> Value:
    function = "gelu_tanh" if layer.option("Approximate") else _FUNCTIONS[layer.kind]
    if layer.is_quantized and function in (*_SPECIAL_TABLES, *FLOAT32_FUNCTIONS):
        source, output = layer.quantization(), layer.output_quantization
        if function in _SPECIAL_TABLES:
            return layer.lookup(layer.input(), _SPECIAL_TABLES[function](source, output))
        return layer.lookup(
            layer.input(), tables.of_real(source, output, FLOAT32_FUNCTIONS[function])
        )
    return layer.through_float(lambda x: layer.apply(Unary(function), x))


@converts("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def _clamp(layer: Layer) -> Value:
    if not layer.is_quantized:
        return layer.apply(Clip(*CLAMPS[layer.kind]), layer.input())
    table = tables.clamp(layer.quantization(), layer.output_quantization, *CLAMPS[layer.kind])
    return layer.lookup(layer.input(), table)


@converts("LEAKY_RELU")
def _leaky_relu(layer: Layer) -> Value:
    slope = float(layer.option("Alpha"))
    if not layer.is_quantized:
        return layer.apply(Unary("leaky_relu", (slope,)), layer.input())
    table = tables.leaky_relu(layer.quantization(), layer.output_quantization, slope)
    return layer.lookup(layer.input(), table)


@converts("QUANTIZE")
def _quantize(layer: Layer) -> Operand:
    output, run = layer.output_quantization, layer.conversion.run
    if layer.operand().dtype == "int8":
        table = tables.requantize(layer.quantization(), output)
        return layer.lookup(layer.input(), table, "requantize")
    op = Quantize(output.scale, output.zero, graph_dtype(layer.output), Rounding.AWAY)

    def quantized(value: Value) -> Value:
        if not (run.call_count and value in run.dequantized and op.dtype == "int8"):
            return layer.apply(op, value)
        # The converter passes an int8 loop's values from step to step as floats, which would cost
        # a visit to the host each time. A table does both conversions.
        stored, tensor = run.dequantized[value]
        every_value = layer.constant(tables.STORED.astype(np.int8))
        table = np.asarray(layer.apply(op, dequantized(layer, every_value, tensor)).data)
        is_identity = np.array_equal(table, tables.STORED)
        return stored if is_identity else layer.lookup(stored, table, "requantize")

    return _of_each_part(layer, quantized)


@converts("DEQUANTIZE")
def _dequantize(layer: Layer) -> Operand:
    def real(value: Value) -> Value:
        result = dequantized(layer, value, layer.tensor(0))
        if value.dtype == "int8" and layer.tensor(0).scales.size == 1:
            layer.conversion.run.dequantized[result] = value, layer.tensor(0)
        return result

    return layer.operand() if layer.operand().dtype == "float32" else _of_each_part(layer, real)


def _of_each_part(layer: Layer, convert: Callable[[Value], Value]) -> Operand:
    """A loop may convert its whole list at every step, and each entry is converted only once."""
    operand, done = layer.operand(), layer.conversion.run.converted_parts
    if isinstance(operand, Value) or layer.tensor(0).scales.size > 1:
        return convert(layer.input())

    def once(part: Value) -> Value:
        if (layer.source, part) not in done:
            done[layer.source, part] = convert(part)
        return done[layer.source, part]

    return operand.mapped(once, graph_dtype(layer.output))


def dequantized(layer: Layer, value: Value, tensor: FileTensor) -> Value:
    """The real values, by the tensor's scales. A constant may have one for each channel."""
    if value.data is None:
        scale, zero = tensor_quantization(tensor)
        return layer.apply(Dequantize(scale, zero), value)
    scales, zeros = channel_quantization(tensor)
    shape = [1] * len(value.shape)
    if scales.size > 1:
        shape[resolve_axis(tensor.channel_axis, len(shape))] = scales.size
    steps = value.data.astype(np.float32) - zeros.astype(np.float32).reshape(shape)
    return layer.constant(steps * scales.reshape(shape), "weights")


@converts("DENSIFY")
def _densify(layer: Layer) -> Value:
    """Reading the file has done it."""
    layer.known(0)
    return layer.input()


@converts("CAST")
def _cast(layer: Layer) -> Value:
    value = layer.input()
    if layer.tensor(0).dtype == "uint8":
        value = layer.apply(Recenter(), value)
    if layer.output.dtype == "uint8":
        return layer.apply(Recenter(), layer.apply(Cast("uint8"), value))
    dtype = graph_dtype(layer.output)
    return value if value.dtype == dtype else layer.apply(Cast(dtype), value)
