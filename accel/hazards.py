"""Proves that a program computes the same thing however its engines interleave.

The proof uses only the program's waits and the ranges that its instructions touch, so it owes
nothing to the compiler that placed those waits.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import MAX_WAIT, End, IllegalInstruction, Instruction, padded_waits
from tilewright.accel.machine import Machine, machine_of
from tilewright.accel.memories import Memory, bank_bytes, capacity_bytes
from tilewright.accel.state import Access, Loop, Rewritten

_Use = tuple[int, int, int, int]
"""An instruction's place on its engine, the start and stop of a range, and its index."""


class HazardError(TilewrightError):
    """A program whose result could depend on timing, or that leaves its memories."""


def check(program: Sequence[Instruction], config: Config, dram_bytes: int | None = None) -> None:
    """Raise `HazardError` unless running `program` in order gives what the hardware gives."""
    _check_end(program)
    machine, capacity = machine_of(config), capacities(config)
    if dram_bytes is not None:
        capacity[Memory.DRAM] = dram_bytes
    order, history = _Order(len(machine.engines)), _History(program, machine)
    for index, op in enumerate(program):
        try:
            engine = machine.engine_of[type(op)]
            touched = machine.unit_of[type(op)].accesses(op, config)
            check_alone(touched, capacity)
            ordinal, retired = order.start(op, engine)
        except IllegalInstruction as error:
            raise HazardError(f"{_name(program, index)}: {error}") from None
        history.add(index, engine, ordinal, touched, retired)


def capacities(config: Config) -> dict[Memory, int]:
    return {memory: capacity_bytes(memory, config) for memory in Memory}


class _Order:
    """Vector clocks: how many instructions each engine has surely retired when another starts."""

    def __init__(self, engines: int) -> None:
        # Each engine's first clock stands for the start of the program.
        self._clocks = [[[0] * engines] for _ in range(engines)]

    def start(self, op: Instruction, engine: int) -> tuple[int, list[int]]:
        """The next instruction's place on its engine, from 1, and its clock."""
        clocks = self._clocks
        clock = clocks[engine][-1]
        for other, distance in enumerate(padded_waits(op, len(clocks))):
            if not 0 <= distance <= MAX_WAIT:
                raise IllegalInstruction(f"a wait of {distance} is outside 0 to {MAX_WAIT}")
            # No queue is MAX_WAIT long, so whatever is that far back has retired.
            awaited = len(clocks[other]) - (distance or MAX_WAIT)
            if awaited > clock[other]:
                clock = list(map(max, clock, clocks[other][awaited]))
                clock[other] = awaited
        clocks[engine].append(clock)
        return len(clocks[engine]) - 1, clock


class _History:
    """Every access so far, by memory, engine and direction."""

    def __init__(self, program: Sequence[Instruction], machine: Machine) -> None:
        self._program, self._machine = program, machine
        self._bank_size = bank_bytes(machine.config)
        self._uses: dict[Memory, dict[tuple[int, bool], list[_Use]]] = {m: {} for m in Memory}

    def add(
        self, index: int, engine: int, ordinal: int, touched: Sequence[Access], retired: list[int]
    ) -> None:
        banked = Memory.ACTIVATION
        for access in touched:
            memory, start, stop, writes, _ = access
            by_user = self._uses[memory]
            for (other, other_writes), uses in by_user.items():
                settled = retired[other]
                if other == engine or uses[-1][0] <= settled:
                    continue
                if writes == other_writes and memory == banked:
                    low, high = start - start % self._bank_size, stop + -stop % self._bank_size
                elif writes or other_writes:
                    low, high = start, stop
                else:
                    continue
                for other_ordinal, other_start, other_stop, other_index in reversed(uses):
                    if other_ordinal <= settled:
                        break
                    if other_start < high and low < other_stop:
                        earlier = Access(memory, other_start, other_stop, other_writes)
                        raise self._race(other_index, earlier, index, access)
            by_user.setdefault((engine, writes), []).append((ordinal, start, stop, index))

    def _race(self, first: int, earlier: Access, second: int, later: Access) -> HazardError:
        overlap = earlier.start < later.stop and later.start < earlier.stop
        if overlap and (earlier.writes or later.writes):
            clash = "The ranges overlap"
        else:
            bank = max(earlier.start, later.start) // self._bank_size
            clash = f"Bank {bank} has one {'write' if later.writes else 'read'} port"
        engine = self._machine.unit_of[type(self._program[first])].engine
        return HazardError(
            f"{_name(self._program, second)} {_describe(later)} while "
            f"{_name(self._program, first)} {_describe(earlier)}. {clash}, so instruction "
            f"{second} needs a wait on the {engine} engine."
        )


def _check_end(program: Sequence[Instruction]) -> None:
    ends = [index for index, op in enumerate(program) if isinstance(op, End)]
    if not ends:
        raise HazardError("the program has no 'end' instruction")
    if ends[0] != len(program) - 1:
        raise HazardError(f"{_name(program, ends[0])} is not the last instruction")


def check_alone(touched: Sequence[Access], capacity: dict[Memory, int]) -> None:
    """Raise `IllegalInstruction` if one instruction's accesses are illegal in any program."""
    for access in touched:
        memory, start, stop, writes, loops = access
        if start < 0 or stop > capacity[memory]:
            raise IllegalInstruction(
                f"it {_describe(access)}, and that memory has {capacity[memory]} bytes"
            )
        if not writes:
            continue
        if loops and _runs_overlap(access):
            raise IllegalInstruction(f"it {_describe(access)} in runs that overlap each other")
        for source in touched:
            overlaps = source.start < stop and start < source.stop and source.memory == memory
            if overlaps and source is not access and not _is_rewritten(source, access):
                raise IllegalInstruction(
                    f"it {_describe(access)} and {_describe(source)}; "
                    f"an output may not overlap {'another' if source.writes else 'an input'}"
                )


def _is_rewritten(source: Access, output: Access) -> bool:
    return isinstance(source, Rewritten) and source._replace(writes=True) == output


def _runs_overlap(access: Access) -> bool:
    run_bytes = span = access.run_bytes
    for extent, stride in reversed(access.loops):
        if extent > 1 and stride < span:
            break
        span += (extent - 1) * stride
    else:
        return False  # Each loop steps over all that the loops inside it cover.
    if math.prod(access.shape) > access.stop - access.start:
        return True
    return _interleaved_runs_overlap(access.loops, run_bytes)


@lru_cache(maxsize=256)
def _interleaved_runs_overlap(loops: tuple[Loop, ...], run_bytes: int) -> bool:
    """Whether two runs start too near each other. Every tile of a layer asks the same."""
    starts = np.zeros(1, np.int64)
    for extent, stride in loops:
        starts = np.add.outer(starts, np.arange(extent) * stride).ravel()
    return bool((np.diff(np.sort(starts)) < run_bytes).any())


def _name(program: Sequence[Instruction], index: int) -> str:
    return f"instruction {index} ({program[index].mnemonic})"


def _describe(access: Access) -> str:
    verb = "writes" if access.writes else "reads"
    return f"{verb} {access.memory} bytes {access.start} to {access.stop - 1}"
