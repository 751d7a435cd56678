import math
import re
import subprocess

import pytest

from support.eda import require_tool
from support.liberty import CLOCK_TO_OUTPUT, FALL, PER_LOAD, RISE, SETUP, toy_library
from support.shared import shared
from tilewright import Config, TilewrightError
from tilewright.hw_rtl.silicon.gates import CONSTANT
from tilewright.hw_rtl.silicon.liberty import read_library
from tilewright.hw_rtl.silicon.paths import slowest_paths
from tilewright.hw_rtl.silicon.synthesis import map_units


def module(gates, ports=(), children=None, macros=()):
    return {
        "net_count": 9,
        "ports": ports,
        "gates": gates,
        "macros": macros,
        "children": children or {},
    }


def test_a_path_is_followed_into_another_unit_and_back():
    """A flip-flop drives two inverters in a child. One of those drives a third, which returns."""
    parent = module({"DFF": {"CK": [2], "D": [4], "Q": [3]}}, children={"child": [[3], [4]]})
    child = module(
        {"INV": {"A": [6, 5, 5], "Y": [7, 6, 8]}, "DFF": {"CK": [2], "D": [8], "Q": [3]}},
        ports=[[5], [7]],
    )
    paths = slowest_paths({"a": {"top": parent}, "b": {"child": child}}, toy_library(), None)
    launch = CLOCK_TO_OUTPUT + 2 * PER_LOAD
    # Of two inverters in a row, only one can rise.
    there_and_back = launch + RISE + FALL + 2 * PER_LOAD + SETUP
    assert paths["a"] == (pytest.approx(there_and_back / 1000), "a", "a", False)
    assert paths["b"] == (pytest.approx((launch + RISE + PER_LOAD + SETUP) / 1000), "a", "b", False)


def test_a_macro_starts_a_path_at_its_access_time_and_ends_another():
    macro = {"bits": 1, "words": 64, "read_ports": 1, "inputs": [4], "outputs": [3]}
    units = {"a": {"top": module({"BUF": {"A": [3], "Y": [4]}}, macros=[macro])}}
    paths = slowest_paths(units, toy_library(), lambda _: 2.0)
    assert paths == {"a": (pytest.approx(2 + RISE / 1000), "a", "a", True)}


def test_a_loop_of_gates_is_refused():
    units = {"a": {"top": module({"INV": {"A": [3, 4], "Y": [4, 3]}})}}
    with pytest.raises(TilewrightError, match="a loop of gates"):
        slowest_paths(units, toy_library(), None)


def as_verilog(modules, library):
    """With the hierarchy kept, so that OpenSTA joins the nets for itself."""
    numbers, lines = {name: f"m{number}" for number, name in enumerate(modules)}, []
    for name, mapped in modules.items():
        ports = [
            (f"p{i}_{j}", net)
            for i, nets in enumerate(mapped["ports"])
            for j, net in enumerate(nets)
        ]
        wires = {net: port for port, net in ports}
        lines.append(f"module {numbers[name]} ({', '.join(['clk', *dict(ports)])}); input clk;")
        lines += [f"inout {port};" for port, _ in ports]
        lines += [f"assign {p} = {wires[net]};" for p, net in ports if net and wires[net] != p]

        def connected(pins, wires=wires):
            return ", ".join(f".{p}({wires.get(n, f'n{n}')})" for p, n in pins if n != CONSTANT)

        for cell, pins in mapped["gates"].items():
            clock = ".CLK(clk), " * library.cells[cell].is_flip_flop
            others = {pin: nets for pin, nets in pins.items() if pin != "CLK"}
            for nets in zip(*others.values(), strict=True):
                own = connected(zip(others, nets, strict=True))
                lines.append(f"{cell} g{len(lines)} ({clock}{own});")
        for child in mapped["children"].keys() & modules.keys():
            outside = enumerate(mapped["children"][child])
            own = connected((f"p{i}_{j}", n) for i, nets in outside for j, n in enumerate(nets))
            lines.append(f"{numbers[child]} g{len(lines)} (.clk(clk), {own});")
        lines.append("endmodule")
    return "\n".join(lines), numbers[min(modules, key=len)]


@pytest.mark.full
def test_the_period_is_opensta_s(tmp_path):
    require_tool("sta", "opensta")
    file = shared("technology/sg13g2.lib")
    library = read_library(file.read_bytes(), file.name)
    units = map_units(Config.load("tiny"), library, ["sequencer", "array", "move"])
    paths = slowest_paths(units, library, lambda _: -math.inf)

    verilog, top = as_verilog({n: m for unit in units.values() for n, m in unit.items()}, library)
    (tmp_path / "design.v").write_text(verilog)
    # OpenSTA would add the wires that the library guesses from a net's fanout.
    (tmp_path / "cells.lib").write_text(re.sub(r"default_wire_load\w* *:.*", "", library.text))
    (tmp_path / "run.tcl").write_text(
        f"read_liberty cells.lib\nread_verilog design.v\nlink_design {top}\n"
        "create_clock -period 100 clk\nreport_checks -digits 4\nexit\n"
    )
    done = subprocess.run(["sta", "run.tcl"], cwd=tmp_path, capture_output=True, text=True)
    slack = float(re.search(r"(\S+) +slack", done.stdout)[1])
    assert max(paths.values()).delay_ns == pytest.approx(100 - slack, rel=0.005)
