"""ATen's constants and operators that move elements."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.torch.handlers import HANDLERS, VIEWS, as_list, handles, promoted
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import Gather, GatherND, Pad, PadMode, Tile, resolve_axis
from tilewright.compiler.ops.selection import GatherElements

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@handles("alias", "contiguous", "detach", "to", "type_as", view=True)
@handles("_to_copy", "clone", "lift_fresh_copy")
def _same(
    emit: Emitter, x: Value, dtype: str = "", other: Value | None = None, copy: bool = False
) -> Value:
    """The importer casts every result to the type that the program records for it."""
    return x


@handles("dropout", "feature_dropout", view=True)
def _dropout(emit: Emitter, x: Value, p: float, train: bool) -> Value:
    if train and p:
        raise TilewrightError("it is in training mode; call eval() on the module before export")
    return x


def _full(
    emit: Emitter, size: Sequence[int] | Value, fill_value: float, dtype: str | None = None
) -> Value:
    shape = size.shape if isinstance(size, Value) else size
    return emit.full(shape, emit.constant(np.array(fill_value)))


def _new_full(
    emit: Emitter, x: Value, size: Sequence[int], fill_value: float, dtype: str | None = None
) -> Value:
    return _full(emit, size, fill_value)


for _name, _fill in ("empty", 0), ("zeros", 0), ("ones", 1):
    HANDLERS[_name] = HANDLERS[f"{_name}_like"] = partial(_full, fill_value=_fill)
    HANDLERS[f"new_{_name}"] = partial(_new_full, fill_value=_fill)
HANDLERS.update(full=_full, full_like=_full, new_full=_new_full)
HANDLERS["scalar_tensor"] = lambda emit, s, dtype=None: _full(emit, (), s)
HANDLERS["sym_size"] = lambda emit, x, dim: x.shape[dim]


@handles("arange")
def _arange(
    emit: Emitter, first: float, end: float | None = None, step: float = 1, dtype: str | None = None
) -> Value:
    start, stop = (0, first) if end is None else (first, end)
    if dtype and "int" in dtype and not (float(start).is_integer() and float(step).is_integer()):
        raise TilewrightError("a range of integers must have a whole start and step")
    return emit.arange(start, stop, step)


_RESHAPES = {
    "view": lambda emit, x, size: emit.reshape(x, size),
    "_unsafe_view": lambda emit, x, size: emit.reshape(x, size),
    "reshape": lambda emit, x, shape: emit.reshape(x, shape),
    "view_as": lambda emit, x, other: emit.reshape(x, other.shape),
    "reshape_as": lambda emit, x, other: emit.reshape(x, other.shape),
    "expand_as": lambda emit, x, other: emit.expand(x, other.shape),
    "unsqueeze": lambda emit, x, dim: emit.unsqueeze(x, [dim]),
    "permute": lambda emit, x, dims: emit.transpose(x, dims),
    "transpose": lambda emit, x, dim0, dim1: emit.swap_axes(x, dim0, dim1),
    "t": lambda emit, x: emit.swap_axes(x, 0, -1),
    "mT": lambda emit, x: emit.swap_axes(x),
    "numpy_T": lambda emit, x: emit.transpose(x, range(len(x.shape))[::-1]),
}
HANDLERS.update(_RESHAPES)  # type: ignore[arg-type]
VIEWS.update(_RESHAPES)


@handles("flatten", view=True)
def _flatten(emit: Emitter, x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    last = resolve_axis(end_dim, len(x.shape) or 1)
    return emit.reshape(x, (*x.shape[:start_dim], -1, *x.shape[last + 1 :]))


@handles("unflatten", view=True)
def _unflatten(emit: Emitter, x: Value, dim: int, sizes: Sequence[int]) -> Value:
    axis = resolve_axis(dim, len(x.shape))
    return emit.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


@handles("squeeze", view=True)
def _squeeze(emit: Emitter, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    axes = range(len(x.shape)) if dim is None or not x.shape else as_list(dim)
    return emit.squeeze(x, [axis for axis in axes if x.shape[axis] == 1])


@handles("expand", view=True)
def _expand(emit: Emitter, x: Value, size: Sequence[int], implicit: bool = False) -> Value:
    return emit.expand(x, [1 if extent == -1 else extent for extent in size])


@handles("repeat")
def _repeat(emit: Emitter, x: Value, repeats: Sequence[int]) -> Value:
    return emit.apply(Tile(tuple(repeats)), emit.unsqueeze(x, range(len(repeats) - len(x.shape))))


@handles("slice", view=True)
def _slice(
    emit: Emitter,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    return emit.slice(x, {dim: slice(start, end, step)})


@handles("narrow", view=True)
def _narrow(emit: Emitter, x: Value, dim: int, start: int | Value, length: int) -> Value:
    if isinstance(start, Value):
        raise TilewrightError("its start must be a number, not a tensor")
    return _slice(emit, x, dim, start, start + length or None)


@handles("select", view=True)
def _select(emit: Emitter, x: Value, dim: int, index: int) -> Value:
    return emit.select(x, dim, index)


@handles("unbind", view=True)
def _unbind(emit: Emitter, x: Value, dim: int = 0) -> list[Value]:
    return [emit.select(x, dim, index) for index in range(x.shape[dim])]


@handles("split", view=True)
def _split(emit: Emitter, x: Value, split_size: int, dim: int = 0) -> list[Value]:
    return [
        _narrow(emit, x, dim, start, split_size) for start in range(0, x.shape[dim], split_size)
    ]


@handles("split_with_sizes", view=True)
def _split_with_sizes(
    emit: Emitter, x: Value, split_sizes: Sequence[int], dim: int = 0
) -> list[Value]:
    return emit.split(x, dim, split_sizes)


@handles("split.sizes", view=True)
def _split_sizes(emit: Emitter, x: Value, split_size: Sequence[int], dim: int = 0) -> list[Value]:
    return emit.split(x, dim, split_size)


@handles("chunk", view=True)
def _chunk(emit: Emitter, x: Value, chunks: int, dim: int = 0) -> list[Value]:
    return _split(emit, x, -(-x.shape[dim] // chunks), dim)


@handles("unfold", view=True)
def _unfold(emit: Emitter, x: Value, dimension: int, size: int, step: int) -> Value:
    axis = resolve_axis(dimension, len(x.shape))
    starts = emit.unsqueeze(emit.arange(0, x.shape[axis] - size + 1, step), [1])
    frames = emit.apply(Gather(axis), x, emit.binary("add", starts, emit.arange(0, size, 1)))
    return emit.transpose(frames, [*range(axis + 1), *range(axis + 2, len(x.shape) + 1), axis + 1])


@handles("cat", "concat")
def _cat(emit: Emitter, tensors: Sequence[Value], dim: int = 0) -> Value:
    return emit.concatenate(promoted(emit, *tensors), dim)


@handles("stack")
def _stack(emit: Emitter, tensors: Sequence[Value], dim: int = 0) -> Value:
    return emit.stack(promoted(emit, *tensors), dim)


@handles("flip")
def _flip(emit: Emitter, x: Value, dims: Sequence[int]) -> Value:
    return emit.slice(x, dict.fromkeys(dims, slice(None, None, -1)))


@handles("roll")
def _roll(emit: Emitter, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    rolled = x if dims else emit.reshape(x, [-1])
    for shift, axis in zip(shifts, dims or [0], strict=True):
        cut = -shift % rolled.shape[axis]
        rolled = _cat(
            emit, [_slice(emit, rolled, axis, cut), _slice(emit, rolled, axis, 0, cut)], axis
        )
    return emit.reshape(rolled, x.shape)


@handles("constant_pad_nd", "pad")
def _pad(
    emit: Emitter, x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Value:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    padding = (*[(0, 0)] * (len(x.shape) - len(pairs)), *reversed(pairs))
    if mode == "circular" and any(min(pair) < 0 < max(pair) for pair in pairs):
        # What is cut from one side is not wrapped round to the other.
        cuts = [slice(max(-before, 0), min(after, 0) or None) for before, after in padding]
        x = emit.slice(x, dict(enumerate(cuts)))
        padding = tuple((max(before, 0), max(after, 0)) for before, after in padding)
    return emit.apply(Pad(padding, value or 0, PadMode(_PAD_MODES[mode])), x) if any(pad) else x


@handles("copy")
def _copy(emit: Emitter, x: Value, src: Value) -> Value:
    return emit.expand(src, x.shape)


@handles("slice_scatter")
def _slice_scatter(
    emit: Emitter,
    x: Value,
    src: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    sources = np.arange(x.shape[dim], dtype=np.int32)
    sources[start:end:step] = x.shape[dim] + np.arange(src.shape[dim])
    both = emit.concatenate([x, emit.cast(src, x.dtype)], dim)
    return emit.apply(Gather(dim), both, emit.constant(sources))


@handles("select_scatter")
def _select_scatter(emit: Emitter, x: Value, src: Value, dim: int, index: int) -> Value:
    return _slice_scatter(emit, x, emit.unsqueeze(src, [dim]), dim, index, index + 1 or None)


@handles("embedding")
def _embedding(
    emit: Emitter,
    weight: Value,
    indices: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    return emit.apply(Gather(), weight, indices)


@handles("index_select")
def _index_select(emit: Emitter, x: Value, dim: int, index: Value) -> Value:
    return emit.apply(Gather(dim), x, emit.reshape(index, [-1]))


@handles("gather")
def _gather(emit: Emitter, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return emit.apply(GatherElements(dim), x, index)


@handles("index")
def _index(emit: Emitter, x: Value, indices: Sequence[Value | None]) -> Value:
    chosen = {axis: index for axis, index in enumerate(indices) if index}
    if any(index.dtype in ("bool", "uint8") for index in chosen.values()):
        raise TilewrightError("indexing by a mask gives a shape that depends on the data")
    first = min(chosen)
    if len(chosen) == 1:
        return emit.apply(Gather(first), x, chosen[first])
    shape = np.broadcast_shapes(*(index.shape for index in chosen.values()))
    points = _stack(emit, [emit.expand(index, shape) for index in chosen.values()], -1)
    front = emit.transpose(x, [*chosen, *(a for a in range(len(x.shape)) if a not in chosen)])
    found = emit.apply(GatherND(), front, points)
    if max(chosen) - first >= len(chosen):
        return found
    # Indices that are side by side give their axes in place.
    order = list(range(len(found.shape)))
    order[: len(shape) + first] = [*order[len(shape) : len(shape) + first], *order[: len(shape)]]
    return emit.transpose(found, order)


@handles("index_put")
def _index_put(
    emit: Emitter,
    x: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
) -> Value:
    if accumulate:
        raise TilewrightError("accumulate is not supported")
    *skipped, mask = indices
    values = emit.cast(values, x.dtype)
    if mask and mask.dtype == "bool" and not any(skipped) and math.prod(values.shape) == 1:
        later = len(x.shape) - len(skipped) - len(mask.shape)
        mask = emit.reshape(mask, mask.shape + (1,) * later)
        return emit.where(mask, emit.reshape(values, ()), x)
    targets = _index(emit, emit.positions(x.shape), indices)
    updated = emit.scatter(emit.reshape(x, [-1]), targets, emit.expand(values, targets.shape))
    return emit.reshape(updated, x.shape)


HANDLERS["tril"] = lambda emit, x, diagonal=0: emit.triangle(x, diagonal, upper=False)
HANDLERS["triu"] = lambda emit, x, diagonal=0: emit.triangle(x, diagonal, upper=True)


@handles("pixel_shuffle")
def _pixel_shuffle(emit: Emitter, x: Value, upscale_factor: int) -> Value:
    (*batch, _, height, width), b = x.shape, upscale_factor
    shape = (*batch, -1, height * b, width * b)
    return rearrange.regroup(emit, x, (-1, b, b, height, width), (0, 3, 1, 4, 2), shape)
