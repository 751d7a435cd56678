"""Deciding which tensors stay in the activation scratchpad between groups, and where.

In program order, a result becomes resident if there is a gap for it, and if the groups in its live
range gain more from not moving it than they lose from having fewer banks for their tiles.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tilewright.accel.memories import Memory, bank_bytes, capacity_bytes
from tilewright.accel.timing import ceil_div
from tilewright.compiler.accelerator.codegen.allocation import aligned
from tilewright.compiler.accelerator.plan.groups import Chain, least_cycles, outside_values
from tilewright.compiler.accelerator.tiling.search import TilingSearch
from tilewright.compiler.graph.ir import Value

_AMPLE_SHARE = 1 / 2
"""With this share of the banks, a single stage tiles about as well as with all of them."""


@dataclass
class Room:
    """The activation scratchpad while one chain runs."""

    chain: Chain
    free_banks: frozenset[int]
    resident: dict[Value, int] = field(default_factory=dict)
    """The address of each resident value that the chain touches."""
    touched: frozenset[Value] = frozenset()

    @property
    def tile_banks(self) -> range:
        return _longest_run(self.free_banks)

    def tile_banks_without(self, taken: frozenset[int]) -> range:
        return _longest_run(self.free_banks - taken)


def choose_residents(
    chains: Sequence[Chain], read_counts: Mapping[Value, int], search: TilingSearch
) -> list[Room]:
    config = search.config
    all_banks = frozenset(range(config.sram.activation_banks))
    rooms = [Room(c, all_banks, touched=frozenset(outside_values(c))) for c in chains]
    reads_here = Counter(value for chain in chains for stage in chain for value in stage.inputs)
    last_use = {value: number for number, room in enumerate(rooms) for value in room.touched}
    live: dict[Value, range] = {}
    for number, chain in enumerate(chains):
        live = {value: span for value, span in live.items() if last_use[value] >= number}
        result = chain[-1].output
        if not 0 < reads_here[result] == read_counts[result]:
            continue  # The host or the user reads it, from DRAM.
        live_range = rooms[number : last_use[result] + 1]
        spans = _spans_in_gaps(aligned(result.size_bytes), list(live.values()), search)
        if not spans:
            continue
        span = max(spans, key=lambda span: _banks_left(_banks_of(span, search), live_range))
        banks = _banks_of(span, search)
        if _pays(result, banks, live_range, search):
            live[result] = span
            for room in live_range:
                room.free_banks -= banks
                if result in room.touched:
                    room.resident[result] = span.start
    return rooms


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


def _banks_left(taken: frozenset[int], live_range: Sequence[Room]) -> tuple[int, int, int]:
    """A score for a place: the banks that it leaves for tiles at the worse end of the live range,
    then at its last group, then at its first."""
    first, last = (len(live_range[end].tile_banks_without(taken)) for end in (0, -1))
    return min(first, last), last, first


def _pays(
    value: Value, taken: frozenset[int], live_range: Sequence[Room], search: TilingSearch
) -> bool:
    ample_banks = _AMPLE_SHARE * search.config.sram.activation_banks
    saved_cycles = 0.0
    for room in live_range:
        if value not in room.touched and room.free_banks.isdisjoint(taken):
            continue
        banks, resident = len(room.tile_banks_without(taken)), [*room.resident, value]
        first, *others = room.chain
        if banks >= ample_banks and not others:
            if not search.has_tiles(first.template.options, first.names_of(resident), banks):
                return False
            continue
        cycles = least_cycles(room.chain, search, resident, banks)
        if cycles == math.inf:
            return False
        saved_cycles += (
            least_cycles(room.chain, search, room.resident, len(room.tile_banks)) - cycles
        )
    return saved_cycles >= 0


@lru_cache(maxsize=1024)
def _longest_run(banks: frozenset[int]) -> range:
    """Tiles are placed in consecutive banks. Of two runs that are as long, the lower is taken."""
    longest = run = range(0)
    for bank in sorted(banks):
        run = range(run.start if bank == run.stop else bank, bank + 1)
        longest = max(longest, run, key=len)
    return longest
