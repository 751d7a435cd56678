"""The step that moves a consumer into its producer's loops: reverse_compute_at."""

from dataclasses import replace

from tilewright.compiler.loops.expr import reads
from tilewright.compiler.loops.index import Guard, Index, IndexLike, Var, needed
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, Block, blocks, nest
from tilewright.compiler.schedule.regions import WrittenBox, inner_loops, written_box
from tilewright.compiler.schedule.steps.placement import (
    born_axes,
    insert_after,
    insert_before,
    without,
)
from tilewright.compiler.schedule.tree import (
    ScheduleError,
    edit,
    find_loop,
    loop_names,
    loops_around,
    writers_of,
)


def reverse_compute_at(kernel: Kernel, block: Block, var: Var) -> Kernel:
    """Compute, in each iteration of a loop, the elements whose operands the iteration finishes."""
    refusal = f"cannot compute '{block.name}' at loop '{var}'"
    axes = born_axes(kernel, block, refusal)
    loop, around = find_loop(kernel, var)
    start = kernel.body.index((*around, loop)[0])
    late = [other for other in blocks(kernel.body[start:]) if other.buffer in block.inputs]
    inside = [other for other in late if other in blocks(loop.body)]
    if not inside:
        raise ScheduleError(f"{refusal}: it reads nothing that the loop computes")
    producer = inside[-1]
    if waiting := [w for w in late if w.buffer is not producer.buffer]:
        raise ScheduleError(f"{refusal}: it also reads '{waiting[0].name}', which is not finished")
    if not producer.resumes and len(writers_of(kernel, producer.buffer)) > 1:
        raise ScheduleError(f"{refusal}: several blocks compute '{producer.buffer.name}'")
    box = written_box(producer, inner_loops(loop.body), refusal)
    along = _paired_axes(block, axes, producer, box, refusal)

    kernel = without(kernel, block)
    names = loop_names(kernel)
    reducing = block.reduction.axes if block.reduction else ()
    for axis in reducing:
        names.fresh(axis.name)
    sides = list(box.offsets)
    loops: list[Var] = []
    mapping: dict[Var, IndexLike] = {}
    for axis in axes:
        side = along.get(axis)
        loops.append(Var(names.fresh(axis.name), (axis if side is None else sides[side]).extent))
        mapping[axis] = loops[-1] if side is None else box.origin[side] + loops[-1]
        if side is not None:
            sides[side] = loops[-1]
    placed = block.substitute(mapping)
    guards = [*map(Guard, placed.indices, block.buffer.shape), *box.guards_over(sides)]
    # A guard on a side that the block reads in full only trims the box to its tensor.
    unpaired = set(sides) - set(loops)
    placed = replace(
        placed, guards=needed(g for g in guards if not g.position.variables & unpaired)
    )
    if block.buffer not in kernel.outputs:
        kernel = insert_before(kernel, None, producer, Allocate.whole(block.buffer))
    own = [*loops, *reducing] or [Var(names.fresh("i"), 1)]
    return _shrunk(insert_after(kernel, var, producer, nest(own, placed)), producer, var, box)


def _paired_axes(
    block: Block, axes: list[Var], producer: Block, box: WrittenBox, refusal: str
) -> dict[Var, int]:
    """For each side of the box that is not all of its dimension, the block's axis that reads it."""
    along: dict[Var, int] = {}
    accesses = [read for read in reads(block.value) if read.buffer is producer.buffer]
    for side, size in enumerate(producer.buffer.shape):
        own = [g for g in box.guards if box.offsets[side] in g.position.variables]
        trims = all(g.position == box.offsets[side] + 0 and g.limit >= size for g in own)
        if box.origin[side] == Index() and box.extents[side] >= size and trims:
            continue
        found = {read.indices[side] for read in accesses}
        index = found.pop()
        axis = index.as_var() if isinstance(index, Index) and not found else None
        if size == 1:
            axis = next((a for a in axes if a.extent == 1 and a not in along), None)
        if axis is None or axis not in axes or axis in along or axis.extent != size:
            raise ScheduleError(
                f"{refusal}: along dimension {side} of '{producer.buffer.name}', an element needs "
                "more than one iteration writes. Move the producer with compute_at instead."
            )
        along[axis] = side
    return along


def _shrunk(kernel: Kernel, producer: Block, var: Var, box: WrittenBox) -> Kernel:
    """If the loop now holds every use of the producer's tensor, one box of storage is enough."""
    buffer = producer.buffer
    users = [b for b in blocks(kernel.body) if b.buffer is buffer or buffer in b.inputs]
    if buffer in kernel.outputs or not all(
        any(loop.var is var for loop in loops_around(kernel, user)) for user in users
    ):
        return kernel
    kernel = edit(kernel, lambda s: () if isinstance(s, Allocate) and s.buffer is buffer else (s,))
    return insert_before(kernel, var, users[0], Allocate(buffer, box.origin, box.extents))
