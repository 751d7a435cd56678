"""The regions of a kernel that its user has scheduled for the accelerator."""

import itertools
from dataclasses import replace

from tilewright.compiler.accelerator.codegen.calls import accelerator_calls
from tilewright.compiler.loops.expr import GLOBAL
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.parts import nests_of, part_of
from tilewright.compiler.loops.stmt import Allocate, Stmt, blocks, statements
from tilewright.compiler.partition.pieces import Pieces
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.schedule.arguments import with_constants_folded
from tilewright.compiler.schedule.tree import ScheduleError


def scheduled_regions(whole: Region) -> list[Region]:
    """Of its outermost nests, those that call accelerator intrinsics run there, those that read
    only constants run now, and the rest run on the host."""
    _check_scopes(whole.kernel)
    kernel, pieces, regions = with_constants_folded(whole.kernel), Pieces(whole), []
    for on_chip, run in itertools.groupby(nests_of(kernel), key=_is_for_accelerator):
        part = part_of(kernel, list(run))
        if on_chip:
            _check_on_chip(part)
            regions.append(pieces.on_accelerator(part))
        else:
            reason = "no accelerator intrinsic is tensorized into it"
            regions.append(replace(pieces.on_host(part), reason=reason))
    return regions


def _is_for_accelerator(stmt: Stmt) -> bool:
    """A block that touches a scratchpad has to be."""
    touched = (b for block in blocks([stmt]) for b in (block.buffer, *block.inputs))
    return bool(accelerator_calls([stmt])) or any(buffer.scope != GLOBAL for buffer in touched)


def _check_on_chip(part: Kernel) -> None:
    for nest in nests_of(part):
        if not accelerator_calls([nest]):
            raise ScheduleError(
                f"block '{blocks([nest])[0].name}' is not tensorized, and only intrinsics can "
                "reach the scratchpads"
            )
    for buffer in part.inputs:
        if buffer.scope != GLOBAL:
            raise ScheduleError(
                f"'{buffer.name}' would have to stay on chip while the host runs a block; "
                "cache it further in"
            )


def _check_scopes(kernel: Kernel) -> None:
    for buffer in (*kernel.inputs, *kernel.outputs):
        if buffer.scope != GLOBAL:
            raise ScheduleError(f"the argument '{buffer.name}' must be in scope '{GLOBAL}'")
    for stmt, around in statements(kernel.body):
        if isinstance(stmt, Allocate) and stmt.buffer.scope == GLOBAL:
            in_accelerator_loop = around and _is_for_accelerator(around[0])
            if in_accelerator_loop or (not around and stmt.extents != stmt.buffer.shape):
                raise ScheduleError(
                    f"the accelerator cannot keep a window of '{stmt.buffer.name}' in DRAM; "
                    "move it on chip with set_scope"
                )
