"""Timing facts that the compiler, the simulator and the RTL share.

The step counts accept NumPy arrays in place of integers, so the compiler can rank many tilings
in one call.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.isa import Fold, Result, Storage

Count: TypeAlias = Any
"""An integer, or an array of them."""

BURST_BEATS = 16

WORD_BYTES = 64
"""Of an instruction word."""

BUS_PRIORITY = ("load", "store", "weights")
"""The engines on the bus, in the order in which they win it. Fetch comes before them all."""

PAGE_BYTES = 4096
"""AXI bursts may not cross a multiple of this."""

DISPATCH_LATENCY = 3
"""Cycles from an instruction's last beat until it can be dispatched."""

QUEUE_LATENCY = 2
"""Cycles from an instruction's dispatch, or the start of the one before it, until it can start."""

FIRST_BURST_LATENCY = 2
"""Cycles from a transfer's start until it asks for the bus."""

STORE_DATA_LATENCY = 7
"""Cycles from the grant of a write burst until its first beat is on the bus."""

LOAD_RETIRE_LATENCY = 1
STORE_RETIRE_LATENCY = 2
"""Cycles from a transfer's last beat until it retires; a store waits for the response."""

COMPUTE_LATENCY = 19
"""Cycles that a compute instruction takes beyond its steps: the pipeline drains after each."""

MOVE_LATENCY = 9
"""Cycles that a move or a transpose takes beyond its steps. Its unit is outside the pipeline."""

TABLE_ENTRIES = 256
TABLE_FILL_BYTES = 4
"""The entries that are copied into the lanes' tables in one step."""

TABLE_FILL_STEPS = TABLE_ENTRIES // TABLE_FILL_BYTES

TABLE_LATENCY = 1
COMBINE_LATENCY = 12
"""What a table adds to the pipeline's length, and what a second pass through the lanes does."""

COMBINE_TURN_CYCLES = 2
"""A result that is combined passes through the lanes twice."""

LINE_COLUMNS = 32
"""The length of a line buffer."""


def ceil_div(count: Count, block: Count) -> Count:
    return -(-count // block)


def tag_depth(config: Config) -> int:
    """The bursts that the design keeps track of in each direction. Beside those that DRAM has, one
    can be in the address register and one await its response, so none is ever held up."""
    return 1 << (config.dram.outstanding_bursts + 1).bit_length()


def fetch_beat_bytes(config: Config) -> int:
    """A bus that is wider than a word runs narrow."""
    return min(config.dram.bytes_per_cycle, WORD_BYTES)


def fetch_bursts(config: Config) -> list[int]:
    """The beats in each burst of one word."""
    beats = WORD_BYTES // fetch_beat_bytes(config)
    return [min(beats, BURST_BEATS)] * int(ceil_div(beats, BURST_BEATS))


def fetch_margin_bytes(config: Config) -> int:
    """Room to leave after a program, since fetch reads past its `end`."""
    return 2 * config.queues.fetch * WORD_BYTES


def pipeline_latency(looks_up: int, combines: int = 0) -> int:
    """A second pass through the lanes leaves time for a table before it."""
    return COMPUTE_LATENCY + (COMBINE_LATENCY if combines else TABLE_LATENCY * looks_up)


def result_cycles(result: Result, config: Config, combines: int = 0) -> int:
    """The least cycles between two blocks of results: the vector lanes take them in turns."""
    turns = config.gemm.block_out // config.lanes
    if result == Result.INT8:
        return COMBINE_TURN_CYCLES * turns if combines else turns
    return 4 * turns if result == Result.INT32 else 1


def window_steps(
    config: Config,
    result: Result,
    positions: Count,
    channels: Count,
    reads: Count,
    combines: int = 0,
) -> Count:
    """Steps of a gemm or pool that makes `reads` vector reads per block of results."""
    blocks = ceil_div(channels, config.gemm.block_out)
    least = result_cycles(result, config, combines)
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


def scanned_lines(config: Config) -> int:
    """The tallest kernel of a scan. Each line but the newest has a buffer."""
    return max(math.isqrt(config.gemm.block_in - 1), 2)


class Pace(NamedTuple):
    """Along one side of a scan."""

    results: Count
    first: Count
    """The inputs that are read for the first result."""
    advance: Count
    """For each later one."""

    @property
    def inputs(self) -> Count:
        return self.first + (self.results - 1) * self.advance


def scan_steps(config: Config, result: Result, down: Pace, across: Pace, channels: Count) -> Count:
    """A row's first result waits for all the new lines but the last to be read whole."""

    def steps(positions: Count, reads: Count) -> Count:
        return window_steps(config, result, positions, channels, reads)

    first_row = steps(1, (down.first - 1) * across.inputs + across.first)
    later_rows = steps(down.results - 1, (down.advance - 1) * across.inputs + across.first)
    return first_row + later_rows + steps(down.results * (across.results - 1), across.advance)


def vector_steps(config: Config, positions: Count, channels: Count, inputs: int) -> Count:
    """Steps of an elementwise instruction; its inputs share one read port."""
    return ceil_div(channels, config.lanes) * positions * inputs


def held_product_steps(config: Config, positions: Count, channels: Count) -> Count:
    """Steps of a product whose second input is the same at every position, and is read once."""
    return vector_steps(config, positions + 1, channels, inputs=1)


def move_channels(config: Config, byte_step: int) -> int:
    """The channels in one step of a move whose larger step is `byte_step`: what a vector spans."""
    return int(ceil_div(config.lanes, max(byte_step, 1)))


def move_steps(config: Config, positions: Count, channels: Count, byte_step: int) -> Count:
    return ceil_div(channels, move_channels(config, byte_step)) * positions


def transpose_steps(config: Config, height: Count, width: Count, channels: Count) -> Count:
    """A square block is read a channel at a time, and then written a column at a time."""
    reads, writes = (
        channels * ceil_div(width, config.lanes),
        width * ceil_div(channels, config.lanes),
    )
    return height * (reads + writes)


ITEM_BYTES = {Storage.INT8: 1, Storage.UINT8: 1, Storage.INT16: 2, Storage.INT32: 4}


def alu_term_steps(*operands: tuple[Storage, int]) -> int:
    """Cycles to read one block of each operand, given as its storage and whether it repeats. A lane
    takes a byte a cycle, and the two scratchpads are read side by side."""
    sizes = (1 if repeats else ITEM_BYTES[s] for s, repeats in operands if s in ITEM_BYTES)
    return max(sum(sizes), sum(storage == Storage.ROWS for storage, _ in operands))


def alu_turns(output: Storage, fold: Fold) -> int:
    """Cycles to write one block of results."""
    return 1 if fold == Fold.LANES else ITEM_BYTES.get(output, 1)


def alu_block_steps(config: Config, fold: Fold, depth: Count, term_steps: int) -> Count:
    """Cycles to compute one block of results. A fold by lanes ends by halving them down to one."""
    if fold == Fold.LANES:
        return ceil_div(depth, config.lanes) * term_steps + config.lanes.bit_length() - 1
    return depth * term_steps if fold == Fold.STEPS else term_steps
