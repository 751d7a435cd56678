"""What a program computes, with no notion of time."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.isa import Instruction
from tilewright.accel.machine import machine_of
from tilewright.accel.state import State, Unpacked


def execute_program(
    program: Iterable[Instruction],
    config: Config,
    dram: NDArray[np.uint8],
    junk_seed: int = 0,
    on_step: Callable[[int, State], None] | None = None,
    unpacked: Unpacked | None = None,
) -> None:
    """Run a program on `dram`, in place, calling `on_step(index, state)` after each instruction.

    Program order gives what the hardware gives only if the program passes `hazards.check`. Runs
    that share one `unpacked` save the time of unpacking the same weights again.
    """
    machine, state = machine_of(config), State(config, dram, junk_seed, unpacked)
    for index, instruction in enumerate(program):
        machine.execute(instruction, state)
        if on_step is not None:
            on_step(index, state)
