"""Keeping reads inside the caller's arrays.

`select` evaluates both of its sides, so `where(i > 0, a[i - 1], 0)` reads before the start of `a`.
Such a read takes the nearest element, as it does in `loops.evaluate`.
"""

from dataclasses import replace

from tilewright.compiler.loops.expr import Expr, Guarded, Load, guarded, reads, rewrite, walk
from tilewright.compiler.loops.index import Guard, Var, flatten
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, Stmt, transform


def clamp_reads(kernel: Kernel) -> Kernel:
    def rule(stmt: Stmt) -> tuple[Stmt]:
        if isinstance(stmt, Block) and (stray := _stray_reads(stmt, kernel)):
            value = rewrite(stmt.value, lambda n: _clamped(stray[n]) if n in stray else n)
            return (replace(stmt, value=value),)
        return (stmt,)

    return replace(kernel, body=transform(kernel.body, rule))


def _stray_reads(block: Block, kernel: Kernel) -> dict[Expr, Load]:
    """The loads that are certain to leave an input. Any guard on them is taken to prevent that."""
    conditions = (node for node in walk(block.value) if isinstance(node, Guarded))
    protected = {read for condition in conditions for read in reads(condition)}
    limited = {var for guard in block.guards for var in guard.position.variables}
    stray: dict[Expr, Load] = {}
    for read in reads(block.value):
        if isinstance(read, Load) and read.buffer in kernel.inputs and read not in protected:
            inside = _inside(read)
            terms = [atom for atom, _ in inside.position.terms]
            is_exact = all(isinstance(atom, Var) and atom not in limited for atom in terms)
            if is_exact and not inside.always_holds:
                stray[read] = read
    return stray


def _inside(load: Load) -> Guard:
    buffer = load.buffer
    return Guard(flatten(load.indices, buffer.shape), buffer.size_bytes // buffer.item_bytes)


def _clamped(load: Load) -> Expr:
    buffer, inside = load.buffer, _inside(load)
    first, last = buffer[(0,) * len(buffer.shape)], buffer[tuple(n - 1 for n in buffer.shape)]
    not_before = Guard(inside.position, max(inside.position.bounds[1], 0) + 1)
    return guarded([inside], load, guarded([not_before], last, first))
