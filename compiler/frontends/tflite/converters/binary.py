"""Functions of two or more values, which broadcast."""

import math
from functools import reduce

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import to_fixed_point
from tilewright.accel.isa import ADD_HEADROOM_BITS
from tilewright.compiler.frontends.tflite import tables
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.ops.elementwise import Binary, Where
from tilewright.compiler.ops.quantized import QuantizedAdd, QuantizedMultiply
from tilewright.compiler.ops.shapes import broadcast_shape
from tilewright.compiler.ops.tflite_kernels import QuantizedPRelu, QuantizedSquaredDifference

_ARITHMETIC = {
    "ADD": "add",
    "DIV": "divide",
    "FLOOR_DIV": "floor_divide",
    "FLOOR_MOD": "modulo",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "MUL": "multiply",
    "POW": "power",
    "PRELU": "prelu",
    "SQUARED_DIFFERENCE": "squared_difference",
    "SUB": "subtract",
}


def check_batch_leads(layer: Layer) -> None:
    """Broadcasting would pair the batch of an operand with fewer axes with some other axis."""
    ranks = [len(value.shape) for value in layer.inputs()]
    if any(rank < max(ranks) and layer.is_batched(index) for index, rank in enumerate(ranks)):
        raise TilewrightError("it broadcasts over the leading axis, so the model takes no batch")


@converts(*_ARITHMETIC)
def _arithmetic(layer: Layer) -> Value:
    check_batch_leads(layer)
    order = 0, 1
    if layer.kind in ("ADD", "MUL") and _weight(layer.input(0)) < _weight(layer.input(1)):
        order = 1, 0  # the accelerator streams the first operand and repeats the second
    op = _quantized_operator(layer, *order) if layer.is_quantized else None
    if op is None:
        plain = Binary(_ARITHMETIC[layer.kind])
        return layer.through_float(lambda a, b: layer.activate(layer.apply(plain, a, b)), count=2)
    operands = [layer.input(index) for index in order]
    for fixed, varying in (1, 0), (0, 1):
        if operands[fixed].data is not None and math.prod(operands[fixed].shape) == 1:
            shape, values = broadcast_shape(*(v.shape for v in operands)), operands[varying]
            operands[varying] = layer.constant(tables.STORED.astype(np.int8))
            table = layer.builder.apply(op, *operands, name=f"{layer.name}/results").data
            return layer.reshape(layer.lookup(values, np.asarray(table).reshape(-1)), shape)
    return layer.apply(op, *operands)


def _weight(value: Value) -> tuple[int, bool]:
    return value.size_bytes, value.data is None


def _quantized_operator(layer: Layer, first: int, second: int) -> Operator | None:
    if layer.kind in ("MAXIMUM", "MINIMUM"):
        return Binary(_ARITHMETIC[layer.kind])
    a, b = layer.quantization(first), layer.quantization(second)
    output_scale, output = layer.output_quantization.scale, layer.requantization()
    product = to_fixed_point(a.scale * b.scale / output_scale)
    common = 2 * max(a.scale, b.scale)
    a_scale, b_scale = (to_fixed_point(side.scale / common) for side in (a, b))
    match layer.kind:
        case "ADD" | "SUB":
            scale = to_fixed_point(common / 2**ADD_HEADROOM_BITS / output_scale)
            subtract = layer.kind == "SUB"
            return QuantizedAdd(a.zero, a_scale, b.zero, b_scale, *scale, output, subtract)
        case "MUL":
            return QuantizedMultiply(a.zero, b.zero, *product, output)
        case "PRELU":
            ratio = to_fixed_point(a.scale / output_scale)
            return QuantizedPRelu(a.zero, b.zero, ratio, product, output)
        case "SQUARED_DIFFERENCE":
            step = common / 2**QuantizedSquaredDifference.HEADROOM_BITS
            scale = to_fixed_point(step * step / output_scale)
            return QuantizedSquaredDifference(a.zero, a_scale, b.zero, b_scale, *scale, output)
    return None


@converts("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
def _comparison(layer: Layer) -> Value:
    check_batch_leads(layer)
    sides = layer.inputs()
    if layer.is_quantized and layer.tensor(0).scales.size:
        sides = [layer.lookup(sides[i], tables.comparable(layer.quantization(i))) for i in (0, 1)]
    return layer.apply(Binary(layer.kind.lower()), *sides)


@converts("ADD_N")
def _add_n(layer: Layer) -> Value:
    def total(*terms: Value) -> Value:
        return reduce(lambda a, b: layer.apply(Binary("add"), a, b), terms)

    return layer.through_float(total, len(layer.inputs()))


@converts("SELECT", "SELECT_V2")
def _select(layer: Layer) -> Value:
    condition, then, otherwise = layer.inputs()
    if layer.kind == "SELECT" and len(condition.shape) == 1:  # it chooses whole rows
        condition = layer.reshape(condition, (-1, *[1] * (len(then.shape) - 1)))
    else:
        check_batch_leads(layer)
    return layer.apply(Where(), condition, then, otherwise)
