"""Moves that front ends compose from movement operators. One that changes nothing adds no node."""

from collections.abc import Sequence

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import Reshape, Slice, Transpose, resolve_axis


def reshape(
    builder: GraphBuilder, value: Value, shape: Sequence[int], name: str | None = None
) -> Value:
    op = Reshape(tuple(map(int, shape)))
    if op.output_shape(value.shape) == value.shape:
        return value
    return builder.apply(op, value, name=name)


def transpose(
    builder: GraphBuilder, value: Value, permutation: Sequence[int], name: str | None = None
) -> Value:
    """A transpose that moves only axes of extent 1 is a reshape, which is free."""
    order = tuple(resolve_axis(int(axis), len(value.shape)) for axis in permutation)
    moved = [axis for axis in order if value.shape[axis] != 1]
    if moved == sorted(moved) and sorted(order) == list(range(len(value.shape))):
        return reshape(builder, value, [value.shape[axis] for axis in order], name)
    return builder.apply(Transpose(order), value, name=name)


def take_slices(
    builder: GraphBuilder, value: Value, slices: dict[int, slice], name: str | None = None
) -> Value:
    """Python's slices, by axis; the other axes stay whole. Shape arithmetic takes empty slices,
    which become constants."""
    ranges = [range(extent) for extent in value.shape]
    for axis, chosen in slices.items():
        if chosen.step == 0:
            raise TilewrightError("a slice cannot have a step of 0")
        index = resolve_axis(axis, len(ranges))
        ranges[index] = ranges[index][chosen]
    if ranges == [range(extent) for extent in value.shape]:
        return value
    start, size = tuple(r.start for r in ranges), tuple(map(len, ranges))
    if 0 in size:
        return builder.constant(np.zeros(size, value.dtype))
    step = tuple(r.step if len(r) > 1 else 1 for r in ranges)
    return builder.apply(Slice(start, size, step if set(step) != {1} else None), value, name=name)


def split(
    builder: GraphBuilder, value: Value, axis: int, sizes: Sequence[int], name: str | None = None
) -> list[Value]:
    extent = value.shape[resolve_axis(axis, len(value.shape))]
    if sum(sizes) != extent or min(sizes) < 0:
        raise TilewrightError(f"cannot split an axis of {extent} into {list(sizes)}")
    parts, start = [], 0
    for size in sizes:
        parts.append(take_slices(builder, value, {axis: slice(start, start + size)}, name))
        start += size
    return parts


def regroup(
    builder: GraphBuilder,
    value: Value,
    factored: Sequence[int],
    permutation: Sequence[int],
    shape: Sequence[int],
    name: str | None = None,
) -> Value:
    """Factor the axes, reorder the factors and merge them again, as all depth, space and batch
    moves do."""
    moved = transpose(builder, reshape(builder, value, factored), permutation, name)
    return reshape(builder, moved, shape)


def depth_to_space(
    builder: GraphBuilder, image: Value, block: Sequence[int], name: str | None = None
) -> Value:
    """For NHWC, with the channels ordered (row in block, column in block, channel)."""
    n, height, width, _ = image.shape
    factored = (n, height, width, *block, -1)
    shape = (n, height * block[0], width * block[1], -1)
    return regroup(builder, image, factored, (0, 1, 3, 2, 4, 5), shape, name)


def space_to_depth(
    builder: GraphBuilder, image: Value, block: Sequence[int], name: str | None = None
) -> Value:
    """The inverse of `depth_to_space`."""
    n, height, width, channels = image.shape
    if min(block) < 1:
        raise TilewrightError(f"the block {list(block)} must be at least 1 on each side")
    rows, columns = height // block[0], width // block[1]
    factored = (n, rows, block[0], columns, block[1], channels)
    return regroup(builder, image, factored, (0, 1, 3, 2, 4, 5), (n, rows, columns, -1), name)
