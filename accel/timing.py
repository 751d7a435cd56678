"""Timing facts that the compiler, the simulator and the RTL share.

The step counts accept NumPy arrays in place of integers, so the compiler can rank many tilings
in one call.
"""

from typing import Any, TypeAlias

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.isa import Result

Count: TypeAlias = Any
"""An integer, or an array of them."""

BURST_BEATS = 16
OUTSTANDING_BURSTS = 8
QUEUE_DEPTH = 8
"""Decoded instructions that can wait in front of each engine."""

FETCH_AHEAD = 4
"""Instructions that are requested and not yet dispatched, at most."""

FETCH_BURST_BYTES = 64

BUS_PRIORITY = ("load", "store", "weights")
"""The engines on the bus, in the order in which they win it. Fetch comes before them all."""

PAGE_BYTES = 4096
"""AXI bursts may not cross a multiple of this."""

DISPATCH_LATENCY = 3
"""Cycles from an instruction's last beat until it can be dispatched."""

STORE_DATA_LATENCY = 6
"""Cycles from the grant of a write burst until its first beat is on the bus."""

LOAD_RETIRE_LATENCY = 1
STORE_RETIRE_LATENCY = 2
"""Cycles from a transfer's last beat until it retires; a store waits for the response."""

COMPUTE_LATENCY = 16
"""Cycles that a compute instruction takes beyond its steps: the pipeline drains after each."""

TABLE_ENTRIES = 256


def ceil_div(count: Count, block: Count) -> Count:
    return -(-count // block)


def result_cycles(result: Result, config: Config) -> int:
    """The least cycles between two blocks of results: the vector lanes take them in turns."""
    turns = config.gemm.block_out // config.lanes
    if result == Result.INT8:
        return turns
    return 4 * turns if result == Result.INT32 else 1


def window_steps(
    config: Config, result: Result, positions: Count, channels: Count, reads: Count
) -> Count:
    """Steps of a gemm or pool that makes `reads` vector reads per block of results."""
    blocks = ceil_div(channels, config.gemm.block_out)
    least = result_cycles(result, config)
    paced = max(reads, least) if isinstance(reads, int) else np.maximum(reads, least)
    return blocks * positions * paced


def sliding_steps(
    config: Config,
    result: Result,
    height: Count,
    width: Count,
    channels: Count,
    taps: Count,
    new_taps: Count,
) -> Count:
    """Steps of a depthwise window, which reads all its taps only at the start of a row."""
    first = window_steps(config, result, height, channels, taps)
    return first + window_steps(config, result, height * (width - 1), channels, new_taps)


def vector_steps(config: Config, positions: Count, channels: Count, inputs: int) -> Count:
    """Steps of an elementwise instruction; its inputs share one read port."""
    return ceil_div(channels, config.lanes) * positions * inputs
