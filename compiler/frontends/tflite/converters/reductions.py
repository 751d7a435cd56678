"""Operators that look along whole axes."""

import math

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import MAX_SHIFT, to_fixed_point
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite import tables
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary
from tilewright.compiler.ops.nn import Softmax
from tilewright.compiler.ops.quantized import QuantizedSumPool
from tilewright.compiler.ops.reductions import ArgMax, CumulativeSum, Reduce
from tilewright.compiler.ops.tflite_softmax import QuantizedSoftmax

_REDUCTIONS = {
    "MEAN": "mean",
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "product",
    "SUM": "sum",
}
_SMALLEST_NORM = 1e-6
# TFLite's int8 softmax always gives 256ths, and allows the file's scale to be this far off.
_SHARES = tables.Quantization(scale=1 / 256, zero=-128)
_SHARES_TOLERANCE = 0.001


def reduced_axes(layer: Layer) -> tuple[int, ...]:
    return tuple(sorted({layer.axis(axis) for axis in layer.integers(1)}))


def sum_scale(layer: Layer, count: int) -> tuple[int, int]:
    """The multiplier and the shift of a quantised sum or mean of so many terms."""
    multiplier, shift = to_fixed_point(layer.quantization().scale / layer.output_quantization.scale)
    if layer.kind == "SUM":
        return multiplier, shift
    extra_bits = min(count.bit_length() - 1, MAX_SHIFT - 1 - shift)
    return (multiplier << extra_bits) // count, shift + extra_bits


@converts(*_REDUCTIONS)
def _reduce(layer: Layer) -> Value:
    op = Reduce(_REDUCTIONS[layer.kind], reduced_axes(layer), bool(layer.option("KeepDims")))
    if op.function in ("max", "min"):
        return layer.apply(op, layer.input())
    if layer.is_quantized and op.function != "product":
        return _quantized_sum(layer, op)
    return layer.through_float(lambda values: layer.apply(op, values))


def _quantized_sum(layer: Layer, op: Reduce) -> Value:
    """A pool over an image whose rows and columns are the reduced axes."""
    values, shape = layer.input(), layer.input().shape
    start = op.axes[0] if op.axes else 0
    later = [axis for axis in range(start, len(shape)) if axis not in op.axes]
    order = (*range(start), *op.axes, *later)
    values = rearrange.transpose(layer.builder, values, order, f"{layer.name}/transpose")
    count, rows = math.prod(shape[axis] for axis in op.axes), shape[start] if op.axes else 1
    kernel = rows, count // rows
    image = layer.reshape(values, (math.prod(shape[:start]), *kernel, -1))

    zero, output = layer.quantization().zero, layer.requantization()
    pool = QuantizedSumPool(kernel, *sum_scale(layer, count), input_zero=zero, output=output)
    kept = [
        1 if i in op.axes else n for i, n in enumerate(shape) if op.keep_dims or i not in op.axes
    ]
    return layer.reshape(layer.apply(pool, image), kept)


@converts("ARG_MAX", "ARG_MIN")
def _arg_max(layer: Layer) -> Value:
    (axis,) = layer.integers(1)
    layer.confirm_output_type("OutputType")
    if layer.output.dtype not in ("int32", "int64"):
        raise TilewrightError(f"positions must be int32 or int64, not {layer.output.dtype}")
    op = ArgMax(layer.axis(axis), dtype=layer.output.dtype, smallest=layer.kind == "ARG_MIN")
    return layer.apply(op, layer.input())


@converts("CUMSUM")
def _cumulative_sum(layer: Layer) -> Value:
    (axis,) = layer.integers(1)
    exclusive, reverse = bool(layer.option("Exclusive")), bool(layer.option("Reverse"))
    op = CumulativeSum(layer.axis(axis), exclusive, reverse)
    return layer.through_float(lambda values: layer.apply(op, values))


@converts("SOFTMAX")
def _softmax(layer: Layer) -> Value:
    axis, beta = layer.axis(-1), float(layer.option("Beta"))
    if not layer.is_quantized:
        return layer.apply(Softmax(axis, beta), layer.input())
    if not beta > 0:
        raise TilewrightError(f"beta is {beta} and must be above zero")
    if layer.output.dtype == "int8":
        scale, zero = layer.output_quantization
        if zero != _SHARES.zero or not math.isclose(
            scale, _SHARES.scale, rel_tol=_SHARES_TOLERANCE
        ):
            raise TilewrightError(
                "its output must have the scale 1/256 and the zero point -128; "
                "quantise the model again"
            )
    powers = tables.softmax_powers(beta * layer.quantization().scale)
    return layer.apply(QuantizedSoftmax(), layer.input(), layer.constant(powers, "powers"))


@converts("LOG_SOFTMAX")
def _log_softmax(layer: Layer) -> Value:
    op = Softmax(layer.axis(-1), log=True)
    return layer.through_float(lambda logits: layer.apply(op, logits))


@converts("L2_NORMALIZATION")
def _l2_normalization(layer: Layer) -> Value:
    def normalize(values: Value) -> Value:
        squares = layer.apply(Unary("square"), values)
        total = layer.apply(Reduce("sum", (layer.axis(-1),), keep_dims=True), squares)
        norm = layer.apply(Clip(_SMALLEST_NORM), layer.apply(Unary("sqrt"), total))
        return layer.apply(Binary("divide"), values, norm)

    return layer.through_float(normalize)
