"""The tables and enumerations of TFLite's schema, from the `tflite` package."""

import struct
from functools import cache
from importlib import import_module
from typing import Any

import flatbuffers

DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError)
"""The flatbuffers runtime verifies nothing: a bad offset fails wherever it is followed."""


def schema_class(name: str) -> Any:
    """A table or an enumeration, by its name in TFLite's schema."""
    return getattr(import_module(f"tflite.{name}"), name)


@cache
def enum_names(name: str) -> dict[int, str]:
    members = vars(schema_class(name)).items()
    return {number: member for member, number in members if isinstance(number, int)}


@cache
def field_count(name: str) -> int:
    """How many fields the package knows a table to have, deprecated ones included."""
    builder = flatbuffers.Builder(0)
    getattr(import_module(f"tflite.{name}"), f"{name}Start")(builder)
    return len(builder.current_vtable)
