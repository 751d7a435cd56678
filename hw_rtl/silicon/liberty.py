"""A library of standard cells: their areas, and their delays by slew and load."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.silicon.liberty_syntax import Damage, Group, parse
from tilewright.hw_rtl.silicon.truth_tables import truth_table

Floats = NDArray[np.float64]

RISE, FALL = EDGES = (0, 1)

_EDGE_NAMES = ("rise", "fall")
_CAUSES = {
    "positive_unate": ((RISE,), (FALL,)),
    "negative_unate": ((FALL,), (RISE,)),
    "non_unate": (EDGES, EDGES),
}
"""The edges of an input that make the output rise, and those that make it fall."""

_AXES = {
    "input_net_transition": 0,
    "related_pin_transition": 0,
    "total_output_net_capacitance": 1,
    "constrained_pin_transition": 1,
}
_DIRECTIONS = ("input", "output", "inout", "internal")
_NANOSECONDS = {"ps": 1e-3, "ns": 1.0, "us": 1e3}
_STATE_GROUPS = ("ff", "ff_bank", "latch", "latch_bank", "statetable", "memory", "bus", "bundle")
_MOST_GATE_INPUTS = 12
"""A cell with more is no gate that a mapper uses, and its truth table would be long."""

_NAND2, _INVERTER, _BUFFER = (2, 0b0111), (1, 0b01), (1, 0b10)
"""Each is a count of inputs and a truth table."""

_GZIP_MAGIC = b"\x1f\x8b"


class Table(NamedTuple):
    """A time by an input's slew and the output's load, or by a clock's slew and the data's."""

    axes: tuple[Floats, Floats]
    values: Floats

    def at(self, first: Floats, second: Floats) -> Floats:
        """Bilinear between the entries, and beyond the last ones too."""
        row, down = _locate(self.axes[0], first)
        column, across = _locate(self.axes[1], second)
        upper, lower = (
            self.values[line, column] * (1 - across) + self.values[line, column + 1] * across
            for line in (row, row + 1)
        )
        return np.asarray(upper * (1 - down) + lower * down)


class Arc(NamedTuple):
    """From an input pin to one edge of an output pin."""

    source: str
    causes: tuple[int, ...]
    target: str
    edge: int
    delay: Table
    slew: Table


class Setup(NamedTuple):
    pin: str
    edge: int
    time: Table


@dataclass(frozen=True)
class Cell:
    area_um2: float
    is_flip_flop: bool
    loads: dict[str, tuple[float, ...]]
    """Of each input, as it rises and as it falls."""
    arcs: list[Arc]
    """A flip-flop has only those from its clock."""
    setups: list[Setup]


@dataclass(frozen=True)
class Library:
    name: str
    text: str
    cells: dict[str, Cell]
    """Those that synthesis may use."""
    nand2_um2: float
    smallest_buffer: str
    unit_ns: float
    """What the tables' times are multiples of."""


def read_library(content: bytes, file_name: str) -> Library:
    if content.startswith(_GZIP_MAGIC):
        raise TilewrightError(f"{file_name} is compressed. Unpack it first, with gunzip.")
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    try:
        return _library(parse(text), text)
    except Damage as damage:
        raise TilewrightError(f"{file_name}, {damage}") from None


def _library(library: Group, text: str) -> Library:
    templates = {group.name: group for group in library.each("lu_table_template")}
    usable = [cell for cell in library.each("cell") if cell.text("dont_use").lower() != "true"]
    cells = {cell.name: _cell(cell, templates) for cell in usable}
    smallest: dict[tuple[int, int] | None, str] = {}
    for cell in sorted(usable, key=lambda cell: cells[cell.name].area_um2):
        function, area = _function(cell), cells[cell.name].area_um2
        if function and function[0] and not (area and cells[cell.name].arcs):
            raise Damage(cell.line, f"{cell} has no {'tables of delays' if area else 'area'}")
        smallest.setdefault(function, cell.name)
    needs = {
        "two-input NAND": _NAND2 in smallest,
        "inverter": _INVERTER in smallest,
        "buffer": _BUFFER in smallest,
        "flip-flop for a rising clock": any(cell.setups for cell in cells.values()),
    }
    if missing := [name for name, is_there in needs.items() if not is_there]:
        raise Damage(library.line, f"{library} has no {missing[0]}, which synthesis needs")
    nand2_um2 = cells[smallest[_NAND2]].area_um2
    return Library(library.name, text, cells, nand2_um2, smallest[_BUFFER], _unit_ns(library))


def _unit_ns(library: Group) -> float:
    unit = library.text("time_unit", "1ns")
    if not (match := re.fullmatch(r"(10*)\s*([pnu]s)", unit.lower())):
        raise Damage(library.required("time_unit").line, f"time_unit {unit!r} is not like '1ns'")
    return int(match[1]) * _NANOSECONDS[match[2]]


def _pins(cell: Group, *directions: str) -> dict[str, Group]:
    pins = {name: pin for pin in cell.each("pin") for name in pin.names}
    for direction in (pin.required("direction") for pin in pins.values()):
        if direction.text not in _DIRECTIONS:
            reason = f"direction {direction.text!r} is none of {', '.join(_DIRECTIONS)}"
            raise Damage(direction.line, reason)
    return {name: pin for name, pin in pins.items() if pin.text("direction") in directions}


