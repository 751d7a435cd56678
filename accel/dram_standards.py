"""The DRAM devices that `dram.standard` names."""

from typing import NamedTuple


class Device(NamedTuple):
    """What a data sheet says. Each field is a key of `Dram`, which describes it. The timings, whose
    names begin with `t_`, are in the device's own clocks."""

    clock_mhz: float
    data_bits: int
    data_rate: int
    burst_length: int
    banks: int
    row_bytes: int
    t_cl: int
    t_cwl: int
    t_rcd: int
    t_rp: int
    t_ras: int
    t_rtp: int
    t_wr: int
    t_wtr: int
    t_rtw: int
    t_ccd: int
    t_rrd: int
    t_faw: int
    t_rfc: int
    t_refi: int

    @property
    def access_bytes(self) -> int:
        """What one read or write command moves, wanted or not."""
        return self.burst_length * self.data_bits // 8

    @property
    def access_clocks(self) -> int:
        return self.burst_length // self.data_rate


FIXED = "fixed"
"""No device: every burst takes `dram.latency`."""

# One x16 chip of each. SDR's timings are those of Micron's MT48LC16M16A2 at 100 MHz, and the
# others' are those with which DRAMsim3 gave the figures in docs/memory.md.
_NAMES = ("sdr-100", "ddr3-800", "lpddr4-3200")
_TABLE: dict[str, tuple[int, int, int]] = {
    "clock_mhz": (100, 400, 1600),
    "data_bits": (16, 16, 16),
    "data_rate": (1, 2, 2),
    "burst_length": (1, 8, 16),
    "banks": (4, 8, 8),
    "row_bytes": (1024, 2048, 2048),
    "t_cl": (2, 6, 28),
    "t_cwl": (0, 5, 14),
    "t_rcd": (2, 6, 29),
    "t_rp": (2, 6, 29),
    "t_ras": (5, 15, 68),
    "t_rtp": (1, 4, 12),
    "t_wr": (2, 6, 29),
    "t_wtr": (0, 4, 16),
    "t_rtw": (1, 2, 2),
    "t_ccd": (1, 4, 8),
    "t_rrd": (2, 4, 16),
    "t_faw": (0, 20, 64),
    "t_rfc": (7, 64, 288),
    "t_refi": (781, 3120, 6246),
}

STANDARDS = {
    name: Device(**{key: values[column] for key, values in _TABLE.items()})
    for column, name in enumerate(_NAMES)
}
