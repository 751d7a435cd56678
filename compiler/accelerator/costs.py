"""Formulas for what a tile takes and costs. They rank choices; only the simulator counts cycles.

Everything works on NumPy arrays of candidates, so a search is a handful of array operations.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from tilewright.accel.codec import field_limit, instruction_bytes
from tilewright.accel.config import Config
from tilewright.accel.isa import Windowed
from tilewright.accel.memories import Memory, bank_bytes
from tilewright.accel.timing import (
    BURST_BEATS,
    COMPUTE_LATENCY,
    FETCH_AHEAD,
    OUTSTANDING_BURSTS,
    Count,
    ceil_div,
)
from tilewright.compiler.accelerator.codegen.allocation import aligned
from tilewright.compiler.accelerator.codegen.calls import Instructions
from tilewright.compiler.loops.expr import GLOBAL, Buffer, Load, variables
from tilewright.compiler.loops.index import Index, Var
from tilewright.compiler.tensorize.addresses import packed_layout
from tilewright.compiler.tensorize.intrinsic import IMMEDIATE
from tilewright.compiler.tensorize.search import Fit

Tiles = Mapping[Var, Count]
"""The tile size of each loop that the intrinsic absorbs."""


@dataclass(frozen=True, eq=False)
class Stream:
    """An operand that has to pass through a scratchpad."""

    name: str
    scope: str
    pattern: Load
    sources: tuple[Load, ...]
    """What the block accesses. Only a packed operand can have several, or none."""
    loops: frozenset[Var]
    packed: bool
    writes: bool
    whole: bool
    padded: bool

    @property
    def buffer(self) -> Buffer:
        return self.sources[0].buffer

    @property
    def route(self) -> tuple[str, str]:
        """The scopes that it is copied from and to."""
        return (self.scope, GLOBAL) if self.writes else (GLOBAL, self.scope)


def streams_of(fit: Fit) -> list[Stream]:
    found = []
    for tensor in fit.intrinsic.tensors:
        operand = fit.intrinsic.operand(tensor)
        if operand.scope == IMMEDIATE:
            continue
        pairs = [pair for pair in fit.values.pairs if pair.pattern.buffer is tensor]
        sources = tuple(pair.found for pair in pairs if isinstance(pair.found, Load))
        loops = frozenset().union(*map(variables, sources))
        writes = tensor is fit.intrinsic.description
        role = (operand.packed, writes, pairs[0].whole, bool(pairs[0].guards))
        found.append(Stream(tensor.name, operand.scope, pairs[0].pattern, sources, loops, *role))
    return found


def axis_extents(fit: Fit, tiles: Tiles) -> dict[str, Count]:
    return {
        a.name: tiles[fit.axes[a.name]] if a.name in fit.axes else 1 for a in fit.intrinsic.axes
    }


def call_cycles(fit: Fit, tiles: Tiles) -> Count:
    """The steps of one call, or infinity where the intrinsic cannot take the tile."""
    how, extents = fit.intrinsic.implementation, axis_extents(fit, tiles)
    assert isinstance(how, Instructions)
    cycles = how.cycles(extents, fit.operands) if how.cycles else block_count(fit, extents)
    allowed = how.fits(extents) if how.fits else True
    for axis in fit.intrinsic.axes:
        extent, flexible = extents[axis.name], axis.name in fit.intrinsic.flexible
        allowed = allowed & (extent <= axis.extent if flexible else extent == axis.extent)
    return np.where(allowed, cycles, np.inf)


def block_of(fit: Fit, axis: str) -> int:
    flexible = fit.intrinsic.flexible.get(axis)
    return (
        flexible.block if flexible else next(a.extent for a in fit.intrinsic.axes if a.name == axis)
    )


def block_count(fit: Fit, extents: Mapping[str, Count]) -> Count:
    count = 1
    for axis, extent in extents.items():
        count = count * ceil_div(extent, block_of(fit, axis))
    return count


def window_extents(stream: Stream, tiles: Tiles) -> list[Count]:
    """The box of an operand that one call touches."""
    if stream.whole:
        return list(stream.buffer.shape)
    indices, shape = stream.sources[0].indices, stream.buffer.shape
    spans = [_span(index, tiles) for index in indices]
    # A result's box is as large as its tile, even where the tile overhangs the tensor.
    return spans if stream.writes else list(map(np.minimum, spans, shape))


def is_addressable(stream: Stream, tiles: Tiles, is_resident: bool, config: Config) -> Count:
    """Whether an instruction's strides can reach across one call's box, padding included.

    Padding takes no room, so a box that fits can still reach too far: three taps that are 36 rows
    apart span 73 rows, even of an image that has 4.
    """
    if not stream.padded:
        return True
    held = stream.buffer.shape if is_resident else window_extents(stream, tiles)
    reach_bytes, stride_bytes = 0, stream.buffer.item_bytes
    for index, extent in zip(stream.sources[0].indices[::-1], held[::-1], strict=True):
        reach_bytes = reach_bytes + (_span(index, tiles) - 1) * stride_bytes
        stride_bytes = stride_bytes * extent
    return reach_bytes <= field_limit(Windowed, "ky_stride", config)


def _span(index: Index, tiles: Tiles) -> Count:
    span = 1
    for atom, factor in index.terms:
        low, high = atom.bounds
        span = span + abs(factor) * (
            tiles.get(atom, 1) - 1 if isinstance(atom, Var) else high - low
        )
    return span


class Move(NamedTuple):
    """One tile of one operand."""

    size_bytes: Count
    cycles: Count


def tile_move(fit: Fit, stream: Stream, tiles: Tiles, config: Config) -> Move:
    if stream.packed:
        elements = packed_layout(stream.pattern, fit.intrinsic, axis_extents(fit, tiles))[1]
        size = elements * stream.pattern.buffer.item_bytes
        return Move(size, _run_cycles(size, config))
    size = stream.buffer.item_bytes
    run: Count = size
    contiguous = True
    for extent, full in zip(
        window_extents(stream, tiles)[::-1], stream.buffer.shape[::-1], strict=True
    ):
        size, run = size * extent, np.where(contiguous, run * extent, run)
        contiguous = contiguous & (extent == full)
    return Move(aligned(size), size / run * _run_cycles(run, config))


def _run_cycles(run_bytes: Count, config: Config) -> Count:
    """Bus time for one contiguous run. Short bursts are bound by how many can be outstanding."""
    bus = config.dram.bytes_per_cycle
    beats = run_bytes / bus + (run_bytes % bus > 0)
    round_trip = config.dram.latency + np.minimum(beats, BURST_BEATS) + 4
    return np.maximum(beats, np.ceil(beats / BURST_BEATS) * round_trip / OUTSTANDING_BURSTS)


class Estimate(NamedTuple):
    cycles: Count
    bus_cycles: Count


class Work(NamedTuple):
    """The totals of a layer that runs as a pipeline of load, compute and store."""

    compute: Count
    calls: Count
    rounds: Count
    """Turns of the pipeline. Each may make several calls."""
    bus: Count
    transfers: Count
    first_inputs: Count
    first_weights: Count
    last_output: Count

    def estimate(self, config: Config, slack_cycles: float) -> Estimate:
        """`slack_cycles` is idle bus time in earlier layers, in which weights can be prefetched."""
        latency, instructions = config.dram.latency + 8, self.calls + self.transfers
        bus = self.bus + instructions * instruction_bytes(config) / config.dram.bytes_per_cycle
        compute = self.compute + self.calls * COMPUTE_LATENCY
        ends = (
            self.first_inputs + np.maximum(self.first_weights - slack_cycles, 0) + self.last_output
        )
        bounds = (
            compute + ends,
            bus - np.minimum(self.first_weights, slack_cycles) + compute / self.rounds / 2,
            (self.rounds * latency + bus + compute) / 2,  # two slots hide one round trip
            instructions * latency / FETCH_AHEAD,
        )
        # Bus time that this layer leaves idle is not free: the next layer can prefetch in it.
        return Estimate(reduce(np.maximum, bounds) + bus / 16, bus)


def banks_for(sizes: Iterable[Count], config: Config) -> Count:
    """Buffers that different engines write, or read, need activation banks of their own."""
    return sum(ceil_div(size, bank_bytes(config)) for size in sizes)


def is_activation(stream: Stream) -> bool:
    return stream.scope == Memory.ACTIVATION
