"""Giving each piece of a concatenation a loop nest of its own.

A vector of results may straddle two pieces, so one nest for all of them would read every piece,
under a mask, for every result.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.compiler.loops.expr import Const, Expr, Guarded
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, Stmt, blocks, nest, perfect_nest
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.inlining import inline_stages
from tilewright.compiler.schedule.tree import block_names, loop_names


def streamlined(kernel: Kernel) -> Kernel:
    """Plain nests that do no more than they must: concatenations in pieces, and stages inlined."""
    schedule = Schedule(split_pieces(kernel))
    inline_stages(schedule)
    return schedule.kernel


def split_pieces(kernel: Kernel) -> Kernel:
    """For a kernel of plain nests."""
    if not any(_boundary(block.value) for block in blocks(kernel.body)):
        return kernel
    fresh_blocks, fresh_loops = block_names(kernel), loop_names(kernel)
    body: list[Stmt] = []
    for stmt in kernel.body:
        loops, block = perfect_nest(stmt)
        variables = [loop.var for loop in loops]
        if block is None or block.reduction or not _boundary(block.value):
            body.append(stmt)
            continue
        for piece_loops, piece in _pieces(variables, block):
            copies = {loop: Var(fresh_loops.fresh(loop.name), loop.extent) for loop in piece_loops}
            piece = replace(piece.substitute(copies), name=fresh_blocks.fresh(block.name))
            body.append(nest(copies.values(), piece))
    return replace(kernel, body=tuple(body))


def _pieces(loops: list[Var], block: Block) -> Iterator[tuple[list[Var], Block]]:
    boundary = _boundary(block.value)
    if boundary is None:
        yield loops, block
        return
    assert isinstance(block.value, Guarded)
    loop, cut = boundary
    sides = (block.value.value, 0, cut), (block.value.otherwise, cut, loop.extent)
    for value, start, stop in sides:
        if start < stop:
            part = Var(loop.name, stop - start)
            side = replace(block, value=value).substitute({loop: part + start})
            yield from _pieces([part if other is loop else other for other in loops], side)


def _boundary(value: Expr) -> tuple[Var, int] | None:
    """The loop and the iteration at which a value changes over to another piece. Padding, whose
    other side is a constant, is cheaper left under its mask."""
    if not isinstance(value, Guarded) or isinstance(value.otherwise, Const):
        return None
    match value.guards:
        case ((position, limit),) if position.constant >= 0:
            if loop := (position - position.constant).as_var():
                return loop, min(max(limit - position.constant, 0), loop.extent)
    return None
