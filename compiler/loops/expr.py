"""Scalar expressions, and the buffers that they read.

    Expr = Const | Scalar | IndexValue | Load | Gather | Cast | Call | Guarded | Reduce

Expressions compare by identity and may share subexpressions; traversals visit each node once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.loops.functions import DTYPES, FUNCTIONS
from tilewright.compiler.loops.index import (
    Guard,
    Index,
    IndexLike,
    Var,
    as_index,
    dense_strides,
    linear,
    needed,
)

GLOBAL = "global"
"""The scope of ordinary memory, which is DRAM to the accelerator."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """A row-major array. It has `data` if its contents are known at compile time."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scope: str = GLOBAL
    data: NDArray[Any] | None = field(default=None, repr=False)
    strides: tuple[int, ...] | None = field(default=None, repr=False, kw_only=True)
    """In elements, if it is not dense. Only the partitioner makes such a buffer, as an argument of
    a kernel for the accelerator that works on part of a larger tensor in place."""

    @cached_property
    def item_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.item_bytes

    @cached_property
    def stored_strides(self) -> tuple[int, ...]:
        return dense_strides(self.shape) if self.strides is None else self.strides

    def position(self, indices: Iterable[IndexLike]) -> Index:
        """Where an element is stored, in elements from the first."""
        return linear(zip(indices, self.stored_strides, strict=True))

    def __getitem__(self, key: IndexLike | Expr | tuple[IndexLike | Expr, ...]) -> Expr:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) != len(self.shape):
            raise TilewrightError(
                f"'{self.name}' has {len(self.shape)} dimensions and was given {len(keys)} indices"
            )
        indices = tuple(k if isinstance(k, Expr) else as_index(k) for k in keys)
        affine = tuple(index for index in indices if isinstance(index, Index))
        return Load(self, affine) if len(affine) == len(indices) else Gather(self, indices)

    def padded(self, *indices: IndexLike, fill: ExprLike) -> Expr:
        """The element, or `fill` where an index is outside the shape."""
        guards = map(Guard, map(as_index, indices), self.shape)
        return guarded(guards, self[indices], as_expr(fill, self.dtype))


@dataclass(frozen=True, eq=False)
class Tensor(Buffer):
    """A buffer that knows how it is computed; an input or a constant has no body."""

    axes: tuple[Var, ...] = ()
    body: Expr | None = field(default=None, repr=False)


