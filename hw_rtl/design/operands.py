"""Instruction words as Amaranth sees them. Every layout is derived from the ISA table."""

from collections.abc import Iterable

from amaranth import Shape
from amaranth.lib import data

from tilewright.accel.codec import bit_fields, header_bits
from tilewright.accel.config import Config
from tilewright.accel.isa import OPCODE_BITS, WAIT_BITS, Instruction
from tilewright.accel.machine import machine_of
from tilewright.accel.units.base import Unit


def operand_layout(cls: type[Instruction], config: Config) -> data.StructLayout:
    return data.StructLayout(
        {field.name: Shape(field.width, field.kind.signed) for field in bit_fields(cls, config)}
    )


def word_layout(config: Config, units: Iterable[Unit]) -> data.FlexibleLayout:
    """The opcode, the waits, and each instruction's operands under its mnemonic. It is only as long
    as these units' instructions."""
    waits = data.ArrayLayout(WAIT_BITS, len(machine_of(config).engines))
    fields = {"opcode": data.Field(OPCODE_BITS, 0), "waits": data.Field(waits, OPCODE_BITS)}
    for unit in units:
        for cls in unit.instructions:
            fields[cls.mnemonic] = data.Field(operand_layout(cls, config), header_bits(config))
    return data.FlexibleLayout(max(field.offset + field.width for field in fields.values()), fields)


def engine_word_layout(config: Config, engine: str) -> data.FlexibleLayout:
    return word_layout(config, machine_of(config).units_on(engine))
