"""What the pages' plotly.js figures have in common."""

import html
from collections.abc import Sequence
from typing import Any

from tilewright.report.views.names import short_names
from tilewright.report.views.wording import printable

Figure = dict[str, Any]

INK = "#1d2733"
_GRID = "#e6e9ee"
_NAMED_BARS = 48
_TICK_CELLS = 20
_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))


def figure(traces: Sequence[Figure], height: int, **layout: Any) -> Figure:
    """The page's script shows the hovers: a point's `customdata` is its layer's number, or None,
    and then a line of text."""
    legend = {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
    common = {
        "height": height,
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "margin": {"l": 50, "r": 12, "t": 28, "b": 40},
        "hovermode": "closest",
        "showlegend": True,
        "legend": legend | {"traceorder": "normal", "itemsizing": "constant", "font": {"size": 11}},
    }
    return {"data": [{"hoverinfo": "none"} | trace for trace in traces], "layout": common | layout}


def axis(title: str, **settings: Any) -> Figure:
    return {
        "title": {"text": title, "standoff": 8, "font": {"size": 12}},
        "automargin": True,
        "gridcolor": _GRID,
        "linecolor": INK,
        "showline": True,
        "ticks": "outside",
        "zeroline": False,
        **settings,
    }


def layer_axis(names: Sequence[str]) -> tuple[Figure, list[Any]]:
    """An axis with a place for each layer, and those places. Few layers get their names."""
    if len(names) > _NAMED_BARS:
        return axis("layer", showgrid=False), list(range(len(names)))
    labels = [f"{n} {plain(name)}" for n, name in enumerate(short_names(names, _TICK_CELLS))]
    return axis("", type="category", tickangle=-60, showgrid=False), labels


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit in which a time reads best, and its length in seconds."""
    return next((unit for unit in _TIME_UNITS if seconds >= unit[1]), _TIME_UNITS[-1])


def plain(name: str) -> str:
    """plotly.js reads some HTML tags in its labels, links among them."""
    return html.escape(printable(name), quote=False)