class Expr:
    dtype: str

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def astype(self, dtype: str) -> Expr:
        if dtype not in DTYPES:
            raise TilewrightError(f"unknown dtype '{dtype}'; the dtypes are {', '.join(DTYPES)}")
        return self if dtype == self.dtype else Cast(self, dtype)

    def __add__(self, other: ExprLike) -> Expr:
        return call("add", self, other)

    def __radd__(self, other: ExprLike) -> Expr:
        return call("add", other, self)

    def __sub__(self, other: ExprLike) -> Expr:
        return call("subtract", self, other)

    def __rsub__(self, other: ExprLike) -> Expr:
        return call("subtract", other, self)

    def __mul__(self, other: ExprLike) -> Expr:
        return call("multiply", self, other)

    def __rmul__(self, other: ExprLike) -> Expr:
        return call("multiply", other, self)

    def __truediv__(self, other: ExprLike) -> Expr:
        return call("divide", self, other)

    def __rtruediv__(self, other: ExprLike) -> Expr:
        return call("divide", other, self)

    def __floordiv__(self, other: ExprLike) -> Expr:
        return _floor_divmod(self, as_expr(other, self.dtype))[0]

    def __rfloordiv__(self, other: ExprLike) -> Expr:
        return as_expr(other, self.dtype) // self

    def __mod__(self, other: ExprLike) -> Expr:
        return _floor_divmod(self, as_expr(other, self.dtype))[1]

    def __rmod__(self, other: ExprLike) -> Expr:
        return as_expr(other, self.dtype) % self

    def __divmod__(self, other: ExprLike) -> tuple[Expr, Expr]:
        return _floor_divmod(self, as_expr(other, self.dtype))

    def __round__(self) -> Expr:
        return call("round_even", self)

    def __pow__(self, other: ExprLike) -> Expr:
        return call("power", self, other)

    def __rpow__(self, other: ExprLike) -> Expr:
        return call("power", other, self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __pos__(self) -> Expr:
        return self

    def __neg__(self) -> Expr:
        return call("negative", self)

    def __lshift__(self, other: ExprLike) -> Expr:
        return call("shift_left", self, other)

    def __rshift__(self, other: ExprLike) -> Expr:
        return call("shift_right", self, other)

    def __rlshift__(self, other: ExprLike) -> Expr:
        return call("shift_left", other, self)

    def __rrshift__(self, other: ExprLike) -> Expr:
        return call("shift_right", other, self)

    def __and__(self, other: ExprLike) -> Expr:
        return call("and", self, other)

    def __or__(self, other: ExprLike) -> Expr:
        return call("or", self, other)

    def __xor__(self, other: ExprLike) -> Expr:
        return call("xor", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Expr:
        all_ones = {"bool": 1, "uint8": 0xFF}.get(self.dtype, -1)
        return call("xor", self, all_ones)

    def __lt__(self, other: ExprLike) -> Expr:
        return call("less", self, other)

    def __le__(self, other: ExprLike) -> Expr:
        return call("less_equal", self, other)

    def __gt__(self, other: ExprLike) -> Expr:
        return call("less", other, self)

    def __ge__(self, other: ExprLike) -> Expr:
        return call("less_equal", other, self)

    def __bool__(self) -> bool:
        if self.dtype == "bool" and not isinstance(self, Reduce):
            raise TilewrightError("a condition has no truth value while it is built; use `where`")
        return True


ExprLike: TypeAlias = Expr | int | float


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: int | float
    dtype: str


@dataclass(frozen=True, eq=False)
class Scalar(Expr):
    """In an intrinsic's description: any constant, which the implementation receives by name."""

    name: str
    dtype: str
    bounds: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class IndexValue(Expr):
    index: Index
    dtype: str = "int32"


@dataclass(frozen=True, eq=False)
class Load(Expr):
    buffer: Buffer
    indices: tuple[Index, ...]

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*(index.variables for index in self.indices))

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.buffer.dtype


@dataclass(frozen=True, eq=False)
class Gather(Expr):
    """A load with indices that come from data. One outside the shape is an error at run time."""

    buffer: Buffer
    indices: tuple[Index | Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return tuple(index for index in self.indices if isinstance(index, Expr))

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.buffer.dtype


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    """Integers wrap; floats go to integers towards zero and saturate; non-zero is true."""

    value: Expr
    dtype: str

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Call(Expr):
    function: str
    arguments: tuple[Expr, ...]
    dtype: str

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Guarded(Expr):
    """`value` where every guard holds, and `otherwise` elsewhere. Only that side reads memory."""

    guards: tuple[Guard, ...]
    value: Expr
    otherwise: Expr
    dtype: str

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.value, self.otherwise


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """`term` folded over the axes, from the reducer's identity."""

    reducer: str
    term: Expr
    axes: tuple[Var, ...]
    dtype: str

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.term,)


_READS = (Load, Gather)
_INDEXED = (*_READS, IndexValue, Guarded)
"""The nodes that hold indices of their own."""


def as_expr(value: ExprLike, dtype: str) -> Expr:
    """A Python number takes the type of its neighbours; an expression must have it already."""
    if isinstance(value, Expr):
        if value.dtype != dtype:
            raise TilewrightError(f"cannot mix {dtype} and {value.dtype}; convert with astype")
        return value
    if not isinstance(value, int | float | np.generic):
        raise TilewrightError(f"'{value}' is not a value; for an index, use index_value")
    if dtype.startswith("float"):
        return Const(float(value), dtype)
    low, high = _integer_range(dtype)
    if not low <= value <= high or value != int(value):
        raise TilewrightError(f"{value} is not a value of {dtype}")
    return Const(int(value), dtype)


@cache
def _integer_range(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def call(function: str, *arguments: ExprLike) -> Expr:
    """Apply one of `FUNCTIONS`."""
    if function not in FUNCTIONS:
        raise TilewrightError(f"unknown function '{function}'.{did_you_mean(function, FUNCTIONS)}")
    definition = FUNCTIONS[function]
    if len(arguments) != definition.arity:
        raise TilewrightError(f"{function} takes {definition.arity} arguments")
    conditions = int(function == "select")
    dtype = _common_dtype(arguments[conditions:])
    if np.dtype(dtype).kind not in definition.domain:
        raise TilewrightError(f"{function} is not defined for {dtype}")
    typed = [as_expr(a, "bool" if i < conditions else dtype) for i, a in enumerate(arguments)]
    return Call(function, tuple(typed), "bool" if definition.returns_bool else dtype)


def _common_dtype(operands: Sequence[ExprLike]) -> str:
    for operand in operands:
        if isinstance(operand, Expr):
            return operand.dtype
    return "int32" if all(isinstance(number, int) for number in operands) else "float32"


def _floor_divmod(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`//` and `%` as NumPy has them: the quotient rounds down, and a zero divisor gives 0."""
    if np.dtype(dividend.dtype).kind not in "iu":
        raise TilewrightError(
            f"// and % take integers, not {dividend.dtype}; for floats, use call('floor', a / b)"
        )
    toward_zero = dividend / divisor
    remainder = dividend - toward_zero * divisor
    is_rounded_up = ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0))
    quotient = toward_zero - is_rounded_up.astype(dividend.dtype)
    return quotient, call("select", call("equal", divisor, 0), 0, dividend - quotient * divisor)


def guarded(guards: Iterable[Guard], value: Expr, otherwise: Expr) -> Expr:
    kept = needed(guards)
    return Guarded(kept, value, as_expr(otherwise, value.dtype), value.dtype) if kept else value


def with_children(expr: Expr, new: Sequence[Expr]) -> Expr:
    match expr:
        case Call():
            return Call(expr.function, tuple(new), expr.dtype)
        case Cast():
            return Cast(new[0], expr.dtype)
        case Guarded():
            return Guarded(expr.guards, new[0], new[1], expr.dtype)
        case Reduce():
            return Reduce(expr.reducer, new[0], expr.axes, expr.dtype)
    assert isinstance(expr, Gather)
    fresh = iter(new)
    indices = tuple(next(fresh) if isinstance(i, Expr) else i for i in expr.indices)
    return Gather(expr.buffer, indices)


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node once, parents first, left to right."""
    if not hasattr(expr, "_below"):
        seen: dict[Expr, None] = {}
        pending = list(expr.children[::-1])
        while pending:
            node = pending.pop()
            if node not in seen:
                seen[node] = None
                pending += node.children[::-1]
        vars(expr)["_below"] = tuple(seen)  # An expression never changes.
    return iter((expr, *vars(expr)["_below"]))


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply a rule to every node, children first."""
    return _rewritten(expr, rule, {})


def _rewritten(node: Expr, rule: Callable[[Expr], Expr], done: dict[Expr, Expr]) -> Expr:
    if node not in done:
        rebuilt = node
        if old := node.children:
            new = tuple([_rewritten(child, rule, done) for child in old])
            rebuilt = node if new == old else with_children(node, new)
        done[node] = rule(rebuilt)
    return done[node]


def substitute(
    expr: Expr, mapping: Mapping[Var, IndexLike], axes: tuple[Var, ...] | None = None
) -> Expr:
    """Replace loop variables in every index and guard, and a reduction's axes if any are given."""

    def rule(node: Expr) -> Expr:
        if axes is not None and isinstance(node, Reduce):
            return Reduce(node.reducer, node.term, axes, node.dtype)
        if not isinstance(node, _INDEXED):
            return node
        match node:
            case Load():
                return Load(node.buffer, tuple(i.substitute(mapping) for i in node.indices))
            case Gather():
                indices = (
                    i if isinstance(i, Expr) else i.substitute(mapping) for i in node.indices
                )
                return Gather(node.buffer, tuple(indices))
            case IndexValue():
                return replace(node, index=node.index.substitute(mapping))
            case Guarded():
                guards = (guard.substitute(mapping) for guard in node.guards)
                return guarded(guards, node.value, node.otherwise)
        return node

    return rewrite(expr, rule)


def reads(expr: Expr) -> list[Load | Gather]:
    return [node for node in walk(expr) if isinstance(node, _READS)]


def variables(expr: Expr) -> frozenset[Var]:
    """The loop variables that an expression depends on."""
    return frozenset(var for node in walk(expr) for var in own_variables(node))


def own_variables(node: Expr) -> Iterator[Var]:
    """Those of a node's own indices and guards, without its children's."""
    indices: Iterable[Index | Expr] = ()
    match node:
        case Load() | Gather():
            indices = node.indices
        case IndexValue():
            indices = (node.index,)
        case Guarded():
            indices = (guard.position for guard in node.guards)
    for index in indices:
        if isinstance(index, Index):
            yield from index.variables
