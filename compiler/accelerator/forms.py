"""Putting a kernel in the form that gives the accelerator the most of its work."""

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.compiler.accelerator.templates import Template, Templates
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.loops.expr import Buffer, reads
from tilewright.compiler.loops.intrinsic import Intrinsic, LiteralIntrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.parts import nests_of, part_of
from tilewright.compiler.loops.ranges import Ranges
from tilewright.compiler.loops.stmt import Block, Stmt, blocks, perfect_nest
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
    so they are first inlined. If that leaves work to the host or to a derived intrinsic, forms that
    keep more blocks apart get a turn. Gives no blocks if none is of a type that any intrinsic
    makes, which spares float models the search."""
    accelerator, found = templates.accelerator, blocks(kernel.body)
    made = {intrinsic.description.dtype for intrinsic in accelerator.compute_intrinsics}
    results = {e.dtype for block in found for e in (block.value, block.reduction) if e is not None}
    dtypes = results | {buffer.dtype for block in found for buffer in block.inputs}
    may_derive = bool(accelerator.families) and not any("float" in dtype for dtype in dtypes)
    if made.isdisjoint(results) and not may_derive:
        return []

    def form(kept: Collection[str]) -> list[MatchedBlock]:
        matched = _matched(_inlined(kernel, kept), templates)
        return _with_derived(matched, templates) if may_derive else matched

    forms = {frozenset[str](): form(())}
    if len(nests_of(kernel)) == 1 or all(map(_is_fixed, forms[frozenset()])):
        return forms[frozenset()]
    parts = (part_of(kernel, [nest]) for nest in nests_of(kernel))
    computed = frozenset(blocks(p.body)[0].name for p in parts if _template(p, templates).options)
    choices = [computed]
    if may_derive:
        choices += [computed | _read_repeatedly(kernel), frozenset(b.name for b in found)]
    for kept in choices:
        if (kept := kept - {found[-1].name}) not in forms:
            forms[kept] = form(kept)
    return min(
        forms.values(), key=lambda form: (_host_iterations(form), _cycles(form) * may_derive)
    )


def _is_fixed(block: MatchedBlock) -> bool:
    options = block.template.options
    return bool(options) and not isinstance(options[0].intrinsic, LiteralIntrinsic)


def _read_repeatedly(kernel: Kernel) -> frozenset[str]:
    """The blocks whose work inlining would repeat."""
    counts: Counter[Buffer] = Counter()
    for nest in nests_of(kernel):
        (block,) = blocks([nest])
        for buffer, _ in {(read.buffer, read.indices) for read in reads(block.value)}:
            counts[buffer] += _iterations_of(nest)
    found = blocks(kernel.body)
    return frozenset(b.name for b in found if counts[b.buffer] > math.prod(b.buffer.shape))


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


def _with_derived(matched: list[MatchedBlock], templates: Templates) -> list[MatchedBlock]:
    """What earlier blocks can give is what proves that a later one fits the lanes."""
    nests = tuple(block.kernel.body[0] for block in matched)
    ranges, found = Ranges(replace(matched[0].kernel, body=nests)), []
    written = {block.buffer for block in blocks(nests)}
    for block in matched:
        named = with_unique_names(block.kernel)
        pairs = zip(block.kernel.inputs, named.inputs, strict=True)
        given = {new: ranges[old] for old, new in pairs if old in written}
        found.append(block._replace(template=templates.of(named, given)))
    return found


def _template(part: Kernel, templates: Templates) -> Template:
    return templates.fixed(with_unique_names(part))


def _iterations_of(nest: Stmt) -> int:
    return iterations(loop.var for loop in perfect_nest(nest)[0])


def _host_iterations(matched: list[MatchedBlock]) -> int:
    return sum(_iterations_of(b.kernel.body[0]) for b in matched if not b.template.options)


def _cycles(matched: list[MatchedBlock]) -> float:
    """Each block's arithmetic, and the bus time of its result."""
    total = 0.0
    for kernel, template, _ in matched:
        if template.options:
            dram = template.options[0].config.dram
            total += (
                template.cycles + dram.latency + kernel.outputs[0].size_bytes / dram.bytes_per_cycle
            )
    return total
