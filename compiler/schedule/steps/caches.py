"""Steps that choose where a tensor is stored: cache_read and cache_write."""

from dataclasses import replace

from tilewright.compiler.loops.expr import Buffer, Load
from tilewright.compiler.loops.index import Guard, Index, Var, as_index, needed
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, Block, nest
from tilewright.compiler.schedule.regions import read_window, written_box
from tilewright.compiler.schedule.steps.placement import insert_after, insert_before, over_window
from tilewright.compiler.schedule.tree import (
    ScheduleError,
    block_names,
    blocks_beside,
    check_visible,
    divide_loops,
    loop_names,
    redirect_reads,
    replace_stmt,
    writers_of,
)


def cache_read(
    kernel: Kernel, block: Block, source: Buffer, scope: str, var: Var | None, slots: int
) -> tuple[Kernel, str]:
    refusal = f"cannot cache '{source.name}' there"
    outer, inner = divide_loops(kernel, block, var)
    held = check_visible(kernel, source, outer, refusal)
    if any(other.buffer is source for other in blocks_beside(kernel, block, len(outer))):
        raise ScheduleError(f"{refusal}: it is still being computed, inside loop '{inner[0]}'")
    cache = _cache_of(kernel, source, scope)
    window = replace(read_window(source, [block], set(inner)), buffer=cache, slots=slots)
    loops, copy = _copy(kernel, cache.name, cache, source, window)
    if held.extents != source.shape or any(start != Index() for start in held.origin):
        # A box that is rounded up for a tail can reach past the part of the source that is held.
        offsets = (index - start for index, start in zip(copy.indices, held.origin, strict=True))
        copy = replace(copy, guards=needed((*copy.guards, *map(Guard, offsets, held.extents))))
    kernel = insert_before(kernel, var, block, window, nest(loops, copy))
    return replace_stmt(kernel, block, redirect_reads(block, source, cache)), copy.name


def cache_write(
    kernel: Kernel, block: Block, scope: str, var: Var | None, slots: int
) -> tuple[Kernel, str]:
    refusal = f"cannot cache the result of '{block.name}'" + (f" at loop '{var}'" if var else "")
    outer, inner = divide_loops(kernel, block, var)
    check_visible(kernel, block.buffer, outer, refusal)
    if any(writer.resumes for writer in writers_of(kernel, block.buffer)):
        raise ScheduleError(f"{refusal}: cache it before decompose_reduction")
    for reader in blocks_beside(kernel, block, len(outer)):
        if block.buffer in reader.inputs:
            raise ScheduleError(f"{refusal}: '{reader.name}' reads it inside loop '{inner[0]}'")
    box = written_box(block, set(inner), refusal)
    cache = _cache_of(kernel, block.buffer, scope)
    window = Allocate(cache, box.origin, box.extents, slots)
    loops, copy = _copy(kernel, cache.name, block.buffer, cache, window)
    copy = replace(copy, guards=needed((*copy.guards, *box.guards_over(loops))))
    kernel = insert_before(kernel, var, block, window)
    kernel = insert_after(kernel, var, block, nest(loops, copy))
    return replace_stmt(kernel, block, replace(block, buffer=cache)), copy.name


def _cache_of(kernel: Kernel, buffer: Buffer, scope: str) -> Buffer:
    name = block_names(kernel).fresh(f"{buffer.name}_{scope}")
    return Buffer(name, buffer.shape, buffer.dtype, scope)


def _copy(
    kernel: Kernel, name: str, target: Buffer, source: Buffer, window: Allocate
) -> tuple[list[Var], Block]:
    axes = [Var(f"d{dimension}", size) for dimension, size in enumerate(source.shape)]
    indices: tuple[Index, ...] = tuple(map(as_index, axes))
    return over_window(
        Block(name, target, indices, Load(source, indices)), axes, window, loop_names(kernel)
    )
