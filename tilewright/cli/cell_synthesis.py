"""tilewright synth --liberty"""

import dataclasses
import json
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Column, Table

from tilewright.accel.config import Config
from tilewright.cli.console import console, plain, progress_bar
from tilewright.files import read_bytes, write_text
from tilewright.hw_rtl.silicon.liberty import Library, read_library
from tilewright.hw_rtl.silicon.model import estimate
from tilewright.hw_rtl.silicon.synthesis import CellSynthesis, area_scale, node_nm, synthesize
from tilewright.hw_rtl.silicon.technology import SRAM_SOURCE, UM2_PER_MM2
from tilewright.report.views.wording import uncounted

FORMAT_VERSION = 1

_HEADINGS = ("Logic, um2", "In NAND2s", "SRAM, um2\n(estimate)", "Slowest\npath, ns")
_MHZ_TIMES_NS = 1000


def synthesize_cells(config: Config, liberty: Path, json_file: Path | None) -> None:
    library = read_library(read_bytes(liberty), str(liberty))
    with progress_bar() as progress:
        result = synthesize(config, library, progress)
    if json_file:
        write_text(json_file, json.dumps(_figures(config, library, result), indent=2) + "\n")
    _print_units(result)
    for sentence in _summary(config, library, result):
        console().print(plain(sentence), markup=False)


def _figures(config: Config, library: Library, result: CellSynthesis) -> dict[str, Any]:
    periods = {name: path.delay_ns for name, path in result.paths.items()}
    return {
        "format_version": FORMAT_VERSION,
        "config": config.to_dict(),
        "tool": result.tool,
        "library": library.name,
        "nand2_area_um2": library.nand2_um2,
        **dataclasses.asdict(result.total),
        "logic_nand2_estimate": estimate(config).logic_nand2,
        "sram_source": _sram_source(library),
        "period_ns": result.critical_path.delay_ns,
        "critical_path": result.critical_path._asdict(),
        "units": {
            name: dataclasses.asdict(unit) | {"period_ns": periods.get(name)}
            for name, unit in result.units.items()
        },
    }


def _print_units(result: CellSynthesis) -> None:
    columns = (Column(heading, justify="right") for heading in _HEADINGS)
    table = Table("Unit", *columns, box=box.SIMPLE_HEAD, pad_edge=False)
    rows = [(name, unit, result.paths.get(name)) for name, unit in result.units.items()]
    for name, unit, path in (*rows, ("total", result.total, result.critical_path)):
        areas = (f"{area:,.0f}" for area in dataclasses.astuple(unit))
        table.add_row(name.replace("_", " "), *areas, f"{path.delay_ns:.2f}" if path else "")
    console().print(table)


def _summary(config: Config, library: Library, result: CellSynthesis) -> list[str]:
    total, path, modelled = result.total, result.critical_path, estimate(config)
    logic, sram = total.logic_area_um2 / UM2_PER_MM2, total.sram_area_um2 / UM2_PER_MM2
    start, end = (unit.replace("_", " ") for unit in (path.start, path.end))
    launcher = "SRAM, whose access time is an estimate," if path.starts_in_sram else "a register"
    return [
        f"{result.tool} mapped the design to {library.name}: {logic:.3g} mm2 of logic and "
        f"{sram:.3g} mm2 of SRAM, before placement.",
        f"The clock period is {path.delay_ns:.2f} ns ({_MHZ_TIMES_NS / path.delay_ns:.0f} MHz), "
        f"with no wires: from {launcher} in {start} to {end}.",
        _sram_source(library),
        f"The model that `run` and `explore` use estimates {modelled.logic_nand2:,} NAND2s"
        f"{uncounted(modelled.uncounted_units)} "
        f"({modelled.logic_nand2 / total.logic_nand2 - 1:+.1%}).",
    ]


def _sram_source(library: Library) -> str:
    return (
        f"SRAM is an estimate, from {SRAM_SOURCE}. It is scaled to the library's node, about "
        f"{node_nm(library):.0f} nm by its NAND2 of {library.nand2_um2:g} um2: "
        f"{area_scale(library):.3g} times the area."
    )
