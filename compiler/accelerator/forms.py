"""Putting a kernel in the form that gives the accelerator the most of its work."""

import contextlib
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from tilewright.accel.dram_timing import latency_cycles, peak_bytes_per_cycle
from tilewright.compiler.accelerator.templates import Template, Templates, is_movement
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.loops.expr import Buffer, Call, Expr, reads
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.parts import nests_of, part_of
from tilewright.compiler.loops.ranges import Ranges
from tilewright.compiler.loops.stmt import Block, Stmt, blocks, perfect_nest
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.accesses import iterations
from tilewright.compiler.schedule.arguments import with_constants_folded, with_unique_names
from tilewright.compiler.schedule.automatic import fit_block
from tilewright.compiler.schedule.tree import ScheduleError

_NEGLIGIBLE_CYCLES = 4000
"""A form that takes no more than this is not worth the time to compare with another."""


class MatchedBlock(NamedTuple):
    kernel: Kernel
    """The block alone. It shares its buffers with its neighbours."""
    template: Template
    """With no options, it is left to the host."""
    macs: int
    """Of the model's own work, which padding does not add to."""


def match_blocks(kernel: Kernel, templates: Templates) -> list[MatchedBlock]:
    """An intrinsic may compute several blocks as one, such as a pad and the window that reads it,
    so they are first inlined. If that leaves work that no fixed intrinsic takes, forms that keep
    more blocks apart get a turn. Gives no blocks if none is of a type that any intrinsic makes,
    which spares float models the search."""
    accelerator, found = templates.accelerator, blocks(kernel.body)
    made = {intrinsic.description.dtype for intrinsic in accelerator.compute_intrinsics}
    results = {e.dtype for block in found for e in (block.value, block.reduction) if e is not None}
    dtypes = results | {buffer.dtype for block in found for buffer in block.inputs}
    may_derive = bool(accelerator.families) and not any("float" in dtype for dtype in dtypes)
    if made.isdisjoint(results) and not may_derive:
        return []

    def finished(matched: list[MatchedBlock]) -> list[MatchedBlock]:
        staged = _staged(matched, templates)
        return _with_derived(staged, templates) if may_derive else staged

    def keeping(names: Collection[str]) -> list[MatchedBlock]:
        return finished(_as_they_are(_inlined(kernel, names), templates))

    merged = _as_they_are(_inlined(kernel), templates)
    if _host_iterations(merged) == 0 or len(nests_of(kernel)) == 1:
        return finished(merged)
    parts = (part_of(kernel, [nest]) for nest in nests_of(kernel))
    computed = {blocks(part.body)[0].name for part in parts if _template(part, templates).options}
    apart = []
    if may_derive:
        # Inlining saves a trip through memory, and keeping a block apart may fill more lanes.
        working = {b.name for b in found[:-1] if not (b.reduction or is_movement(b.value))}
        kept = computed | (working & _read_repeatedly(kernel))
        apart.append(first := keeping(kept))
        if working - kept and (_host_iterations(first) or _cycles(first) > _NEGLIGIBLE_CYCLES):
            apart.append(keeping(computed | working))
        if complete := [form for form in apart if _host_iterations(form) == 0]:
            return min(complete, key=_cycles)
    forms = [finished(merged), *([keeping(computed)] if computed else []), *apart]
    if may_derive:  # Nearly any form then stays off the host, even a product on the ALU.
        forms.sort(key=_cycles)
    return min(forms, key=_host_iterations)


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


def _as_they_are(kernel: Kernel, templates: Templates) -> list[MatchedBlock]:
    if len(nests_of(kernel)) > 1:
        kernel = with_constants_folded(kernel)
    parts = (part_of(kernel, [nest]) for nest in nests_of(kernel))
    return [MatchedBlock(part, _template(part, templates), part.macs) for part in parts]


def _staged(matched: list[MatchedBlock], templates: Templates) -> list[MatchedBlock]:
    found = []
    for block in matched:
        found += [block] if block.template.options else _with_staging(block, templates)
    return found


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
        staged = _as_they_are(option.fit.schedule.kernel, templates)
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
    is_alike = (mine.reducer, mine.dtype) == (its.reducer, its.dtype)
    return is_alike and _is_product(mine.term) == _is_product(its.term)


def _is_product(term: Expr) -> bool:
    return isinstance(term, Call) and term.function == "multiply"


def _with_derived(matched: list[MatchedBlock], templates: Templates) -> list[MatchedBlock]:
    """What earlier blocks can give is what proves that a later one fits the lanes."""
    if all(block.template.is_hard_to_beat for block in matched):
        return matched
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
            config = template.options[0].config
            bus_cycles = kernel.outputs[0].size_bytes / peak_bytes_per_cycle(config)
            total += template.cycles + latency_cycles(config) + bus_cycles
    return total
