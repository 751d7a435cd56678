"""The design as C++, from Verilator."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tilewright.accel.config import Config
from tilewright.hw_rtl.bench.compiler import Unit
from tilewright.hw_rtl.names import TOP_MODULE
from tilewright.hw_rtl.netlist import verilog_file
from tilewright.hw_rtl.tools import run_tool

_ROW_SEED = re.compile(r"(\[__Vi0\].*__VscopeHash)")


def translate(config: Config, waves: bool, bench: Unit, folder: Path) -> list[Unit]:
    shutil.copy(verilog_file(config), folder / "design.v")
    return translate_files(["design.v"], TOP_MODULE, waves, bench, folder)


def translate_files(
    files: Sequence[str], top: str, waves: bool, bench: Unit, folder: Path
) -> list[Unit]:
    """Verilator's own makefiles refuse paths with spaces, so only its sources are used."""
    options = "--cc --prefix Vdesign --Mdir . -O3 --x-assign fast --x-initial unique"
    options += " --output-split-cfuncs 2000 --timescale 1ps/1ps -Wno-fatal -Wno-lint -Wno-style"
    options += f" --top-module {top}" + " --trace" * waves
    run_tool("Verilator", ["verilator", *options.split(), *files], folder)
    root = run_tool("Verilator", ["verilator", "--getenv", "VERILATOR_ROOT"], folder)
    include = Path(root.strip()) / "include"
    generated = sorted(folder.glob("Vdesign*.cpp"))
    cold = [path for path in generated if "__Slow" in path.name or "__Trace" in path.name]
    for path in cold:
        _vary_junk_by_row(path)
    hot = [path for path in generated if path not in cold]
    runtime = ["verilated.cpp", "verilated_threads.cpp"]
    flags = [*bench.flags, f"-I{include}", f"-I{include / 'vltstd'}", "-DVL_TIME_CONTEXT"]
    return [
        Unit(hot + bench.paths, [*flags, "-O1"]),
        *[Unit([include / "verilated_vcd_c.cpp"], [*flags, "-O1"])] * waves,
        Unit(cold + [include / name for name in runtime], [*flags, "-O0"]),
    ]


def _vary_junk_by_row(path: Path) -> None:
    """Newer releases start all rows of a memory alike, which hides a read of the wrong row."""
    text = _ROW_SEED.sub(r"\1 + 0x9E3779B97F4A7C15ull * __Vi0", path.read_text(encoding="utf-8"))
    path.write_text(text, encoding="utf-8")
