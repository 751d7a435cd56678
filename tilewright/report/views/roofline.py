"""The roofline chart."""

import math
from collections import defaultdict

from tilewright.report.model import LayerReport, ReportData
from tilewright.report.units import number_text
from tilewright.report.views.figures import INK, Figure, axis, figure
from tilewright.report.views.wording import CAUSES, PARTS

_CAUSE_COLORS = {
    "compute": PARTS["useful"].color,
    **{part: PARTS[part].color for part in ("padding", "depthwise", "vector", "pipeline")},
    "bandwidth": "#d1495b",
    "latency": "#f2c94c",
    "activation_sram": "#f08a3c",
    "weight_sram": "#7a4b3a",
    "host": INK,
}
_MEMORY_SIDE_COLOR = "#fdf1e7"
_LOGARITHMIC = {"type": "log", "dtick": 1, "tickformat": ",~g", "minor": {"ticks": "outside"}}
_MARGIN = 3
"""The factor by which the axes go past the outermost points."""
_LEAST_SIDE = 20
"""The factor by which they go past the knee, which leaves room for the labels on both sides."""
_LABEL_ROOM = 0.2
"""What is left above the roof for the labels, as a share of the height below it."""


def left_out(report: ReportData) -> dict[str, list[int]]:
    """The numbers of the layers that have no place on the chart, by the reason."""
    numbers = defaultdict(list)
    for number, layer in enumerate(report.layers):
        if reason := _why_left_out(layer):
            numbers[reason].append(number)
    return numbers


def _why_left_out(layer: LayerReport) -> str | None:
    if layer.device == "host":
        return "on the host"
    if not layer.made_macs:
        return "with no MACs"
    return (
        None if layer.utilization and layer.dram_bytes else "with no cycles or traffic of their own"
    )


def roofline(report: ReportData) -> Figure | None:
    layers = {n: layer for n, layer in enumerate(report.layers) if not _why_left_out(layer)}
    if not layers:
        return None
    peak, bus = report.multipliers, report.peak_bytes_per_cycle
    knee = peak / bus
    points = {n: (x.made_macs / x.dram_bytes, x.utilization * peak) for n, x in layers.items()}
    left = min(knee / _LEAST_SIDE, *(x / _MARGIN for x, _ in points.values()))
    right = max(knee * _LEAST_SIDE, *(x * _MARGIN for x, _ in points.values()))
    bottom = min(left * bus, *(y for _, y in points.values())) / _MARGIN
    roof = {
        "mode": "lines",
        "x": [left, knee, right],
        "y": [left * bus, peak, peak],
        "line": {"color": INK, "width": 1.5},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    traces, longest = [roof], max(1, *(layer.cycles for layer in layers.values()))
    for cause in dict.fromkeys([*CAUSES, *(layer.bottleneck for layer in layers.values())]):
        if own := [n for n, layer in layers.items() if layer.bottleneck == cause]:
            words = CAUSES[cause]
            marker = {
                "color": _CAUSE_COLORS.get(cause) or PARTS[cause].color,
                "size": [6 + 14 * math.sqrt(layers[n].cycles / longest) for n in own],
                "line": {"color": "white", "width": 1},
                "opacity": 0.85,
            }
            traces.append(
                {
                    "mode": "markers",
                    "name": words.label,
                    "x": [points[n][0] for n in own],
                    "y": [points[n][1] for n in own],
                    "customdata": [[n, _hover(*points[n], words.label)] for n in own],
                    "marker": marker,
                }
            )
    low, high = _decades(bottom, peak)
    whole_height = {"yref": "y domain", "y0": 0, "y1": 1, "layer": "below"}
    dotted = {"color": INK, "width": 1, "dash": "dot"}
    shapes = [
        {
            "type": "rect",
            "x0": left,
            "x1": knee,
            "fillcolor": _MEMORY_SIDE_COLOR,
            "line": {"width": 0},
        },
        {"type": "line", "x0": knee, "x1": knee, "line": dotted},
    ]
    labels = [
        _label(f"<b>memory-bound</b><br>{bus:.3g} bytes per cycle", left, "left", "top"),
        _label(f"<b>compute-bound</b><br>{peak:,} MACs per cycle", right, "right", "top"),
        _label(f"knee: {number_text(knee)} MACs per byte", knee, "left", "bottom"),
    ]
    return figure(
        traces,
        430,
        xaxis=axis("MACs per DRAM byte", range=_decades(left, right), **_LOGARITHMIC),
        yaxis=axis(
            "MACs per cycle", range=[low, high + _LABEL_ROOM * (high - low)], **_LOGARITHMIC
        ),
        shapes=[shape | whole_height for shape in shapes],
        annotations=labels,
    )


def _hover(intensity: float, rate: float, bottleneck: str) -> str:
    return (
        f"{number_text(intensity)} MACs per byte, {number_text(rate)} per cycle; "
        f"bound by {bottleneck}"
    )


def _label(text: str, x: float, side: str, edge: str) -> Figure:
    place = {"x": math.log10(x), "y": 1 if edge == "top" else 0, "yref": "y domain"}
    anchors = {"xanchor": side, "yanchor": edge, "align": side}
    return {"text": text, "showarrow": False, "font": {"size": 11}} | place | anchors


def _decades(low: float, high: float) -> list[float]:
    return [math.log10(low), math.log10(high)]
