"""The least and greatest value that an integer expression can take."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.compiler.loops.expr import (
    Buffer,
    Call,
    Cast,
    Const,
    Expr,
    Gather,
    Guarded,
    IndexValue,
    Load,
    Reduce,
)
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, blocks

# Each has its extremes at the corners of its arguments' ranges.
_CORNERED: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
}


class Range(NamedTuple):
    low: int
    high: int

    @classmethod
    def of_dtype(cls, dtype: str) -> "Range":
        return cls(0, 1) if dtype == "bool" else cls(np.iinfo(dtype).min, np.iinfo(dtype).max)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def fits(self, dtype: str) -> bool:
        limits = Range.of_dtype(dtype)
        return limits.low <= self.low and self.high <= limits.high


def _union(*ranges: Range) -> Range:
    return Range(min(r.low for r in ranges), max(r.high for r in ranges))


class Ranges:
    """Safe bounds for the expressions of one kernel, which may be wider than the truth."""

    def __init__(self, kernel: Kernel) -> None:
        self._known: dict[Expr | Buffer, Range] = {}
        self._writers: dict[Buffer, list[Block]] = {}
        for block in blocks(kernel.body):
            self._writers.setdefault(block.buffer, []).append(block)

    def __getitem__(self, node: Expr | Buffer) -> Range:
        if node not in self._known:
            self._known[node] = Range.of_dtype(node.dtype)
            found = self._stored(node) if isinstance(node, Buffer) else self._computed(node)
            if found and found.fits(node.dtype):
                self._known[node] = found
        return self._known[node]

    def _stored(self, buffer: Buffer) -> Range | None:
        if buffer in self._writers:
            return _union(*(self[block.value] for block in self._writers[buffer]))
        if buffer.data is None:
            return None
        return Range(int(buffer.data.min()), int(buffer.data.max()))

    def _computed(self, expr: Expr) -> Range | None:
        match expr:
            case Const():
                return Range(int(expr.value), int(expr.value))
            case IndexValue():
                return Range(*expr.index.bounds)
            case Load() | Gather():
                return self[expr.buffer]
            case Cast() if not expr.value.dtype.startswith("float"):
                return self[expr.value]
            case Guarded():
                return _union(self[expr.value], self[expr.otherwise])
            case Reduce("add"):
                count = math.prod(axis.extent for axis in expr.axes)
                return _union(Range(0, 0), Range(*(count * end for end in self[expr.term])))
            case Call(function) if function in _CORNERED:
                return self._corners(_CORNERED[function], expr)
            case Call("shift_left", (_, bits)) if self._is_shift(bits):
                return self._corners(operator.lshift, expr)
            case Call(function, (value, multiplier, bits)) if function.startswith("rescale"):
                product = self[value].magnitude * self[multiplier].magnitude
                if self._is_shift(bits) and product < 1 << 63:
                    most = (product >> self[bits].low) + 1
                    return Range(-most, most)
        return None

    def _is_shift(self, bits: Expr) -> bool:
        return self[bits].low >= 0 and self[bits].high < 64

    def _corners(self, function: Callable[..., int], expr: Call) -> Range:
        values = [function(*c) for c in itertools.product(*(self[a] for a in expr.arguments))]
        return Range(min(values), max(values))
