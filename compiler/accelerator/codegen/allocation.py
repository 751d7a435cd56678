"""Giving buffers addresses. Any choice is correct, since waits are derived afterwards; these
choices keep the engines from having to wait for each other."""

import bisect
from collections.abc import Iterable

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.memories import Memory, bank_bytes, capacity_bytes, row_bytes
from tilewright.accel.timing import Count
from tilewright.compiler.loops.expr import GLOBAL, Buffer
from tilewright.compiler.loops.stmt import Allocate, Kernel, blocks, statements

_ALIGNMENT_BYTES = 64
"""The widest bus, so that a transfer from an aligned address wastes no part of a beat."""


def aligned(size_bytes: Count, unit: int = _ALIGNMENT_BYTES) -> Count:
    return -(-size_bytes // unit) * unit


class Ring:
    """Next-fit allocation around a scratchpad. New data lands on the oldest, so loads can run as
    far ahead of the array as there is room, across layers too."""

    def __init__(self, memory: Memory, config: Config) -> None:
        self._memory, self._row_bytes = memory, row_bytes(memory, config)
        self._capacity = capacity_bytes(memory, config)
        self._live: dict[int, int] = {}
        self._head = 0

    def allocate(self, name: str, size_bytes: int) -> int:
        size = aligned(size_bytes, self._row_bytes)
        for start in (self._head, 0, *sorted(self._live.values())):
            stop = start + size
            clear = all(stop <= low or high <= start for low, high in self._live.items())
            if clear and stop <= self._capacity:
                self._live[start] = self._head = stop
                return start
        raise TilewrightError(
            f"'{name}' takes {size} bytes and the {self._memory} scratchpad has "
            f"{self._capacity}, {sum(high - low for low, high in self._live.items())} of them in "
            "use. Use smaller tiles."
        )

    def free(self, address: int) -> None:
        del self._live[address]

    def free_rows(self) -> range:
        """The longest run of rows that nothing live is in."""
        starts, stops = sorted(self._live), sorted(self._live.values())
        gap = max(map(range, [0, *stops], [*starts, self._capacity]), key=len)
        return range(gap.start // self._row_bytes, gap.stop // self._row_bytes)


class Heap:
    """First-fit allocation of DRAM, which grows as needed."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._holes: list[tuple[int, int]] = []

    def allocate(self, size_bytes: int) -> int:
        size = aligned(size_bytes)
        for position, (start, stop) in enumerate(self._holes):
            if stop - start >= size:
                self._holes[position : position + 1] = [(start + size, stop)][: stop - start > size]
                return start
        self.size_bytes += size
        return int(self.size_bytes - size)

    def free(self, address: int, size_bytes: int) -> None:
        start, stop = address, address + aligned(size_bytes)
        low = high = bisect.bisect(self._holes, (start, stop))
        if high < len(self._holes) and self._holes[high][0] == stop:
            stop, high = self._holes[high][1], high + 1
        if low and self._holes[low - 1][1] == start:
            start, low = self._holes[low - 1][0], low - 1
        self._holes[low:high] = [(start, stop)]


def free_banks(occupied: Iterable[range], config: Config) -> range:
    """The longest run of activation banks that none of the byte ranges touch."""
    size, best, start = bank_bytes(config), range(0), 0
    taken = sorted((span.start // size, -(-span.stop // size)) for span in occupied)
    for low, high in [*taken, (config.sram.activation_banks, 0)]:
        best, start = max(best, range(start, low), key=len), max(start, high)
    return best


def place_tiles(kernel: Kernel, banks: range, config: Config) -> dict[Buffer, list[int]]:
    """The address of each slot of each activation buffer that a kernel allocates.

    A bank has one read and one write port. So that all engines can run at once, buffers that are
    loaded, buffers that stay on chip and buffers that are stored each get banks of their own.
    """
    found = blocks(kernel.body)
    loaded = {b.buffer for b in found if any(source.scope == GLOBAL for source in b.inputs)}
    stored = {source for b in found if b.buffer.scope == GLOBAL for source in b.inputs}
    groups: list[list[Allocate]] = [[], [], []]
    for stmt, _ in statements(kernel.body):
        if isinstance(stmt, Allocate) and stmt.buffer.scope == Memory.ACTIVATION:
            groups[0 if stmt.buffer in loaded else 2 if stmt.buffer in stored else 1].append(stmt)

    size = bank_bytes(config)
    totals = [sum(aligned(a.size_bytes) * a.slots for a in group) for group in groups]
    available = len(banks) * size
    if sum(totals) > available:
        names = ", ".join(f"'{a.buffer.name}'" for group in groups for a in group)
        raise TilewrightError(
            f"{names} take {sum(totals)} bytes and the activation scratchpad has {available} "
            "free. Use smaller tiles."
        )
    if sum(aligned(total, size) for total in totals) <= available:
        totals = [aligned(total, size) for total in totals]
    low = banks.start * size
    places: dict[Buffer, list[int]] = {}
    for group, address in zip(
        groups, (low, low + totals[0], low + available - totals[2]), strict=True
    ):
        for allocate in group:
            step = aligned(allocate.size_bytes)
            places[allocate.buffer] = [address + slot * step for slot in range(allocate.slots)]
            address += step * allocate.slots
    return places
