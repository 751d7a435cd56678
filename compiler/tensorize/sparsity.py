"""What an operand in the sparse scope needs of a block: constant weights with the pattern 2:4, in
groups that the intrinsic's last reduction axis steps through whole."""

from collections.abc import Mapping

from tilewright.accel.sparse_weights import GROUP, SPARSE_SCOPE, ZERO_SCALAR, has_pattern
from tilewright.compiler.loops.expr import Const, Load
from tilewright.compiler.loops.index import Atom, Digit, Var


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
