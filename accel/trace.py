"""The record of one program run. The simulator and the RTL both produce it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FETCH = -1
"""The last cause of a stall: the engine's queue is empty. The causes before it are the engines,
by number: its next instruction waits for that one. Of several unmet waits, the lowest is blamed."""

FETCH_NAME = "fetch"


class BankCounts(NamedTuple):
    """What a banked DRAM did. A burst counts once for each row that it touches."""

    hits: int
    """The row was open."""
    misses: int
    """Its bank had no row open."""
    conflicts: int
    """Its bank had another."""
    activation_cycles: int
    """How long the misses kept the bus idle. No time counts for two causes."""
    conflict_cycles: int
    turnaround_cycles: int
    refresh_cycles: int


@dataclass(frozen=True)
class Trace:
    """Times are cycles since the start command; arrays have a row per instruction."""

    start: NDArray[np.int64]
    retire: NDArray[np.int64]
    stalls: NDArray[np.int64]
    """[instruction, cause]: how long its engine stood idle before starting it, by cause."""
    total_cycles: int
    """When `end` retired."""
    dram_read_bytes: int
    """Bytes in every read beat, instruction fetch included."""
    dram_write_bytes: int
    banks: BankCounts | None = None
    """None if `dram.standard` is `fixed`."""
