"""The room that tiles take on chip. Tiles and bands are both judged by this one model."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tilewright.accel.codec import field_limit
from tilewright.accel.config import Config
from tilewright.accel.isa import Windowed
from tilewright.accel.memories import Memory, bank_bytes, capacity_bytes, row_count
from tilewright.accel.sparse_weights import SPARSE_SCOPE, bytes_in_dram
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator.codegen.allocation import BankRole, aligned, bytes_on_chip
from tilewright.compiler.accelerator.tiling.options import Option, Stream, TileSizes
from tilewright.compiler.loops.index import Index, Var, dense_strides
from tilewright.compiler.tensorize.addresses import packed_layout


class Window:
    """The box of one operand that one call touches."""

    def __init__(self, option: Option, stream: Stream, sizes: TileSizes) -> None:
        self.stream, self._config = stream, option.config
        if stream.is_packed:
            extents = option.axis_extents(sizes)
            elements = packed_layout(stream.pattern, option.intrinsic, extents)[1]
            whole_bytes = elements * stream.pattern.buffer.item_bytes
            self.data_bytes: Count = whole_bytes
            if stream.scope == SPARSE_SCOPE:
                self.data_bytes = bytes_in_dram(whole_bytes, self._config)
            self.size_bytes: Count = bytes_on_chip(stream.scope, whole_bytes)
            """What it takes on chip."""
            return
        shape = stream.buffer.shape
        dimensions = zip(*(source.indices for source in stream.sources), strict=True)
        self._spans = [
            _joint_span(indices, size, sizes)
            for indices, size in zip(dimensions, shape, strict=True)
        ]
        if stream.is_table:
            self.extents: list[Count] = list(shape)
        elif stream.is_result:
            self.extents = self._spans  # even where the last tile overhangs the tensor
        else:
            self.extents = list(map(np.minimum, self._spans, shape))
        self.data_bytes = math.prod(self.extents, start=stream.buffer.item_bytes)
        self.size_bytes = aligned(self.data_bytes)

    @cached_property
    def run_bytes(self) -> Count:
        """How many of its bytes lie next to each other in DRAM."""
        if self.stream.is_packed:
            return self.data_bytes
        elements, is_contiguous, buffer = 1, True, self.stream.buffer
        run: Count = 1
        for extent, stride in zip(self.extents[::-1], buffer.stored_strides[::-1], strict=True):
            is_contiguous = is_contiguous & ((elements == stride) | (extent == 1))
            elements = elements * extent
            run = np.where(is_contiguous, elements, run)
        return run * buffer.item_bytes

    def steps_in_dram(self) -> list[tuple[Count, int]]:
        """The loops over its bytes, innermost first, each as its count and its stride."""
        if self.stream.is_packed:
            return [(self.data_bytes, 1)]
        buffer = self.stream.buffer
        strides = (stride * buffer.item_bytes for stride in buffer.stored_strides)
        return [*zip(self.extents, strides, strict=True), (buffer.item_bytes, 1)][::-1]

    @cached_property
    def is_addressable_as_tile(self) -> Count:
        return not self.stream.is_padded or self._strides_reach(dense_strides(self.extents))

    @cached_property
    def is_addressable_in_place(self) -> Count:
        return not self.stream.is_padded or self._strides_reach(self.stream.buffer.stored_strides)

    def _strides_reach(self, strides: tuple[Count, ...]) -> Count:
        """Whether an instruction's strides can reach across the box, padding included.

        Padding takes no room, so a box that fits can still reach too far: three taps that are 36
        rows apart span 73 rows, even of an image that has 4.
        """
        reach = sum((span - 1) * stride for span, stride in zip(self._spans, strides, strict=True))
        reach_bytes = reach * self.stream.buffer.item_bytes
        return reach_bytes <= field_limit(Windowed, "ky_stride", self._config)


def _joint_span(indices: Sequence[Index], size: int, sizes: TileSizes) -> Count:
    """Of all the reads of one dimension. Unless they move together, a tile holds all of it."""
    first, *others = indices
    if not others:
        return _span(first, sizes)
    if any(other.terms != first.terms for other in others):
        return size
    constants = [index.constant for index in indices]
    return _span(first, sizes) + (max(constants) - min(constants))


def _span(index: Index, sizes: TileSizes) -> Count:
    """How many values an index covers in one tile: `2*y + ky` covers 9 for 4 rows and 3 taps."""
    span = 1
    for atom, factor in index.terms:
        low, high = atom.bounds
        steps = sizes.get(atom, 1) - 1 if isinstance(atom, Var) else high - low
        span = span + abs(factor) * steps
    return span


class Footprint:
    """Adds up what is on chip at once, for many candidates at a time."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._activation_bytes: defaultdict[BankRole, Count] = defaultdict(int)
        self._ring_bytes: defaultdict[Memory, Count] = defaultdict(int)
        self._is_possible: Count = True

    def add_resident(self, window: Window) -> None:
        """Its tensor is on chip already, outside the banks that tiles may use."""
        self._is_possible = self._is_possible & window.is_addressable_in_place

    def add_carried(self, window: Window) -> None:
        """One stage of a chain computes it, and the next reads it."""
        self._is_possible = self._is_possible & window.is_addressable_as_tile
        self._add_activation(BankRole.CARRIED, window.size_bytes)

    def add_moved(self, window: Window, slots: Count, is_beside: bool = False) -> None:
        """It is loaded or stored. Two slots let one move while the other is in use."""
        stream, size_bytes = window.stream, window.size_bytes * slots
        if not stream.is_packed:
            self._is_possible = self._is_possible & window.is_addressable_as_tile
        if stream.is_activation:
            loaded = BankRole.LOADED_BESIDE if is_beside else BankRole.LOADED
            role = BankRole.STORED if stream.is_result else loaded
            self._add_activation(role, size_bytes)
        else:
            self._ring_bytes[stream.memory] = self._ring_bytes[stream.memory] + size_bytes

    def add_partial_sums(self, rows: Count) -> None:
        capacity = row_count(Memory.ACCUMULATOR, self._config)
        self._is_possible = self._is_possible & (rows <= capacity)

    def banks(self) -> Count:
        """The activation banks that it needs, or infinity where it fits in no number of them."""
        is_possible = self._is_possible
        for memory, size_bytes in self._ring_bytes.items():
            is_possible = is_possible & (size_bytes <= capacity_bytes(memory, self._config))
        bank = bank_bytes(self._config)
        banks = sum(ceil_div(size_bytes, bank) for size_bytes in self._activation_bytes.values())
        return np.where(is_possible, banks, np.inf)

    def _add_activation(self, role: BankRole, size_bytes: Count) -> None:
        self._activation_bytes[role] = self._activation_bytes[role] + size_bytes
