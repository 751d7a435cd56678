"""Instructions to bytes and back. Fields are packed from bit 0, little-endian.

An instruction is one word. If it has a 1 beyond that word's last bit, extension words come before
it with the rest, the highest bits first.

A program is converted one class of instruction at a time, as a table with a row for each
instruction and a column for each field.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.isa import (
    EXTENSION_OPCODE,
    MAX_WAIT,
    OPCODE_BITS,
    WAIT_BITS,
    End,
    IllegalInstruction,
    Instruction,
    Kind,
    from_fields,
    padded_waits,
)
from tilewright.accel.machine import machine_of
from tilewright.accel.timing import WORD_BYTES, ceil_div

WORD_BITS = 8 * WORD_BYTES
EXTENSION_BITS = WORD_BITS - OPCODE_BITS
_CELL, _CELL_BITS = np.dtype("<i8"), 64


@dataclass(frozen=True)
class BitField:
    name: str
    kind: Kind
    doc: str
    offset: int
    width: int
    low: int
    high: int


def header_bits(config: Config) -> int:
    """Every instruction begins with its opcode, and a wait for each engine of the machine."""
    return OPCODE_BITS + WAIT_BITS * len(machine_of(config).engines)


def bit_fields(cls: type[Instruction], config: Config) -> tuple[BitField, ...]:
    """Where each operand of an instruction lies, after the opcode and the waits."""
    return _layout(cls, config).fields


def field_limit(cls: type[Instruction], name: str, config: Config) -> int:
    """The largest value that a field can hold."""
    return _layout(cls, config).by_name[name].high


def word_count(op: Instruction, config: Config) -> int:
    return _layout(type(op), config).word_count(op)


def encode(program: Iterable[Instruction], config: Config) -> bytes:
    program = list(program)
    machine = machine_of(config)
    positions = defaultdict(list)
    for position, op in enumerate(program):
        positions[type(op)].append(position)
    whole = np.zeros((len(program), _longest_bytes(config)), np.uint8)
    for cls, own in positions.items():
        layout = _layout(cls, config)
        try:
            machine.require(cls)
            table = layout.table_of([program[position] for position in own])
        except (IllegalInstruction, OverflowError):
            raise _first_illegal(program, config) from None
        if not layout.holds(table):
            raise _first_illegal(program, config)
        packed = layout.pack(table)
        whole[own, : packed.shape[1]] = packed
    return _in_words(whole).tobytes()


@lru_cache(maxsize=64)
def _longest_bytes(config: Config) -> int:
    """A word, and what as many extensions hold as any instruction can need."""
    bits = max(_layout(cls, config).bits for cls in machine_of(config).opcodes.values())
    return WORD_BYTES + int(ceil_div(max(bits - WORD_BITS, 0), EXTENSION_BITS)) * (WORD_BYTES - 1)


def _in_words(whole: NDArray[np.uint8]) -> NDArray[np.uint8]:
    count, extensions = len(whole), (whole.shape[1] - WORD_BYTES) // (WORD_BYTES - 1)
    words = np.full((count, extensions + 1, WORD_BYTES), EXTENSION_OPCODE, np.uint8)
    words[:, -1] = whole[:, :WORD_BYTES]
    words[:, :-1, 1:] = whole[:, WORD_BYTES:].reshape(count, extensions, WORD_BYTES - 1)[:, ::-1]
    is_needed = np.logical_or.accumulate(words[:, :, 1:].any(axis=2), axis=1)
    is_needed[:, -1] = True
    return words[is_needed]


def decode(code: bytes | memoryview, config: Config) -> list[Instruction]:
    """The program at the start of `code`, up to and including its `end`."""
    classes, count = machine_of(config).opcodes, len(code) // WORD_BYTES
    words = np.frombuffer(code, np.uint8, count * WORD_BYTES).reshape(count, WORD_BYTES)
    positions = defaultdict(list)
    places: list[int] = []
    opcode = None
    for place, opcode in enumerate(words[:, 0].data):
        if opcode in classes:
            positions[opcode].append(len(places))
            places.append(place)
        if opcode == End.opcode or (opcode not in classes and opcode != EXTENSION_OPCODE):
            break
    whole = _from_words(words, np.array(places, np.int64), _longest_bytes(config))

    decoded: dict[int, Instruction] = {}
    is_legal = True
    for known, own in positions.items():
        layout = _layout(classes[known], config)
        table = layout.unpack(whole[own])
        is_legal = is_legal and layout.holds(table)
        decoded.update(zip(own, layout.instructions_of(table), strict=True))
    program = [decoded[position] for position in range(len(decoded))]
    if not is_legal:
        raise _first_illegal(program, config)
    if opcode not in (None, EXTENSION_OPCODE, *classes):
        raise IllegalInstruction(f"instruction {len(program)}: opcode {opcode} does not exist")
    if opcode != End.opcode:
        raise IllegalInstruction("the program has no 'end' instruction")
    return program


def _from_words(
    words: NDArray[np.uint8], places: NDArray[np.int64], size: int
) -> NDArray[np.uint8]:
    """A row of bytes for each instruction, given the places of their own words."""
    whole = np.zeros((len(places), size), np.uint8)
    whole[:, :WORD_BYTES] = words[places]
    extensions = np.diff(places, prepend=-1) - 1
    for back, start in enumerate(range(WORD_BYTES, size, WORD_BYTES - 1), start=1):
        has_it = extensions >= back
        whole[has_it, start : start + WORD_BYTES - 1] = words[places[has_it] - back, 1:]
    return whole


class _Layout:
    """One class of instruction on one machine. The columns of its tables are the opcode, each
    wait and each operand."""

    def __init__(self, cls: type[Instruction], config: Config) -> None:
        self._cls, self._engines = cls, len(machine_of(config).engines)
        placed, self.bits = [], header_bits(config)
        for field in dataclasses.fields(cls):
            if kind := field.metadata.get("kind"):
                width, low, high = kind.limits(config)
                doc = field.metadata["doc"]
                placed.append(BitField(field.name, kind, doc, self.bits, width, low, high))
                self.bits += width
        self.fields = tuple(placed)
        self.by_name = {field.name: field for field in placed}
        self._beyond_word = [f for f in reversed(placed) if f.offset + f.width > WORD_BITS]

        header = [(OPCODE_BITS, 0, (1 << OPCODE_BITS) - 1)]
        header += [(WAIT_BITS, 0, MAX_WAIT)] * self._engines
        columns = header + [(field.width, field.low, field.high) for field in placed]
        self._widths, self._lows, self._highs = np.array(columns, np.int64).T
        is_signed = [False] * len(header) + [field.kind.signed for field in placed]
        self._sign_bits = np.array(is_signed) << self._widths - 1
        # Where each bit of an instruction lies among the bits of its row.
        self._bit_places = np.flatnonzero(np.arange(_CELL_BITS) < self._widths[:, None])

    def word_count(self, op: Instruction) -> int:
        values = vars(op)
        for field in self._beyond_word:
            if value := values[field.name]:
                bits = field.offset + (int(value) % (1 << field.width)).bit_length()
                return 1 + int(ceil_div(max(bits - WORD_BITS, 0), EXTENSION_BITS))
        return 1

    def table_of(self, ops: Sequence[Instruction]) -> NDArray[np.int64]:
        table = np.empty((len(ops), len(self._widths)), _CELL)
        table[:, 0] = self._cls.opcode
        table[:, 1 : 1 + self._engines] = [padded_waits(op, self._engines) for op in ops]
        if self.fields:
            operands = np.array(list(map(attrgetter(*self.by_name), ops)), _CELL)
            table[:, 1 + self._engines :] = operands.reshape(len(ops), -1)
        return table

    def instructions_of(self, table: NDArray[np.int64]) -> list[Instruction]:
        columns: list[Any] = table.T.tolist()
        waits = zip(*columns[1 : 1 + self._engines], strict=True)
        operands = columns[1 + self._engines :]
        for index, field in enumerate(self.fields):
            if field.kind.enum:
                members = {int(member): member for member in field.kind.enum}
                operands[index] = [members.get(value, value) for value in operands[index]]
        names = ("waits", *self.by_name)
        rows = zip(waits, *operands, strict=True)
        return [from_fields(self._cls, zip(names, row, strict=True)) for row in rows]

    def holds(self, table: NDArray[np.int64]) -> bool:
        return bool(((self._lows <= table) & (table <= self._highs)).all())

    def pack(self, table: NDArray[np.int64]) -> NDArray[np.uint8]:
        row_bits = np.unpackbits(table.view(np.uint8), axis=1, bitorder="little")
        return np.packbits(row_bits.take(self._bit_places, axis=1), axis=1, bitorder="little")

    def unpack(self, words: NDArray[np.uint8]) -> NDArray[np.int64]:
        row_bits = np.zeros((len(words), _CELL_BITS * len(self._widths)), np.uint8)
        row_bits[:, self._bit_places] = np.unpackbits(words, 1, self.bits, bitorder="little")
        table = np.packbits(row_bits, axis=1, bitorder="little").view(_CELL)
        extended: NDArray[np.int64] = (table ^ self._sign_bits) - self._sign_bits
        return extended


def _layout(cls: type[Instruction], config: Config) -> _Layout:
    return _cached_layout(cast(type, cls), config)  # mypy takes a dataclass's type for unhashable.


_cached_layout = lru_cache(maxsize=1024)(_Layout)


def _first_illegal(program: Sequence[Instruction], config: Config) -> IllegalInstruction:
    """Once a table has shown that some instruction cannot be encoded, this finds which and why."""
    machine = machine_of(config)
    for index, op in enumerate(program):
        try:
            machine.require(type(op))
            for distance in padded_waits(op, len(machine.engines)):
                if not 0 <= distance <= MAX_WAIT:
                    raise IllegalInstruction(f"a wait of {distance} is outside 0 to {MAX_WAIT}")
            for field in bit_fields(type(op), config):
                if not field.low <= (value := int(getattr(op, field.name))) <= field.high:
                    raise IllegalInstruction(
                        f"{field.name} = {value} is outside {field.low} to {field.high}"
                    )
        except IllegalInstruction as error:
            return IllegalInstruction(f"instruction {index} ({op.mnemonic}): {error}")
    raise AssertionError("every instruction is legal")
