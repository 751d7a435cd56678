"""The array as a sliding window, with a column of multipliers for each channel."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Instruction, Result
from tilewright.accel.memories import Memory, row_count
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator.codegen.calls import (
    Extents,
    Instructions,
    LargeWindowInstructions,
    PlacedCall,
)
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import IndexLike, Var
from tilewright.compiler.loops.intrinsic import BoundOperand, Flexible, Intrinsic, may_be_padded
from tilewright.compiler.ops.arithmetic import centered
from tilewright.tensorize_intrins.accelerator.common import (
    Limits,
    array_operands,
    int8_scalar,
    requantized_per_channel,
)
from tilewright.tensorize_intrins.accelerator.epilogues import (
    NO_EPILOGUE,
    Epilogue,
    table_epilogues,
)
from tilewright.tensorize_intrins.accelerator.windows import Crossing, Scanning, Slide, Steps

_Layout = tuple[list[IndexLike], list[int | None]]
"""The indices and strides of a tap within one channel block's weights."""


def intrinsics(config: Config) -> list[Intrinsic]:
    """The window is refilled at the start of each line, so it pays to slide along the longer side
    of the image, and each kind comes in both directions."""
    endings = [(Result.INT8, NO_EPILOGUE), (Result.INT32, NO_EPILOGUE)]
    endings += [(Result.INT8, epilogue) for epilogue in table_epilogues(config)]
    heights = dict.fromkeys([timing.scanned_lines(config), 2]) if config.has_line_buffers else {}
    kinds: list[_Whole] = []
    for ending in endings:
        kinds += [kind(config, along, *ending) for kind in (_Whole, _ByLines) for along in "xy"]
        kinds += [_ByScans(config, "x", *ending, lines) for lines in heights]
    return [kind.declare() for kind in kinds]


