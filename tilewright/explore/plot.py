"""An exploration as one HTML page that needs no network."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright.explore.evaluation import ModelCost
from tilewright.explore.outputs import design_file, mark_legend, marks
from tilewright.explore.points import Exploration, Point
from tilewright.hw_rtl.synthesis.parts import RESOURCE_NAMES
from tilewright.report.units import joules_text, number_text, seconds_text
from tilewright.report.views.figures import axis, figure, time_unit
from tilewright.report.views.page import render
from tilewright.report.views.wording import typeset, uncounted

# Three digits with no prefix, since 0.5 ms as 500m would read as millions.
_LOGARITHMIC = {"type": "log", "tickformat": ",.3~r", "nticks": 6}


def to_html(exploration: Exploration, study: Path) -> str:
    simulated = [point for point in exploration.points if point.models]
    unit, unit_seconds = time_unit(min((p.end_to_end_seconds or 0 for p in simulated), default=0))
    layout = {
        "xaxis": axis("", **_LOGARITHMIC),
        "yaxis": axis(f"end-to-end time ({unit})", **_LOGARITHMIC),
    }
    markers = [_marker(point, unit_seconds) for point in simulated]
    chart = figure([], 560, **layout) | {"points": markers, "space": exploration.space}
    example = next((design_file(study, point) for point in exploration.best(1)), None)
    return render(
        Path(__file__).with_name("plot.html.j2").read_text(encoding="utf-8"),
        {"plot": chart},
        exploration=exploration,
        keys=[key for key, values in exploration.space.items() if len(values) > 1],
        refused=[point for point in exploration.points if point.reason],
        simulated=simulated,
        marks=marks,
        legend=mark_legend(exploration),
        files={point.design: design_file(study, point) for point in exploration.front},
        example=example and shlex.quote(str(example)),
        model=shlex.quote(exploration.models[0]),
    )


def _marker(point: Point, unit_seconds: float) -> dict[str, Any]:
    resources = (f"{n:,} {RESOURCE_NAMES[name]}" for name, n in (point.resources or {}).items())
    lines = [
        f"area {point.area:,}: {', '.join(resources)}",
        f"{number_text(point.area_mm2 or 0)} mm²{uncounted(point.uncounted_units)}, "
        f"{number_text(point.tops_per_watt or 0)} TOPS/W over all models",
        *(f"{key} = {value}" for key, value in point.overrides.items()),
        f"fits {point.parts[0]}" if point.parts else "fits no ECP5 part",
        *(f"outside the area model: {phrase}" for phrase in point.unchecked_sizes),
    ]
    costs = list(point.models.values())
    return {
        "design": point.design,
        "pareto": point.pareto,
        "overrides": point.overrides,
        "area": point.area,
        "silicon": point.area_mm2,
        "choices": [_choice(chosen, unit_seconds) for chosen in (costs, *([c] for c in costs))],
        "text": "\n".join(lines),
    }


def _choice(costs: Sequence[ModelCost], unit_seconds: float) -> dict[str, Any]:
    """A design's figures for one entry of the menu of models."""
    seconds = sum(cost.end_to_end_seconds or 0 for cost in costs)
    joules = sum(cost.energy_joules_estimate for cost in costs)
    host_seconds = sum(cost.host_seconds_estimate + cost.launch_seconds_estimate for cost in costs)
    return {
        "time": seconds / unit_seconds,
        "energy": joules * 1e6,
        "texts": {
            "time": typeset(seconds_text(seconds)),
            "host": typeset(seconds_text(host_seconds)),
            "cycles": f"{sum(cost.total_cycles for cost in costs):,}",
            "energy": typeset(joules_text(joules)),
        },
    }
