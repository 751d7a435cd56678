"""Running consecutive stages together, a band of rows at a time, so that the tensors between them
never leave the chip. Rows that two bands share are computed twice.

A tensor of any rank has rows: they lie along its `row_axis`. The axes before that one are taken an
element at a time, as samples are, and those after it are taken whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator.tiling.costs import Totals, cheapest, transfer_cycles
from tilewright.compiler.accelerator.tiling.footprint import Footprint, Window
from tilewright.compiler.accelerator.tiling.options import Option, TileSizes
from tilewright.compiler.accelerator.tiling.tilings import Bands, tile_sizes
from tilewright.compiler.loops.index import Var

_PREFETCHED_SHARE = 1 / 2
"""Of a chain's weights. Those of its later stages load while the first ones compute."""


class ChainLink(NamedTuple):
    """One stage of a chain."""

    options: tuple[Option, ...]
    carried: frozenset[str]
    """The name of the input that the stage before produces. The first stage has none."""


def row_axis(shape: Sequence[int]) -> int:
    """The first axis that is worth cutting, apart from the samples and the channels: 1 for an
    image or a batch of sequences, and 0 for a matrix."""
    return next((axis for axis in range(1, len(shape) - 1) if shape[axis] > 1), 0)


@dataclass(frozen=True)
class BandedStage:
    """A stage's part in one band. Each array has one element per band height."""

    options: list[Option]
    """Those that could run it. The first says what its operands take."""
    fastest: Count
    """The position among them of the one to use."""
    steps: Count
    windows: list[tuple[Window, Count]]
    """Each operand, with the cycles that moving it takes."""
    rows_read: Count | None
    """Of its carried input, or None if a band of it would not do."""
    carried: frozenset[str]


class BandGrid:
    """Every candidate for the height of a chain's bands."""

    def __init__(self, stages: Sequence[BandedStage], config: Config) -> None:
        self._stages, self._config = stages, config
        shape = _result_shape(stages[-1].options[0])
        self._height, samples = shape[row_axis(shape)], math.prod(shape[: row_axis(shape)])
        self._rows = band_heights(stages[-1].options)
        self._bands = samples * ceil_div(self._height, self._rows)
        self._full_bands = samples * self._height / self._rows

    def best(self, resident: Sequence[frozenset[str]], banks: int, count: int) -> list[Bands]:
        """The cheapest heights that fit in so many banks, best first. `resident` names, for each
        stage, the buffers that are on chip already."""
        totals, footprint = self._measure(resident)
        prefetch_cycles = float(np.max(totals.first_weight_cycles)) * _PREFETCHED_SHARE
        estimate = totals.estimate(self._config, prefetch_cycles)
        found = []
        for index in cheapest(np.where(footprint.banks() <= banks, estimate.cycles, np.inf), count):
            chosen = [stage.options[stage.fastest[index]] for stage in self._stages]
            bands = Bands(
                rows=int(self._rows[index]),
                height=self._height,
                intrinsics=tuple(option.intrinsic.name for option in chosen),
                fuses_loops=tuple(bool(option.fit.fused) for option in chosen),
                estimate=estimate.of_candidate(index),
            )
            found.append(bands)
        return found

    def _measure(self, resident: Sequence[frozenset[str]]) -> tuple[Totals, Footprint]:
        stages, bands, full_bands = self._stages, self._bands, self._full_bands
        steps = sum(stage.steps * full_bands for stage in reversed(stages))
        latency_cycles = bands * sum(stage.options[0].latency_cycles for stage in stages)
        totals = Totals(
            compute_cycles=steps + latency_cycles, calls=bands * len(stages), rounds=bands
        )
        footprint = Footprint(self._config)
        for stage, on_chip in zip(stages[::-1], resident[::-1], strict=True):
            for window, cycles in stage.windows:
                stream = window.stream
                if not stream.is_activation:
                    # All stay in their ring throughout, which is sure to hold only half its size.
                    footprint.add_moved(window, slots=2)
                    totals.add_transfers(1, cycles)
                    totals.first_weight_cycles = totals.first_weight_cycles + cycles
                elif stream.is_among(stage.carried):
                    footprint.add_carried(window)
                elif stream.is_among(on_chip):
                    footprint.add_resident(window)
                elif not stream.is_result:
                    is_beside = stage.options[0].is_loaded_beside(stream, on_chip | stage.carried)
                    footprint.add_moved(window, slots=2, is_beside=is_beside)
                    totals.add_transfers(bands, cycles * full_bands)
                    totals.first_input_cycles = totals.first_input_cycles + cycles
                elif stage is stages[-1]:
                    footprint.add_moved(window, slots=2)
                    totals.add_transfers(bands, cycles * full_bands)
                    totals.last_output_cycles = cycles
        return totals, footprint


