"""An exploration as files: a configuration for each Pareto design, and a table of every point."""

import contextlib
from pathlib import Path

from tilewright.accel.config_file import to_toml
from tilewright.explore.points import Exploration, Point
from tilewright.files import make_folder, write_text
from tilewright.hw_rtl.synthesis.parts import Resources
from tilewright.report.views.spreadsheet import csv_text


def design_file(study: Path, point: Point) -> Path:
    return study / "pareto" / f"design-{point.design}.toml"


def write_designs(exploration: Exploration, study: Path) -> None:
    make_folder(study / "pareto")
    for point in exploration.points:
        path = design_file(study, point)
        if point.pareto:
            write_text(path, to_toml(exploration.config(point)))
        else:  # it may have been on the front of an earlier run
            with contextlib.suppress(OSError):
                path.unlink()


def to_csv(exploration: Exploration) -> str:
    figures = ("total_cycles", "area", "energy_joules_estimate", "sram_kib", "pareto", "reason")
    per_model = [f"cycles of {name}" for name in exploration.models]
    columns = ["design", *exploration.space, *figures, *Resources._fields, *per_model]
    rows = (
        dict.fromkeys(columns)
        | dict(point)
        | point.overrides
        | (point.resources or {})
        | {f"cycles of {name}": cost.total_cycles for name, cost in point.models.items()}
        for point in exploration.points
    )
    return csv_text(columns, rows)
