"""Tensor expressions: say what each element is, and get a kernel of plain loop nests."""

from __future__ import annotations

import inspect
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilewright.accel.errors import TilewrightError, TilewrightWarning
from tilewright.compiler.loops.expr import (
    Const,
    Expr,
    ExprLike,
    IndexValue,
    Reduce,
    call,
    reads,
    substitute,
    walk,
)
from tilewright.compiler.loops.expr import Tensor as Tensor
from tilewright.compiler.loops.functions import DTYPES
from tilewright.compiler.loops.index import IndexLike, Var, as_index
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.names import Names
from tilewright.compiler.loops.stmt import Allocate, Block, Stmt, nest


def placeholder(shape: Iterable[int], dtype: DTypeLike = "float32", name: str = "input") -> Tensor:
    """An input of a kernel."""
    return Tensor(name, _shape(shape, name), _dtype(dtype, name))


def constant(values: ArrayLike, name: str = "constant") -> Tensor:
    """A tensor that is known at compile time."""
    data = np.asarray(values, order="C")
    return Tensor(name, _shape(data.shape, name), _dtype(data.dtype, name), data=data)


def reduce_axis(extent: int, name: str = "k") -> Var:
    return Var(name, _shape((extent,), name)[0], reduces=True)


def compute(shape: Iterable[int], element: Callable[..., ExprLike], name: str = "output") -> Tensor:
    """The tensor whose element at each index is `element(*index)`.

    Its loops are named after the function's parameters.
    """
    extents = _shape(shape, name)
    code = getattr(element, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    if len(names) != len(extents):
        try:
            inspect.signature(element).bind(*extents)
        except TypeError:
            raise TilewrightError(
                f"'{name}' has {len(extents)} dimensions, so its function must take as many indices"
            ) from None
        names = tuple(f"i{dimension}" for dimension in range(len(extents)))
    axes = tuple(map(Var, names, extents))
    body = element(*axes)
    if not isinstance(body, Expr | int | float | np.number):
        raise TilewrightError(
            f"the function of '{name}' must return an expression or a number, not {body!r}"
        )
    if not isinstance(body, Expr):
        body = const(body, "int32" if isinstance(body, int) else "float32")
    reductions = [node for node in walk(body) if isinstance(node, Reduce)]
    if len(reductions) > 1:
        raise TilewrightError(f"'{name}' has several reductions; give each a tensor of its own")
    return Tensor(name, extents, body.dtype, axes=axes, body=body)


def const(value: float, dtype: str) -> Expr:
    return Const(float(value) if dtype.startswith("float") else int(value), dtype)


def index_value(index: IndexLike) -> Expr:
    """An index as an int32 value."""
    return IndexValue(as_index(index))


def reduce(reducer: str, term: Expr, axis: Var | Sequence[Var]) -> Expr:
    axes = (axis,) if isinstance(axis, Var) else tuple(axis)
    if plain := [var for var in axes if not (isinstance(var, Var) and var.reduces)]:
        raise TilewrightError(f"cannot reduce over '{plain[0]}'; make the axis with reduce_axis")
    return Reduce(reducer, term, axes, term.dtype)


def sum(term: Expr, axis: Var | Sequence[Var]) -> Expr:
    return reduce("add", term, axis)


def max(term: Expr, axis: Var | Sequence[Var]) -> Expr:
    return reduce("maximum", term, axis)


def min(term: Expr, axis: Var | Sequence[Var]) -> Expr:
    return reduce("minimum", term, axis)


def maximum(a: ExprLike, b: ExprLike) -> Expr:
    return call("maximum", a, b)


def minimum(a: ExprLike, b: ExprLike) -> Expr:
    return call("minimum", a, b)


def clamp(value: Expr, low: ExprLike, high: ExprLike) -> Expr:
    return minimum(maximum(value, low), high)


def where(condition: Expr, then: ExprLike, otherwise: ExprLike) -> Expr:
    if isinstance(condition, bool):
        warnings.warn(
            f"the condition of `where` is the constant {condition}. `==` and `!=` compare "
            "expressions as objects; to compare their values, use call('equal', a, b)",
            TilewrightWarning,
            stacklevel=2,
        )
    return call("select", condition, then, otherwise)


def exp(value: Expr) -> Expr:
    return call("exp", value)


def kernel(
    inputs: Sequence[Tensor], outputs: Tensor | Sequence[Tensor], name: str = "kernel"
) -> Kernel:
    """One loop nest per tensor, producers first. Each block is named after its tensor."""
    results = (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)
    if given := [tensor.name for tensor in results if tensor.body is None or tensor in inputs]:
        raise TilewrightError(f"output '{given[0]}' of '{name}' is not computed by it")
    loop_names, block_names = Names(), Names()
    body: list[Stmt] = []
    for tensor in _producers_first(results, set(inputs), name):
        if tensor not in results:
            body.append(Allocate.whole(tensor))
        body.append(_loop_nest(tensor, block_names.fresh(tensor.name), loop_names))
    return Kernel(name, tuple(inputs), results, tuple(body))


def _loop_nest(tensor: Tensor, name: str, loop_names: Names) -> Stmt:
    """Loops get variables of their own, since tensors may share a reduction axis."""
    assert tensor.body is not None
    summed = next((node.axes for node in walk(tensor.body) if isinstance(node, Reduce)), ())
    loops = {v: Var(loop_names.fresh(v.name), v.extent, v.reduces) for v in (*tensor.axes, *summed)}
    value = substitute(tensor.body, loops, axes=tuple(loops[var] for var in summed))
    indices = tuple(as_index(loops[var]) for var in tensor.axes)
    # A scalar still gets a loop, so that schedules have something to hold.
    return nest(
        loops.values() or [Var(loop_names.fresh("i"), 1)], Block(name, tensor, indices, value)
    )


def _producers_first(outputs: Sequence[Tensor], inputs: set[Tensor], name: str) -> list[Tensor]:
    ordered: dict[Tensor, None] = {}
    pending: list[tuple[Any, bool]] = [(tensor, False) for tensor in reversed(outputs)]
    while pending:
        tensor, expanded = pending.pop()
        if expanded:
            ordered[tensor] = None
        elif tensor in ordered or tensor in inputs or tensor.data is not None:
            continue
        elif tensor.body is None:
            raise TilewrightError(f"'{name}' reads '{tensor.name}', which is not among its inputs")
        else:
            pending.append((tensor, True))
            pending += [(read.buffer, False) for read in reversed(reads(tensor.body))]
    return list(ordered)


def _shape(shape: Iterable[int], name: str) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape))
    except TypeError:
        raise TilewrightError(f"the shape of '{name}' must be integers, not {shape}") from None
    if any(extent < 1 for extent in extents):
        raise TilewrightError(f"'{name}' has shape {extents}; every extent must be at least 1")
    return extents


def _dtype(dtype: DTypeLike, name: str) -> str:
    try:
        text = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    except (TypeError, ValueError):
        text = repr(dtype)
    if text not in DTYPES:
        raise TilewrightError(f"'{name}' has dtype {text}; the dtypes are {', '.join(DTYPES)}")
    return text
