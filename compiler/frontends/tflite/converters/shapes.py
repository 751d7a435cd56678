"""Operators that rearrange whole tensors, and those that make tensors from shapes."""

import math

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite import tables
from tilewright.compiler.frontends.tflite.conversion import Operand, graph_dtype
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.frontends.tflite.operands import check_same_quantization
from tilewright.compiler.frontends.tflite.tensor_lists import TensorList
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import (
    Concatenate,
    Expand,
    Pad,
    PadMode,
    Tile,
    resolve_axis,
)


def _reshaped(layer: Layer, shape: list[int]) -> Value:
    return rearrange.reshape(layer.builder, layer.input(), shape, layer.name)


def _with_unit_axis(shape: tuple[int, ...], axis: int) -> list[int]:
    position = resolve_axis(axis, len(shape) + 1)
    return [*shape[:position], 1, *shape[position:]]


@converts("RESHAPE")
def _reshape(layer: Layer) -> Value:
    if layer.is_batched():
        return _reshaped(layer, [-1, *layer.conversion.sample_shape(layer.output)[1:]])
    if layer.has(1) and len(layer.input(1).shape) == 1:
        return _reshaped(layer, layer.integers(1))
    shape = [int(extent) for extent in layer.option("NewShape", layer.output.shape)]
    return _reshaped(layer, [] if shape == [0] else shape)  # old files write a scalar as [0]


@converts("EXPAND_DIMS")
def _expand_dims(layer: Layer) -> Value:
    return _reshaped(layer, _with_unit_axis(layer.input().shape, *layer.integers(1)))


@converts("SQUEEZE")
def _squeeze(layer: Layer) -> Value:
    shape = layer.input().shape
    axes = {layer.axis(int(axis)) for axis in layer.option("SqueezeDims", ())}
    axes = axes or {axis for axis, extent in enumerate(shape) if extent == 1}
    return _reshaped(layer, [extent for axis, extent in enumerate(shape) if axis not in axes])


@converts("TRANSPOSE")
def _transpose(layer: Layer) -> Value:
    return rearrange.transpose(layer.builder, layer.input(), layer.integers(1), layer.name)


@converts("CONCATENATION")
def _concatenation(layer: Layer) -> Operand:
    parts = [layer.operand(index) for index in range(len(layer.source.inputs))]
    if layer.output.dtype == "uint8" and layer.output.scales.size:
        for index in range(len(parts)):
            if layer.quantization(index) != layer.output_quantization:
                table = tables.concatenation(layer.quantization(index), layer.output_quantization)
                parts[index] = layer.lookup(layer.input(index), table, "requantize")
    filled = [index for index, part in enumerate(parts) if 0 not in part.shape] or [0]
    (axis,) = {layer.axis(layer.option("Axis"), index) for index in filled}
    parts = [parts[index] for index in filled]
    if len(parts) == 1:
        return parts[0]
    if axis == 0 and any(isinstance(part, TensorList) for part in parts):
        return TensorList.joining(parts)
    return layer.apply(
        Concatenate(axis), *(layer.conversion.as_value(p, layer.name) for p in parts)
    )


@converts("PACK")
def _pack(layer: Layer) -> Value:
    axis = layer.option("Axis")
    layer.confirm_count("ValuesCount", len(layer.source.inputs))
    parts = [layer.reshape(part, _with_unit_axis(part.shape, axis)) for part in layer.inputs()]
    return layer.apply(Concatenate(axis), *parts)


