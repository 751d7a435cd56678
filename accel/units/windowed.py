"""What the instructions that reduce a window of taps share: gemm, depthwise and pool."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.isa import Gemm, IllegalInstruction, Pool, Result, Tabled, Weighted, Windowed
from tilewright.accel.memories import Memory, row_bytes
from tilewright.accel.state import Access, State, enclose, reads
from tilewright.accel.timing import COMBINE_TURN_CYCLES, result_cycles
from tilewright.accel.units import epilogue
from tilewright.accel.units.base import Work
from tilewright.accel.units.pipeline import (
    PipelineUnit,
    combines,
    output_access,
    requantize,
    write_output,
)


class WindowedUnit(PipelineUnit):
    def accesses(self, op: Windowed, config: Config) -> list[Access]:
        found, partial = _input_access(op), op.result == Result.PARTIAL
        if op.resume or partial:
            count = channel_blocks(op, config) * op.height * op.width
            found.append(row_access(Memory.ACCUMULATOR, op.accumulator, count, config, partial))
        if isinstance(op, Tabled):
            found += epilogue.table_accesses(op, op.result == Result.INT8, config)
        if isinstance(op, Gemm) and op.combines:
            found.append(_second_input(op, config))
        if not partial:
            found.append(output_access(op, 4 if op.result == Result.INT32 else 1))
        return found

    def cycles(self, op: Windowed, config: Config) -> int:
        """Where the lanes take a block of results in several turns, no later step hides the last
        block's extra turns."""
        last_turn = COMBINE_TURN_CYCLES if combines(op) else 1
        turns = result_cycles(op.result, config, combines(op))
        return super().cycles(op, config) + turns - last_turn


