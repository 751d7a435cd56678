"""Seeded random legal programs that use every instruction, field and mode."""

import dataclasses

import numpy as np

from support import alu_tasks, program_tasks
from support.program_tasks import NoRoom, Task
from tilewright.accel.codec import encode
from tilewright.accel.isa import MAX_WAIT, End, Engine
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, bank_bytes
from tilewright.hw_rtl.bench import Bench

LIVE_TASKS = 3
TASKS = {
    "load": [program_tasks.copy],
    "array": [program_tasks.gemm, program_tasks.gemm, program_tasks.depthwise],
    "line_buffers": [program_tasks.scan],
    "pool": [program_tasks.pool],
    "elementwise": [program_tasks.elementwise],
    "lookup": [program_tasks.lookup],
    "move": [program_tasks.move, program_tasks.transpose],
    "alu": [alu_tasks.binary, alu_tasks.binary, alu_tasks.binary, alu_tasks.fold, alu_tasks.gather],
}
"""By the unit that they need."""


def random_program(config, seed):
    """(program, dram, entry). The program reads only scratchpad bytes that it has written, and
    stores every result."""
    random = np.random.default_rng(seed)
    tasks = [task for unit in machine_of(config).units for task in TASKS.get(unit.name, ())]
    pending = [tasks[index] for index in random.permutation(len(tasks))]
    program, live, finished, dram_bytes = [], [], [], 0
    while pending or live:
        if pending and len(live) < LIVE_TASKS and (not live or random.random() < 0.5):
            task = Task(config, random, dram_bytes, live, finished)
            try:
                pending[-1](task)
            except NoRoom:
                continue
            pending.pop()
            live.append(task)
            dram_bytes = task.dram_end
        # Interleaved tasks give every engine work that the others do not wait for.
        task = live[random.integers(len(live))]
        program.append(task.instructions.pop(0))
        if not task.instructions:
            live.remove(task)
            finished.append(task)
    program = [_add_idle_wait(op, random) for op in synchronise([*program, End()], config)]
    data = np.frombuffer(random.bytes(dram_bytes), np.uint8).copy()
    for task in finished:
        for address, content in task.constants:
            data[address : address + content.size] = content
    return program, *with_program(program, config, data)


def with_program(program, config, data):
    """(dram, entry): `data`, then the encoded program, then room for the fetch unit to run on."""
    code = np.frombuffer(encode(program, config), np.uint8)
    entry = len(data) + -len(data) % 64
    size = entry + code.size + 1024
    dram = np.zeros(size + -size % 4096, np.uint8)
    dram[: len(data)] = data
    dram[entry : entry + code.size] = code
    return dram, entry


def synchronise(program, config):
    """The program with exactly the waits that it needs, found by comparing every pair."""
    touched = [machine_of(config).accesses(op) for op in program]
    retired_before, result = [], []
    for index, op in enumerate(program):
        on_engine = {e: [i for i in range(index) if program[i].engine == e] for e in Engine}
        own = on_engine[op.engine]
        retired = set(retired_before[own[-1]]) if own else set()
        waits = [0] * len(Engine)
        for earlier in reversed(range(index)):
            engine = program[earlier].engine
            if engine == op.engine or earlier in retired:
                continue
            if any(_clash(a, b, config) for a in touched[earlier] for b in touched[index]):
                position = on_engine[engine].index(earlier)
                waits[engine] = min(len(on_engine[engine]) - position, MAX_WAIT)
                retired |= retired_before[earlier] | set(on_engine[engine][: position + 1])
        retired_before.append(retired)
        result.append(dataclasses.replace(op, waits=tuple(waits)))
    return result


def _clash(a, b, config):
    if a.memory != b.memory:
        return False
    same_port = a.memory == Memory.ACTIVATION and a.writes == b.writes
    unit = bank_bytes(config) if same_port else 1
    meet = a.start // unit <= (b.stop - 1) // unit and b.start // unit <= (a.stop - 1) // unit
    return meet and (same_port or a.writes or b.writes)


def _add_idle_wait(op, random):
    """Now and then a wait that nothing needs: on its own engine, or before the program's start."""
    waits, engine = list(op.waits), random.integers(len(Engine))
    if not waits[engine] and random.random() < 0.1:
        waits[engine] = int(random.choice([1, 2, 5, 130, MAX_WAIT]))
    return dataclasses.replace(op, waits=tuple(waits))


def run_program(config, dram, entry, **options):
    """On a new instance of the RTL."""
    with Bench(config, **options) as bench:
        return bench.run(dram, entry)
