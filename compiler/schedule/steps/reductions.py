"""The step that gives a reduction's reset a block of its own: decompose_reduction."""

from dataclasses import replace

from tilewright.compiler.loops import te
from tilewright.compiler.loops.functions import identity
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, nest
from tilewright.compiler.schedule.steps.placement import insert_before
from tilewright.compiler.schedule.tree import (
    ScheduleError,
    block_names,
    check_visible,
    divide_loops,
    loop_names,
    replace_stmt,
)


def decompose_reduction(kernel: Kernel, block: Block, var: Var) -> tuple[Kernel, str]:
    """Reset, ahead of a loop, every element that the block sums into inside it."""
    refusal = f"cannot decompose '{block.name}' at loop '{var}'"
    fold = block.reduction
    if fold is None:
        raise ScheduleError(f"{refusal}: it is not a reduction")
    if block.resumes:
        raise ScheduleError(f"{refusal}: it is decomposed already")
    if block.value is not fold:
        raise ScheduleError(
            f"{refusal}: it does more than reduce. Take the rest out with split_epilogue first."
        )
    (*outer, _), inner = divide_loops(kernel, block, var)
    if started := [axis for axis in fold.axes if axis in outer and axis.extent > 1]:
        raise ScheduleError(f"{refusal}: each iteration of '{started[0]}' would reset its sums")
    check_visible(kernel, block.buffer, outer, refusal)

    names, name = loop_names(kernel), block_names(kernel).fresh(f"{block.name}_reset")
    spatial = [loop for loop in (var, *inner) if loop not in fold.axes]
    copies = {loop: Var(names.fresh(loop.name), loop.extent) for loop in spatial}
    guards = tuple(g for g in block.guards if g.position.variables.isdisjoint(fold.axes))
    start = te.const(identity(fold.reducer, fold.dtype), fold.dtype)
    reset = Block(name, block.buffer, block.indices, start, guards).substitute(copies)
    own = nest(copies.values() or [Var(names.fresh("i"), 1)], reset)
    kernel = insert_before(kernel, outer[-1] if outer else None, block, own)
    return replace_stmt(kernel, block, replace(block, resumes=True)), name
