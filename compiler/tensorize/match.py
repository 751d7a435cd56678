"""Matching a loop nest to an intrinsic: pair loops with axes, then check every constraint."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from tilewright.accel.sparse_weights import GROUP, SPARSE_SCOPE
from tilewright.compiler.loops.expr import Buffer, Load
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import (
    IMMEDIATE,
    BoundOperand,
    Intrinsic,
    IntrinsicCall,
    Mismatch,
    Tail,
)
from tilewright.compiler.loops.stmt import Allocate, Block
from tilewright.compiler.tensorize.addresses import bind_operand
from tilewright.compiler.tensorize.sparsity import keeps_groups
from tilewright.compiler.tensorize.values import Correspondence, Pair, match_values

Loops = Mapping[str, Var]
"""The loop that each axis of an intrinsic stands for, by the axis's name."""

Windows = Mapping[Buffer, Allocate]

# How far an attempt got. Strides, which `addresses` checks, are 4.
_LOOPS, _EXTENTS, _PLACEMENT, _TAILS = 1, 2, 5, 6


def match_nest(
    loops: Sequence[Var],
    block: Block,
    intrinsic: Intrinsic,
    windows: Windows,
    axes: Loops | None = None,
    *,
    placed: bool = True,
) -> tuple[IntrinsicCall, Correspondence]:
    """Match the given inner loops of a block, or raise `Mismatch`.

    Unless `placed`, scopes and packed layouts are left unchecked, since caching and packing can
    still provide them.
    """
    moving = [loop for loop in loops if loop.extent > 1]
    best = None
    for values in match_values(block, intrinsic):
        for paired in [axes] if axes is not None else _pairings(moving, intrinsic):
            try:
                if missing := [loop for loop in moving if loop not in paired.values()]:
                    raise Mismatch("no axis of the intrinsic is left for it.", _LOOPS, missing[0])
                _check_extents(paired, intrinsic)
                operands = bind_operands(values, intrinsic, paired, windows, placed=placed)
                tails = _bind_tails(block, intrinsic, paired, operands)
            except Mismatch as mismatch:
                best = mismatch if best is None or mismatch.progress > best.progress else best
                continue
            reduced = block.reduction.axes if block.reduction else ()
            outer = tuple(var for var in reduced if var not in loops and var.extent > 1)
            return IntrinsicCall(intrinsic, paired, operands, values.scalars, tails, outer), values
    raise best or Mismatch(
        f"it has {_count(moving)} and the intrinsic has {_count(intrinsic.axes)}.", _LOOPS
    )


def _count(loops: Sequence[Var]) -> str:
    reducing = sum(loop.reduces for loop in loops)
    return f"{len(loops) - reducing} spatial and {reducing} reduction loops"


def _pairings(loops: Sequence[Var], intrinsic: Intrinsic) -> Iterator[Loops]:
    """Every way to give each loop an axis of its kind; those that keep the order come first."""

    def choices(reduces: bool) -> Iterator[dict[str, Var]]:
        mine = [loop for loop in loops if loop.reduces == reduces]
        axes = [axis.name for axis in intrinsic.axes if axis.reduces == reduces]
        ordered = list(itertools.combinations(axes, len(mine)))[::-1]
        shuffled = (p for p in itertools.permutations(axes, len(mine)) if p not in ordered)
        return (dict(zip(names, mine, strict=True)) for names in itertools.chain(ordered, shuffled))

    return (spatial | reducing for spatial in choices(False) for reducing in choices(True))


def _check_extents(loops: Loops, intrinsic: Intrinsic) -> None:
    for axis in intrinsic.axes:
        loop, flexible = loops.get(axis.name), axis.name in intrinsic.flexible
        extent = loop.extent if loop else 1
        if extent == axis.extent or (flexible and extent < axis.extent):
            continue
        if loop is None:
            reason = f"no loop stands for the intrinsic's axis '{axis.name}' of {axis.extent}."
            raise Mismatch(reason, _LOOPS)
        raise Mismatch(
            f"it has {extent} iterations and the intrinsic takes "
            f"{'at most ' * flexible}{axis.extent}. Split it by {axis.extent}"
            f"{' with pad=True' * (not flexible and extent % axis.extent > 0)}.",
            _EXTENTS,
            loop,
        )


