"""The default schedule for the host, in the same primitives that users have."""

from collections.abc import Sequence

from tilewright.compiler.host.cost import operation_count
from tilewright.compiler.host.pieces import streamlined
from tilewright.compiler.host.schedules.declared import is_routines, schedule_routines
from tilewright.compiler.host.schedules.products import schedule_product
from tilewright.compiler.host.schedules.vectors import relayout_constants, schedule_loops
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, LoopKind, blocks, perfect_nest
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.inlining import inline_stages

__all__ = ["schedule_for_host", "schedule_the_rest"]

# A smaller kernel runs in microseconds as it is, and is quicker to compile that way.
_OPERATIONS_WORTH_SCHEDULING = 10_000


def schedule_for_host(
    kernel: Kernel, intrinsics: Sequence[Intrinsic] = (), threads: int = 1
) -> Kernel:
    """Inline, hand matrix products to the intrinsics, and vectorize and parallelize the rest.
    A kernel that is scheduled already is left as it is."""
    is_scheduled = kernel.algorithm or _unscheduled(kernel) != blocks(kernel.body)
    is_small = operation_count(kernel) < _OPERATIONS_WORTH_SCHEDULING
    if is_scheduled or (is_small and not any(map(is_routines, intrinsics))):
        return kernel
    schedule = Schedule(streamlined(kernel))
    for block in blocks(schedule.kernel.body):
        schedule = (
            schedule_routines(schedule, block.name, intrinsics)
            or schedule_product(schedule, block.name, intrinsics, threads)
            or schedule
        )
    schedule_the_rest(schedule, threads)
    return schedule.kernel


def schedule_the_rest(schedule: Schedule, threads: int) -> None:
    """The blocks that no intrinsic has taken."""
    # The copies that products make of their operands can absorb what computes those.
    inline_stages(schedule)
    for block in _unscheduled(schedule.kernel):
        relayout_constants(schedule, block.name)
    for block in _unscheduled(schedule.kernel):
        schedule_loops(schedule, block.name, threads)


def _unscheduled(kernel: Kernel) -> list[Block]:
    """The blocks that have a nest of plain loops to themselves."""
    return [
        block
        for loops, block in map(perfect_nest, kernel.body)
        if block and all(loop.kind == LoopKind.SERIAL and not loop.call for loop in loops)
    ]
