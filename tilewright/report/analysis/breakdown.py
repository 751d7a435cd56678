"""Each layer's window of time, split by what the units on chip did in it.

Where engines overlap, a cycle counts once, for the first of them that is busy. Times here are the
ends of cycles: an instruction covers `start - 1` to `retire`.
"""

import bisect
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.dram_timing import latency_cycles, peak_bytes_per_cycle
from tilewright.accel.machine import Machine, machine_of
from tilewright.accel.timing import BUS_PRIORITY, WORD_BYTES, fetch_bursts
from tilewright.accel.trace import FETCH, FETCH_NAME, Trace
from tilewright.accel.units.base import Work
from tilewright.compiler.program import Segment
from tilewright.report.model import Breakdown

Floats = NDArray[np.float64]

_WAITS = {
    FETCH_NAME: "waiting_for_instructions",
    "load": "waiting_for_activations",
    "weights": "waiting_for_weights",
    "store": "waiting_for_stores",
}
"""By the cause of a stall. While a wait for any other engine lasts, that engine's work counts."""


class _Stretch(NamedTuple):
    """Time that counts for one instruction."""

    begin: int
    end: int
    position: int


class Window(NamedTuple):
    breakdown: Breakdown
    waits_on_busy_bus: int
    """Cycles of waiting in which the bus moved data. In the others it awaited an answer."""


def split_windows(
    segment: Segment,
    trace: Trace,
    work: Mapping[int, Work],
    bus: Mapping[int, tuple[int, int]],
    config: Config,
) -> list[Window]:
    """A layer's window runs from the previous layer's last retirement to its own."""
    last = np.maximum.reduceat(trace.retire, [positions.start for _, positions in segment.layers])
    edges = np.maximum.accumulate(np.append(0, last))
    machine = machine_of(config)
    parts = _parts(machine)
    times, spans = _spans(segment, trace, work, machine)
    in_windows = np.diff(_accumulated(edges, times, spans), axis=0)

    waited = spans[:, [parts.index(part) for part in _WAITS.values()]].sum(axis=1)
    moved = np.diff(_beats_until(times, segment, trace, bus, config))
    busy = np.diff(_accumulated(edges, times, np.minimum(waited, moved)[:, None])[:, 0])
    windows = []
    for cycles, on_busy_bus in zip(_whole_cycles(in_windows, np.diff(edges)), busy, strict=True):
        whole = dict(zip(parts, cycles, strict=True))
        waiting = sum(whole[part] for part in _WAITS.values())
        windows.append(Window(Breakdown(**whole), min(round(on_busy_bus), waiting)))
    return windows


@lru_cache(maxsize=64)
def _parts(machine: Machine) -> tuple[str, ...]:
    """The waits come last, since the last part takes whatever rounding leaves."""
    of_units = (unit.category for unit in machine.plug_ins)
    parts = dict.fromkeys([*Breakdown.model_fields, *of_units])
    return tuple(sorted(parts, key=lambda part: part in _WAITS.values()))


def _spans(
    segment: Segment, trace: Trace, work: Mapping[int, Work], machine: Machine
) -> tuple[Floats, Floats]:
    """The run as consecutive spans: their edges, and [span, part] in cycles. Each stretch of work
    gives a span for each cause of a stall, in the order that an engine sits through them, and then
    its own."""
    stretches = np.array(_stretches(segment, trace, work, machine), np.int64).reshape(-1, 3)
    begin, end, positions = stretches.T
    stalls = np.roll(trace.stalls[positions], -FETCH, axis=1)
    idle_since = trace.start[positions] - 1 - stalls.sum(axis=1)
    previous = np.append(-1, end)[:-1]
    waited = np.clip(idle_since[:, None] + stalls.cumsum(axis=1), previous[:, None], begin[:, None])
    times = np.concatenate([[-1.0], np.column_stack([waited, end]).ravel(), [trace.total_cycles]])
    lengths = np.diff(times)

    parts, causes = _parts(machine), (FETCH_NAME, *machine.engines)
    spans, period = np.zeros((len(lengths), len(parts))), len(causes) + 1
    for index, cause in enumerate(causes):
        spans[index:-1:period, parts.index(_WAITS.get(cause, "pipeline"))] = lengths[
            index:-1:period
        ]
    running = slice(period - 1, -1, period)
    shown = (end - begin) / (trace.retire - trace.start + 1)[positions]
    spans[running] = _steps(segment, work, machine)[positions] * shown[:, None]
    spans[running, parts.index("pipeline")] = lengths[running] - spans[running].sum(axis=1)
    spans[-1, parts.index("waiting_for_stores")] = lengths[-1]
    return times, spans


