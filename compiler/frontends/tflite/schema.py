"""The classes of the `tflite` package, each loaded when it is first needed.

Importing the package loads all of its 190 generated modules, which takes as long as compiling ten
layers. A model needs about fifteen of them.
"""

import builtins
import struct
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

import flatbuffers

DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError)
"""The flatbuffers runtime verifies nothing: a bad offset fails wherever it is followed."""


def schema_class(name: str) -> Any:
    """A table or an enumeration, by its name in TFLite's schema."""
    return getattr(_module(f"tflite.{name}"), name)


def enum_names(name: str) -> dict[int, str]:
    members = vars(schema_class(name)).items()
    return {number: member for member, number in members if isinstance(number, int)}


@cache
def field_count(name: str) -> int:
    """How many fields the package knows a table to have, deprecated ones included."""
    builder = flatbuffers.Builder(0)
    getattr(_module(f"tflite.{name}"), f"{name}Start")(builder)
    return len(builder.current_vtable)


@cache
def _module(name: str) -> ModuleType:
    package = find_spec("tflite")
    spec = PathFinder.find_spec(name, package.submodule_search_locations if package else [])
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named '{name}'", name=name)
    module = module_from_spec(spec)
    # The generated modules import each other, which would bring in the package after all.
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    spec.loader.exec_module(module)
    return module


def _import(name: str, *arguments: Any) -> ModuleType:
    return _module(name) if name.startswith("tflite.") else __import__(name, *arguments)
