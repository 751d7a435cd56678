"""The multiplier array, which runs gemm and depthwise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.isa import (
    Depthwise,
    Gemm,
    IllegalInstruction,
    Instruction,
    Result,
    Sliding,
    SparseGemm,
    Weighted,
)
from tilewright.accel.memories import Memory
from tilewright.accel.sparse_weights import WEIGHTS_PER_VALUE
from tilewright.accel.state import Access, State
from tilewright.accel.timing import ceil_div, sliding_steps, window_steps
from tilewright.accel.units.base import Port, Work
from tilewright.accel.units.epilogue import with_epilogue
from tilewright.accel.units.windowed import (
    WindowedUnit,
    channel_blocks,
    finish,
    gather_taps,
    row_access,
    window_work,
)

_FEW_RESULTS = 8


class ArrayUnit(WindowedUnit):
    name = "array"
    instructions: Sequence[type[Instruction]] = (Gemm, Depthwise)
    ports = (Port.INPUTS, Port.RESULTS, Port.WEIGHTS, Port.PARAMETERS)

    def accesses(self, op: Any, config: Config) -> list[Access]:
        tiles = 1
        if isinstance(op, Gemm):
            tiles += (op.kernel_height - 1) * op.weights_ky_stride
            tiles += (op.kernel_width - 1) * op.weights_kx_stride
            tiles += (op.depth - 1) // step_inputs(op, config)
        else:
            check_taps(op, config)
            _check_advance(op)
        return [*super().accesses(op, config), *weight_accesses(op, tiles, config)]

    def execute(self, op: Gemm | Depthwise, state: State) -> None:
        if isinstance(op, Gemm):
            finish(op, state, sums_of(op, state))
        else:
            convolve_each_channel(op, state, tap_rows=(1, op.kernel_height))

    def own_steps(self, op: Gemm | Depthwise, config: Config) -> int:
        if isinstance(op, Gemm):
            positions, reads = op.height * op.width, tiles_per_block(op, config)
            return int(window_steps(config, op.result, positions, op.channels, reads, op.combines))
        taps, new_taps = op.kernel_height * op.kernel_width, op.kernel_height * op.advance
        extents = op.height, op.width, op.channels
        return int(sliding_steps(config, op.result, *extents, taps, new_taps))

    def work(self, op: Gemm | Depthwise, config: Config) -> Work:
        lines = channel_blocks(op, config) * op.height
        taps = op.kernel_height * op.kernel_width
        macs = op.height * op.width * op.channels * taps
        if isinstance(op, Gemm):
            vectors = tiles = lines * op.width * tiles_per_block(op, config)
            vector_bytes, macs, waste = step_inputs(op, config), macs * op.depth, "padding"
        else:
            vectors = lines * (taps + (op.width - 1) * op.kernel_height * op.advance)
            tiles, vector_bytes, waste = lines * op.width, config.gemm.block_out, "depthwise"
        work = window_work(op, config, self.steps(op, config), vectors * vector_bytes, tiles)
        return with_epilogue(work, op)._replace(macs=macs, array_steps=vectors, array_waste=waste)


def tile_inputs(config: Config, sparse: bool) -> int:
    """The inputs that one tile meets."""
    return config.gemm.block_in * (WEIGHTS_PER_VALUE if sparse else 1)


def step_inputs(op: Gemm, config: Config) -> int:
    """The inputs that one step takes."""
    return tile_inputs(config, isinstance(op, SparseGemm))


def tiles_per_block(op: Gemm, config: Config) -> int:
    """The tiles that one block of results is the sum over."""
    return op.kernel_height * op.kernel_width * int(ceil_div(op.depth, step_inputs(op, config)))


def weight_accesses(op: Weighted, block_tiles: int, config: Config) -> list[Access]:
    """With the parameters, if its results need them."""
    blocks = channel_blocks(op, config)
    tiles = (blocks - 1) * op.weights_block_stride + block_tiles
    found = [row_access(Memory.WEIGHT, op.weights, tiles, config)]
    if op.result == Result.INT8:
        found.append(row_access(Memory.PARAMETER, op.parameters, blocks, config))
    return found


def check_taps(op: Sliding, config: Config) -> None:
    taps = op.kernel_height * op.kernel_width
    if taps > config.gemm.block_in:
        raise IllegalInstruction(f"the window has {taps} taps and holds {config.gemm.block_in}")


def _check_advance(op: Depthwise) -> None:
    slides = op.advance < op.kernel_width and op.x_stride == op.advance * op.kx_stride
    if op.advance != op.kernel_width and not slides:
        raise IllegalInstruction(f"the strides do not slide the window by advance = {op.advance}")


def sums_of(op: Gemm, state: State) -> NDArray[np.int64]:
    """Of its own products, as [y, x, channel]."""
    tiles = state.memories[Memory.WEIGHT][op.weights * state.config.multipliers :]
    return multiply(op, state, tiles.view(np.int8), op.weight_zero)


def multiply(op: Gemm, state: State, tiles: NDArray[Any], zero: int) -> NDArray[np.int64]:
    """The same, given all the weights of its tiles from the first one on."""
    config = state.config
    block_out = config.gemm.block_out
    tile, size = step_inputs(op, config) * block_out, tiles.itemsize
    shape = (op.kernel_height, op.kernel_width, op.depth, channel_blocks(op, config), block_out)
    tile_steps = (op.weights_ky_stride, op.weights_kx_stride)
    strides = (*(s * tile for s in tile_steps), block_out, op.weights_block_stride * tile, 1)
    weights: NDArray[Any] = np.ndarray(shape, tiles.dtype, tiles, 0, [s * size for s in strides])
    terms = op.kernel_height * op.kernel_width * op.depth
    largest_weight = 128 if tiles.dtype == np.int8 else int(np.abs(tiles).max())
    # BLAS is far faster than integer matmul, and exact while every sum fits the mantissa.
    exact: Any = np.float32 if terms * 255 * largest_weight < 1 << 24 else np.float64
    taps = gather_taps(op, state).reshape(-1, terms).astype(exact)
    if len(taps) <= _FEW_RESULTS:  # Rearranging the tiles would take longer than multiplying.
        blocks = weights.transpose(3, 0, 1, 2, 4).astype(exact, order="C")
        sums = (taps @ blocks.reshape(-1, terms, block_out)).transpose(1, 0, 2)
    else:
        sums = taps @ weights.astype(exact, order="C").reshape(terms, -1)
    sums = sums.reshape(len(taps), -1)[:, : op.channels].astype(np.int64)
    if zero:
        sums -= zero * taps.sum(axis=1, keepdims=True).astype(np.int64)
    return np.reshape(sums, (op.height, op.width, -1))


def convolve_each_channel(op: Sliding, state: State, tap_rows: tuple[int, int]) -> None:
    """`tap_rows` is how many rows of a tile there are from one ky to the next, and one kx."""
    config = state.config
    block_out, tile = config.gemm.block_out, config.multipliers
    shape = (op.kernel_height, op.kernel_width, channel_blocks(op, config), block_out)
    strides = (*(rows * block_out for rows in tap_rows), op.weights_block_stride * tile, 1)
    tiles = state.view(Memory.WEIGHT, op.weights * tile, shape, strides)
    weights = tiles.reshape(*shape[:2], -1)[..., : op.channels].astype(np.int32) - op.weight_zero
    finish(op, state, np.einsum("yxijc,ijc->yxc", gather_taps(op, state).astype(np.int32), weights))
