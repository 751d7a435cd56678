"""The critical path of a design that is placed and not routed. nextpnr prints only its Fmax, but
writes its estimate of every delay as SDF."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

_PS_PER_NS = 1000
_WORST = r"\(-?\d+:-?\d+:(-?\d+)\)"
_INSTANCE = re.compile(r"\(INSTANCE (.*)\)")
_WIRE = re.compile(rf"\(INTERCONNECT (\S+) (\S+) {_WORST}")
_THROUGH_CELL = re.compile(rf"\(IOPATH (\S+) (\S+) {_WORST}")
_SETUP = re.compile(rf"\(SETUPHOLD \(posedge (\S+)\) \(\S+ \S+\) {_WORST}")
_CLOCK_PINS = ("CLK", "CLKA", "CLKB")

_LAUNCH, _CAPTURE = "launch", "capture"
"""The clock edges at which every path begins and ends. Other nodes are pins, as `cell/pin`."""


class _Arc(NamedTuple):
    source: str
    delay_ps: int
    is_wire: bool = False


def critical_path(sdf: Path, netlist: Path) -> list[dict[str, Any]]:
    """Its segments, in the form of nextpnr's report."""
    with sdf.open(encoding="utf-8") as lines:
        arcs_into = _read_arcs(lines)
    sources = {pin: [arc.source for arc in arcs] for pin, arcs in arcs_into.items()}
    arrival_ps, latest_arc = {_LAUNCH: 0}, {}
    for pin in TopologicalSorter(sources).static_order():
        if timed := [arc for arc in arcs_into[pin] if arc.source in arrival_ps]:
            latest_arc[pin] = arc = max(timed, key=lambda a: arrival_ps[a.source] + a.delay_ps)
            arrival_ps[pin] = arrival_ps[arc.source] + arc.delay_ps

    nets, pin = _nets_by_pin(netlist), _CAPTURE
    segments: list[dict[str, Any]] = []
    while pin != _LAUNCH:
        arc = latest_arc[pin]
        kind = {"type": "routing", "net": nets[pin]} if arc.is_wire else {"type": "logic"}
        segments.insert(0, {"delay": arc.delay_ps / _PS_PER_NS, **kind})
        pin = arc.source
    return segments


def _read_arcs(lines: Iterable[str]) -> dict[str, list[_Arc]]:
    arcs_into, cell = defaultdict(list), ""
    for line in lines:
        line = line.strip().replace("\\", "")
        if found := _WIRE.match(line):
            arcs_into[found[2]].append(_Arc(found[1], int(found[3]), is_wire=True))
        elif found := _THROUGH_CELL.match(line):
            source = _LAUNCH if found[1] in _CLOCK_PINS else f"{cell}/{found[1]}"
            arcs_into[f"{cell}/{found[2]}"].append(_Arc(source, int(found[3])))
        elif found := _SETUP.match(line):
            arcs_into[_CAPTURE].append(_Arc(f"{cell}/{found[1]}", int(found[2])))
        elif found := _INSTANCE.match(line):
            cell = found[1]
    return arcs_into


def _nets_by_pin(netlist: Path) -> dict[str, str]:
    (module,) = json.loads(netlist.read_text(encoding="utf-8"))["modules"].values()
    names = {bit: name for name, net in module["netnames"].items() for bit in net["bits"]}
    return {
        f"{name}/{pin}".replace("\\", ""): names[bits[0]]
        for name, cell in module["cells"].items()
        for pin, bits in cell["connections"].items()
        if bits and bits[0] in names
    }
