"""A design's area and clock period in a library's cells, with its SRAM as modelled macros."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tilewright.accel.config import Config
from tilewright.hw_rtl.silicon.gates import Macro, Module, map_unit
from tilewright.hw_rtl.silicon.liberty import Library
from tilewright.hw_rtl.silicon.paths import Path, slowest_paths
from tilewright.hw_rtl.silicon.sram import Sram, sram
from tilewright.hw_rtl.silicon.technology import NAND2_UM2, NODE_NM, UM2_PER_MM2
from tilewright.hw_rtl.synthesis.yosys import Progress, for_each_unit, yosys_version


@dataclass(frozen=True)
class UnitArea:
    logic_area_um2: float
    logic_nand2: float
    sram_area_um2: float


@dataclass(frozen=True)
class CellSynthesis:
    tool: str
    units: dict[str, UnitArea]
    paths: dict[str, Path]
    """The slowest that ends in each unit that has a register."""

    @property
    def total(self) -> UnitArea:
        columns = zip(*(vars(unit).values() for unit in self.units.values()), strict=True)
        return UnitArea(*map(math.fsum, columns))

    @property
    def critical_path(self) -> Path:
        return max(self.paths.values())


def area_scale(library: Library) -> float:
    """From the SRAM model's node to the library's. A liberty file does not state its node, so the
    size of its NAND2 stands for that."""
    return library.nand2_um2 / NAND2_UM2


def node_nm(library: Library) -> float:
    return NODE_NM * math.sqrt(area_scale(library))


def synthesize(config: Config, library: Library, progress: Progress | None = None) -> CellSynthesis:
    units = map_units(config, library, progress=progress)
    if progress:
        progress("Timing", len(units), len(units))

    def access_ns(macro: Macro) -> float:
        return _sram(macro).access_ns * node_nm(library) / NODE_NM

    areas = {name: area_of(modules, library) for name, modules in units.items()}
    return CellSynthesis(yosys_version(), areas, slowest_paths(units, library, access_ns))


def map_units(
    config: Config,
    library: Library,
    units: Iterable[str] | None = None,
    progress: Progress | None = None,
) -> dict[str, dict[str, Module]]:
    return for_each_unit(config, lambda rtlil: map_unit(rtlil, library), units, progress)


def area_of(modules: Mapping[str, Module], library: Library) -> UnitArea:
    logic = math.fsum(
        library.cells[cell].area_um2 * max(map(len, pins.values()))
        for module in modules.values()
        for cell, pins in module["gates"].items()
    )
    sram_mm2 = sum(
        _sram(macro).area_mm2 for module in modules.values() for macro in module["macros"]
    )
    return UnitArea(logic, logic / library.nand2_um2, sram_mm2 * UM2_PER_MM2 * area_scale(library))


def _sram(macro: Macro) -> Sram:
    return sram(macro["bits"], macro["words"], copies=macro["read_ports"])
