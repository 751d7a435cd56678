"""Choosing tile sizes and a loop order for one block, for any intrinsic and any `Config`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory, capacity_bytes, row_count
from tilewright.accel.timing import COMPUTE_LATENCY, Count, ceil_div
from tilewright.compiler.accelerator import costs
from tilewright.compiler.accelerator.costs import Estimate, Work
from tilewright.compiler.loops.expr import Load
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.printer import expr_text
from tilewright.compiler.tensorize.search import Fit

_MOST_CANDIDATES = 3000
_GRIDS_KEPT = 128
_PREFETCH_SHARE = 1 / 4


@dataclass(frozen=True)
class Tiling:
    sizes: Mapping[str, int]
    """By axis of the intrinsic."""
    weights_outermost: bool
    """Whether the loops over weight tiles are outside the others, so that each loads once."""


class Choice(NamedTuple):
    fit: Fit
    tiling: Tiling
    estimate: Estimate


class Room(NamedTuple):
    """What a layer has to work with."""

    resident: frozenset[str]
    """The buffers, by name, that stay in the activation scratchpad and need no transfers."""
    banks: int
    """Activation banks that are free for its tiles."""
    slack_cycles: float


def loop_order(fit: Fit, streams: list[costs.Stream], weights_outermost: bool) -> list[Var]:
    """The order of the loops over tiles. Reductions are innermost, so one tile of partial sums
    is live at a time."""
    packed = [s.loops for s in streams if s.packed and weights_outermost]
    early = frozenset().union(*packed)
    return sorted(fit.schedule.own_loops(fit.block), key=lambda v: (v.reduces, v not in early))


_Ranked = list[tuple[Tiling, Estimate]]


class Searches:
    """What has been worked out for one `Config`, by workload, since models repeat their layers."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._ranked: dict[tuple[str, Room, int], _Ranked] = {}
        self._grids: dict[tuple[str, bool], _Grid] = {}

    def ranked(self, tiler: Tiler, room: Room, count: int) -> _Ranked:
        key = tiler.workload, room, count
        if key not in self._ranked:
            whole = self._grid(tiler, split_sums=False)
            found = whole.best(room, count)
            splittable = any(loop.reduces for loop in tiler.fit.axes.values())
            if splittable and (count > 1 or not found or whole.is_wasteful(found[0][1], room)):
                found += self._grid(tiler, split_sums=True).best(room, count)
            self._ranked[key] = sorted(found, key=lambda ranked: ranked[1].cycles)[:count]
        return self._ranked[key]

    def _grid(self, tiler: Tiler, split_sums: bool) -> _Grid:
        key = tiler.workload, split_sums
        self._grids[key] = self._grids.pop(key) if key in self._grids else _Grid(tiler, split_sums)
        if len(self._grids) > _GRIDS_KEPT:
            del self._grids[next(iter(self._grids))]
        return self._grids[key]


class Tiler:
    """The tilings of one fit."""

    def __init__(self, fit: Fit, searches: Searches) -> None:
        self.fit, self.config, self._searches = fit, searches.config, searches
        self.streams = costs.streams_of(fit)

    @property
    def outer_calls(self) -> int:
        """The calls that it needs even with no limit on a tile's size."""
        return math.prod(loop.extent for loop in self.fit.outer)

    @property
    def packs_activations(self) -> bool:
        """Whether the host has to rearrange an operand before the accelerator can start."""
        packed = (stream for stream in self.streams if stream.packed)
        return any(source.buffer.data is None for stream in packed for source in stream.sources)

    @cached_property
    def untiled_cycles(self) -> float:
        """Its arithmetic in the largest calls that the intrinsic takes, whatever memory allows."""
        most = {axis.name: axis.extent for axis in self.fit.intrinsic.axes}
        tiles = {loop: min(loop.extent, most[axis]) for axis, loop in self.fit.axes.items()}
        calls = self.outer_calls * math.prod(loop.extent / size for loop, size in tiles.items())
        return float(calls * (costs.call_cycles(self.fit, tiles) + COMPUTE_LATENCY))

    @cached_property
    def workload(self) -> str:
        """Everything that its costs depend on. Layers of one shape share it."""
        fit = self.fit
        loops = [f"{v}<{v.extent}" for v in (*fit.outer, *fit.axes.values())]
        operands = [
            f"{_describe(source)}={expr_text(source)}" for s in self.streams for source in s.sources
        ]
        return " ".join([fit.intrinsic.name, ",".join(fit.axes), *loops, *operands])

    def choices(self, room: Room, count: int = 1) -> list[Choice]:
        """The cheapest tilings that fit, best first."""
        return [Choice(self.fit, *ranked) for ranked in self._searches.ranked(self, room, count)]


