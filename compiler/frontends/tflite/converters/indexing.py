"""Operators that pick elements: slices and gathers."""

from collections.abc import Sequence

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite.conversion import Operand
from tilewright.compiler.frontends.tflite.converters.weights import WEIGHTS, hybrid_weights
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.frontends.tflite.tensor_lists import TensorList, concatenated
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Binary, Cast, Where
from tilewright.compiler.ops.movement import Gather, GatherND, resolve_axis
from tilewright.compiler.ops.selection import GatherElements, TopK


def _sliced(layer: Layer, slices: dict[int, slice]) -> Operand:
    """A slice that keeps all of one sample's leading axis keeps all of a batch's."""
    shape = layer.operand().shape
    if max(slices, default=-1) >= len(shape):
        raise TilewrightError(f"a tensor of {len(shape)} dimensions has no axis {max(slices)}")
    if 0 in slices and layer.is_batched():
        whole = range(layer.conversion.sample_shape(layer.tensor(0))[0])
        if whole[slices.pop(0)] != whole:
            raise TilewrightError("it slices the leading axis, so the model takes no batch")
    if _may_be_a_list(layer):
        rows, *others = (range(n)[slices.get(i, slice(None))] for i, n in enumerate(shape))
        if rows.step == 1 and others == [range(extent) for extent in shape[1:]]:
            return TensorList.of(layer.operand()).rows(rows.start, rows.start + len(rows))
    return rearrange.take_slices(layer.builder, layer.input(), slices, layer.name)


def _may_be_a_list(layer: Layer) -> bool:
    """Whether the first input is, or could be, what a loop reads or fills an entry at a time."""
    operand = layer.operand()
    is_in_loop = layer.conversion.is_called and len(operand.shape) > 1
    return (is_in_loop or isinstance(operand, TensorList)) and not layer.is_batched()


def _reshaped(layer: Layer, part: Operand, shape: Sequence[int]) -> Value:
    return layer.reshape(layer.conversion.as_value(part, layer.name), shape)


@converts("SLICE")
def _slice(layer: Layer) -> Operand:
    spans = enumerate(zip(layer.integers(1), layer.integers(2), strict=True))
    return _sliced(layer, {i: slice(at, None if n == -1 else at + n) for i, (at, n) in spans})


def _slice_masks(layer: Layer, entry_count: int) -> dict[str, int]:
    """Bit i of each mask is about entry i. Those that TFLite gives no meaning are refused."""
    names = ("BeginMask", "EndMask", "EllipsisMask", "NewAxisMask", "ShrinkAxisMask")
    masks = {name: layer.option(name) for name in names}
    if masks["EllipsisMask"].bit_count() > 1:
        raise TilewrightError("ellipsis_mask has more than one bit set; export the model again")
    if masks["NewAxisMask"] >> entry_count:
        raise TilewrightError("new_axis_mask has bits beyond the slice; export the model again")
    if layer.option("Offset") and any(masks[name] for name in names if name != "ShrinkAxisMask"):
        raise TilewrightError("offset is supported with no mask but shrink_axis_mask")
    return masks


def _offset_slice(extent: int, begin: int, length: int, step: int) -> slice:
    """With the option `offset`, a slice's end counts from its beginning."""
    start = begin + extent if begin < 0 else begin
    part = slice(start, start + length, step)
    if range(extent)[part] != range(start, start + length, step):
        raise TilewrightError(f"an offset of {length} from {begin} leaves an axis of {extent}")
    return part


@converts("STRIDED_SLICE")
def _strided_slice(layer: Layer) -> Value:
    def flagged(mask: str, entry: int) -> bool:
        return bool(masks[mask] >> entry & 1)

    rank = len(layer.operand().shape)
    entries = list(zip(layer.integers(1), layer.integers(2), layer.integers(3), strict=True))
    masks = _slice_masks(layer, len(entries))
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
                if step < 0:  # TFLite then leaves its output unwritten.
                    raise TilewrightError("shrink_axis_mask needs a stride above zero")
                slices[axis] = slice(start, (start or 0) + 1 or None)
            elif layer.option("Offset"):
                extent = layer.conversion.sample_shape(layer.tensor(0))[axis]
                slices[axis] = _offset_slice(extent, begin, end, step)
                result_axes.append(axis)
            else:
                slices[axis] = slice(start, None if flagged("EndMask", entry) else end, step)
                result_axes.append(axis)
            axis += 1
    part = _sliced(layer, slices)
    result_axes += range(axis, rank)
    return _reshaped(layer, part, [1 if kept is None else part.shape[kept] for kept in result_axes])


@converts("REVERSE_V2")
def _reverse(layer: Layer) -> Operand:
    return _sliced(layer, {layer.axis(axis): slice(None, None, -1) for axis in layer.integers(1)})


@converts("GATHER")
def _gather(layer: Layer) -> Value:
    indices, paired = layer.input(1), layer.option("BatchDims")
    op = Gather(layer.axis(layer.option("Axis")), paired + len(indices.shape) * (paired < 0))
    if op == Gather() and indices.data is not None and indices.data.size == 1:
        (row,), (length, *entry) = layer.integers(1), layer.operand().shape
        if _may_be_a_list(layer) and 0 <= row < length:
            part = _sliced(layer, {0: slice(row, row + 1)})
            return _reshaped(layer, part, (*indices.shape, *entry))
    return layer.apply(op, layer.input(), indices)


@converts("DYNAMIC_UPDATE_SLICE")
def _update_slice(layer: Layer) -> Operand:
    """The start is moved as far as it takes for the update to fit."""
    whole, update = layer.operand(), layer.input(1)
    room = [n - size for n, size in zip(whole.shape, update.shape, strict=True)]
    if min(room, default=0) < 0 or update.dtype != whole.dtype:
        raise TilewrightError(
            f"{update.dtype}{list(update.shape)} does not fit in {whole.dtype}{list(whole.shape)}"
        )
    if 0 in update.shape or not any(room):
        return whole if 0 in update.shape else update
    starts = [min(max(at, 0), most) for at, most in zip(layer.integers(2), room, strict=True)]
    spans = [slice(at, at + size) for at, size in zip(starts, update.shape, strict=True)]
    if _may_be_a_list(layer) and not any(room[1:]):
        rows = TensorList.of(whole)
        before, after = rows.rows(0, spans[0].start), rows.rows(spans[0].stop, whole.shape[0])
        return TensorList.joining([before, update, after])
    # The update grows to the whole, an axis at a time, by what lies on either side of it.
    for axis in reversed(np.flatnonzero(room).tolist()):
        layer.axis(axis)
        before_and_after = (
            rearrange.take_slices(
                layer.builder, layer.input(), dict(enumerate([*spans[:axis], side])), layer.name
            )
            for side in (slice(spans[axis].start), slice(spans[axis].stop, None))
        )
        parts = [next(before_and_after), update, next(before_and_after)]
        update = concatenated(layer.builder, [p for p in parts if p.shape[axis]], axis, layer.name)
    return update


@converts("GATHER_ND")
def _gather_nd(layer: Layer) -> Value:
    layer.axis(0)  # the indices choose along it
    return layer.apply(GatherND(), layer.input(), layer.input(1))


@converts("EMBEDDING_LOOKUP")
def _embedding_lookup(layer: Layer) -> Value:
    table = layer.input(WEIGHTS)
    if table.dtype == "int8" and layer.output.dtype == "float32":
        table = hybrid_weights(layer)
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
