"""The two things that can run an accelerator segment. Both see only DRAM and a `Config`."""

import contextlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.state import Unpacked
from tilewright.accel.trace import Trace
from tilewright.compiler.program import Program, Segment
from tilewright.compiler.target import Progress
from tilewright.files import PathLike, draft_of
from tilewright.sim.function import execute_program
from tilewright.sim.timing import time_program

Device = Callable[[Segment, NDArray[np.uint8]], None]
"""Runs a segment on DRAM, in place."""


def simulate(config: Config) -> Device:
    unpacked: Unpacked = {}
    return lambda segment, dram: execute_program(
        segment.instructions, config, dram, unpacked=unpacked
    )


def simulated_traces(program: Program) -> list[Trace]:
    """The simulator's timing of each segment."""
    return [time_program(s.instructions, program.config, s.entry) for s in program.segments]


class Rtl:
    """One instance of the RTL, which keeps the trace of every segment that it runs."""

    def __init__(self, config: Config, waves: PathLike | None, progress: Progress | None) -> None:
        from tilewright.hw_rtl.bench import Bench, check_waveform_name

        with contextlib.ExitStack() as opened:
            if waves is not None:
                check_waveform_name(waves)
                waves = opened.enter_context(draft_of(waves))
            self._bench = opened.enter_context(Bench(config, waves=waves, progress=progress))
            self._opened = opened.pop_all()
        self.traces: list[Trace] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        from tilewright.hw_rtl.bench import RtlError

        if isinstance(exception[1], RtlError):
            self._opened.close()  # The waveform of a fault or a hang is the one most wanted.
        else:
            self._opened.__exit__(*exception)

    def __call__(self, segment: Segment, dram: NDArray[np.uint8]) -> None:
        self.traces.append(self._bench.run(dram, segment.entry).trace)
