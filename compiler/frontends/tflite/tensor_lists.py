"""The lists that loops fill, kept as their parts until something needs a whole tensor.

The converter writes `list[i] = x` as `concatenate(list[:i], x, list[i + 1 :])`, which taken
literally would copy the whole list at every step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import Concatenate

_MOST_PARTS = 256
"""Of one concatenation. The accelerator takes no move that is many more copies than this."""


class _Part(NamedTuple):
    source: Value
    rows: range


@dataclass(frozen=True, eq=False)
class TensorList:
    """Rows of other tensors, one after the other along the leading axis."""

    parts: tuple[_Part, ...]
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, value: Value | TensorList) -> TensorList:
        if isinstance(value, TensorList):
            return value
        return cls((_Part(value, range(value.shape[0])),), value.shape, value.dtype)

    @classmethod
    def joining(cls, values: Sequence[Value | TensorList]) -> TensorList:
        lists = [cls.of(value) for value in values]
        first, parts = lists[0], tuple(part for each in lists for part in each.parts)
        for other in lists:
            if (other.dtype, other.shape[1:]) != (first.dtype, first.shape[1:]):
                raise TilewrightError(
                    f"cannot join {first.dtype}{list(first.shape)} and "
                    f"{other.dtype}{list(other.shape)} along axis 0"
                )
        return cls(parts, (sum(each.shape[0] for each in lists), *first.shape[1:]), first.dtype)

    def rows(self, start: int, stop: int) -> TensorList:
        """For `0 <= start <= stop <= length`."""
        parts, first = [], 0
        for part in self.parts:
            last = first + len(part.rows)
            if start <= first and last <= stop:
                parts.append(part)
            elif kept := part.rows[max(start - first, 0) : max(stop - first, 0)]:
                parts.append(_Part(part.source, kept))
            first = last
        return TensorList(tuple(parts), (stop - start, *self.shape[1:]), self.dtype)

    def mapped(self, function: Callable[[Value], Value], dtype: str) -> TensorList:
        """For an elementwise function that gives this type."""
        parts = tuple(_Part(function(source), rows) for source, rows in self.parts if rows)
        return TensorList(parts, self.shape, dtype)

    def as_value(self, builder: GraphBuilder, name: str) -> Value:
        if 0 in self.shape:
            return builder.constant(np.zeros(self.shape, self.dtype), name)
        values = [
            rearrange.take_slices(builder, source, {0: slice(rows.start, rows.stop)}, name)
            for source, rows in self.parts
            if rows
        ]
        return concatenated(builder, values, 0, name)


def concatenated(builder: GraphBuilder, values: Sequence[Value], axis: int, name: str) -> Value:
    """Of one value or more, however many."""
    if len(values) > _MOST_PARTS:
        runs = (values[at : at + _MOST_PARTS] for at in range(0, len(values), _MOST_PARTS))
        values = [concatenated(builder, run, axis, name) for run in runs]
    return values[0] if len(values) == 1 else builder.apply(Concatenate(axis), *values, name=name)
