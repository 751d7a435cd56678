"""The page's timeline. `timeline.js` draws its lanes, and labels and explains what is in view."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tilewright.report.model import Details, Occupancy, ReportData, Timeline
from tilewright.report.units import bytes_text, seconds_text
from tilewright.report.views.clock import Placed, place_layers
from tilewright.report.views.figures import Figure, axis, figure, plain
from tilewright.report.views.names import short_names
from tilewright.report.views.wording import HOST, LAUNCH, STALLS, counted, printable, typeset

_COLORS = {"even": "#1f5fa8", "odd": "#8dbbe6", "host": HOST.color, "launch": LAUNCH.color}
_SCRATCHPAD_COLORS = ("#f08a3c", "#d1495b", "#9a8fd0", "#2a9d8f")
_LABEL_CELLS = (48, 24, 12)
"""Each layer's name comes in these widths, and a bar gets the longest that it has room for."""
_SPANS_PER_ENGINE = 5000


class Span(NamedTuple):
    start: float
    stop: float
    layer: int
    kind: str
    """A key of the colours, or "gap"."""
    label: str
    """What it is, if it is not the layer itself."""
    detail: str


def timeline(report: ReportData, details: Details) -> Figure:
    """Engines above and scratchpads below, on one axis so that they zoom together."""
    placed = place_layers(report)
    total = placed[-1].stop
    lanes = {"host": list(_host_spans(report, placed)), "layer": list(_layer_spans(report, placed))}
    for name, engine in details.engines.items():
        lanes[f"{printable(name)} engine"] = list(_engine_spans(engine, placed))
    pads = zip(details.occupancy.items(), itertools.cycle(_SCRATCHPAD_COLORS))
    traces = [
        _occupancy(pad, report, placed)
        | {
            "name": f"{plain(name)} ({bytes_text(pad.capacity_bytes)})",
            "line": {"color": color, "width": 1.4, "shape": "hv"},
        }
        for (name, pad), color in pads
    ]
    rows = {
        "tickvals": list(range(len(lanes))),
        "ticktext": [f"{plain(name)} " for name in lanes],
        "ticks": "",
    }
    bare = {"showgrid": False, "showline": False}
    chart = figure(
        traces,
        520,
        hovermode=False,
        xaxis=axis(f"cycles at {report.config['clock_mhz']:g} MHz", anchor="y2", range=[0, total]),
        yaxis=axis("", domain=[0.44, 1], range=[len(lanes) - 0.5, -0.5], fixedrange=True)
        | rows
        | bare,
        yaxis2=axis(
            "live data", domain=[0, 0.39], range=[0, 1.03], tickformat=".0%", fixedrange=True
        ),
    )
    names = [layer.name for layer in report.layers]
    labels = zip(*(short_names(names, cells) for cells in _LABEL_CELLS), strict=True)
    return chart | {"lanes": list(lanes.values()), "colors": _COLORS, "labels": list(labels)}


def _host_spans(report: ReportData, placed: Sequence[Placed]) -> Iterator[Span]:
    for number, (layer, at) in enumerate(zip(report.layers, placed, strict=True)):
        if layer.launch_seconds_estimate:
            detail = _estimate(layer.launch_seconds_estimate, "to start the accelerator")
            yield Span(at.launch, at.start, number, "launch", "launch", detail)
        if layer.device == "host":
            detail = _estimate(layer.host_seconds_estimate, "on the host")
            yield Span(at.start, at.stop, number, "host", "", detail)


def _estimate(seconds: float, purpose: str) -> str:
    return typeset(f"an estimated {seconds_text(seconds)} {purpose}")


def _layer_spans(report: ReportData, placed: Sequence[Placed]) -> Iterator[Span]:
    for number, (layer, at) in enumerate(zip(report.layers, placed, strict=True)):
        if layer.device == "accel":
            yield Span(at.start, at.stop, number, _shade(number), "", _cycles(layer.cycles))


def _shade(number: int) -> str:
    return "odd" if number % 2 else "even"


class _Run(NamedTuple):
    """One instruction, or several that are drawn as one."""

    layer: int
    mnemonics: list[str]
    start: int
    retire: int
    stalls: Mapping[str, int]


def _engine_spans(engine: Timeline, placed: Sequence[Placed]) -> Iterator[Span]:
    """An instruction covers `start - 1` to `retire`. A transfer may start while the one before it
    is in flight, and is then drawn from when that one retires."""
    free = 0.0
    for run in _runs(engine):
        offset = placed[run.layer].offset
        begin, end = max(run.start - 1 + offset, free), run.retire + offset
        count = len(run.mnemonics)
        what = printable(run.mnemonics[0]) if count == 1 else f"{count} instructions"
        if idle := sum(run.stalls.values()):
            causes = (f"{_cycles(n)} {_stall(cause)}" for cause, n in run.stalls.items())
            detail = "\n".join(
                [f"Stalled before this {what}:" if count == 1 else "Stalled:", *causes]
            )
            yield Span(max(begin - idle, free), begin, run.layer, "gap", "", detail)
        elif not engine.stalls and begin > free:
            detail = "Idle. The release that saved this report did not record why."
            yield Span(free, begin, run.layer, "gap", "", detail)
        detail = f"{what}: {_cycles(run.retire - run.start + 1)}"
        yield Span(begin, end, run.layer, _shade(run.layer), what, detail)
        free = end


def _stall(cause: str) -> str:
    return STALLS.get(cause, f"waiting for the {printable(cause)} engine")


def _runs(engine: Timeline) -> list[_Run]:
    """Where an engine has more instructions than a browser can draw briskly, neighbours of one
    layer become one run for as long as it stays far below a pixel."""
    is_crowded = len(engine.layer) > _SPANS_PER_ENGINE
    longest = engine.retire[-1] / _SPANS_PER_ENGINE if is_crowded else 0
    stalls = engine.stalls or [{}] * len(engine.layer)
    runs: list[_Run] = []
    for layer, mnemonic, start, retire, stalled in zip(
        engine.layer, engine.mnemonic, engine.start, engine.retire, stalls, strict=True
    ):
        if runs and runs[-1].layer == layer and start - runs[-1].start < longest:
            runs[-1].mnemonics.append(mnemonic)
            runs[-1] = runs[-1]._replace(retire=retire)
        else:
            runs.append(_Run(layer, [mnemonic], start, retire, stalled))
    return runs


def _cycles(count: int) -> str:
    return counted(count, "cycle", "cycles")


def _occupancy(pad: Occupancy, report: ReportData, placed: Sequence[Placed]) -> Figure:
    """The samples are by the accelerator's own count. Nothing is live while the host works."""
    samples = [(index * pad.step_cycles, live) for index, live in enumerate(pad.live_bytes)]
    points: list[tuple[float, float]] = []
    taken = 0
    for layer, at in zip(report.layers, placed, strict=True):
        if layer.device == "host":
            points.append((at.start, 0))
        while taken < len(samples) and samples[taken][0] + at.offset < at.stop:
            cycle, live = samples[taken]
            points.append((cycle + at.offset, live / pad.capacity_bytes))
            taken += 1
    return {
        "mode": "lines",
        "x": [round(x) for x, _ in points],
        "y": [round(y, 4) for _, y in points],
        "yaxis": "y2",
    }
