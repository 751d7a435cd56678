"""Steps that hand loops to an intrinsic: pack and tensorize."""

from dataclasses import replace

from tilewright.compiler.loops.expr import Buffer, Expr, Load, rewrite, variables
from tilewright.compiler.loops.index import Guard, Var, as_index, linear, needed
from tilewright.compiler.loops.intrinsic import Intrinsic, IntrinsicCall, Mismatch
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import (
    Allocate,
    Block,
    For,
    LoopKind,
    Stmt,
    nest,
    perfect_nest,
    statements,
)
from tilewright.compiler.schedule.regions import PackedBuffer
from tilewright.compiler.schedule.steps.placement import insert_before
from tilewright.compiler.schedule.tree import (
    ScheduleError,
    block_names,
    blocks_beside,
    find_loop,
    loop_names,
    loops_around,
    replace_stmt,
)
from tilewright.compiler.tensorize.addresses import described_indices, packed_layout
from tilewright.compiler.tensorize.match import Loops, match_nest
from tilewright.compiler.tensorize.values import Correspondence


def tensorize(kernel: Kernel, var: Var, intrinsic: Intrinsic, axes: Loops | None) -> Kernel:
    loop, _, call, _ = _match(kernel, var, intrinsic, axes, placed=True)
    return replace_stmt(kernel, loop, For(loop.var, loop.body, call=call))


def operands(
    kernel: Kernel, var: Var, intrinsic: Intrinsic, axes: Loops | None
) -> dict[str, Buffer]:
    pairs = _match(kernel, var, intrinsic, axes, placed=False)[3].pairs
    return {p.pattern.buffer.name: p.found.buffer for p in pairs if isinstance(p.found, Load)}


def rematch(kernel: Kernel) -> Kernel:
    """Match tensorized loops again, after a step that may have moved their operands."""
    for stmt, _ in statements(kernel.body):
        if isinstance(stmt, For) and stmt.call:
            kernel = tensorize(kernel, stmt.var, stmt.call.intrinsic, stmt.call.loops)
    return kernel


def pack(
    kernel: Kernel, var: Var, intrinsic: Intrinsic, axes: Loops | None
) -> tuple[Kernel, dict[str, str]]:
    """Give each packed operand a buffer that holds, for every call, its data in the right layout.

    New nests ahead of the block fill the buffers; those that read only constants run at compile
    time.
    """
    _, block, call, values = _match(kernel, var, intrinsic, axes, placed=False)
    around = [loop.var for loop in loops_around(kernel, block)]
    outside = around[: around.index(var)]
    names, fresh_loops = block_names(kernel), loop_names(kernel)
    windows = _windows(kernel)
    prologue: list[Stmt] = []
    packed_loads: dict[Expr, Expr] = {}
    buffers = {}
    for tensor in intrinsic.tensors[:-1]:
        if not intrinsic.operand(tensor).packed:
            continue
        pairs = [pair for pair in values.pairs if pair.pattern.buffer is tensor]
        used = frozenset().union(*(variables(pair.found) for pair in pairs))
        tiles = [loop for loop in outside if loop in used]
        strides, size = packed_layout(pairs[0].pattern, intrinsic, call.extents)
        name = names.fresh(f"{tensor.name}_packed")
        packed = PackedBuffer(name, (*(loop.extent for loop in tiles), size), tensor.dtype)
        buffers[tensor.name] = name
        prologue.append(Allocate.whole(packed))
        for pair in pairs:
            position = linear(
                zip(described_indices(pair.pattern, intrinsic, call.loops), strides, strict=True)
            )
            indices = (*map(as_index, tiles), position)
            packed_loads[pair.found] = Load(packed, indices)
            guards: tuple[Guard, ...] = ()
            if isinstance(pair.found, Load):
                source = pair.found.buffer
                if any(other.buffer is source for other in blocks_beside(kernel, block, 0)):
                    raise ScheduleError(f"cannot pack '{source.name}': the same loops compute it")
                is_whole = source not in windows or windows[source].extents == source.shape
                if not is_whole or source.scope != packed.scope:
                    raise ScheduleError(f"cannot pack '{source.name}': pack before caching it")
                guards = needed(map(Guard, pair.found.indices, source.shape))
            filled = position.variables.union(tiles)
            loops = [loop for loop in around if loop in filled]
            copies = {loop: Var(fresh_loops.fresh(loop.name), loop.extent) for loop in loops}
            fill_name = name if pair is pairs[0] else names.fresh(name)
            fill = Block(fill_name, packed, indices, pair.found.astype(tensor.dtype), guards)
            fill = fill.substitute(copies)
            prologue.append(nest(copies.values() or [Var(fresh_loops.fresh("i"), 1)], fill))
    value = _with_packed_loads(block.value, packed_loads)
    kernel = insert_before(kernel, None, block, *prologue)
    return replace_stmt(kernel, block, replace(block, value=value)), buffers


def _with_packed_loads(value: Expr, packed_loads: dict[Expr, Expr]) -> Expr:
    return rewrite(
        value, lambda node: packed_loads[node].astype(node.dtype) if node in packed_loads else node
    )


def _match(
    kernel: Kernel, var: Var, intrinsic: Intrinsic, axes: Loops | None, *, placed: bool
) -> tuple[For, Block, IntrinsicCall, Correspondence]:
    if not isinstance(intrinsic, Intrinsic):
        raise ScheduleError(f"expected an Intrinsic and got a {type(intrinsic).__name__}")
    loop, around = find_loop(kernel, var)
    loops, block = perfect_nest(loop)
    try:
        if block is None:
            raise Mismatch("it holds more than one block.", 0)
        if any(outer.call for outer in (*around, *loops[1:])):
            raise Mismatch("it is already part of another intrinsic.", 0)
        if annotated := [inner for inner in loops if inner.kind != LoopKind.SERIAL]:
            raise Mismatch(f"it is already {annotated[0].kind}.", 0, annotated[0].var)
        inner = [inner.var for inner in loops]
        _check_axes(axes or {}, inner, intrinsic)
        call, values = match_nest(inner, block, intrinsic, _windows(kernel), axes, placed=placed)
    except Mismatch as mismatch:
        raise ScheduleError(
            f"cannot tensorize loop '{mismatch.loop or var}' with {intrinsic.name}: {mismatch}"
        ) from None
    return loop, block, call, values


def _windows(kernel: Kernel) -> dict[Buffer, Allocate]:
    return {s.buffer: s for s, _ in statements(kernel.body) if isinstance(s, Allocate)}


def _check_axes(axes: Loops, inner: list[Var], intrinsic: Intrinsic) -> None:
    declared = {axis.name: axis for axis in intrinsic.axes}
    for name, loop in axes.items():
        if name not in declared:
            raise Mismatch(f"the intrinsic has no axis '{name}'; it has {', '.join(declared)}.", 0)
        if loop not in inner and loop.extent > 1:
            raise Mismatch(f"it stands for '{name}' and is outside the nest.", 0, loop)
        if loop.reduces != declared[name].reduces and loop.extent > 1:
            raise Mismatch(f"only one of it and the axis '{name}' is a reduction.", 0, loop)
    if len(set(axes.values())) < len(axes):
        raise Mismatch("one loop is given for two axes.", 0)
