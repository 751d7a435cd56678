"""Running consecutive layers together, a band of rows at a time, so that the tensors between them
never leave the chip. Rows that two bands share are computed twice."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory, capacity_bytes
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator import costs
from tilewright.compiler.accelerator.costs import Estimate, Work
from tilewright.compiler.accelerator.tiling import Tiler, tile_sizes
from tilewright.compiler.loops.index import Var
from tilewright.compiler.tensorize.search import Fit


class Stage(NamedTuple):
    """One layer of a chain. Buffers go by the names that the layer's own kernel gives them."""

    tilers: Sequence[Tiler]
    carried: Collection[str]
    """Inputs that the stage before produces."""
    resident: Collection[str]


class Bands(NamedTuple):
    rows: int
    fits: tuple[Fit, ...]
    estimate: Estimate


def row_loop(fit: Fit) -> Var | None:
    """The loop over an image's rows, if one call can do all the rest of a sample."""
    indices = fit.schedule.block(fit.block).indices
    loop = indices[1].as_var() if len(indices) == 4 else None
    if loop is None or loop not in fit.axes.values():
        return None
    return loop if all(v.extent == 1 or v is indices[0].as_var() for v in fit.outer) else None


def best_bands(stages: Sequence[Stage], banks: int, config: Config, count: int) -> list[Bands]:
    """The cheapest band heights that fit, best first."""
    samples, height, *_ = stages[-1].tilers[0].streams[-1].buffer.shape
    band_rows = rows = np.array(tile_sizes(height))
    rounds, share = samples * ceil_div(height, rows), samples * height / rows
    compute = bus = transfers = first_inputs = first_weights = last_output = 0.0 * rows
    held: dict[str, Count] = dict.fromkeys(("loaded", "stored", "carried"), 0)
    packed: dict[str, int] = {}
    options, feasible = [], True
    for stage in reversed(stages):
        tiler = next((tiler for tiler in stage.tilers if row_loop(tiler.fit)), None)
        if tiler is None:
            return []
        rivals = [t.fit for t in stage.tilers if _is_rival(t, tiler, config)]
        cycles = np.array([costs.call_cycles(fit, _band_tiles(fit, rows)) for fit in rivals])
        options.append((rivals, cycles.argmin(axis=0)))
        compute = compute + cycles.min(axis=0) * share
        tiles, loop = _band_tiles(tiler.fit, rows), row_loop(tiler.fit)
        for stream in tiler.streams:
            size, cycles = costs.tile_move(tiler.fit, stream, tiles, config)
            is_resident = not stream.packed and stream.buffer.name in stage.resident
            feasible = feasible & costs.is_addressable(stream, tiles, is_resident, config)
            if not costs.is_activation(stream):
                packed[stream.scope] = packed.get(stream.scope, 0) + int(np.max(size))
                bus, first_weights, transfers = bus + cycles, first_weights + cycles, transfers + 1
            elif stream.buffer.name in stage.carried:
                if loop not in stream.sources[0].indices[1].variables:
                    return []
                rows = costs.window_extents(stream, tiles)[1]
                held["carried"] = held["carried"] + size
            elif is_resident:
                continue
            elif not stream.writes:
                held["loaded"], first_inputs = held["loaded"] + 2 * size, first_inputs + cycles
                bus, transfers = bus + cycles * share, transfers + rounds
            elif stage is stages[-1]:
                held["stored"], last_output = 2 * size, cycles
                bus, transfers = bus + cycles * share, transfers + rounds
    # All the weights are live at once, and a ring is sure to hold them only up to half its size.
    if any(2 * size > capacity_bytes(Memory(scope), config) for scope, size in packed.items()):
        return []
    calls = rounds * len(stages)
    work = Work(compute, calls, rounds, bus, transfers, first_inputs, first_weights, last_output)
    cycles, bus = work.estimate(config, float(np.max(first_weights)) / 2)
    feasible = feasible & (costs.banks_for(held.values(), config) <= banks)
    cycles = np.where(feasible, cycles, np.inf)
    return [
        Bands(
            int(band_rows[best]),
            tuple(rivals[chosen[best]] for rivals, chosen in reversed(options)),
            Estimate(float(cycles[best]), float(bus[best])),
        )
        for best in np.argsort(cycles, kind="stable")[:count]
        if np.isfinite(cycles[best])
    ]


def _is_rival(other: Tiler, tiler: Tiler, config: Config) -> bool:
    """Whether another fit can stand in for this one, since its weights take no more room."""

    def packed_bytes(t: Tiler) -> Count:
        tiles = {loop: loop.extent for loop in t.fit.axes.values()}
        return sum(
            costs.tile_move(t.fit, s, tiles, config).size_bytes for s in t.streams if s.packed
        )

    return row_loop(other.fit) is not None and bool(packed_bytes(other) <= packed_bytes(tiler))


def _band_tiles(fit: Fit, rows: Count) -> costs.Tiles:
    banded, batch = row_loop(fit), fit.schedule.block(fit.block).indices[0].as_var()
    return {
        loop: rows if loop is banded else np.full_like(rows, 1 if loop is batch else loop.extent)
        for loop in fit.axes.values()
    }
