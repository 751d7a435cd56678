"""The banked DRAM beside DRAMsim3, and what the compiler gains by knowing of it."""

from pathlib import Path
from typing import NamedTuple

import tilewright as tw
from benchmarks.tables import markdown
from tilewright.accel.dram_timing import latency_cycles
from tilewright.accel.isa import End, Load
from tilewright.accel.units.base import Bursts
from tilewright.sim.timing import time_program
from tilewright.sim.timing.dram import Dram

# Each bus is as fast as its DRAM.
DDR3 = tw.Config().override({"dram.standard": "ddr3-800", "clock_mhz": 200})
LPDDR4 = tw.Config().override(
    {"dram.standard": "lpddr4-3200", "clock_mhz": 400, "dram.bytes_per_cycle": 16}
)
BURSTS, MIB = 3072, 1 << 20
_STREAM_BYTES = 128


class Reads(NamedTuple):
    length: int
    stride: int

    def __str__(self) -> str:
        return f"{self.length}-byte reads, {self.stride:,} apart"

    def megabytes_per_second(self, config: tw.Config) -> float:
        """Of a whole program, with its fetches."""
        load = Load(length=self.length, rows=BURSTS, dram_row_stride=self.stride)
        cycles = time_program([load, End()], config, entry=64 * MIB).total_cycles
        return BURSTS * self.length / cycles * config.clock_mhz


class ReadReadWrite(NamedTuple):
    """Three sequential streams that take turns, a burst at a time."""

    apart: int

    def __str__(self) -> str:
        return f"Read, read, write, in streams {self.apart >> 10:,} KiB apart"

    def megabytes_per_second(self, config: tw.Config) -> float:
        """No program gives just this order, since its instructions come over the same bus."""
        dram, bus_bytes, accepted = Dram(config), config.dram.bytes_per_cycle, 0
        beats = [_STREAM_BYTES // bus_bytes]
        for number in range(BURSTS):
            turn, stream = divmod(number, 3)
            address = stream * self.apart + _STREAM_BYTES * turn
            bursts = Bursts(beats, bus_bytes, iter([address]), writes=stream == 2)
            _, accepted, last_beat = dram.take(
                bursts, iter(beats), grant=accepted, preempted=0, data_latency=0
            )
        return BURSTS * _STREAM_BYTES / last_beat * config.clock_mhz


DRAMSIM3: dict[Reads | ReadReadWrite, tuple[int, int]] = {
    Reads(128, 128): (1550, 5680),
    Reads(16, 64): (1479, 2624),
    Reads(32, 256): (1387, 3491),
    Reads(32, 2048): (746, 848),
    Reads(16, 16384): (298, 251),
    ReadReadWrite(MIB + 4096): (1379, 3965),
    ReadReadWrite(MIB): (1054, 1809),
}
"""MB/s of DDR3 and of LPDDR4, from DRAMsim3 (commit 2981759) with an in-order controller."""


def accuracy_table() -> str:
    rows = []
    for pattern, references in DRAMSIM3.items():
        cells: list[object] = [str(pattern)]
        for config, reference in zip((DDR3, LPDDR4), references, strict=True):
            rate = pattern.megabytes_per_second(config)
            cells += [round(rate), reference, f"{rate / reference - 1:+.1%}"]
        rows.append(cells)
    beside = ("DRAMsim3", "Error")
    return markdown(("Pattern, in MB/s", "DDR3", *beside, "LPDDR4", *beside), rows)


_DESIGNS = {
    "`default`, SDR": tw.Config().override({"dram.standard": "sdr-100"}),
    "`default`, DDR3": DDR3,
    "`tiny`, LPDDR4": tw.Config.load("tiny").override(
        {"dram.standard": "lpddr4-3200", "clock_mhz": 800, "dram.bytes_per_cycle": 8}
    ),
}


def cycles_if_compiled_without_banks(model: object, config: tw.Config) -> int:
    fixed = config.override({"dram.standard": "fixed", "dram.latency": latency_cycles(config)})
    segments = tw.compile(model, fixed).program.segments
    return sum(time_program(s.instructions, config, s.entry).total_cycles for s in segments)


def compiler_table(models: Path) -> str:
    files = {name: models / name / "model.tflite" for name in ("kws", "vww", "fastestdet")}
    named = {name: file for name, file in files.items() if file.exists()}
    rows = []
    for name in (*named, "mobilenet_v2", "resnet18"):
        model, cells = named.get(name, name), [name]
        for config in _DESIGNS.values():
            cycles = tw.compile(model, config).report().total_cycles
            change = cycles / cycles_if_compiled_without_banks(model, config) - 1
            cells.append(f"{cycles:,} ({change:+.1%})")
        rows.append(cells)
    return markdown(("Cycles", *_DESIGNS), rows)
