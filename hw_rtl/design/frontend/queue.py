"""One engine's queue, where instructions wait for other engines to retire theirs."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.machine import machine_of
from tilewright.accel.timing import tag_depth
from tilewright.hw_rtl.design.operands import engine_word_layout
from tilewright.hw_rtl.design.signals import Fifo

COUNT = signed(28)
"""Counts instructions without wrapping: DRAM holds at most 2**26. A target may be negative."""


def status_layout(config: Config) -> data.StructLayout:
    """What an engine does in one cycle. A stall's `cause` is an engine, or after those, fetch."""
    engines = len(machine_of(config).engines)
    return data.StructLayout(
        {
            "queued": 1,
            "running": 1,
            "unmet": engines,
            "start": 1,
            "retire": 1,
            "stall": 1,
            "cause": range(engines + 1),
        }
    )


def entry_layout(config: Config, engine: str) -> data.StructLayout:
    """An instruction, and how many instructions each engine must have retired before it starts."""
    targets = data.ArrayLayout(COUNT, len(machine_of(config).engines))
    return data.StructLayout({"word": engine_word_layout(config, engine), "targets": targets})


class EngineQueue(wiring.Component):
    def __init__(self, config: Config, engine: str) -> None:
        self._engines = len(machine_of(config).engines)
        self._entry = entry_layout(config, engine)
        self._depth, self._most_in_flight = config.queues.depth(engine), 2 * tag_depth(config)
        super().__init__(
            {
                "entries": In(stream.Signature(self._entry)),
                "instructions": Out(stream.Signature(engine_word_layout(config, engine))),
                "retire": In(1),
                "retired": Out(COUNT),
                "all_retired": In(data.ArrayLayout(COUNT, self._engines)),
                "status": Out(status_layout(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(self._entry, self._depth)
        wiring.connect(m, wiring.flipped(self.entries), fifo.push)
        head, issue = fifo.pop, self.instructions
        unmet, start = Signal(self._engines), Signal()
        in_flight = Signal(range(self._most_in_flight))
        behind = Cat(self.all_retired[e] < head.payload.targets[e] for e in range(self._engines))
        m.d.comb += [
            unmet.eq(Mux(head.valid, behind, 0)),
            issue.valid.eq(head.valid & ~unmet.any()),
            issue.payload.eq(head.payload.word),
            start.eq(issue.valid & issue.ready),
            head.ready.eq(start),
        ]
        m.d.sync += in_flight.eq(in_flight + start - self.retire)
        with m.If(self.retire):
            m.d.sync += self.retired.eq(self.retired + 1)

        status = self.status
        m.d.comb += [
            status.queued.eq(head.valid),
            status.running.eq(in_flight.any()),
            status.unmet.eq(unmet),
            status.start.eq(start),
            status.retire.eq(self.retire),
            status.stall.eq(~in_flight.any() & ~start),
            status.cause.eq(self._engines),
        ]
        for engine in reversed(range(self._engines)):
            with m.If(unmet[engine]):
                m.d.comb += status.cause.eq(engine)
        return m
