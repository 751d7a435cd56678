"""Deriving every wait from the addresses that instructions touch, over the whole program."""

from collections.abc import Iterable

from tilewright.accel.config import Config
from tilewright.accel.isa import MAX_WAIT, Instruction, with_waits
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, bank_bytes

_Touch = tuple[int, int, int]
"""An instruction's place among its engine's, counted from 1, and a range of bytes."""


def synchronize(program: Iterable[Instruction], config: Config) -> list[Instruction]:
    """Make each instruction wait for the latest one on each other engine that it conflicts with,
    unless an earlier wait already implies that."""
    machine, bank, banked = machine_of(config), bank_bytes(config), Memory.ACTIVATION
    engines = range(len(machine.engines))
    # history[memory][engine, writes]: what that engine has read there, or written.
    history: dict[Memory, dict[tuple[int, bool], list[_Touch]]] = {m: {} for m in Memory}
    # known[e][n][f]: how many of engine f's instructions have retired once e's n-th has started.
    known = [[[0] * len(engines)] for _ in engines]
    result = []
    for op in program:
        engine = machine.engine_of[type(op)]
        retired, place = known[engine][-1], len(known[engine])
        latest = retired.copy()
        for memory, start, stop, writes, _ in machine.unit_of[type(op)].accesses(op, config):
            uses = history[memory]
            for (other, other_writes), touches in uses.items():
                if other == engine or touches[-1][0] <= latest[other]:
                    continue
                if memory == banked and writes == other_writes:
                    # Two reads, or two writes, compete for one port anywhere in a bank.
                    low, high = start - start % bank, stop + -stop % bank
                elif writes or other_writes:
                    low, high = start, stop
                else:
                    continue
                floor = max(latest[other], len(known[other]) - 1 - MAX_WAIT)
                latest[other] = _latest_overlap(touches, low, high, floor) or latest[other]
            uses.setdefault((engine, writes), []).append((place, start, stop))

        waits = [0] * len(engines)
        # Stores come late in a chain of dependencies, so their waits imply the most.
        for other in reversed(engines):
            if latest[other] > retired[other]:
                waits[other] = len(known[other]) - latest[other]
                retired = list(map(max, retired, known[other][latest[other]]))
                retired[other] = latest[other]
        known[engine].append(retired)
        result.append(with_waits(op, tuple(waits)))
    return result


def _latest_overlap(touches: list[_Touch], start: int, stop: int, floor: int) -> int:
    """The place of the latest touch of these bytes after `floor`, or 0."""
    for place, low, high in reversed(touches):
        if place <= floor:
            break
        if low < stop and start < high:
            return place
    return 0
