"""A gemm on the systolic array, where positions stream past each tile.

The more positions an instruction has, the fewer times its tiles shift in, but each position keeps
its sum in a row of the accumulator scratchpad. The tiling search learns both from `cycles`.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Instruction, Result
from tilewright.accel.memories import Memory, row_count
from tilewright.accel.timing import Count, ceil_div
from tilewright.accel.units.systolic import streaming_steps
from tilewright.compiler.accelerator.codegen.calls import Extents, Instructions, PlacedCall
from tilewright.compiler.loops.intrinsic import BoundOperand
from tilewright.tensorize_intrins.accelerator.epilogues import Epilogue


def streamed(whole: Instructions, config: Config, result: Result, ending: Epilogue) -> Instructions:
    """The same gemm, cut into pieces whose positions have a row each."""

    def emit(call: PlacedCall) -> Iterator[Instruction]:
        # A call that is part of a longer sum already has rows for all its results.
        if not (call.first and call.last) or _tiles(call.extents, config) == 1:
            yield from whole.emit(call)
            return
        if call.accumulator_rows == 0:
            raise TilewrightError("a gemm on the systolic array needs a free accumulator row")
        counts = _piece_counts(call.extents, call.accumulator_rows)
        cuts = [_even_cuts(call.extents.get(axis, 1), int(n)) for axis, n in counts.items()]
        for spans in itertools.product(*cuts):
            piece = call
            for axis, span in zip(counts, spans, strict=True):
                piece = piece.narrowed(axis, *span)
            yield from whole.emit(piece)

    def cycles(tile: Extents, operands: Mapping[str, BoundOperand]) -> Count:
        counts = _piece_counts(tile, row_count(Memory.ACCUMULATOR, config))
        tiles = _tiles(tile, config)
        pieces = np.where(tiles > 1, counts["y"] * counts["x"], 1)
        positions = tile.get("y", 1) * tile.get("x", 1) / pieces
        steps = streaming_steps(config, result, positions, tile["c"], tiles, ending.combines)
        return pieces * steps + (pieces - 1) * whole.latency_cycles

    return replace(whole, emit=emit, cycles=cycles)


def _tiles(tile: Extents, config: Config) -> Count:
    return tile.get("ky", 1) * tile.get("kx", 1) * ceil_div(tile["k"], config.gemm.block_in)


def _piece_counts(tile: Extents, rows: int) -> dict[str, Count]:
    """Along each side, so that no piece has more positions than there are rows."""
    height, width = tile.get("y", 1), tile.get("x", 1)
    across = ceil_div(width, rows)
    lines = np.maximum(rows // ceil_div(width, across), 1)
    return {"y": ceil_div(height, lines), "x": across}


def _even_cuts(extent: int, count: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(extent * n // count for n in range(count + 1)))
