"""Ranking the tile sizes and loop orders of one block, for any intrinsic and any `Config`."""

from __future__ import annotations

import itertools
import math

import numpy as np

from tilewright.accel.dram_timing import peak_bytes_per_cycle
from tilewright.accel.memories import capacity_bytes
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator.tiling.costs import Totals, cheapest, transfer_cycles
from tilewright.compiler.accelerator.tiling.footprint import Footprint, Window
from tilewright.compiler.accelerator.tiling.options import Option, Stream, TileSizes
from tilewright.compiler.accelerator.tiling.tilings import TiledAxis, Tiles, tile_sizes
from tilewright.compiler.loops.index import Var

_MOST_CANDIDATES = 3000

_SURELY_FREE_SHARE = 1 / 4
"""Of a ring. The rest may still hold the last layer's tiles, so a first tile cannot count on it."""

RING_SHARE_AHEAD = 3 / 4
"""However long the bus was idle, no more of a ring than this can be loaded early."""

_LOADS_PER_TILE = 2
"""Its weights and its parameters each take a place in the weights engine's queue."""

_TOLERATED_RATIO, _TOLERATED_CYCLES = 1.2, 500
"""How far above its floor a tiling may be before splitting its sums is worth a search. The cycles
allow for filling and draining the pipeline, which no tiling avoids."""

_MOST_TOLERATED_CYCLES = 16_000
"""However large the layer is."""


def loop_order(option: Option, weights_outermost: bool) -> list[Var]:
    """The order of the loops over tiles. Reductions are innermost, so one tile of partial sums
    is live at a time."""
    packed = [s.loops for s in option.streams if s.is_packed and weights_outermost]
    first = frozenset().union(*packed)
    loops = option.fit.schedule.own_loops(option.fit.block)
    return sorted(loops, key=lambda loop: (loop.reduces, loop not in first))


