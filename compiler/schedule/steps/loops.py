"""Steps that change loops: split, fuse, reorder, and how a loop runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.compiler.loops.expr import Expr, Reduce, rewrite
from tilewright.compiler.loops.index import Guard, IndexLike, Var, needed
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import (
    Allocate,
    Block,
    For,
    LoopKind,
    Stmt,
    blocks,
    perfect_nest,
    transform,
)
from tilewright.compiler.schedule.tree import ScheduleError, find_loop, loop_names, replace_stmt

_VERBS = {
    LoopKind.PARALLEL: "parallelize",
    LoopKind.VECTORIZED: "vectorize",
    LoopKind.UNROLLED: "unroll",
}


def split(kernel: Kernel, var: Var, factor: int) -> tuple[Kernel, Var, Var]:
    loop, names = _plain_loop(kernel, var, "split"), loop_names(kernel)
    if var.reduces and var.extent == 1 < factor and len(blocks(loop.body)) > 1:
        raise ScheduleError(
            f"cannot split loop '{var}' by {factor}: blocks inside it rely on its one iteration"
        )
    outer = Var(names.fresh(f"{var}_outer"), -(-var.extent // factor), var.reduces)
    inner = Var(names.fresh(f"{var}_inner"), factor, var.reduces)
    position = outer * factor + inner
    body = _rebound(loop.body, {var: position}, (outer, inner), Guard(position, var.extent))
    return replace_stmt(kernel, loop, For(outer, (For(inner, body),))), outer, inner


def fuse(kernel: Kernel, outer: Var, inner: Var) -> tuple[Kernel, Var]:
    loop, inside = _plain_loop(kernel, outer, "fuse"), _plain_loop(kernel, inner, "fuse")
    if loop.body != (inside,):
        raise ScheduleError(
            f"cannot fuse '{outer}' and '{inner}': the second must be all that the first holds"
        )
    if outer.reduces != inner.reduces:
        raise ScheduleError(f"cannot fuse '{outer}' and '{inner}': only one is a reduction loop")
    name = loop_names(kernel).fresh(f"{outer}_{inner}")
    fused = Var(name, outer.extent * inner.extent, outer.reduces)
    mapping = {outer: fused // inner.extent, inner: fused % inner.extent}
    return replace_stmt(kernel, loop, For(fused, _rebound(inside.body, mapping, (fused,)))), fused


def reorder(kernel: Kernel, order: Sequence[Var]) -> Kernel:
    """The given loops trade places; loops between them stay where they are."""
    listed = ", ".join(f"'{var}'" for var in order)
    if len(set(order)) != len(order):
        raise ScheduleError(f"cannot reorder {listed}: a loop is listed twice")
    if len(order) < 2:
        return kernel
    outermost, _ = min((find_loop(kernel, var) for var in order), key=lambda found: len(found[1]))
    chain = perfect_nest(outermost)[0]
    by_var = {loop.var: loop for loop in chain}
    if not by_var.keys() >= set(order):
        raise ScheduleError(
            f"cannot reorder {listed}: they must nest directly, with no other block between them"
        )
    if any(loop.call for loop in chain[: max(chain.index(by_var[var]) for var in order) + 1]):
        raise ScheduleError(f"cannot reorder {listed}: some are tensorized")
    incoming = iter(order)
    moved = [by_var[next(incoming)] if loop.var in order else loop for loop in chain]
    body = chain[-1].body
    for loop in reversed(moved):
        body = (For(loop.var, body, loop.kind, loop.call),)
    return replace_stmt(kernel, outermost, *body)


def set_kind(kernel: Kernel, var: Var, kind: LoopKind) -> Kernel:
    verb = _VERBS.get(kind, "bind")
    loop = _plain_loop(kernel, var, verb)
    if var.reduces and kind != LoopKind.UNROLLED:
        raise ScheduleError(
            f"cannot {verb} loop '{var}': its iterations add into the same elements, so running "
            "them at once would change the result"
        )
    return replace_stmt(kernel, loop, replace(loop, kind=kind))


def _plain_loop(kernel: Kernel, var: Var, verb: str) -> For:
    loop, around = find_loop(kernel, var)
    if any(outer.call for outer in (*around, loop)):
        raise ScheduleError(f"cannot {verb} loop '{var}': it is tensorized")
    if loop.kind != LoopKind.SERIAL:
        raise ScheduleError(f"cannot {verb} loop '{var}': it is already {loop.kind}")
    return loop


def _rebound(
    body: Sequence[Stmt], mapping: Mapping[Var, IndexLike], loops: Sequence[Var], *guards: Guard
) -> tuple[Stmt, ...]:
    """A loop's body, in terms of the loops that replace it."""

    def new_axes(node: Expr) -> Expr:
        if isinstance(node, Reduce) and not mapping.keys().isdisjoint(node.axes):
            return replace(node, axes=(*(a for a in node.axes if a not in mapping), *loops))
        return node

    def rule(stmt: Stmt) -> tuple[Stmt]:
        if isinstance(stmt, Allocate):
            return (replace(stmt, origin=tuple(i.substitute(mapping) for i in stmt.origin)),)
        if isinstance(stmt, Block):
            block = stmt.substitute(mapping)
            value = rewrite(block.value, new_axes) if loops[0].reduces else block.value
            return (replace(block, value=value, guards=needed((*block.guards, *guards))),)
        return (stmt,)

    return transform(body, rule)
