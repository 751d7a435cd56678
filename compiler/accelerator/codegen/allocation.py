"""Giving buffers addresses. Any choice is correct, since waits are derived afterwards; these
choices keep the engines from having to wait for each other."""

from collections.abc import Hashable
from enum import IntEnum, auto

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.memories import Memory, bank_bytes, capacity_bytes, row_bytes
from tilewright.accel.sparse_weights import SPARSE_SCOPE, WEIGHTS_PER_VALUE
from tilewright.accel.timing import Count
from tilewright.compiler.loops.expr import GLOBAL, Buffer
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, For, blocks, statements

_ALIGNMENT_BYTES = 64
"""An instruction word, and a whole number of beats of any bus but the widest."""


def aligned(size_bytes: Count, unit: int = _ALIGNMENT_BYTES) -> Count:
    return -(-size_bytes // unit) * unit


def memory_of(scope: str) -> Memory:
    return Memory.WEIGHT if scope == SPARSE_SCOPE else Memory(scope)


def bytes_on_chip(scope: str, size_bytes: Count) -> Count:
    """Of part of a buffer. The zeros of sparse weights take no room."""
    return size_bytes // WEIGHTS_PER_VALUE if scope == SPARSE_SCOPE else size_bytes


class Ring:
    """Next-fit allocation around a scratchpad. New data lands on the oldest, so loads can run as
    far ahead of the array as there is room, across layers too."""

    def __init__(self, memory: Memory, config: Config) -> None:
        self._memory, self._row_bytes = memory, row_bytes(memory, config)
        self._capacity = capacity_bytes(memory, config)
        self._live: dict[int, int] = {}
        self._head = 0
        self._intact: dict[Hashable, tuple[int, int]] = {}
        """The start and the stop of what has been loaded, until something is put over it."""

    def allocate(self, name: str, size_bytes: int) -> int:
        size = aligned(size_bytes, self._row_bytes)
        for start in (self._head, 0, *sorted(self._live.values())):
            stop = start + size
            clear = all(stop <= low or high <= start for low, high in self._live.items())
            if clear and stop <= self._capacity:
                self._live[start] = self._head = stop
                spans = self._intact.items()
                self._intact = {k: span for k, span in spans if stop <= span[0] or span[1] <= start}
                return start
        raise TilewrightError(
            f"'{name}' takes {size} bytes and the {self._memory} scratchpad has "
            f"{self._capacity}, {sum(high - low for low, high in self._live.items())} of them in "
            "use. Use smaller tiles."
        )

    def remember(self, contents: Hashable, address: int) -> None:
        """Say what a live allocation holds, so that `reclaim` can find it once it is freed."""
        self._intact[contents] = address, self._live[address]

    def reclaim(self, contents: Hashable) -> int | None:
        """Allocate the rows that still hold these contents, if some do."""
        if contents not in self._intact or self._intact[contents][0] in self._live:
            return None
        start, stop = self._intact[contents]
        self._live[start] = stop
        return start

    def free(self, address: int) -> None:
        del self._live[address]

    def free_rows(self) -> range:
        """The longest run of rows that nothing live is in."""
        if not self._live:
            return range(self._capacity // self._row_bytes)
        starts, stops = sorted(self._live), sorted(self._live.values())
        gap = max(map(range, [0, *stops], [*starts, self._capacity]), key=len)
        return range(gap.start // self._row_bytes, gap.stop // self._row_bytes)


class BankRole(IntEnum):
    """A bank has one read and one write port. So that all engines can run at once, the tiles of
    each role get banks of their own."""

    LOADED = auto()
    LOADED_BESIDE = auto()  # and read at the same time as one that is loaded too
    CARRIED = auto()  # computed on chip, and used there
    STORED = auto()


def place_tiles(kernel: Kernel, banks: range, config: Config) -> dict[Buffer, list[int]]:
    """The address of each slot of each activation buffer that a kernel allocates."""
    tiles = _tiles_by_role(kernel)
    totals = {role: sum(aligned(a.size_bytes) * a.slots for a in tiles[role]) for role in BankRole}
    bank = bank_bytes(config)
    low, available = banks.start * bank, len(banks) * bank
    if sum(totals.values()) > available:
        names = ", ".join(f"'{a.buffer.name}'" for role in BankRole for a in tiles[role])
        raise TilewrightError(
            f"{names} take {sum(totals.values())} bytes and the activation scratchpad has "
            f"{available} free. Use smaller tiles."
        )
    # A user's own tiles may be too large for the roles to be kept apart, which only costs waits.
    in_whole_banks = {role: aligned(total, bank) for role, total in totals.items()}
    if sum(in_whole_banks.values()) <= available:
        totals = in_whole_banks
    starts = {
        BankRole.LOADED: low,
        BankRole.LOADED_BESIDE: low + totals[BankRole.LOADED],
        BankRole.CARRIED: low + totals[BankRole.LOADED] + totals[BankRole.LOADED_BESIDE],
        BankRole.STORED: low + available - totals[BankRole.STORED],
    }
    places: dict[Buffer, list[int]] = {}
    for role, address in starts.items():
        for allocate in tiles[role]:
            step = aligned(allocate.size_bytes)
            places[allocate.buffer] = [address + slot * step for slot in range(allocate.slots)]
            address += step * allocate.slots
    return places


def _tiles_by_role(kernel: Kernel) -> dict[BankRole, list[Allocate]]:
    roles: dict[Buffer, BankRole] = {}
    for block in blocks(kernel.body):
        if any(source.scope == GLOBAL for source in block.inputs):
            roles[block.buffer] = BankRole.LOADED
        if block.buffer.scope == GLOBAL:
            for source in block.inputs:
                roles.setdefault(source, BankRole.STORED)
    for stmt, _ in statements(kernel.body):
        if isinstance(stmt, For) and stmt.call and stmt.call.intrinsic.read_together:
            first, beside = (
                stmt.call.operands[n].buffer for n in stmt.call.intrinsic.read_together
            )
            if first is not beside and roles.get(first) == roles.get(beside) == BankRole.LOADED:
                roles[beside] = BankRole.LOADED_BESIDE
    tiles: dict[BankRole, list[Allocate]] = {role: [] for role in BankRole}
    for stmt, _ in statements(kernel.body):
        if isinstance(stmt, Allocate) and stmt.buffer.scope == Memory.ACTIVATION:
            tiles[roles.get(stmt.buffer, BankRole.CARRIED)].append(stmt)
    return tiles
