"""The schedule of matrix products and convolutions, around a micro-kernel.

A micro-kernel here is an intrinsic with axes (rows, columns, run, depth), the last two reduced,
whose second operand is packed. It keeps a tile of the output in registers.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tilewright.compiler.host.schedules.vectors import share_out
from tilewright.compiler.loops.expr import Call, Cast, Load, Reduce, reads
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.stmt import Block
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.accesses import (
    even_tile,
    fuse_run,
    iterations,
    moving_loops,
    position,
)
from tilewright.compiler.schedule.fits import split_groups
from tilewright.compiler.schedule.tree import ScheduleError

_MIN_COLUMNS = 4
_PANEL_BYTES = 256 << 10
"""How much of the packed operand is reused from the level 2 cache."""
_ROWS_PER_EPILOGUE = 48
_ROWS_PER_SPLIT_SUM = 256
_MACS_WORTH_THREADS = 500_000

_Option = TypeVar("_Option")


class _Tiles(NamedTuple):
    intrinsic: Intrinsic
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.intrinsic.name} {self.rows}x{self.columns}"


def schedule_product(
    original: Schedule,
    name: str,
    intrinsics: Sequence[Intrinsic],
    threads: int,
    sample: bool = False,
) -> Schedule | None:
    """A copy of the schedule with the block tensorized, if some intrinsic takes it. With
    `sample`, what is otherwise chosen by rule is drawn, for tuning."""
    block = original.block(name)
    fitting = [i for i in intrinsics if _is_micro_kernel(i) and _could_take(i, block)]
    for dtype in dict.fromkeys(intrinsic.tensors[0].dtype for intrinsic in fitting):
        schedule = original.copy()
        try:
            family = [intrinsic for intrinsic in fitting if intrinsic.tensors[0].dtype == dtype]
            _tensorize(schedule, name, family, threads, sample)
        except ScheduleError:
            continue
        return schedule
    return None


def _is_micro_kernel(intrinsic: Intrinsic) -> bool:
    return (
        [axis.reduces for axis in intrinsic.axes] == [False, False, True, True]
        and [intrinsic.operand(t).packed for t in intrinsic.tensors] == [False, True, False]
        and len(intrinsic.flexible) == len(intrinsic.axes)
    )


def _could_take(intrinsic: Intrinsic, block: Block) -> bool:
    match block.reduction:
        case Reduce("add", Call("multiply", factors), _, intrinsic.description.dtype):
            return all([type(read) for read in reads(factor)] == [Load] for factor in factors)
    return False


def _tensorize(
    schedule: Schedule, name: str, family: Sequence[Intrinsic], threads: int, sample: bool
) -> None:
    def choose(*options: _Option) -> _Option:
        return schedule.sample_choice(options) if sample else options[0]

    if _is_depthwise(schedule, name):
        raise ScheduleError("each column has inputs of its own")
    split_groups(schedule, name)
    spatial, reducing = moving_loops(schedule, name)
    if not spatial or not reducing or spatial[-1].extent < _MIN_COLUMNS:
        raise ScheduleError("it has too few columns")
    macs, columns = iterations([*spatial, *reducing]), spatial.pop()
    staged = _stage_operands(schedule, name, columns, family[0].tensors[0].dtype)

    left, right = _operands(schedule.block(name), columns)
    batch = [loop for loop in spatial if loop in position(right).variables]
    row_loops = [loop for loop in spatial if loop not in batch]
    if batch:
        schedule.reorder(*batch, *row_loops)
    output = Load(schedule.block(name).buffer, schedule.block(name).indices)
    row_loops = fuse_run(schedule, row_loops, [position(left), position(output)])
    reducing = fuse_run(schedule, reducing, [position(left)])

    tiles = choose(*_ranked_tiles(family, row_loops[-1].extent if row_loops else 1, columns.extent))
    panels, tile_columns = schedule.split(columns, tiles.columns)
    tile_rows = []
    if row_loops:
        row_loops[-1], inner = schedule.split(row_loops[-1], tiles.rows)
        tile_rows = [inner]
    term_bytes = tiles.columns * tiles.intrinsic.tensors[1].item_bytes
    packed_bytes = panels.extent * iterations(reducing) * term_bytes
    panel_bytes = choose(_PANEL_BYTES, _PANEL_BYTES // 8)
    chunks, terms = _split_sum(schedule, reducing, panel_bytes // term_bytes)

    threads = threads if macs >= _MACS_WORTH_THREADS else 1
    rows = _ROWS_PER_SPLIT_SUM if chunks else _ROWS_PER_EPILOGUE
    rows = choose(rows, rows // 4, rows * 4)
    bands, band = _split_band(schedule, row_loops, max(rows // tiles.rows, 1))
    # Whichever operand does not fit in the cache is read only once.
    is_cached = packed_bytes <= _PANEL_BYTES
    rows_outermost = choose(is_cached, not is_cached)
    outer = [*batch, *bands, panels] if rows_outermost else [*batch, panels, *bands]
    call = [*tile_rows, *terms, tile_columns]
    schedule.reorder(*outer, *chunks, *band, *call)

    if schedule.block(name).value is not schedule.block(name).reduction:
        epilogue = schedule.split_epilogue(name, at=outer[-1])
        *epilogue_rows, lanes = schedule.own_loops(epilogue)
        # With the rows inside, what depends on the column alone is worked out once per band.
        schedule.reorder(lanes, *epilogue_rows)
        schedule.vectorize(lanes)
    if threads > 1:
        share_out(schedule, outer, threads)
    row_axis, column_axis, *term_axes = (axis.name for axis in tiles.intrinsic.axes)
    axes = dict(zip((column_axis, row_axis), (tile_columns, *tile_rows), strict=False))
    axes |= zip(reversed(term_axes), reversed(terms), strict=False)
    schedule.pack(call[0], tiles.intrinsic, axes)
    if staged:
        schedule.compute_inline(staged)
    schedule.tensorize(call[0], tiles.intrinsic, axes)


def _is_depthwise(schedule: Schedule, name: str) -> bool:
    fold = schedule.block(name).reduction
    last = [loop for loop in schedule.own_loops(name) if not loop.reduces][-1:]
    assert fold is not None
    return all(position(read).coefficient(v) for v in last for read in reads(fold.term))


def _operands(block: Block, columns: Var) -> tuple[Load, Load]:
    """The operand that all the columns share, and the one that has something for each."""
    assert block.reduction is not None
    loads = [read for read in reads(block.reduction.term) if isinstance(read, Load)]
    shared = [load for load in loads if columns not in position(load).variables]
    if len(shared) != 1 or len(loads) != 2:
        raise ScheduleError("its operands are not a matrix product's")
    return shared[0], next(load for load in loads if load is not shared[0])


def _stage_operands(schedule: Schedule, name: str, columns: Var, dtype: str) -> str | None:
    """Make both factors plain reads of `dtype`. Returns the block that fills the second, if any."""
    _, right = _operands(schedule.block(name), columns)
    fold = schedule.block(name).reduction
    assert fold is not None and isinstance(fold.term, Call)
    staged = None
    for factor in fold.term.arguments:
        (load,) = reads(factor)
        bare = factor.value if isinstance(factor, Cast) else factor
        if bare is not load or load.dtype != dtype:
            fill = schedule.cache_operand(name, load.buffer, dtype)
            staged = fill if load is right else staged
    return staged


def _ranked_tiles(family: Sequence[Intrinsic], rows: int, columns: int) -> list[_Tiles]:
    def tiles(intrinsic: Intrinsic) -> _Tiles:
        row_axis, column_axis, *_ = intrinsic.axes
        lanes = intrinsic.flexible[column_axis.name].block
        vectors = min(math.ceil(columns / lanes), column_axis.extent // lanes)
        return _Tiles(intrinsic, even_tile(rows, row_axis.extent), vectors * lanes)

    def cycles(tile: _Tiles) -> float:
        lanes = tile.intrinsic.flexible[tile.intrinsic.axes[1].name].block
        return sum(
            down * across * _step_cycles(height, math.ceil(width / lanes))
            for down, height in _pieces(rows, tile.rows)
            for across, width in _pieces(columns, tile.columns)
        )

    return sorted(map(tiles, family), key=cycles)


def _pieces(extent: int, tile: int) -> list[tuple[int, int]]:
    """How many tiles of each size cover an extent."""
    return [(extent // tile, tile), (int(extent % tile > 0), extent % tile)]


def _step_cycles(rows: int, vectors: int) -> float:
    """Two multiply-adds a cycle, each taking four; and loads are not quite free."""
    return max(rows * vectors / 2, 4) + 0.1 * rows + 0.25 * vectors


def _split_sum(schedule: Schedule, loops: list[Var], most: int) -> tuple[list[Var], list[Var]]:
    """The reduction loops outside a call, and the one or two inside it."""
    if loops[-1].extent > most:
        chunks, depth = schedule.split(
            loops[-1], 2 * math.ceil(even_tile(loops[-1].extent, most) / 2)
        )
        return [*loops[:-1], chunks], [depth]
    inside = 2 if iterations(loops[-2:]) <= most else 1
    return loops[:-inside], loops[-inside:]


def _split_band(schedule: Schedule, loops: list[Var], most: int) -> tuple[list[Var], list[Var]]:
    """The loops over bands of at most so many tiles, and those over the tiles of one band."""
    first = len(loops)
    while first and iterations(loops[first - 1 :]) <= most:
        first -= 1
    room = most // iterations(loops[first:])
    if not first or room < 2:
        return loops[:first], loops[first:]
    # A short last band would need code of its own.
    extent = loops[first - 1].extent
    dividing = (size for size in range(room // 2 + 1, 2 * room) if extent % size == 0)
    bands, band = schedule.split(loops[first - 1], next(dividing, even_tile(extent, room)))
    return [*loops[: first - 1], bands], [band, *loops[first:]]
