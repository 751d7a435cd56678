"""The two ways for the array's window to cross an image: `depthwise` slides it along each line of
results, and `scan` reads the input once, line by line.

Each takes one pass, whose taps all fit the window. The call's axis `along` is the instruction's x.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.isa import Depthwise, Instruction, Result, Scan
from tilewright.accel.timing import COMPUTE_LATENCY, LINE_COLUMNS, Count, Pace, ceil_div
from tilewright.accel.units.line_buffers import LEAST_COLUMNS
from tilewright.accel.units.systolic import depthwise_steps
from tilewright.compiler.accelerator.codegen.calls import Extents, PlacedCall
from tilewright.tensorize_intrins.accelerator.common import (
    scalar_fields,
    weight_fields,
    window_fields,
)
from tilewright.tensorize_intrins.accelerator.epilogues import NO_EPILOGUE, Epilogue

Steps = Mapping[str, int]
"""Of the input, for each axis."""

_LEAST_BLOCKS_IN_A_PHASE = 2 * COMPUTE_LATENCY
"""Sharing taps saves about a step for each, and an instruction has to be fetched and drained."""


@dataclass(frozen=True)
class Crossing:
    config: Config
    along: str
    result: Result
    epilogue: Epilogue

    @property
    def across(self) -> str:
        return "y" if self.along == "x" else "x"

    def result_blocks(self, tile: Extents) -> Count:
        return tile["y"] * tile["x"] * ceil_div(tile["c"], self.config.gemm.block_out)

    def _fields(self, part: PlacedCall) -> dict[str, Any]:
        fields = window_fields(part, self.result, transposed=self.along == "y")
        fields |= weight_fields(part, self.config) | scalar_fields(part)
        return fields | self.epilogue.fields(part)

    def _with_own_sums(self, parts: Iterator[PlacedCall]) -> Iterator[PlacedCall]:
        """Each part's partial sums follow those of the part before it."""
        taken = 0
        for part in parts:
            yield replace(part, accumulator=part.accumulator + taken)
            if not (part.first and part.last):
                taken += self.result_blocks(part.extents)

    def longest_line(self, tile: Extents, steps: Steps) -> Count:
        """In results, beyond which it gains nothing from a longer one."""
        return tile[self.along]

    def cycles(self, tile: Extents, steps: Steps, result: Result) -> Count:
        raise NotImplementedError

    def emit(self, call: PlacedCall) -> Iterator[Instruction]:
        raise NotImplementedError

    def _more_instructions(self, count: Count, result: Result) -> Count:
        """What it costs that a call is not one instruction."""
        ending = self.epilogue if result == self.result else NO_EPILOGUE
        return (count - 1) * ending.latency_cycles(self.config)


class Slide(Crossing):
    def cycles(self, tile: Extents, steps: Steps, result: Result) -> Count:
        tall, wide = tile[f"k{self.across}"], tile[f"k{self.along}"]
        phases = self._phases(tile, steps)
        advance = np.where(phases > 1, 1, _advance(steps, self.along, wide))
        lines, length = tile[self.across] * phases, ceil_div(tile[self.along], phases)
        taps = tall * wide, tall * advance
        if self.config.gemm.is_systolic:
            block_steps = timing.sliding_steps(self.config, result, lines, length, 1, *taps)
            sliding = depthwise_steps(self.config, tile["c"], block_steps)
        else:
            sliding = timing.sliding_steps(self.config, result, lines, length, tile["c"], *taps)
        return sliding + self._more_instructions(phases, result)

    def emit(self, call: PlacedCall) -> Iterator[Instruction]:
        phases = int(self._phases(call.extents, call.operands["input"].steps))
        for part in self._with_own_sums(_in_phases(call, self.along, phases)):
            taps = part.extents[f"k{self.along}"]
            advance = _advance(part.operands["input"].steps, self.along, taps)
            yield Depthwise(advance=int(advance), **self._fields(part))

    def _phases(self, tile: Extents, steps: Steps) -> Count:
        """It may not depend on the taps, since all the passes of a sum must agree."""
        phases = _phases(steps, self.along)
        if phases == 1:
            return 1
        pays = self.result_blocks(tile) >= phases * _LEAST_BLOCKS_IN_A_PHASE
        return np.where(pays & (tile[self.along] > phases), phases, 1)


