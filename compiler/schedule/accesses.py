"""How a block's loops move through memory."""

import math
from collections.abc import Iterable, Sequence

from tilewright.compiler.loops.expr import Expr, Gather, Load, reads
from tilewright.compiler.loops.index import Digit, Index, Var, flatten
from tilewright.compiler.loops.stmt import Block
from tilewright.compiler.schedule import Schedule


def position(access: Load | Gather) -> Index:
    """The element that is accessed, leaving out the indices that come from data."""
    affine = (Index() if isinstance(index, Expr) else index for index in access.indices)
    return flatten(affine, access.buffer.shape)


def accesses(block: Block) -> list[Load | Gather]:
    return [Load(block.buffer, block.indices), *reads(block.value)]


def step(index: Index, loop: Var) -> int | None:
    """What one iteration adds to an index, or None if that varies."""
    divided = (atom for atom, _ in index.terms if isinstance(atom, Digit))
    return None if any(loop in atom.variables for atom in divided) else index.coefficient(loop)


def run_on(outer: Var, inner: Var, indices: Sequence[Index]) -> bool:
    """Whether the indices would stay affine if the two loops were fused."""
    steps = ((step(index, outer), step(index, inner)) for index in indices)
    return all(fine is not None and coarse == fine * inner.extent for coarse, fine in steps)


def fuse_run(schedule: Schedule, loops: Sequence[Var], indices: Sequence[Index]) -> list[Var]:
    """Fuse as many of the innermost loops as the indices run on through. Returns the loops."""
    first = len(loops) - 1
    while first > 0 and run_on(loops[first - 1], loops[first], indices):
        first -= 1
    run = loops[first:]
    return [*loops[:first], schedule.fuse(*run)] if len(run) > 1 else [*loops]


def moving_loops(schedule: Schedule, block: str) -> tuple[list[Var], list[Var]]:
    """A block's own spatial and reduction loops, once those of one iteration are outermost."""
    loops = schedule.own_loops(block)
    order = sorted(loops, key=lambda loop: (loop.extent > 1, loop.extent > 1 and loop.reduces))
    if order != loops:
        schedule.reorder(*order)
    moving = [loop for loop in order if loop.extent > 1]
    return [v for v in moving if not v.reduces], [v for v in moving if v.reduces]


def iterations(loops: Iterable[Var]) -> int:
    return math.prod(loop.extent for loop in loops)


def even_tile(extent: int, most: int) -> int:
    """The smallest tile that covers an extent in as few steps as the largest one."""
    return math.ceil(extent / math.ceil(extent / most))
