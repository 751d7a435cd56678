"""What 2:4 sparsity adds to the broadcast array, and to the unit that loads its weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.isa import Depthwise, Gemm, LoadSparse, SparseGemm
from tilewright.accel.memories import Memory, row_count
from tilewright.accel.sparse_weights import (
    WEIGHTS_PER_VALUE,
    expand,
    index_row_bytes,
    sparse_tile_bytes,
)
from tilewright.accel.state import State
from tilewright.accel.timing import ceil_div
from tilewright.accel.units.array import ArrayUnit, multiply, tiles_per_block
from tilewright.accel.units.base import Work
from tilewright.accel.units.transfers import WeightsUnit
from tilewright.accel.units.windowed import channel_blocks, finish


class SparseArrayUnit(ArrayUnit):
    instructions = (*ArrayUnit.instructions, SparseGemm)

    def execute(self, op: Gemm | Depthwise, state: State) -> None:
        if not isinstance(op, SparseGemm):
            super().execute(op, state)
            return
        config = state.config
        (tiles,) = (each for each in self.accesses(op, config) if each.memory == Memory.WEIGHT)
        values = state.array(tiles).reshape(-1, config.multipliers)
        indices = _indices(state)[op.weights :][: len(values)]
        weights = expand(values, indices, op.weight_zero, config).reshape(-1)
        finish(op, state, multiply(op, state, weights, zero=0))

    def work(self, op: Gemm | Depthwise, config: Config) -> Work:
        work = super().work(op, config)
        if not isinstance(op, SparseGemm):
            return work
        tiles = channel_blocks(op, config) * op.height * op.width * tiles_per_block(op, config)
        read = dict(work.read_bytes)
        read[Memory.WEIGHT] += tiles * index_row_bytes(config)
        made = work.macs // op.depth * ceil_div(op.depth, WEIGHTS_PER_VALUE)
        return work._replace(read_bytes=read, macs=made, skipped_macs=work.macs - made)


class SparseWeightsUnit(WeightsUnit):
    instructions = (*WeightsUnit.instructions, LoadSparse)

    def dram_bytes(self, op: Any, config: Config) -> int:
        if isinstance(op, LoadSparse):
            return op.rows * sparse_tile_bytes(config)
        return super().dram_bytes(op, config)

    def execute(self, op: Any, state: State) -> None:
        if not isinstance(op, LoadSparse):
            super().execute(op, state)
            return
        source, target = self.accesses(op, state.config)
        tiles, size = state.array(source, np.uint8).reshape(op.rows, -1), state.config.multipliers
        state.array(target, np.uint8)[...] = tiles[:, :size].reshape(-1)
        _indices(state)[op.row :][: op.rows] = tiles[:, size:]


def _indices(state: State) -> NDArray[np.uint8]:
    """A row for each tile of the weight scratchpad."""
    return state.indices.reshape(row_count(Memory.WEIGHT, state.config), -1)
