"""One engine's queue, where instructions wait for other engines to retire theirs."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.codec import header_bits
from tilewright.accel.config import Config
from tilewright.accel.isa import OPCODE_BITS
from tilewright.accel.machine import machine_of
from tilewright.accel.timing import tag_depth
from tilewright.hw_rtl.design.operands import engine_word_layout
from tilewright.hw_rtl.design.signals import Fifo, count_up_and_down, registered

COUNT_BITS = 26
"""Counts instructions without wrapping: DRAM holds no more."""

PROGRESS = data.StructLayout({"retires": 1, "retired": COUNT_BITS})
"""Whether an engine retires an instruction in this cycle, and how many it did before."""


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
    """An instruction, and the number of the one on each engine that must retire before it starts.
    They count from 0, and a negative number is no wait."""
    return data.StructLayout(
        {
            "opcode": OPCODE_BITS,
            "operands": engine_word_layout(config, engine).size - header_bits(config),
            "awaited": data.ArrayLayout(signed(COUNT_BITS + 1), len(machine_of(config).engines)),
        }
    )


class EngineQueue(wiring.Component):
    """Waits are compared a cycle ahead, so an instruction spends a cycle at the head before it
    can start."""

    def __init__(self, config: Config, engine: str) -> None:
        self._engines = len(machine_of(config).engines)
        self._entry = entry_layout(config, engine)
        self._depth, self._most_in_flight = config.queues.depth(engine), 2 * tag_depth(config)
        super().__init__(
            {
                "entries": In(stream.Signature(self._entry)),
                "instructions": Out(stream.Signature(engine_word_layout(config, engine))),
                "retire": In(1),
                "progress": Out(PROGRESS),
                "all_progress": In(data.ArrayLayout(PROGRESS, self._engines)),
                "status": Out(status_layout(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(self._entry, self._depth)
        wiring.connect(m, wiring.flipped(self.entries), fifo.push)
        head, issue = fifo.pop, self.instructions
        unmet, start = Signal(self._engines), Signal()
        opcode = registered(m, head.payload.opcode, "opcode")
        no_waits = Const(0, len(issue.payload.waits.as_value()))
        m.d.comb += [
            issue.payload.eq(Cat(opcode, no_waits, head.payload.operands)),
            start.eq(issue.valid & issue.ready),
            head.ready.eq(start),
        ]
        behind = Cat(map(_stays_unmet, self.all_progress, head.payload.awaited))
        stays = head.valid & ~start
        m.d.sync += [unmet.eq(Mux(stays, behind, 0)), issue.valid.eq(stays & ~behind.any())]

        in_flight, retired = Signal(range(self._most_in_flight)), Signal(COUNT_BITS)
        count_up_and_down(m, in_flight, start, self.retire)
        with m.If(self.retire):
            m.d.sync += retired.eq(retired + 1)
        m.d.comb += [self.progress.retires.eq(self.retire), self.progress.retired.eq(retired)]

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


def _stays_unmet(progress: Any, awaited: Value) -> Value:
    """`retired + retires <= awaited`, in one comparison."""
    return ~awaited[-1] & (Cat(progress.retires, progress.retired) <= Cat(0, awaited[:-1]))
