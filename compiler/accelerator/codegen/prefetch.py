"""Moving a tile's loads ahead of the work on the tile before it, where that is many instructions.

Dispatch is in program order and stops at a full queue. Loads that follow more instructions than a
queue holds would start only when those are nearly done, however long their slot had been free.
"""

import itertools
from collections.abc import Sequence

from tilewright.accel.config import Config
from tilewright.accel.isa import Instruction, Load
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, bank_bytes
from tilewright.accel.state import Access


def with_loads_ahead(program: Sequence[Instruction], config: Config) -> list[Instruction]:
    """For instructions that have no waits yet."""
    result: list[Instruction] = []
    work: list[Instruction] = []
    for is_load, run in itertools.groupby(program, lambda op: isinstance(op, Load)):
        if not is_load:
            work = list(run)
            continue
        loads = list(run)
        passes = len(work) > config.queues.compute and _are_independent(loads, work, config)
        result += loads + work if passes else work + loads
        work = []
    return result + work


def _are_independent(
    loads: Sequence[Instruction], work: Sequence[Instruction], config: Config
) -> bool:
    units, bank = machine_of(config).unit_of, bank_bytes(config)
    moved = [access for op in loads for access in units[type(op)].accesses(op, config)]
    passed = (access for op in work for access in units[type(op)].accesses(op, config))
    return not any(_clash(own, other, bank) for other in passed for own in moved)


def _clash(own: Access, other: Access, bank: int) -> bool:
    if own.memory != other.memory or not (own.writes or other.writes):
        return False
    start, stop = own.start, own.stop
    if own.memory == Memory.ACTIVATION and other.writes:  # A bank has one write port.
        start, stop = start - start % bank, stop + -stop % bank
    return start < other.stop and other.start < stop
