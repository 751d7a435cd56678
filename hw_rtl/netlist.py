"""The design as RTLIL and as Verilog. Both are cached, and a hit for a design without plug-in
units does not import Amaranth."""

import importlib.metadata
import re
from pathlib import Path

from tilewright import accel
from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of
from tilewright.accel.units.base import Unit
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.names import LOGIC_MODULE, TOP_MODULE
from tilewright.hw_rtl.tools import AMARANTH_YOSYS, run_tool

_CONTRACT = (
    *("codec", "config", "isa", "machine", "memories", "timing", "trace"),
    *("packed_weights", "sparse_weights", "units/sparse"),
    *("units/systolic", "units/transfers", "units/unpacker"),
)
_EMPTY_MEMORY_INIT = re.compile(
    r"^ *cell \$meminit_v2 .*\n(?: *(?:parameter|connect) .*\n)*? *connect \\DATA (?:0'0?|\{ *\})\n"
    r"(?: *connect .*\n)* *end\n",
    re.M,
)
# Yosys runs each `always @*` once by giving it a register that gets an initial value. SystemVerilog
# sets those before anything listens, so the value is set in an `initial` block instead.
_FIRST_EVENT = re.compile(r"^( *)reg (\\\$auto\$verilog_backend\S+ ) = 0;$", re.M)
_MODULE_OR_CELL = re.compile(r"^( *(module|cell) \\)(\S+)", re.M)
_HERE = Path(__file__)
# Hashed on import: a process keeps the code that it loaded, even if the files are edited later.
_SOURCES_KEY = fingerprint(
    [
        _HERE,
        _HERE.with_name("names.py"),
        _HERE.with_name("registers.py"),
        _HERE.with_name("wrapper.py"),
        _HERE.with_name("wrapper.v.j2"),
        *_HERE.with_name("design").rglob("*.py"),
        *(Path(accel.__file__).parent / f"{name}.py" for name in _CONTRACT),
    ],
    importlib.metadata.version("amaranth"),
)


def design_key(config: Config) -> str:
    """Equal for two configurations, and two releases, only if they give the same hardware."""
    machine = machine_of(config)
    plug_ins = [(unit.name, unit.engine, plug_in_rtlil(unit, config)) for unit in machine.plug_ins]
    return fingerprint([], _SOURCES_KEY, machine.fingerprint, config.lut_multipliers, plug_ins)


def plug_in_rtlil(unit: Unit, config: Config) -> str:
    """Elaborated anew at each call. Only the netlist shows all that a user's RTL depends on: other
    files, constants, and functions that a notebook has defined again."""
    from amaranth.back import rtlil

    from tilewright.hw_rtl.design.engine import component_of

    return str(rtlil.convert(component_of([unit], config), name=TOP_MODULE, emit_src=False))


def rtlil_file(config: Config) -> Path:
    def build(folder: Path) -> Path:
        (folder / "design.il").write_text(_elaborate(config), encoding="utf-8")
        return folder / "design.il"

    return cached_file(design_key(config), ".il", build)


def verilog_file(config: Config) -> Path:
    """What is exported, and what Verilator runs."""

    def build(folder: Path) -> Path:
        from tilewright.hw_rtl.design.scratchpad_ram import RamsAsModules
        from tilewright.hw_rtl.wrapper import wrapped

        rams = RamsAsModules()
        script = (
            f"read_rtlil <<rtlil\n{_with_plain_names(_elaborate(config, rams))}\nrtlil\n"
            "proc -nomux -norom\nmemory_collect\nwrite_verilog -norename -noattr\n"
        )
        logic = run_tool("Yosys", [*AMARANTH_YOSYS, "-q", "-"], folder, stdin=script)
        logic = _FIRST_EVENT.sub(r"\1reg \2;\n\1initial \2 = 0;", logic)
        (folder / "design.v").write_text(wrapped(logic, rams.modules, config), encoding="utf-8")
        return folder / "design.v"

    return cached_file(design_key(config), ".v", build)


def _elaborate(config: Config, platform: object = None) -> str:
    from amaranth.back import rtlil

    from tilewright.hw_rtl.design.uninitialised import UninitialisedAccelerator

    design = UninitialisedAccelerator(config)
    text = rtlil.convert(design, name=TOP_MODULE, platform=platform, emit_src=False)
    # Real SRAM has no initial value, and a line of zeros per row slows every later tool.
    return _EMPTY_MEMORY_INIT.sub("", text)


def _with_plain_names(rtlil: str) -> str:
    """Amaranth names a module by its path, with dots, which Verilog would have to escape."""
    plain = {TOP_MODULE: LOGIC_MODULE}
    for _, keyword, path in _MODULE_OR_CELL.findall(rtlil):
        if keyword == "module" and path not in plain:
            name = re.sub(r"[^A-Za-z0-9]", "_", path)
            while name in plain.values():
                name += "_"
            plain[path] = name
    return _MODULE_OR_CELL.sub(lambda found: found[1] + plain.get(found[3], found[3]), rtlil)
