"""Filling the array's width when a sum of products has few output channels.

Neighbouring results lie next to each other in memory, so n of them are also one result with n times
the channels. A wider window with a longer stride computes them at once, from weights that are
partly zeros. With three taps a, b, c and n = 2, the two halves of the channels get

    a b c 0
    0 a b c
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.timing import ceil_div
from tilewright.compiler.accelerator.templates import Template, Templates
from tilewright.compiler.accelerator.tiling.costs import transfer_cycles
from tilewright.compiler.accelerator.tiling.footprint import Window
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.loops.evaluate import constant_value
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
    variables,
    walk,
)
from tilewright.compiler.loops.index import Guard, Index, IndexLike, Var, as_index
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.names import Names
from tilewright.compiler.loops.stmt import Block, is_dot_product, nest, perfect_nest
from tilewright.compiler.schedule.arguments import with_unique_names
from tilewright.compiler.schedule.tree import has_own_axes

_LEAST_GAIN = 1.25
"""A merged result has another shape, which keeps it from running in bands with the next layer."""


def merge_columns(kernel: Kernel, template: Template, templates: Templates) -> Kernel:
    """The kernel, or one that writes the same bytes in fewer cycles of the same intrinsics."""
    counts = list(_counts_that_fill_lanes(kernel, template.options[0]))
    product = _Product.find(kernel) if counts else None
    if product is None:
        return kernel
    best, least_cycles = kernel, _cycles(template)
    enough_cycles = least_cycles / _LEAST_GAIN
    for count in counts:
        merged = product.merged(count)
        if (cycles := _cycles(templates.fixed(with_unique_names(merged)))) < least_cycles:
            best, least_cycles = merged, cycles
    return best if least_cycles <= enough_cycles else kernel


def _counts_that_fill_lanes(kernel: Kernel, option: Option) -> Iterator[int]:
    """Merging more columns lengthens every sum, so each count must leave fewer lanes idle than the
    ones before it, and enough fewer to matter."""
    shape, axes = kernel.outputs[0].shape, option.intrinsic.description.axes
    if len(shape) < 2 or not axes:
        return
    (width, channels), lanes = shape[-2:], option.block_size(axes[-1].name)
    fewest_blocks = unmerged_blocks = ceil_div(channels, lanes)
    for count in range(2, lanes + 1):
        blocks = ceil_div(count * channels, lanes) / count
        if width % count == 0 and blocks < fewest_blocks:
            fewest_blocks = blocks
            if _LEAST_GAIN * blocks <= unmerged_blocks:
                yield count


def _cycles(template: Template) -> float:
    """The arithmetic of its best option, and the bus time of its weights."""

    def of_option(option: Option) -> float:
        packed = (Window(option, s, option.whole_loops) for s in option.streams if s.is_packed)
        return float(option.untiled_cycles + sum(transfer_cycles(w, option.config) for w in packed))

    usable = (option for option in template.options if not option.packs_activations)
    return min(map(of_option, usable), default=np.inf)


@dataclass(frozen=True)
class _Product:
    """A block `result[..., column, channel] = epilogue(sum(input * weight))`, where the input is
    read at `stride * column + tap` for every channel, and all else is constant per channel."""

    kernel: Kernel
    block: Block
    loops: tuple[Var, ...]
    column: Var
    channel: Var
    tap: Var
    stride: int
    weight: Load
    weight_zero: int
    """The stored weight that makes a product 0."""
    per_channel: tuple[Load, ...]

    @classmethod
    def find(cls, kernel: Kernel) -> _Product | None:
        nested, block = perfect_nest(kernel.body[0])
        fold = block.reduction if block else None
        if not (block and fold and is_dot_product(fold) and has_own_axes(kernel)):
            return None
        loops = [loop.var for loop in nested]
        column, channel = [loop for loop in loops if not loop.reduces][-2:]
        assert isinstance(fold.term, Call)
        weights, inputs = sorted(fold.term.arguments, key=lambda side: column in variables(side))
        weight, *other_reads = reads(weights)
        per_channel = [read for read in reads(block.value) if read not in reads(fold)]
        stride, tap = _stride_and_tap(inputs, column, loops) or (0, None)
        if tap is None or other_reads or channel in variables(inputs):
            return None
        constants = [read for read in (weight, *per_channel) if isinstance(read, Load)]
        if len(constants) <= len(per_channel) or any(c.buffer.data is None for c in constants):
            return None
        movers = {node for node in walk(block.value) if any(own_variables(node))}
        is_separable = (
            movers <= {*constants, *walk(inputs)}
            and variables(weight) <= {channel, *fold.axes}
            and all(variables(read) <= {channel} for read in per_channel)
        )
        zero = zero_of(weights, constants[0]) if is_separable else None
        if zero is None:
            return None
        if tap not in loops:
            loops.insert(-1, tap)
        return cls(
            kernel, block, tuple(loops), column, channel, tap, stride, constants[0], zero,
            tuple(constants[1:]),
        )  # fmt: skip

    def merged(self, count: int) -> Kernel:
        extents = {
            self.column: self.column.extent // count,
            self.channel: self.channel.extent * count,
            self.tap: self.tap.extent + (count - 1) * self.stride,
        }
        new = {v: Var(v.name, extents.get(v, v.extent), v.reduces) for v in self.loops}
        summed = tuple(new[loop] for loop in self.loops if loop.reduces)
        channel = new[self.channel]
        constants = {self.weight: _constant(self.weight, self._weights(count), (channel, *summed))}
        for read in self.per_channel:
            values = np.tile(values_of(read, [self.channel]), count)
            constants[read] = _constant(read, values, (channel,))

        def moved(index: Index) -> Index:
            if self.column not in index.variables:
                return index.substitute(new)
            others: dict[Var, IndexLike] = {**new, self.column: 0, self.tap: 0}
            return index.substitute(others) + new[self.column] * self.stride * count + new[self.tap]

        def rule(node: Expr) -> Expr:
            match node:
                case Load():
                    return constants.get(node) or Load(node.buffer, tuple(map(moved, node.indices)))
                case Guarded():
                    guards = (Guard(moved(position), limit) for position, limit in node.guards)
                    return replace(node, guards=tuple(guards))
                case Reduce():
                    return replace(node, axes=summed)
            return node

        spatial = [loop for loop in new.values() if not loop.reduces]
        result = self.block.buffer
        output = Buffer(result.name, tuple(loop.extent for loop in spatial), result.dtype)
        value = rewrite(self.block.value, rule)
        block = Block(self.block.name, output, tuple(map(as_index, spatial)), value)
        return Kernel(self.kernel.name, block.inputs, (output,), (nest(new.values(), block),))

    def _weights(self, count: int) -> NDArray[Any]:
        """By channel, then by each reduction loop. Each column's taps start a stride later."""
        loops = [self.channel, *(loop for loop in self.loops if loop.reduces)]
        narrow, shift = values_of(self.weight, loops), (count - 1) * self.stride
        columns = []
        for before in range(0, shift + 1, self.stride):
            widths = [(before, shift - before) if loop is self.tap else (0, 0) for loop in loops]
            columns.append(np.pad(narrow, widths, constant_values=self.weight_zero))
        return np.concatenate(columns)


