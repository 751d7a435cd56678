"""Finding the instruction at which the RTL departs from the instruction set's semantics, or from
its unit's timing.

Shortened copies of the program run on both, from equal scratchpads, and a search finds the length
at which they stop agreeing. DRAM and the activation scratchpad are compared. No instruction can
store the other scratchpads, so a wrong weight, parameter or partial sum shows where it is used.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.assembly import to_text
from tilewright.accel.codec import decode, encode
from tilewright.accel.config import Config
from tilewright.accel.isa import End, Instruction, Load, LoadParameters, LoadWeights, Store
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, capacity_bytes, row_count
from tilewright.accel.state import State
from tilewright.accel.trace import Trace
from tilewright.hw_rtl.bench.build import Progress
from tilewright.hw_rtl.bench.runner import Bench
from tilewright.hw_rtl.registers import ENTRY_ALIGNMENT


@dataclass(frozen=True)
class Difference:
    index: int
    instruction: Instruction
    memory: Memory
    address: int
    expected: int
    actual: int
    config: Config

    def __str__(self) -> str:
        return (
            f"after instruction {self.index}, {self.memory} byte {self.address} is "
            f"{self.actual:#04x} on the RTL and should be {self.expected:#04x}: "
            f"{to_text(self.instruction, self.config)}"
        )


def first_wrong_timing(
    program: Sequence[Instruction], config: Config, measured: Trace
) -> tuple[int, str] | None:
    """The first instruction to take other cycles on the RTL than its unit says, and what it took.
    Transfers are left out, since their time depends on the others."""
    machine = machine_of(config)
    for index, op in enumerate(program):
        unit = machine.unit_of[type(op)]
        if unit.engine not in machine.on_chip_engines:
            continue
        stated = unit.checked_cycles(op, config)
        taken = int(measured.retire[index] - measured.start[index]) + 1
        if stated != taken:
            return index, (
                f"the timing of the unit '{unit.name}' differs from its RTL: its `cycles` gives "
                f"{stated} and the RTL takes {taken}, in: {to_text(op, config)}"
            )
    return None


def first_difference(
    config: Config,
    dram: NDArray[np.uint8],
    entry: int,
    *,
    engine: str | None = None,
    progress: Progress | None = None,
) -> Difference | None:
    """Where the program at `entry` goes wrong, given DRAM as it is before the program runs; None
    if the RTL agrees. A wrong byte that is overwritten before any use may be passed over."""
    program = decode(dram[entry:].data, config)
    last = len(program) - 1
    # Doubling from the start finds an early fault quickly, and before later work can hide it.
    lengths = [*(1 << power for power in range(max(last - 1, 0).bit_length())), last]

    @cache
    def compare(length: int) -> Difference | None:
        if progress:
            progress("Locating the difference", compare.cache_info().currsize, 2 * len(lengths))
        with Bench(config, engine=engine) as bench:
            return _compare(bench, program[:length], dram, entry)

    good = 0
    for bad in lengths:
        if bad and compare(bad):
            return compare(
                bisect.bisect_left(range(bad), True, good + 1, key=lambda n: bool(compare(n)))
            )
        good = bad
    return None


def _compare(
    bench: Bench, prefix: Sequence[Instruction], dram: NDArray[np.uint8], entry: int
) -> Difference | None:
    config, shortened = bench.config, dram.copy()
    code = np.frombuffer(encode([*prefix, End()], config), np.uint8)
    shortened[entry : entry + code.size] = code
    state = State(config, shortened.copy())
    _fill_scratchpads(bench, state)
    bench.run(shortened, entry)
    for op in prefix:
        machine_of(config).execute(op, state)
    activations = np.zeros(capacity_bytes(Memory.ACTIVATION, config), np.uint8)
    activations = _transfer(bench, Store(length=activations.size), activations)
    for memory, actual in ((Memory.ACTIVATION, activations), (Memory.DRAM, shortened)):
        expected = state.memories[memory]
        if (wrong := np.flatnonzero(actual != expected)).size:
            at = int(wrong[0])
            values = int(expected[at]), int(actual[at])
            return Difference(len(prefix) - 1, prefix[-1], memory, at, *values, config)
    return None


def _fill_scratchpads(bench: Bench, state: State) -> None:
    activations = state.memories[Memory.ACTIVATION]
    _transfer(bench, Load(length=activations.size), activations)
    for cls in (LoadWeights, LoadParameters):
        _transfer(bench, cls(rows=row_count(cls.memory, bench.config)), state.memories[cls.memory])


def _transfer(bench: Bench, op: Instruction, data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`data` after one instruction has run with it at the start of DRAM."""
    padded = np.pad(data, (0, -data.size % ENTRY_ALIGNMENT))
    dram = np.concatenate([padded, np.frombuffer(encode([op, End()], bench.config), np.uint8)])
    bench.run(dram, padded.size)
    return dram[: data.size]
