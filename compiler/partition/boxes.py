"""Boxes: work on single elements, in which every access has an offset and strides.

All data movement takes this one form. A transpose is one box, a concatenation has one for each
part, and a pad has one for the image and some for its borders.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tilewright.compiler.accelerator.plan.groups import BoundKernel
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.expr import Buffer, Expr, Load
from tilewright.compiler.loops.index import Index, Var, as_index, dense_strides, linear
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, nest

_LOOPS_IN_A_CALL = 3

_LONGEST_GAP_BYTES = 32
"""Elements that lie no further apart are loaded with the bytes between them, since a burst for
each would take longer."""

SHORT_RUN_BYTES = 16
"""Storing runs of fewer bytes takes several times as long as the bus needs for them."""


class Strided(NamedTuple):
    """Elements of a value: index `i` is element `offset + sum(i * strides)` of it, flattened."""

    value: Value
    offset: int
    strides: tuple[int, ...]

    def is_whole(self, shape: Sequence[int]) -> bool:
        """Whether it has each element of the value once, in whatever order."""
        moving = sorted((s, n) for s, n in zip(self.strides, shape, strict=True) if n > 1)[::-1]
        is_dense = tuple(s for s, _ in moving) == dense_strides(n for _, n in moving)
        return is_dense and math.prod(shape) == math.prod(self.value.shape)


@dataclass(frozen=True)
class Box:
    shape: tuple[int, ...]
    target: Strided
    sources: tuple[Strided, ...]
    element: Callable[[Sequence[Expr]], Expr] | None = None
    """A result, from an element of each source. A box that copies its one source needs none."""

    @property
    def accesses(self) -> tuple[Strided, ...]:
        return (*self.sources, self.target)

    def with_accesses(self, shape: Sequence[int], accesses: Sequence[Strided]) -> Box:
        return Box(tuple(shape), accesses[-1], tuple(accesses[:-1]), self.element)

    def reading(self, stored_as: Mapping[Value, Value]) -> Box:
        sources = (s._replace(value=stored_as.get(s.value, s.value)) for s in self.sources)
        return replace(self, sources=tuple(sources))

    def simplified(self) -> Box:
        """With its loops in the order of its target, and those that continue each other merged."""
        loops: list[tuple[int, tuple[int, ...]]] = []
        steps = zip(*(access.strides for access in self.accesses), strict=True)
        for extent, strides in sorted(zip(self.shape, steps, strict=True), key=lambda v: v[1][-1]):
            if loops and strides == tuple(loops[-1][0] * stride for stride in loops[-1][1]):
                loops[-1] = loops[-1][0] * extent, loops[-1][1]
            elif extent > 1:
                loops.append((extent, strides))
        loops = loops[::-1] or [(1, (1,) * len(self.accesses))]
        accesses = [
            access._replace(strides=tuple(strides[number] for _, strides in loops))
            for number, access in enumerate(self.accesses)
        ]
        return self.with_accesses([extent for extent, _ in loops], accesses)

    def followed_by(self, other: Box) -> Box | None:
        """One copy for both, if the other takes up each of its runs where it ends."""
        ends = (a._replace(offset=a.offset + self.shape[-1] * a.strides[-1]) for a in self.accesses)
        if self.shape[:-1] != other.shape[:-1] or tuple(ends) != other.accesses:
            return None
        return replace(self, shape=(*self.shape[:-1], self.shape[-1] + other.shape[-1]))


def whole_copy(source: Value, target: Value) -> Box:
    return Box((math.prod(source.shape),), Strided(target, 0, (1,)), (Strided(source, 0, (1,)),))


def box_kernel(box: Box, name: str) -> BoundKernel:
    """One block. A copy is of bytes, whatever the type of its elements."""
    is_copy = box.element is None
    box = _of_bytes(box) if is_copy else box
    loops = [Var(f"i{axis}", extent) for axis, extent in enumerate(box.shape)]
    dtypes = ["int8" if is_copy else access.value.dtype for access in box.accesses]
    loads, arguments, offsets = [], [], []
    for number, (source, dtype) in enumerate(zip(box.sources, dtypes, strict=False)):
        load = _load(source, loops, f"input{number or ''}", dtype)
        data = load.buffer.data
        loads.append(load)
        arguments.append(source.value if data is None else Value.constant(source.value.name, data))
        offsets.append(source.offset * load.buffer.item_bytes if data is None else 0)
    output = strided_buffer(Buffer("output", box.shape, dtypes[-1]), box.target.strides)
    value = box.element(loads) if box.element else loads[0]
    block = Block(output.name, output, tuple(map(as_index, loops)), value)
    body = nest(_in_order_for_calls(loops, box) if is_copy else loops, block)
    return BoundKernel(
        Kernel(name, tuple(load.buffer for load in loads), (output,), (body,)),
        (*arguments, box.target.value),
        (*offsets, box.target.offset * output.item_bytes),
    )


def strided_buffer(buffer: Buffer, strides: Sequence[int]) -> Buffer:
    """An axis of one element is given the stride that it would have in a dense array."""
    found, dense = [], 1
    for extent, stride in zip(reversed(buffer.shape), reversed(strides), strict=True):
        found.append(stride if extent > 1 else dense)
        dense = found[-1] * extent
    stored = tuple(reversed(found))
    return replace(buffer, strides=None if stored == dense_strides(buffer.shape) else stored)


def _of_bytes(box: Box) -> Box:
    size = np.dtype(box.target.value.dtype).itemsize
    accesses = [
        Strided(value, offset * size, (*(stride * size for stride in strides), 1))
        for value, offset, strides in box.accesses
    ]
    return box.with_accesses((*box.shape, size), accesses).simplified()


def _load(source: Strided, loops: Sequence[Var], name: str, dtype: str) -> Load:
    """From a buffer whose axes are in the order that they are stored in, so that a tile of it is
    long runs of bytes. What is taken from a constant becomes a constant of its own."""
    moving = [(v, s) for v, s in zip(loops, source.strides, strict=True) if s and v.extent > 1]
    item_bytes = np.dtype(dtype).itemsize
    if source.value.data is None:
        moving.sort(key=lambda pair: -pair[1])
    shape, strides = [v.extent for v, _ in moving] or [1], [s for _, s in moving] or [1]
    indices = [as_index(loop) for loop, _ in moving] or [Index()]
    if source.value.data is not None:
        byte_strides = [stride * item_bytes for stride in strides]
        taken = np.ndarray(
            shape, dtype, source.value.data, source.offset * item_bytes, byte_strides
        )
        return Load(Buffer(name, tuple(shape), dtype, data=taken.copy()), tuple(indices))
    if (first := _first_bridged_axis(shape, strides, item_bytes)) is not None:
        run = linear(zip(indices[first:], strides[first:], strict=True))
        indices[first:], shape[first:], strides[first:] = [run], [run.bounds[1] + 1], [1]
    return Load(strided_buffer(Buffer(name, tuple(shape), dtype), strides), tuple(indices))


def _first_bridged_axis(
    shape: Sequence[int], strides: Sequence[int], item_bytes: int
) -> int | None:
    """The outermost whose steps are short and do not just continue the axes after it. From there
    on they are loaded as one run, with whatever lies between or is read twice."""
    dense = [extent * stride for extent, stride in zip(shape[1:], strides[1:], strict=True)] + [1]
    for axis, stride in enumerate(strides):
        if stride != dense[axis] and stride * item_bytes <= _LONGEST_GAP_BYTES:
            return axis
    return None


def _in_order_for_calls(loops: list[Var], box: Box) -> list[Var]:
    """A call takes the innermost loops. Those should be the ones along which the target and the
    source are contiguous, then one that lengthens a short run of the target, then the longest."""
    if len(loops) <= _LOOPS_IN_A_CALL:
        return loops
    (source,) = box.sources
    steps = {loop: stride for loop, stride in zip(loops, source.strides, strict=True) if stride}
    contiguous = dict.fromkeys([min(steps, key=steps.__getitem__, default=loops[-1]), loops[-1]])
    others = sorted((loop for loop in loops if loop not in contiguous), key=lambda v: v.extent)
    is_continued = box.target.strides[-2:] == (box.shape[-1], 1)
    if box.shape[-1] < SHORT_RUN_BYTES and is_continued and len(contiguous) == 1:
        others.sort(key=lambda loop: loop is loops[-2])
    return [*others, *contiguous]
