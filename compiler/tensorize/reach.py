"""A bound on how much of a block one call of an intrinsic can take, known before matching them.

A loop can stand for an axis only if it moves through the same operands, by the steps that the
intrinsic has fixed. Which operand is which takes a match to find out, but their types are enough
to rule out most intrinsics. A convolution's loop over output channels steps by one through no int8
input, so it is no axis of a depthwise intrinsic, which would need a call for each channel.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tilewright.compiler.loops.expr import Load, reads
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.stmt import Block
from tilewright.compiler.tensorize.addresses import fixed_strides


class Motion(NamedTuple):
    """How a loop, or an axis, moves through its operands."""

    reduces: bool
    dtypes: frozenset[str]
    """Of the operands that it moves through."""
    steps: frozenset[tuple[str, int]]
    """The type of an input, with the step through it. An axis has only those that are fixed."""

    def can_stand_for(self, axis: "Motion") -> bool:
        is_alike = self.reduces == axis.reduces and self.dtypes <= axis.dtypes
        return is_alike and self.steps >= axis.steps


def loop_motions(block: Block, loops: Sequence[Var]) -> dict[Var, Motion]:
    """Of those that have several iterations."""
    loads = [read for read in reads(block.value) if isinstance(read, Load)]
    positions = [(load.dtype, load.buffer.position(load.indices)) for load in loads]
    moving = [(dtype, position.variables) for dtype, position in positions]
    return {
        loop: Motion(
            loop.reduces,
            frozenset(dtype for dtype, variables in moving if loop in variables),
            frozenset((dtype, position.coefficient(loop)) for dtype, position in positions),
        )
        for loop in loops
        if loop.extent > 1
    }


def fewest_calls(loops: Mapping[Var, Motion], intrinsic: Intrinsic) -> int:
    """The iterations of the loops that can stand for none of its axes."""
    axes = _axis_motions(intrinsic)
    return math.prod(
        loop.extent for loop, motion in loops.items() if not any(map(motion.can_stand_for, axes))
    )


@lru_cache(maxsize=256)
def _axis_motions(intrinsic: Intrinsic) -> frozenset[Motion]:
    dtype_of = {tensor.name: tensor.dtype for tensor in intrinsic.tensors}
    return frozenset(
        Motion(
            axis.reduces,
            frozenset(dtype_of[name] for name in names),
            frozenset(_fixed_steps(intrinsic, axis)),
        )
        for axis, names in intrinsic.tensors_following.items()
    )


def _fixed_steps(intrinsic: Intrinsic, axis: Var) -> Iterator[tuple[str, int]]:
    for read in reads(intrinsic.body):
        operand = intrinsic.operand(read.buffer)
        if not isinstance(read, Load) or operand.packed or operand.may_repeat:
            continue
        if stride := fixed_strides(read, intrinsic).get(axis):
            yield read.dtype, stride
