"""The Verilog, constraints and C headers that LiteX generates for a system, cached as one zip."""

import contextlib
import io
import logging
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright.accel.boards import Board
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.netlist import design_key
from tilewright.hw_rtl.soc.tools import litex_versions

TOP = "system"
ROM_FILE = f"{TOP}_rom.init"
_BUILDERS = ("core", "dram_port", "gateware", "memory_map", "phy_model", "systems")
_SOURCES_KEY = fingerprint(Path(__file__).with_name(f"{name}.py") for name in _BUILDERS)


def gateware_key(board: Board, config: Config, simulated: bool) -> str:
    facts = (
        design_key(config),
        board.name,
        board.chip,
        config.clock_mhz,
        simulated,
        litex_versions(),
    )
    return fingerprint([], _SOURCES_KEY, facts)


def write_gateware(board: Board, config: Config, folder: Path, *, simulated: bool) -> None:
    """Makes gateware/ and firmware/generated/ in `folder`."""

    def build(scratch: Path) -> Path:
        with _quietly():
            _generate(board, config, scratch / "files", simulated)
        return Path(shutil.make_archive(str(scratch / "files"), "zip", scratch / "files"))

    with zipfile.ZipFile(
        cached_file(gateware_key(board, config, simulated), ".zip", build)
    ) as made:
        made.extractall(folder)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """LiteX logs every step, and changes folder without changing back if it fails."""
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.chdir(Path.cwd()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _generate(board: Board, config: Config, folder: Path, simulated: bool) -> None:
    from tilewright.hw_rtl.soc.systems import board_system, simulated_system

    soc = (simulated_system if simulated else board_system)(board, config)
    gateware, platform = folder / "gateware", soc.platform
    platform.output_dir = folder
    try:
        soc.finalize()
    except ValueError as error:
        if "PLL" not in str(error):
            raise
        raise TilewrightError(
            f"clock_mhz = {config.clock_mhz:g}: the PLL of {board.name} cannot make that clock"
        ) from None
    sources = [Path(path) for path, *_ in platform.sources]
    for source in sources:
        if source.parent != gateware:
            shutil.copy(source, gateware)
    platform.sources = [(source.name, "verilog", "work") for source in sources]
    if simulated:
        # With an `always` block for each signal, Verilator sees no false loops.
        verilog = platform.get_verilog(soc.get_fragment(), name=TOP, regular_comb=False)
        (gateware / f"{TOP}.v").write_text(verilog.main_source, encoding="utf-8")
    else:
        soc.build(build_dir=str(gateware), build_name=TOP, run=False)
        _keep_portable_scripts(gateware)
    _write_headers(soc, folder / "firmware" / "generated")


def _keep_portable_scripts(gateware: Path) -> None:
    """The project has its own for the open tools, and Vivado's loses the folder's name."""
    for script in (*gateware.glob("build_*"), *gateware.glob("*.ys")):
        script.unlink()
    for script in gateware.glob("*.tcl"):
        text = script.read_text(encoding="utf-8").replace(f"{gateware.resolve()}/", "")
        script.write_text(text, encoding="utf-8")


def _write_headers(soc: Any, folder: Path) -> None:
    from litedram.init import get_sdram_phy_c_header
    from litex.soc.integration import export

    dram, csr_base = soc.sdram.controller.settings, soc.mem_regions["csr"].origin
    headers = {
        "csr.h": export.get_csr_header(soc.csr_regions, soc.constants, csr_base),
        "soc.h": export.get_soc_header(soc.constants),
        "mem.h": export.get_mem_header(soc.mem_regions),
        "sdram_phy.h": get_sdram_phy_c_header(dram.phy, dram.timing, dram.geom),
        "regions.ld": export.get_linker_regions(soc.mem_regions),
        "output_format.ld": export.get_linker_output_format(soc.cpu),
    }
    folder.mkdir(parents=True)
    for name, text in headers.items():
        (folder / name).write_text(text, encoding="utf-8")
