"""Running a kernel with NumPy, for constant folding and as the meaning of the loop IR.

Each block runs over all of its iterations at once, and windows are ignored, so this says what a
kernel computes and nothing of how it is scheduled.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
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
    rewrite,
    variables,
)
from tilewright.compiler.loops.functions import FUNCTIONS, identity
from tilewright.compiler.loops.index import Guard, Var, flatten
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, Stmt, statements

Arrays = dict[Buffer, NDArray[Any]]

_ELEMENTS_AT_ONCE = 1 << 20


def evaluate(kernel: Kernel, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    if kernel.algorithm:
        raise TilewrightError(f"'{kernel.name}' is a host algorithm, with no loops to evaluate")
    arrays = dict(zip(kernel.inputs, inputs, strict=True))
    run_statements(kernel.body, arrays)
    return [arrays[buffer] for buffer in kernel.outputs]


def run_statements(body: Iterable[Stmt], arrays: Arrays) -> None:
    """Add what the statements write to `arrays`. Elements that no block writes are zero."""
    for block, loops in statements(body):
        if isinstance(block, Block):
            if block.buffer not in arrays:
                arrays[block.buffer] = np.zeros(block.buffer.shape, block.buffer.dtype)
            used = variables(block.value).union(
                *(index.variables for index in block.indices),
                *(guard.position.variables for guard in block.guards),
                block.reduction.axes if block.reduction else (),
            )
            with np.errstate(all="ignore"):
                _run_block(block, [loop.var for loop in loops if loop.var in used], arrays)


def constant_value(expr: Expr) -> int | float | None:
    """The value of an expression that no memory or loop affects, or else None."""

    def rule(node: Expr) -> Expr:
        parts = node.children
        known = [part for part in parts if isinstance(part, Const)]
        if isinstance(node, Call | Cast) and len(known) == len(parts):
            with np.errstate(all="ignore"):
                return Const(_value(node, {}, {}, True, {}).item(), node.dtype)
        is_product = isinstance(node, Call) and node.function == "multiply" and "int" in node.dtype
        return next((part for part in known if is_product and part.value == 0), node)

    folded = rewrite(expr, rule)
    return folded.value if isinstance(folded, Const) else None


def values_over(expr: Expr, loops: Mapping[Var, Any]) -> Any:
    """What an expression that reads only constants gives, for arrays of its loops' values."""
    with np.errstate(all="ignore"):
        return _value(expr, loops, {}, np.True_, {})


def _run_block(block: Block, loops: list[Var], arrays: Arrays) -> None:
    axes = block.reduction.axes if block.reduction else ()
    spatial = [var for var in loops if var not in axes]
    stepped: list[Var] = []
    while len(spatial) > 1 and math.prod(v.extent for v in (*spatial, *axes)) > _ELEMENTS_AT_ONCE:
        stepped.append(spatial.pop(0))
    order = [*spatial, *axes]
    grid = dict(zip(order, np.ix_(*(np.arange(var.extent) for var in order)), strict=True))
    drops_terms = [g for g in block.guards if not g.position.variables.isdisjoint(axes)]
    drops_elements = [guard for guard in block.guards if guard not in drops_terms]
    position = flatten(block.indices, block.buffer.shape)
    output = arrays[block.buffer].reshape(-1)

    for point in itertools.product(*(range(var.extent) for var in stepped)):
        values: dict[Var, Any] = grid | dict(zip(stepped, point, strict=True))
        active = _holds(drops_elements, values)
        known: dict[Expr, Any] = {}
        if block.reduction:
            fold, counted = block.reduction, _holds(drops_terms, values)
            start = np.array(identity(fold.reducer, fold.dtype), fold.dtype)
            terms = _value(fold.term, values, arrays, active & counted, {})
            terms = np.broadcast_to(np.where(counted, terms, start), [v.extent for v in order])
            known[fold] = getattr(np, fold.reducer).reduce(
                terms, tuple(range(len(spatial), len(order))), fold.dtype, keepdims=True
            )
        result = _value(block.value, values, arrays, active, known)
        where, result, active = np.broadcast_arrays(position.evaluate(values), result, active)
        if drops_elements:
            where, result = where[active], result[active]
        if block.resumes and block.reduction:
            result = getattr(np, block.reduction.reducer)(output[where], result)
        output[where] = result


def _holds(guards: Iterable[Guard], values: Mapping[Var, Any]) -> Any:
    positions = [(guard.position.evaluate(values), guard.limit) for guard in guards]
    return reduce(np.logical_and, ((p >= 0) & (p < limit) for p, limit in positions), np.True_)


def _value(
    expr: Expr, values: Mapping[Var, Any], arrays: Arrays, active: Any, known: dict[Expr, Any]
) -> Any:
    """`active` marks the iterations that count; the others may read any element."""
    if expr in known:
        return known[expr]
    result: Any
    match expr:
        case Const():
            result = expr.value
        case IndexValue():
            result = expr.index.evaluate(values)
        case Load():
            position = flatten(expr.indices, expr.buffer.shape).evaluate(values)
            result = _contents(expr.buffer, arrays).reshape(-1).take(position, mode="clip")
        case Gather():
            indices = []
            for index, extent in zip(expr.indices, expr.buffer.shape, strict=True):
                if isinstance(index, Expr):
                    found = _value(index, values, arrays, active, known)
                    if np.any(active & ((found < 0) | (found >= extent))):
                        raise TilewrightError(
                            f"an index into '{expr.buffer.name}' is outside 0 to {extent - 1}"
                        )
                else:
                    found = index.evaluate(values)
                indices.append(np.clip(np.asarray(found, np.int64), 0, extent - 1))
            result = _contents(expr.buffer, arrays)[tuple(indices)]
        case Cast():
            result = _cast(_value(expr.value, values, arrays, active, known), expr.dtype)
        case Call():
            arguments = [_value(a, values, arrays, active, known) for a in expr.arguments]
            result = FUNCTIONS[expr.function].evaluate(*arguments)
        case Guarded():
            inside = _holds(expr.guards, values)
            then = _value(expr.value, values, arrays, active & inside, dict(known))
            otherwise = _value(expr.otherwise, values, arrays, active & ~inside, dict(known))
            result = np.where(inside, then, otherwise)
        case _:
            raise TilewrightError(f"a {type(expr).__name__} has no value here")
    known[expr] = np.asarray(result).astype(expr.dtype, copy=False)
    return known[expr]


def _contents(buffer: Buffer, arrays: Arrays) -> NDArray[Any]:
    if buffer in arrays:
        return arrays[buffer]
    if buffer.data is None:
        raise TilewrightError(f"'{buffer.name}' is read before it is written")
    return buffer.data


def _cast(value: NDArray[Any], dtype: str) -> NDArray[Any]:
    if value.dtype.kind == "f" and "int" in dtype:
        limits = np.iinfo(dtype)
        wide = np.nan_to_num(value.astype(np.float64))
        inside = np.clip(wide, limits.min, np.nextafter(float(limits.max) + 1, 0)).astype(dtype)
        return np.where(wide >= limits.max, limits.max, inside)
    return value.astype(dtype)
