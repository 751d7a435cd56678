"""The design cut into units, each of which can be synthesised without the others."""

import re
from collections.abc import Mapping, Sequence

from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of
from tilewright.accel.units.base import COMPUTE_ENGINE, Unit
from tilewright.hw_rtl.names import TOP_MODULE, submodule_name

_PIPELINE = f"core.{COMPUTE_ENGINE}_engine.array_unit"

UNITS = {
    "array": (f"{_PIPELINE}.array",),
    "accumulators": (f"{_PIPELINE}.accumulators",),
    "requantizer": (f"{_PIPELINE}.requantizer",),
    "vector": (f"{_PIPELINE}.vector", f"{_PIPELINE}.tables", f"{_PIPELINE}.combiner"),
    "line_buffers": (f"{_PIPELINE}.line_buffers",),
    "alu": (f"{_PIPELINE}.alu", f"{_PIPELINE}.sequencer.alu", f"{_PIPELINE}.accumulators.alu"),
    "move": (f"core.{COMPUTE_ENGINE}_engine.move_unit",),
    "sequencer": (f"core.{COMPUTE_ENGINE}_engine", f"{_PIPELINE}.sequencer"),
    "activation_memory": ("core.activations",),
    "weight_memory": ("core.weight_memory",),
    "parameter_memory": ("core.parameter_memory",),
    "unpacker": ("core.weight_memory.unpacker", "core.parameter_memory.unpacker"),
    "dma": (
        *("core.bus", "core.load_engine", "core.weights_engine", "core.store_engine"),
        *("core.weight_joiner", "core.parameter_joiner"),
    ),
    "frontend": ("core.fetch", "core.dispatch"),
    "control": ("", "core", "control", "counters"),
}
"""The modules that head each unit. Any other module belongs to the nearest of these above it."""

UNIT_TOP = "unit"

_MODULE = re.compile(r"^module \\(\S+)\n(.*?)^end\n", re.M | re.S)
_PORT = re.compile(r"^ *wire .*\b(?:input|output) \d+ .*\n", re.M)
_UNNAMED_PORT = re.compile(r"(?<=\\port\$)\d+")


def unit_heads(config: Config) -> dict[str, tuple[str, ...]]:
    """`UNITS`, with the engines' queues and the plug-in units of one design."""
    machine, heads = machine_of(config), dict(UNITS)
    heads["frontend"] += tuple(f"core.{engine}_queue" for engine in machine.engines)
    for unit in machine.plug_ins:
        heads[plug_in_label(unit)] = (f"core.{unit.engine}_engine.{submodule_name(unit)}",)
    return heads


def plug_in_label(unit: Unit) -> str:
    """Its name in a table of resources."""
    return unit.key if unit.name in (*UNITS, "total") else unit.name


def modules(rtlil: str) -> dict[str, str]:
    """The body of each module, by name."""
    return dict(_MODULE.findall(rtlil))


def port_declarations(body: str) -> list[str]:
    return _PORT.findall(body)


def unit_rtlil(bodies: dict[str, str], unit: str, heads: Mapping[str, Sequence[str]]) -> str:
    """A netlist of one unit, in which the units that it instantiates are black boxes."""
    owners = {f"{TOP_MODULE}.{path}".rstrip("."): name for name in heads for path in heads[name]}

    def owner(name: str) -> str | None:
        return owners.get(name) or (owner(_parent(name)) if name else None)

    text, tops = [], []
    for name, body in bodies.items():
        if owner(name) == unit:
            attribute = "attribute \\keep_hierarchy 1\n" if name in owners else ""
            text.append(f"{attribute}module \\{name}\n{body}end\n")
            if name in owners and owner(_parent(name)) != unit:
                tops.append(f"  attribute \\keep 1\n  cell \\{name} \\{name}\n  end\n")
        elif owner(_parent(name)) == unit:
            ports = "".join(port_declarations(body))
            text.append(f"attribute \\blackbox 1\nmodule \\{name}\n{ports}end\n")
    return _renumbered("".join([*text, f"module \\{UNIT_TOP}\n", *tops, "end\n"]))


def _renumbered(rtlil: str) -> str:
    """Amaranth numbers unnamed ports across the whole design, so any change would rename them."""
    numbers: dict[str, int] = {}
    return _UNNAMED_PORT.sub(lambda n: str(numbers.setdefault(n[0], len(numbers))), rtlil)


def _parent(name: str) -> str:
    return name.rpartition(".")[0]