def band_heights(last_options: Sequence[Option]) -> Count:
    """The candidates, as rows of the last stage's result."""
    shape = _result_shape(last_options[0])
    return np.array(tile_sizes(shape[row_axis(shape)]))


def banded_stage(link: ChainLink, rows: Count) -> BandedStage | None:
    """A stage that computes so many rows at a time, if it can. It reads more than it writes where
    windows overlap: 4 rows of a 3x3 convolution need 6 of the stage before."""
    options = _options_for_bands(link.options)
    if not options:
        return None
    option, sizes = options[0], _band_sizes(options[0], rows)
    steps = np.array([o.candidates_cycles(_band_sizes(o, rows), len(rows)) for o in options])
    # Weights are loaded once for all bands, so their window is the whole of them.
    windows = [
        Window(option, stream, sizes if stream.is_activation else option.whole_loops)
        for stream in option.streams
    ]
    carried = [window for window in windows if window.stream.is_among(link.carried)]
    rows_read = None
    if len(carried) == 1 and _moves_by_rows(carried[0], _row_loop(option)):
        rows_read = carried[0].extents[row_axis(carried[0].stream.buffer.shape)]
    return BandedStage(
        options=options,
        fastest=steps.argmin(axis=0),
        steps=steps.min(axis=0),
        windows=[(window, transfer_cycles(window, option.config)) for window in windows],
        rows_read=rows_read,
        carried=link.carried,
    )


def _moves_by_rows(window: Window, loop: Var | None) -> bool:
    """Whether a band of its reader needs only a band of the tensor, from one sample."""
    axis = row_axis(window.stream.buffer.shape)
    is_one_sample = all(np.all(extent == 1) for extent in window.extents[:axis])
    return is_one_sample and loop in window.stream.sources[0].indices[axis].variables


def _options_for_bands(options: Sequence[Option]) -> list[Option]:
    """The first that can do a band in one call, and any whose weights take no more room."""
    able = [option for option in options if _row_loop(option)]
    if len(able) < 2:
        return able
    return [option for option in able if _packed_bytes(option) <= _packed_bytes(able[0])]


def _packed_bytes(option: Option) -> int:
    packed = (stream for stream in option.streams if stream.is_packed)
    return sum(Window(option, stream, option.whole_loops).size_bytes for stream in packed)


def _result_shape(option: Option) -> tuple[int, ...]:
    return option.streams[-1].buffer.shape


def _result_loops(option: Option) -> list[Var | None]:
    return [index.as_var() for index in option.streams[-1].sources[0].indices]


def _row_loop(option: Option) -> Var | None:
    """The loop over rows, if one call can do all the rest of a sample."""
    loops, axis = _result_loops(option), row_axis(_result_shape(option))
    if not loops or loops[axis] not in option.fit.axes.values():
        return None
    over_samples = loops[:axis]
    is_one_call = all(loop.extent == 1 or loop in over_samples for loop in option.fit.outer)
    return loops[axis] if is_one_call else None


def _band_sizes(option: Option, rows: Count) -> TileSizes:
    loops, axis = _result_loops(option), row_axis(_result_shape(option))
    sizes = {}
    for loop in option.fit.axes.values():
        fixed_size = 1 if loop in loops[:axis] else loop.extent
        sizes[loop] = rows if loop is loops[axis] else fixed_size
    return sizes
