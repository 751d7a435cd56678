"""Steps that move work into or out of a reduction, so that what is left can match an intrinsic:
cache_operand, split_epilogue and reverse_compute_inline."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.compiler.loops.expr import (
    Buffer,
    Expr,
    Guarded,
    IndexValue,
    Load,
    Reduce,
    guarded,
    reads,
    rewrite,
    substitute,
    walk,
)
from tilewright.compiler.loops.index import Guard, Index, Var, as_index
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.ranges import Ranges
from tilewright.compiler.loops.stmt import Allocate, Block, blocks, nest
from tilewright.compiler.schedule.steps.placement import (
    insert_after,
    insert_before,
    untouched_axes,
    without,
)
from tilewright.compiler.schedule.tree import (
    ScheduleError,
    block_names,
    blocks_beside,
    divide_loops,
    loop_names,
    loops_around,
    own_loops,
    replace_stmt,
)


def cache_operand(
    kernel: Kernel, block: Block, source: Buffer, dtype: str | None, order: Sequence[int] | None
) -> tuple[Kernel, str]:
    refusal = f"cannot cache what '{block.name}' makes of '{source.name}'"
    operand, load = _operand(block, source, refusal)
    if any(other.buffer is source for other in blocks_beside(kernel, block, 0)):
        raise ScheduleError(f"{refusal}: it is computed inside the same loops")
    dtype = dtype or operand.dtype
    operand.astype(str(dtype))  # refuses an unknown dtype
    if dtype != operand.dtype and (
        "float" in dtype + operand.dtype or not Ranges(kernel)[operand].fits(dtype)
    ):
        raise ScheduleError(f"{refusal}: its values may not fit {dtype}")
    order = range(len(source.shape)) if order is None else order
    if not isinstance(order, Sequence) or sorted(map(str, order)) != sorted(
        map(str, range(len(source.shape)))
    ):
        raise ScheduleError(f"{refusal}: {order} is not an order of its dimensions")

    padded = [g.position.terms for n in walk(operand) if isinstance(n, Guarded) for g in n.guards]
    names = loop_names(kernel)
    axes, lows = [], []
    for dimension, (index, size) in enumerate(zip(load.indices, source.shape, strict=True)):
        low, high = index.bounds
        if index.terms not in padded:
            low, high = max(low, 0), min(high, size - 1)
        axes.append(Var(names.fresh(f"d{dimension}"), high - low + 1))
        lows.append(low)
    moved = [axis + low for axis, low in zip(axes, lows, strict=True)]

    def over_the_copy(node: Expr) -> Expr:
        if isinstance(node, Guarded):
            guards = [
                Guard(new + (guard.position - old), guard.limit)
                for guard in node.guards
                for old, new in zip(load.indices, moved, strict=True)
                if guard.position.terms == old.terms
            ]
            return guarded(guards, node.value, node.otherwise)
        return Load(source, tuple(moved)) if node is load else node

    name = block_names(kernel).fresh(f"{source.name}_operand")
    loops = [axes[dimension] for dimension in order]
    cache = Buffer(name, tuple(loop.extent for loop in loops), dtype)
    value = rewrite(operand, over_the_copy).astype(dtype)
    fill = nest(
        loops or [Var(names.fresh("i"), 1)], Block(name, cache, tuple(map(as_index, loops)), value)
    )
    cached = Load(cache, tuple(load.indices[d] - lows[d] for d in order)).astype(operand.dtype)
    kernel = insert_before(kernel, None, block, Allocate.whole(cache), fill)
    value = rewrite(block.value, lambda node: cached if node is operand else node)
    return replace_stmt(kernel, block, replace(block, value=value)), name


def _operand(block: Block, source: Buffer, refusal: str) -> tuple[Expr, Load]:
    """The largest expression that depends on one element of the source and nothing else."""
    for node in walk(block.reduction.term if block.reduction else block.value):
        match reads(node):
            case [Load() as load] if load.buffer is source:
                followed = {index.terms for index in load.indices}
                if not any(
                    isinstance(part, IndexValue | Reduce)
                    or (
                        isinstance(part, Guarded)
                        and any(guard.position.terms not in followed for guard in part.guards)
                    )
                    for part in walk(node)
                ):
                    if node is load and _is_guarded(load, block):
                        break
                    return node, load
    raise ScheduleError(f"{refusal}: no term depends on just one of its elements")


def _is_guarded(load: Load, block: Block) -> bool:
    """Whether the load may leave its buffer, relying on a condition around it."""
    conditions = (node for node in walk(block.value) if isinstance(node, Guarded))
    return any(load in reads(condition) for condition in conditions)


def split_epilogue(kernel: Kernel, block: Block, var: Var | None) -> tuple[Kernel, str]:
    refusal = f"cannot split off the epilogue of '{block.name}'"
    fold = block.reduction
    if fold is None:
        raise ScheduleError(f"{refusal}: it is not a reduction")
    if block.resumes:
        raise ScheduleError(f"{refusal}: it is decomposed, so it has none")
    outer, inner = divide_loops(kernel, block, var)
    around = [*outer, *inner]
    if unfinished := [axis for axis in fold.axes if axis not in inner and axis.extent > 1]:
        raise ScheduleError(f"{refusal}: its sums are unfinished until loop '{unfinished[0]}' ends")
    if len(inner) > len(own_loops(kernel, block)):
        raise ScheduleError(f"{refusal}: loop '{inner[0]}' holds other blocks too")

    spatial = [loop for loop in around if loop not in fold.axes]
    name = block_names(kernel).fresh(f"{block.name}_epilogue")
    total = Buffer(f"{block.name}_total", tuple(loop.extent for loop in spatial), fold.dtype)
    at = tuple(map(as_index, spatial))
    origin = tuple(Index() if loop in inner else as_index(loop) for loop in spatial)
    window = Allocate(total, origin, tuple(loop.extent if loop in inner else 1 for loop in spatial))
    names = loop_names(kernel)
    copies = {loop: Var(names.fresh(loop.name), loop.extent) for loop in spatial if loop in inner}
    epilogue = Block(
        name,
        block.buffer,
        block.indices,
        rewrite(block.value, lambda node: Load(total, at) if node is fold else node),
        tuple(guard for guard in block.guards if guard.position.variables.isdisjoint(fold.axes)),
    ).substitute(copies)
    kernel = insert_before(kernel, var, block, window)
    loops = copies.values() or [Var(names.fresh("i"), 1)]
    kernel = insert_after(kernel, var, block, nest(loops, epilogue))
    return replace_stmt(kernel, block, replace(block, buffer=total, indices=at, value=fold)), name


def reverse_compute_inline(kernel: Kernel, block: Block, source: Buffer) -> Kernel:
    refusal = f"cannot inline '{block.name}' into '{source.name}'"
    writers = [other for other in blocks(kernel.body) if other.buffer is source]
    if len(writers) != 1:
        raise ScheduleError(f"{refusal}: it is not computed by one block of this kernel")
    if block.reduction:
        raise ScheduleError(f"{refusal}: it is a reduction")
    if others := [b for b in blocks(kernel.body) if source in b.inputs and b is not block]:
        raise ScheduleError(f"{refusal}: '{others[0].name}' reads it too")
    producer, loops = writers[0], own_loops(kernel, block)
    producer_axes = untouched_axes(kernel, producer, refusal)
    accesses = {read.indices for read in reads(block.value) if read.buffer is source}
    paired = [
        (index.as_var() if isinstance(index, Index) else None, axis)
        for index, axis in zip(next(iter(accesses)), producer_axes, strict=True)
        if axis.extent > 1
    ]
    mapping = {var: axis for var, axis in paired if var and var.extent == axis.extent}
    if (
        len(accesses) > 1
        or block.guards
        or not all(isinstance(r, Load) for r in reads(block.value) if r.buffer is source)
        or len(mapping) != len(paired)
        or len(loops) != len(loops_around(kernel, block))
        or {loop.var for loop in loops if loop.var.extent > 1} != mapping.keys()
    ):
        raise ScheduleError(f"{refusal}: their elements do not pair up one to one")

    def expand(node: Expr) -> Expr:
        return producer.value if isinstance(node, Load) and node.buffer is source else node

    indices = tuple(index.substitute(mapping) for index in block.indices)
    value = rewrite(substitute(block.value, mapping), expand)
    merged = Block(producer.name, block.buffer, indices, value)
    merged_nest = nest([loop.var for loop in own_loops(kernel, producer)], merged)
    return replace_stmt(without(kernel, producer), loops[0], merged_nest)
