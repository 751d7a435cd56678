"""Float values that are a function of one integer tensor, held as a table of every result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.fixed_point import FixedPointInterpolation
from tilewright.compiler.ops.quantized import Lookup
from tilewright.compiler.quantize.grids import Grid

_INTERPOLATION_ERROR = 1
"""In steps. It is that of the lines between the rounded entries, before they are rounded."""


def every_value(dtype: str) -> NDArray[Any]:
    limits = np.iinfo(dtype)
    return np.arange(limits.min, limits.max + 1).astype(dtype)


@dataclass(frozen=True)
class Mapped:
    """A value whose elements are those of `table`, which has one for `every_value` of `source`."""

    source: Value
    table: NDArray[Any]
    grid: Grid | None = None  # given when the table only dequantises
    function: str = "requantize"

    @classmethod
    def dequantizing(cls, source: Value, grid: Grid) -> Mapped:
        steps = every_value(source.dtype).astype(np.float32) - grid.zero
        return cls(source, steps * np.float32(grid.scale), grid)

    def stored_for(self, real: float) -> int | None:
        """A value of the source that gives exactly this."""
        found = every_value(self.source.dtype)[self.table == real]
        return int(found[0]) if len(found) else None

    def rises(self, strictly: bool = False) -> bool:
        compare = np.greater if strictly else np.greater_equal
        return bool(compare(self.table[1:], self.table[:-1]).all())

    def is_on(self, grid: Grid) -> bool:
        """Whether rounding it to the grid gives the source back."""
        is_same_type = self.source.dtype == grid.dtype
        return is_same_type and np.array_equal(grid.quantize(self.table), every_value(grid.dtype))

    def rounded(
        self, rewriter: Rewriter, grid: Grid, name: str, within_a_step: bool
    ) -> Value | None:
        results, op = grid.quantize(self.table), FixedPointInterpolation(self.function)
        if self.source.dtype == "int8":
            table = Value.constant(f"{name}/table", results)
            return rewriter.apply(Lookup(self.function), self.source, table, name=name)
        gap = 1 << op.GAP_BITS
        entries = np.append(results[::gap], results[-1])
        lines = np.interp(np.arange(len(results)) / gap, np.arange(len(entries)), entries)
        if within_a_step and np.abs(lines - results).max() > _INTERPOLATION_ERROR:
            return None
        return rewriter.apply(op, self.source, Value.constant(f"{name}/table", entries), name=name)
