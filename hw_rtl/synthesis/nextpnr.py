"""Fmax and the critical path, from nextpnr-ecp5."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.names import TOP_MODULE
from tilewright.hw_rtl.netlist import rtlil_file
from tilewright.hw_rtl.synthesis.delays import critical_path
from tilewright.hw_rtl.synthesis.floorplan import SITES, pin_multipliers
from tilewright.hw_rtl.synthesis.parts import Part
from tilewright.hw_rtl.synthesis.units import modules, port_declarations
from tilewright.hw_rtl.synthesis.yosys import (
    MAP_FOR_SPEED,
    SYNTHESIS_COMMANDS,
    Progress,
    run_yosys,
    yosys_version,
)
from tilewright.hw_rtl.tools import ecp5_command, run_tool

SPEED_GRADE = 8

_PINS = 'LOCATE COMP "clk" SITE "G2";\n'
"""A dedicated clock pin. From others, the router may not reach the clock network."""
_DEVICE_FLAGS = {"ecp5-25f": "--25k", "ecp5-45f": "--45k", "ecp5-85f": "--85k"}
_PLACE_ONLY = ("--no-route", "--log", "placed.log", "--sdf", "placed.sdf", "--write", "placed.json")
_LOGGED_FMAX = re.compile(r"Max frequency for clock .*: ([\d.]+) MHz")


@dataclass(frozen=True)
class PathStep:
    net: str
    arrival_ns: float


@dataclass(frozen=True)
class Timing:
    speed_grade: int
    fmax_mhz: float
    logic_ns: float
    routing_ns: float
    critical_path: list[PathStep]
    """The nets on it that have names in the design."""


def check_routable(part: Part) -> None:
    """Fail now, rather than after synthesis, if there will be no Fmax."""
    if part.name not in _DEVICE_FLAGS:
        raise TilewrightError(
            f"Fmax comes from nextpnr-ecp5, which cannot route {part.name}. "
            f"Choose one of {', '.join(_DEVICE_FLAGS)}."
        )
    _command()


def place_and_route(
    config: Config, part: Part, progress: Progress | None = None, *, routes: bool = True
) -> Timing:
    """Of the flattened design, with a register on every port, aiming at `config.clock_mhz`. Unless
    it `routes`, the wires' delays are nextpnr's estimates from the placement."""
    check_routable(part)
    report = progress or (lambda *_: None)
    report("Synthesising the whole design", 0, 2)
    netlist, sites = _flat_netlist(config), SITES.get(part.name, [])
    # The default router does not converge on a design this dense in wide multiplexers.
    options = (
        *(_DEVICE_FLAGS[part.name], "--package", "CABGA381", "--speed", str(SPEED_GRADE)),
        *("--freq", str(config.clock_mhz), "--timing-allow-fail", "--router", "router2"),
        *("--placer", "static", "--lpf", "pins.lpf", "--lpf-allow-unconstrained"),
        *("--seed", "1", "--json", "design.json", "--report", "report.json", "--quiet"),
        *(() if routes else _PLACE_ONLY),
    )

    def build(folder: Path) -> Path:
        design = json.loads(netlist.read_text(encoding="utf-8"))
        pin_multipliers(design["modules"]["harness"]["cells"], sites)
        (folder / "design.json").write_text(json.dumps(design), encoding="utf-8")
        (folder / "pins.lpf").write_text(_PINS, encoding="utf-8")
        run_tool("nextpnr", [*_command(), *options], folder)
        if not routes:
            (folder / "report.json").write_text(_report_of_placement(folder), encoding="utf-8")
        return folder / "report.json"

    report("Placing and routing" if routes else "Placing", 1, 2)
    path = cached_file(
        fingerprint([netlist], options, sites, _PINS, _command()), ".timing.json", build
    )
    return read_timing(path.read_text(encoding="utf-8"))


def _report_of_placement(folder: Path) -> str:
    """nextpnr's own report has timing only after routing."""
    *_, fmax_mhz = _LOGGED_FMAX.findall((folder / "placed.log").read_text(encoding="utf-8"))
    path = critical_path(folder / "placed.sdf", folder / "placed.json")
    return json.dumps(
        {
            "fmax": {"clk": {"achieved": float(fmax_mhz)}},
            "critical_paths": [{"from": "clk", "to": "clk", "path": path}],
        }
    )


def read_timing(report: str) -> Timing:
    """The figures for the one clock in a report that nextpnr wrote."""
    content = json.loads(report)
    (clock,) = content["fmax"].values()
    (path,) = (p["path"] for p in content["critical_paths"] if p["from"] == p["to"] != "<async>")
    steps, arrival_ns = [], 0.0
    for segment in path:
        arrival_ns += segment["delay"]
        if "$" not in (net := segment.get("net", "$")):
            steps.append(PathStep(net.removeprefix("accelerator."), round(arrival_ns, 2)))
    routing_ns = sum(segment["delay"] for segment in path if segment["type"] == "routing")
    figures = clock["achieved"], arrival_ns - routing_ns, routing_ns
    fmax_mhz, logic_ns, routing_ns = (round(figure, 2) for figure in figures)
    return Timing(SPEED_GRADE, fmax_mhz, logic_ns, routing_ns, steps)


def _command() -> tuple[str, ...]:
    return ecp5_command("nextpnr-ecp5", needed_for="Fmax", extra="explore")


def _flat_netlist(config: Config) -> Path:
    rtlil = rtlil_file(config).read_text(encoding="utf-8")
    harness = _harness(port_declarations(modules(rtlil)[TOP_MODULE]))
    script = (
        "read_rtlil design.il",
        "read_verilog harness.v",
        MAP_FOR_SPEED,
        f"{SYNTHESIS_COMMANDS['ecp5']} -top harness",
        "blackbox =A:whitebox",
        "write_json design.json",
    )

    def build(folder: Path) -> Path:
        (folder / "design.il").write_text(rtlil, encoding="utf-8")
        (folder / "harness.v").write_text(harness, encoding="utf-8")
        run_yosys(script, folder)
        return folder / "design.json"

    return cached_file(
        fingerprint([], rtlil, harness, script, yosys_version()), ".ecp5.json", build
    )


def _harness(declarations: list[str]) -> str:
    """A top of three pins. One shift register drives the inputs and another absorbs the outputs,
    so that no logic is optimised away and paths to and from the ports are timed."""
    bits, connections = {"input": 0, "output": 0}, [".clk(clk)"]
    for declaration in declarations:
        _, _, width, direction, *_, name = declaration.replace("\\", "").split()
        if name != "clk":
            connections.append(f".{name}({direction}s[{bits[direction]} +: {width}])")
            bits[direction] += int(width)
    return f"""
module harness(input clk, input serial_in, output serial_out);
  reg [{bits["input"] - 1}:0] inputs;
  wire [{bits["output"] - 1}:0] outputs;
  reg [{bits["output"] - 1}:0] signature;
  always @(posedge clk) begin
    inputs <= {{inputs, serial_in}};
    signature <= (signature >> 1) ^ outputs;
  end
  assign serial_out = signature[0];
  {TOP_MODULE} accelerator({", ".join(connections)});
endmodule
"""
