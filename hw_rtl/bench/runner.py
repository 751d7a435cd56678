"""Running programs on the RTL the way a driver would: through its registers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.codec import decode, encode
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import EXTENSION_OPCODE, End, IllegalInstruction, Instruction
from tilewright.accel.machine import machine_of
from tilewright.accel.timing import WORD_BYTES
from tilewright.accel.trace import Trace
from tilewright.hw_rtl.bench import watchdog
from tilewright.hw_rtl.bench.build import Progress, choose_engine, library_file
from tilewright.hw_rtl.bench.library import Instance, Outcome, RtlError
from tilewright.hw_rtl.registers import (
    ENTRY_ALIGNMENT,
    FAULT_BITS,
    FAULT_SHIFT,
    Control,
    Fault,
    Status,
)

DRAM_BASE = 0x1234_5000
"""Not zero, so that every run shows that its program can be relocated."""


@dataclass(frozen=True)
class RtlRun:
    trace: Trace
    counters: dict[str, int]
    """Every read-only register, by name, as the program left it."""


class RtlFault(RtlError):
    """The design stopped a program with an error status. The bench can run another."""

    def __init__(self, message: str, fault: Fault = Fault.NONE) -> None:
        super().__init__(message)
        self.fault = fault


class Bench:
    """One accelerator, reset once, that runs any number of programs into one waveform.

    `engine` is "verilator" or "cxxrtl"; by default Verilator if it is on PATH. With a
    `back_pressure_seed` the DRAM pauses at random, so cycle counts no longer match the simulator's.
    """

    def __init__(
        self,
        config: Config,
        *,
        engine: str | None = None,
        waves: str | os.PathLike[str] | None = None,
        back_pressure_seed: int | None = None,
        junk_seed: int = 0,
        progress: Progress | None = None,
    ) -> None:
        self.config, self.engine = config, choose_engine(engine)
        self._machine = machine_of(config)
        self._progress: Progress = progress or (lambda description, done, total: None)
        path = None if waves is None else _writable_waveform(Path(waves))
        library = library_file(config, self.engine, path is not None, self._progress)
        self._instance = Instance(library, config, path, back_pressure_seed, junk_seed)
        self._instance.write("interrupt_enable", 1)
        self._instance.write("dram_base", DRAM_BASE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Power the design down and finish the waveform."""
        self._instance.close()

    def run(
        self, dram: NDArray[np.uint8], entry: int, *, patience_cycles: int | None = None
    ) -> RtlRun:
        """Run the program at `entry`, updating `dram` in place. The watchdog stops it after
        `patience_cycles` in which no instruction starts or retires; by default, after more than
        the program's slowest instruction could take."""
        _check_image(dram, entry)
        program = _legal_prefix(dram[entry:].data, self.config)
        if patience_cycles is None:
            patience_cycles = watchdog.patience_cycles(program, self.config)
        try:
            counters = self._run_to_interrupt(dram, entry, program, patience_cycles)
        except BaseException:
            self.close()  # The design may be in the middle of a program.
            raise
        if counters["status"] & Status.ERROR:
            raise _fault(counters, dram.size)
        return RtlRun(self._trace(program, counters), counters)

    def _run_to_interrupt(
        self, dram: NDArray[np.uint8], entry: int, program: list[Instruction], patience_cycles: int
    ) -> dict[str, int]:
        design, engines = self._instance, range(len(self._machine.engines))
        design.attach(dram, DRAM_BASE)
        design.write("entry", entry)
        design.write("control", Control.START)
        outcome = Outcome.RUNNING
        while outcome == Outcome.RUNNING:
            outcome = design.await_interrupt(patience_cycles)
            retired = sum(design.events(engine, retirements=True).size for engine in engines)
            self._progress("Running on the RTL", retired, len(program))
        counters = {
            r.name: design.read(r.name) for r in design.registers.values() if not r.writable
        }
        if outcome == Outcome.HUNG:
            raise RtlError(watchdog.describe_hang(program, self.config, counters, patience_cycles))
        design.write("control", Control.CLEAR)
        return counters

    def _trace(self, program: Sequence[Instruction], counters: dict[str, int]) -> Trace:
        engines = np.array([self._machine.engine_of[type(op)] for op in program])
        causes = len(self._machine.engines) + 1
        starts = np.zeros((len(program), 1 + causes), np.int64)
        retire = np.zeros(len(program), np.int64)
        for engine, name in enumerate(self._machine.engines):
            own = np.flatnonzero(engines == engine)
            started = self._instance.events(engine, retirements=False).reshape(-1, 1 + causes)
            retired = self._instance.events(engine, retirements=True)
            if not len(started) == len(retired) == len(own):
                raise RtlError(
                    f"the RTL's {name} engine started {len(started)} and retired "
                    f"{len(retired)} instructions, and the program has {len(own)} for it"
                )
            starts[own], retire[own] = started, retired
        return Trace(
            start=starts[:, 0],
            retire=retire,
            stalls=starts[:, 1:],
            total_cycles=int(retire[-1]),
            dram_read_bytes=counters["read_bytes"],
            dram_write_bytes=counters["write_bytes"],
            banks=self._instance.bank_counts() if self.config.dram.device else None,
        )


def check_waveform_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() == ".fst":
        raise TilewrightError(f"{path}: waveforms are VCD. Name it .vcd; `vcd2fst` converts it.")


def _writable_waveform(path: Path) -> Path:
    check_waveform_name(path)
    try:
        path.open("ab").close()
    except OSError as error:
        raise TilewrightError(f"cannot write {path}: {error.strerror}") from None
    return path


def _check_image(dram: NDArray[np.uint8], entry: int) -> None:
    if dram.dtype != np.uint8 or dram.ndim != 1 or not dram.flags.carray:
        raise TilewrightError("dram must be a writable, contiguous, one-dimensional uint8 array")
    if entry % ENTRY_ALIGNMENT or not 0 <= entry < dram.size:
        raise TilewrightError(
            f"entry = {entry} must be a multiple of {ENTRY_ALIGNMENT} within the {dram.size} "
            "bytes of dram"
        )


def _legal_prefix(code: memoryview, config: Config) -> list[Instruction]:
    """The program, or its part before an illegal instruction, which the design must refuse."""
    try:
        return decode(code, config)
    except IllegalInstruction:
        program, start, end = [], 0, encode([End()], config)
    for stop in range(WORD_BYTES, len(code) + 1, WORD_BYTES):
        if code[stop - WORD_BYTES] == EXTENSION_OPCODE:
            continue
        try:
            program.append(decode(bytes(code[start:stop]) + end, config)[0])
        except IllegalInstruction:
            break
        start = stop
    return program


def _fault(counters: dict[str, int], dram_bytes: int) -> RtlFault:
    fault = Fault(counters["status"] >> FAULT_SHIFT & (1 << FAULT_BITS) - 1)
    if fault == Fault.ILLEGAL_INSTRUCTION:
        cause = f"instruction {counters['dispatched']} is illegal"
    else:
        cause = f"a bus error, from an address outside the {dram_bytes} bytes of DRAM"
    return RtlFault(f"the RTL stopped: {cause}. Was the program made for this design?", fault)
