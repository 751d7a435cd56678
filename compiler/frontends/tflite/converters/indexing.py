"""Operators that pick elements: slices and gathers."""

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite.converters.unary import dequantized
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Binary, Cast, Where
from tilewright.compiler.ops.movement import Gather, GatherND, resolve_axis
from tilewright.compiler.ops.selection import GatherElements, TopK


def _sliced(layer: Layer, slices: dict[int, slice]) -> Value:
    """A slice that keeps all of one sample's leading axis keeps all of a batch's."""
    if 0 in slices and layer.is_batched():
        whole = range(layer.conversion.sample_shape(layer.tensor(0))[0])
        if whole[slices.pop(0)] != whole:
            raise TilewrightError("it slices the leading axis, so the model takes no batch")
    return rearrange.take_slices(layer.builder, layer.input(), slices, layer.name)


@converts("SLICE")
def _slice(layer: Layer) -> Value:
    spans = enumerate(zip(layer.integers(1), layer.integers(2), strict=True))
    return _sliced(layer, {i: slice(at, None if n == -1 else at + n) for i, (at, n) in spans})


@converts("STRIDED_SLICE")
def _strided_slice(layer: Layer) -> Value:
    def flagged(mask: str, entry: int) -> bool:
        return bool(layer.option(mask) >> entry & 1)

    rank = len(layer.input().shape)
    entries = list(zip(layer.integers(1), layer.integers(2), layer.integers(3), strict=True))
    slices: dict[int, slice] = {}
    result_axes: list[int | None] = []  # None is a new axis
    axis = 0
    for entry, (begin, end, step) in enumerate(entries):
        if flagged("EllipsisMask", entry):
            later = sum(not flagged("NewAxisMask", i) for i in range(entry + 1, len(entries)))
            result_axes += range(axis, rank - later)
            axis = rank - later
        elif flagged("NewAxisMask", entry):
            result_axes.append(None)
        else:
            start = None if flagged("BeginMask", entry) else begin
            if flagged("ShrinkAxisMask", entry):
                slices[axis] = slice(start, (start or 0) + 1 or None)
            else:
                stop = end + begin if layer.option("Offset") else end
                slices[axis] = slice(start, None if flagged("EndMask", entry) else stop, step)
                result_axes.append(axis)
            axis += 1
    part = _sliced(layer, slices)
    result_axes += range(axis, rank)
    return layer.reshape(part, [1 if kept is None else part.shape[kept] for kept in result_axes])


@converts("REVERSE_V2")
def _reverse(layer: Layer) -> Value:
    return _sliced(layer, {layer.axis(axis): slice(None, None, -1) for axis in layer.integers(1)})


@converts("GATHER")
def _gather(layer: Layer) -> Value:
    indices, paired = layer.input(1), layer.option("BatchDims")
    op = Gather(layer.axis(layer.option("Axis")), paired + len(indices.shape) * (paired < 0))
    return layer.apply(op, layer.input(), indices)


@converts("GATHER_ND")
def _gather_nd(layer: Layer) -> Value:
    layer.axis(0)  # the indices choose along it
    return layer.apply(GatherND(), layer.input(), layer.input(1))


@converts("EMBEDDING_LOOKUP")
def _embedding_lookup(layer: Layer) -> Value:
    table = layer.input(1)
    if table.dtype == "int8" and layer.output.dtype == "float32":
        table = dequantized(layer, 1)
    return layer.apply(Gather(), table, layer.input())


@converts("TOPK_V2")
def _top_k(layer: Layer) -> list[Value]:
    axis, (count,) = layer.axis(-1), layer.integers(1)
    positions = layer.apply(TopK(count, axis), layer.input())
    values = layer.apply(GatherElements(axis), layer.input(), positions)
    return [values, layer.apply(Cast(layer.source.outputs[1].dtype), positions)]


@converts("ONE_HOT")
def _one_hot(layer: Layer) -> Value:
    indices, (depth,) = layer.input(), layer.integers(1)
    axis = resolve_axis(layer.option("Axis"), len(indices.shape) + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    limits.check_tensor(layer.name, (*before, depth, *after), indices.dtype)
    classes = layer.constant(np.arange(depth, dtype=indices.dtype).reshape(-1, *[1] * len(after)))
    is_hot = layer.apply(Binary("equal"), layer.reshape(indices, (*before, 1, *after)), classes)
    return layer.apply(Where(), is_hot, layer.input(2), layer.input(3))
