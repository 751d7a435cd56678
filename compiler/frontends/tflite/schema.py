"""The tables and enumerations of TFLite's schema, from the `tflite` package.

Importing the package runs all of its 190 generated modules, a twentieth of a short run, and a model
needs about fifteen. So each is loaded from its file. An accessor that gives another table imports
the package after all; `fields.inner_table` and `fields.inner_tables` read those.
"""

import struct
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import flatbuffers

DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError)
"""The flatbuffers runtime verifies nothing: a bad offset fails wherever it is followed."""


@cache
def schema_class(name: str) -> Any:
    """A table or an enumeration, by its name in TFLite's schema."""
    return getattr(_module(name), name)


@cache
def enum_names(name: str) -> dict[int, str]:
    members = vars(schema_class(name)).items()
    return {number: member for member, number in members if isinstance(number, int)}


@cache
def field_count(name: str) -> int:
    """How many fields the package knows a table to have, deprecated ones included."""
    builder = flatbuffers.Builder(0)
    getattr(_module(name), f"{name}Start")(builder)
    return len(builder.current_vtable)


@cache
def _folder() -> Path:
    package = find_spec("tflite")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'tflite'", name="tflite")
    return Path(package.origin).parent


@cache
def _module(name: str) -> ModuleType:
    spec = spec_from_file_location(f"tflite.{name}", _folder() / f"{name}.py")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
