"""The array as a sliding window, with a column of multipliers for each channel."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Depthwise, Instruction, Result
from tilewright.accel.memories import Memory, row_count
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator.codegen.calls import Extents, Instructions, PlacedCall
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
    scalar_fields,
    weight_fields,
    window_fields,
)


def intrinsics(config: Config) -> list[Intrinsic]:
    """The window is refilled at the start of each line, so it pays to slide along the longer side
    of the image, and each kind comes in both directions."""
    kinds = itertools.product((Result.INT8, Result.INT32), (_Whole, _ByLines), "xy")
    return [kind(config, along, result).declare() for result, kind, along in kinds]


class _Whole:
    """All of the kernel's taps are in the window at once."""

    suffix = ""

    def __init__(self, config: Config, along: str, result: Result) -> None:
        self.config, self.along, self.across = config, along, "y" if along == "x" else "x"
        self.taps, self.lanes = config.gemm.block_in, config.gemm.block_out
        self.result = result

    def declare(self) -> Intrinsic:
        side, most_taps, channels = Limits.of(self.config)
        taps = {axis: te.reduce_axis(most_taps, f"k{axis}") for axis in "yx"}
        ky, kx = taps.values()
        image = te.placeholder((side, side, most_taps, most_taps, channels), "int8", "input")
        tap_indices, tap_strides = self.layout(taps[self.across], taps[self.along])
        shape = (channels, *[most_taps] * len(tap_indices), self.lanes)
        weights = te.placeholder(shape, "int8", "weights")

        def element(y: Var, x: Var, c: Var) -> Expr:
            zero = int8_scalar("input_zero", "int8")
            tap = may_be_padded(image[y, x, ky, kx, c], zero, along=[(y, ky), (x, kx)])
            weight = weights[(c // self.lanes, *tap_indices, c % self.lanes)]
            left = centered(tap, int8_scalar("input_zero", "int32"))
            term = left * centered(weight, int8_scalar("weight_zero", "int32"))
            total = te.sum(term, (ky, kx))
            return requantized_per_channel(total, c) if self.result == Result.INT8 else total

        direction, width = (
            "_downwards" * (self.along == "y"),
            "_int32" * (self.result != Result.INT8),
        )
        return Intrinsic(
            f"depthwise{self.suffix}{direction}{width}",
            te.compute((side, side, channels), element),
            Instructions(self.emit, self.cycles, self.fits),
            array_operands(self.config, (None, *tap_strides, 1), self.result),
            # The taps of a window column lie next to each other in a tile, so none can be missing.
            dict.fromkeys(("y", "x", f"k{self.along}"), Flexible())
            | {"c": Flexible(self.lanes), f"k{self.across}": Flexible(tails=False)},
        )

    def layout(self, across: Var, along: Var) -> tuple[list[IndexLike], list[int | None]]:
        """The indices and strides of a tap within one channel block's weights."""
        return [along, across], [None, self.lanes]

    def fits(self, tile: Extents) -> Count:
        return tile["ky"] * tile["kx"] <= self.taps

    def cycles(self, tile: Extents, operands: Mapping[str, BoundOperand]) -> Count:
        tall, wide = tile[f"k{self.across}"], tile[f"k{self.along}"]
        return self.pass_cycles(tile, operands, tall, wide, self.result)

    def pass_cycles(
        self,
        tile: Extents,
        operands: Mapping[str, BoundOperand],
        tall: Count,
        wide: Count,
        result: Result,
    ) -> Count:
        step, tap_step = (operands["input"].steps.get(k + self.along, 0) for k in ("", "k"))
        phases = _phases(step, tap_step)
        advance = _advance(step * phases, tap_step, wide)
        lines, length = tile[self.across] * phases, ceil_div(tile[self.along], phases)
        return timing.sliding_steps(
            self.config, result, lines, length, tile["c"], tall * wide, tall * advance
        )

    def emit(self, call: PlacedCall) -> Iterator[Instruction]:
        source = call.operands["input"]
        phases = _phases(source.step(self.along), source.step(f"k{self.along}"))
        row = call.accumulator
        for phase in range(min(phases, call.extents[self.along])):
            part = replace(call, accumulator=row).narrowed(
                self.along, phase, call.extents[self.along], phases
            )
            fields = window_fields(part, self.result, transposed=self.along == "y")
            advance = _advance(fields["x_stride"], fields["kx_stride"], fields["kernel_width"])
            fields |= weight_fields(part, self.config) | scalar_fields(part)
            yield Depthwise(advance=int(advance), **fields)
            if not (call.first and call.last):
                row += self.result_blocks(part.extents)

    def result_blocks(self, tile: Extents) -> Count:
        return tile["y"] * tile["x"] * ceil_div(tile["c"], self.lanes)


class _ByLines(_Whole):
    """A kernel that the window cannot hold takes a pass for each of its lines, through the
    accumulators. That reads no more than a window of the full size would."""

    suffix = "_by_lines"

    def layout(self, across: Var, along: Var) -> tuple[list[IndexLike], list[int | None]]:
        indices: list[IndexLike] = [across, along // self.taps, along % self.taps]
        return indices, [None, self.config.multipliers, self.lanes]

    def fits(self, tile: Extents) -> Count:
        return tile["ky"] * tile["kx"] > self.taps

    def cycles(self, tile: Extents, operands: Mapping[str, BoundOperand]) -> Count:
        wide = tile[f"k{self.along}"]
        passes = tile[f"k{self.across}"] * ceil_div(wide, self.taps)
        pieces = ceil_div(self.result_blocks(tile), row_count(Memory.ACCUMULATOR, self.config))
        one, last = (
            self.pass_cycles(tile, operands, 1, np.minimum(wide, self.taps), result)
            for result in (Result.PARTIAL, self.result)
        )
        return (passes - 1) * one + last + (passes * pieces - 1) * timing.COMPUTE_LATENCY

    def emit(self, call: PlacedCall) -> Iterator[Instruction]:
        across, along = f"k{self.across}", f"k{self.along}"
        passes = list(
            itertools.product(range(call.extents[across]), range(0, call.extents[along], self.taps))
        )
        for piece in self._pieces(call):
            for line, start in passes:
                stop = min(start + self.taps, call.extents[along])
                part = piece.narrowed(across, line, line + 1).narrowed(along, start, stop)
                first, last = (line, start) == passes[0], (line, start) == passes[-1]
                part = replace(part, first=call.first and first, last=call.last and last)
                yield from super().emit(part)

    def _pieces(self, call: PlacedCall) -> Iterator[PlacedCall]:
        """Parts of a call whose partial sums fit the accumulator rows that it may use."""
        rows, lengths = call.accumulator_rows, {}
        if rows == 0:
            raise TilewrightError("a large depthwise kernel needs a free accumulator row")
        for axis, block in ((self.along, 1), (self.across, 1), ("c", self.lanes)):
            blocks = ceil_div(call.extents[axis], block)
            taken = ceil_div(blocks, ceil_div(blocks, rows))
            lengths[axis], rows = taken * block, rows // taken
        for starts in itertools.product(
            *(range(0, call.extents[a], n) for a, n in lengths.items())
        ):
            piece = call
            for (axis, length), start in zip(lengths.items(), starts, strict=True):
                piece = piece.narrowed(axis, start, min(start + length, call.extents[axis]))
            yield self._at_channel(piece, starts[-1])

    def _at_channel(self, piece: PlacedCall, channel: int) -> PlacedCall:
        """Weight tiles have no step per channel, only one per block."""
        weights = piece.operands["weights"]
        moved = weights.address + channel // self.lanes * weights.strides[0]
        return replace(
            piece, operands={**piece.operands, "weights": weights._replace(address=moved)}
        )


def _phases(result_step: int, tap_step: int) -> int:
    """With dilation, it is every n-th result that shares taps, so each such set slides alone."""
    return (
        tap_step // result_step if 0 < result_step < tap_step and not tap_step % result_step else 1
    )


def _advance(result_step: int, tap_step: int, kernel_width: Count) -> Count:
    """How many of its columns are new when the window moves to the next result."""
    slides = tap_step > 0 and result_step > 0 and result_step % tap_step == 0
    return np.minimum(result_step // tap_step, kernel_width) if slides else kernel_width
