"""How long a routine takes over a tile. Extents are arrays, with an element for each candidate."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.accel import timing
from tilewright.accel.isa import AluOp, Fold, Storage
from tilewright.accel.timing import COMPUTE_LATENCY, Count, ceil_div
from tilewright.compiler.accelerator.codegen.calls import Extents
from tilewright.tensorize_intrins.accelerator.alu.routine import Routine, addressable_rows
from tilewright.tensorize_intrins.accelerator.alu.steps import Input, Step

Strides = Sequence[Mapping[str, int]]
"""The step of each operand along each axis."""


def routine_cycles(routine: Routine, tile: Extents, strides: Strides) -> Count:
    """With the latency of every instruction."""
    axes, sizes = routine.axes, _merged(routine, tile, strides)
    chunks = np.maximum(ceil_div(routine.rows(sizes, False), addressable_rows(routine.config)), 1)
    block_steps: Counter[frozenset[str]] = Counter()
    instructions: Counter[frozenset[str]] = Counter()
    cycles = 0
    for step, own in zip(routine.steps, routine.step_axes, strict=True):
        if step.folds:
            cycles = _fold_cycles(routine, step, sizes, chunks)
        else:
            block_steps[own] += _block_steps(routine, step)
            instructions[own] += 1
    for own, steps in block_steps.items():
        repeats = _outer_iterations([sizes[axis] for axis in own if axis != axes.lanes])
        if own.issuperset(axes.results[:1]):  # Chunks are cut along the outermost axis first.
            repeats = np.maximum(repeats, chunks)
        cycles = cycles + routine.blocks(own, sizes) * steps
        cycles = cycles + instructions[own] * repeats * COMPUTE_LATENCY
    return cycles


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


def _read_steps(routine: Routine, step: Step) -> int:
    operands = (
        (
            s.storage if isinstance(s, Input) else Storage.ROWS,
            routine.axes.lanes not in routine.axes_of(s),
        )
        for s in step.sources
    )
    return max(timing.alu_term_steps(*operands), 1)


def _block_steps(routine: Routine, step: Step) -> int:
    if step.op == AluOp.GATHER:
        return routine.config.lanes
    turns = timing.alu_turns(step.store.storage if step.store else Storage.ROWS, Fold.NONE)
    return max(_read_steps(routine, step), turns)


def _fold_cycles(routine: Routine, step: Step, sizes: Extents, chunks: Count) -> Count:
    axes, config = routine.axes, routine.config
    terms = [sizes[axis] for axis in axes.terms]
    if axes.lanes in axes.terms:
        kind, depth = Fold.LANES, sizes[axes.lanes]
    else:
        kind, depth = Fold.STEPS, np.max(np.broadcast_arrays(1, *terms), axis=0)
    pieces = math.prod(terms) // depth
    blocks = routine.blocks(frozenset(axes.results), sizes)
    each = timing.alu_block_steps(config, kind, depth, _read_steps(routine, step))
    # Each further piece is added to the total, from rows that are read one after the other.
    steps = blocks * (pieces * each + 2 * (pieces - 1))
    outer = _outer_iterations([sizes[axis] for axis in axes.results if axis != axes.lanes])
    return steps + (2 * pieces - 1) * np.maximum(chunks, outer) * COMPUTE_LATENCY
