"""The timeline in Chrome's trace event format, which Perfetto opens."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from tilewright.accel.errors import TilewrightError
from tilewright.report.model import ReportData, Timeline
from tilewright.report.views.clock import place_layers

Event = dict[str, Any]

_PROCESS = 1
_LAYER_TRACK, _FIRST_ENGINE_TRACK = 1, 2


def trace_json(report: ReportData) -> str:
    if report.details is None:
        raise TilewrightError("this report has no timeline; run the model again with --trace")
    clock = _Clock(report)
    engines = list(report.details.engines.items())
    host_track = _FIRST_ENGINE_TRACK + len(engines)
    tracks = ["layers", *(f"{name} engine" for name, _ in engines), "host (estimate)"]
    events = [_metadata("process_name", 0, name=report.model)]
    for track, name in enumerate(tracks, _LAYER_TRACK):
        events.append(_metadata("thread_name", track, name=name))
        events.append(_metadata("thread_sort_index", track, sort_index=track))

    for layer, at in zip(report.layers, clock.layers, strict=True):
        span = clock.nanoseconds(at.start), clock.nanoseconds(at.stop)
        if layer.launch_seconds_estimate:
            events.append(_slice("launch", host_track, clock.nanoseconds(at.launch), span[0]))
        if layer.device == "host":
            events.append(_slice(layer.name, host_track, *span, reason=layer.reason))
        else:
            figures: Event = {"cycles": layer.cycles, "bottleneck": layer.bottleneck}
            events.append(
                _slice(layer.name, _LAYER_TRACK, *span, **figures | dict(layer.breakdown))
            )
    for track, (_, timeline) in enumerate(engines, _FIRST_ENGINE_TRACK):
        events += _instructions(report, timeline, track, clock)
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}, separators=(",", ":"))


class _Clock:
    """Whole nanoseconds, so that rounding cannot push a slice out of the one around it."""

    def __init__(self, report: ReportData) -> None:
        self._cycle_ns: float = 1e3 / report.config["clock_mhz"]
        self.layers = place_layers(report)

    def nanoseconds(self, time: float) -> int:
        return round(time * self._cycle_ns)

    def at(self, cycle: int, layer: int) -> int:
        return self.nanoseconds(cycle + self.layers[layer].offset)


def _instructions(
    report: ReportData, timeline: Timeline, track: int, clock: _Clock
) -> Iterator[Event]:
    """Slices on a track may only nest. A transfer that starts while the one before it is in flight
    is therefore drawn from when that one retires."""
    rows = zip(timeline.layer, timeline.mnemonic, timeline.start, timeline.retire, strict=True)
    free = 0
    for number, own in itertools.groupby(rows, key=lambda row: row[0]):
        slices: list[Event] = []
        edges: list[int] = []
        for _, mnemonic, start, retire in own:
            span = clock.at(max(start - 1, free), number), clock.at(retire, number)
            slices.append(_slice(mnemonic, track, *span, start_cycle=start, retire_cycle=retire))
            edges += span
            free = retire
        yield _slice(report.layers[number].name, track, edges[0], edges[-1], layer=number)
        yield from slices


def _slice(name: str, track: int, begin_ns: int, end_ns: int, /, **arguments: object) -> Event:
    times = {"ts": begin_ns / 1e3, "dur": (end_ns - begin_ns) / 1e3}
    return {"name": name, "ph": "X", "pid": _PROCESS, "tid": track, **times, "args": arguments}


def _metadata(kind: str, track: int, **arguments: object) -> Event:
    return {"name": kind, "ph": "M", "pid": _PROCESS, "tid": track, "args": arguments}
