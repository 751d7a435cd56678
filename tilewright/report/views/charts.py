"""The pages' bar charts."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilewright.report.model import LayerReport, ReportData
from tilewright.report.units import percent_text, seconds_text
from tilewright.report.views.differences import Differences, Row
from tilewright.report.views.figures import Figure, axis, figure, layer_axis, plain, time_unit
from tilewright.report.views.wording import HOST, LAUNCH, PARTS, Part, typeset

_SIDES = (("A", "#aab2bd"), ("B", "#1f5fa8"))


class _Piece(NamedTuple):
    """One colour's part of a bar."""

    seconds: float
    text: str


def layer_times(report: ReportData) -> Figure:
    xaxis, places = layer_axis([layer.name for layer in report.layers])
    bars = [dict(_pieces(report, layer)) for layer in report.layers]
    traces = _stacks(bars, places, range(len(bars)), report.seconds_of(1), "x", "y")
    yaxis = axis(f"cycles at {report.config['clock_mhz']:g} MHz")
    return figure(traces, 470, barmode="stack", xaxis=xaxis, yaxis=yaxis)


def compared_totals(comparison: Differences) -> Figure:
    unit, unit_seconds = time_unit(max(r.end_to_end_seconds for r in comparison.reports))
    bars = [
        {
            part: _Piece(seconds, f"{text} ({percent_text(seconds, report.end_to_end_seconds)})")
            for part, (seconds, text) in _pieces(report, report)
        }
        for report in comparison.reports
    ]
    letters = [letter for letter, _ in _SIDES]
    traces = _stacks(bars, letters, (None, None), unit_seconds, "y", "x")
    yaxis = axis("", autorange="reversed", showgrid=False)
    return figure(traces, 250, barmode="stack", xaxis=axis(f"time ({unit})"), yaxis=yaxis)


def compared_layers(comparison: Differences) -> Figure:
    rows = comparison.rows
    xaxis, places = layer_axis([row.name for row in rows])
    longest = max((side.seconds for row in rows for side in row.sides), default=0)
    unit, unit_seconds = time_unit(longest)
    hovers = [[number, typeset(_comparison_hover(row))] for number, row in enumerate(rows)]
    bars = [
        {
            "type": "bar",
            "name": f"{letter}: {plain(label)}",
            "x": places,
            "y": [row.sides[side].seconds / unit_seconds for row in rows],
            "customdata": hovers,
            "marker": {"color": color},
        }
        for side, ((letter, color), label) in enumerate(zip(_SIDES, comparison.labels, strict=True))
    ]
    return figure(bars, 440, barmode="group", xaxis=xaxis, yaxis=axis(f"time ({unit})"))


def _comparison_hover(row: Row) -> str:
    a, b, change, share, *_ = row.cells
    unit = " cycles" if row.a.is_in_cycles and row.b.is_in_cycles else ""
    return f"A: {a}\nB: {b}\nchange: {change}{unit} ({share})"


def _pieces(report: ReportData, whole: ReportData | LayerReport) -> Iterator[tuple[Part, _Piece]]:
    for name, cycles in whole.breakdown:
        part = PARTS[name]
        yield part, _Piece(report.seconds_of(cycles), f"{part.label}: {cycles:,} cycles")
    estimates = (HOST, whole.host_seconds_estimate), (LAUNCH, whole.launch_seconds_estimate)
    for part, seconds in estimates:
        yield part, _Piece(seconds, typeset(f"{part.label}: an estimated {seconds_text(seconds)}"))


def _stacks(
    bars: Sequence[dict[Part, _Piece]],
    places: Sequence[Any],
    layers: Sequence[int | None],
    unit_seconds: float,
    across: str,
    along: str,
) -> list[Figure]:
    """A trace for each colour that some bar has. `across` and `along` name the two axes."""
    traces = []
    on_chip = (part for bar in bars for part in bar if part not in (HOST, LAUNCH))
    for part in (*dict.fromkeys(on_chip), HOST, LAUNCH):
        pieces = [bar.get(part, _Piece(0, "")) for bar in bars]
        if any(piece.seconds for piece in pieces):
            hovers = zip(layers, pieces, strict=True)
            traces.append(
                {
                    "type": "bar",
                    "orientation": "h" if along == "x" else "v",
                    "name": part.label,
                    across: places,
                    along: [round(piece.seconds / unit_seconds, 4) for piece in pieces],
                    "customdata": [[n, p.text if p.seconds else ""] for n, p in hovers],
                    "marker": {"color": part.color},
                }
            )
    return traces
