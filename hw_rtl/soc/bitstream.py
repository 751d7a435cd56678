"""From a project's Verilog to an ECP5's bitstream, with Yosys, nextpnr and ecppack."""

import json
import shutil
import zipfile
from pathlib import Path
from typing import NamedTuple

from tilewright.accel.boards import Board
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.soc.firmware import shell_script
from tilewright.hw_rtl.soc.fit import check_resources
from tilewright.hw_rtl.soc.gateware import ROM_FILE, TOP, gateware_key
from tilewright.hw_rtl.synthesis.parts import PARTS, Resources
from tilewright.hw_rtl.synthesis.yosys import (
    MAP_FOR_SPEED,
    SYNTHESIS_COMMANDS,
    Progress,
    resources_of,
    run_yosys,
    yosys_version,
)
from tilewright.hw_rtl.tools import ecp5_command, run_tool

BITSTREAM_FILE = f"{TOP}.bit"
_CELLS_FILE, _TIMING_FILE, _SCRIPT_FILE = "cells.json", "timing.json", "synthesis.ys"
_DEVICES = {
    "ulx3s": ("--85k", "--package", "CABGA381", "--speed", "6"),
    "ecpix5": ("--um5g-85k", "--package", "CABGA554", "--speed", "8"),
}


class Routed(NamedTuple):
    resources: Resources
    fmax_mhz: float


def is_routable(board: Board) -> bool:
    return board.name in _DEVICES


def check_routable(board: Board) -> None:
    if not is_routable(board):
        raise TilewrightError(
            f"the open tools build bitstreams for {' and '.join(_DEVICES)}. For {board.name}, "
            "leave out --bitstream, and give the project to Vivado as its README says."
        )
    for name, *_ in _routing_commands(board):
        _command(name)


def write_scripts(board: Board, folder: Path) -> None:
    """The same steps for a user to run. Other boards get the synthesis, to count their cells."""
    (folder / _SCRIPT_FILE).write_text(
        "\n".join(_synthesis(board, folder)) + "\n", encoding="utf-8"
    )
    if is_routable(board):
        commands = [("yosys", "-q", _SCRIPT_FILE), *_routing_commands(board)]
        (folder / "build.sh").write_text(shell_script(commands), encoding="utf-8")


def synthesize_system(board: Board, config: Config, folder: Path) -> Resources:
    """Leaves the netlist in `folder`, which is a project's gateware."""
    script = _synthesis(board, folder)

    def build(scratch: Path) -> Path:
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        run_yosys(script, scratch)
        return _zipped(scratch, f"{TOP}.json", _CELLS_FILE)

    facts = gateware_key(board, config, simulated=False), script, yosys_version()
    shutil.unpack_archive(
        cached_file(fingerprint([folder / ROM_FILE], facts), ".zip", build), folder
    )
    cells = json.loads((folder / _CELLS_FILE).read_text(encoding="utf-8"))
    return resources_of(cells["design"]["num_cells_by_type"])


def build_bitstream(board: Board, config: Config, folder: Path, progress: Progress) -> Routed:
    """Leaves it in `folder`, if it meets its clock."""
    progress("Synthesising the system", 0, 2)
    resources = synthesize_system(board, config, folder)
    check_resources(board, resources)
    commands = [(name, [*_command(name), *rest]) for name, *rest in _routing_commands(board)]
    inputs = [folder / f"{TOP}.json", folder / f"{TOP}.lpf"]

    def build(scratch: Path) -> Path:
        for path in inputs:
            shutil.copy(path, scratch)
        for name, command in commands:
            run_tool(name, command, scratch)
        return _zipped(scratch, BITSTREAM_FILE, _TIMING_FILE)

    progress("Placing and routing, which is slow", 1, 2)
    with zipfile.ZipFile(cached_file(fingerprint(inputs, commands), ".zip", build)) as results:
        fmax_mhz = _checked_fmax(results.read(_TIMING_FILE), config)
        results.extractall(folder)
    (folder / f"{TOP}.json").unlink()
    return Routed(resources, fmax_mhz)


def _checked_fmax(report: bytes, config: Config) -> float:
    """Of the system's clock. Those of its PHY and its reset must be met too."""
    clocks = json.loads(report)["fmax"].values()
    for clock in clocks:
        if clock["achieved"] < clock["constraint"]:
            raise TilewrightError(
                f"clock_mhz = {config.clock_mhz:g}: once routed, the system reaches "
                f"{clock['achieved']:.1f} MHz where it needs {clock['constraint']:.1f}, so no "
                "bitstream was written. Lower clock_mhz, or make the design smaller."
            )
    own = min(clocks, key=lambda clock: abs(clock["constraint"] - config.clock_mhz))
    return round(float(own["achieved"]), 1)


def _synthesis(board: Board, folder: Path) -> list[str]:
    sources = " ".join(sorted(path.name for path in folder.glob("*.v")))
    return [
        f"read_verilog {sources}",
        *[MAP_FOR_SPEED] * is_routable(board),
        f"{SYNTHESIS_COMMANDS[PARTS[board.part].family]} -top {TOP}",
        "blackbox =A:whitebox",
        f"tee -q -o {_CELLS_FILE} stat -json -top {TOP}",
        f"write_json {TOP}.json",
    ]


def _routing_commands(board: Board) -> list[tuple[str, ...]]:
    # The default router does not converge on a design this dense in wide multiplexers.
    route = (
        *("nextpnr-ecp5", *_DEVICES[board.name], "--router", "router2", "--placer", "static"),
        *("--seed", "1", "--timing-allow-fail", "--json", f"{TOP}.json", "--lpf", f"{TOP}.lpf"),
        *("--textcfg", f"{TOP}.config", "--report", _TIMING_FILE, "--log", "nextpnr.log"),
    )
    return [route, ("ecppack", "--compress", f"{TOP}.config", BITSTREAM_FILE)]


def _command(name: str) -> tuple[str, ...]:
    return ecp5_command(name, needed_for="a bitstream", extra="soc")


def _zipped(folder: Path, *names: str) -> Path:
    with zipfile.ZipFile(folder / "results.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.write(folder / name, name)
    return folder / "results.zip"
