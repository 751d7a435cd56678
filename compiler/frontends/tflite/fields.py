"""Fields of a flatbuffer table by their number, for those that the `tflite` package cannot give,
or gives only by importing all of itself.

A table's fields are numbered in the schema's order, and new ones are only ever added at the end.
"""

from typing import Any

import numpy as np
from flatbuffers.number_types import Int32Flags, SOffsetTFlags, Uint8Flags, VOffsetTFlags

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.schema import schema_class

# A vtable starts with its own size and its table's, then has the offset of each field.
_VTABLE_HEADER_ENTRIES = 2


def integer_field(table: Any, number: int) -> int:
    """A 32-bit field, or 0 if the table lacks it."""
    return int(table._tab.GetSlot(_vtable_entry(number), 0, Int32Flags))


def bytes_field(table: Any, number: int) -> Any:
    """A vector of bytes that the table is known to have."""
    return table._tab.GetVectorAsNumpy(Uint8Flags, table._tab.Offset(_vtable_entry(number)))


def inner_table(table: Any, number: int, name: str) -> Any:
    """A field that is a table of the named kind, or None if it is absent."""
    raw = table._tab
    offset = raw.Offset(_vtable_entry(number))
    return _table_at(raw, raw.Pos + offset, name) if offset else None


def inner_tables(table: Any, number: int, name: str) -> list[Any]:
    """A field that is a vector of tables of the named kind."""
    raw, width = table._tab, SOffsetTFlags.bytewidth
    if not (offset := raw.Offset(_vtable_entry(number))):
        return []
    start, count = raw.Vector(offset), raw.VectorLen(offset)
    if count * width > len(raw.Bytes):
        raise ValueError("more entries than the file can hold")
    return [_table_at(raw, start + index * width, name) for index in range(count)]


def _table_at(raw: Any, pointer: int, name: str) -> Any:
    table = schema_class(name)()
    table.Init(raw.Bytes, raw.Indirect(pointer))
    return table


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