def _check_flip_flop(cell: Group) -> None:
    """One with no times would leave its paths out of the period, and nothing would show it."""
    state = cell.each("ff")[0]
    names = [*_pins(cell, *_DIRECTIONS), *state.names]
    for function in (state.required("clocked_on"), state.required("next_state")):
        if len(names) <= _MOST_GATE_INPUTS and not cell.each("bus"):
            truth_table(function, names)
    timings = [timing for pin in cell.each("pin") for timing in pin.each("timing")]
    timed = {timing.text("timing_type") for timing in timings if timing.groups}
    if not timed & {"rising_edge", "falling_edge"}:
        raise Damage(cell.line, f"{cell} has no delay from its clock")
    if not timed & {"setup_rising", "setup_falling"}:
        raise Damage(cell.line, f"{cell} has no setup time")


def _function(cell: Group) -> tuple[int, int] | None:
    """The count of inputs and the truth table of a gate that has one output and no state."""
    inputs, outputs = list(_pins(cell, "input")), list(_pins(cell, "output").values())
    has_state = any(group.kind in _STATE_GROUPS for group in cell.groups)
    if has_state or _pins(cell, "inout", "internal") or len(inputs) > _MOST_GATE_INPUTS:
        return None
    functions = [pin.attributes["function"] for pin in outputs if "function" in pin.attributes]
    tables = [truth_table(function, inputs) for function in functions]
    if len(outputs) != 1 or not tables or "three_state" in outputs[0].attributes:
        return None
    return len(inputs), tables[0]


def _cell(cell: Group, templates: dict[str, Group]) -> Cell:
    is_flip_flop, inputs = bool(cell.each("ff")), _pins(cell, "input")
    if is_flip_flop:
        _check_flip_flop(cell)
    arcs = [
        arc
        for name, pin in _pins(cell, "output").items()
        for timing in pin.each("timing")
        if timing.text("timing_type", "combinational").startswith(
            "rising_edge" if is_flip_flop else "combinational"
        )
        for arc in _arcs(cell, timing, name, templates)
    ]
    setups = [
        Setup(name, edge, _table(table, templates))
        for name, pin in inputs.items()
        for timing in pin.each("timing")
        if is_flip_flop and timing.text("timing_type") == "setup_rising"
        for edge in EDGES
        for table in timing.each(f"{_EDGE_NAMES[edge]}_constraint")
    ]
    loads = {name: tuple(_load(pin, edge) for edge in EDGES) for name, pin in inputs.items()}
    has_area = "area" in cell.attributes or is_flip_flop
    area = cell.required("area").amount() if has_area else 0.0
    return Cell(area, is_flip_flop, loads, arcs, setups)


def _load(pin: Group, edge: int) -> float:
    for name in (f"{_EDGE_NAMES[edge]}_capacitance", "capacitance"):
        if name in pin.attributes:
            return pin.attributes[name].amount()
    return 0.0


def _arcs(cell: Group, timing: Group, target: str, templates: dict[str, Group]) -> Iterator[Arc]:
    sense = timing.text("timing_sense", "non_unate")
    if sense not in _CAUSES:
        line = timing.required("timing_sense").line
        raise Damage(line, f"timing_sense {sense!r} is none of {', '.join(_CAUSES)}")
    related = timing.required("related_pin")
    pins = {name for group in cell.groups for name in group.names}
    for source in related.text.split():
        if source.partition("[")[0] not in pins and source not in pins:
            raise Damage(related.line, f"related_pin {source!r} is no pin of {cell}")
        for edge, edge_name in enumerate(_EDGE_NAMES):
            delays, slews = timing.each(f"cell_{edge_name}"), timing.each(f"{edge_name}_transition")
            if delays and not slews:
                raise Damage(timing.line, f"{timing} has no {edge_name}_transition")
            if delays:
                tables = _table(delays[0], templates), _table(slews[0], templates)
                yield Arc(source, _CAUSES[sense][edge], target, edge, *tables)


def _table(table: Group, templates: dict[str, Group]) -> Table:
    if table.name != "scalar" and table.name not in templates:
        raise Damage(table.line, f"{table} names no lu_table_template of the library")
    template = templates.get(table.name, table)
    indices: dict[int, list[float]] = {}
    for number in (1, 2, 3):
        if variable := template.attributes.get(f"variable_{number}"):
            if variable.text not in _AXES or _AXES[variable.text] in indices:
                raise Damage(variable.line, f"times by {variable.text!r} are not supported")
            index = table.attributes.get(f"index_{number}") or template.required(f"index_{number}")
            points = indices[_AXES[variable.text]] = index.numbers()
            if not points or sorted(set(points)) != points:
                raise Damage(index.line, f"the numbers of {index.name} should increase")
    given, shape = table.required("values"), [len(points) for points in indices.values()]
    values = np.array(given.numbers())
    if values.size != np.prod(shape):
        sizes = " by ".join(map(str, shape or [1]))
        raise Damage(given.line, f"values has {values.size} numbers, for a table of {sizes}")
    values = values.reshape(shape).T if list(indices) == [1, 0] else values
    # An axis of one point, or none, becomes two points with the same values.
    first, second = (indices.get(axis, [0.0]) for axis in (0, 1))
    values = values.reshape(len(first), len(second))
    down, across = (np.array(axis if len(axis) > 1 else [0.0, 1.0]) for axis in (first, second))
    return Table((down, across), np.broadcast_to(values, (len(down), len(across))))


def _locate(axis: Floats, points: Floats) -> tuple[NDArray[np.intp], Floats]:
    """The interval that each point is in, or nearest to, and how far along it."""
    start = np.clip(np.searchsorted(axis, points) - 1, 0, len(axis) - 2)
    return start, (points - axis[start]) / (axis[start + 1] - axis[start])
