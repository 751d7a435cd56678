"""One unit of the design, mapped by Yosys and ABC to a library's cells."""

import json
from pathlib import Path
from typing import Any, TypedDict

from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.silicon.liberty import Library
from tilewright.hw_rtl.synthesis.units import UNIT_TOP
from tilewright.hw_rtl.synthesis.yosys import run_yosys, yosys_version

CONSTANT = 0
"""The net of every pin that is tied or left open. Yosys numbers the others from 2."""

_SCRIPT = (
    "read_rtlil unit.il",
    f"hierarchy -top {UNIT_TOP}",
    "proc -norom",
    "flatten",
    "delete t:$print t:$check t:$scopeinfo",
    *("opt_expr", "opt_clean", "opt_dff", "opt_merge", "wreduce", "alumacc", "opt_clean"),
    "memory_collect",
    # An SRAM has a clocked read and one write port. Queues and ROMs become gates.
    "memory_map r:RD_CLK_ENABLE<1 r:WR_PORTS<1 r:WR_PORTS>1",
    "opt -fast -fine",
    "techmap",
    "opt -fast",
    "dfflibmap -liberty {library}",
    "abc -liberty {library} -constr ports.txt -script map.abc",
    "opt_clean -purge",
    "write_json mapped.json",
)
_ABC_SCRIPT = "strash; &get -n; &nf; &put; topo; buffer -p; upsize; dnsize"
"""Maps for delay, and then buffers and sizes, without ABC's slow restructuring."""


class Macro(TypedDict):
    bits: int
    words: int
    read_ports: int
    inputs: list[int]
    outputs: list[int]


class Module(TypedDict):
    """Its nets have numbers of its own."""

    net_count: int
    ports: list[list[int]]
    gates: dict[str, dict[str, list[int]]]
    """By cell and pin, the net of each instance."""
    macros: list[Macro]
    children: dict[str, list[list[int]]]
    """The nets on each submodule's ports. Those go by position, since units rename them."""


def map_unit(rtlil: str, library: Library) -> dict[str, Module]:
    """The modules that head the unit, by name."""
    # Yosys keeps a converted copy of a library under its file's name.
    library_file = f"{fingerprint([], library.text)}.lib"
    script = [step.format(library=library_file) for step in _SCRIPT]

    def build(folder: Path) -> Path:
        files = {
            "unit.il": rtlil,
            "map.abc": _ABC_SCRIPT,
            # Without a driver, ABC leaves a flip-flop to drive a thousand gates.
            "ports.txt": f"set_driving_cell {library.smallest_buffer}\nset_load 0",
            library_file: library.text,
        }
        for name, text in files.items():
            (folder / name).write_text(text + "\n", encoding="utf-8")
        run_yosys(script, folder)
        mapped = json.loads((folder / "mapped.json").read_bytes())["modules"]
        modules = {
            name: _module(module, mapped, library)
            for name, module in mapped.items()
            if name != UNIT_TOP and "blackbox" not in module["attributes"]
        }
        (folder / "gates.json").write_text(json.dumps(modules), encoding="utf-8")
        return folder / "gates.json"

    key = fingerprint([], rtlil, script, _ABC_SCRIPT, yosys_version())
    return dict(json.loads(cached_file(key, ".gates.json", build).read_bytes()))


def _module(module: Any, mapped: dict[str, Any], library: Library) -> Module:
    instances: dict[str, list[dict[str, list[int]]]] = {}
    macros: list[Macro] = []
    children = {}
    for cell in module["cells"].values():
        kind, pins = cell["type"], {pin: _nets(bits) for pin, bits in cell["connections"].items()}
        if kind in library.cells:
            instances.setdefault(kind, []).append(pins)
        elif kind in mapped:
            children[kind] = [pins.get(port, []) for port in mapped[kind]["ports"]]
        elif kind == "$mem_v2":
            macros.append(_macro(cell["parameters"], pins))
        else:
            raise TilewrightError(f"library {library.name} has no cell for the design's {kind}")
    gates = {
        kind: {
            pin: [(pins.get(pin) or [CONSTANT])[0] for pins in alike]
            for pin in sorted({pin for pins in alike for pin in pins})
        }
        for kind, alike in instances.items()
    }
    named = (net for wire in module["netnames"].values() for net in _nets(wire["bits"]))
    return Module(
        net_count=max(named, default=CONSTANT) + 1,
        ports=[_nets(port["bits"]) for port in module["ports"].values()],
        gates=gates,
        macros=macros,
        children=children,
    )


def _macro(parameters: dict[str, str], pins: dict[str, list[int]]) -> Macro:
    inputs = ("RD_ADDR", "RD_EN", "WR_ADDR", "WR_EN", "WR_DATA")
    return Macro(
        bits=int(parameters["WIDTH"], 2),
        words=int(parameters["SIZE"], 2),
        read_ports=int(parameters["RD_PORTS"], 2),
        inputs=sorted({net for pin in inputs for net in pins[pin]}),
        outputs=pins["RD_DATA"],
    )


def _nets(bits: list[int | str]) -> list[int]:
    return [bit if isinstance(bit, int) else CONSTANT for bit in bits]
