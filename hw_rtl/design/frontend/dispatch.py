"""Hands instructions to the engines' queues, in program order."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.codec import WORD_BITS, bit_fields
from tilewright.accel.config import Config
from tilewright.accel.isa import EXTENSION_OPCODE, OPCODE_BITS, End, Instruction
from tilewright.accel.machine import machine_of
from tilewright.hw_rtl.design.frontend.fetch import FETCHED
from tilewright.hw_rtl.design.frontend.queue import COUNT, entry_layout
from tilewright.hw_rtl.design.operands import word_layout
from tilewright.hw_rtl.design.signals import named
from tilewright.hw_rtl.registers import FAULT_BITS, Fault


class Dispatch(wiring.Component):
    """An instruction that is illegal, or could not be read, is sent on as an `end` with `fault`
    set. Everything before it therefore completes, and nothing after it starts."""

    def __init__(self, config: Config) -> None:
        self._config, self._machine = config, machine_of(config)
        entries = {engine: entry_layout(config, engine) for engine in self._machine.engines}
        super().__init__(
            {f"to_{engine}": Out(stream.Signature(entry)) for engine, entry in entries.items()}
            | {
                "fetched": In(stream.Signature(FETCHED)),
                "fetch_settled": In(1),
                "dispatched": Out(1),
                "fault": Out(FAULT_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        machine, bus_error = self._machine, self.fetched.payload.bus_error
        word, extends = self._extend(m)
        legal, owner = Signal(), Signal(range(len(machine.engines)))
        with m.Switch(word.opcode):
            for opcode, cls in machine.opcodes.items():
                with m.Case(opcode):
                    m.d.comb += legal.eq(self._in_range(cls, word))
                    m.d.comb += owner.eq(machine.engine_of[cls])
        ends, ended = Signal(), Signal()
        m.d.comb += ends.eq(bus_error | ~legal & ~extends | (word.opcode == End.opcode))

        queues = [getattr(self, f"to_{engine}") for engine in machine.engines]
        for engine, queue in enumerate(queues):
            m.d.comb += [
                queue.payload.word.eq(word),
                queue.valid.eq(self.fetched.valid & ~ends & ~extends & (owner == engine)),
            ]
            count = Signal(COUNT, name=f"{machine.engines[engine]}_count")
            with m.If(queue.valid & queue.ready):
                m.d.sync += count.eq(count + 1)
                m.d.comb += self.dispatched.eq(~ends)
            distance = word.waits[engine]
            target = Mux(ends, count, Mux(distance == 0, 0, count + 1 - distance))
            m.d.comb += [other.payload.targets[engine].eq(target) for other in queues]

        # The last instruction stays in the fetch buffer, which fills up behind it and falls quiet.
        last_queue = queues[machine.engine_of[End]]
        with m.If(self.fetch_settled & ends & ~ended):
            m.d.comb += [last_queue.valid.eq(1), last_queue.payload.word.opcode.eq(End.opcode)]
            decoded = Mux(legal, Fault.NONE, Fault.ILLEGAL_INSTRUCTION)
            m.d.sync += ended.eq(last_queue.ready)
            m.d.sync += self.fault.eq(Mux(bus_error, Fault.BUS_ERROR, decoded))
        return m

    def _extend(self, m: Module) -> tuple[Any, Value]:
        """The fetched word with the extensions before it, and whether it is one itself."""
        fetched = self.fetched
        word = Signal(word_layout(self._config, self._machine.units))
        beyond = Signal(max(word.shape().size - WORD_BITS, 0))
        extends = named(
            m, (word.opcode == EXTENSION_OPCODE) & ~fetched.payload.bus_error, "extends"
        )
        m.d.comb += [
            word.eq(Cat(fetched.payload.word, beyond)),
            fetched.ready.eq(self.dispatched | fetched.valid & extends),
        ]
        with m.If(self.dispatched):
            m.d.sync += beyond.eq(0)
        with m.Elif(fetched.valid & extends):
            m.d.sync += beyond.eq(Cat(fetched.payload.word[OPCODE_BITS:], beyond))
        return word, extends

    def _in_range(self, cls: type[Instruction], word: Any) -> Value:
        tests = []
        for field in bit_fields(cls, self._config):
            value = word[cls.mnemonic][field.name]
            if field.kind.minimum is not None:
                is_count = field.low == 1 and not field.kind.signed
                tests.append(value.any() if is_count else value >= field.low)
            if field.kind.enum is not None:
                tests.append(value <= field.high)
        return Cat(tests).all()
