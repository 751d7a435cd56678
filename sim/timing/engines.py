"""Dispatch, each engine of the machine and the bus, as one SimPy process each."""

import itertools
from collections.abc import Sequence

import numpy as np
import simpy
from numpy.typing import NDArray

from tilewright.accel import timing
from tilewright.accel.codec import word_count
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import End, IllegalInstruction, Instruction, padded_waits
from tilewright.accel.machine import machine_of
from tilewright.accel.trace import FETCH, Trace
from tilewright.accel.units.base import Bursts, BusUnit
from tilewright.sim.timing.bus import Bus, Client
from tilewright.sim.timing.dram import Dram
from tilewright.sim.timing.timeline import Process, Timeline

Integers = NDArray[np.int64]


def time_program(program: Sequence[Instruction], config: Config, entry: int) -> Trace:
    """The trace that the hardware gives for a program at DRAM offset `entry`."""
    if [i for i, op in enumerate(program) if isinstance(op, End)] != [len(program) - 1]:
        raise IllegalInstruction("a program needs one 'end', as its last instruction")
    if entry % timing.WORD_BYTES:
        raise TilewrightError(f"entry = {entry} is not a multiple of {timing.WORD_BYTES}")
    return _Model(program, config, entry).run()


class _Model:
    def __init__(self, program: Sequence[Instruction], config: Config, entry: int) -> None:
        self._program, self._config, self._entry = program, config, entry
        self._machine = machine = machine_of(config)
        self._engine_at = [machine.engine_of[type(op)] for op in program]
        self._env = env = simpy.Environment()
        self._fetch = Client(env, timing.DISPATCH_LATENCY)
        self._clients = {
            unit.engine: Client(env, unit.retire_latency, unit.data_latency)
            for unit in machine.units
            if isinstance(unit, BusUnit)
        }
        self._dispatched = Timeline(env)
        self._offered = [0] * len(program)
        """The cycle from which each instruction could start, if it had no waits."""
        self._started = [Timeline(env) for _ in machine.engines]
        self._retired = [
            self._clients[engine].done if engine in self._clients else Timeline(env)
            for engine in machine.engines
        ]

    def run(self) -> Trace:
        env, engines = self._env, range(len(self._machine.engines))
        is_on = np.array(self._engine_at)[:, None] == engines
        queues = [np.flatnonzero(is_on[:, engine]) for engine in engines]
        awaited = self._awaited(is_on)
        by_priority = [self._fetch, *(self._clients[name] for name in timing.BUS_PRIORITY)]
        env.process(self._dispatch())
        for engine, queue in enumerate(queues):
            env.process(self._execute(engine, queue.tolist(), awaited[queue].tolist()))
        dram = Dram(self._config)
        env.process(Bus(env, dram, by_priority).arbitrate())
        env.run()

        start, retire, previous = np.zeros((3, len(self._program)), np.int64)
        for engine, queue in enumerate(queues):
            retired = self._retired[engine].cycles
            start[queue], retire[queue] = self._started[engine].cycles, retired
            previous[queue] = [-1, *retired][:-1]
        return Trace(
            start=start,
            retire=retire,
            stalls=self._stalls(previous, awaited),
            total_cycles=int(retire[-1]),
            dram_read_bytes=sum(client.read_bytes for client in by_priority),
            dram_write_bytes=sum(client.written_bytes for client in by_priority),
            banks=dram.banks.counts() if dram.banks else None,
        )

    def _awaited(self, is_on: NDArray[np.bool_]) -> Integers:
        """[instruction, engine]: which of that engine's must retire first; negative for none."""
        engines = len(self._machine.engines)
        waits = np.array([padded_waits(op, engines) for op in self._program], np.int64)
        waits[-1] = 1  # `end` waits for everything.
        earlier = is_on.cumsum(axis=0) - is_on
        return np.where(waits > 0, earlier - waits, -1)

    def _dispatch(self) -> Process:
        queues = self._config.queues
        ahead, depths = queues.fetch, [queues.depth(name) for name in self._machine.engines]
        beats, beat_bytes = timing.fetch_bursts(self._config), timing.fetch_beat_bytes(self._config)
        # Words are fetched in order, so all the requests draw on one series of addresses.
        bursts = Bursts(beats, beat_bytes, itertools.count(self._entry, beats[0] * beat_bytes))
        for _ in range(ahead):
            self._fetch.request(bursts, ready_cycle=0)
        words: list[int | None] = []  # The engine that each goes to. An extension has none.
        for op, owner in zip(self._program, self._engine_at, strict=True):
            words += [None] * (word_count(op, self._config) - 1)
            words.append(owner)
        fetched, last = self._fetch.done, len(words) - 1
        cycle, queued = -1, [0] * len(self._started)
        for position, engine in enumerate(words):
            # `end` waits for the reads that ran past it, so that the bus is idle when it retires.
            needed = position + ahead - 1 if position == last else position
            if needed >= len(fetched.cycles):
                yield fetched.recorded(needed)
            cycle = max(cycle + 1, fetched.cycles[needed])
            if engine is None:
                self._fetch.request(bursts, cycle + 1)
                continue
            # A full queue has room again once the instruction at its head has started.
            started, head = self._started[engine], queued[engine] - depths[engine]
            if head >= len(started.cycles):
                yield started.recorded(head)
            if head >= 0:
                cycle = max(cycle, started.cycles[head] + 1)
            queued[engine] += 1
            self._dispatched.record(cycle)
            if position != last:
                self._fetch.request(bursts, cycle + 1)

    def _execute(self, engine: int, queue: list[int], awaited: list[list[int]]) -> Process:
        dispatched, occupied, start = self._dispatched, -1, -1
        client = self._clients.get(self._machine.engines[engine])
        for index, position in enumerate(queue):
            if position >= len(dispatched.cycles):
                yield dispatched.recorded(position)
            if client and index:
                # A transfer may start while the data of the one before it is still in flight.
                if index > len(client.granted.cycles):
                    yield client.granted.recorded(index - 1)
                occupied = client.granted.cycles[index - 1]
            offered = max(dispatched.cycles[position], start) + timing.QUEUE_LATENCY
            self._offered[position] = offered
            held = max(occupied, offered - 1)
            for retired, other in zip(self._retired, awaited[index], strict=True):
                if other >= 0:
                    if other >= len(retired.cycles):
                        yield retired.recorded(other)
                    held = max(held, retired.cycles[other])
            start = held + 1
            self._started[engine].record(start)

            op = self._program[position]
            unit = self._machine.unit_of[type(op)]
            if client and isinstance(unit, BusUnit) and not isinstance(op, End):
                client.request(unit.bursts(op, self._config), start + timing.FIRST_BURST_LATENCY)
            else:
                occupied = start + unit.checked_cycles(op, self._config) - 1
                self._retired[engine].record(occupied)

    def _stalls(self, previous: Integers, awaited: Integers) -> Integers:
        """Share out the gap since the `previous` retirement on each instruction's engine: first to
        fetch, then to each wait in turn."""
        holds = [previous, np.array(self._offered, np.int64) - 1]
        for retired, indices in zip(self._retired, awaited.T, strict=True):
            holds.append(np.array([*retired.cycles, -1])[np.maximum(indices, -1)])
        fetch_first = np.diff(np.maximum.accumulate(holds), axis=0).T
        return np.roll(fetch_first, FETCH, axis=1)
