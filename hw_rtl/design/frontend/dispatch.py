"""Buffers fetched words, and hands instructions to the engines' queues in program order."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.codec import header_bits
from tilewright.accel.config import Config
from tilewright.accel.isa import End
from tilewright.accel.machine import machine_of
from tilewright.hw_rtl.design.frontend.decode import (
    FETCHED,
    Decode,
    decoded_layout,
    with_extensions,
)
from tilewright.hw_rtl.design.frontend.queue import COUNT_BITS, entry_layout
from tilewright.hw_rtl.design.signals import Fifo, named
from tilewright.hw_rtl.registers import FAULT_BITS


class Dispatch(wiring.Component):
    """An instruction that is illegal, or could not be read, is sent on as an `end` with `fault`
    set. Everything before it therefore completes, and nothing after it starts."""

    def __init__(self, config: Config) -> None:
        self._config, self._machine = config, machine_of(config)
        entries = {engine: entry_layout(config, engine) for engine in self._machine.engines}
        super().__init__(
            {f"to_{engine}": Out(stream.Signature(entry)) for engine, entry in entries.items()}
            | {
                "fetched": In(stream.Signature(FETCHED, always_ready=True)),
                "freed": Out(1),  # a word has left the buffer
                "dispatched": Out(1),
                "fault": Out(FAULT_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, engines = self._config, self._machine.engines
        buffer = self._add_buffer(m)
        head, ended = buffer.pop.payload, Signal()
        word = with_extensions(m, config, head.word, head.extends, self.freed)
        # The last instruction stays in the buffer, which fills up behind it. Then no read is in
        # flight.
        is_due = buffer.pop.valid & (~head.ends | ~buffer.push.ready & ~ended)

        queues = [getattr(self, f"to_{engine}") for engine in engines]
        for number, queue in enumerate(queues):
            m.d.comb += [
                queue.valid.eq(is_due & head.engine[number]),
                queue.payload.opcode.eq(word.opcode),
                queue.payload.operands.eq(word.as_value()[header_bits(config) :]),
            ]
            count = Signal(COUNT_BITS, name=f"{engines[number]}_count")
            with m.If(queue.valid & queue.ready):
                m.d.sync += count.eq(count + 1)
            awaited = _awaited(m, count, Mux(head.ends, 1, word.waits[number]))
            m.d.comb += [other.payload.awaited[number].eq(awaited) for other in queues]

        taken = Cat(queue.ready & head.engine[n] for n, queue in enumerate(queues)).any()
        m.d.comb += [
            self.dispatched.eq(buffer.pop.valid & taken & ~head.ends),
            self.freed.eq(self.dispatched | buffer.pop.valid & head.extends),
            buffer.pop.ready.eq(self.freed),
        ]
        last_queue = queues[self._machine.engine_of[End]]
        with m.If(head.ends):
            m.d.comb += last_queue.payload.opcode.eq(End.opcode)
            with m.If(is_due):
                m.d.sync += [ended.eq(last_queue.ready), self.fault.eq(head.fault)]
        return m

    def _add_buffer(self, m: Module) -> Fifo:
        m.submodules.decode = decode = Decode(self._config)
        buffer = Fifo(decoded_layout(self._config), self._config.queues.fetch)
        m.submodules.buffer = buffer
        wiring.connect(m, wiring.flipped(self.fetched), decode.fetched)
        m.d.comb += [
            buffer.push.valid.eq(self.fetched.valid),
            buffer.push.payload.eq(decode.decoded),
        ]
        return buffer


def _awaited(m: Module, count: Value, distance: Value) -> Value:
    """The number of the instruction that lies `distance` before an engine's next. It is negative
    if there is none, or if the distance is 0."""
    number = named(m, count - distance, "number")
    return Cat(number[:-1], number[-1] | (distance == 0))
