"""Lengthening a loop by growing the tensors that it runs over, so that a split leaves no tail."""

from dataclasses import dataclass, replace

from tilewright.compiler.loops import te
from tilewright.compiler.loops.evaluate import constant_value
from tilewright.compiler.loops.expr import (
    GLOBAL,
    Buffer,
    Call,
    Cast,
    Const,
    Expr,
    Gather,
    Guarded,
    IndexValue,
    Load,
    Reduce,
    reads,
    rewrite,
    variables,
    walk,
)
from tilewright.compiler.loops.functions import identity
from tilewright.compiler.loops.index import Guard, Var, as_index, needed
from tilewright.compiler.loops.kernel import Kernel, storage
from tilewright.compiler.loops.names import Names
from tilewright.compiler.loops.stmt import (
    Allocate,
    Block,
    LoopKind,
    Stmt,
    blocks,
    nest,
    perfect_nest,
)
from tilewright.compiler.schedule.steps.placement import compute_inline
from tilewright.compiler.schedule.tree import (
    ScheduleError,
    block_names,
    find_loop,
    loop_names,
    replace_stmt,
    writers_of,
)


@dataclass(frozen=True, eq=False)
class _Padded(Buffer):
    """Padding a second loop makes copies of these copies, which are then merged."""


def pad_loop(kernel: Kernel, var: Var, multiple: int) -> tuple[Kernel, Var]:
    """The kernel with the loop's extent rounded up, and the loop that takes its place. Extra terms
    of a reduction are its identity, and extra results are not copied out."""
    if var.extent % multiple == 0:
        return kernel, var
    refusal = f"cannot pad loop '{var}'"
    loop, around = find_loop(kernel, var)
    top = (*around, loop)[0]
    loops, block = perfect_nest(top)
    if block is None or any(s.call or s.kind != LoopKind.SERIAL for s in loops):
        raise ScheduleError(f"{refusal}: pad before any step but split, fuse and reorder")
    _check_paddable(kernel, block, var, refusal)
    longer = Var(var.name, -(-var.extent // multiple) * multiple, var.reduces)
    names, fresh_loops = block_names(kernel), loop_names(kernel)
    before: list[Stmt] = []
    after: list[Stmt] = []

    def grown(access: Load) -> tuple[Load, list[int]]:
        indices = tuple(index.substitute({var: longer}) for index in access.indices)
        sizes = list(access.buffer.shape)
        # Padding must start where the loop ends, or real elements would join a reduction.
        real = [
            var.extent if i.as_var() is longer else n for i, n in zip(indices, sizes, strict=True)
        ]
        for side, index in enumerate(indices):
            if longer in index.variables:
                sizes[side] = max(sizes[side], index.bounds[1] + 1)
        name = names.fresh(f"{access.buffer.name.split('_padded')[0]}_padded")
        padded = _Padded(name, tuple(sizes), access.buffer.dtype)
        before.append(Allocate.whole(padded))
        return Load(padded, indices), real

    moved: dict[Expr, Expr] = {}
    for read, fill in _fills(block, var, refusal).items():
        moved[read], real = grown(read)
        before.append(_copy(moved[read], read.buffer, real, fill, fresh_loops))

    def rule(node: Expr) -> Expr:
        if isinstance(node, Reduce):
            return replace(node, axes=tuple(longer if a is var else a for a in node.axes))
        return moved.get(node, node)

    padded = replace(block, value=rewrite(block.value, rule))
    if not var.reduces:
        stored, _ = grown(Load(block.buffer, block.indices))
        padded = replace(padded, buffer=stored.buffer, indices=stored.indices)
        axes = [Var(fresh_loops.fresh(f"d{d}"), n) for d, n in enumerate(block.buffer.shape)]
        at = tuple(map(as_index, axes))
        name = names.fresh(f"{block.name}_unpadded")
        after.append(nest(axes, Block(name, block.buffer, at, Load(stored.buffer, at))))
    main = nest([longer if s.var is var else s.var for s in loops], padded)
    return _merged(replace_stmt(kernel, top, *before, main, *after), longer), longer


def _check_paddable(kernel: Kernel, block: Block, var: Var, refusal: str) -> None:
    whole = as_index(var)
    written = [
        (i, n) for i, n in zip(block.indices, block.buffer.shape, strict=True) if var in i.variables
    ]
    guards = [*block.guards]
    for node in walk(block.value):
        guards += node.guards if isinstance(node, Guarded) else ()
        if isinstance(node, Gather | IndexValue) and var in variables(node):
            raise ScheduleError(f"{refusal}: '{block.name}' computes with it, or indexes by data")
    if var.extent == 1 or any(var in guard.position.variables for guard in guards):
        raise ScheduleError(f"{refusal}: it has one iteration, a tail or a padded read")
    if not var.reduces and written != [(whole, var.extent)]:
        raise ScheduleError(f"{refusal}: it is not a whole dimension of '{block.name}'")
    if len(writers_of(kernel, block.buffer)) > 1:
        raise ScheduleError(f"{refusal}: several blocks compute '{block.buffer.name}'")
    windows = storage(kernel)
    for access in (*reads(block.value), Load(block.buffer, block.indices)):
        buffer = access.buffer
        if var not in variables(access):
            continue
        if buffer.scope != GLOBAL or windows[buffer].extents != buffer.shape:
            raise ScheduleError(f"{refusal}: pad before caching '{buffer.name}'")
        assert isinstance(access, Load)
        for index in (index for index in access.indices if var in index.variables):
            is_linear = var not in (index - whole * index.coefficient(var)).variables
            if index != whole and (var.reduces or not is_linear or index.coefficient(var) < 0):
                raise ScheduleError(f"{refusal}: it reads '{buffer.name}' at {index}")


def _fills(block: Block, var: Var, refusal: str) -> dict[Load, Expr]:
    """What to pad each operand with: its zero point if it has one, or else the identity."""
    moving = [r for r in reads(block.value) if isinstance(r, Load) and var in variables(r)]
    fold = block.reduction
    if not var.reduces or fold is None:
        return {read: te.const(0, read.dtype) for read in moving}
    fills = {read: te.const(identity(fold.reducer, read.dtype), read.dtype) for read in moving}
    for node in walk(fold.term):
        match node:
            case Call("subtract", (Cast(Load() as read) | (Load() as read), Const(zero))):
                stored = constant_value(Cast(te.const(zero, node.dtype), read.dtype))
                if read in fills and stored == zero:
                    fills[read] = te.const(zero, read.dtype)
    term = rewrite(
        fold.term, lambda node: fills.get(node, node) if isinstance(node, Load) else node
    )
    if constant_value(term) != identity(fold.reducer, fold.dtype):
        raise ScheduleError(
            f"{refusal}: no padding of its operands leaves the reduction of '{block.name}' as it is"
        )
    return fills


def _copy(target: Expr, source: Buffer, real: list[int], fill: Expr, names: Names) -> Stmt:
    assert isinstance(target, Load)
    axes = [Var(names.fresh(f"d{d}"), size) for d, size in enumerate(target.buffer.shape)]
    at = tuple(map(as_index, axes))
    guards = needed(map(Guard, at, real))
    value = Guarded(guards, Load(source, at), fill, source.dtype) if guards else Load(source, at)
    return nest(axes, Block(target.buffer.name, target.buffer, at, value))


def _merged(kernel: Kernel, kept: Var) -> Kernel:
    """The nest that was just padded stays, even if it is a copy: its loop goes to the caller."""
    for stmt in kernel.body:
        loops, copy = perfect_nest(stmt)
        if copy and _only_feeds_a_copy(kernel, copy) and all(s.var is not kept for s in loops):
            try:
                return _merged(compute_inline(kernel, copy), kept)
            except ScheduleError:
                continue  # It has been scheduled since, so it stays.
    return kernel


def _only_feeds_a_copy(kernel: Kernel, block: Block) -> bool:
    readers = [other for other in blocks(kernel.body) if block.buffer in other.inputs]
    is_copy = [isinstance(b.buffer, _Padded) and b.name == b.buffer.name for b in readers]
    was_copied_out = "_unpadded" in block.name
    return isinstance(block.buffer, _Padded) and (was_copied_out or is_copy == [True])
