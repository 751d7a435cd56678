"""Resources per unit, from Yosys."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.units.base import Unit
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.netlist import plug_in_rtlil, rtlil_file
from tilewright.hw_rtl.synthesis.parts import Resources, total
from tilewright.hw_rtl.synthesis.units import UNIT_TOP, modules, unit_heads, unit_rtlil
from tilewright.hw_rtl.tools import FULL_YOSYS, run_tool

Progress = Callable[[str, int, int], None]
_T = TypeVar("_T")

# The last step only renames cells, slowly. On ECP5, LUTs wider than four inputs are built from
# up to eight LUT4s, which the mapper spends freely.
SYNTHESIS_COMMANDS = {
    "ecp5": "synth_ecp5 -nowidelut -run :check",
    "xc7": "synth_xilinx -family xc7 -flatten -noiopad -noclkbuf -run :check",
}

MAP_FOR_SPEED = (
    'scratchpad -set abc9.script "+&scorr; &sweep; &dc2; &dch -f -r; &if -W 1000 -t; &mfs"'
)
"""Goes before the synthesis of a design that will be placed. Left alone, ABC saves LUTs by letting
every path grow as deep as the longest, and takes a wire for a third of its real delay."""

_OLDEST_VERSION = (0, 40)
"""That Amaranth writes netlists for. Debian 12 has 0.23, whose statistics are not valid JSON."""

_MOST_PROCESSES = 4
"""A large unit takes a gigabyte or more."""

_CELL_COSTS = {
    "LUT4": Resources(luts=1),
    "CCU2C": Resources(luts=2),
    "TRELLIS_DPR16X4": Resources(luts=6),  # four hold the bits, and the write port takes two
    "TRELLIS_FF": Resources(ffs=1),
    "MULT18X18D": Resources(dsps=1),
    "DP16KD": Resources(brams=1),
    "PDPW16KD": Resources(brams=1),
    **dict.fromkeys(("LUT1", "LUT2", "LUT3", "LUT5", "LUT6", "INV"), Resources(luts=1)),
    **dict.fromkeys(("SRL16E", "SRLC32E", "RAM32X1S", "RAM64X1S"), Resources(luts=1)),
    **dict.fromkeys(("RAM32X1D", "RAM64X1D", "RAM128X1S"), Resources(luts=2)),
    **dict.fromkeys(("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"), Resources(luts=4)),
    **dict.fromkeys(("FDRE", "FDSE", "FDCE", "FDPE"), Resources(ffs=1)),
    "DSP48E1": Resources(dsps=1),
    "RAMB18E1": Resources(brams=1),
    "RAMB36E1": Resources(brams=2),
}


@dataclass(frozen=True)
class Synthesis:
    tool: str
    units: dict[str, Resources]
    latches: int

    @property
    def total(self) -> Resources:
        return total(self.units.values())


def synthesize(
    config: Config,
    family: str,
    units: Iterable[str] | None = None,
    progress: Progress | None = None,
) -> Synthesis:
    counts = for_each_unit(config, lambda rtlil: _cell_counts(rtlil, family), units, progress)
    resources = {unit: resources_of(mapped) for unit, (_, mapped) in counts.items()}
    latches = sum(
        count
        for inferred, _ in counts.values()
        for cell, count in inferred.items()
        if "latch" in cell
    )
    return Synthesis(yosys_version(), resources, latches)


def for_each_unit(
    config: Config,
    work: Callable[[str], _T],
    units: Iterable[str] | None = None,
    progress: Progress | None = None,
) -> dict[str, _T]:
    """What `work` makes of each unit's netlist. If it caches that under the netlist, a change of
    design costs only the units that it touches."""
    heads = unit_heads(config)
    names, results = list(heads if units is None else units), {}
    report = progress or (lambda *_: None)
    report("Elaborating", 0, len(names))
    bodies = modules(rtlil_file(config).read_text(encoding="utf-8"))
    with ThreadPoolExecutor(min(_usable_cores(), _MOST_PROCESSES)) as pool:
        finished = pool.map(work, (unit_rtlil(bodies, unit, heads) for unit in names))
        for done, unit in enumerate(names):
            report(f"Synthesising {unit}", done, len(names))
            results[unit] = next(finished)
    return results


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def synthesize_plug_in(unit: Unit, config: Config, family: str) -> Resources:
    """One unit, without elaborating the design around it."""
    netlist = unit_rtlil(modules(plug_in_rtlil(unit, config)), unit.name, {unit.name: [""]})
    return resources_of(_cell_counts(netlist, family)[-1])


def resources_of(cells: dict[str, int]) -> Resources:
    return total(
        Resources(*(count * share for share in _CELL_COSTS.get(cell, Resources())))
        for cell, count in cells.items()
    )


def run_yosys(script: Iterable[str], folder: Path) -> None:
    """YoWASP's prints nothing once ABC has run, so a later error is read from its log."""
    log = folder / "yosys.log"
    try:
        run_tool("Yosys", [*_command(), "-q", "-l", log.name, "-p", "; ".join(script)], folder)
    except TilewrightError:
        text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
        if errors := re.findall(r"^.*ERROR: .*", text, re.MULTILINE):
            raise TilewrightError("\n".join(["Yosys failed:", *errors])) from None
        raise


def yosys_version() -> str:
    return _version(_command())


def _command() -> tuple[str, ...]:
    """The Yosys on PATH, which is faster than YoWASP's, unless it is too old."""
    if found := shutil.which("yosys"):
        major_and_minor = re.findall(r"\d+", _version((found,)))[:2]
        if tuple(map(int, major_and_minor)) >= _OLDEST_VERSION:
            return (found,)
    return FULL_YOSYS


@cache
def _version(command: tuple[str, ...]) -> str:
    return run_tool("Yosys", [*command, "-V"], Path.cwd()).partition("(")[0].strip()


def _cell_counts(rtlil: str, family: str) -> list[dict[str, int]]:
    """Cells by type, once processes have become logic and again after mapping."""
    stages = ("inferred.json", "mapped.json")
    script = (
        "read_rtlil unit.il",
        "proc",
        f"tee -q -o {stages[0]} stat -json -top {UNIT_TOP}",
        "opt_clean -purge",  # Without it, Yosys 0.71 fails an assertion after ABC on some units.
        f"{SYNTHESIS_COMMANDS[family]} -top {UNIT_TOP}",
        # Otherwise LUTs and flip-flops count as modules with nothing in them, not as cells.
        "blackbox =A:whitebox",
        f"tee -q -o {stages[1]} stat -json -top {UNIT_TOP}",
    )

    def build(folder: Path) -> Path:
        (folder / "unit.il").write_text(rtlil, encoding="utf-8")
        run_yosys(script, folder)
        counts = [_read(folder / stage)["design"]["num_cells_by_type"] for stage in stages]
        (folder / "cells.json").write_text(json.dumps(counts), encoding="utf-8")
        return folder / "cells.json"

    key = fingerprint([], rtlil, script, yosys_version())
    return list(_read(cached_file(key, ".cells.json", build)))


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