def _describe(source: Load) -> str:
    return f"{source.dtype}{list(source.buffer.shape)}"


class _Grid:
    """A flat array of candidates for each loop, and what each candidate costs."""

    def __init__(self, tiler: Tiler, split_sums: bool) -> None:
        self.fit, self.config, self.streams = fit, config, streams = (
            tiler.fit,
            tiler.config,
            tiler.streams,
        )
        mesh = np.meshgrid(*_candidates(fit, split_sums), np.zeros(1), indexing="ij")
        self.tiles = {v: grid.ravel() for v, grid in zip(fit.axes.values(), mesh, strict=False)}
        ones = np.ones(mesh[0].size)
        self.trips = {v: ceil_div(v.extent, tile) * ones for v, tile in self.tiles.items()}
        self.trips |= {loop: loop.extent * ones for loop in fit.outer}
        # A last tile that is short costs less, so arithmetic and activations count part-tiles.
        self.shares = dict(self.trips)
        for axis, loop in fit.axes.items():
            block = costs.block_of(fit, axis)
            self.shares[loop] = ceil_div(loop.extent, block) / ceil_div(self.tiles[loop], block)
        self.calls = math.prod(self.trips.values(), start=ones)
        self.compute = costs.call_cycles(fit, self.tiles) * math.prod(self.shares.values()) * ones
        self.moves = {s: costs.tile_move(fit, s, self.tiles, config) for s in streams}
        self.addressable = {
            (stream, is_resident): costs.is_addressable(stream, self.tiles, is_resident, config)
            for stream in streams
            for is_resident in (False, True)
        }

        reducing = math.prod((trips for v, trips in self.trips.items() if v.reduces), start=ones)
        results = {a: self.tiles[loop] for a, loop in fit.axes.items() if not loop.reduces}
        sums_fit = costs.block_count(fit, results) <= row_count(Memory.ACCUMULATOR, config)
        self.feasible = (reducing == 1) | sums_fit

        orders = {
            tuple(loop_order(fit, streams, outermost)): outermost for outermost in (True, False)
        }
        self.loads = {
            outermost: {stream: self._loads(stream, order) for stream in streams}
            for order, outermost in orders.items()
        }

    def _loads(self, stream: costs.Stream, order: tuple[Var, ...]) -> tuple[Count, Count]:
        """How often an operand moves, and how many full tiles that comes to. It is refilled in
        the innermost loop that changes it."""
        count = volume = trips = share = np.ones_like(self.calls)
        for loop in order:
            partial = loop in stream.loops and not stream.packed
            trips = trips * self.trips[loop]
            share = share * (self.shares if partial else self.trips)[loop]
            if loop in stream.loops:
                changes = self.trips[loop] > 1
                count, volume = np.where(changes, trips, count), np.where(changes, share, volume)
        return count, volume

    def best(self, room: Room, count: int) -> _Ranked:
        found: _Ranked = []
        for outermost in self.loads:
            cycles, bus = self._estimate(outermost, room)
            for index in (
                np.argsort(cycles, kind="stable")[:count] if count > 1 else [cycles.argmin()]
            ):
                if np.isfinite(cycles[index]):
                    sizes = {a: int(self.tiles[loop][index]) for a, loop in self.fit.axes.items()}
                    estimate = Estimate(float(cycles[index]), float(bus[index]))
                    found.append((Tiling(sizes, outermost), estimate))
        return sorted(found, key=lambda ranked: ranked[1].cycles)

    def is_wasteful(self, estimate: Estimate, room: Room) -> bool:
        """Whether it costs much more than its arithmetic, and than moving each byte once."""
        once = sum(
            source.buffer.size_bytes
            for stream in self.streams
            for source in stream.sources
            if source.buffer.name not in room.resident
        )
        floor = max(self.compute.min(), once / self.config.dram.bytes_per_cycle)
        return bool(estimate.cycles > 1.2 * floor + 500)

    def _estimate(self, outermost: bool, room: Room) -> Estimate:
        zeros = np.zeros_like(self.calls)
        feasible, bus, transfers, rounds = self.feasible, zeros, zeros, 1
        held = dict.fromkeys(("loaded", "stored"), zeros)
        ends = dict.fromkeys(("loaded", "stored", "packed"), zeros)
        for stream, (count, volume) in self.loads[outermost].items():
            is_resident = not stream.packed and stream.buffer.name in room.resident
            feasible = feasible & self.addressable[stream, is_resident]
            if is_resident:
                continue
            size, cycles = self.moves[stream]
            bus, transfers = bus + volume * cycles, transfers + count
            size, rounds = size * np.where(count > 1, 2, 1), np.maximum(rounds, count)
            role = "stored" if stream.writes else "loaded"
            if costs.is_activation(stream):
                held[role] = held[role] + size
            else:
                role = "packed"
                capacity = capacity_bytes(Memory(stream.scope), self.config)
                feasible = feasible & (size <= capacity)
                # The ring still holds the last layer's tiles, so only part of it can fill early.
                late = np.maximum(1 - _PREFETCH_SHARE * capacity / self.moves[stream].size_bytes, 0)
                ends["loaded"] = ends["loaded"] + late * cycles
                cycles = (1 - late) * cycles
            ends[role] = ends[role] + cycles
        feasible = feasible & (costs.banks_for(held.values(), self.config) <= room.banks)
        work = Work(
            self.compute, self.calls, rounds, bus, transfers,
            ends["loaded"], ends["packed"], ends["stored"],
        )  # fmt: skip
        cycles, bus = work.estimate(self.config, room.slack_cycles)
        return Estimate(np.where(feasible, cycles, np.inf), bus)


def _candidates(fit: Fit, split_sums: bool) -> list[list[int]]:
    fused = fit.fused
    lists = [
        [loop.extent]
        if loop in fused or (loop.reduces and not split_sums)
        else tile_sizes(loop.extent, costs.block_of(fit, axis), _takes_tails(fit, axis))
        for axis, loop in fit.axes.items()
    ]
    while math.prod(map(len, lists)) > _MOST_CANDIDATES:
        longest = max(reversed(lists), key=len)
        longest[:] = [*longest[:-1:2], longest[-1]]
    return lists


def _takes_tails(fit: Fit, axis: str) -> bool:
    return axis in fit.intrinsic.flexible and fit.intrinsic.flexible[axis].tails


def tile_sizes(extent: int, block: int = 1, tails: bool = True) -> list[int]:
    """Even cuts of a loop into more and more tiles, down to a single block."""
    if not tails:
        return [size for size in range(extent, 0, -1) if extent % size == 0]
    blocks, sizes, cuts = ceil_div(extent, block), {min(block, extent)}, 1
    while cuts < blocks:
        sizes.add(min(ceil_div(blocks, cuts) * block, extent))
        cuts += 1 + cuts // 8
    return sorted(sizes, reverse=True)