@converts("SPLIT")
def _split(layer: Layer) -> list[Value]:
    whole, count = layer.input(1), len(layer.source.outputs)
    layer.confirm_count("NumSplits", count)
    axis = layer.axis(layer.integers(0)[0], index=1)
    sizes = [whole.shape[axis] // count] * count
    return rearrange.split(layer.builder, whole, axis, sizes, layer.name)


@converts("SPLIT_V")
def _split_by_sizes(layer: Layer) -> list[Value]:
    whole, sizes, axis = layer.input(), layer.integers(1), layer.axis(layer.integers(2)[0])
    layer.confirm_count("NumSplits", len(sizes))
    sizes = [whole.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return rearrange.split(layer.builder, whole, axis, sizes, layer.name)


@converts("UNPACK")
def _unpack(layer: Layer) -> list[Value]:
    whole, axis = layer.input(), layer.axis(layer.option("Axis"))
    layer.confirm_count("Num", len(layer.source.outputs))
    parts = rearrange.split(layer.builder, whole, axis, [1] * len(layer.source.outputs), layer.name)
    return [layer.reshape(part, whole.shape[:axis] + whole.shape[axis + 1 :]) for part in parts]


def _pairs(layer: Layer, index: int) -> tuple[tuple[int, int], ...]:
    numbers = layer.integers(index)
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def _zero(layer: Layer) -> int:
    if layer.is_quantized and layer.output.scales.size:
        return layer.output_quantization.zero
    return -128 if layer.output.dtype == "uint8" else 0


@converts("PAD", "PADV2")
def _pad(layer: Layer) -> Value:
    if layer.is_quantized and layer.output.scales.size:
        # The output's zero point is the padding only if the values are quantised too.
        layer.quantization()
        if layer.has(2):
            check_same_quantization(layer.output, layer.tensor(2))
    value = layer.known(2).item() if layer.has(2) else _zero(layer)
    return layer.apply(Pad(_pairs(layer, 1), value), layer.input())


@converts("MIRROR_PAD")
def _mirror_pad(layer: Layer) -> Value:
    mode = PadMode[layer.choice("Mode", "MirrorPadMode")]
    return layer.apply(Pad(_pairs(layer, 1), mode=mode), layer.input())


@converts("TILE")
def _tile(layer: Layer) -> Value:
    repeats = tuple(layer.integers(1))
    if layer.is_batched() and repeats[0] != 1:
        raise TilewrightError("it repeats the leading axis, so the model takes no batch")
    return layer.apply(Tile(repeats), layer.input())


@converts("BROADCAST_TO")
def _broadcast_to(layer: Layer) -> Value:
    return layer.apply(Expand(tuple(layer.integers(1))), layer.input())


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _depth_and_space(layer: Layer) -> Value:
    move = rearrange.depth_to_space if layer.kind == "DEPTH_TO_SPACE" else rearrange.space_to_depth
    return move(layer.builder, layer.input(), [layer.option("BlockSize")] * 2, layer.name)


@converts("SPACE_TO_BATCH_ND")
def _space_to_batch(layer: Layer) -> Value:
    block = layer.integers(1)
    padded = layer.apply(Pad(((0, 0), *_pairs(layer, 2), (0, 0)), _zero(layer)), layer.input())
    batch, *sides, channels = padded.shape
    counts = [side // step for side, step in zip(sides, block, strict=True)]
    factored = [batch, *(n for pair in zip(counts, block, strict=True) for n in pair), channels]
    end = len(factored) - 1
    order = (*range(2, end, 2), 0, *range(1, end, 2), end)
    shape = (-1, *counts, channels)
    return rearrange.regroup(layer.builder, padded, factored, order, shape, layer.name)


@converts("BATCH_TO_SPACE_ND")
def _batch_to_space(layer: Layer) -> Value:
    block, (_, *counts, channels) = layer.integers(1), layer.input().shape
    rank, sides = len(block), [count * step for count, step in zip(counts, block, strict=True)]
    order = (rank, *(axis for i in range(rank) for axis in (rank + 1 + i, i)), 2 * rank + 1)
    factored, shape = (*block, -1, *counts, channels), (-1, *sides, channels)
    whole = rearrange.regroup(layer.builder, layer.input(), factored, order, shape, layer.name)
    crops = enumerate(zip(sides, _pairs(layer, 2), strict=True), start=1)
    kept = {axis: slice(before, side - after) for axis, (side, (before, after)) in crops}
    return rearrange.take_slices(layer.builder, whole, kept, layer.name)


@converts("SHAPE", "RANK")
def _shape(layer: Layer) -> Value:
    shape = layer.operand().shape
    layer.confirm_output_type("OutType")
    return layer.constant(
        np.array(shape if layer.kind == "SHAPE" else len(shape), layer.output.dtype)
    )


@converts("BROADCAST_ARGS")
def _broadcast_args(layer: Layer) -> Value:
    shape = np.broadcast_shapes(tuple(layer.integers(0)), tuple(layer.integers(1)))
    return layer.constant(np.array(shape, layer.output.dtype))


@converts("FILL")
def _fill(layer: Layer) -> Value:
    return layer.apply(Expand(tuple(layer.integers(0))), layer.input(1))


@converts("ZEROS_LIKE")
def _zeros_like(layer: Layer) -> Value:
    return layer.constant(np.full(layer.input().shape, _zero(layer), graph_dtype(layer.output)))


@converts("RANGE")
def _range(layer: Layer) -> Value:
    start, limit, step = (layer.known(index).item() for index in range(3))
    if step == 0 or (limit - start) / step < 0:
        raise TilewrightError(f"steps of {step} do not lead from {start} to {limit}")
    count = math.ceil((limit - start) / step)
    limits.check_tensor(layer.name, (count,), "float64")
    return layer.constant((start + step * np.arange(count)).astype(layer.input().dtype))
