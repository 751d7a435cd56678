"""One powered-up design inside the compiled bench: the Python side of bench.cpp."""

import ctypes
import os
import weakref
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.dram_timing import bank_timing
from tilewright.accel.errors import TilewrightError
from tilewright.accel.machine import machine_of
from tilewright.accel.trace import BankCounts
from tilewright.hw_rtl.registers import register_map

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "bench_open": (c_void_p, c_uint32, POINTER(c_int64), c_int64, c_uint32, c_char_p, c_uint64),
    "bench_close": (c_int, c_void_p),
    "bench_attach": (None, c_void_p, c_void_p, c_uint64, c_uint32),
    "bench_write": (c_int, c_void_p, c_uint32, c_uint32),
    "bench_read": (c_int, c_void_p, c_uint32, POINTER(c_uint32)),
    "bench_await_interrupt": (c_int, c_void_p, c_int64),
    "bench_bank_counts": (None, c_void_p, POINTER(c_int64)),
    "bench_violation": (c_char_p, c_void_p),
    "bench_events": (POINTER(c_int64), c_void_p, c_int, c_bool, POINTER(c_uint64)),
}


class Outcome(IntEnum):
    DONE = 0
    RUNNING = 1
    HUNG = 2
    VIOLATION = 3


class RtlError(TilewrightError):
    """The design hung, broke the bus protocol, or stopped with a fault."""


@cache
def _load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(os.fspath(path))
    except OSError as error:
        raise TilewrightError(
            f"cannot load the RTL bench: {error}. Set TILEWRIGHT_CACHE to an empty folder from "
            "which programs may run."
        ) from None
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class Instance:
    def __init__(
        self,
        library: Path,
        config: Config,
        waves: Path | None,
        back_pressure_seed: int | None,
        junk_seed: int,
    ) -> None:
        self.registers = register_map(machine_of(config).engines)
        self._library = _load(library)
        timing = bank_timing(config)
        self._handle = self._library.bench_open(
            config.dram.latency,
            (c_int64 * len(timing))(*timing) if timing else None,
            -1 if back_pressure_seed is None else back_pressure_seed % (1 << 32),
            junk_seed,
            os.fsencode(waves or ""),
            min(max(round(5e5 / config.clock_mhz), 1), 10**9),
        )
        self._release = weakref.finalize(self, self._library.bench_close, self._handle)

    def close(self) -> None:
        if error := self._release():
            raise TilewrightError(f"cannot write the waveform: {os.strerror(error)}")

    def attach(self, dram: NDArray[np.uint8], base: int) -> None:
        self._dram = dram  # The bench keeps a pointer into it.
        self._call("bench_attach", dram.ctypes.data, dram.size, base)

    def write(self, register: str, value: int) -> None:
        self._clock("bench_write", self.registers[register].offset, value)

    def read(self, register: str) -> int:
        value = c_uint32()
        self._clock("bench_read", self.registers[register].offset, value)
        return value.value

    def await_interrupt(self, patience_cycles: int) -> Outcome:
        """Runs for a tenth of a second at most."""
        return self._clock("bench_await_interrupt", patience_cycles)

    def events(self, engine: int, *, retirements: bool) -> NDArray[np.int64]:
        count = c_uint64()
        first = self._call("bench_events", engine, retirements, count)
        return np.frombuffer(ctypes.string_at(first, 8 * count.value), np.int64)

    def bank_counts(self) -> BankCounts:
        counts = (c_int64 * len(BankCounts._fields))()
        self._call("bench_bank_counts", counts)
        return BankCounts(*counts)

    def _clock(self, name: str, *arguments: Any) -> Outcome:
        outcome = Outcome(self._call(name, *arguments))
        if outcome == Outcome.VIOLATION:
            raise RtlError(
                f"the RTL broke its bus contract: {self._call('bench_violation').decode()}"
            )
        return outcome

    def _call(self, name: str, *arguments: Any) -> Any:
        if not self._release.alive:
            raise TilewrightError("this bench is closed. Open another.")
        return getattr(self._library, name)(self._handle, *arguments)
