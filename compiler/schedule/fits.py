"""Finding which of an untiled block's loops an intrinsic can absorb."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.compiler.loops.expr import Load, reads
from tilewright.compiler.loops.index import Digit, Var
from tilewright.compiler.loops.intrinsic import BoundOperand, Intrinsic, Mismatch
from tilewright.compiler.loops.stmt import Allocate, Block
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.tensorize.assignments import assignments, tensors_following
from tilewright.compiler.tensorize.match import Loops, bind_operands
from tilewright.compiler.tensorize.values import Correspondence, match_values


class Fit(NamedTuple):
    """After tiling `axes` and moving them innermost, the block is calls of the intrinsic."""

    schedule: Schedule
    """A copy of the given schedule, with any loops fused that the fit needs."""
    block: str
    intrinsic: Intrinsic
    values: Correspondence
    axes: Loops
    operands: Mapping[str, BoundOperand]
    """Those that are not packed, as they lie in their whole buffers."""
    outer: tuple[Var, ...]
    """The block's other loops. They stay outside every call."""

    @property
    def fused(self) -> set[Var]:
        """Loops that buffers see through division. A tile must hold all of such a loop."""
        return {
            var
            for pair in self.values.pairs
            if isinstance(pair.found, Load)
            for index in pair.found.indices
            for atom, _ in index.terms
            if isinstance(atom, Digit)
            for var in atom.variables
        }


def group_sizes(block: Block) -> dict[Var, int]:
    """Each loop that is read as `loop // n`, such as the channels of a grouped convolution."""
    digits = (
        atom
        for read in reads(block.value)
        if isinstance(read, Load)
        for index in read.indices
        for atom, _ in index.terms
        if isinstance(atom, Digit)
    )
    sizes: dict[Var, int] = {}
    for digit in digits:
        loop = digit.index.as_var()
        if loop and loop.extent % digit.base == 0:
            sizes.setdefault(loop, digit.base)
    return sizes


def split_groups(schedule: Schedule, block: str) -> None:
    """Split the loops that run over groups, so that every index is affine."""
    while sizes := group_sizes(schedule.block(block)):
        loop, size = next(iter(sizes.items()))
        schedule.split(loop, size)


def find_fits(
    schedule: Schedule, block: str, intrinsic: Intrinsic, most_calls: float = math.inf
) -> list[Fit]:
    """The best fit of the loops as they are and, where the innermost would leave lanes idle, of
    that loop fused with its neighbour. Raises `Mismatch` if there is none whose outer loops
    have at most `most_calls` iterations."""
    fits = [_best_fit(schedule, block, intrinsic, most_calls)]
    own_loops = schedule.own_loops(block)
    for reduces in (False, True):
        axes = [axis for axis in intrinsic.axes if axis.reduces == reduces]
        loops = [v for v in own_loops if v.reduces == reduces]
        moving = [loop for loop in loops if loop.extent > 1][-2:]
        flexible = intrinsic.flexible.get(axes[-1].name) if axes else None
        if flexible is None or len(moving) < 2:
            continue
        if moving[1].extent % flexible.block and _move_together(moving, fits[0].values):
            fused = schedule.copy()
            run = fused.fuse(*loops[loops.index(moving[0]) : loops.index(moving[1]) + 1])
            try:
                fit = _best_fit(fused, block, intrinsic, most_calls)
            except Mismatch:
                continue
            if fit.axes.get(axes[-1].name) is run:
                fits.append(fit)
    return fits


def _move_together(loops: Sequence[Var], values: Correspondence) -> bool:
    users = tensors_following(values)
    return users[loops[0]] == users[loops[1]]


def _best_fit(schedule: Schedule, block: str, intrinsic: Intrinsic, most_calls: float) -> Fit:
    loops = schedule.own_loops(block)
    found = schedule.block(block)
    ways = match_values(found, intrinsic)
    # A strided buffer is used as it lies if it is resident, and in dense tiles if not.
    strided = (buffer for buffer in (found.buffer, *found.inputs) if buffer.strides is not None)
    as_tiles = {buffer: Allocate.whole(replace(buffer, strides=None)) for buffer in strided}
    fits = []
    for values in ways:
        for axes in assignments(loops, intrinsic, values, most_calls):
            try:
                operands = bind_operands(values, intrinsic, axes, {}, placed=False)
                if as_tiles:
                    bind_operands(values, intrinsic, axes, as_tiles, placed=False)
            except Mismatch:
                continue
            outer = tuple(loop for loop in loops if loop not in axes.values())
            fits.append(Fit(schedule, block, intrinsic, values, axes, operands, outer))
            break
        if fits and all(v.extent == 1 for v in fits[-1].outer) and _packs_constants(fits[-1]):
            break
    if not fits and most_calls < math.inf:
        raise Mismatch("it would take too many calls.", 1)
    if not fits:
        raise _nearest_miss(loops, intrinsic, ways)
    # Of two ways round for a product, the better one packs the operand that is constant.
    return max(fits, key=lambda fit: (len(fit.axes), _packs_constants(fit)))


def _nearest_miss(
    loops: Sequence[Var], intrinsic: Intrinsic, ways: Sequence[Correspondence]
) -> Mismatch:
    """Tries the assignments that the search passed over too, to say what is wrong with them."""
    nearest = Mismatch("its loops do not share operands as the intrinsic's axes do.", 1)
    for values in ways:
        for axes in assignments(loops, intrinsic, values, check_steps=False):
            try:
                bind_operands(values, intrinsic, axes, {}, placed=False)
            except Mismatch as mismatch:
                nearest = mismatch if mismatch.progress > nearest.progress else nearest
    return nearest


def _packs_constants(fit: Fit) -> bool:
    return all(
        pair.found.buffer.data is not None
        for pair in fit.values.pairs
        if isinstance(pair.found, Load) and fit.intrinsic.operand(pair.pattern.buffer).packed
    )
