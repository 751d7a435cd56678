"""The unit that fills the weight and parameter scratchpads from fewer bytes than they hold."""

import zlib

import numpy as np

from tilewright.accel import packed_weights
from tilewright.accel.config import Config
from tilewright.accel.isa import IllegalInstruction, LoadBiases, LoadPacked
from tilewright.accel.memories import Memory, row_beat_bytes
from tilewright.accel.state import Access, State
from tilewright.accel.units.transfers import WeightsUnit

_WORD_BYTES = 4
SCALE_BYTES = 2 * _WORD_BYTES
"""A multiplier and a shift."""


class UnpackerUnit(WeightsUnit):
    name = "unpacker"
    instructions = (LoadPacked, LoadBiases)

    def dram_bytes(self, op: LoadPacked | LoadBiases, config: Config) -> int:
        if isinstance(op, LoadPacked):
            return op.length
        return biases_offset(config) + op.rows * bias_row_bytes(config)

    def accesses(self, op: LoadPacked | LoadBiases, config: Config) -> list[Access]:
        if isinstance(op, LoadPacked):
            beat_bytes = packed_weights.beat_bytes(config)
            if not packed_weights.can_pack(config):
                raise IllegalInstruction("a tile of this design is no whole number of groups")
            if op.length % beat_bytes:
                raise IllegalInstruction(f"length = {op.length} is not a multiple of {beat_bytes}")
        return super().accesses(op, config)

    def execute(self, op: LoadPacked | LoadBiases, state: State) -> None:
        source, target = self.accesses(op, state.config)
        if isinstance(op, LoadPacked):
            stream, tiles = state.array(source, np.uint8), state.array(target)
            known = {} if state.unpacked is None else state.unpacked
            if (key := (op.dram, zlib.crc32(stream.data), tiles.size)) not in known:
                known[key] = packed_weights.unpack(stream, tiles.size, state.config)
            tiles[...] = known[key]
        else:
            words, records = state.array(source, "<i4"), state.array(target, "<i4").reshape(-1, 3)
            records[:, 0], records[:, 1:] = words[-len(records) :], words[:2]


def biases_offset(config: Config) -> int:
    """Where the biases of a `load_biases` begin, after the scale."""
    return max(SCALE_BYTES, row_beat_bytes(Memory.PARAMETER, config))


def bias_row_bytes(config: Config) -> int:
    return _WORD_BYTES * config.gemm.block_out
