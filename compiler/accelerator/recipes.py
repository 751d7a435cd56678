"""The accelerator's schedules, written with the same primitives that users have."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tilewright.accel.memories import Memory
from tilewright.compiler.accelerator.intrinsics import Accelerator
from tilewright.compiler.accelerator.tiling.bands import row_axis
from tilewright.compiler.accelerator.tiling.options import Option, Stream, streams_of
from tilewright.compiler.accelerator.tiling.tiles import loop_order
from tilewright.compiler.accelerator.tiling.tilings import Bands, Tiles
from tilewright.compiler.loops.expr import GLOBAL
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.fits import Fit, find_fits, split_groups


class _PendingCall(NamedTuple):
    """A loop to tensorize once every cache is in place."""

    loop: Var
    intrinsic: Intrinsic
    axes: Mapping[str, Var] | None = None


def schedule_tiles(
    option: Option, tiles: Tiles, resident: Collection[str], accelerator: Accelerator
) -> Schedule:
    """Tile one block, and refill each operand in the innermost loop that changes it."""
    fit, sizes = option.fit, tiles.sizes
    s = fit.schedule.copy()
    over_tiles = {loop: loop for loop in fit.outer}
    axes: dict[str, Var] = {}
    for axis, loop in fit.axes.items():
        if sizes[axis] < loop.extent:
            over_tiles[loop], axes[axis] = s.split(loop, sizes[axis])
        else:
            axes[axis] = loop
    inner = [axes[axis.name] for axis in fit.intrinsic.axes if axis.name in axes]
    if not inner:  # A call of one element still needs a loop to stand for it.
        over_tiles[fit.outer[-1]], *inner = s.split(fit.outer[-1], 1)
    order = [loop for loop in loop_order(option, tiles.weights_outermost) if loop in over_tiles]
    s.reorder(*(over_tiles[loop] for loop in order), *inner)

    refilled_at = {}
    for stream in option.streams:
        changing = [over_tiles[v] for v in order if v in stream.loops and over_tiles[v].extent > 1]
        refilled_at[stream] = changing[-1] if changing else None
    for name in resident:
        s.set_scope(name, Memory.ACTIVATION)
    call = _PendingCall(inner[0], fit.intrinsic, axes)
    for pending in _cache_operands(s, fit, call, refilled_at, accelerator):
        s.tensorize(*pending)
    return s


def schedule_bands(
    kernel: Kernel,
    bands: Bands,
    intrinsics: Sequence[Intrinsic],
    resident: Collection[str],
    accelerator: Accelerator,
) -> Schedule:
    """Compute a kernel's blocks band by band, each with its intrinsic."""
    s = Schedule(kernel)
    *producers, last = blocks = s.blocks()
    band, _ = s.split(s.loops(last)[row_axis(kernel.outputs[0].shape)], bands.rows)
    for block in reversed(producers):
        s.compute_at(block, band)
    for name in (*resident, *(s.block(block).buffer.name for block in producers)):
        s.set_scope(name, Memory.ACTIVATION)

    calls: list[_PendingCall] = []
    for block, intrinsic, fuses_loops in zip(blocks, intrinsics, bands.fuses_loops, strict=True):
        split_groups(s, block)
        fits = find_fits(s, block, intrinsic)
        fit = next((fit for fit in fits if bool(fit.fused) == fuses_loops), fits[0])
        s = fit.schedule
        refilled_at = {
            stream: band if _moves_with(stream, band, s, block) else None
            for stream in streams_of(fit)
        }
        call = _PendingCall(s.own_loops(block)[0], intrinsic, fit.axes)
        calls += _cache_operands(s, fit, call, refilled_at, accelerator)
    for pending in calls:
        s.tensorize(*pending)
    return s


def _moves_with(stream: Stream, band: Var, s: Schedule, block: str) -> bool:
    around = s.loops(block)
    return not stream.is_packed and not stream.loops.isdisjoint(around[: around.index(band) + 1])


def _cache_operands(
    s: Schedule,
    fit: Fit,
    call: _PendingCall,
    refilled_at: Mapping[Stream, Var | None],
    accelerator: Accelerator,
) -> list[_PendingCall]:
    """Pack and cache a block's operands, double-buffered if they are refilled. Returns its call,
    and those that copy."""
    packed = s.pack(*call) if any(stream.is_packed for stream in refilled_at) else {}
    calls = [call]
    # Caches land in this order, and weights are the ones that can be prefetched.
    for stream in sorted(refilled_at, key=lambda stream: not stream.is_packed):
        block, at = s.block(fit.block), refilled_at[stream]
        name = packed.get(stream.name) or stream.buffer.name
        present = (block.buffer,) if stream.is_result else block.inputs
        if not any(buffer.name == name and buffer.scope == GLOBAL for buffer in present):
            continue
        slots = 1 if at is None else 2
        if stream.is_result:
            copy = s.cache_write(fit.block, stream.scope, at, slots)
        else:
            copy = s.cache_read(fit.block, name, stream.scope, at, slots)
        intrinsic = accelerator.copy_intrinsic(*stream.route, stream.pattern.dtype)
        assert intrinsic is not None
        # One axis stays spare, for a box whose innermost side is not contiguous.
        absorbed = s.own_loops(copy)[-max(len(intrinsic.axes) - 1, 1) :]
        calls.append(_PendingCall(absorbed[0], intrinsic))
    return calls
