"""The memories that instructions address, and their sizes for a configuration."""

import math
from enum import StrEnum
from functools import lru_cache

from tilewright.accel.config import PARAMETER_BYTES, SUM_BYTES, Config


class Memory(StrEnum):
    DRAM = "dram"
    ACTIVATION = "activation"
    WEIGHT = "weight"
    PARAMETER = "parameter"
    ACCUMULATOR = "accumulator"


SCRATCHPADS = (Memory.ACTIVATION, Memory.WEIGHT, Memory.PARAMETER, Memory.ACCUMULATOR)
_BYTES_PER_COLUMN = {Memory.PARAMETER: PARAMETER_BYTES, Memory.ACCUMULATOR: SUM_BYTES}

LEAST_ROW_BEAT_BYTES = 4
"""A bias comes whole. On a narrower bus, beats are joined before they reach the rows."""


def row_bytes(memory: Memory, config: Config) -> int:
    """Bytes per address. DRAM and activations are addressed by byte, the others by row."""
    if memory in _BYTES_PER_COLUMN:
        return _BYTES_PER_COLUMN[memory] * config.gemm.block_out
    return config.multipliers if memory == Memory.WEIGHT else 1


def row_beat_bytes(memory: Memory, config: Config) -> int:
    """Of a transfer that fills rows. Its beats are narrowed until none straddles two of them."""
    beat_bytes = max(config.dram.bytes_per_cycle, LEAST_ROW_BEAT_BYTES)
    return math.gcd(row_bytes(memory, config), beat_bytes)


def row_count(memory: Memory, config: Config) -> int:
    """How many addresses a memory has."""
    if memory == Memory.ACTIVATION:
        return config.sram.activation_banks * bank_bytes(config)
    kib = {
        Memory.DRAM: 4 << 20,
        Memory.WEIGHT: config.sram.weight_kib,
        Memory.PARAMETER: config.sram.parameter_kib,
        Memory.ACCUMULATOR: config.sram.accumulator_kib,
    }[memory]
    return kib * 1024 // row_bytes(memory, config)


@lru_cache(maxsize=256)
def capacity_bytes(memory: Memory, config: Config) -> int:
    return row_count(memory, config) * row_bytes(memory, config)


def vector_bytes(config: Config) -> int:
    """The most activations that a compute instruction reads at once."""
    inputs = 2 * config.gemm.block_in if config.gemm.is_sparse else config.gemm.block_in
    return max(inputs, config.gemm.block_out)


def bank_row_bytes(config: Config) -> int:
    """The width of an activation bank. It is a power of two, so that an address splits into a row
    and an offset with no division."""
    return 1 << (max(vector_bytes(config), config.dram.bytes_per_cycle) - 1).bit_length()


@lru_cache(maxsize=64)
def bank_bytes(config: Config) -> int:
    """The size of one activation bank, in whole pairs of rows. Banks are consecutive ranges."""
    share, pair = (
        config.sram.activation_kib * 1024 // config.sram.activation_banks,
        2 * bank_row_bytes(config),
    )
    return share // pair * pair
