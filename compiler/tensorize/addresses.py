"""Reading an operand's strides and padding from the coefficients of its indices."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.compiler.loops.expr import Load
from tilewright.compiler.loops.index import Digit, Guard, Index, IndexLike, Var, linear
from tilewright.compiler.loops.intrinsic import BoundOperand, Intrinsic, Mismatch, Padding
from tilewright.compiler.loops.stmt import Allocate
from tilewright.compiler.tensorize.values import Pair

_STRIDES = 4  # how far a match has got when it fails here


def described_indices(pattern: Load, intrinsic: Intrinsic, loops: Mapping[str, Var]) -> list[Index]:
    """The description's indices, in the nest's loops."""
    renamed: dict[Var, IndexLike] = {axis: loops.get(axis.name, 0) for axis in intrinsic.axes}
    return [index.substitute(renamed) for index in pattern.indices]


def fixed_strides(pattern: Load, intrinsic: Intrinsic) -> dict[Var, int]:
    """By axis, the declared stride of each dimension that is all that the axis indexes."""
    found = {}
    for index, stride in zip(pattern.indices, intrinsic.strides(pattern.buffer), strict=True):
        if stride is None or (axis := index.as_var()) is None:
            continue
        if sum(axis in other.variables for other in pattern.indices) == 1:
            found[axis] = stride
    return found


def packed_layout(
    pattern: Load, intrinsic: Intrinsic, extents: Mapping[str, Any]
) -> tuple[tuple[Any, ...], Any]:
    """The strides of a packed operand, and the elements that one call's worth of it takes.

    Axes that `extents` leaves out have extent 1. Arrays of extents give arrays.
    """
    tensor = pattern.buffer
    unit = max(intrinsic.operand(tensor).alignment_bytes // tensor.item_bytes, 1)
    last = {axis: extents.get(axis.name, 1) - 1 for axis in intrinsic.axes}
    strides, size = [], 1
    for dimension, index in reversed(list(enumerate(pattern.indices))):
        dense = size if dimension else -(-size // unit) * unit
        strides.append(intrinsic.strides(tensor)[dimension] or dense)
        grows = index.terms and not any(getattr(a, "is_remainder", 0) for a, _ in index.terms)
        size = strides[-1] * (index.evaluate(last) + 1 if grows else tensor.shape[dimension])
    return tuple(reversed(strides)), -(-size // unit) * unit


def bind_operand(
    pair: Pair, intrinsic: Intrinsic, loops: Mapping[str, Var], window: Allocate | None
) -> BoundOperand:
    """With no `window`, the whole buffer is stored."""
    assert isinstance(pair.found, Load)
    tensor, buffer = pair.pattern.buffer, pair.found.buffer
    position = (window or buffer).position(pair.found.indices)
    indices = described_indices(pair.pattern, intrinsic, loops)
    if intrinsic.operand(tensor).packed:
        strides = packed_layout(pair.pattern, intrinsic, {a: v.extent for a, v in loops.items()})[0]
    else:
        strides = _solve_strides(position, indices, intrinsic.strides(tensor))
        if intrinsic.operand(tensor).may_repeat and _stays(position, indices[-1]):
            strides = (*strides[:-1], 0)
    rest = linear([(position, 1), *zip(indices, map(operator.neg, strides), strict=True)])
    offset, unexplained = rest.partition(loops.values())
    if unexplained.terms:
        loop = min(unexplained.variables & set(loops.values()), key=lambda var: var.key)
        if all(isinstance(atom, Var) for atom, _ in unexplained.terms):
            found = position.coefficient(loop)
            wanted = found - rest.coefficient(loop)
            reason = f"it steps through '{buffer.name}' by {found} and the intrinsic by {wanted}."
        else:
            reason = f"it does not step through '{buffer.name}' in the intrinsic's layout."
        raise Mismatch(reason, _STRIDES, loop)
    steps = {axis: position.coefficient(loop) for axis, loop in loops.items()}
    return BoundOperand(buffer, offset, strides, steps, _bind_padding(pair, loops, steps))


def _stays(position: Index, index: Index) -> bool:
    """Whether the index moves, and the position does not move with it."""
    return bool(index.variables) and index.variables.isdisjoint(position.variables)


def _solve_strides(
    position: Index, indices: Sequence[Index], declared: Sequence[int | None]
) -> tuple[int, ...]:
    """A symbolic stride shows in the coefficient of a loop that only its dimension uses."""
    atoms, strides = [atom for index in indices for atom, _ in index.terms], []
    for index, stride in zip(indices, declared, strict=True):
        if stride is None:
            stride = 0
            for atom, factor in index.terms:
                if atoms.count(atom) == 1:
                    stride = max(position.coefficient(atom) // factor, 0)
                    break
        strides.append(stride)
    return tuple(strides)


def _bind_padding(
    pair: Pair, loops: Mapping[str, Var], steps: Mapping[str, int]
) -> tuple[Padding, ...]:
    """Restate each bound on an index as a bound on the address steps of one group of axes."""
    if not pair.groups:
        return ()
    groups = [
        {loops[axis.name]: steps[axis.name] for axis in group.variables if axis.name in loops}
        for group, _ in pair.groups
    ]
    bounds: list[Guard | None] = [None] * len(groups)
    inner = frozenset(loops.values())
    guards = [_without_quotient(guard, inner) for guard in pair.guards]
    for guard in sorted(guards, key=lambda g: g.position.variables.isdisjoint(inner)):
        for slot, group in enumerate(groups):
            if bounds[slot] is None and (bound := _in_address_units(guard, group, inner)):
                bounds[slot] = bound
                break
        else:
            raise Mismatch(f"the intrinsic cannot pad where {guard}.", _STRIDES)
    names = [frozenset(axis.name for axis in group.variables) for group, _ in pair.groups]
    return tuple(map(Padding, names, bounds))


def _without_quotient(guard: Guard, inner: frozenset[Var]) -> Guard:
    """`0 <= a + f // n < limit` is `0 <= n * a + f < n * limit`, affine in a fused loop f."""
    for atom, factor in guard.position.terms:
        moves = factor == 1 and not atom.variables.isdisjoint(inner)
        if moves and isinstance(atom, Digit) and not atom.is_remainder:
            rest = guard.position - atom
            return Guard(rest * atom.base + atom.index, guard.limit * atom.base)
    return guard


def _in_address_units(
    guard: Guard, group: Mapping[Var, int], inner: frozenset[Var]
) -> Guard | None:
    outside, inside = guard.position.partition(inner)
    tested = {atom: factor for atom, factor in inside.terms if isinstance(atom, Var)}
    if len(tested) < len(inside.terms) or not tested.keys() <= group.keys():
        return None
    # The group's other loops move within one unit, such as the channels of a pixel.
    span = sum(step * (loop.extent - 1) for loop, step in group.items() if loop not in tested)
    unit = next((group[loop] // factor for loop, factor in tested.items()), span + 1)
    if span >= unit or any(group[loop] != unit * factor for loop, factor in tested.items()):
        return None
    return Guard(outside * unit, unit * (guard.limit - 1) + span + 1)
