"""Fields of a flatbuffer table by their number, for those that the `tflite` package cannot give,
or gives only by importing all of itself.

A table's fields are numbered in the schema's order, and new ones are only ever added at the end.
"""

from typing import Any

import numpy as np
from flatbuffers.number_types import Int32Flags, SOffsetTFlags, VOffsetTFlags
from flatbuffers.table import Table
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.schema import schema_class

# A vtable starts with its own size and its table's, then has the offset of each field.
_VTABLE_HEADER_ENTRIES = 2


class _QuickTable(Table):  # type: ignore[misc]
    """The two methods that every accessor calls. The library's own check and convert each number
    in Python, which takes four times as long as reading it."""

    __slots__ = ()

    def Get(self, flags: Any, offset: int) -> Any:
        if offset < 0:  # `struct` would count from the end.
            raise ValueError("an offset before the start of the file")
        return flags.packer_type.unpack_from(self.Bytes, offset)[0]

    def Offset(self, entry: int) -> Any:
        vtable = self.Pos - self.Get(SOffsetTFlags, self.Pos)
        is_listed = entry < self.Get(VOffsetTFlags, vtable)
        return self.Get(VOffsetTFlags, vtable + entry) if is_listed else 0


class _BareTable:
    """One of a kind that the package lacks, so that its fields can only be read by number."""


def table_at(data: bytes, position: int, name: str | None) -> Any:
    """The table of the named kind that starts at a position in the file."""
    table: Any = schema_class(name)() if name else _BareTable()
    table._tab = _QuickTable(data, position)
    return table


def integer_field(table: Any, number: int) -> int:
    """A 32-bit field, or 0 if the table lacks it."""
    return int(table._tab.GetSlot(_vtable_entry(number), 0, Int32Flags))


def vector_field(table: Any, number: int, dtype: str) -> NDArray[Any]:
    """A vector of numbers, which is empty if the table lacks it."""
    raw = table._tab
    if not (offset := raw.Offset(_vtable_entry(number))):
        return np.zeros(0, dtype)
    stored = np.dtype(dtype).newbyteorder("<")
    return np.frombuffer(raw.Bytes, stored, raw.VectorLen(offset), raw.Vector(offset))


def inner_table(table: Any, number: int, name: str | None = None) -> Any:
    """A field that is a table of the named kind, or None if it is absent."""
    raw = table._tab
    offset = raw.Offset(_vtable_entry(number))
    return _pointed_to(raw, raw.Pos + offset, name) if offset else None


def inner_tables(table: Any, number: int, name: str) -> list[Any]:
    """A field that is a vector of tables of the named kind."""
    raw, width = table._tab, SOffsetTFlags.bytewidth
    if not (offset := raw.Offset(_vtable_entry(number))):
        return []
    start, count = raw.Vector(offset), raw.VectorLen(offset)
    if count * width > len(raw.Bytes):
        raise ValueError("more entries than the file can hold")
    return [_pointed_to(raw, start + index * width, name) for index in range(count)]


def _pointed_to(raw: Any, pointer: int, name: str | None) -> Any:
    return table_at(raw.Bytes, raw.Indirect(pointer), name)


def _vtable_entry(number: int) -> int:
    return int((_VTABLE_HEADER_ENTRIES + number) * VOffsetTFlags.bytewidth)


def fields_after(table: Any, known_count: int) -> list[int]:
    """The numbers of the fields that a table has beyond its first `known_count`."""
    raw = table._tab
    vtable = raw.Pos - raw.Get(SOffsetTFlags, raw.Pos)
    entry_count = raw.Get(VOffsetTFlags, vtable) // VOffsetTFlags.bytewidth
    if entry_count <= _VTABLE_HEADER_ENTRIES + known_count:
        return []
    offsets = np.frombuffer(raw.Bytes, "<u2", entry_count, vtable)[_VTABLE_HEADER_ENTRIES:]
    return [known_count + int(place) for place in np.flatnonzero(offsets[known_count:])]


def refuse_newer_fields(table: Any, known_count: int) -> None:
    """What a later schema has added may change the result, so it is never skipped."""
    if newer := fields_after(table, known_count):
        raise TilewrightError(
            f"field {newer[0]} of the table {type(table).__name__} is set, and is newer than the "
            "TFLite schema that this release reads. Upgrade Tilewright, or export the model with "
            "an earlier converter."
        )
