"""The least and greatest value that an integer expression can take."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping
from functools import cache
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
    "negative": operator.neg,
    "minimum": min,
    "maximum": max,
}
_SHIFTS = {"shift_left": operator.lshift, "shift_right": operator.rshift}


class Range(NamedTuple):
    low: int
    high: int

    @staticmethod
    @cache
    def of_dtype(dtype: str) -> "Range":
        return Range(0, 1) if dtype == "bool" else Range(np.iinfo(dtype).min, np.iinfo(dtype).max)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def fits(self, dtype: str) -> bool:
        return self.within(*Range.of_dtype(dtype))


def _union(*ranges: Range) -> Range:
    return Range(min(r.low for r in ranges), max(r.high for r in ranges))


def _corners(function: Callable[..., int], *arguments: Range) -> Range:
    values = [function(*corner) for corner in itertools.product(*arguments)]
    return Range(min(values), max(values))


class Ranges:
    """Safe bounds for the expressions of one kernel, which may be wider than the truth."""

    def __init__(
        self, kernel: Kernel | None = None, given: Mapping[Buffer, Range] | None = None
    ) -> None:
        """`given` is what is known of buffers that are written elsewhere."""
        self._known: dict[Expr | Buffer, Range] = dict((given or {}).items())
        self._writers: dict[Buffer, list[Block]] = {}
        for block in blocks(kernel.body) if kernel else ():
            self._writers.setdefault(block.buffer, []).append(block)

    def __getitem__(self, node: Expr | Buffer) -> Range:
        if node not in self._known:
            self._known[node] = Range.of_dtype(node.dtype)
            found = self._stored(node) if isinstance(node, Buffer) else self._computed(node)
            if found and found.fits(node.dtype):
                self._known[node] = found
        return self._known[node]

    def assume(self, expr: Expr, bounds: Range) -> None:
        """Add what is known of an expression by other means."""
        own = self[expr]
        self._known[expr] = Range(max(own.low, bounds.low), min(own.high, bounds.high))

    def may_wrap(self, expr: Expr) -> bool:
        """Whether its last operation can overflow its type."""
        found = self._computed(expr)
        return found is None or not found.fits(expr.dtype)

    def _stored(self, buffer: Buffer) -> Range | None:
        if buffer in self._writers:
            return _union(*(self[block.value] for block in self._writers[buffer]))
        if buffer.data is None:
            return None
        return Range(int(buffer.data.min()), int(buffer.data.max()))

    def _computed(self, expr: Expr) -> Range | None:
        """As if its type had no limits."""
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
            case Reduce("minimum" | "maximum") if not self._may_have_no_terms(expr):
                return self[expr.term]
            case Call("less" | "less_equal" | "equal"):
                return Range(0, 1)
            case Call():
                return self._of_call(expr, *(self[argument] for argument in expr.arguments))
        return None

    def _may_have_no_terms(self, fold: Reduce) -> bool:
        """Guards can drop all of them, which leaves the reducer's identity."""
        writers = itertools.chain.from_iterable(self._writers.values())
        return any(block.guards for block in writers if block.reduction is fold)

    def _of_call(self, expr: Call, first: Range, *others: Range) -> Range | None:
        function, last = expr.function, others[-1] if others else first
        if function in _CORNERED:
            return _corners(_CORNERED[function], first, *others)
        if function in _SHIFTS and last.within(0, 63):
            return _corners(_SHIFTS[function], first, last)
        if function.startswith("rescale") and last.within(0, 63):
            return _rescaled(_corners(operator.mul, first, others[0]), last)
        match function:
            case "select":
                return _union(*others)
            case "abs":
                return Range(max(first.low, -first.high, 0), first.magnitude)
            case "and" | "or" | "xor":
                return _bitwise(function, first, last)
            case "leading_zeros":
                bits = 8 * np.dtype(expr.dtype).itemsize
                if first.low < 0:
                    return Range(0, bits)
                return Range(bits - first.high.bit_length(), bits - first.low.bit_length())
            case "divide" if last.low > 0:
                return _quotients(first, last)
            case "divide_rounded" if last.low > 0:
                nudged = Range(first.low - last.high // 2, first.high + last.high // 2)
                return _quotients(first, last) if nudged.fits(expr.dtype) else None
        return None


def _quotients(dividend: Range, divisor: Range) -> Range:
    """However they are rounded."""
    rounded_up = _corners(lambda a, b: -(-a // b), dividend, divisor)
    return Range(_corners(operator.floordiv, dividend, divisor).low, rounded_up.high)


def _rescaled(product: Range, shift: Range) -> Range | None:
    if product.magnitude >= 1 << 63:
        return None
    return _quotients(product, Range(1 << shift.low, 1 << shift.high))


def _bitwise(function: str, a: Range, b: Range) -> Range:
    """No result has more bits than the wider side, and none has a bit that a mask lacks."""
    masks = [side.high for side in (a, b) if side.low >= 0]
    if function == "and" and masks:
        return Range(0, min(masks))
    bits = max(end if end >= 0 else ~end for end in (*a, *b)).bit_length()
    return Range(0 if len(masks) == 2 else -(1 << bits), (1 << bits) - 1)