def channel_blocks(op: Windowed, config: Config) -> int:
    return -(-op.channels // config.gemm.block_out)


def _run_bytes(op: Windowed) -> int:
    return op.depth if isinstance(op, Gemm) else op.channels


def _input_access(op: Windowed) -> list[Access]:
    last_row = (op.height - 1) * op.y_stride + (op.kernel_height - 1) * op.ky_stride - op.top
    last_column = (op.width - 1) * op.x_stride + (op.kernel_width - 1) * op.kx_stride - op.left
    tested, untested = (op.depth - 1, 0) if isinstance(op, Gemm) else (0, op.channels - 1)
    last_row = min(last_row, op.row_limit - 1)
    last_column += tested
    if last_column >= op.column_limit:
        last_column = op.column_limit - 1
        if pitch := math.gcd(op.x_stride, op.kx_stride):  # The limit may lie between two runs.
            last_column -= max((last_column + op.left) % pitch - tested, 0)
    if last_row < 0 or last_column < 0:
        return []
    return [reads(op.input, last_row + last_column + untested + 1)]


def can_read_both_inputs(op: Gemm, config: Config) -> bool:
    """Whether the window and the epilogue's second input keep to different banks."""
    other = epilogue.other_access(op)
    return not any(epilogue.share_a_bank(window, other, config) for window in _input_access(op))


def _second_input(op: Gemm, config: Config) -> Access:
    if not config.units.elementwise:
        raise IllegalInstruction(
            "combines needs a unit that is left out; set units.elementwise=true"
        )
    if op.result != Result.INT8:
        raise IllegalInstruction("combines takes only int8 results")
    if not can_read_both_inputs(op, config):
        raise IllegalInstruction("its two inputs touch one bank, which has one read port")
    return epilogue.other_access(op)


def row_access(
    memory: Memory, first: int, count: int, config: Config, writes: bool = False
) -> Access:
    size = row_bytes(memory, config)
    return enclose(memory, first * size, count * size, (), writes)


def window_work(op: Windowed, config: Config, steps: int, input_bytes: int, tiles: int = 0) -> Work:
    """Reads count whole vectors and rows, since a memory's port cannot deliver less."""
    blocks = channel_blocks(op, config) * op.height * op.width
    results, sums = (
        op.height * op.width * op.channels,
        blocks * row_bytes(Memory.ACCUMULATOR, config),
    )
    has_parameters = isinstance(op, Weighted) and op.result == Result.INT8
    read = {
        Memory.ACTIVATION: input_bytes,
        Memory.WEIGHT: tiles * row_bytes(Memory.WEIGHT, config),
        Memory.PARAMETER: has_parameters * blocks * row_bytes(Memory.PARAMETER, config),
        Memory.ACCUMULATOR: op.resume * sums,
    }
    if op.result == Result.PARTIAL:
        written = {Memory.ACCUMULATOR: sums}
    else:
        written = {Memory.ACTIVATION: results * (4 if op.result == Result.INT32 else 1)}
    return Work(steps, read, written, rescales=results if op.result == Result.INT8 else 0)


def gather_taps(op: Windowed, state: State) -> NDArray[np.int16]:
    """Inputs less their zero point, as [y, x, ky, kx, byte of the run], with padding as 0."""
    run = _run_bytes(op)
    shape = (op.height, op.width, op.kernel_height, op.kernel_width, run)
    taps = np.zeros(shape, np.int16)
    touched = _input_access(op)
    if not touched:
        return taps
    # Margins around the touched bytes let one strided view cover the padding too.
    steps = (op.y_stride, op.x_stride, op.ky_stride, op.kx_stride, 1)
    span = sum((extent - 1) * step for extent, step in zip(shape, steps, strict=True)) + 1
    before, size = op.top + op.left, touched[0].stop - touched[0].start
    image = np.zeros(max(span, before + size), np.int16)
    image[before : before + size] = state.view(Memory.ACTIVATION, op.input, (size,))
    if isinstance(op, Gemm) and op.unsigned:
        image = (image & 0xFF) - 128
    image -= op.input_zero
    taps[...] = np.ndarray(shape, np.int16, image, 0, tuple(2 * step for step in steps))

    last_row = (op.height - 1) * op.y_stride + (op.kernel_height - 1) * op.ky_stride
    if not before and last_row < op.row_limit and span - last_row <= op.column_limit:
        return taps  # None is padding.
    y, x, ky, kx, k = (np.arange(extent) for extent in shape)
    row = y[:, None] * op.y_stride + ky * op.ky_stride - op.top
    column = x[:, None] * op.x_stride + kx * op.kx_stride - op.left
    if isinstance(op, Gemm):
        column = column[..., None] + k
    taps.transpose(0, 2, 1, 3, 4)[(row < 0) | (row >= op.row_limit)] = 0
    taps.transpose(1, 3, 4, 0, 2)[(column < 0) | (column >= op.column_limit)] = 0
    return taps


def _partial_sums(op: Windowed, state: State) -> NDArray[np.int32]:
    """A view of the accumulator scratchpad as [y, x, block, lane]."""
    config = state.config
    shape = (channel_blocks(op, config), op.height, op.width, config.gemm.block_out)
    start = op.accumulator * row_bytes(Memory.ACCUMULATOR, config)
    return state.view(Memory.ACCUMULATOR, start, shape, dtype="<i4").transpose(1, 2, 0, 3)


def finish(
    op: Windowed, state: State, sums: NDArray[Any], fold: np.ufunc = np.add
) -> NDArray[np.int32]:
    """Fold in earlier partial sums and write [y, x, channel] where `op.result` says. Returns the
    whole sums."""
    sums = sums.astype(np.int32)
    lanes = state.config.gemm.block_out
    if op.resume:
        earlier = _partial_sums(op, state).reshape(op.height, op.width, -1)
        sums = fold(sums, earlier[..., : op.channels])
    if op.result == Result.PARTIAL:
        padded = np.pad(sums, ((0, 0), (0, 0), (0, -op.channels % lanes)))
        _partial_sums(op, state)[...] = padded.reshape(op.height, op.width, -1, lanes)
    elif op.result == Result.INT32:
        write_output(op, state, sums.astype("<i4"))
    elif isinstance(op, Pool):
        write_output(op, state, requantize(op, sums, op.multiplier, op.shift))
    else:
        assert isinstance(op, Weighted)
        start = op.parameters * row_bytes(Memory.PARAMETER, state.config)
        records = state.view(Memory.PARAMETER, start, (op.channels, 3), dtype="<i4")
        bias, multiplier, shift = records.T.astype(np.int64)
        results = requantize(op, sums + bias, multiplier & 0x7FFFFFFF, shift & 63)
        if isinstance(op, Tabled) and op.looks_up:
            results = epilogue.looked_up(op, state, results)
        if isinstance(op, Gemm) and op.combines:
            results = epilogue.combined(epilogue.as_elementwise(op), state, results)
        write_output(op, state, results)
    return sums
