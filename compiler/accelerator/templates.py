"""Matching blocks to intrinsics, once for each shape of layer.

Models repeat their layers with other weights, scales and zero points. Blocks that differ only in
those share a template: the options that they have, or the reason that they have none.

A block that no fixed intrinsic computes well may get one that a `Family` derives from it.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilewright.compiler.accelerator.codegen.calls import GroupInstructions, LargeWindowInstructions
from tilewright.compiler.accelerator.intrinsics import Accelerator, Derived, Family
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.accelerator.tiling.search import TilingSearch
from tilewright.compiler.loops.expr import Buffer, Const, Expr, Gather, Guarded, Load, reads, walk
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Intrinsic, Mismatch
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.ranges import Range, Ranges
from tilewright.compiler.loops.stmt import Block, blocks
from tilewright.compiler.loops.structure import Structure, structure_of
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.fits import find_fits, split_groups
from tilewright.compiler.tensorize.reach import Motion, fewest_calls, loop_motions
from tilewright.compiler.tensorize.values import computes_the_same, look_alike

_PROMISING_RATIO = 1.25
"""Tiling only adds to the arithmetic, so an option this much slower is not worth a search."""

_MOST_CALLS_RATIO = 2
"""An option that leaves this many times the iterations outside its calls cannot catch up."""

_LEAST_GAIN_OF_DERIVED = 2
"""A fixed intrinsic that fits keeps a block unless a derived one is this many times as fast."""

_TOO_LARGE = "its smallest tile does not fit the scratchpads"


@dataclass(frozen=True, eq=False)
class Template:
    kernel: Kernel
    """The first that had this shape. The options are of its one block."""
    options: tuple[Option, ...]
    """Fastest first. Each has a tiling that fits."""
    reason: str = ""
    """Why it has no options, if some intrinsic came close."""
    key_to_raise: str = ""
    """The key that the reason names, if a design with more of it would give options."""
    unlike: tuple[Intrinsic, ...] = ()
    """The intrinsics that looked like its block, but compute something else."""
    beats_fixed: bool = False
    """Whether its intrinsic is derived, and was taken in place of a fixed one that also fits."""

    @cached_property
    def is_hard_to_beat(self) -> bool:
        """Whether its fastest option uses all its lanes, on operands as they lie."""
        first = self.options[0] if self.options else None
        return bool(first and not first.leaves_lanes_idle and not first.packs_activations)

    @property
    def only_saves_launches(self) -> bool:
        return self.options[0].only_saves_launches and not self.beats_fixed

    @property
    def cycles(self) -> float:
        """The arithmetic of its fastest option."""
        return self.options[0].untiled_cycles if self.options else math.inf

    def suits(self, block: Block) -> bool:
        """For a block of its shape. An intrinsic may take only some zero points or shifts."""
        used = dict.fromkeys(option.intrinsic for option in self.options)
        keeps_all = all(computes_the_same(block, intrinsic) for intrinsic in used)
        return keeps_all and not any(computes_the_same(block, other) for other in self.unlike)


class Templates:
    """The templates of one accelerator."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator, self.search = accelerator, TilingSearch(accelerator.config)
        self._by_shape: defaultdict[Hashable, list[Template]] = defaultdict(list)
        self._derived: defaultdict[Structure, list[tuple[Derived, Template]]] = defaultdict(list)

    def of(self, kernel: Kernel, given: Mapping[Buffer, Range] | None = None) -> Template:
        """For a kernel of one plain nest, whose buffers have different names. `given` is what
        the blocks before it are known to write."""
        best, (block,) = self.fixed(kernel), blocks(kernel.body)
        if best.is_hard_to_beat or not (
            self.accelerator.families and _is_integer_arithmetic(block)
        ):
            return best
        ranges = Ranges(given=given)
        for family in self.accelerator.families:
            if best.is_hard_to_beat:
                break
            derived = self._of_family(kernel, family, ranges)
            if not best.options:
                best = derived if derived.options or not best.reason else best
            elif derived.cycles * _LEAST_GAIN_OF_DERIVED < best.cycles:
                best = replace(derived, beats_fixed=True)
        return best

    def restrided(self, kernel: Kernel, before: Template) -> Template:
        """For a kernel that differs only in its strides from one that had this template."""
        used = {option.intrinsic for option in before.options}
        found = self.fixed(kernel, [i for i in self.accelerator.compute_intrinsics if i in used])
        return found if found.is_hard_to_beat else self.of(kernel)

    def fixed(self, kernel: Kernel, among: Sequence[Intrinsic] | None = None) -> Template:
        """The same as `of`, with no intrinsic derived."""
        (block,) = blocks(kernel.body)
        offered = self.accelerator.compute_intrinsics if among is None else among
        candidates = tuple(look_alike(block, offered))
        if not candidates:
            return Template(kernel, ())
        known = self._by_shape[structure_of(kernel, with_numbers=False), candidates]
        template = next((template for template in known if template.suits(block)), None)
        if template is None:
            template = self._match(kernel, block, candidates)
            known.append(template)
        return template

    def _of_family(self, kernel: Kernel, family: Family, ranges: Ranges) -> Template:
        (block,), known = (
            blocks(kernel.body),
            self._derived[structure_of(kernel, with_numbers=False)],
        )
        for derived, template in known:
            if derived.suits(block, ranges):
                return template
        schedule = Schedule(kernel)
        split_groups(schedule, block.name)
        try:
            loops = schedule.own_loops(block.name)
            derived = family.derive(schedule.block(block.name), loops, ranges)
            fit = find_fits(schedule, block.name, derived.intrinsic)[0]
        except Mismatch as mismatch:
            return Template(kernel, (), _misfit(family.name, mismatch), mismatch.key_to_raise)
        option = Option(fit, self.accelerator.config)
        fits = self._has_copies(option) and self.search.can_tile(option)
        template = Template(kernel, (option,)) if fits else Template(kernel, (), _TOO_LARGE)
        known.append((derived, template))
        return template

    def _match(self, kernel: Kernel, block: Block, candidates: Sequence[Intrinsic]) -> Template:
        schedule = Schedule(kernel)
        split_groups(schedule, block.name)
        if schedule.kernel is kernel:
            candidates = [each for each in candidates if not _is_only_for_groups(each)]
        options: list[Option] = []
        unlike, furthest, reason = [], 0, ""
        motions = loop_motions(schedule.block(block.name), schedule.own_loops(block.name))
        # The intrinsics with the most axes go first, since they rule out the most of the others.
        for intrinsic in sorted(candidates, key=lambda candidate: -len(candidate.axes)):
            most_calls = _most_calls(options)
            if options and _cannot_catch_up(intrinsic, motions, most_calls):
                continue
            try:
                fits = find_fits(schedule, block.name, intrinsic, most_calls)
            except Mismatch as mismatch:
                if mismatch.progress == 0:
                    unlike.append(intrinsic)
                elif mismatch.progress > furthest:
                    furthest = mismatch.progress
                    reason = _misfit(intrinsic.name, mismatch)
                continue
            for option in (Option(fit, self.accelerator.config) for fit in fits):
                if self._has_copies(option):
                    options.append(option)
                else:
                    furthest, reason = sys.maxsize, "no copy intrinsic moves its operands"
        kept = self._promising(options)
        if options:
            reason = "" if kept else _TOO_LARGE
        return Template(kernel, kept, reason, unlike=tuple(unlike))

    def _promising(self, options: Sequence[Option]) -> tuple[Option, ...]:
        """Those that have a tiling, and that might be the fastest."""
        # A product with one column also fits with its sides swapped, but that needs the host.
        ranked = [option for option in options if not option.packs_activations] or list(options)
        preference = self.accelerator.compute_intrinsics.index
        ranked.sort(key=lambda option: (option.untiled_cycles, preference(option.intrinsic)))
        kept: list[Option] = []
        for option in ranked:
            if kept and option.untiled_cycles > _PROMISING_RATIO * kept[0].untiled_cycles:
                break
            is_new = all(option.identity != earlier.identity for earlier in kept)
            if is_new and self.search.can_tile(option):
                kept.append(option)
        return tuple(kept)

    def _has_copies(self, option: Option) -> bool:
        find = self.accelerator.copy_intrinsic
        return all(find(*stream.route, stream.pattern.dtype) for stream in option.streams)


