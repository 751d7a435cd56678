"""Operators that move elements of any dtype and compute nothing. Axes may count from the end."""

import itertools
import math
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, guarded
from tilewright.compiler.loops.index import Guard, Index, Var, as_index, flatten, unflatten
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.picking import padded_by_product, picked_backwards, picked_by_product
from tilewright.compiler.ops.shapes import broadcast_element, broadcast_shape


def resolve_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise TilewrightError(f"a tensor of {rank} dimensions has no axis {axis}")
    return axis % rank


def _one_per_axis(what: str, values: Sequence[object], tensor: Tensor) -> None:
    if len(values) != len(tensor.shape):
        raise TilewrightError(
            f"{what} {list(values)} must have an entry for each axis of {list(tensor.shape)}"
        )


def from_the_start(index: Expr, extent: int) -> Expr:
    """An index from data, which counts from the end if it is negative."""
    if np.dtype(index.dtype).kind not in "iu":
        raise TilewrightError(f"indices must be integers, not {index.dtype}")
    wide = index.astype("int64")
    return te.where(wide < 0, wide + extent, wide)


@operator("reshape", OpKind.VIEW)
class Reshape(Operator):
    """The same elements under another shape. One extent may be -1, for whatever is left."""

    shape: tuple[int, ...]

    def output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        count, known = math.prod(input_shape), math.prod(n for n in self.shape if n != -1)
        shape = tuple(count // max(known, 1) if n == -1 else n for n in self.shape)
        if math.prod(shape) != count or self.shape.count(-1) > 1:
            raise TilewrightError(f"cannot reshape {list(input_shape)} to {list(self.shape)}")
        return shape

    def compute(self, data: Tensor) -> Tensor:
        shape = self.output_shape(data.shape)
        return te.compute(
            shape, lambda *at: data[unflatten(flatten(at, shape), data.shape)], "view"
        )


@operator("transpose", OpKind.INJECTIVE)
class Transpose(Operator):
    """Axis `i` of the output is axis `permutation[i]` of the input."""

    permutation: tuple[int, ...]

    def compute(self, data: Tensor) -> Tensor:
        order = [resolve_axis(axis, len(data.shape)) for axis in self.permutation]
        if sorted(order) != list(range(len(data.shape))):
            raise TilewrightError(
                f"{list(self.permutation)} is not an order of the axes of {list(data.shape)}"
            )
        return te.compute(
            [data.shape[axis] for axis in order],
            lambda *at: data[tuple(at[order.index(axis)] for axis in range(len(order)))],
            "transposed",
        )


class PadMode(StrEnum):
    """As `numpy.pad` names them."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"
    WRAP = "wrap"


@operator("pad", OpKind.INJECTIVE)
class Pad(Operator):
    """Adds (before, after) elements on each axis; a negative count removes them."""

    padding: tuple[tuple[int, int], ...]
    value: int | float = 0
    mode: PadMode = PadMode.CONSTANT

    def compute(self, data: Tensor) -> Tensor:
        _one_per_axis("the padding", self.padding, data)
        shape = [n + sum(sides) for n, sides in zip(data.shape, self.padding, strict=True)]

        def element(*at: Var) -> Expr:
            inside = [i - before for i, (before, _) in zip(at, self.padding, strict=True)]
            if self.mode == PadMode.CONSTANT:
                return data.padded(*inside, fill=self.value)
            return data[tuple(map(self._source, inside, data.shape))]

        return te.compute(shape, element, "padded")

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        is_of_channels = len(self.padding) > 1 and not any(map(any, self.padding[:-1]))
        if self.mode != PadMode.CONSTANT or not is_of_channels or inputs[0].dtype != "int8":
            return None
        return padded_by_product(inputs[0], *self.padding[-1], int(self.value))

    def _source(self, position: Index, extent: int) -> Index | Expr:
        if Guard(position, extent).always_holds:
            return position
        if self.mode == PadMode.WRAP or extent == 1:
            return position % extent
        if self.mode == PadMode.EDGE:
            return te.clamp(te.index_value(position), 0, extent - 1)
        repeats_edge = self.mode == PadMode.SYMMETRIC
        period = 2 * (extent - 1 + repeats_edge)
        phase = te.index_value(position % period)
        return te.minimum(phase, period - repeats_edge - phase)


@operator("concatenate", OpKind.INJECTIVE)
class Concatenate(Operator):
    axis: int

    def compute(self, *parts: Tensor) -> Tensor:
        if not parts:
            raise TilewrightError("there is nothing to concatenate")
        first = parts[0]
        axis = resolve_axis(self.axis, len(first.shape))
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for part in parts:
            others = len(part.shape), part.shape[:axis], part.shape[axis + 1 :]
            if part.dtype != first.dtype or others != (len(first.shape), before, after):
                raise TilewrightError(
                    f"cannot join {first.dtype}{list(first.shape)} and "
                    f"{part.dtype}{list(part.shape)} along axis {axis}"
                )
        starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

        # A binary search keeps the expression shallow however many parts there are.
        def choose(at: tuple[Var, ...], low: int, high: int) -> Expr:
            if high - low == 1:
                return parts[low][(*at[:axis], at[axis] - starts[low], *at[axis + 1 :])]
            middle = (low + high) // 2
            in_first_half = Guard(as_index(at[axis]), starts[middle])
            return guarded([in_first_half], choose(at, low, middle), choose(at, middle, high))

        shape = (*before, starts[-1], *after)
        return te.compute(shape, lambda *at: choose(at, 0, len(parts)), "joined")


@operator("slice", OpKind.INJECTIVE)
class Slice(Operator):
    """On each axis, `size` elements from `start`, `step` apart. Steps default to 1."""

    start: tuple[int, ...]
    size: tuple[int, ...]
    step: tuple[int, ...] | None = None

    def compute(self, data: Tensor) -> Tensor:
        steps = (1,) * len(data.shape) if self.step is None else self.step
        for what, values in ("the start", self.start), ("the size", self.size), ("the step", steps):
            _one_per_axis(what, values, data)
        for extent, start, size, step in zip(data.shape, self.start, self.size, steps, strict=True):
            if not (0 <= start < extent and 0 <= start + (size - 1) * step < extent):
                raise TilewrightError(
                    f"{size} elements from {start} in steps of {step} leave an axis of {extent}"
                )

        def element(*at: Var) -> Expr:
            return data[tuple(s + i * d for s, i, d in zip(self.start, at, steps, strict=True))]

        return te.compute(self.size, element, "sliced")

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        (data,), steps = inputs, self.step
        if not steps or steps[-1] >= 0:
            return None

        def read(*at: Var) -> Expr:
            outer = (s + i * d for s, i, d in zip(self.start, at[:-1], steps, strict=False))
            return data[(*outer, at[-1])]

        return picked_backwards(data, self.start[-1], -steps[-1], self.size, read)


@operator("gather", OpKind.OPAQUE)
class Gather(Operator):
    """`numpy.take` along an axis, with the first `batch_axes` axes of both inputs paired.
    Negative indices count from the end; one outside the axis is an error at run time."""

    axis: int = 0
    batch_axes: int = 0

    def compute(self, data: Tensor, indices: Tensor) -> Tensor:
        axis, paired = resolve_axis(self.axis, len(data.shape)), self.batch_axes
        if not 0 <= paired <= axis or data.shape[:paired] != indices.shape[:paired]:
            raise TilewrightError(
                f"{list(data.shape)} and {list(indices.shape)} do not share {paired} axes "
                f"before axis {axis}"
            )
        end = axis + len(indices.shape) - paired

        def element(*at: Var) -> Expr:
            index = from_the_start(indices[(*at[:paired], *at[axis:end])], data.shape[axis])
            return data[(*at[:axis], index, *at[end:])]

        shape = (*data.shape[:axis], *indices.shape[paired:], *data.shape[axis + 1 :])
        return te.compute(shape, element, "gathered")

    def for_accelerator(self, *inputs: Tensor) -> Tensor | None:
        data, indices = inputs
        is_of_channels = resolve_axis(self.axis, len(data.shape)) == len(data.shape) - 1
        if not is_of_channels or indices.data is None or len(indices.shape) != 1:
            return None
        picks = indices.data.astype(np.int64) + data.shape[-1] * (indices.data < 0)
        return picked_by_product(data, picks, (*data.shape[:-1], len(picks)), lambda *at: data[at])


@operator("gather_nd", OpKind.OPAQUE)
class GatherND(Operator):
    """The last axis of `indices` holds coordinates on the axes of `data` after `batch_axes`."""

    batch_axes: int = 0

    def compute(self, data: Tensor, indices: Tensor) -> Tensor:
        paired, outer = self.batch_axes, len(indices.shape) - 1
        if (
            not 0 <= paired <= outer
            or data.shape[:paired] != indices.shape[:paired]
            or paired + indices.shape[-1] > len(data.shape)
        ):
            raise TilewrightError(f"indices {list(indices.shape)} do not fit {list(data.shape)}")
        depth = indices.shape[-1]

        def element(*at: Var) -> Expr:
            found = (
                from_the_start(indices[(*at[:outer], i)], data.shape[paired + i])
                for i in range(depth)
            )
            return data[(*at[:paired], *found, *at[outer:])]

        return te.compute((*indices.shape[:-1], *data.shape[paired + depth :]), element, "gathered")


@operator("tile", OpKind.INJECTIVE)
class Tile(Operator):
    """The whole tensor, repeated along each axis."""

    repeats: tuple[int, ...]

    def compute(self, data: Tensor) -> Tensor:
        _one_per_axis("the repeats", self.repeats, data)
        return te.compute(
            [n * count for n, count in zip(data.shape, self.repeats, strict=True)],
            lambda *at: data[tuple(i % n for i, n in zip(at, data.shape, strict=True))],
            "tiled",
        )


@operator("expand", OpKind.BROADCAST)
class Expand(Operator):
    """The tensor, broadcast against a shape."""

    shape: tuple[int, ...]

    def compute(self, data: Tensor) -> Tensor:
        shape = broadcast_shape(data.shape, self.shape)
        return te.compute(shape, lambda *at: broadcast_element(data, at), "expanded")
