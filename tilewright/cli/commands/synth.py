"""tilewright synth"""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import console, progress_bar
from tilewright.cli.options import Hardware, Plugins, output_file, with_option_groups
from tilewright.files import check_outputs, write_text
from tilewright.hw_rtl.synthesis.parts import DEFAULT_PART, PARTS, RESOURCE_NAMES, Part, find_part

if TYPE_CHECKING:
    from tilewright.accel.config import Config
    from tilewright.hw_rtl.synthesis.nextpnr import Timing
    from tilewright.hw_rtl.synthesis.yosys import Synthesis

FORMAT_VERSION = 1


@with_option_groups
def synth(
    hardware: Hardware,
    plugins: Plugins,
    part_name: Annotated[
        str | None,
        Option(
            "--part", metavar="PART", help=f"One of {', '.join(PARTS)}; {DEFAULT_PART} if none."
        ),
    ] = None,
    fmax: Annotated[
        bool, Option("--fmax", help="Also place and route with nextpnr-ecp5. This is slow.")
    ] = False,
    no_route: Annotated[
        bool, Option("--no-route", help="With --fmax, stop after placement and estimate the wires.")
    ] = False,
    json_file: Annotated[Path | None, output_file("--json", "Write the figures as JSON.")] = None,
    liberty: Annotated[
        Path | None,
        Option("--liberty", metavar="FILE", help="Map to these standard cells, not to an FPGA."),
    ] = None,
) -> None:
    """Count a design's FPGA resources, or find its area and clock period in a cell library."""
    config = hardware.load()
    if liberty and (fmax or part_name is not None):
        flag = "--fmax" if fmax else "--part"
        raise TilewrightError(f"{flag} is for an FPGA, and --liberty for a chip. Give one of them.")
    if no_route and not fmax:
        raise TilewrightError("--no-route shortens --fmax. Give both, or neither.")
    part = find_part(DEFAULT_PART if part_name is None else part_name)
    check_outputs([json_file], [hardware.config, liberty, *(plugins.plugin or ())])
    if liberty:
        from tilewright.cli.cell_synthesis import synthesize_cells

        synthesize_cells(config, liberty, json_file)
    else:
        _synthesize_fpga(config, part, fmax, json_file, routes=not no_route)


def _synthesize_fpga(
    config: "Config", part: Part, fmax: bool, json_file: Path | None, *, routes: bool
) -> None:
    from tilewright.hw_rtl.synthesis.nextpnr import check_routable, place_and_route
    from tilewright.hw_rtl.synthesis.yosys import synthesize

    if fmax:
        check_routable(part)
    with progress_bar() as progress:
        result = synthesize(config, part.family, progress=progress)
    _print_resources(result, part)
    fits = not part.shortfalls(result.total)
    figures: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "config": config.to_dict(),
        "tool": result.tool,
        "family": part.family,
        "part": part.name,
        "fits": fits,
        **result.total._asdict(),
        "latches": result.latches,
        "units": {name: unit._asdict() for name, unit in result.units.items()},
    }
    try:
        if fmax and not fits:
            raise TilewrightError(
                f"the design does not fit {part.name}, so it has no Fmax there. Try --config tiny."
            )
        if fmax:
            with progress_bar() as progress:
                timing = place_and_route(config, part, progress, routes=routes)
            _print_timing(timing, "routing" if routes else "placement")
            figures |= dataclasses.asdict(timing) | {"routed": routes}
    finally:
        if json_file:
            write_text(json_file, json.dumps(figures, indent=2) + "\n")


def _print_resources(result: "Synthesis", part: Part) -> None:
    from rich import box
    from rich.table import Column, Table

    columns = (
        Column(name[0].upper() + name[1:], justify="right") for name in RESOURCE_NAMES.values()
    )
    table = Table("Unit", *columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for name, used in (*result.units.items(), ("total", result.total)):
        table.add_row(name.replace("_", " "), *(f"{count:,}" for count in used))
    shares = zip(result.total, part.capacity, strict=True)
    table.add_row(f"of {part.name}", *(f"{used / capacity:.0%}" for used, capacity in shares))
    console().print(table)
    shortfalls = ", ".join(part.shortfalls(result.total))
    verdict = (
        f"does not fit {part.name}: it needs {shortfalls}" if shortfalls else f"fits {part.name}"
    )
    print(f"The design {verdict}.\n{result.tool} inferred {result.latches or 'no'} latches.")


def _print_timing(timing: "Timing", last_step: str) -> None:
    print(
        f"Fmax is {timing.fmax_mhz:.1f} MHz after {last_step}, "
        f"at speed grade {timing.speed_grade}. The critical path has "
        f"{timing.logic_ns:.1f} ns of logic and {timing.routing_ns:.1f} ns of routing:"
    )
    for step in timing.critical_path:
        print(f"{step.arrival_ns:7.2f} ns  {step.net}")
