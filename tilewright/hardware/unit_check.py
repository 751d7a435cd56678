"""A unit's accesses, semantics, timing and RTL against each other, on random instructions."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.assembly import to_text
from tilewright.accel.codec import encode
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.accel.isa import (
    End,
    Instruction,
    Load,
    LoadParameters,
    LoadSparse,
    LoadWeights,
    Store,
)
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import SCRATCHPADS, Memory, capacity_bytes, row_count
from tilewright.accel.sampling import random_instruction
from tilewright.accel.sparse_weights import index_row_bytes
from tilewright.accel.state import State
from tilewright.accel.timing import PAGE_BYTES, ceil_div, fetch_margin_bytes
from tilewright.accel.units.base import BusUnit, Unit
from tilewright.compiler.accelerator.codegen.synchronize import synchronize
from tilewright.compiler.checks import check_count, checked
from tilewright.files import PathLike
from tilewright.hw_rtl.bench import Bench, first_difference, first_wrong_timing
from tilewright.modules.compilation import load_config
from tilewright.sim.function import execute_program

_MOST_IN_A_ROW = 3
"""Instructions that run back to back, which shows state that one leaves behind for the next."""


@checked
def check_unit(
    unit: Unit | str, *, config: Config | PathLike | None = None, count: int = 100, seed: int = 0
) -> list[Instruction]:
    """Run `count` random instructions of a registered unit, and return them. Raises
    `TilewrightError` at the first that touches bytes which `accesses` does not list, that takes
    other cycles on the RTL than `cycles` says, or that leaves other bytes than `execute` does."""
    check_count("count", count, least=1)
    check_count("seed", seed, least=0)
    found, hardware = _find(unit, load_config(config))
    random, classes = np.random.default_rng(seed), found.instructions
    ops = [
        random_instruction(found, classes[index % len(classes)], hardware, random)
        for index in range(count)
    ]
    ops = [ops[index] for index in random.permutation(count)]
    _check_accesses(found, ops, hardware)
    _check_rtl(found, ops, hardware, random)
    return ops


def _find(wanted: Unit | str, config: Config) -> tuple[Unit, Config]:
    """The unit, and the configuration with that unit built."""
    machine, name = machine_of(config), wanted if isinstance(wanted, str) else wanted.name
    units = {u.name: u for u in (*machine.units, *machine.left_out) if not isinstance(u, BusUnit)}
    if name not in units:
        hint = did_you_mean(name, units) or " Give it to register_unit first."
        raise TilewrightError(f"there is no unit '{name}' to check.{hint}")
    if not isinstance(wanted, str) and wanted is not units[name]:
        raise TilewrightError(
            f"another object is registered as the unit '{name}'. Check what register_unit "
            "returned, or give the name."
        )
    unit = units[name]
    return unit, config.override({unit.key: True}) if unit in machine.left_out else config


def _check_accesses(unit: Unit, ops: Sequence[Instruction], config: Config) -> None:
    """Each runs on two states that agree only in the bytes that it lists."""
    state, other = (State(config, np.zeros(0, np.uint8), junk_seed) for junk_seed in (1, 2))
    other.indices = state.indices  # An access to a sparse tile stands for one to its indices.
    junk, other_junk = _copy(state), _copy(other)
    for op in ops:
        touched = unit.accesses(op, config)
        for memory, start, stop, *_ in touched:
            other.memories[memory][start:stop] = state.memories[memory][start:stop]
        unit.execute(op, state)
        unit.execute(op, other)

        faults = []
        for memory, start, stop, writes, _ in touched:
            own, others = state.memories[memory][start:stop], other.memories[memory][start:stop]
            if writes and (own != others).any():
                faults.append("reads bytes")
            if writes:
                own[:] = junk[memory][start:stop]
            others[:] = other_junk[memory][start:stop]
        for memory in SCRATCHPADS:
            changed = np.flatnonzero(state.memories[memory] != junk[memory])
            faults += [f"writes {memory} byte {address}" for address in changed[:1]]
        if faults:
            raise TilewrightError(
                f"the `execute` of the unit '{unit.name}' {faults[0]}, which its `accesses` does "
                f"not list, in: {to_text(op, config)}"
            )


def _copy(state: State) -> dict[Memory, NDArray[np.uint8]]:
    return {memory: content.copy() for memory, content in state.memories.items()}


def _check_rtl(
    unit: Unit, ops: Sequence[Instruction], config: Config, random: np.random.Generator
) -> None:
    data_bytes = max(capacity_bytes(memory, config) for memory in SCRATCHPADS)
    data_bytes += row_count(Memory.WEIGHT, config) * index_row_bytes(config)
    program = synchronize(_program(unit, ops, config, random, data_bytes), config)
    stored_bytes = sum(op.length for op in program if isinstance(op, Store))
    entry = ceil_div(data_bytes + stored_bytes, PAGE_BYTES) * PAGE_BYTES
    code = encode(program, config) + bytes(fetch_margin_bytes(config))
    dram = np.frombuffer(random.bytes(entry) + code, np.uint8)

    expected, actual = dram.copy(), dram.copy()
    execute_program(program, config, expected)
    with Bench(config) as bench:
        trace = bench.run(actual, entry).trace
    faults = [timing] if (timing := first_wrong_timing(program, config, trace)) else []
    if (expected != actual).any():
        where = first_difference(config, dram.copy(), entry)
        detail = str(where) if where else "it writes a wrong byte, but only beside other work"
        text = f"the RTL of the unit '{unit.name}' differs from its `execute`: {detail}"
        faults.append((where.index if where else len(program), text))
    if faults:
        raise TilewrightError(min(faults, key=lambda fault: fault[0])[1])


def _program(
    unit: Unit, ops: Sequence[Instruction], config: Config, random: np.random.Generator, free: int
) -> Iterator[Instruction]:
    """DRAM has random data up to `free`. Each result is stored after that, and its place is loaded
    again so that later inputs stay random. Storing everything at the end shows stray writes."""
    whole = capacity_bytes(Memory.ACTIVATION, config)
    yield Load(length=whole)
    read = {access.memory for op in ops for access in unit.accesses(op, config)}
    for cls in (LoadSparse if config.gemm.is_sparse else LoadWeights, LoadParameters):
        if cls.memory in read:
            yield cls(rows=row_count(cls.memory, config))
    remaining = list(ops)
    while remaining:
        size = random.integers(1, _MOST_IN_A_ROW, endpoint=True)
        in_a_row, remaining = remaining[:size], remaining[size:]
        yield from in_a_row
        for op in in_a_row:
            for _, start, stop, *_ in (a for a in unit.accesses(op, config) if a.writes):
                yield Store(dram=free, address=start, length=stop - start)
                yield Load(dram=start, address=start, length=stop - start)
                free += stop - start
    yield Store(dram=free, length=whole)
    yield End()
