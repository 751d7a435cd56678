"""tilewright soc"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tilewright.accel.boards import (
    BOARDS,
    Board,
    board_keys,
    board_of,
    find_board,
    is_decided_by_board,
)
from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import note, plain, progress_bar
from tilewright.cli.options import (
    Compiling,
    Feeding,
    Hardware,
    Model,
    output_file,
    with_option_groups,
)
from tilewright.files import check_outputs, make_folder, write_text

if TYPE_CHECKING:
    from tilewright.accel.config import Config
    from tilewright.hardware.on_board import OnBoard

FORMAT_VERSION = 1
_ROWS = {"accelerator_cycles": "Accelerator", "end_to_end_cycles": "End to end"}


@with_option_groups
def soc(
    model: Model,
    board_name: Annotated[
        str, Option("--board", metavar="BOARD", help=f"One of {', '.join(BOARDS)}.")
    ],
    hardware: Hardware,
    compiling: Compiling,
    feeding: Feeding,
    folder: Annotated[
        Path | None,
        Option(
            "--project",
            "-o",
            metavar="DIR",
            help="The folder for the project. Without --simulate, it is soc-BOARD by default.",
        ),
    ] = None,
    simulate: Annotated[
        bool, Option("--simulate", help="Run the whole system under Verilator.")
    ] = False,
    bitstream: Annotated[
        bool, Option("--bitstream", help="Also build an ECP5's bitstream. This is slow.")
    ] = False,
    output: Annotated[
        Path | None, output_file("--output", "With --simulate, write the outputs as .npz.")
    ] = None,
    json_file: Annotated[Path | None, output_file("--json", "Write the figures as JSON.")] = None,
) -> None:
    """Build a RISC-V system with the accelerator for a board, and firmware that runs a model."""
    from tilewright.hardware.on_board import OnBoard
    from tilewright.hw_rtl.soc.fit import check_fit
    from tilewright.hw_rtl.soc.project import check_folder

    board = find_board(board_name)
    if output and not simulate:
        raise TilewrightError(
            "--output takes the outputs of a simulated run, so add --simulate. "
            "A project's folder is --project."
        )
    if folder is None and (bitstream or not simulate):
        folder = Path(f"soc-{board.name}")
    check_outputs((output, json_file), (model, hardware.config, feeding.input, *compiling.files))
    feeding.check()
    config = _config_on(board, hardware, model)
    _check_tools(board, simulate, bitstream)
    if folder:
        check_folder(folder)
    with progress_bar() as progress:
        check_fit(board, config, progress)
        module = compiling.compile(model, config, progress, device="sim")
        system = OnBoard(module, board, feeding.read(module), progress or _no_progress)
    for text in system.report.notes:
        note(text)

    figures: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "board": board.name,
        "config": config.to_dict(),
        "predicted": system.predicted._asdict(),
    }
    if folder:
        figures |= _write_project(system, board, config, make_folder(folder), bitstream)
    if simulate:
        figures |= _simulate(system, output)
    if json_file:
        write_text(json_file, json.dumps(figures, indent=2) + "\n")
    _print_cycles(figures)


def _no_progress(*_: object) -> None:
    pass


def _config_on(board: Board, hardware: Hardware, model: str) -> "Config":
    """The accelerator is the user's, or else the board's preset. So is the clock, where the user
    states one or the design is for this board. DRAM and the host are always the board's."""
    from tilewright.accel.config import Config
    from tilewright.accel.config_file import flatten, read_toml
    from tilewright.accel.presets import PRESETS
    from tilewright.modules.module_file import is_module

    if hardware.config is None and not is_module(model):
        hardware = Hardware(board.name, hardware.changes)
    given, stated = hardware.load(model), flatten(hardware.overrides)
    if hardware.config and hardware.config.strip().lower() not in PRESETS:
        stated |= read_toml(hardware.config)
    wanted, defaults = given.to_dict(), Config().to_dict()
    keeps_clock = "clock_mhz" in stated or board_of(wanted) is board
    clock_mhz = given.clock_mhz if keeps_clock else board.clock_mhz
    reset = {key: value for key, value in defaults.items() if is_decided_by_board(key)}
    config = given.override(reset | board_keys(board, clock_mhz))
    if clock_mhz > board.clock_mhz:
        note(
            f"clock_mhz = {clock_mhz:g} is above {board.name}'s usual {board.clock_mhz:g}, "
            "and the FPGA may not reach it"
        )
    used = config.to_dict()
    if unused := [k for k in wanted if k in stated and wanted[k] not in (used[k], defaults[k])]:
        note(f"the board and its clock decide {', '.join(unused)}, so those given are not used")
    return config


