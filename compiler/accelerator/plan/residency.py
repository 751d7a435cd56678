"""Deciding which tensors stay in the activation scratchpad between groups, and where.

In program order, a result becomes resident if there is a gap for it, and if the groups in its live
range gain more from not moving it than they lose from having fewer banks for their tiles.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tilewright.accel.memories import Memory, bank_bytes, capacity_bytes
from tilewright.accel.timing import ceil_div
from tilewright.compiler.accelerator.codegen.allocation import aligned
from tilewright.compiler.accelerator.plan.groups import Chain, least_cycles, outside_values
from tilewright.compiler.accelerator.tiling.search import TilingSearch
from tilewright.compiler.graph.ir import Value

_AMPLE_SHARE = 1 / 2
"""With this share of the banks, a single stage tiles about as well as with all of them."""
_SHARE_FOR_SLICES = 5 / 8
"""Of the banks. Other tensors leave these to a slice's own results and tiles."""


class Room:
    """The activation scratchpad while one chain runs."""

    def __init__(self, chain: Chain, search: TilingSearch) -> None:
        self.chain, self._search = chain, search
        self.free_banks = frozenset(range(search.config.sram.activation_banks))
        self.resident: dict[Value, int] = {}
        """The address of each resident value that the chain touches."""

    @property
    def tile_banks(self) -> range:
        return _longest_run(self.free_banks)

    def tile_banks_without(self, taken: frozenset[int]) -> range:
        return _longest_run(self.free_banks - taken)

    def banks_beside(self, value: Value) -> frozenset[int]:
        """Those of the resident values that the chain reads at the same time as this one."""
        pairs = (stage.read_together for stage in self.chain)
        others = (v for pair in pairs if value in pair for v in pair if v in self.resident)
        spans = (range(self.resident[v], self.resident[v] + v.size_bytes) for v in others)
        return frozenset().union(*(_banks_of(span, self._search) for span in spans))

    def cycles_saved(self, value: Value, taken: frozenset[int]) -> float:
        """If the value were resident in those banks; minus infinity if the chain would not fit."""
        search, banks = self._search, len(self.tile_banks_without(taken))
        resident = [*self.resident, value]
        first, *others = self.chain
        if not others and banks >= _AMPLE_SHARE * search.config.sram.activation_banks:
            fits = search.has_tiles(first.template.options, first.names_of(resident), banks)
            return 0 if fits else -math.inf
        after = least_cycles(self.chain, search, resident, banks)
        return least_cycles(self.chain, search, self.resident, len(self.tile_banks)) - after


def choose_residents(
    chains: Sequence[Chain], read_counts: Mapping[Value, int], search: TilingSearch
) -> list[Room]:
    rooms = [Room(chain, search) for chain in chains]
    reads_here = Counter(value for chain in chains for stage in chain for value in stage.uses)
    users: defaultdict[Value, list[int]] = defaultdict(list)
    for number, chain in enumerate(chains):
        for value in outside_values(chain):
            users[value].append(number)

    live: dict[Value, range] = {}
    for number, chain in enumerate(chains):
        result = chain[-1].output
        # What the host or the user reads has to be in DRAM.
        if 0 < reads_here[result] == read_counts[result] and users[result][0] == number:
            spans = _spans_in_gaps(aligned(result.size_bytes), list(live.values()), search)
            if span := _claim(result, spans, rooms, users[result], search):
                live[result] = span
        for value in outside_values(chain):
            if users[value][-1] == number:
                live.pop(value, None)
    return rooms


def _claim(
    value: Value,
    spans: Sequence[range],
    rooms: Sequence[Room],
    users: Sequence[int],
    search: TilingSearch,
) -> range | None:
    """Make a value resident in the best of the spans, if that pays. `users` are the numbers of the
    rooms whose chains touch it, so its live range runs from the first to the last."""
    if not spans:
        return None
    first, last = rooms[users[0]], rooms[users[-1]]
    avoided = frozenset().union(*(rooms[number].banks_beside(value) for number in users))
    apart = [span for span in spans if avoided.isdisjoint(_banks_of(span, search))]
    span = max(apart or spans, key=lambda span: _banks_left(_banks_of(span, search), first, last))
    taken = _banks_of(span, search)
    # Whatever is resident later in the live range is there at its start too. So the rooms that
    # would lose a bank are its last ones, and a long range need not be walked to find them.
    backwards = range(users[-1], users[0], -1)
    losers = itertools.takewhile(lambda n: not rooms[n].free_banks.isdisjoint(taken), backwards)
    affected = [rooms[number] for number in sorted({*users, *losers})]

    if _crowds_slices(first.chain, affected, taken, search):
        return None
    saved_cycles = 0.0
    for room in affected:
        saved_cycles += room.cycles_saved(value, taken)
        if saved_cycles == -math.inf:
            break
    if saved_cycles < 0:
        return None
    for room in affected:
        room.free_banks -= taken
    for number in users:
        rooms[number].resident[value] = span.start
    return span


def _crowds_slices(
    producer: Chain, rooms: Sequence[Room], taken: frozenset[int], search: TilingSearch
) -> bool:
    """A slice's own results come later in program order, and gain more from staying."""
    if producer[-1].is_slice and not producer[-1].is_in_part(-1):
        return False
    least = _SHARE_FOR_SLICES * search.config.sram.activation_banks
    return any(r.chain[0].is_slice and len(r.tile_banks_without(taken)) < least for r in rooms)


def _spans_in_gaps(size_bytes: int, taken: list[range], search: TilingSearch) -> list[range]:
    """The low end and the high end of every gap that is large enough."""
    capacity = capacity_bytes(Memory.ACTIVATION, search.config)
    walls = [range(0), *sorted(taken, key=lambda span: span.start), range(capacity, capacity)]
    spans = []
    for below, above in itertools.pairwise(walls):
        if above.start - below.stop >= size_bytes:
            spans.append(range(below.stop, below.stop + size_bytes))
            spans.append(range(above.start - size_bytes, above.start))
    return spans


def _banks_of(span: range, search: TilingSearch) -> frozenset[int]:
    bank = bank_bytes(search.config)
    return frozenset(range(span.start // bank, ceil_div(span.stop, bank)))


def _banks_left(taken: frozenset[int], first: Room, last: Room) -> tuple[int, int, int]:
    """A score for a place: the banks that it leaves for tiles at the worse end of the live range,
    then at its last chain, then at its first."""
    at_first, at_last = (len(room.tile_banks_without(taken)) for room in (first, last))
    return min(at_first, at_last), at_last, at_first


@lru_cache(maxsize=1024)
def _longest_run(banks: frozenset[int]) -> range:
    """Tiles are placed in consecutive banks. Of two runs that are as long, the lower is taken."""
    longest = run = range(0)
    for bank in sorted(banks):
        run = range(run.start if bank == run.stop else bank, bank + 1)
        longest = max(longest, run, key=len)
    return longest
