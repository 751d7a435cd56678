"""The memories that instructions address, and their sizes for a configuration."""

import math
from enum import StrEnum
from functools import lru_cache

from tilewright.accel.config import PARAMETER_BYTES, Config


class Memory(StrEnum):
    DRAM = "dram"
    ACTIVATION = "activation"
    WEIGHT = "weight"
    PARAMETER = "parameter"
    ACCUMULATOR = "accumulator"


SCRATCHPADS = (Memory.ACTIVATION, Memory.WEIGHT, Memory.PARAMETER, Memory.ACCUMULATOR)
_BYTES_PER_COLUMN = {Memory.PARAMETER: PARAMETER_BYTES, Memory.ACCUMULATOR: 4}


def row_bytes(memory: Memory, config: Config) -> int:
    """Bytes per address. DRAM and activations are addressed by byte, the others by row."""
    if memory in _BYTES_PER_COLUMN:
        return _BYTES_PER_COLUMN[memory] * config.gemm.block_out
    return config.multipliers if memory == Memory.WEIGHT else 1


def row_beat_bytes(memory: Memory, config: Config) -> int:
    """Of a transfer that fills rows. Its beats are narrowed until none straddles two of them."""
    return math.gcd(row_bytes(memory, config), config.dram.bytes_per_cycle)


def row_count(memory: Memory, config: Config) -> int:
    """How many addresses a memory has."""
    kib = {
        Memory.DRAM: 4 << 20,
        Memory.ACTIVATION: config.sram.activation_kib,
        Memory.WEIGHT: config.sram.weight_kib,
        Memory.PARAMETER: config.sram.parameter_kib,
        Memory.ACCUMULATOR: config.sram.accumulator_kib,
    }[memory]
    return kib * 1024 // row_bytes(memory, config)


@lru_cache(maxsize=256)
def capacity_bytes(memory: Memory, config: Config) -> int:
    return row_count(memory, config) * row_bytes(memory, config)


def bank_bytes(config: Config) -> int:
    """The size of one activation bank. Banks are consecutive address ranges."""
    return config.sram.activation_kib * 1024 // config.sram.activation_banks
