"""Formulas for how long tiles take. They rank choices; only the simulator counts cycles.

Everything works on NumPy arrays of candidates, so a search is a handful of array operations.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.dram_timing import (
    BankTiming,
    bank_timing,
    latency_cycles,
    peak_bytes_per_cycle,
)
from tilewright.accel.timing import BURST_BEATS, WORD_BYTES, Count
from tilewright.compiler.accelerator.tiling.footprint import Window

BUS_PRICE = 1 / 16
"""What a cycle of the bus costs even when arithmetic hides it: the next layer could have
prefetched its weights in it."""

_BURST_OVERHEAD_CYCLES = 4
"""From a burst's last beat until another can take its place among those outstanding."""

_INSTRUCTION_OVERHEAD_CYCLES = 8
"""Dispatching and retiring, which an instruction's trip to DRAM takes beyond the latency."""


def transfer_cycles(window: Window, config: Config) -> Count:
    """Bus time to move a window. Short bursts are bound by how many can be outstanding."""
    bus_bytes, run_bytes = config.dram.bytes_per_cycle, window.run_bytes
    beats = run_bytes / bus_bytes + (run_bytes % bus_bytes > 0)
    round_trip = latency_cycles(config) + np.minimum(beats, BURST_BEATS) + _BURST_OVERHEAD_CYCLES
    run_cycles = np.maximum(
        beats, np.ceil(beats / BURST_BEATS) * round_trip / config.dram.outstanding_bursts
    )
    cycles = window.data_bytes / run_bytes * run_cycles
    timing = bank_timing(config)
    return cycles if timing is None else np.maximum(cycles, _device_cycles(window, timing))


def _device_cycles(window: Window, timing: BankTiming) -> Count:
    """The time that a banked DRAM needs: whole accesses, a change of row for each row that the
    window touches, and its share of the refreshes."""
    run_bytes, access_bytes = np.asarray(window.run_bytes, np.int64), timing.access_bytes
    # Runs begin at multiples of their length, so this much of their first and last access is waste.
    wasted_bytes = access_bytes - np.gcd(run_bytes, access_bytes)
    accesses = window.data_bytes / run_bytes * (run_bytes + wasted_bytes) / access_bytes
    rows, is_in_one_bank = _rows_touched(window, timing)
    row_time = timing.access_to_other_bank + timing.close_to_activate + timing.activate_to_access
    time = accesses * timing.access_to_access + rows * row_time
    # A bank keeps each row open for a least time, however little of it is wanted.
    time = np.maximum(
        time, is_in_one_bank * rows * (timing.activate_to_close + timing.close_to_activate)
    )
    refresh_share = timing.refresh / timing.refresh_interval if timing.refresh_interval else 0
    return time / (1 - refresh_share) / timing.cycle


def _rows_touched(window: Window, timing: BankTiming) -> tuple[Count, Count]:
    """How many on average, and whether one after another they lie in the same bank. Four runs of
    16 bytes touch one row if they are 64 bytes apart, and four if they are a row or more apart."""
    rows: Count = 1
    span_bytes: Count = 1
    is_in_one_bank: Count = False
    for count, stride_bytes in window.steps_in_dram():
        if stride_bytes % (timing.banks * timing.row_bytes) == 0:
            is_in_one_bank = is_in_one_bank | ((count > 1) & (span_bytes <= timing.row_bytes))
        span_bytes = span_bytes + (count - 1) * abs(stride_bytes)
        rows = np.minimum(rows * count, 1 + (span_bytes - 1) / timing.row_bytes)
    return rows, is_in_one_bank


class Estimate(NamedTuple):
    cycles: Count
    bus_cycles: Count

    def of_candidate(self, index: int) -> "Estimate":
        return Estimate(float(self.cycles[index]), float(self.bus_cycles[index]))


@dataclass(kw_only=True)
class Totals:
    """What a layer does in all, as it runs as a pipeline of load, compute and store."""

    compute_cycles: Count
    calls: Count
    rounds: Count
    """Turns of the pipeline. Each may make several calls."""
    bus_cycles: Count = 0.0
    transfers: Count = 0.0
    first_input_cycles: Count = 0.0
    """Loads that the first call waits for, and that cannot start before the layer does."""
    first_weight_cycles: Count = 0.0
    """Loads that the first call waits for, and that earlier layers may have had time for."""
    later_weight_cycles: Count = 0.0
    """Further loads that the rings have room for before the layer starts."""
    last_output_cycles: Count = 0.0

    def add_transfers(self, count: Count, cycles: Count) -> None:
        self.transfers, self.bus_cycles = self.transfers + count, self.bus_cycles + cycles

    def estimate(self, config: Config, prefetch_cycles: float) -> Estimate:
        """`prefetch_cycles` is idle bus time in earlier layers. The slowest of four limits wins."""
        round_trip = latency_cycles(config) + _INSTRUCTION_OVERHEAD_CYCLES
        instructions, compute = self.calls + self.transfers, self.compute_cycles
        fetch_cycles = instructions * WORD_BYTES / peak_bytes_per_cycle(config)
        bus = self.bus_cycles + fetch_cycles
        prefetched = np.minimum(self.first_weight_cycles, prefetch_cycles)
        fill = self.first_input_cycles + (self.first_weight_cycles - prefetched)

        by_arithmetic = compute + (fill + self.last_output_cycles)
        all_prefetched = np.minimum(prefetched + self.later_weight_cycles, prefetch_cycles)
        by_bus = bus - all_prefetched + compute / self.rounds / 2  # half a round's arithmetic shows
        by_latency = (self.rounds * round_trip + bus + compute) / 2  # two slots take turns
        by_fetch = instructions * round_trip / config.queues.fetch
        slowest = reduce(np.maximum, (by_arithmetic, by_bus, by_latency, by_fetch))
        return Estimate(slowest + bus * BUS_PRICE, bus)


def cheapest(cycles: Count, count: int) -> list[int]:
    """The positions of the best candidates that are possible at all, best first."""
    order = np.argsort(cycles, kind="stable")[:count] if count > 1 else [cycles.argmin()]
    return [int(index) for index in order if cycles[index] < np.inf]
