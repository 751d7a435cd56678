"""An exploration as files: a configuration for each Pareto design, and a table of every point."""

import contextlib
from pathlib import Path

from tilewright.accel.config_file import to_toml
from tilewright.explore.points import Exploration, Point, Rank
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


UNCHECKED_MARK, NO_PART_MARK, UNCOUNTED_MARK = "?", "!", "+"
MARKS = {
    UNCHECKED_MARK: "is outside the sizes on which the area model was checked, so its area is a "
    "guess; `tilewright synth` measures it",
    NO_PART_MARK: "fits none of the ECP5 parts that the area model knows; `tilewright synth "
    "--part` also takes larger Xilinx ones",
    UNCOUNTED_MARK: "has plug-in units, which the silicon's figures leave out; `tilewright synth "
    "--liberty` measures them",
}


def marks(point: Point, rank: Rank) -> str:
    """The signs that a table puts after a design's area."""
    if rank == "silicon":
        return UNCOUNTED_MARK * bool(point.uncounted_units)
    return UNCHECKED_MARK * bool(point.unchecked_sizes) + NO_PART_MARK * (not point.parts)


def mark_legend(exploration: Exploration) -> list[str]:
    used = {mark for point in exploration.front for mark in marks(point, exploration.rank)}
    return [f"{mark} The design {meaning}." for mark, meaning in MARKS.items() if mark in used]


def to_csv(exploration: Exploration) -> str:
    figures = ("total_cycles", "area", "energy_joules_estimate", "sram_kib", "pareto", "reason")
    cycles = {name: f"cycles of {name}" for name in exploration.models}
    seconds = {name: f"seconds of {name}" for name in exploration.models}
    columns = [
        *("design", *exploration.space, *figures, *Resources._fields, *cycles.values()),
        *("end_to_end_seconds", *seconds.values(), "parts", "unchecked_sizes"),
        *("area_mm2", "leakage_watts", "leakage_joules", "tops_per_watt", "uncounted_units"),
    ]
    rows = (
        dict.fromkeys(columns)
        | dict(point)
        | point.overrides
        | (point.resources or {})
        | {cycles[name]: cost.total_cycles for name, cost in point.models.items()}
        | {seconds[name]: cost.end_to_end_seconds for name, cost in point.models.items()}
        | {"parts": " ".join(point.parts), "unchecked_sizes": "; ".join(point.unchecked_sizes)}
        | {"uncounted_units": " ".join(point.uncounted_units)}
        for point in exploration.points
    )
    return csv_text(columns, rows)
