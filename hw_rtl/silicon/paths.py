"""Static timing of the whole mapped design, with an ideal clock and no wires."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.silicon.gates import CONSTANT, Macro, Module
from tilewright.hw_rtl.silicon.liberty import EDGES, Cell, Floats, Library

Nets = NDArray[np.intp]


class Path(NamedTuple):
    """From a register or a macro to the next."""

    delay_ns: float
    start: str
    end: str
    """The units."""
    starts_in_sram: bool


class _Gates(NamedTuple):
    """The instances of one cell in one module."""

    unit: int
    cell: Cell
    pins: dict[str, Nets]

    def only(self, chosen: NDArray[np.bool_]) -> "_Gates":
        return self._replace(pins={pin: nets[chosen] for pin, nets in self.pins.items()})


def slowest_paths(
    units: Mapping[str, Mapping[str, Module]],
    library: Library,
    access_ns: Callable[[Macro], float],
) -> dict[str, Path]:
    """The slowest path that ends in each unit, wherever it starts."""
    names = list(units)
    count, nets_of = _joined({name: m for unit in units.values() for name, m in unit.items()})
    gates, macros = [], []
    for unit, modules in enumerate(units.values()):
        for name, module in modules.items():
            nets = nets_of[name]
            macros += [(unit, macro, nets) for macro in module["macros"]]
            gates += [
                _Gates(unit, library.cells[cell], {pin: nets[on] for pin, on in pins.items()})
                for cell, pins in module["gates"].items()
            ]
    flip_flops = [group for group in gates if group.cell.is_flip_flop]

    times = _Times(count, gates)
    for group in flip_flops:
        times.launch(group)
    for unit, macro, nets in macros:
        times.arrival[:, nets[macro["outputs"]]] = access_ns(macro) / library.unit_ns
        times.start[:, nets[macro["outputs"]]] = len(names) + unit
    times.propagate([group for group in gates if not group.cell.is_flip_flop])

    ends: list[tuple[int, int, Nets, Floats | float]] = [
        (unit, edge, nets[macro["inputs"]], 0.0) for unit, macro, nets in macros for edge in EDGES
    ]
    for group in flip_flops:
        for pin, edge, table in group.cell.setups:
            slew = times.slew[edge, group.pins[pin]]
            ends.append((group.unit, edge, group.pins[pin], table.at(np.zeros_like(slew), slew)))
    paths: dict[str, Path] = {}
    for unit, edge, nets, setup in ends:
        delays = (times.arrival[edge, nets] + setup) * library.unit_ns
        is_sram, start = divmod(int(times.start[edge, nets[delays.argmax()]]), len(names))
        path = Path(float(delays.max()), names[start], names[unit], bool(is_sram))
        if path.delay_ns > 0:
            paths[path.end] = max(path, paths.get(path.end, path))
    return paths


class _Times:
    """Each array is by edge and net. A net that no register reaches never changes."""

    def __init__(self, count: int, gates: list[_Gates]) -> None:
        shape = len(EDGES), count
        self.arrival, self.slew, self.load = np.full(shape, -np.inf), *np.zeros((2, *shape))
        self.start = np.zeros(shape, np.intp)
        """The unit where the latest path starts, plus the count of units if that is in a macro."""
        for group in gates:
            for pin in group.pins.keys() & group.cell.loads.keys():
                for edge in EDGES:
                    np.add.at(self.load[edge], group.pins[pin], group.cell.loads[pin][edge])

    def launch(self, flip_flops: _Gates) -> None:
        for arc in flip_flops.cell.arcs:
            if arc.target in flip_flops.pins:
                nets = flip_flops.pins[arc.target]
                nets = nets[nets != CONSTANT]
                conditions = np.zeros(len(nets)), self.load[arc.edge, nets]
                delay, slew = arc.delay.at(*conditions), arc.slew.at(*conditions)
                self._arrive(arc.edge, nets, delay, slew, flip_flops.unit)

    def propagate(self, gates: list[_Gates]) -> None:
        """In waves: each takes the gates all of whose inputs have their times."""
        is_known = np.ones(self.arrival.shape[1], bool)
        for group in gates:
            for pin in group.pins.keys() - group.cell.loads.keys():
                is_known[group.pins[pin]] = False
        while gates:
            waiting, known_before = [], is_known.sum()
            for group in gates:
                inputs = [is_known[group.pins[pin]] for pin in group.cell.loads]
                is_ready = np.logical_and.reduce(inputs)
                if is_ready.any():
                    self._pass_through(ready := group.only(is_ready))
                    for nets in ready.pins.values():
                        is_known[nets] = True
                if not is_ready.all():
                    waiting.append(group.only(~is_ready))
            if waiting and is_known.sum() == known_before:
                raise TilewrightError("the design has a loop of gates, so it has no clock period")
            gates = waiting

    def _pass_through(self, gates: _Gates) -> None:
        for arc in gates.cell.arcs:
            sources, targets = gates.pins[arc.source], gates.pins[arc.target]
            for cause in arc.causes:
                conditions = self.slew[cause, sources], self.load[arc.edge, targets]
                arrival = self.arrival[cause, sources] + arc.delay.at(*conditions)
                slew = arc.slew.at(*conditions)
                self._arrive(arc.edge, targets, arrival, slew, self.start[cause, sources])

    def _arrive(
        self, edge: int, nets: Nets, arrival: Floats, slew: Floats, start: Nets | int
    ) -> None:
        is_later = arrival > self.arrival[edge, nets]
        self.start[edge, nets] = np.where(is_later, start, self.start[edge, nets])
        self.arrival[edge, nets] = np.maximum(arrival, self.arrival[edge, nets])
        self.slew[edge, nets] = np.maximum(slew, self.slew[edge, nets])


def _joined(modules: Mapping[str, Module]) -> tuple[int, dict[str, Nets]]:
    """A count of the design's nets, and for each module's nets their numbers among those. Nets that
    meet at a port are merged by union-find. Each module has one instance."""
    firsts, count = {}, 0
    for name, module in modules.items():
        firsts[name], count = count, count + module["net_count"]
    merged_into: dict[int, int] = {}

    def root(net: int) -> int:
        while net in merged_into:
            net = merged_into[net]
        return net

    for name, module in modules.items():
        for child in module["children"].keys() & modules.keys():
            ports = zip(module["children"][child], modules[child]["ports"], strict=True)
            for outside, inside in ports:
                for outer, inner in zip(outside, inside, strict=False):  # A port may be left open.
                    kept, gone = root(firsts[name] + outer), root(firsts[child] + inner)
                    if CONSTANT not in (outer, inner) and kept != gone:
                        merged_into[gone] = kept
    numbers = np.arange(count)
    numbers[list(merged_into)] = [root(net) for net in merged_into]
    numbers[list(firsts.values())] = CONSTANT
    return count, {name: numbers[first:] for name, first in firsts.items()}
