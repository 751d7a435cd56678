"""Steps that choose where a tensor is computed: compute_at and compute_inline."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from tilewright.compiler.loops.expr import Expr, Gather, Load, reads, rewrite, substitute
from tilewright.compiler.loops.index import Guard, Index, IndexLike, Var, needed
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.names import Names
from tilewright.compiler.loops.stmt import Allocate, Block, For, LoopKind, Stmt, blocks, nest
from tilewright.compiler.schedule.regions import inner_loops, read_window
from tilewright.compiler.schedule.tree import (
    ScheduleError,
    edit,
    find_loop,
    loop_names,
    loops_around,
    own_loops,
    replace_stmt,
    writers_of,
)


def compute_at(kernel: Kernel, block: Block, var: Var, slots: int) -> Kernel:
    """Compute, in each iteration of a loop, just the window that the iteration reads."""
    refusal = f"cannot compute '{block.name}' at loop '{var}'"
    axes = untouched_axes(kernel, block, refusal)
    readers = [other for other in blocks(kernel.body) if block.buffer in other.inputs]
    loop = find_loop(kernel, var)[0]
    if not readers:
        raise ScheduleError(f"{refusal}: nothing reads it")
    if outside := [reader for reader in readers if reader not in blocks(loop.body)]:
        raise ScheduleError(f"{refusal}: '{outside[0].name}' reads it outside that loop")
    window = replace(read_window(block.buffer, readers, inner_loops(loop.body)), slots=slots)
    kernel = without(kernel, block)
    names = loop_names(kernel)
    reducing = block.reduction.axes if block.reduction else ()
    for axis in reducing:
        names.fresh(axis.name)
    placed = over_window(block, axes, window, names)
    return insert_before(kernel, var, readers[0], window, nest([*placed[0], *reducing], placed[1]))


def compute_inline(kernel: Kernel, block: Block) -> Kernel:
    """Replace every read of a tensor by its expression."""
    refusal = f"cannot inline '{block.name}'"
    if block.reduction:
        raise ScheduleError(f"{refusal}: it is a reduction")
    axes = untouched_axes(kernel, block, refusal)
    for reader in blocks(kernel.body):
        if any(isinstance(r, Gather) and r.buffer is block.buffer for r in reads(reader.value)):
            raise ScheduleError(f"{refusal}: '{reader.name}' indexes it by data")

    # Reads of one element share an expression, or a chain of squares would double at each step.
    @cache
    def element(indices: tuple[Index, ...]) -> Expr:
        return substitute(block.value, dict(zip(axes, indices, strict=True)))

    def expand(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer is block.buffer:
            return element(node.indices)
        return node

    def rule(stmt: Stmt) -> tuple[Stmt]:
        if isinstance(stmt, Block) and block.buffer in stmt.inputs:
            return (replace(stmt, value=rewrite(stmt.value, expand)),)
        return (stmt,)

    return edit(without(kernel, block), rule)


def over_window(
    block: Block, axes: Sequence[Var], window: Allocate, names: Names
) -> tuple[list[Var], Block]:
    """New loops, and the block in terms of them, that cover the part of a window that exists."""
    loops = [Var(names.fresh(a.name), n) for a, n in zip(axes, window.extents, strict=True)]
    indices = tuple(origin + loop for origin, loop in zip(window.origin, loops, strict=True))
    mapping: dict[Var, IndexLike] = dict(zip(axes, indices, strict=True))
    guards = needed(map(Guard, indices, block.buffer.shape))
    placed = replace(block, indices=indices, value=substitute(block.value, mapping), guards=guards)
    return loops or [Var(names.fresh("i"), 1)], placed


def insert_before(kernel: Kernel, var: Var | None, block: Block, *new: Stmt) -> Kernel:
    """Put statements in a loop's body, or the kernel's, ahead of the one that holds a block."""
    return _insert(kernel, var, block, new, 0)


def insert_after(kernel: Kernel, var: Var | None, block: Block, *new: Stmt) -> Kernel:
    return _insert(kernel, var, block, new, 1)


def _insert(
    kernel: Kernel, var: Var | None, block: Block, new: Sequence[Stmt], skip: int
) -> Kernel:
    path: list[Stmt] = [*loops_around(kernel, block), block]
    depth = 0
    if var is not None:
        found = [d for d, stmt in enumerate(path) if isinstance(stmt, For) and stmt.var is var]
        if not found:
            raise ScheduleError(f"loop '{var}' is not around '{block.name}'")
        depth = found[0] + 1
    for loop in path[:depth]:
        assert isinstance(loop, For)
        if loop.call or loop.kind == LoopKind.VECTORIZED:
            state = "tensorized" if loop.call else loop.kind
            raise ScheduleError(f"cannot add a block inside loop '{loop.var}': it is {state}")
    parent = path[depth - 1] if depth else kernel
    assert isinstance(parent, For | Kernel)
    at = parent.body.index(path[depth]) + skip
    edited = replace(parent, body=(*parent.body[:at], *new, *parent.body[at:]))
    return edited if isinstance(edited, Kernel) else replace_stmt(kernel, edited, edited)


def untouched_axes(kernel: Kernel, block: Block, refusal: str) -> list[Var]:
    """`born_axes`, for a block whose tensor the kernel may do without."""
    if block.buffer in kernel.outputs:
        raise ScheduleError(f"{refusal}: it is an output, so all of it must be stored")
    return born_axes(kernel, block, refusal)


def born_axes(kernel: Kernel, block: Block, refusal: str) -> list[Var]:
    """The loop of each dimension, for a block that still has the nest it was born with."""
    if len(writers_of(kernel, block.buffer)) > 1:
        raise ScheduleError(f"{refusal}: several blocks compute '{block.buffer.name}'")
    loops = own_loops(kernel, block)
    moving = {loop.var for loop in loops if loop.var.extent > 1 and not loop.var.reduces}
    axes = [index.as_var() or Var("i", 1) for index in block.indices]
    plain = all(loop.kind == LoopKind.SERIAL and not loop.call for loop in loops)
    if (
        not plain
        or block.guards
        or len(loops) != len(loops_around(kernel, block))
        or tuple(axis.extent for axis in axes) != block.buffer.shape
        or not moving <= set(axes)
        or len(set(axes)) < len(axes)
    ):
        raise ScheduleError(f"{refusal}: its loops are already scheduled. Take this step first.")
    return axes


def without(kernel: Kernel, block: Block) -> Kernel:
    def rule(stmt: Stmt) -> tuple[Stmt, ...]:
        gone = stmt is block or (isinstance(stmt, Allocate) and stmt.buffer is block.buffer)
        return () if gone else (stmt,)

    return edit(kernel, rule)
