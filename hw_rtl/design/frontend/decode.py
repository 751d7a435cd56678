"""Checks each fetched word and finds its engine, on its way into the buffer."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.codec import WORD_BITS, bit_fields
from tilewright.accel.config import Config
from tilewright.accel.isa import EXTENSION_OPCODE, OPCODE_BITS, End, Instruction
from tilewright.accel.machine import machine_of
from tilewright.hw_rtl.design.operands import word_layout
from tilewright.hw_rtl.design.signals import named
from tilewright.hw_rtl.registers import FAULT_BITS, Fault

FETCHED = data.StructLayout({"word": WORD_BITS, "bus_error": 1})


def decoded_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "word": WORD_BITS,
            "engine": len(machine_of(config).engines),  # one-hot; an extension word has none
            "extends": 1,
            "ends": 1,
            "fault": FAULT_BITS,
        }
    )


def with_extensions(m: Module, config: Config, word: Value, extends: Value, passes: Value) -> Any:
    """A word with the bits of the extension words before it. It `passes` in its last cycle."""
    whole = Signal(word_layout(config, machine_of(config).units))
    beyond = Signal(max(whole.shape().size - WORD_BITS, 0))
    m.d.comb += whole.eq(Cat(word, beyond))
    with m.If(passes & ~extends):
        m.d.sync += beyond.eq(0)
    with m.Elif(passes):
        m.d.sync += beyond.eq(Cat(word[OPCODE_BITS:], beyond))
    return whole


class Decode(wiring.Component):
    """An instruction that is illegal, or could not be read, `ends` the program with a `fault`."""

    def __init__(self, config: Config) -> None:
        self._config, self._machine = config, machine_of(config)
        super().__init__(
            {
                "fetched": In(stream.Signature(FETCHED, always_ready=True)),
                "decoded": Out(decoded_layout(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        machine, fetched, decoded = self._machine, self.fetched.payload, self.decoded
        is_extension = fetched.word[:OPCODE_BITS] == EXTENSION_OPCODE
        extends = named(m, is_extension & ~fetched.bus_error, "extends")
        word = with_extensions(m, self._config, fetched.word, extends, self.fetched.valid)
        legal, owner = Signal(), Signal.like(decoded.engine, name="owner")
        with m.Switch(word.opcode):
            for opcode, cls in machine.opcodes.items():
                with m.Case(opcode):
                    m.d.comb += legal.eq(self._in_range(cls, word))
                    m.d.comb += owner.eq(1 << machine.engine_of[cls])
        fault = Mux(legal, Fault.NONE, Fault.ILLEGAL_INSTRUCTION)
        is_end = word.opcode == End.opcode
        ends = named(m, fetched.bus_error | ~legal & ~extends | is_end, "ends")
        m.d.comb += [
            decoded.word.eq(fetched.word),
            decoded.engine.eq(Mux(ends, 1 << machine.engine_of[End], owner)),
            decoded.extends.eq(extends),
            decoded.ends.eq(ends),
            decoded.fault.eq(Mux(fetched.bus_error, Fault.BUS_ERROR, fault)),
        ]
        return m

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