class _Whole:
    """All of the kernel's taps are in the window at once."""

    suffix = ""

    def __init__(self, config: Config, along: str, result: Result, epilogue: Epilogue) -> None:
        self.config, self.along, self.across = config, along, "y" if along == "x" else "x"
        self.taps, self.lanes = config.gemm.block_in, config.gemm.block_out
        self.result, self.epilogue = result, epilogue
        self.latency_cycles = epilogue.latency_cycles(config)
        self.slide = Slide(config, along, result, epilogue)
        # The taps of a window column, as it slides, are those of a line as it scans the other way.
        self.scan = Scanning(config, self.across, result, epilogue)

    def declare(self) -> Intrinsic:
        side, most_taps, channels = Limits.of(self.config)
        taps = {axis: te.reduce_axis(most_taps, f"k{axis}") for axis in "yx"}
        ky, kx = taps.values()
        image = te.placeholder((side, side, most_taps, most_taps, channels), "int8", "input")
        tap_indices, tap_strides = self.layout(taps[self.across], taps[self.along])
        shape = (channels, *self.tap_shape(most_taps), self.lanes)
        weights = te.placeholder(shape, "int8", "weights")

        def element(y: Var, x: Var, c: Var) -> Expr:
            zero = int8_scalar("input_zero", "int8")
            tap = may_be_padded(image[y, x, ky, kx, c], zero, along=[(y, ky), (x, kx)])
            weight = weights[(c // self.lanes, *tap_indices, c % self.lanes)]
            left = centered(tap, int8_scalar("input_zero", "int32"))
            term = left * centered(weight, int8_scalar("weight_zero", "int32"))
            total = te.sum(term, (ky, kx))
            if self.result != Result.INT8:
                return total
            return self.epilogue.applied(requantized_per_channel(total, c), y, x, c)

        direction = "_downwards" * (self.along == "y")
        width = "_int32" * (self.result != Result.INT8)
        operands = array_operands(self.config, (None, *tap_strides, 1), self.result)
        return Intrinsic(
            f"depthwise{self.suffix}{direction}{width}{self.epilogue.suffix}",
            te.compute((side, side, channels), element),
            self.instructions(),
            operands | self.epilogue.operands,
            dict.fromkeys(("y", "x", "ky", "kx"), Flexible())
            | {"c": Flexible(self.lanes), self.adjacent_taps: Flexible(tails=False)},
        )

    def instructions(self) -> Instructions:
        return Instructions(self.emit, self.cycles, self.fits, latency_cycles=self.latency_cycles)

    @property
    def adjacent_taps(self) -> str:
        """The axis whose taps lie next to each other in a tile, so that none can be missing."""
        return f"k{self.across}"

    def layout(self, across: Var, along: Var) -> _Layout:
        return [along, across], [None, self.lanes]

    def tap_shape(self, most_taps: int) -> tuple[int, ...]:
        return most_taps, most_taps

    def fits(self, tile: Extents) -> Count:
        return tile["ky"] * tile["kx"] <= self.taps

    def cycles(self, tile: Extents, operands: Mapping[str, BoundOperand]) -> Count:
        steps = operands["input"].steps
        return np.minimum(
            *(way.cycles(tile, steps, self.result) for way in (self.slide, self.scan))
        )

    def emit(self, call: PlacedCall) -> Iterator[Instruction]:
        """The two ways keep partial sums in different orders, so all parts of a sum slide."""
        steps = call.operands["input"].steps
        ways = (self.slide, self.scan) if call.first and call.last else (self.slide,)
        return min(ways, key=lambda way: way.cycles(call.extents, steps, self.result)).emit(call)


class _ByLines(_Whole):
    """A kernel that the window cannot hold takes a pass for each of its lines, through the
    accumulators. That reads no more than a window of the full size would."""

    suffix, lines = "_by_lines", 1

    def instructions(self) -> Instructions:
        return LargeWindowInstructions(**vars(super().instructions()), is_large=self.is_large)

    def is_large(self, window: list[int]) -> bool:
        return math.prod(window) > self.taps

    @property
    def way(self) -> Crossing:
        return self.slide

    def layout(self, across: Var, along: Var) -> _Layout:
        indices: list[IndexLike] = [across, along // self.taps, along % self.taps]
        return indices, [None, self.config.multipliers, self.lanes]

    def tap_shape(self, most_taps: int) -> tuple[int, ...]:
        return most_taps, most_taps, most_taps

    def fits(self, tile: Extents) -> Count:
        return tile["ky"] * tile["kx"] > self.taps

    def cycles(self, tile: Extents, operands: Mapping[str, BoundOperand]) -> Count:
        across, along, steps = f"k{self.across}", f"k{self.along}", operands["input"].steps
        sizes = self._piece_sizes(tile, steps, row_count(Memory.ACCUMULATOR, self.config))
        counts = {axis: ceil_div(tile[axis], size) for axis, size in sizes.items()}
        piece = {axis: tile[axis] / counts[axis] for axis in "yx"} | {"c": tile["c"]}
        piece[along] = np.minimum(tile[along], self.taps)

        earlier_lines = (tile[across] - 1) // self.lines * self.lines
        passes = ceil_div(tile[across], self.lines) * ceil_div(tile[along], self.taps)
        one = self.way.cycles(piece | {across: self.lines}, steps, Result.PARTIAL)
        last = self.way.cycles(piece | {across: tile[across] - earlier_lines}, steps, self.result)
        pieces, earlier = math.prod(counts.values()), np.maximum(passes - 1, 1)
        latency = earlier * NO_EPILOGUE.latency_cycles(self.config) + self.latency_cycles
        stepping = counts["y"] * counts["x"] * (earlier * one + last)
        return stepping + pieces * latency - self.latency_cycles

    def emit(self, call: PlacedCall) -> Iterator[Instruction]:
        across, along = f"k{self.across}", f"k{self.along}"
        tall, wide = call.extents[across], call.extents[along]
        passes = list(itertools.product(range(0, tall, self.lines), range(0, wide, self.taps)))
        for piece in self._pieces(call):
            for line, start in passes:
                part = self._with_lines(piece, line, min(line + self.lines, tall))
                part = part.narrowed(along, start, min(start + self.taps, wide))
                first, last = (line, start) == passes[0], (line, start) == passes[-1]
                part = replace(part, first=call.first and first, last=call.last and last)
                yield from self.way.emit(part)

    def _with_lines(self, piece: PlacedCall, start: int, stop: int) -> PlacedCall:
        weights = piece.operands["weights"]
        address = weights.address + start // self.lines * weights.strides[1]
        return _with_weights_at(piece.narrowed(f"k{self.across}", start, stop), address)

    def _piece_sizes(self, tile: Extents, steps: Steps, rows: Count) -> dict[str, Count]:
        """Of even parts whose partial sums fit so many accumulator rows."""
        sizes, most = {}, np.minimum(rows, self.way.longest_line(tile, steps))
        for axis, block in ((self.along, 1), (self.across, 1), ("c", self.lanes)):
            blocks = ceil_div(tile[axis], block)
            taken = ceil_div(blocks, ceil_div(blocks, most))
            sizes[axis], rows = taken * block, rows // taken
            most = rows
        return sizes

    def _pieces(self, call: PlacedCall) -> Iterator[PlacedCall]:
        """A call that is part of a longer sum has rows for all its results, and stays whole."""
        if call.accumulator_rows == 0:
            raise TilewrightError("a large depthwise kernel needs a free accumulator row")
        if not (call.first and call.last):
            yield call
            return
        steps, weights = call.operands["input"].steps, call.operands["weights"]
        sizes = self._piece_sizes(call.extents, steps, call.accumulator_rows)
        for starts in itertools.product(*(range(0, call.extents[a], n) for a, n in sizes.items())):
            piece = call
            for (axis, size), start in zip(sizes.items(), starts, strict=True):
                piece = piece.narrowed(axis, start, min(start + int(size), call.extents[axis]))
            address = weights.address + starts[-1] // self.lanes * weights.strides[0]
            yield _with_weights_at(piece, address)


class _ByScans(_ByLines):
    """The same, where each pass scans several lines of the kernel."""

    def __init__(
        self, config: Config, along: str, result: Result, epilogue: Epilogue, lines: int
    ) -> None:
        super().__init__(config, along, result, epilogue)
        self.suffix, self.lines = f"_by_{lines}_lines", lines
        self.scan = Scanning(config, along, result, epilogue)

    @property
    def way(self) -> Crossing:
        return self.scan

    @property
    def adjacent_taps(self) -> str:
        return f"k{self.along}"

    def layout(self, across: Var, along: Var) -> _Layout:
        indices: list[IndexLike] = [across // self.lines, across % self.lines, along]
        return indices, [self.config.multipliers, None, self.lanes]

    def tap_shape(self, most_taps: int) -> tuple[int, ...]:
        return most_taps, self.lines, most_taps

    def is_large(self, window: list[int]) -> bool:
        return any(side > self.lines for side in window)

    def fits(self, tile: Extents) -> Count:
        return (tile[f"k{self.across}"] > self.lines) & (
            self.lines * tile[f"k{self.along}"] <= self.taps
        )


def _with_weights_at(call: PlacedCall, address: int) -> PlacedCall:
    """Weight tiles have no step for each channel or line, only one for each block of them."""
    weights = call.operands["weights"]._replace(address=address)
    return replace(call, operands={**call.operands, "weights": weights})
