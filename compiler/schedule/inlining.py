"""Removing the intermediate tensors of a fused kernel, where that repeats no work."""

import contextlib
import math

from tilewright.compiler.loops.expr import Load, reads, walk
from tilewright.compiler.loops.stmt import Block, blocks
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.accesses import iterations, position, step
from tilewright.compiler.schedule.tree import ScheduleError

_MAX_EXPRESSION_NODES = 300
_MAX_REPEATS = 1.25  # a padded copy is a little larger than what it reads


def inline_stages(schedule: Schedule) -> None:
    """Consumers go first, so that branches that meet again share their common source."""
    for name in reversed([block.name for block in blocks(schedule.kernel.body)]):
        block = schedule.block(name)
        readers = [other for other in blocks(schedule.kernel.body) if block.buffer in other.inputs]
        if len(readers) != 1 or _size(block) + _size(readers[0]) > _MAX_EXPRESSION_NODES:
            continue
        reader = readers[0]
        loads = {r.indices: r for r in reads(reader.value) if r.buffer is block.buffer}.values()
        with contextlib.suppress(ScheduleError):
            if block.reduction:
                # As an epilogue, a transpose would scatter the reduction's vectors.
                written = position(Load(reader.buffer, reader.indices))
                if all(position(load) == written for load in loads):
                    schedule.reverse_compute_inline(reader.name, block.buffer)
            elif _repeats_nothing(schedule, block, reader, len(loads)):
                schedule.compute_inline(name)


def _repeats_nothing(schedule: Schedule, block: Block, reader: Block, reads_each: int) -> bool:
    loops = schedule.loops(reader.name)
    if reads_each * iterations(loops) <= _MAX_REPEATS * math.prod(block.buffer.shape):
        return True
    is_plain_copy = isinstance(block.value, Load) and all(
        step(position(block.value), loop) in (0, 1) for loop in schedule.loops(block.name)[-1:]
    )
    return is_plain_copy and not reader.reduction


def _size(block: Block) -> int:
    return sum(1 for _ in walk(block.value))
