"""Steps with the axes that each runs over, and the accumulator rows that hold its result."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tilewright.accel.codec import field_limit
from tilewright.accel.config import Config
from tilewright.accel.isa import Alu
from tilewright.accel.memories import Memory, row_count
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator.codegen.calls import Extents
from tilewright.tensorize_intrins.accelerator.alu.steps import Earlier, Input, Source, Step

PIECE_SLOTS = 3
"""A fold in several pieces has a piece's result, the total before it, and the total after it."""


@dataclass(frozen=True, eq=False)
class Axes:
    """Those of one intrinsic, outermost first."""

    results: tuple[str, ...]
    terms: tuple[str, ...]
    lanes: str | None
    """The one that is spread over the lanes. Without one, a single lane works."""
    extents: Mapping[str, int]
    of_inputs: Mapping[str, frozenset[str]]
    """Those that move through each tensor."""
    tables: Mapping[str, int]
    """The entries of each tensor that data indexes."""


def addressable_rows(config: Config) -> int:
    return min(row_count(Memory.ACCUMULATOR, config), field_limit(Alu, "a", config) + 1)


@dataclass(frozen=True, eq=False)
class Routine:
    steps: tuple[Step, ...]
    axes: Axes
    config: Config

    @cached_property
    def fold(self) -> int | None:
        """The position of the step that folds."""
        return next((position for position, step in enumerate(self.steps) if step.folds), None)

    @cached_property
    def step_axes(self) -> list[frozenset[str]]:
        """What each step's result varies along. It is computed once for all the others."""
        found: list[frozenset[str]] = []
        for step in self.steps:
            if step.folds or step.store:
                found.append(frozenset(self.axes.results))
            else:
                found.append(frozenset().union(*(self._along(s, found) for s in step.sources)))
        return found

    def axes_of(self, source: Source | None) -> frozenset[str]:
        return self._along(source, self.step_axes) if source else frozenset()

    def _along(self, source: Source, earlier: list[frozenset[str]]) -> frozenset[str]:
        if isinstance(source, Input):
            return self.axes.of_inputs[source.name]
        return earlier[source.position]

    @cached_property
    def slots(self) -> tuple[list[frozenset[str]], dict[int, int]]:
        """The axes of each slot of rows, and the slot of each step that does not store.

        A slot is used again once its last reader has run. One whose reader has more axes is not,
        since it is kept for as long as the chunks change only along those.
        """
        last_reader, kept = {}, set()
        for position, step in enumerate(self.steps):
            for source in step.sources:
                if isinstance(source, Earlier):
                    last_reader[source.position] = position
                    if self.axes_of(source) != self.step_axes[position] and not step.folds:
                        kept.add(source.position)
        slots: list[frozenset[str]] = []
        slot_of: dict[int, int] = {}
        free: defaultdict[frozenset[str], list[int]] = defaultdict(list)
        for position, (step, axes) in enumerate(zip(self.steps, self.step_axes, strict=True)):
            if not step.store:
                if not free[axes]:
                    free[axes].append(len(slots))
                    slots.append(axes)
                slot_of[position] = free[axes].pop()
            for earlier, reader in last_reader.items():
                if reader == position and earlier not in kept and self.step_axes[earlier] == axes:
                    free[axes].append(slot_of[earlier])
        return slots, slot_of

    def blocks(self, axes: frozenset[str], sizes: Extents) -> Count:
        """The rows that a value over some axes takes, which is also the blocks to compute."""
        lanes, spread = self.config.lanes, self.axes.lanes
        return math.prod(ceil_div(sizes[a], lanes) if a == spread else sizes[a] for a in axes)

    def rows(self, sizes: Extents, in_pieces: Count) -> Count:
        """What a chunk needs. `in_pieces` says whether its fold takes several instructions."""
        pieces = PIECE_SLOTS * in_pieces * self.blocks(frozenset(self.axes.results), sizes)
        return sum(self.blocks(axes, sizes) for axes in self.slots[0]) + pieces

    @property
    def least_rows(self) -> int:
        return int(self.rows(dict.fromkeys(self.axes.extents, 1), self.fold is not None))