class Scanning(Crossing):
    def _can_cross(self, tile: Extents, steps: Steps) -> Count:
        """Whether the kernel fits the buffers, and its windows' taps line up."""
        is_able = tile[f"k{self.across}"] <= timing.scanned_lines(self.config)
        is_able = is_able & (tile[f"k{self.along}"] >= LEAST_COLUMNS)
        for axis in "yx":
            is_able = is_able & ((tile[axis] == 1) | (_stride(steps, axis) <= LINE_COLUMNS))
        return is_able & self.config.has_line_buffers

    def longest_line(self, tile: Extents, steps: Steps) -> Count:
        return _strip_width(self._pace(tile, steps, self.along)) * _phases(steps, self.along)

    def cycles(self, tile: Extents, steps: Steps, result: Result) -> Count:
        """As if it read all the padding. They are infinite where it cannot cross."""
        down, across = (self._pace(tile, steps, axis) for axis in (self.across, self.along))
        strips = ceil_div(across.results, _strip_width(across))
        across = across._replace(results=across.results / strips)
        count = strips * _phases(steps, "y") * _phases(steps, "x")
        scanning = timing.scan_steps(self.config, result, down, across, tile["c"])
        cycles = count * scanning + self._more_instructions(count, result)
        return np.where(self._can_cross(tile, steps), cycles, np.inf)

    def emit(self, call: PlacedCall) -> Iterator[Instruction]:
        for part in self._with_own_sums(self._parts(call)):
            fields, steps = self._fields(part), part.operands["input"].steps
            top, first_height = _without_padding(fields, "top", "ky_stride", "kernel_height", 1)
            least = LEAST_COLUMNS if fields["width"] == 1 else 1
            left, first_width = _without_padding(fields, "left", "kx_stride", "kernel_width", least)
            fields |= {"top": top, "left": left}
            yield Scan(
                advance=_stride(steps, self.along),
                y_advance=_stride(steps, self.across),
                first_height=first_height,
                first_width=first_width,
                **fields,
            )

    def _parts(self, call: PlacedCall) -> Iterator[PlacedCall]:
        steps = call.operands["input"].steps
        for lines in _in_phases(call, self.across, _phases(steps, self.across)):
            for phase in _in_phases(lines, self.along, _phases(steps, self.along)):
                pace = self._pace(phase.extents, phase.operands["input"].steps, self.along)
                width = int(ceil_div(pace.results, ceil_div(pace.results, _strip_width(pace))))
                edges = [*range(0, pace.results, width), pace.results]
                yield from (phase.narrowed(self.along, *ends) for ends in itertools.pairwise(edges))

    def _pace(self, tile: Extents, steps: Steps, axis: str) -> Pace:
        """Of one phase."""
        phases = _phases(steps, axis)
        results = np.maximum(tile[axis] / phases, 1) if phases > 1 else tile[axis]
        return Pace(results, tile[f"k{axis}"], _stride(steps, axis))


def _strip_width(pace: Pace) -> Count:
    """The results of a line that fills a buffer."""
    return np.maximum((LINE_COLUMNS - pace.first) // pace.advance + 1, 1)


def _without_padding(
    fields: Mapping[str, Any], padding: str, stride: str, taps: str, least_taps: int
) -> tuple[int, int]:
    """Along one side: the padding that is left once the first window skips what it can of it, and
    the taps that it still reads."""
    skipped = min(fields[padding] // max(fields[stride], 1), fields[taps] - least_taps)
    return fields[padding] - skipped * fields[stride], fields[taps] - skipped


def _phases(steps: Steps, axis: str) -> int:
    """With dilation, it is every n-th result that shares taps, so each such set slides alone."""
    result_step, tap_step = steps.get(axis, 0), steps.get(f"k{axis}", 0)
    is_dilated = 0 < result_step < tap_step and not tap_step % result_step
    return tap_step // result_step if is_dilated else 1


def _in_phases(call: PlacedCall, axis: str, phases: int) -> Iterator[PlacedCall]:
    count = call.extents[axis]
    return (call.narrowed(axis, phase, count, phases) for phase in range(min(phases, count)))


def _stride(steps: Steps, axis: str) -> int:
    """By how many taps the windows of one phase follow each other. It is more than any kernel has
    if their taps do not line up."""
    result_step, tap_step = steps.get(axis, 0) * _phases(steps, axis), steps.get(f"k{axis}", 0)
    if result_step and tap_step and not result_step % tap_step:
        return result_step // tap_step
    return LINE_COLUMNS + 1


def _advance(steps: Steps, axis: str, taps: Count) -> Count:
    """How many of its columns are new when the window moves to the very next result."""
    return taps if _phases(steps, axis) > 1 else np.minimum(_stride(steps, axis), taps)