def _check_tools(board: Board, simulate: bool, bitstream: bool) -> None:
    from tilewright.hw_rtl.soc import tools
    from tilewright.hw_rtl.soc.bitstream import check_routable

    tools.litex_versions()
    tools.toolchain_prefix()
    if simulate:
        tools.check_simulator_tools()
    if bitstream:
        check_routable(board)


def _write_project(
    system: "OnBoard", board: Board, config: "Config", folder: Path, bitstream: bool
) -> dict[str, Any]:
    from tilewright.hw_rtl.soc.bitstream import BITSTREAM_FILE, build_bitstream
    from tilewright.hw_rtl.soc.project import replacing_project, write_project
    from tilewright.hw_rtl.synthesis.parts import RESOURCE_NAMES

    with progress_bar() as progress, replacing_project(folder) as scratch:
        (progress or _no_progress)("Generating the system", 0, 1)
        write_project(board, config, system.model, scratch)
    print(f"Wrote a project for {board.name} to {plain(str(folder))}; its README.md has the steps.")
    if not bitstream:
        return {}
    with progress_bar() as progress:
        routed = build_bitstream(board, config, folder / "gateware", progress or _no_progress)
    used = routed.resources._asdict()
    listed = ", ".join(f"{count:,} {RESOURCE_NAMES[name]}" for name, count in used.items())
    print(f"gateware/{BITSTREAM_FILE} reaches {routed.fmax_mhz} MHz, with {listed}.")
    return {"bitstream": used | {"fmax_mhz": routed.fmax_mhz}}


def _simulate(system: "OnBoard", output: Path | None) -> dict[str, Any]:
    from tilewright.runtime.array_files import write_arrays

    with progress_bar() as progress:
        result = system.simulate(progress or _no_progress)
    if output:
        write_arrays(output, result.outputs)
    verdict = "equal the simulator's"
    if result.largest_difference:
        verdict = f"are within {result.largest_difference:.2g} of the simulator's, as floats round"
    print(f"The firmware ran the model {len(result.runs)} times. Its outputs {verdict}.")
    runs = [cycles._asdict() for cycles in result.runs]
    return {"measured": runs[-1], "runs": runs}


def _print_cycles(figures: dict[str, Any]) -> None:
    from tilewright.report.units import seconds_text

    predicted, measured = figures["predicted"], figures.get("measured")
    clock_mhz = figures["config"]["clock_mhz"]
    heading = f"Cycles at {clock_mhz:g} MHz"
    print(f"\n{heading:<20}{'Predicted':>14}" + f"{'Measured':>14}{'Error':>9}" * bool(measured))
    for key, title in _ROWS.items():
        line = f"{title:<20}{predicted[key]:>14,}"
        if measured:
            error = f"{predicted[key] / measured[key] - 1:+.1%}" if measured[key] else "-"
            line += f"{measured[key]:>14,}{error:>9}"
        print(line)
    seconds = (measured or predicted)["end_to_end_cycles"] / clock_mhz / 1e6
    print(f"A run {'takes' if measured else 'should take'} {seconds_text(seconds)}.")
