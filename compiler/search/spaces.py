"""A space is a function that schedules a kernel, with some of its steps sampled."""

import contextlib
from collections.abc import Callable, Sequence

from tilewright.compiler.host.schedules import schedule_the_rest
from tilewright.compiler.host.schedules.products import schedule_product
from tilewright.compiler.host.schedules.vectors import schedule_loops, share_out
from tilewright.compiler.loops.expr import Load, reads
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.accesses import moving_loops, position, step
from tilewright.compiler.schedule.inlining import inline_stages
from tilewright.compiler.schedule.tree import ScheduleError

Space = Callable[[Schedule], object]

_MOST_LANES = 64
_MOST_UNROLLED_ROWS = 12
_MOST_UNROLLED_TERMS = 9


def generic_space(s: Schedule, threads: int = 1) -> None:
    """For any kernel on the host: tiles for the registers and the cache, their order, packed
    operands, and where each producer is computed."""
    inline_stages(s)
    for name in reversed(s.blocks()):
        if at := s.sample_compute_location(name):
            s.compute_at(name, at)
            schedule_loops(s, name, threads=1)
        else:
            _tile(s, name, threads)


def layer_space(s: Schedule, intrinsics: Sequence[Intrinsic], threads: int) -> None:
    """For a model's layer. Plain loops seldom beat a micro-kernel, so where one fits, the
    automatic schedule's own choices are drawn instead."""
    inline_stages(s)
    has_product = False
    for name in s.blocks():
        if product := schedule_product(s, name, intrinsics, threads, sample=True):
            s.kernel, s.trace, has_product = product.kernel, product.trace, True
    if has_product:
        schedule_the_rest(s, threads)
    else:
        generic_space(s, threads)


def _tile(s: Schedule, name: str, threads: int) -> None:
    spatial, reducing = moving_loops(s, name)
    if not spatial:
        return
    lanes = spatial.pop()
    if reducing:
        _transpose_operands(s, name, lanes)
    panels, lanes = s.split(lanes, s.sample_tile_size(lanes, _MOST_LANES))
    rows: list[Var] = []
    band: list[Var] = []
    if spatial and reducing:
        tiles, row = s.split(spatial[-1], s.sample_tile_size(spatial[-1], _MOST_UNROLLED_ROWS))
        spatial[-1], tile = s.split(tiles, s.sample_tile_size(tiles))
        rows, band = [row], [tile]
    outer = [*spatial, panels]
    if spatial and s.sample_choice(["rows outermost", "panels outermost"]) == "panels outermost":
        outer = [panels, *spatial]
    chunks: list[Var] = []
    if band and s.sample_choice(["whole sums", "split sums"]) == "split sums":
        chunk, reducing[0] = s.split(reducing[0], s.sample_tile_size(reducing[0]))
        chunks = [chunk]
    s.reorder(*outer, *chunks, *band, *reducing, *rows, lanes)
    if reducing:
        _pack_operands(s, name, lanes, panels)
    for loop in rows:
        s.unroll(loop)
    is_short = reducing and reducing[-1].extent <= _MOST_UNROLLED_TERMS
    if is_short and s.sample_choice(["rolled", "unrolled"]) == "unrolled":
        s.unroll(reducing[-1])
    s.vectorize(lanes)
    if threads > 1 and s.sample_choice(["serial", "parallel"]) == "parallel":
        share_out(s, outer, threads)


def _operands(s: Schedule, name: str) -> list[Load]:
    fold = s.block(name).reduction
    loads = reads(fold.term) if fold else ()
    return list({load.buffer: load for load in loads if isinstance(load, Load)}.values())


def _transpose_operands(s: Schedule, name: str, lanes: Var) -> None:
    """Offer to copy an operand that the lanes stride through, so that they lie side by side."""
    for load in _operands(s, name):
        is_strided = step(position(load), lanes) not in (0, 1)
        if is_strided and s.sample_choice(["strided", "transposed"]) == "transposed":
            order = sorted(
                range(len(load.indices)), key=lambda d: lanes in load.indices[d].variables
            )
            with contextlib.suppress(ScheduleError):
                s.cache_operand(name, load.buffer, order=order)


def _pack_operands(s: Schedule, name: str, lanes: Var, panels: Var) -> None:
    """Offer to copy what one panel reads into a buffer of its own, which the cache can hold."""
    for load in _operands(s, name):
        if step(position(load), lanes) == 1 and s.sample_choice(["in place", "packed"]) == "packed":
            with contextlib.suppress(ScheduleError):
                copy = s.cache_read(name, load.buffer, "local", at=panels)
                s.vectorize(s.own_loops(copy)[-1])
