"""Compiles the design and the C++ bench into one shared library."""

import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from tilewright.accel.config import Config
from tilewright.accel.dram_timing import BankTiming
from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.accel.machine import machine_of
from tilewright.accel.timing import BURST_BEATS
from tilewright.accel.trace import BankCounts
from tilewright.hw_rtl.bench import cxxrtl, verilator
from tilewright.hw_rtl.bench.compiler import Unit, compile_library, find_compiler
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.netlist import design_key, rtlil_file, verilog_file

Progress = Callable[[str, int, int], None]
"""Called with a description, the steps done and the steps in all."""

_TRANSLATORS = {"verilator": verilator.translate, "cxxrtl": cxxrtl.translate}
ENGINES = tuple(_TRANSLATORS)
_HERE = Path(__file__).parent
_BUILDERS = ("build.py", "compiler.py", "cxxrtl.py", "verilator.py")


def choose_engine(engine: str | None = None) -> str:
    """The named engine, or Verilator if it is on PATH and otherwise CXXRTL."""
    if engine is None:
        return "verilator" if shutil.which("verilator") else "cxxrtl"
    if engine not in ENGINES:
        hint = did_you_mean(engine, ENGINES) or f" Choose from {', '.join(ENGINES)}."
        raise TilewrightError(f"unknown RTL engine '{engine}'.{hint}")
    if engine == "verilator" and not shutil.which("verilator"):
        raise TilewrightError(
            "Verilator is not on PATH. Install it (`apt install verilator`, or from conda-forge), "
            "or use the cxxrtl engine."
        )
    return engine


def library_file(config: Config, engine: str, waves: bool, progress: Progress) -> Path:
    """The bench for a design, from the cache if it is there."""

    def build(folder: Path) -> Path:
        compiler = find_compiler()
        progress("Elaborating the design", 0, 1)
        (verilog_file if engine == "verilator" else rtlil_file)(config)
        progress(f"Translating the design with {engine}", 0, 1)
        units = _TRANSLATORS[engine](config, waves, _bench_unit(config, engine, waves), folder)

        def report(compiled: int) -> None:
            progress("Compiling the RTL bench", compiled, len(units))

        report(0)
        return compile_library(compiler, units, folder, report)

    sources = [*(_HERE / name for name in _BUILDERS), *_HERE.glob("*.h"), *_HERE.glob("*.cpp")]
    # Another Verilator gives the same results, but perhaps much sooner.
    tool = shutil.which("verilator") if engine == "verilator" else None
    translator = (tool, os.stat(tool).st_mtime) if tool else engine
    machine = platform.system(), platform.machine(), platform.libc_ver()
    key = fingerprint(sources, design_key(config), translator, waves, machine, BankTiming._fields)
    return cached_file(key, ".so", build)


def _bench_unit(config: Config, engine: str, waves: bool) -> Unit:
    engines = len(machine_of(config).engines)
    constants = {
        "WAVES": int(waves),
        "BUS_BYTES": config.dram.bytes_per_cycle,
        "BURST_BEATS": BURST_BEATS,
        "OUTSTANDING_BURSTS": config.dram.outstanding_bursts,
        "BANK_TIMING_FIELDS": ",".join(BankTiming._fields),
        "BANK_COUNT_FIELDS": ",".join(BankCounts._fields),
        "ENGINES": engines,
        "STALL_CAUSES": engines + 1,
    }
    paths = [_HERE / f"design_{engine}.h", _HERE / "bench.cpp"]
    return Unit(paths, [f"-D{name}={value}" for name, value in constants.items()])
