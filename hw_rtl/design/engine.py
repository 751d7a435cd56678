"""An engine: the units behind one queue, which take turns at its ports."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.machine import machine_of
from tilewright.accel.units.base import Port, Unit
from tilewright.hw_rtl.design.compute.pipeline import Pipeline
from tilewright.hw_rtl.design.dma.movers import ActivationMover, RowMover
from tilewright.hw_rtl.design.move import Mover
from tilewright.hw_rtl.design.operands import engine_word_layout
from tilewright.hw_rtl.design.signals import first_of
from tilewright.hw_rtl.design.unit import UnitComponent, port_members
from tilewright.hw_rtl.names import submodule_name

_BUILT_IN: dict[str, type[UnitComponent]] = {
    "load": ActivationMover,
    "store": ActivationMover,
    "weights": RowMover,
    "unpacker": RowMover,
    "line_buffers": Pipeline,
    "array": Pipeline,
    "pool": Pipeline,
    "elementwise": Pipeline,
    "lookup": Pipeline,
    "alu": Pipeline,
    "move": Mover,
}
_STROBES = ("mask", "enable", "data_mask")
"""The signals of a port that make it act, or say that it has. They pass only for its owner."""


def component_of(units: Sequence[Unit], config: Config) -> UnitComponent:
    """The RTL of one unit, or of several that share it."""
    cls = _BUILT_IN.get(units[0].name) or units[0].component
    if cls is None:
        raise TilewrightError(
            f"the unit '{units[0].name}' has no `component`, so it has no RTL and no area. "
            f"Write one, or leave the unit out with --set {units[0].key}=false."
        )
    if not isinstance(cls, type) or not issubclass(cls, UnitComponent):
        raise TilewrightError(
            f"the `component` of the unit '{units[0].name}' should be a subclass of UnitComponent"
        )
    return cls(config, units)


class Engine(wiring.Component):
    def __init__(self, config: Config, name: str) -> None:
        self._config, self._units = config, machine_of(config).units_on(name)
        self.ports = port_members(config, self._units)
        super().__init__(
            {
                "instructions": In(stream.Signature(engine_word_layout(config, name))),
                "retire": Out(1),
                "stepping": Out(1),
            }
            | self.ports
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        components = self._add_components(m)
        if Port.BUS in self.ports:
            self._run_overlapped(m, *components)
        else:
            self._run_in_turns(m, components)
        return m

    def _add_components(self, m: Module) -> list[UnitComponent]:
        sharing: dict[object, list[Unit]] = {}
        for unit in self._units:
            sharing.setdefault(_BUILT_IN.get(unit.name, unit), []).append(unit)
        components = [component_of(units, self._config) for units in sharing.values()]
        for component in components:
            m.submodules[submodule_name(component.units[0])] = component
            m.d.comb += component.word.eq(self.instructions.payload)
        return components

    def _run_overlapped(self, m: Module, mover: UnitComponent) -> None:
        """A transfer may start while earlier ones are in flight."""
        wiring.connect(m, mover.bus, wiring.flipped(self.bus))
        m.d.comb += [
            self.instructions.ready.eq(mover.ready),
            mover.start.eq(self.instructions.valid & mover.ready),
            self.retire.eq(mover.retire),
        ]

    def _run_in_turns(self, m: Module, components: list[UnitComponent]) -> None:
        """An instruction starts once the one before it has retired."""
        offered, count = self.instructions, len(components)
        # Each has a bit for each component.
        starts, retires, running, owners = (
            Signal(count, name=name) for name in ("starts", "retires", "running", "owners")
        )
        is_for = [
            offered.payload.opcode.matches(*(cls.opcode for cls in component.instructions))
            for component in components
        ]
        for index, component in enumerate(components):
            # Only a plug-in unit may retire as it starts. That path is too long for the others.
            is_built_in = component.units[0].name in _BUILT_IN
            may_retire = running if is_built_in else starts | running
            m.d.comb += [
                starts[index].eq(offered.valid & is_for[index] & ~running.any()),
                component.start.eq(starts[index]),
                retires[index].eq(component.retire & may_retire[index]),
            ]
        m.d.comb += [
            offered.ready.eq(starts.any()),
            self.retire.eq(retires.any()),
            self.stepping.eq(Cat(component.stepping for component in components).any()),
        ]
        m.d.sync += [running.eq((starts | running) & ~retires), owners.eq(starts | running)]
        for port in self.ports:
            users = [
                (owners[i], c) for i, c in enumerate(components) if port in c.signature.members
            ]
            _share(m, getattr(self, port), [(owns, getattr(c, port)) for owns, c in users])


def _share(m: Module, outer: Any, users: list[tuple[Any, Any]]) -> None:
    """Connect a port to whichever of its users owns it. Each comes with the signal that says so."""
    owns = [owner for owner, _ in users]
    for name, member in outer.signature.members.items():
        signal, inner = getattr(outer, name), [getattr(port, name) for _, port in users]
        is_strobe = name in _STROBES
        if member.flow == Out:
            m.d.comb += signal.eq(first_of(owns, [*inner, 0] if is_strobe else inner))
        else:
            for owner, own in zip(owns, inner, strict=True):
                m.d.comb += own.eq(Mux(owner, signal, 0) if is_strobe else signal)
