"""Matching blocks to intrinsics, once for each shape of layer.

Models repeat their layers with other weights, scales and zero points. Blocks that differ only in
those share a template: the options that they have, or the reason that they have none.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tilewright.compiler.accelerator.intrinsics import Accelerator
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.accelerator.tiling.search import TilingSearch
from tilewright.compiler.loops.stmt import Block, Kernel, blocks
from tilewright.compiler.loops.structure import structure_of
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.tensorize.intrinsic import Intrinsic, Mismatch
from tilewright.compiler.tensorize.search import find_fits, split_groups
from tilewright.compiler.tensorize.values import computing_the_same

_PROMISING_RATIO = 1.25
"""Tiling only adds to the arithmetic, so an option this much slower is not worth a search."""

_MOST_CALLS_RATIO = 2
"""An option that leaves this many times the iterations outside its calls cannot catch up."""


@dataclass(frozen=True, eq=False)
class Template:
    kernel: Kernel
    """The first that had this shape. The options are of its one block."""
    options: tuple[Option, ...]
    """Fastest first. Each has a tiling that fits."""
    reason: str = ""
    """Why it has no options, if some intrinsic came close."""


class Templates:
    """The templates of one accelerator."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator, self.search = accelerator, TilingSearch(accelerator.config)
        self._known: dict[Hashable, Template] = {}

    def of(self, kernel: Kernel) -> Template:
        """For a kernel of one plain nest, whose buffers have different names."""
        (block,) = blocks(kernel.body)
        # An intrinsic may take only some zero points or shifts, so this part is not shared.
        candidates = computing_the_same(block, self.accelerator.compute_intrinsics)
        if not candidates:
            return Template(kernel, ())
        key = structure_of(kernel, with_numbers=False), candidates
        if key not in self._known:
            self._known[key] = self._match(kernel, block, candidates)
        return self._known[key]

    def _match(self, kernel: Kernel, block: Block, candidates: Sequence[Intrinsic]) -> Template:
        schedule = Schedule(kernel)
        split_groups(schedule, block.name)
        options: list[Option] = []
        furthest, reason = 0, ""
        # The intrinsics with the most axes go first, since they rule out the most of the others.
        for intrinsic in sorted(candidates, key=lambda candidate: -len(candidate.axes)):
            try:
                fits = find_fits(schedule, block.name, intrinsic, self._most_calls(options))
            except Mismatch as mismatch:
                if mismatch.progress > furthest:
                    furthest = mismatch.progress
                    reason = f"{intrinsic.name} does not fit: {str(mismatch).rstrip('.')}"
                continue
            options += (Option(fit, self.accelerator.config) for fit in fits)
        return self.from_options(kernel, options) if options else Template(kernel, (), reason)

    def from_options(self, kernel: Kernel, options: Sequence[Option]) -> Template:
        """Keeps the options that the accelerator can run, and that might be the fastest."""
        movable = [option for option in options if self._has_copies(option)]
        if not movable:
            return Template(kernel, (), "no copy intrinsic moves its operands")
        # A product with one column also fits with its sides swapped, but that needs the host.
        movable = [option for option in movable if not option.packs_activations] or movable
        preference = self.accelerator.compute_intrinsics.index
        movable.sort(key=lambda option: (option.untiled_cycles, preference(option.intrinsic)))
        kept: list[Option] = []
        for option in movable:
            if kept and option.untiled_cycles > _PROMISING_RATIO * kept[0].untiled_cycles:
                break
            is_new = all(option.identity != earlier.identity for earlier in kept)
            if is_new and self.search.tiles([option]):
                kept.append(option)
        reason = "" if kept else "its smallest tile does not fit the scratchpads"
        return Template(kernel, tuple(kept), reason)

    def _most_calls(self, options: Sequence[Option]) -> float:
        usable = (o for o in options if not o.packs_activations and self._has_copies(o))
        return _MOST_CALLS_RATIO * min((option.outer_calls for option in usable), default=math.inf)

    def _has_copies(self, option: Option) -> bool:
        find = self.accelerator.copy_intrinsic
        return all(find(*stream.route, stream.pattern.dtype) for stream in option.streams)
