"""Deriving every wait from the addresses that instructions touch, over the whole program."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tilewright.accel.config import Config
from tilewright.accel.isa import MAX_WAIT, Engine, Instruction
from tilewright.accel.memories import Memory, bank_bytes
from tilewright.accel.semantics import accesses

_Touch = tuple[int, int, int]
"""An instruction's place among its engine's, counted from 1, and a range of bytes."""


def synchronize(program: Iterable[Instruction], config: Config) -> list[Instruction]:
    """Make each instruction wait for the latest one on each other engine that it conflicts with,
    unless an earlier wait already implies that."""
    bank = bank_bytes(config)
    history: defaultdict[tuple[int, Memory, bool], list[_Touch]] = defaultdict(list)
    # known[e][n][f]: how many of engine f's instructions have retired once e's n-th has started.
    known = [[[0] * len(Engine)] for _ in Engine]
    result = []
    for instruction in program:
        engine, touched = instruction.engine, accesses(instruction, config)
        retired, waits = list(known[engine][-1]), [0] * len(Engine)
        # Stores come last in a chain of dependencies, so their waits imply the most.
        for other in reversed(Engine):
            if other == engine:
                continue
            issued = len(known[other]) - 1
            floor = latest = max(retired[other], issued - MAX_WAIT)
            for memory, start, stop, writes in touched:
                latest = _latest(history[other, memory, not writes], start, stop, latest)
                if memory == Memory.ACTIVATION:
                    # Two reads, or two writes, compete for one port anywhere in a bank.
                    start, stop = start // bank * bank, -(-stop // bank) * bank
                if writes or memory == Memory.ACTIVATION:
                    latest = _latest(history[other, memory, writes], start, stop, latest)
            if latest > floor:
                waits[other] = issued - latest + 1
                retired = list(map(max, retired, known[other][latest]))
                retired[other] = latest
        for memory, start, stop, writes in touched:
            history[engine, memory, writes].append((len(known[engine]), start, stop))
        known[engine].append(retired)
        result.append(replace(instruction, waits=(waits[0], waits[1], waits[2], waits[3])))
    return result


def _latest(touches: list[_Touch], start: int, stop: int, floor: int) -> int:
    for place, low, high in reversed(touches):
        if place <= floor:
            break
        if low < stop and start < high:
            return place
    return floor
