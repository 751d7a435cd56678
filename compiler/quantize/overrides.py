"""The precisions that a user sets for layers, by name or by pattern."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.graph.ir import Graph

PRECISIONS = ("int8", "int16", "float")

Overrides = Mapping[str, str]
"""A precision for some nodes, by their names."""

_JOINT = " + "
"""Between the layers of one row of a report."""
_PART = re.compile(
    r"(/((re|de)?quantize|equalize|outliers|masked|sum|bias|view|transpose)(_\d+)?)*( \([^()]*\))?$"
)
"""What a report adds to a layer's name, for one of the steps that it has become."""


def check_precisions(wishes: Mapping[str, str]) -> None:
    for pattern, precision in wishes.items():
        if not isinstance(pattern, str):
            raise TilewrightError(f"precision: a layer is given by its name, not by {pattern!r}")
        if precision not in PRECISIONS:
            raise TilewrightError(
                f"precision: '{pattern}' cannot be '{precision}'; it may be int8, int16 or float"
            )


def resolve(wishes: Mapping[str, str], given: Graph, prepared: Graph) -> Overrides:
    """Where two patterns match a layer, the later one holds. A layer of the `given` graph that has
    become a part of another in the `prepared` one is refused, with the name of that one."""
    check_precisions(wishes)
    names, overrides = [node.name for node in prepared.nodes], dict[str, str]()
    for pattern, precision in wishes.items():
        matched = _matches(pattern, names)
        if not matched:
            raise TilewrightError(f"precision: {_why_not(pattern, given, names)}")
        overrides |= dict.fromkeys(matched, precision)
    return overrides


def _matches(pattern: str, names: list[str]) -> list[str]:
    if pattern in names:  # It may hold brackets, which a pattern would not match.
        return [pattern]
    if found := [name for name in names if fnmatchcase(name, pattern)]:
        return found
    parts = [part if part in names else _PART.sub("", part) for part in pattern.split(_JOINT)]
    return parts if set(parts) <= set(names) else []


def _why_not(pattern: str, given: Graph, names: list[str]) -> str:
    readers = given.consumers()
    if _matches(pattern, [port.value.name for port in given.inputs]):
        return f"'{pattern}' is an input of the model; name a layer that reads it"
    for node in given.nodes:
        if _matches(pattern, [node.name]):
            while node.name not in names and readers[node.output]:
                node = readers[node.output][0]
            if node.name in names:
                return f"'{pattern}' is quantised as a part of '{node.name}'; name that layer"
    hint = did_you_mean(pattern, names) or " `tilewright inspect` lists them."
    return f"no layer is called '{pattern}'.{hint}"
