"""A whole system under Verilator. The build holds no firmware, so it serves every model."""

import ctypes
import os
import platform
import shutil
import struct
from pathlib import Path
from typing import Self

import numpy as np

from tilewright.accel.boards import Board
from tilewright.accel.config import Config
from tilewright.hw_rtl.bench import compiler, verilator
from tilewright.hw_rtl.bench.build import Progress
from tilewright.hw_rtl.cache import cached_file, fingerprint
from tilewright.hw_rtl.soc.gateware import TOP, gateware_key, write_gateware
from tilewright.hw_rtl.soc.memory_map import DRAM_BASE, ROM_BYTES

_MAIN = Path(__file__).with_suffix(".cpp")
JUMP_TO_DRAM = struct.pack("<2I", DRAM_BASE | 0x2B7, 0x28067)
"""A ROM of `lui t0, DRAM_BASE` and `jr t0`, for firmware that is in DRAM from the start."""


class Simulator:
    """Write to `dram` before it runs, and read from it afterwards."""

    def __init__(self, library: Path, board: Board, rom: bytes = JUMP_TO_DRAM) -> None:
        self.dram = np.zeros(board.chip.size_bytes, np.uint8)
        self._rom = ctypes.create_string_buffer(rom, ROM_BYTES)
        self._library = ctypes.CDLL(str(library))
        self._library.system_open.restype = ctypes.c_void_p
        self._library.system_run.restype = ctypes.c_size_t
        dram = ctypes.c_void_p(self.dram.ctypes.data)
        self._system = ctypes.c_void_p(self._library.system_open(self._rom, dram))
        self._typed = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._library.system_close(self._system)

    def run(self, cycles: int, typed: bytes = b"") -> bytes:
        """Returns what it prints on its serial port. What is typed waits until it has room."""
        self._typed += typed
        printed, taken = ctypes.create_string_buffer(cycles), ctypes.c_size_t(len(self._typed))
        count = self._library.system_run(
            self._system, ctypes.c_size_t(cycles), self._typed, ctypes.byref(taken), printed
        )
        self._typed = self._typed[taken.value :]
        return printed.raw[:count]


def library_file(board: Board, config: Config, progress: Progress) -> Path:
    def build(folder: Path) -> Path:
        progress("Translating the system with Verilator", 0, 1)
        write_gateware(board, config, folder, simulated=True)
        folder /= "gateware"
        files = sorted(path.name for path in folder.glob("*.v"))
        main = compiler.Unit([_MAIN], [f"-DROM_WORDS={ROM_BYTES // 4}"])
        units = verilator.translate_files(files, TOP, False, main, folder)

        def report(compiled: int) -> None:
            progress("Compiling the system's simulator", compiled, len(units))

        report(0)
        return compiler.compile_library(compiler.find_compiler(), units, folder, report)

    sources = [_MAIN, *(Path(module.__file__ or "") for module in (compiler, verilator))]
    tool = shutil.which("verilator") or ""
    machine = platform.system(), platform.machine(), platform.libc_ver()
    facts = gateware_key(board, config, simulated=True), tool, os.stat(tool).st_mtime, machine
    return cached_file(fingerprint(sources, facts), ".so", build)
