"""Concrete kernels that an intrinsic's description stands for, for checking it against."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import (
    Buffer,
    Call,
    Expr,
    Gather,
    Guarded,
    Load,
    Reduce,
    Scalar,
    guarded,
    reads,
    rewrite,
    substitute,
    walk,
    with_children,
)
from tilewright.compiler.loops.index import Guard, Index, Var, as_index
from tilewright.compiler.loops.intrinsic import IMMEDIATE, Choice, Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, nest

Sampler = Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]
"""Draws the contents of a tensor of the given shape."""


class Instance(NamedTuple):
    """One block, whose `loops` are one call of the intrinsic."""

    kernel: Kernel
    loops: dict[str, Var]
    inputs: list[NDArray[Any]]
    scalars: dict[str, int | float]


def instantiate(
    intrinsic: Intrinsic,
    extents: Mapping[str, int],
    rng: np.random.Generator,
    samplers: Mapping[str, Sampler],
    *,
    calls: int = 1,
    padded: bool = False,
) -> Instance:
    """Scalars and contents are drawn at random. Each sum is spread over `calls` calls. If `padded`,
    the last iteration of each group of `may_be_padded` axes reads padding."""
    loops = {axis: Var(axis.name, extents[axis.name], axis.reduces) for axis in intrinsic.axes}
    part = Var("part", calls, reduces=True)
    summed = {r.buffer for n in walk(intrinsic.body) if isinstance(n, Reduce) for r in reads(n)}
    buffers, inputs = {}, {}
    for tensor in intrinsic.tensors[:-1]:
        operand, shape = intrinsic.operand(tensor), _shape(tensor, intrinsic, loops)
        is_table = any(isinstance(r, Gather) and r.buffer is tensor for r in reads(intrinsic.body))
        shape = tensor.shape if is_table else (calls,) * (tensor in summed) + shape
        sampler = samplers.get(tensor.name)
        data = (sampler(rng, shape) if sampler else _any(rng, shape, tensor.dtype)).astype(
            tensor.dtype
        )
        if operand.packed or operand.scope == IMMEDIATE:
            buffers[tensor] = te.constant(data, tensor.name)
        else:
            buffers[tensor] = te.placeholder(shape, tensor.dtype, tensor.name)
            inputs[buffers[tensor]] = data
    scalars: dict[str, int | float] = {}

    def concrete(node: Expr) -> Expr:
        match node:
            case Scalar(name, dtype):
                return te.const(scalars.setdefault(name, _scalar(rng, node)), dtype)
            case Load(tensor, indices):
                return Load(buffers[tensor], (as_index(part),) * (tensor in summed) + indices)
            case Gather(tensor, indices):
                return Gather(buffers[tensor], indices)
            case Guarded():
                firsts = (loops[_first(group, intrinsic)] for group in node.guards if padded)
                bounds = (Guard(as_index(v), v.extent - 1) for v in firsts if v.extent > 1)
                return guarded(bounds, node.value, node.otherwise)
            case Reduce():
                return Reduce(
                    node.reducer, node.term, (part, *map(loops.__getitem__, node.axes)), node.dtype
                )
        return node

    value = substitute(rewrite(_chosen(intrinsic.body, rng, scalars, {}), concrete), loops)
    spatial = [loop for loop in loops.values() if not loop.reduces]
    output = te.placeholder([v.extent for v in spatial], value.dtype, intrinsic.description.name)
    block = Block(output.name, output, tuple(map(as_index, spatial)), value)
    outer = part if summed else Var("once", 1)
    body = nest([outer, *(loops.values() or [Var("i", 1)])], block)
    kernel = Kernel(intrinsic.name, tuple(inputs), (output,), (body,))
    return Instance(kernel, {v.name: v for v in loops.values()}, [*inputs.values()], scalars)


def _chosen(
    expr: Expr, rng: np.random.Generator, scalars: dict[str, int | float], done: dict[Expr, Expr]
) -> Expr:
    """Each `one_of` as one of its functions. `rewrite` would lose the choice as it rebuilds it."""
    if expr not in done:
        parts = [_chosen(child, rng, scalars, done) for child in expr.children]
        done[expr] = with_children(expr, parts) if parts else expr
        if isinstance(expr, Choice):
            position = scalars.setdefault(expr.name, int(rng.integers(len(expr.functions))))
            done[expr] = Call(expr.functions[int(position)], tuple(parts), expr.dtype)
    return done[expr]


def _first(group: Guard, intrinsic: Intrinsic) -> Var:
    return next(axis for axis in intrinsic.axes if axis in group.position.variables)


def _shape(tensor: Buffer, intrinsic: Intrinsic, loops: Mapping[Var, Var]) -> tuple[int, ...]:
    """Just what the call reads, widened to the fixed strides. A symbolic stride gets slack, so
    that an implementation which takes it for dense is caught."""
    accesses = [read.indices for read in reads(intrinsic.body) if read.buffer is tensor]
    operand, strides = intrinsic.operand(tensor), intrinsic.strides(tensor)
    unit = max(operand.alignment_bytes // tensor.item_bytes, 1)
    sizes = [
        max(i.substitute(loops).bounds[1] + 1 if isinstance(i, Index) else 1 for i in indices)
        for indices in zip(*accesses, strict=True)
    ]
    for side in reversed(range(len(sizes)) if not operand.packed else range(0)):
        stride = strides[side - 1] if side else None
        if stride is not None:
            sizes[side] = max(sizes[side], stride // math.prod(sizes[side + 1 :]))
        elif side in (0, len(sizes) - 1):
            sizes[side] = (sizes[side] // unit + 1) * unit
    return tuple(sizes)


def _any(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    if dtype.startswith("float"):
        return rng.standard_normal(shape)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.integers(max(low, -1000), min(high, 1000), shape, endpoint=True)


def _scalar(rng: np.random.Generator, scalar: Scalar) -> int | float:
    if scalar.bounds is not None:
        return int(rng.integers(*scalar.bounds, endpoint=True))
    value: int | float = _any(rng, (1,), scalar.dtype).astype(scalar.dtype).item()
    return value
