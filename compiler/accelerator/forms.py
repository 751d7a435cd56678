"""Putting a kernel in the form that gives the accelerator the most of its work."""

import contextlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tilewright.compiler.accelerator.templates import Template, Templates
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.parts import nests_of, part_of
from tilewright.compiler.loops.stmt import Block, blocks, perfect_nest
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.accesses import iterations
from tilewright.compiler.schedule.arguments import with_constants_folded, with_unique_names
from tilewright.compiler.schedule.automatic import fit_block
from tilewright.compiler.schedule.tree import ScheduleError


class MatchedBlock(NamedTuple):
    kernel: Kernel
    """The block alone. It shares its buffers with its neighbours."""
    template: Template
    """With no options, it is left to the host."""
    macs: int
    """Of the model's own work, which padding does not add to."""


def match_blocks(kernel: Kernel, templates: Templates) -> list[MatchedBlock]:
    """An intrinsic may compute several blocks as one, such as a pad and the window that reads it,
    so they are first inlined. If that leaves work to the host, the blocks that an intrinsic
    computes as they are get a turn on their own. Gives no blocks if none is of a type that any
    intrinsic makes, which spares float models the search."""
    made = {intrinsic.description.dtype for intrinsic in templates.accelerator.compute_intrinsics}
    results = (e for block in blocks(kernel.body) for e in (block.value, block.reduction) if e)
    if made.isdisjoint(result.dtype for result in results):
        return []
    merged = _matched(_inlined(kernel), templates)
    if _host_iterations(merged) == 0 or len(nests_of(kernel)) == 1:
        return merged
    parts = (part_of(kernel, [nest]) for nest in nests_of(kernel))
    kept = [blocks(part.body)[0].name for part in parts if _template(part, templates).options]
    if not kept:
        return merged
    return min(merged, _matched(_inlined(kernel, kept), templates), key=_host_iterations)


def _inlined(kernel: Kernel, kept: Collection[str] = ()) -> Kernel:
    schedule = Schedule(kernel)
    for name in schedule.blocks()[:-1]:
        if name not in kept:
            with contextlib.suppress(ScheduleError):
                schedule.compute_inline(name)
    return schedule.kernel


def _matched(kernel: Kernel, templates: Templates) -> list[MatchedBlock]:
    found = []
    for block in _as_they_are(kernel, templates):
        found += [block] if block.template.options else _with_staging(block, templates)
    return found


def _as_they_are(kernel: Kernel, templates: Templates) -> Iterator[MatchedBlock]:
    if len(nests_of(kernel)) > 1:
        kernel = with_constants_folded(kernel)
    for nest in nests_of(kernel):
        part = part_of(kernel, [nest])
        yield MatchedBlock(part, _template(part, templates), part.macs)


def _with_staging(block: MatchedBlock, templates: Templates) -> list[MatchedBlock]:
    """A block that no intrinsic computes may hold one that does, once the host has padded or
    converted its operands, or has taken over its epilogue."""
    (whole,) = blocks(block.kernel.body)
    config, options = templates.accelerator.config, []
    for intrinsic in templates.accelerator.compute_intrinsics:
        if _could_be_staged(whole, intrinsic):
            with contextlib.suppress(ScheduleError):
                fits = fit_block(Schedule(block.kernel), whole.name, intrinsic)
                options.append(Option(fits[0], config))
    for option in sorted(options, key=lambda option: option.untiled_cycles):
        staged = list(_as_they_are(option.fit.schedule.kernel, templates))
        for position, (part, template, _) in enumerate(staged):
            if template.options and blocks(part.body)[0].name == whole.name:
                staged[position] = MatchedBlock(part, template, block.macs)
                return staged
    return [block]


def _could_be_staged(block: Block, intrinsic: Intrinsic) -> bool:
    """Staging keeps a block's reduction as it is, and padding helps only with fixed extents."""
    mine, its = block.reduction, intrinsic.reduction
    if mine is None or its is None:
        return mine is its and len(intrinsic.flexible) < len(intrinsic.axes)
    return (mine.reducer, mine.dtype) == (its.reducer, its.dtype)


def _template(part: Kernel, templates: Templates) -> Template:
    return templates.of(with_unique_names(part))


def _host_iterations(matched: list[MatchedBlock]) -> int:
    on_host = (block.kernel.body[0] for block in matched if not block.template.options)
    return sum(iterations(loop.var for loop in perfect_nest(nest)[0]) for nest in on_host)