def _stride_and_tap(inputs: Expr, column: Var, loops: list[Var]) -> tuple[int, Var] | None:
    """The one way in which the column and a reduction loop move through the input, if there is
    one. A product with no such loop gets a tap of one iteration."""
    indices: list[Index] = []
    for node in walk(inputs):
        if isinstance(node, Load):
            indices += node.indices
        elif isinstance(node, Guarded):
            indices += (guard.position for guard in node.guards)
        elif any(own_variables(node)):
            return None
    along = {index.terms for index in indices if column in index.variables}
    if len(along) != 1:
        return None
    factors = dict(along.pop())
    stride = factors.pop(column, 0)
    if stride < 1:
        return None
    if not factors:
        is_spare = loops[-2].reduces and loops[-2].extent == 1
        name = Names(loop.name for loop in loops).fresh("tap")
        return stride, loops[-2] if is_spare else Var(name, 1, reduces=True)
    (tap, factor), *others = factors.items()
    if others or factor != 1 or not isinstance(tap, Var) or not tap.reduces:
        return None
    moves_alone = any(tap in i.variables and column not in i.variables for i in indices)
    return None if moves_alone else (stride, tap)


def zero_of(side: Expr, weight: Load) -> int | None:
    """The value of a weight for which its side of the product is 0: its zero point, or 0."""
    if np.dtype(weight.dtype).kind not in "iu":
        return None

    def side_for(stored: int) -> int | float | None:
        number = Const(stored, weight.dtype)
        return constant_value(rewrite(side, lambda node: number if node is weight else node))

    limits = np.iinfo(weight.dtype)
    numbers = (0, *(int(node.value) for node in walk(side) if isinstance(node, Const)))
    return next((n for n in numbers if limits.min <= n <= limits.max and side_for(n) == 0), None)


def values_of(read: Load, loops: list[Var]) -> NDArray[Any]:
    """What a read of a constant gives, with one dimension for each loop."""
    assert read.buffer.data is not None
    grid = dict(zip(loops, np.ix_(*(np.arange(loop.extent) for loop in loops)), strict=True))
    data = read.buffer.data.reshape(read.buffer.shape)
    values = data[tuple(index.evaluate(grid) for index in read.indices)]
    return np.broadcast_to(values, [loop.extent for loop in loops])


def _constant(like: Load, data: NDArray[Any], loops: tuple[Var, ...]) -> Load:
    buffer = Buffer(like.buffer.name, data.shape, like.dtype, data=np.ascontiguousarray(data))
    return Load(buffer, tuple(map(as_index, loops)))