def is_movement(value: Expr) -> bool:
    """Whether it only moves elements or numbers, to places that are known at compile time."""
    if isinstance(value, Gather):
        return all(read.buffer.data is not None for key in value.children for read in reads(key))
    if isinstance(value, Guarded):
        return all(map(is_movement, value.children))
    return isinstance(value, Load | Const)


def _misfit(name: str, mismatch: Mismatch) -> str:
    return f"{name} does not fit: {str(mismatch).rstrip('.')}"


def _is_integer_arithmetic(block: Block) -> bool:
    """Work on floats is for the host, and movement is for the copies."""
    if block.guards or not block.inputs or is_movement(block.value):
        return False
    return not any(node.dtype.startswith("float") for node in walk(block.value))


def _is_only_for_groups(intrinsic: Intrinsic) -> bool:
    return isinstance(intrinsic.implementation, GroupInstructions)


def _cannot_catch_up(intrinsic: Intrinsic, loops: Mapping[Var, Motion], most_calls: float) -> bool:
    """With the options that a block has already, as far as that shows before matching."""
    how, window = intrinsic.implementation, [loop.extent for loop in loops if loop.reduces]
    if isinstance(how, LargeWindowInstructions) and not how.is_large(window):
        return True
    return fewest_calls(loops, intrinsic) > most_calls


def _most_calls(options: Sequence[Option]) -> float:
    calls = (option.outer_calls for option in options if not option.packs_activations)
    return _MOST_CALLS_RATIO * min(calls, default=math.inf)
