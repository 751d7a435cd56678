"""Deciding that a design has hung, and saying where."""

from collections.abc import Mapping, Sequence

from tilewright.accel.assembly import to_text
from tilewright.accel.codec import word_count
from tilewright.accel.config import Config
from tilewright.accel.dram_timing import slowest_burst_cycles
from tilewright.accel.isa import End, Instruction
from tilewright.accel.machine import machine_of
from tilewright.accel.timing import fetch_bursts
from tilewright.accel.units.base import BusUnit, Unit
from tilewright.hw_rtl.registers import FIRST_WAIT_BIT, EngineState, engine_register

_MARGIN = 16
"""Covers sharing the bus with the other engines, and back-pressure."""


def patience_cycles(program: Sequence[Instruction], config: Config) -> int:
    """Longer than a working design can go without starting or retiring an instruction."""
    unit_of = machine_of(config).unit_of
    longest = max((_most_cycles(unit_of[type(op)], op, config) for op in program), default=0)
    return longest + _MARGIN * 1000 + _bursts_ahead(program, config) * slowest_burst_cycles(config)


def _bursts_ahead(program: Sequence[Instruction], config: Config) -> int:
    """Of a transfer: those that DRAM has, and those of fetch, which wins the bus until every
    queue is full."""
    queued = sum(map(config.queues.depth, machine_of(config).engines))
    longest_words = max((word_count(op, config) for op in program), default=0)
    words = config.queues.fetch + min(queued, len(program)) * longest_words
    return config.dram.outstanding_bursts + words * len(fetch_bursts(config))


def _most_cycles(unit: Unit, op: Instruction, config: Config) -> int:
    if isinstance(unit, BusUnit) and not isinstance(op, End):
        beats = unit.bursts(op, config).beats
        return _MARGIN * sum(beats) + 2 * len(beats) * slowest_burst_cycles(config)
    return 2 * unit.checked_cycles(op, config)


def describe_hang(
    program: Sequence[Instruction], config: Config, registers: Mapping[str, int], cycles: int
) -> str:
    """The user's unit that is stuck, if there is one. Otherwise a line per engine: what it is
    doing, and its oldest unfinished instruction."""
    machine = machine_of(config)
    lines = [
        f"the RTL hung: no instruction started or retired for {cycles} cycles.",
        f"  fetch: dispatched {registers['dispatched']} of {len(program)} instructions",
    ]
    for number, engine in enumerate(machine.engines):
        state = registers[engine_register(engine, "state")]
        retired = registers[engine_register(engine, "retired")]
        own = [index for index, op in enumerate(program) if machine.engine_of[type(op)] == number]
        line = f"  {engine}: {_activity(state, machine.engines)}; retired {retired} of {len(own)}"
        if retired < len(own):
            op = program[own[retired]]
            unit = machine.unit_of[type(op)]
            if unit in machine.plug_ins and state & EngineState.RUNNING:
                return (
                    f"the RTL of the unit '{unit.name}' hung: its `cycles` gives "
                    f"{unit.cycles(op, config)}, and `retire` was still low after {cycles} "
                    f"cycles, in: {to_text(op, config)}"
                )
            line += f"; at instruction {own[retired]}: {to_text(op, config)}"
        lines.append(line)
    return "\n".join(lines)


def _activity(state: int, engines: Sequence[str]) -> str:
    flags = {EngineState.QUEUED: "queued", EngineState.RUNNING: "running"}
    words = [word for flag, word in flags.items() if state & flag]
    words += [f"waits for {e}" for n, e in enumerate(engines) if state >> FIRST_WAIT_BIT + n & 1]
    return ", ".join(words) or "idle"
