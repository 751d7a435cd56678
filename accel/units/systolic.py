"""The weight-stationary systolic array, which takes the broadcast array's place.

It runs the same instructions in another order. A *pass* is the time for which one tile stays in the
array: for a gemm, every position streams past it, and the sums wait in the accumulator scratchpad
for the next tile. The next tile shifts in meanwhile, a row a cycle, so no pass is shorter than the
array has rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.isa import Depthwise, Gemm, Result
from tilewright.accel.memories import Memory, row_bytes
from tilewright.accel.state import Access, State
from tilewright.accel.timing import Count, ceil_div, result_cycles, sliding_steps
from tilewright.accel.units.array import ArrayUnit, sums_of, tiles_per_block
from tilewright.accel.units.base import Work
from tilewright.accel.units.windowed import channel_blocks, finish, row_access

_HIDDEN_PRELOAD_CYCLES = 3
"""Reading the first inputs takes this much longer than reading their tile."""

_BROADCAST_STAGES = 3
"""From the broadcast array's inputs to its sums, which every instruction's latency counts."""


def preload_latency(config: Config) -> int:
    """Cycles for which the inputs are held back, so that a tile has shifted in before them."""
    return config.gemm.block_in - _HIDDEN_PRELOAD_CYCLES


def crossing_latency(config: Config) -> int:
    """What crossing the array, down its rows and along its columns, adds to the pipeline."""
    return config.gemm.block_in + config.gemm.block_out - _BROADCAST_STAGES


def fill_and_drain(config: Config) -> int:
    """What an instruction of the design's array takes beyond the pipeline's own latency."""
    return preload_latency(config) + crossing_latency(config) if config.gemm.is_systolic else 0


def steps_of_passes(config: Config, passes: Count, steps: Count) -> Count:
    """Of passes that each have so many steps, and that another follows."""
    return passes * np.maximum(steps, config.gemm.block_in)


def streaming_steps(
    config: Config,
    result: Result,
    positions: Count,
    channels: Count,
    tiles: Count,
    combines: int = 0,
) -> Count:
    """Of a gemm with so many tiles for each block of channels. All of a block's results come in its
    last pass, so no other step hides the turns that the lanes take over them."""
    blocks = ceil_div(channels, config.gemm.block_out)
    last_pass = positions * result_cycles(result, config, combines)
    earlier_passes = steps_of_passes(config, blocks * (tiles - 1), positions)
    return earlier_passes + steps_of_passes(config, blocks - 1, last_pass) + last_pass


def depthwise_steps(config: Config, channels: Count, block_steps: Count) -> Count:
    """Each block of channels is one pass, of `block_steps`."""
    blocks = ceil_div(channels, config.gemm.block_out)
    return steps_of_passes(config, blocks - 1, block_steps) + block_steps


class SystolicArrayUnit(ArrayUnit):
    def accesses(self, op: Any, config: Config) -> list[Access]:
        found = super().accesses(op, config)
        if isinstance(op, Gemm) and tiles_per_block(op, config) > 1:
            found = [access for access in found if access.memory != Memory.ACCUMULATOR]
            found.append(_running_sums(op, config))
        return found

    def execute(self, op: Gemm | Depthwise, state: State) -> None:
        if not isinstance(op, Gemm) or op.result == Result.PARTIAL:
            super().execute(op, state)
            return
        sums = finish(op, state, sums_of(op, state))
        if tiles_per_block(op, state.config) > 1:
            _leave_sums(op, state, sums)

    def own_steps(self, op: Gemm | Depthwise, config: Config) -> int:
        if isinstance(op, Gemm):
            extents = op.height * op.width, op.channels, tiles_per_block(op, config)
            return int(streaming_steps(config, op.result, *extents, op.combines))
        return int(depthwise_steps(config, op.channels, _block_steps(op, config)))

    def cycles(self, op: Any, config: Config) -> int:
        return super().cycles(op, config) + fill_and_drain(config)

    def work(self, op: Gemm | Depthwise, config: Config) -> Work:
        """Waiting for a tile to shift in is no work: it counts as the filling of the pipeline."""
        work, blocks = super().work(op, config), channel_blocks(op, config)
        read, written = dict(work.read_bytes), dict(work.write_bytes)
        if isinstance(op, Gemm):
            tiles, results = tiles_per_block(op, config), blocks * op.height * op.width
            busy = results * (tiles - 1 + result_cycles(op.result, config, op.combines))
            row = row_bytes(Memory.ACCUMULATOR, config)
            read[Memory.ACCUMULATOR] += results * (tiles - 1) * row
            if tiles > 1:
                written[Memory.ACCUMULATOR] = results * tiles * row
        else:
            tiles, busy = 1, blocks * _block_steps(op, config)
        read[Memory.WEIGHT] = blocks * tiles * row_bytes(Memory.WEIGHT, config)
        steps = work.steps - self.own_steps(op, config) + busy
        return work._replace(steps=steps, read_bytes=read, write_bytes=written)


def _block_steps(op: Depthwise, config: Config) -> int:
    taps, new_taps = op.kernel_height * op.kernel_width, op.kernel_height * op.advance
    return int(sliding_steps(config, op.result, op.height, op.width, 1, taps, new_taps))


def _running_sums(op: Gemm, config: Config) -> Access:
    """A row for each position. Unless they hold partial sums, all blocks use the same rows."""
    has_own_rows = op.resume or op.result == Result.PARTIAL
    rows = op.height * op.width * (channel_blocks(op, config) if has_own_rows else 1)
    return row_access(Memory.ACCUMULATOR, op.accumulator, rows, config, writes=True)


def _leave_sums(op: Gemm, state: State, sums: NDArray[np.int32]) -> None:
    """The rows end up with the finished sums of the last block that used them."""
    lanes = state.config.gemm.block_out
    rows = state.array(_running_sums(op, state.config), "<i4")
    rows = rows.reshape(-1, op.height, op.width, lanes)
    first_block = channel_blocks(op, state.config) - len(rows)
    kept = np.pad(sums[..., first_block * lanes :], ((0, 0), (0, 0), (0, -op.channels % lanes)))
    rows[...] = kept.reshape(op.height, op.width, -1, lanes).transpose(2, 0, 1, 3)
