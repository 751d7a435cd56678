"""What a unit of hardware must say about itself, whether it is built in or a user's."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Instruction
from tilewright.accel.memories import Memory
from tilewright.accel.plug_ins import KEY_PREFIX
from tilewright.accel.state import Access, State

COMPUTE_ENGINE = "compute"


class Port(StrEnum):
    """A connection that a unit's RTL may have. The units of one engine share its ports."""

    INPUTS = "inputs"  # reads the activation scratchpad
    OTHERS = "others"  # reads it too, in other banks, for an epilogue's second input
    RESULTS = "results"  # writes it
    WEIGHTS = "weights"  # reads rows of the weight scratchpad
    PARAMETERS = "parameters"  # reads rows of the parameter scratchpad
    BUS = "bus"  # moves bytes between DRAM and a scratchpad


class Work(NamedTuple):
    """What one instruction does on chip, for the report's breakdown and its energy estimate."""

    steps: int
    """The cycles that count as the unit's work. Any others are the filling of its pipeline."""
    read_bytes: Mapping[Memory, int]
    write_bytes: Mapping[Memory, int]
    macs: int = 0
    rescales: int = 0
    array_steps: int = 0
    """Those of the steps that the array sets the pace of."""
    array_waste: str = "padding"
    """The part of the breakdown for the multipliers that those steps leave idle."""
    skipped_macs: int = 0
    """Products with a weight of zero, which are not made and are not among `macs`."""


class Unit:
    """Some instructions, with everything that the compiler, the simulator and the RTL need to know
    of them. Each method is given an instruction of one of the classes in `instructions`.

    This folder imports neither Amaranth nor the compiler, so the built-in units' `component` and
    `intrinsics` are in tables of `hw_rtl` and of `tensorize_intrins`.
    """

    name: str
    instructions: Sequence[type[Instruction]]
    engine: str = COMPUTE_ENGINE
    """An engine runs one unit at a time. A new name adds an engine, which runs beside the rest."""
    ports: Sequence[str] = (Port.INPUTS, Port.RESULTS)
    component: Callable[..., Any] | None = None
    """The RTL: a subclass of `UnitComponent`. Without it, the unit runs on the simulator only."""

    def accesses(self, op: Any, config: Config) -> Sequence[Access]:
        """Every range that it reads or writes. The waits are derived from these.

        Raises `IllegalInstruction` if its fields contradict each other.
        """
        raise NotImplementedError

    def execute(self, op: Any, state: State) -> None:
        """Apply a legal instruction to the memories."""
        raise NotImplementedError

    def cycles(self, op: Any, config: Config) -> int:
        """From the cycle in which it starts to the one in which it retires, counting both."""
        raise NotImplementedError

    def checked_cycles(self, op: Any, config: Config) -> int:
        cycles = self.cycles(op, config)
        if not isinstance(cycles, int | np.integer) or cycles < 1:
            raise TilewrightError(
                f"the unit '{self.name}' gives {cycles!r} as the cycles of '{op.mnemonic}'; "
                "they should be a whole number, of at least 1"
            )
        return int(cycles)

    def work(self, op: Any, config: Config) -> Work:
        """By default every cycle is work, and each byte of an operand is moved once."""
        read: Counter[Memory] = Counter()
        written: Counter[Memory] = Counter()
        for access in self.accesses(op, config):
            (written if access.writes else read)[access.memory] += math.prod(access.shape)
        return Work(self.checked_cycles(op, config), read, written)

    def intrinsics(self, config: Config) -> Iterable[Any]:
        """The `Intrinsic`s through which the compiler reaches the instructions."""
        return ()

    @property
    def key(self) -> str:
        """The configuration key that leaves it out, if it can be left out."""
        return KEY_PREFIX + self.name

    @property
    def category(self) -> str:
        """The part of the report's breakdown that its steps count in."""
        return self.key


class Bursts(NamedTuple):
    beats: Sequence[int]
    """The length of each burst."""
    beat_bytes: int
    addresses: Iterator[int]
    """Of each burst's first beat. They are worked out on demand, since only banks need them."""
    writes: bool = False


class BusUnit(Unit):
    """A unit that moves data to or from DRAM. Its time depends on what else is on the bus, so it
    states its bursts. It takes the next instruction once the last burst of this one is granted."""

    ports = (Port.BUS,)
    retire_latency: int
    """Cycles from an instruction's last beat until it retires."""
    data_latency = 0
    """Cycles from the grant of a burst until the unit has its first beat to give."""

    def bursts(self, op: Any, config: Config) -> Bursts:
        raise NotImplementedError
