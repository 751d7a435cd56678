"""Finding and replacing statements in a kernel."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.loops.expr import Buffer, Expr, Gather, Load, rewrite
from tilewright.compiler.loops.index import Var, as_index
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.names import Names
from tilewright.compiler.loops.stmt import (
    Allocate,
    Block,
    For,
    LoopKind,
    Stmt,
    blocks,
    perfect_nest,
    statements,
    transform,
)


class ScheduleError(TilewrightError):
    """A step that cannot be taken, or that would change the result."""


def find_loop(kernel: Kernel, var: Var) -> tuple[For, tuple[For, ...]]:
    """A loop and the loops around it."""
    return next(
        (stmt, outer)
        for stmt, outer in statements(kernel.body)
        if isinstance(stmt, For) and stmt.var is var
    )


def loops_around(kernel: Kernel, target: Stmt) -> tuple[For, ...]:
    return next(outer for stmt, outer in statements(kernel.body) if stmt is target)


def own_loops(kernel: Kernel, block: Block) -> tuple[For, ...]:
    """The innermost loops around a block that hold nothing else."""
    around = loops_around(kernel, block)
    shared = [depth for depth, loop in enumerate(around) if len(loop.body) > 1]
    return around[shared[-1] + 1 :] if shared else around


def divide_loops(kernel: Kernel, block: Block, var: Var | None) -> tuple[list[Var], list[Var]]:
    """The loops around a block, down to `var` and below it."""
    around = [loop.var for loop in loops_around(kernel, block)]
    if var is not None and var not in around:
        raise ScheduleError(f"loop '{var}' is not around '{block.name}'")
    depth = 0 if var is None else around.index(var) + 1
    return around[:depth], around[depth:]


def blocks_beside(kernel: Kernel, block: Block, depth: int) -> list[Block]:
    """The blocks that share with a block all but its outermost `depth` loops."""
    return blocks(loops_around(kernel, block)[depth : depth + 1])


def writers_of(kernel: Kernel, buffer: Buffer) -> list[Block]:
    return [block for block in blocks(kernel.body) if block.buffer is buffer]


def check_visible(kernel: Kernel, buffer: Buffer, outer: list[Var], refusal: str) -> Allocate:
    """The window of a buffer, which must exist directly inside the given loops."""
    for stmt, around in statements(kernel.body):
        if isinstance(stmt, Allocate) and stmt.buffer is buffer:
            if around and around[-1].var not in outer:
                raise ScheduleError(f"{refusal}: it exists only inside loop '{around[-1].var}'")
            return stmt
    return Allocate.whole(buffer)


def is_scheduled(kernel: Kernel) -> bool:
    """Whether it is anything but one plain, whole nest for each tensor."""
    nests = [perfect_nest(stmt) for stmt in kernel.body if not isinstance(stmt, Allocate)]
    return len({block and block.buffer for _, block in nests}) < len(nests) or any(
        not block or block.guards or any(s.call or s.kind != LoopKind.SERIAL for s in loops)
        for loops, block in nests
    )


def has_own_axes(kernel: Kernel) -> bool:
    """Whether it is one nest that has a loop for each axis of its result, in order, and then those
    of its reduction, as a tensor expression's is."""
    nested, block = perfect_nest(kernel.body[0])
    if block is None or block.guards or len(kernel.body) > 1:
        return False
    rank, loops = len(block.indices), [loop.var for loop in nested]
    return (
        tuple(loop.extent for loop in loops[:rank]) == block.buffer.shape
        and tuple(map(as_index, loops[:rank])) == block.indices
        and [loop.reduces for loop in loops] == [False] * rank + [True] * (len(loops) - rank)
    )


def loop_names(kernel: Kernel) -> Names:
    return Names(stmt.var.name for stmt, _ in statements(kernel.body) if isinstance(stmt, For))


def block_names(kernel: Kernel) -> Names:
    return Names(stmt.name for stmt, _ in statements(kernel.body) if isinstance(stmt, Block))


def edit(kernel: Kernel, rule: Callable[[Stmt], Iterable[Stmt]]) -> Kernel:
    return Kernel(kernel.name, kernel.inputs, kernel.outputs, transform(kernel.body, rule))


def replace_stmt(kernel: Kernel, old: Stmt, *new: Stmt) -> Kernel:
    """Loops are known by their variable, since editing their insides rebuilds them."""
    if isinstance(old, For):
        old, around = find_loop(kernel, old.var)
    else:
        around = loops_around(kernel, old)
    for loop in reversed(around):
        old, new = loop, (For(loop.var, _spliced(loop.body, old, new), loop.kind, loop.call),)
    return Kernel(kernel.name, kernel.inputs, kernel.outputs, _spliced(kernel.body, old, new))


def _spliced(body: tuple[Stmt, ...], old: Stmt, new: tuple[Stmt, ...]) -> tuple[Stmt, ...]:
    at = body.index(old)
    return (*body[:at], *new, *body[at + 1 :])


def replace_buffer(kernel: Kernel, old: Buffer, new: Buffer) -> Kernel:
    def rule(stmt: Stmt) -> tuple[Stmt]:
        if isinstance(stmt, Block):
            stmt = redirect_reads(stmt, old, new)
        if isinstance(stmt, Block | Allocate) and stmt.buffer is old:
            stmt = replace(stmt, buffer=new)
        return (stmt,)

    inputs, outputs = (
        tuple(new if buffer is old else buffer for buffer in buffers)
        for buffers in (kernel.inputs, kernel.outputs)
    )
    return Kernel(kernel.name, inputs, outputs, transform(kernel.body, rule))


def redirect_reads(block: Block, old: Buffer, new: Buffer) -> Block:
    def rule(node: Expr) -> Expr:
        if isinstance(node, Load | Gather) and node.buffer is old:
            return replace(node, buffer=new)
        return node

    return replace(block, value=rewrite(block.value, rule)) if old in block.inputs else block
