"""Automatic tensorisation: the staging, padding, splits and order that fit a block to an intrinsic.

It takes ordinary steps, so the trace shows what it chose.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from tilewright.compiler.loops.expr import GLOBAL, Load, Reduce, reads, walk
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import IMMEDIATE, Intrinsic, Mismatch
from tilewright.compiler.schedule.fits import Fit, find_fits, split_groups
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.schedule.tree import ScheduleError


def fit_block(schedule: Schedule, block: str, intrinsic: Intrinsic) -> list[Fit]:
    """The fits of a copy of the schedule, staged and padded as far as the intrinsic needs."""
    if not schedule.own_loops(block):
        raise ScheduleError(f"cannot tensorize '{block}': each of its loops holds other blocks too")
    best = None
    for staged in _stagings(schedule, block, intrinsic):
        try:
            fits = find_fits(staged, block, intrinsic)
            padded = _padded(fits[0])
            return fits if padded is None else find_fits(padded, block, intrinsic)
        except Mismatch as mismatch:
            best = mismatch if best is None or mismatch.progress > best.progress else best
    raise ScheduleError(f"cannot tensorize '{block}' with {intrinsic.name}: {best}")


def tensorize_tiles(fit: Fit, whole_sums: bool) -> Schedule:
    """Tile by the largest extents that the intrinsic takes, with its operands in their scopes.
    With `whole_sums`, one call must finish each sum."""
    s, intrinsic = fit.schedule.copy(), fit.intrinsic
    outer, axes = list(fit.outer), {}
    for axis in (axis for axis in intrinsic.axes if axis.name in fit.axes):
        loop, flexible = fit.axes[axis.name], intrinsic.flexible.get(axis.name)
        size = min(axis.extent, loop.extent) if flexible else axis.extent
        if flexible and not flexible.tails:
            size = next(n for n in range(size, 0, -1) if loop.extent % n == 0)
        axes[axis.name] = loop
        if size != loop.extent:
            tiles, axes[axis.name] = s.split(loop, size)
            outer.append(tiles)
    inner: Sequence[Var] = list(axes.values())
    if not inner:
        outer[-1], *inner = s.split(outer[-1], 1)
    if whole_sums and (split := [loop for loop in outer if loop.reduces and loop.extent > 1]):
        raise ScheduleError(
            f"cannot tensorize '{fit.block}' with {intrinsic.name}: its sums take several calls, "
            f"over '{split[0]}', and the intrinsic cannot update them"
        )
    outer.sort(key=lambda loop: loop.reduces)
    s.reorder(*outer, *inner)
    spatial = [loop for loop in outer if not loop.reduces]
    read_at, write_at = (loops[-1] if loops else None for loops in (outer, spatial))
    stage_operands(s, fit.block, inner[0], intrinsic, axes, read_at, write_at)
    s.tensorize(inner[0], intrinsic, axes)
    return s


def stage_operands(
    s: Schedule,
    block: str,
    call: Var,
    intrinsic: Intrinsic,
    axes: dict[str, Var],
    read_at: Var | None = None,
    write_at: Var | None = None,
) -> list[str]:
    """Pack each operand and cache it in its scope, at a loop if one is given. Returns the blocks
    that copy."""
    copies = []
    if any(intrinsic.operand(tensor).packed for tensor in intrinsic.tensors):
        s.pack(call, intrinsic, axes)
    for name, buffer in s.operands(call, intrinsic, axes).items():
        scope = next(intrinsic.operand(t).scope for t in intrinsic.tensors if t.name == name)
        if scope in (GLOBAL, IMMEDIATE, buffer.scope):
            continue
        if name == intrinsic.description.name:
            copies.append(s.cache_write(block, scope, write_at))
        elif buffer in s.block(block).inputs:
            copies.append(s.cache_read(block, buffer, scope, read_at))
    return copies


def _stagings(schedule: Schedule, name: str, intrinsic: Intrinsic) -> Iterator[Schedule]:
    """The block as it is, then with less and less in it."""
    s = schedule.copy()
    split_groups(s, name)
    yield s
    fold = s.block(name).reduction
    if fold is None:
        return
    if s.block(name).value is not fold and isinstance(intrinsic.body, Reduce):
        s = s.copy()
        with contextlib.suppress(ScheduleError):
            s.split_epilogue(name)
            yield s
    s = s.copy()
    for factor in fold.term.children:
        loads = reads(factor)
        if len(loads) == 1 and not isinstance(factor, Load):
            narrow = {t.dtype for t in intrinsic.tensors[:-1] if t in _loaded(intrinsic)}
            with contextlib.suppress(ScheduleError):
                s.cache_operand(name, loads[0].buffer, narrow.pop() if len(narrow) == 1 else None)
    yield s


def _loaded(intrinsic: Intrinsic) -> set[object]:
    folds = (node for node in walk(intrinsic.body) if isinstance(node, Reduce))
    return {read.buffer for fold in folds for read in reads(fold)}


def _padded(fit: Fit) -> Schedule | None:
    """A schedule in which the axes of fixed extent have no tails, if any had and could lose it."""
    s = fit.schedule.copy()
    for axis in fit.intrinsic.axes:
        loop = fit.axes.get(axis.name)
        if loop and axis.name not in fit.intrinsic.flexible and loop.extent % axis.extent:
            with contextlib.suppress(ScheduleError):
                s.pad(loop, axis.extent)
    return s if len(s.trace) > len(fit.schedule.trace) else None
