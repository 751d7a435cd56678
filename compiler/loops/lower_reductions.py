"""Spelling reductions out as a reset, updates and an epilogue.

The statements that come out write an accumulator many times, so they are for code generation
only: schedules may not touch them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Buffer, Call, Expr, Load, Reduce, rewrite
from tilewright.compiler.loops.functions import identity
from tilewright.compiler.loops.index import Guard, as_index
from tilewright.compiler.loops.stmt import (
    Allocate,
    Block,
    For,
    LoopKind,
    Stmt,
    blocks,
    statements,
    transform,
)


def lower_reductions(body: Iterable[Stmt]) -> tuple[Stmt, ...]:
    """Tensorized loops are left as they are."""
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, For) and not stmt.call:
            result += _lower_loop(stmt)
        elif isinstance(stmt, Block) and stmt.reduction and stmt.resumes:
            result.append(in_place((), stmt)[1])
        elif isinstance(stmt, Block) and stmt.reduction:
            result.append(_with_total(stmt, stmt.reduction.term))  # it has just one term
        else:
            result.append(stmt)
    return tuple(result)


def in_place(loops: Sequence[For], block: Block) -> tuple[Stmt, Stmt]:
    """The reset and the update of a reduction with no epilogue, on the block's own buffer."""
    fold = block.reduction
    assert fold is block.value and fold is not None
    reset = replace(block, value=_identity(fold), guards=_element_guards(block, fold))
    step = Call(fold.reducer, (Load(block.buffer, block.indices), fold.term), fold.dtype)
    spatial = [loop for loop in loops if loop.var not in fold.axes]
    return _nest(spatial, reset), _nest(loops, replace(block, value=step))


def _lower_loop(loop: For) -> tuple[Stmt, ...]:
    """Reductions get their accumulators just outside their outermost axis that moves."""
    for block, around in statements([loop]):
        if not isinstance(block, Block) or block.resumes or any(outer.call for outer in around):
            continue
        if block.reduction and loop.var in block.reduction.axes and loop.var.extent > 1:
            return lower_reductions(_accumulate(block, block.reduction, around))
    kind = LoopKind.SERIAL if loop.var.reduces and loop.kind != LoopKind.UNROLLED else loop.kind
    return (For(loop.var, lower_reductions(loop.body), kind),)


def _accumulate(block: Block, fold: Reduce, around: Sequence[For]) -> list[Stmt]:
    outermost = around[0]
    spatial = [loop for loop in around if loop.var not in fold.axes]
    cells = Buffer(f"{block.name}_total", tuple(loop.var.extent for loop in spatial), fold.dtype)
    at = tuple(as_index(loop.var) for loop in spatial)
    total, guards = Load(cells, at), _element_guards(block, fold)
    reset = Block(block.name, cells, at, _identity(fold), guards)
    step = Call(fold.reducer, (total, fold.term), fold.dtype)
    inside = [Block(block.name, cells, at, step, block.guards)]
    finish = _with_total(replace(block, guards=guards), total)
    after = [_nest(spatial, finish)]
    if any(inner.buffer in finish.inputs for inner in blocks([outermost])):
        # What the epilogue reads exists only inside the reduction's loops.
        last = (Guard(axis - (axis.extent - 1), 1) for axis in fold.axes)
        # With a tail, the last iteration may compute nothing, so every term's result is stored.
        inside.append(
            replace(finish, guards=(*guards, *last) if guards == block.guards else block.guards)
        )
        after = []
    updates = transform([outermost], lambda stmt: inside if stmt is block else [stmt])
    return [Allocate.whole(cells), _nest(spatial, reset), *updates, *after]


def _identity(fold: Reduce) -> Expr:
    return te.const(identity(fold.reducer, fold.dtype), fold.dtype)


def _element_guards(block: Block, fold: Reduce) -> tuple[Guard, ...]:
    return tuple(guard for guard in block.guards if guard.position.variables.isdisjoint(fold.axes))


def _with_total(block: Block, total: Expr) -> Block:
    value = rewrite(block.value, lambda node: total if node is block.reduction else node)
    return replace(block, value=value)


def _nest(loops: Sequence[For], stmt: Stmt) -> Stmt:
    for loop in reversed(loops):
        stmt = For(loop.var, (stmt,), loop.kind)
    return stmt
