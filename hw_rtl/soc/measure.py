"""Running a model's firmware on a simulated system."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from tilewright.accel.boards import Board
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.bench.build import Progress
from tilewright.hw_rtl.soc.firmware import LAST_LINE, Model
from tilewright.hw_rtl.soc.project import write_firmware
from tilewright.hw_rtl.soc.simulator import Simulator, library_file

_STEP_CYCLES = 10_000
"""Between looks at the serial port, and chances for an interrupt from the keyboard."""
_RUN_LINE = re.compile(r"^sample \d+: (\d+) accelerator cycles, (\d+) in all;", re.M)
_ERROR_LINE = re.compile(r"^error: (.*?)\s*$", re.M)


class Cycles(NamedTuple):
    """Of one run."""

    accelerator_cycles: int
    end_to_end_cycles: int


class Run(NamedTuple):
    cycles: Cycles
    outputs: list[bytes]


def measure(
    board: Board, config: Config, model: Model, patience_cycles: int, progress: Progress
) -> list[Run]:
    """A run for each sample, and then one more for the first. It gives up on a run that takes
    longer than `patience_cycles`."""
    progress("Generating the system", 0, 1)
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        firmware = write_firmware(board, config, model, Path(scratch), simulated=True)
    with Simulator(library_file(board, config, progress), board) as system:
        dram = system.dram.data
        dram[: len(firmware.image)] = firmware.image
        printed = run_to_the_end(system, len(model.samples) + 1, patience_cycles, progress)
    runs, offsets = [], model.output_offsets
    for number, figures in enumerate(_RUN_LINE.findall(printed)):
        first = firmware.outputs_offset + number * offsets[-1]
        places = zip(offsets, model.output_bytes, strict=False)
        outputs = [bytes(dram[first + at : first + at + size]) for at, size in places]
        runs.append(Run(Cycles(*map(int, figures)), outputs))
    return runs


def run_to_the_end(system: Simulator, runs: int, patience_cycles: int, progress: Progress) -> str:
    """What the firmware prints."""
    printed, silent_cycles = "", 0
    while LAST_LINE not in printed:
        progress("Simulating the system", printed.count("\n"), runs)
        more = system.run(_STEP_CYCLES).decode(errors="replace")
        printed, silent_cycles = printed + more, 0 if more else silent_cycles + _STEP_CYCLES
        if silent_cycles > patience_cycles:
            raise TilewrightError(
                f"the simulated system printed nothing for {silent_cycles:,} cycles, which is far "
                "longer than a run should take"
            )
    if error := _ERROR_LINE.search(printed):
        raise TilewrightError(f"the firmware stopped: {error[1]}")
    return printed
