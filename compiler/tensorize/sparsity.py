"""What an operand in the sparse scope needs of a block: constant weights with the pattern 2:4, in
groups that the intrinsic's last reduction axis steps through whole."""

from collections.abc import Iterator, Mapping

import numpy as np

from tilewright.accel.sparse_weights import GROUP, SPARSE_SCOPE, ZERO_SCALAR, has_pattern
from tilewright.compiler.loops.expr import Buffer, Call, Cast, Const, Expr, Load, reads
from tilewright.compiler.loops.index import Atom, Digit, Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import blocks


def is_sparse(weights: Load | Const, scalars: Mapping[str, int | float]) -> bool:
    """What is in the scope already was judged on its way there."""
    if not isinstance(weights, Load):
        return False
    if weights.buffer.scope == SPARSE_SCOPE:
        return True
    dimension, data = _grouped_dimension(weights), weights.buffer.data
    if dimension is None or data is None or weights.buffer.strides is not None:
        return False
    zero = int(scalars.get(ZERO_SCALAR, 0))
    return has_pattern(data.reshape(weights.buffer.shape), dimension, zero)


def keeps_groups(weights: Load, loop: Var | None) -> bool:
    """Whether each four iterations of the loop read one group, wherever the other loops are."""
    if weights.buffer.scope == SPARSE_SCOPE:
        return True
    dimension = _grouped_dimension(weights)
    if dimension is None or loop is None:
        return False
    grouped = weights.indices[dimension]
    moving = [(atom, factor) for atom, factor in grouped.terms if loop in atom.variables]
    fixed = [grouped.constant, *(f for atom, f in grouped.terms if loop not in atom.variables)]
    if len(moving) != 1 or moving[0][1] != 1 or any(step % GROUP for step in fixed):
        return False
    others = (i for number, i in enumerate(weights.indices) if number != dimension)
    outer = (atom for index in others for atom, _ in index.terms if loop in atom.variables)
    inner = moving[0][0]
    steps_by_one = inner is loop or _is_part(inner, loop, is_remainder=True)
    return steps_by_one and all(_is_part(atom, loop, is_remainder=False) for atom in outer)


def weights_of(kernel: Kernel) -> Iterator[tuple[Buffer, int, int]]:
    """The constant inputs that a sum of products multiplies by something that is not constant, over
    a group or more. Each comes with the dimension of its input channels, and its zero point."""
    for block in blocks(kernel.body):
        total = block.reduction
        if total is None or total.reducer != "add" or not _calls(total.term, "multiply"):
            continue
        channel = total.axes[-1]
        if channel.extent < GROUP:
            continue
        left, right = total.term.children
        for factor, other in ((left, right), (right, left)):
            load, zero = _less_zero_point(factor)
            is_constant = all(read.buffer.data is not None for read in reads(other))
            if not isinstance(load, Load) or load.buffer not in kernel.inputs or is_constant:
                continue
            axes = [n for n, index in enumerate(load.indices) if index.as_var() is channel]
            if axes and load.buffer.data is not None:
                yield load.buffer, axes[0], zero


def patterns_of(kernel: Kernel) -> list[bool]:
    """For each of its weights, whether they have the pattern."""
    return [
        has_pattern(np.reshape(np.asarray(buffer.data), buffer.shape), dimension, zero)
        for buffer, dimension, zero in weights_of(kernel)
    ]


def _calls(expr: Expr, function: str) -> bool:
    return isinstance(expr, Call) and expr.function == function


def _less_zero_point(factor: Expr) -> tuple[Expr, int]:
    """`int32(w[c, k]) - 3` is `w[c, k]` and 3."""
    if isinstance(factor, Cast):
        return _less_zero_point(factor.value)
    if _calls(factor, "subtract") and isinstance(zero := factor.children[1], Const):
        inner, inner_zero = _less_zero_point(factor.children[0])
        if isinstance(zero.value, int):
            return inner, inner_zero + zero.value
    return factor, 0


def _is_part(atom: Atom, fused: Var, is_remainder: bool) -> bool:
    """Of two fused loops, of which the inner one has whole groups."""
    if not isinstance(atom, Digit) or atom.index.as_var() is not fused:
        return False
    return atom.is_remainder == is_remainder and atom.base % GROUP == 0


def _grouped_dimension(weights: Load) -> int | None:
    """The last that is summed over."""
    summed = [
        n for n, index in enumerate(weights.indices) if any(v.reduces for v in index.variables)
    ]
    return summed[-1] if summed else None
