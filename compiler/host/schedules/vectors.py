"""The schedule of a block that no intrinsic takes: one vector loop, and threads outside it."""

import contextlib
from collections.abc import Sequence

from tilewright.compiler.loops.expr import Guarded, IndexValue, Load, reads, variables, walk
from tilewright.compiler.loops.index import Index, Var
from tilewright.compiler.loops.stmt import Block
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.accesses import (
    accesses,
    fuse_run,
    iterations,
    moving_loops,
    position,
    step,
)
from tilewright.compiler.schedule.tree import ScheduleError

_LANES = 16
_MAX_UNROLLED_TERMS = 25
_ELEMENTS_PER_TASK = 2048
_TASKS_PER_THREAD = 16
_ITERATIONS_WORTH_THREADS = 50_000


def schedule_loops(schedule: Schedule, name: str, threads: int) -> None:
    spatial, reducing = moving_loops(schedule, name)
    if not spatial:
        return
    worth_threads = threads > 1 and iterations([*spatial, *reducing]) >= _ITERATIONS_WORTH_THREADS
    spatial = fuse_run(schedule, spatial, _all_indices(schedule.block(name)))
    if spatial[-1].extent < _LANES // 2:
        # Masks for the padding cost less than vectors of a few channels.
        positions = [*map(position, accesses(schedule.block(name)))]
        spatial[-2:] = fuse_run(schedule, spatial[-2:], positions)
    block = schedule.block(name)
    lanes = min(reversed(spatial), key=lambda loop: _cost_per_element(block, loop))
    outer = [loop for loop in spatial if loop is not lanes]
    if worth_threads and not outer:
        task, lanes = schedule.split(lanes, _LANES if reducing else _ELEMENTS_PER_TASK)
        outer = [task]

    # A loop inside the vector loop reuses what depends on the lanes alone, such as the weights of
    # a depthwise convolution, from registers.
    inside = [outer.pop()] if reducing and len(outer) > 1 else []
    schedule.reorder(*outer, lanes, *inside, *reducing)
    schedule.vectorize(lanes)
    if iterations(reducing) <= _MAX_UNROLLED_TERMS:
        for loop in reducing:
            schedule.unroll(loop)
    if worth_threads:
        share_out(schedule, outer, threads)


def share_out(schedule: Schedule, loops: Sequence[Var], threads: int) -> None:
    """Make the outermost loops parallel, until there are enough tasks to even out the threads."""
    for count, loop in enumerate(loops):
        if iterations(loops[:count]) < _TASKS_PER_THREAD * threads:
            schedule.parallel(loop)


def relayout_constants(schedule: Schedule, name: str) -> None:
    """Put the dimension that follows the output's last one last, in a reduction's constants."""
    block = schedule.block(name)
    spatial = [v for v in schedule.own_loops(name) if not v.reduces and v.extent > 1]
    if not block.reduction or not spatial:
        return
    for load in reads(block.reduction.term):
        is_constant = isinstance(load, Load) and load.buffer.data is not None
        if is_constant and step(position(load), spatial[-1]) not in (0, 1):
            follows = [isinstance(i, Index) and spatial[-1] in i.variables for i in load.indices]
            order = sorted(range(len(follows)), key=follows.__getitem__)
            with contextlib.suppress(ScheduleError):
                schedule.cache_operand(name, load.buffer, order=order)


def _all_indices(block: Block) -> list[Index]:
    indices = [*map(position, accesses(block)), *(guard.position for guard in block.guards)]
    for node in walk(block.value):
        if isinstance(node, Guarded):
            indices += (guard.position for guard in node.guards)
        elif isinstance(node, IndexValue):
            indices.append(node.index)
    return indices


def _cost_per_element(block: Block, loop: Var) -> float:
    """A vector operation costs 1. Scattered lanes go one by one, fastest if they are words."""
    per_vector, per_lane = 2, 0.0
    for access in accesses(block):
        by_data = any(not isinstance(i, Index) and loop in variables(i) for i in access.indices)
        if by_data or step(position(access), loop) not in (0, 1):
            is_gather = access.buffer is not block.buffer and access.buffer.item_bytes >= 4
            per_lane += 0.7 if is_gather else 2
        else:
            per_vector += 1
    return per_vector / min(loop.extent, _LANES) + per_lane
