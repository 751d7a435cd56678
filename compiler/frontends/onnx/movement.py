"""ONNX's constants, shape arithmetic and operators that move elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx.handlers import (
    OnnxEmitter,
    check_choice,
    handles,
    integers,
    known,
    refuse,
)
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import Gather, GatherND, Pad, PadMode, Tile, resolve_axis
from tilewright.compiler.ops.selection import GatherElements

_BLOCK_ORDERS = ("DCR", "CRD")


@handles("Constant")
def _constant(
    emit: Emitter,
    *,
    value: NDArray[Any] | None = None,
    sparse_value: NDArray[Any] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    options = (
        (value, None),
        (sparse_value, None),
        (value_float, "f4"),
        (value_floats, "f4"),
        (value_int, "i8"),
        (value_ints, "i8"),
    )
    (array,) = (np.asarray(given, dtype) for given, dtype in options if given is not None)
    return emit.constant(array, emit.scope)


@handles("ConstantOfShape")
def _constant_of_shape(emit: Emitter, shape: Value, *, value: NDArray[Any] | None = None) -> Value:
    return emit.full(integers(shape), emit.constant(np.float32(0) if value is None else value))


@handles("Range")
def _range(
    emit: Emitter, start: Value, limit: Value, delta: Value, *, stash_type: int = 1
) -> Value:
    return emit.cast(emit.arange(*(known(v).item() for v in (start, limit, delta))), start.dtype)


@handles("Shape")
def _shape(emit: Emitter, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return emit.constant(np.array(x.shape[start:end], np.int64))


@handles("Size")
def _size(emit: Emitter, x: Value) -> Value:
    return emit.constant(np.int64(math.prod(x.shape)))


@handles("Identity")
def _identity(emit: Emitter, x: Value) -> Value:
    return x


@handles("Dropout")
def _dropout(
    emit: OnnxEmitter,
    x: Value,
    given_ratio: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> Sequence[Value]:
    refuse(training_mode=training and known(training).item())
    mask = emit.full(x.shape, emit.constant(True))
    # Before opset 12 the mask has no defined value outside training.
    return [x, mask] if emit.opset >= 12 else [x]


@handles("Reshape")
def _reshape(emit: Emitter, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    extents = enumerate(integers(shape))
    return emit.reshape(x, [n if n or allowzero else x.shape[axis] for axis, n in extents])


@handles("Flatten")
def _flatten(emit: Emitter, x: Value, *, axis: int = 1) -> Value:
    return emit.reshape(x, (math.prod(x.shape[:axis]), -1))


@handles("Squeeze")
def _squeeze(
    emit: Emitter, x: Value, given: Value | None = None, *, axes: Sequence[int] = ()
) -> Value:
    units = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    return emit.squeeze(x, integers(given or axes) or units)


@handles("Unsqueeze")
def _unsqueeze(
    emit: Emitter, x: Value, given: Value | None = None, *, axes: Sequence[int] = ()
) -> Value:
    return emit.unsqueeze(x, integers(given or axes))


@handles("Transpose")
def _transpose(emit: Emitter, x: Value, *, perm: Sequence[int] = ()) -> Value:
    return emit.transpose(x, perm or range(len(x.shape))[::-1])


@handles("Expand")
def _expand(emit: Emitter, x: Value, shape: Value) -> Value:
    return emit.expand(x, integers(shape))


@handles("Tile")
def _tile(emit: Emitter, x: Value, repeats: Value) -> Value:
    return emit.apply(Tile(tuple(integers(repeats))), x)


@handles("Concat")
def _concat(emit: Emitter, *parts: Value, axis: int) -> Value:
    return emit.concatenate(parts, axis)


@handles("Split")
def _split(
    emit: OnnxEmitter,
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int = 0,
) -> Sequence[Value]:
    extent, count = x.shape[resolve_axis(axis, len(x.shape))], emit.output_count
    if num_outputs not in (0, count):
        raise TilewrightError(f"num_outputs={num_outputs}, but it has {count} outputs")
    most = -(-extent // count)
    sizes = integers(given or split) or [most] * (count - 1) + [extent - most * (count - 1)]
    return emit.split(x, axis, sizes)


@handles("Slice")
def _slice(
    emit: Emitter,
    x: Value,
    *given: Value | None,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] = (),
) -> Value:
    lists = (*given, None, None)[:4] if given else (starts, ends, axes, ())
    first, stops, along, steps = map(integers, lists)
    slices = {}
    for axis, start, stop, step in zip(
        along or range(len(first)), first, stops, steps or [1] * len(first), strict=True
    ):
        # Going backwards, ONNX clamps a start before the axis to its first element.
        slices[axis] = slice(max(start, -x.shape[axis]), stop, step)
    return emit.slice(x, slices)


@handles("Pad")
def _pad(
    emit: Emitter,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] = (),
    value: float = 0,
) -> Value:
    counts, padding = integers(given or pads), [(0, 0)] * len(x.shape)
    half = len(counts) // 2
    along = integers(axes) or range(len(x.shape))
    for axis, before, after in zip(along, counts[:half], counts[half:], strict=True):
        padding[axis] = before, after
        if mode != "constant":  # what is cut away is not mirrored or wrapped
            x = emit.slice(x, {axis: slice(max(-before, 0), min(after, 0) or None)})
            padding[axis] = max(before, 0), max(after, 0)
    value = known(fill).item() if fill and 0 not in fill.shape else value
    return emit.apply(Pad(tuple(padding), value, PadMode(mode)), x) if any(counts) else x


@handles("Gather")
def _gather(emit: Emitter, x: Value, indices: Value, *, axis: int = 0) -> Value:
    extent = x.shape[resolve_axis(axis, len(x.shape))]
    if indices.data is not None and not indices.shape and -extent <= indices.data < extent:
        return emit.select(x, axis, int(indices.data))
    return emit.apply(Gather(axis), x, indices)


@handles("GatherElements")
def _gather_elements(emit: Emitter, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return emit.apply(GatherElements(axis), x, indices)


@handles("GatherND")
def _gather_nd(emit: Emitter, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return emit.apply(GatherND(batch_dims), x, indices)


@handles("ScatterND")
def _scatter_nd(
    emit: Emitter, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    refuse(reduction=reduction != "none" and reduction)
    indexed = x.shape[: indices.shape[-1]]
    targets = emit.apply(GatherND(), emit.positions(indexed), indices)
    rows = emit.reshape(x, (math.prod(indexed), -1))
    return emit.reshape(emit.scatter(rows, targets, updates), x.shape)


@handles("OneHot")
def _one_hot(
    emit: Emitter, indices: Value, depth: Value, values: Value, *, axis: int = -1
) -> Value:
    count, rank = int(known(depth).item()), len(indices.shape) + 1
    limits.check_tensor(emit.scope, (count,), "int64")
    classes = np.arange(count).reshape(-1, *[1] * (rank - 1 - resolve_axis(axis, rank)))
    chosen = emit.unsqueeze(emit.cast(indices, "int64"), [axis])
    hits = [
        emit.binary("equal", chosen, emit.constant(each)) for each in (classes, classes - count)
    ]
    off, on = emit.split(values, 0, (1, 1))
    return emit.where(emit.binary("or", *hits), on, off)


@handles("Trilu")
def _trilu(emit: Emitter, x: Value, diagonal: Value | None = None, *, upper: int = 1) -> Value:
    return emit.triangle(x, known(diagonal).item() if diagonal else 0, bool(upper))


@handles("DepthToSpace")
def _depth_to_space(emit: Emitter, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    check_choice("mode", mode, _BLOCK_ORDERS)
    (n, _, height, width), b = x.shape, blocksize
    depth, order = (
        ((b, b, -1), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((-1, b, b), (0, 1, 4, 2, 5, 3))
    )
    return rearrange.regroup(
        emit, x, (n, *depth, height, width), order, (n, -1, height * b, width * b)
    )


@handles("SpaceToDepth")
def _space_to_depth(emit: Emitter, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    check_choice("mode", mode, _BLOCK_ORDERS)
    n, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    factored = (n, channels, rows, blocksize, columns, blocksize)
    return rearrange.regroup(emit, x, factored, order, (n, -1, rows, columns))
