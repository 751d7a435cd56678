"""A banked DRAM's timings, in the form that all its models take them.

The simulator, the RTL bench and the exported test bench each follow `sim/timing/banks.py`'s rules
with these numbers, and the compiler's costs are formulas of them.
"""

from functools import lru_cache
from typing import NamedTuple

from tilewright.accel.config import Config
from tilewright.accel.dram_standards import Device
from tilewright.accel.timing import BURST_BEATS

_PICOSECONDS_PER_MICROSECOND = 10**6


class BankTiming(NamedTuple):
    """Times are whole picoseconds, so that the two clocks need no common multiple and every model
    rounds alike. `x_to_y` is the least time from the command x to the command y."""

    banks: int
    row_bytes: int
    access_bytes: int
    """What one read or write moves. The two are called accesses."""
    cycle: int
    """Of the accelerator."""
    clock: int
    """Of the device, which takes a command in each."""
    arrival: int
    """From the start of the cycle in which a burst's address is taken until its first command."""
    read_to_done: int
    write_to_done: int
    """Until the last of the access's data has crossed the pins."""
    access_to_access: int
    access_to_other_bank: int
    """To any command there."""
    read_to_write: int
    write_to_read: int
    read_to_close: int
    write_to_close: int
    close_to_activate: int
    activate_to_access: int
    activate_to_close: int
    activate_to_activate: int
    four_activates: int
    refresh: int
    """With the closing of all rows before it."""
    refresh_interval: int
    """Zero for never."""

    @property
    def bytes_per_cycle(self) -> float:
        """The most that the pins carry."""
        return self.access_bytes * self.cycle / self.access_to_access


@lru_cache(maxsize=64)
def bank_timing(config: Config) -> BankTiming | None:
    """None if `dram.standard` is `fixed`."""
    device = config.dram.device
    return None if device is None else _in_picoseconds(device, config)


@lru_cache(maxsize=64)
def latency_cycles(config: Config) -> int:
    """From a burst's address to its first beat, if DRAM is idle and its bank has no row open."""
    timing = bank_timing(config)
    if timing is None:
        return config.dram.latency
    return -(-(timing.arrival + timing.activate_to_access + timing.read_to_done) // timing.cycle)


@lru_cache(maxsize=64)
def peak_bytes_per_cycle(config: Config) -> float:
    """Of the bus or of the device's pins, whichever is slower."""
    timing, bus_bytes = bank_timing(config), config.dram.bytes_per_cycle
    return bus_bytes if timing is None else min(bus_bytes, timing.bytes_per_cycle)


@lru_cache(maxsize=64)
def slowest_burst_cycles(config: Config) -> int:
    """A loose bound on how long one burst holds up the next, for a watchdog."""
    timing = bank_timing(config)
    if timing is None:
        return config.dram.latency + BURST_BEATS
    most_bytes = BURST_BEATS * config.dram.bytes_per_cycle
    data = (most_bytes // timing.access_bytes + 2) * timing.access_to_access
    every_delay = sum(timing[timing._fields.index("cycle") : timing._fields.index("refresh") + 1])
    time = data + (most_bytes // timing.row_bytes + 2) * every_delay
    if timing.refresh_interval:
        time = time * timing.refresh_interval // (timing.refresh_interval - timing.refresh)
    return time // timing.cycle + BURST_BEATS


def _in_picoseconds(device: Device, config: Config) -> BankTiming:
    cycle = round(_PICOSECONDS_PER_MICROSECOND / config.clock_mhz)
    clock = round(_PICOSECONDS_PER_MICROSECOND / device.clock_mhz)
    read_clocks = device.t_cl + device.access_clocks
    write_clocks = device.t_cwl + device.access_clocks
    return BankTiming(
        banks=device.banks,
        row_bytes=device.row_bytes,
        access_bytes=device.access_bytes,
        cycle=cycle,
        clock=clock,
        arrival=cycle * (1 + config.dram.controller_latency),
        read_to_done=clock * read_clocks,
        write_to_done=clock * write_clocks,
        access_to_access=clock * device.t_ccd,
        access_to_other_bank=cycle * config.dram.bank_change_cycles,
        read_to_write=clock * max(read_clocks + device.t_rtw - device.t_cwl, 0),
        write_to_read=clock * (write_clocks + device.t_wtr),
        read_to_close=clock * device.t_rtp,
        write_to_close=clock * (write_clocks + device.t_wr),
        close_to_activate=clock * device.t_rp,
        activate_to_access=clock * device.t_rcd,
        activate_to_close=clock * device.t_ras,
        activate_to_activate=clock * device.t_rrd,
        four_activates=clock * device.t_faw,
        refresh=clock * (device.t_rp + device.t_rfc),
        refresh_interval=clock * device.t_refi,
    )
