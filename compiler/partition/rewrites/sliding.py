"""The blocks that the rewrites start from, and what they make of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.loops.expr import (
    Buffer,
    Call,
    Const,
    Expr,
    Guarded,
    Load,
    Reduce,
    own_variables,
    reads,
    rewrite,
    walk,
)
from tilewright.compiler.loops.index import Guard, Index, Var, as_index
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, is_dot_product, nest, perfect_nest
from tilewright.compiler.partition.rewrites.merge_columns import values_of, zero_of
from tilewright.compiler.schedule.tree import has_own_axes


class View(NamedTuple):
    whole: Buffer
    start: int = 0
    """In elements."""


@dataclass(frozen=True)
class Form:
    parts: tuple[Kernel, ...]
    """Together they give the result."""
    first: Kernel | None = None
    """It prepares their input."""
    views: Mapping[Buffer, View] = field(default_factory=dict)
    """Buffers that are bytes of another, under a shape of their own."""


class Weights(NamedTuple):
    """Those of a convolution."""

    read: Load
    zero: int
    """The stored weight that makes a product 0."""
    k: Var
    """The loop over the input channels of a group."""
    groups: int


@dataclass(frozen=True)
class Sliding:
    """A block `result[n, y, x, c]` that reduces a window of `image[n, row, column, channel]`, where
    only `y` and `ky` decide the row, and `x` and `kx` the column."""

    kernel: Kernel
    block: Block
    fold: Reduce
    loops: tuple[Var, ...]
    """Those of the result."""
    read: Load
    tap: Expr
    """The read, with its padding."""
    guards: tuple[Guard, ...]
    weights: Weights | None

    @classmethod
    def find(cls, kernel: Kernel) -> Sliding | None:
        nested, block = perfect_nest(kernel.body[0])
        fold = block.reduction if block else None
        if not (block and fold and len(block.indices) == 4 and len(fold.axes) in (2, 3)):
            return None
        images = [read for read in reads(block.value) if read.buffer.data is None]
        read = images[0] if len(images) == 1 else None
        if not (isinstance(read, Load) and len(read.indices) == 4 and has_own_axes(kernel)):
            return None
        if read not in reads(fold) or read.dtype != "int8" or read.buffer.strides is not None:
            return None
        n, y, x, c = loops = tuple(loop.var for loop in nested[:4])
        ky, kx, *depth = fold.axes
        deciding = {n}, {y, ky}, {x, kx}, {c, *depth}
        if not all(i.variables <= own for i, own in zip(read.indices, deciding, strict=True)):
            return None
        if read.indices[0] != as_index(n) or read.buffer.shape[0] != n.extent:
            return None

        paddings = [node for node in walk(block.value) if isinstance(node, Guarded)]
        guards = tuple(guard for padding in paddings for guard in padding.guards)
        edges = map(Guard, read.indices[1:3], read.buffer.shape[1:3])
        is_plain = all(p.value is read and isinstance(p.otherwise, Const) for p in paddings)
        if len(paddings) > 1 or not is_plain or not set(guards) <= set(edges):
            return None
        tap = paddings[0] if paddings else read
        return cls(kernel, block, fold, loops, read, tap, guards, _weights(fold, read, tap, c))

    @property
    def taps(self) -> tuple[Var, ...]:
        return self.fold.axes[:2]

    def padded(self, read: Load, guards: Sequence[Guard]) -> Expr:
        """Another read, with the padding of this one's wherever one of the guards fails."""
        if not guards:
            return read
        assert isinstance(self.tap, Guarded)
        return Guarded(tuple(guards), read, self.tap.otherwise, read.dtype)

    def weight_values(self) -> NDArray[Any]:
        """By `c`, `ky`, `kx` and `k`."""
        assert self.weights is not None
        return values_of(self.weights.read, [self.loops[-1], *self.fold.axes])

    def with_window(
        self, tap: Expr, summed: Sequence[Var], weights: NDArray[Any] | None = None
    ) -> Kernel:
        """The same block with another tap and reduction loops. New `weights` have a dimension for
        `c` and for each of those."""
        value = self.value_with(tap, summed, weights)
        return self.kernel_of(self.block.buffer, self.loops, value, self.block.name)

    def value_with(
        self, tap: Expr, summed: Sequence[Var], weights: NDArray[Any] | None = None
    ) -> Expr:
        new = {self.tap: tap}
        if self.weights and weights is not None:
            old, data = self.weights.read.buffer, np.ascontiguousarray(weights)
            indices = tuple(map(as_index, (self.loops[-1], *summed)))
            new[self.weights.read] = Load(
                Buffer(old.name, data.shape, old.dtype, data=data), indices
            )

        def rule(node: Expr) -> Expr:
            if isinstance(node, Reduce):
                return Reduce(node.reducer, node.term, tuple(summed), node.dtype)
            return new.get(node, node)

        return rewrite(self.block.value, rule)

    def kernel_of(self, result: Buffer, loops: Sequence[Var], value: Expr, name: str) -> Kernel:
        block = Block(name, result, tuple(map(as_index, loops)), value)
        summed = block.reduction.axes if block.reduction else ()
        return Kernel(self.kernel.name, block.inputs, (result,), (nest((*loops, *summed), block),))


def _weights(fold: Reduce, image: Load, tap: Expr, c: Var) -> Weights | None:
    if len(fold.axes) != 3 or not is_dot_product(fold):
        return None
    assert isinstance(fold.term, Call)
    side, _ = sorted(fold.term.arguments, key=lambda side: image in reads(side))
    movers = {node for node in walk(fold.term) if any(own_variables(node))} - {image, tap}
    weight, k = next(iter(movers), None), fold.axes[-1]
    if len(movers) != 1 or not isinstance(weight, Load) or reads(side) != [weight]:
        return None
    is_shared = set(own_variables(weight)) <= {c, *fold.axes}
    zero = zero_of(side, weight) if is_shared else None
    groups, left_over = divmod(image.buffer.shape[-1], k.extent)
    if zero is None or left_over or c.extent % groups:
        return None
    channel: Index = c // (c.extent // groups) * k.extent + k
    return Weights(weight, zero, k, groups) if image.indices[-1] == channel else None
