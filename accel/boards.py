"""The boards that `tilewright soc` builds for, as the keys that describe their DRAM and host.

Each has a VexRiscv and LiteDRAM on the accelerator's clock. The timings are those that LiteDRAM
keeps, which rounds a data sheet's up to whole cycles and adds the steps of its state machines.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewright.accel.dram_standards import STANDARDS
from tilewright.accel.errors import TilewrightError, did_you_mean


class Time(NamedTuple):
    """As a data sheet states it: the longer of the two."""

    clocks: int = 0
    ns: float = 0


@dataclass(frozen=True)
class Chip:
    """One x16 DRAM, under LiteDRAM's name for it."""

    name: str
    standard: str
    """The one that has its banks, rows and bursts."""
    size_bytes: int
    t_rp: Time
    t_rcd: Time
    t_ras: Time
    t_wr: Time
    t_wtr: Time
    t_rrd: Time
    t_rfc: Time
    t_faw: Time


@dataclass(frozen=True)
class Board:
    name: str
    part: str
    clock_mhz: float
    clock_range_mhz: tuple[float, float]
    """Where its PLL works and its PHY has the latency below."""
    chip: Chip
    phases: int
    """DRAM's clocks in a cycle."""
    phy_read_cycles: int
    """From a read command to its data, at the controller."""


_SDR = Chip(
    name="MT48LC16M16",
    standard="sdr-100",
    size_bytes=32 << 20,
    t_rp=Time(ns=20),
    t_rcd=Time(ns=20),
    t_ras=Time(ns=44),
    t_wr=Time(ns=15),
    t_wtr=Time(2),
    t_rrd=Time(ns=15),
    t_rfc=Time(ns=66),
    t_faw=Time(),
)
_DDR3_2_GBIT = Chip(
    name="MT41K128M16",
    standard="ddr3-800",
    size_bytes=256 << 20,
    t_rp=Time(ns=13.75),
    t_rcd=Time(ns=13.75),
    t_ras=Time(ns=35),
    t_wr=Time(ns=13.75),
    t_wtr=Time(4, 7.5),
    t_rrd=Time(4, 10),
    t_rfc=Time(ns=160),
    t_faw=Time(ns=40),
)
_DDR3_4_GBIT = replace(_DDR3_2_GBIT, name="MT41K256M16", size_bytes=512 << 20, t_rfc=Time(ns=260))

BOARDS = {
    board.name: board
    for board in (
        Board("ulx3s", "ecp5-85f", 40, (20, 100), _SDR, 1, phy_read_cycles=3),
        Board("ecpix5", "ecp5-85f", 50, (40, 100), _DDR3_4_GBIT, 2, phy_read_cycles=13),
        Board("arty-a7-100", "xc7a100t", 80, (50, 100), _DDR3_2_GBIT, 4, phy_read_cycles=8),
    )
}

_REFRESH_INTERVAL_NS = 64e6 / 8192
_PORT_CYCLES = 7
"""Of a read, in the accelerator's port and in LiteDRAM's queues, apart from the PHY's."""
_BANK_CHANGE_CYCLES = 4
"""LiteDRAM drains one bank's queue before it fills the next."""
_ROW_CHANGE_CYCLES = 1
"""To see that the row is not open."""
_REFRESH_CYCLES = 5
"""To stop the banks and start them again."""

_VEXRISCV = {
    "host.core": "rv32im",
    "host.operations_per_cycle": 0.4,
    "host.launch_cycles": 800,
    "host.cache_cycles_per_kib": 0,  # It writes through, and drops all its lines at once.
    "host.copy_cycles_per_kib": 32 * 90,  # A line's eight stores each wait for LiteDRAM.
    "host.offload": "all",
}


def find_board(name: str) -> Board:
    key = name.strip().lower().replace("_", "-")
    if key not in BOARDS:
        raise TilewrightError(
            f"unknown board '{name}'.{did_you_mean(key, BOARDS)} "
            f"The boards are {', '.join(BOARDS)}; for another, `tilewright rtl` writes the Verilog."
        )
    return BOARDS[key]


def board_keys(board: Board, clock_mhz: float) -> dict[str, Any]:
    """All that the board decides, with everything on it running at this clock."""
    least, most = board.clock_range_mhz
    if not least <= clock_mhz <= most:
        raise TilewrightError(
            f"clock_mhz = {clock_mhz:g}: on {board.name}, it should be from {least} to {most}"
        )
    dram = {f"dram.{name}": value for name, value in _dram_keys(board, clock_mhz).items()}
    return {"clock_mhz": clock_mhz, "host.clock_mhz": clock_mhz} | dram | _VEXRISCV


def board_of(keys: Mapping[str, Any]) -> Board | None:
    """The board whose DRAM and host clock a design has, at the design's own clock."""
    clock_mhz = keys["clock_mhz"]
    for board in BOARDS.values():
        least, most = board.clock_range_mhz
        if least <= clock_mhz <= most and keys["host.clock_mhz"] == clock_mhz:
            dram = _dram_keys(board, clock_mhz)
            if all(keys[f"dram.{name}"] == value for name, value in dram.items()):
                return board
    return None


def is_decided_by_board(key: str) -> bool:
    """Of DRAM's keys, only two describe the accelerator."""
    is_own = key in ("dram.bytes_per_cycle", "dram.outstanding_bursts")
    return key.startswith(("dram.", "host.")) and not is_own


def controller_cycles(time: Time, board: Board, clock_mhz: float) -> int:
    """The two commands may fall in any phases, so the worst pair counts."""
    cycle_ns = 1000 / clock_mhz
    worst_ns = time.ns + cycle_ns * (1 - 1 / board.phases)
    return max(math.ceil(time.clocks / board.phases), math.ceil(worst_ns / cycle_ns))


def _dram_keys(board: Board, clock_mhz: float) -> dict[str, Any]:
    chip, phases, device = board.chip, board.phases, STANDARDS[board.chip.standard]

    def clocks(time: Time, more_cycles: int = 0) -> int:
        return (controller_cycles(time, board, clock_mhz) + more_cycles) * phases

    read_clocks = device.t_cl + device.access_clocks
    read_to_write_clocks = (board.phy_read_cycles + 1) * phases
    read_cycles = _PORT_CYCLES + board.phy_read_cycles
    return {
        "standard": chip.standard,
        "controller_latency": read_cycles - math.ceil(read_clocks / phases),
        "bank_change_cycles": _BANK_CHANGE_CYCLES,
        "clock_mhz": clock_mhz * phases,
        "t_rcd": clocks(chip.t_rcd, _ROW_CHANGE_CYCLES),
        "t_rp": clocks(chip.t_rp),
        "t_ras": clocks(chip.t_ras, _ROW_CHANGE_CYCLES),
        "t_wr": clocks(chip.t_wr),
        "t_wtr": clocks(chip.t_wtr, 1),
        "t_rtw": read_to_write_clocks - read_clocks + device.t_cwl,
        "t_rrd": clocks(chip.t_rrd),
        "t_faw": clocks(chip.t_faw),
        "t_rfc": clocks(chip.t_rfc, _REFRESH_CYCLES),
        "t_refi": math.ceil(_REFRESH_INTERVAL_NS * clock_mhz / 1000) * phases,
    }
