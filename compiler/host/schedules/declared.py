"""The schedule of a block around any declared host intrinsic, such as a user's."""

import contextlib
from collections.abc import Iterable

from tilewright.compiler.host.codegen.implementations import Generated, Routines
from tilewright.compiler.loops.expr import Reduce
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.automatic import fit_block, tensorize_tiles
from tilewright.compiler.schedule.tree import ScheduleError


def tensorize_on_host(schedule: Schedule, block: str, intrinsic: Intrinsic) -> Schedule:
    """A copy of the schedule with the block tensorized."""
    return tensorize_tiles(fit_block(schedule, block, intrinsic)[0], not can_update(intrinsic))


def can_update(intrinsic: Intrinsic) -> bool:
    """Whether a sum may be spread over several calls."""
    how = intrinsic.implementation
    has_form = isinstance(how, Generated) or (isinstance(how, Routines) and bool(how.update))
    return has_form and isinstance(intrinsic.body, Reduce)


def is_routines(intrinsic: Intrinsic) -> bool:
    return isinstance(intrinsic.implementation, Routines)


def schedule_routines(
    schedule: Schedule, block: str, intrinsics: Iterable[Intrinsic]
) -> Schedule | None:
    """The block handed to the first intrinsic that is external code or LLVM IR and fits it."""
    for intrinsic in filter(is_routines, intrinsics):
        with contextlib.suppress(ScheduleError):
            return tensorize_on_host(schedule, block, intrinsic)
    return None