def bind_operands(
    values: Correspondence, intrinsic: Intrinsic, loops: Loops, windows: Windows, *, placed: bool
) -> dict[str, BoundOperand]:
    operands: dict[str, BoundOperand] = {}
    for pair in values.pairs:
        tensor = pair.pattern.buffer
        operand = intrinsic.operand(tensor)
        if operand.packed and not placed:
            _check_packable(pair, loops)
            if operand.scope == SPARSE_SCOPE:
                _check_groups(pair, loops.get(intrinsic.axes[-1].name))
            continue
        if not isinstance(pair.found, Load):
            raise Mismatch(f"the intrinsic's '{tensor.name}' must be packed first.", _PLACEMENT)
        buffer = pair.found.buffer
        bound = bind_operand(pair, intrinsic, loops, windows.get(buffer))
        earlier = operands.setdefault(tensor.name, bound)
        if earlier.buffer is not buffer or earlier.offset != bound.offset:
            reason = f"the intrinsic reads one '{tensor.name}' and the nest reads several places."
            raise Mismatch(reason, _PLACEMENT)
        if operand.scope == IMMEDIATE:
            if buffer.data is None:
                raise Mismatch(f"'{buffer.name}' must be a constant.", _PLACEMENT)
        elif placed:
            _check_placement(tensor, bound, intrinsic)
    return operands


def _check_packable(pair: Pair, loops: Loops) -> None:
    if isinstance(pair.found, Load):
        used = pair.found.variables
        described = {axis.name for axis in pair.pattern.variables}
        for axis, loop in loops.items():
            if loop in used and axis not in described:
                name = pair.found.buffer.name
                raise Mismatch(f"it moves through '{name}' and the intrinsic's does not.", 3, loop)


def _check_groups(pair: Pair, loop: Var | None) -> None:
    assert isinstance(pair.found, Load)
    if not keeps_groups(pair.found, loop):
        reason = f"it does not step through '{pair.found.buffer.name}' in whole groups of {GROUP}."
        raise Mismatch(reason, _PLACEMENT, loop)


def _check_placement(tensor: Buffer, bound: BoundOperand, intrinsic: Intrinsic) -> None:
    operand, buffer = intrinsic.operand(tensor), bound.buffer
    if buffer.scope != operand.scope:
        step = "cache_write" if tensor is intrinsic.description else "cache_read"
        raise Mismatch(
            f"'{buffer.name}' is in scope '{buffer.scope}' and the intrinsic takes "
            f"'{operand.scope}'. Move it there with {step}.",
            _PLACEMENT,
        )
    moves = [bound.offset.constant, *(factor for _, factor in bound.offset.terms)]
    if any(move * buffer.item_bytes % operand.alignment_bytes for move in moves):
        raise Mismatch(
            f"'{buffer.name}' is read at element {bound.offset}, which is not always a multiple "
            f"of {operand.alignment_bytes} bytes.",
            _PLACEMENT,
        )


def _bind_tails(
    block: Block, intrinsic: Intrinsic, loops: Loops, operands: Mapping[str, BoundOperand]
) -> tuple[Tail, ...]:
    axis_of = {loop: axis for axis, loop in loops.items()}
    tails = []
    for guard in block.guards:
        outside, inside = guard.position.partition(axis_of)
        match inside.terms:
            case ():
                tails.append(Tail(None, 0, guard))
            case ((Var() as loop, step),) if step > 0:
                axis = axis_of[loop]
                if axis in intrinsic.flexible and not intrinsic.flexible[axis].tails:
                    raise Mismatch("the intrinsic takes no partial tile there.", _TAILS, loop)
                if outside.bounds[0] < 0 and _is_packed_along(axis, intrinsic, operands):
                    raise Mismatch("a packed tile cannot start part-way.", _TAILS, loop)
                tails.append(Tail(axis, step, guard._replace(position=outside)))
            case _:
                raise Mismatch(f"its tail, {guard}, spans several of its loops.", _TAILS)
    return tuple(tails)


def _is_packed_along(axis: str, intrinsic: Intrinsic, operands: Mapping[str, BoundOperand]) -> bool:
    packed = (t.name for t in intrinsic.tensors if intrinsic.operand(t).packed)
    return any(name in operands and operands[name].steps[axis] for name in packed)