class TileGrid:
    """Every candidate for an option's tile sizes. Each array has one element per candidate, and
    what is the same for them all is a plain number.

    With `split_sums`, reduction loops are cut too, and partial sums wait in the accumulators.
    """

    def __init__(self, option: Option, split_sums: bool) -> None:
        self._option, self._config, fit = option, option.config, option.fit
        choices = _candidates(option, split_sums)
        self._cut = _combinations({v: sizes for v, sizes in choices.items() if len(sizes) > 1})
        """The tile sizes of the loops that have a choice. The others are whole in every tile."""
        self._sizes = {**option.whole_loops, **self._cut}
        ones = np.ones(math.prod(map(len, choices.values())))

        self._trips: dict[Var, Count] = {v: np.ceil(v.extent / n) for v, n in self._cut.items()}
        self._trips |= {loop: float(loop.extent) for loop in fit.outer if loop.extent > 1}
        # A last tile that is short costs less: 10 rows in tiles of 4 are 3 trips but 2.5 tiles.
        self._full_tiles = dict(self._trips)
        for axis, loop in fit.axes.items():
            if loop in self._cut:
                block = option.block_size(axis)
                blocks_per_tile = np.ceil(self._cut[loop] / block)
                self._full_tiles[loop] = ceil_div(loop.extent, block) / blocks_per_tile
        self._calls = math.prod(self._trips.values(), start=ones)
        steps = option.candidates_cycles(self._sizes, ones.size)
        steps = steps * math.prod(self._full_tiles.values()) * ones
        self._steps = np.where(_writes_solid_boxes(option, self._sizes), steps, np.inf)

        self._windows = {s: Window(option, s, self._sizes) for s in option.streams}
        self._accumulator_rows: Count = 0
        if parts_of_sum := [trips for loop, trips in self._trips.items() if loop.reduces]:
            is_split = math.prod(parts_of_sum) > 1
            self._accumulator_rows = np.where(is_split, _accumulator_rows(option, self._sizes), 0)

        orders = {tuple(loop_order(option, outermost)): outermost for outermost in (True, False)}
        self._orders = {outermost: order for order, outermost in orders.items()}
        self._moves: dict[tuple[Stream, bool], tuple[Count, Count]] = {}
        self._transfer_cycles: dict[Stream, Count] = {}
        self._banks: dict[tuple[bool, frozenset[str]], Count] = {}

    def fits(self, resident: frozenset[str], banks: int) -> bool:
        """Whether `best` would find anything."""
        return any(self._banks_needed(order, resident).min() <= banks for order in self._orders)

    def best(
        self, resident: frozenset[str], banks: int, prefetch_cycles: float, count: int
    ) -> list[Tiles]:
        """The cheapest few of each loop order that fit in so many banks, best first."""
        found = []
        for outermost in self._orders:
            estimate = self._totals(outermost, resident).estimate(self._config, prefetch_cycles)
            cycles = np.where(
                self._banks_needed(outermost, resident) <= banks, estimate.cycles, np.inf
            )
            for index in cheapest(cycles, count):
                name, axes = self._option.intrinsic.name, self._axes_of(index)
                found.append(Tiles(name, axes, outermost, estimate.of_candidate(index)))
        return sorted(found, key=lambda tiles: tiles.estimate.cycles)

    def is_wasteful(self, tiles: Tiles, resident: frozenset[str]) -> bool:
        """Whether it costs much more than its arithmetic, and than moving each byte once."""
        moved_bytes = sum(
            source.buffer.size_bytes
            for stream in self._option.streams
            for source in stream.sources
            if source.buffer.name not in resident
        )
        floor = max(self._steps.min(), moved_bytes / peak_bytes_per_cycle(self._config))
        tolerated = min(
            _TOLERATED_RATIO * floor + _TOLERATED_CYCLES, floor + _MOST_TOLERATED_CYCLES
        )
        return bool(tiles.estimate.cycles > tolerated)

    def _axes_of(self, index: int) -> tuple[TiledAxis, ...]:
        loops = self._option.fit.axes
        sizes = {loop: int(candidates[index]) for loop, candidates in self._cut.items()}
        return tuple(
            TiledAxis(axis.name, loop.name, sizes.get(loop, loop.extent), loop.extent)
            for axis in self._option.intrinsic.axes
            if (loop := loops.get(axis.name))
        )

    def _count_moves(self, stream: Stream, weights_outermost: bool) -> tuple[Count, Count]:
        """How often an operand moves, and how many full tiles that comes to. It is refilled in
        the innermost loop that changes it."""
        if (stream, weights_outermost) in self._moves:
            return self._moves[stream, weights_outermost]
        moves: Count = 1.0
        tiles_moved = trips = tiles = moves
        for loop in self._orders[weights_outermost]:
            if loop not in self._trips:
                continue
            is_cut_short = loop in stream.loops and not stream.is_packed
            trips = trips * self._trips[loop]
            tiles = tiles * (self._full_tiles if is_cut_short else self._trips)[loop]
            if loop in stream.loops:
                changes = self._trips[loop] > 1
                moves = np.where(changes, trips, moves)
                tiles_moved = np.where(changes, tiles, tiles_moved)
        self._moves[stream, weights_outermost] = moves, tiles_moved
        return moves, tiles_moved

    def _banks_needed(self, weights_outermost: bool, resident: frozenset[str]) -> Count:
        """Infinite for a candidate that is impossible in any number of banks."""
        if (weights_outermost, resident) not in self._banks:
            footprint = Footprint(self._config)
            footprint.add_partial_sums(self._accumulator_rows)
            for stream in self._option.streams:
                if stream.is_among(resident):
                    footprint.add_resident(self._windows[stream])
                else:
                    moves, _ = self._count_moves(stream, weights_outermost)
                    is_beside = self._option.is_loaded_beside(stream, resident)
                    footprint.add_moved(self._windows[stream], np.minimum(moves, 2), is_beside)
            banks = np.where(self._steps < np.inf, footprint.banks(), np.inf)
            self._banks[weights_outermost, resident] = banks
        return self._banks[weights_outermost, resident]

    def _totals(self, weights_outermost: bool, resident: frozenset[str]) -> Totals:
        compute_cycles = self._steps + self._calls * self._option.latency_cycles
        totals = Totals(compute_cycles=compute_cycles, calls=self._calls, rounds=1)
        for stream, window in self._windows.items():
            if stream.is_among(resident):
                continue
            moves, tiles_moved = self._count_moves(stream, weights_outermost)
            if stream not in self._transfer_cycles:
                self._transfer_cycles[stream] = transfer_cycles(window, self._config)
            cycles = self._transfer_cycles[stream]
            totals.add_transfers(moves, tiles_moved * cycles)
            totals.rounds = np.maximum(totals.rounds, moves)
            if not stream.is_activation:
                self._add_prefetching(totals, window, moves, cycles)
            elif stream.is_result:
                totals.last_output_cycles = cycles
            else:
                totals.first_input_cycles = totals.first_input_cycles + cycles
        return totals

    def _add_prefetching(self, totals: Totals, window: Window, moves: Count, cycles: Count) -> None:
        """Of a ring's tiles, each of which takes `cycles` to load."""
        tiles_in_ring = capacity_bytes(window.stream.memory, self._config) / window.size_bytes
        early_share = np.minimum(_SURELY_FREE_SHARE * tiles_in_ring, 1)
        queued = self._config.queues.weights / _LOADS_PER_TILE
        ahead = np.minimum(np.floor(RING_SHARE_AHEAD * tiles_in_ring), np.minimum(moves, queued))
        totals.first_input_cycles = totals.first_input_cycles + (1 - early_share) * cycles
        totals.first_weight_cycles = totals.first_weight_cycles + early_share * cycles
        later_tiles = np.maximum(ahead - early_share, 0)
        totals.later_weight_cycles = totals.later_weight_cycles + later_tiles * cycles