def _stretches(
    segment: Segment, trace: Trace, work: Mapping[int, Work], machine: Machine
) -> list[_Stretch]:
    """When some unit is at work, in order and without overlaps."""
    begins, ends = (trace.start - 1).tolist(), trace.retire.tolist()
    taken: list[_Stretch] = []
    for engine in machine.on_chip_engines:
        own = [p for p in work if machine.unit_of[type(segment.instructions[p])].engine == engine]
        added = [_Stretch(begins[p], ends[p], p) for p in own if begins[p] < ends[p]]
        if taken:
            added = [free for stretch in added for free in _uncovered(stretch, taken)]
        taken = sorted(taken + added)
    return taken


def _uncovered(stretch: _Stretch, taken: list[_Stretch]) -> Iterator[_Stretch]:
    begin, end, position = stretch
    index = bisect.bisect_right(taken, begin, key=lambda other: other.end)
    while index < len(taken) and taken[index].begin < end:
        if begin < taken[index].begin:
            yield _Stretch(begin, taken[index].begin, position)
        begin, index = taken[index].end, index + 1
    if begin < end:
        yield _Stretch(begin, end, position)


def issued_macs(work: Iterable[Work], model_macs: int) -> int:
    """With what is computed twice, or on padded operands, which is not among the model's MACs."""
    return max(sum(done.macs + done.skipped_macs for done in work), model_macs, 1)


def _steps(segment: Segment, work: Mapping[int, Work], machine: Machine) -> Floats:
    """[instruction, part]: the cycles that are not the filling of a pipeline."""
    column = {part: index for index, part in enumerate(_parts(machine))}
    steps = np.zeros((len(segment.instructions), len(column)))
    for layer, positions in segment.layers:
        own = {position: work[position] for position in positions if position in work}
        issued = issued_macs(own.values(), layer.macs)
        for position, done in own.items():
            category = machine.unit_of[type(segment.instructions[position])].category
            useful = min(
                done.macs * layer.macs / issued / machine.config.multipliers, done.array_steps
            )
            steps[position, column["useful"]] = useful
            steps[position, column[done.array_waste]] = done.array_steps - useful
            steps[position, column[category]] = done.steps - done.array_steps
    return steps


def _beats_until(
    times: Floats,
    segment: Segment,
    trace: Trace,
    bus: Mapping[int, tuple[int, int]],
    config: Config,
) -> Floats:
    """A trace has no record of single beats, so each transfer's are spread evenly from the first
    cycle at which one could arrive until it retires. An instruction's own come before it starts.
    Where the device's pins are slower than the bus, a beat counts for the cycles that they take."""
    peak = peak_bytes_per_cycle(config)
    fetch_beats = max(sum(fetch_bursts(config)), WORD_BYTES / peak)
    fetched = np.minimum.accumulate(trace.start[::-1])[::-1]
    total: Floats = fetch_beats * np.searchsorted(fetched - 1, times, side="right").astype(float)
    unit_of = machine_of(config).unit_of
    for engine in BUS_PRIORITY:
        if own := [p for p in bus if unit_of[type(segment.instructions[p])].engine == engine]:
            retire, (beats, beat_bytes) = trace.retire[own], np.array([bus[p] for p in own]).T
            beats = beats * np.maximum(beat_bytes / peak, 1)
            first = np.minimum(trace.start[own] + latency_cycles(config), retire - beats)
            first = np.maximum(first, np.append(0, retire[:-1]))
            after = beats.cumsum()
            knots = np.column_stack([first, retire]).ravel()
            total += np.interp(times, knots, np.column_stack([after - beats, after]).ravel())
    return total


def _accumulated(at: NDArray[np.int64], times: Floats, spans: Floats) -> Floats:
    """[time, column]: how much of each column lies before each time."""
    totals = np.vstack([np.zeros(spans.shape[1]), spans.cumsum(axis=0)])
    return np.column_stack([np.interp(at, times, column) for column in totals.T])


def _whole_cycles(parts: Floats, totals: NDArray[np.int64]) -> list[list[int]]:
    """[window, part]. Rounding the running total keeps each window's sum exact."""
    rounded = np.maximum(parts, 0).cumsum(axis=1).round()
    running = np.minimum(rounded, totals[:, None]).astype(np.int64)
    running[:, -1] = totals
    whole: list[list[int]] = np.diff(running, prepend=0).tolist()
    return whole
