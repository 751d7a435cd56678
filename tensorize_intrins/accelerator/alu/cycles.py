"""How long a routine takes over a tile. Extents are arrays, with an element for each candidate."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.accel import timing
from tilewright.accel.isa import AluOp, Fold, Storage
from tilewright.accel.timing import COMPUTE_LATENCY, Count, ceil_div
from tilewright.compiler.accelerator.codegen.calls import Extents
from tilewright.tensorize_intrins.accelerator.alu.routine import Routine, addressable_rows
from tilewright.tensorize_intrins.accelerator.alu.steps import Input, Step

Strides = Sequence[Mapping[str, int]]
"""The step of each operand along each axis."""


class Cost(NamedTuple):
    steps: Count
    instructions: Count

    @property
    def cycles(self) -> Count:
        return self.steps + self.instructions * COMPUTE_LATENCY


def routine_cost(routine: Routine, tile: Extents, strides: Strides) -> Cost:
    axes, sizes = routine.axes, _merged(routine, tile, strides)
    piece, pieces = _one_piece(routine, sizes)
    rows = routine.rows(piece, pieces > 1)
    chunks = np.maximum(ceil_div(rows, addressable_rows(routine.config)), 1)

    def runs(own: frozenset[str]) -> Count:
        """The instructions of one step over these axes."""
        count = _outer_iterations([piece[axis] for axis in own if axis != axes.lanes])
        if own.issuperset(axes.results[:1]):  # Chunks are cut along the outermost axis first.
            count = np.maximum(count, chunks)
        return count if own.isdisjoint(axes.terms) else count * pieces

    steps = instructions = 0
    alike: defaultdict[frozenset[str], list[int]] = defaultdict(list)
    for step, own in zip(routine.steps, routine.step_axes, strict=True):
        if step.folds:
            # Each further piece is added to the total, from rows that are read one after the other.
            each = pieces * _fold_steps(routine, step, piece) + 2 * (pieces - 1)
            steps, instructions = routine.blocks(own, sizes) * each, (2 * pieces - 1) * runs(own)
        else:
            alike[own].append(steps_per_block(routine, step))
    for own, block_steps in alike.items():
        steps = steps + routine.blocks(own, sizes) * sum(block_steps)
        instructions = instructions + len(block_steps) * runs(own)
    if routine.steps[-1].table:
        steps = steps + timing.TABLE_FILL_STEPS * runs(routine.step_axes[-1])
    return Cost(steps, instructions)


def _one_piece(routine: Routine, sizes: Extents) -> tuple[Extents, Count]:
    """The sizes of what one fold instruction covers, and how many such pieces a result has. The
    innermost axis stands for the longest."""
    terms, lanes = routine.axes.terms, routine.axes.lanes
    if len(terms) < 2:
        return sizes, 1
    extents = np.broadcast_arrays(*(sizes[axis] for axis in terms))
    folded, depth = (
        (lanes, sizes[lanes]) if lanes and lanes in terms else (terms[-1], np.max(extents, 0))
    )
    piece = {**sizes, **dict.fromkeys(terms, 1), folded: depth}
    return piece, np.prod(extents, axis=0) // depth


def _merged(routine: Routine, tile: Extents, strides: Strides) -> dict[str, Count]:
    """As the emitter merges axes: where the inner one is whole, and the outer one carries it on."""
    sizes, extents = dict(tile), routine.axes.extents
    for axes in (routine.axes.results, routine.axes.terms):
        for outer, inner in itertools.pairwise(axes):
            carries_on = all(s.get(outer, 0) == s.get(inner, 0) * extents[inner] for s in strides)
            if carries_on and outer != routine.axes.lanes:
                joins = tile[inner] == extents[inner]
                sizes[inner] = np.where(joins, sizes[outer] * sizes[inner], sizes[inner])
                sizes[outer] = np.where(joins, 1, sizes[outer])
    return sizes


def _outer_iterations(extents: list[Count]) -> Count:
    """Of the loops that an instruction cannot hold, which are all but the two longest."""
    if len(extents) <= 2:
        return 1
    return np.sort(np.broadcast_arrays(*extents), axis=0)[:-2].prod(axis=0)


def _read_steps(routine: Routine, step: Step, in_rows: Input | None = None) -> int:
    operands = (
        (
            s.storage if isinstance(s, Input) and s != in_rows else Storage.ROWS,
            routine.axes.lanes not in routine.axes_of(s),
        )
        for s in step.sources
    )
    return max(timing.alu_term_steps(*operands), 1)


def steps_per_block(routine: Routine, step: Step, in_rows: Input | None = None) -> int:
    """Of a step that does not fold, as if the input `in_rows` had been copied there."""
    if step.op == AluOp.GATHER:
        return routine.config.lanes
    turns = timing.alu_turns(step.store.storage if step.store else Storage.ROWS, Fold.NONE)
    return max(_read_steps(routine, step, in_rows), turns)


def _fold_steps(routine: Routine, step: Step, piece: Extents) -> Count:
    axes = routine.axes
    kind = Fold.LANES if axes.lanes in axes.terms else Fold.STEPS
    depth = math.prod(piece[axis] for axis in axes.terms)
    return timing.alu_block_steps(routine.config, kind, depth, _read_steps(routine, step))