def banks_for_smallest_tile(option: Option) -> float:
    """With two slots for every operand, and infinite if that tile is impossible. The candidates of
    a grid include it, so in this many banks the option surely has a tiling."""
    sizes = {loop: choices[-1] for loop, choices in _candidates(option, split_sums=False).items()}
    if option.call_cycles(sizes) == np.inf or not _writes_solid_boxes(option, sizes):
        return math.inf
    footprint = Footprint(option.config)
    footprint.add_partial_sums(_accumulator_rows(option, sizes))
    for stream in option.streams:
        is_beside = option.is_loaded_beside(stream, frozenset())
        footprint.add_moved(Window(option, stream, sizes), slots=2, is_beside=is_beside)
    return float(footprint.banks())


def _accumulator_rows(option: Option, sizes: TileSizes) -> Count:
    """For the partial sums of one tile."""
    return option.blocks_in(
        {axis: sizes[v] for axis, v in option.fit.axes.items() if not v.reduces}
    )


def _writes_solid_boxes(option: Option, sizes: TileSizes) -> Count:
    """Where several loops make one index of the result, as `16*g + c`, a tile with more than one
    `g` needs all of `c`, and its tail cannot be cut off."""
    is_solid: Count = True
    for index in option.fit.schedule.block(option.fit.block).indices:
        terms = sorted(index.terms, key=lambda term: -term[1])
        loops = [atom for atom, _ in terms if isinstance(atom, Var) and atom in sizes]
        for outer, inner in itertools.combinations(loops, 2):
            is_whole = (sizes[inner] == inner.extent) & (outer.extent % sizes[outer] == 0)
            is_solid = is_solid & ((sizes[outer] == 1) | is_whole)
    return is_solid


def _candidates(option: Option, split_sums: bool) -> dict[Var, list[int]]:
    """The sizes to try for each loop, thinned until their combinations are few enough."""
    fused, choices = option.fit.fused, []
    for axis, loop in option.fit.axes.items():
        if loop in fused or (loop.reduces and not split_sums):
            choices.append([loop.extent])
        else:
            flexible = option.intrinsic.flexible.get(axis)
            takes_tails = flexible is not None and flexible.tails
            choices.append(tile_sizes(loop.extent, option.block_size(axis), takes_tails))
    while math.prod(map(len, choices)) > _MOST_CANDIDATES:
        longest = max(reversed(choices), key=len)
        longest[:] = [*longest[:-1:2], longest[-1]]
    return dict(zip(option.fit.axes.values(), choices, strict=True))


def _combinations(choices: dict[Var, list[int]]) -> dict[Var, Count]:
    """Each loop's size in every combination of them. The last loop's changes fastest."""
    picks = np.indices([len(sizes) for sizes in choices.values()])
    pairs = zip(choices.items(), picks, strict=True)
    return {loop: np.array(sizes)[pick.ravel()] for (loop, sizes), pick in pairs}
