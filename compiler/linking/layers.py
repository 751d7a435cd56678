"""What the linker takes: scheduled layers, with the values that they read and write."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Value
from tilewright.compiler.linking.cache_layouts import Layout
from tilewright.compiler.program import (
    Layer,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Packed(Value):
    """A constant whose data is not computed until somebody wants it."""

    compute: Callable[[], NDArray[Any]]
    sources: tuple[NDArray[Any], ...]
    """The arrays that it is made from."""


def is_constant(value: Value) -> bool:
    return value.data is not None or isinstance(value, Packed)


class Update(NamedTuple):
    cache: Value
    """As the graph has it. The layer may write its tiles."""
    position: Value
    layout: Layout


class BoundLayer(NamedTuple):
    """A layer, with the stored value of each of its kernel's inputs and outputs."""

    layer: Layer
    arguments: tuple[Value, ...]
    resident: Mapping[Value, int] = {}
    """Activation addresses of the values that are on chip."""
    banks: range = range(0)
    """Activation banks that are free for its tiles."""
    offsets: tuple[int, ...] = ()
    """The byte of each argument at which the kernel's buffer starts, if not all are 0."""
    updates: Update | None = None
    """If it is compiled for the first slot of a cache, and writes the one at a position."""

    @property
    def reads(self) -> tuple[Value, ...]:
        return self.arguments[: len(self.layer.kernel.inputs)]

    @property
    def writes(self) -> tuple[Value, ...]:
        return self.arguments[len(self.layer.kernel.inputs) :]

    def changes_in_dram(self, value: Value) -> bool:
        return not is_constant(value) and value not in self.resident
