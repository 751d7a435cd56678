"""What travels between the units that move data."""

from enum import IntEnum

from amaranth.lib import data, stream

from tilewright.accel.config import Config
from tilewright.accel.memories import SCRATCHPADS, row_count
from tilewright.accel.timing import BURST_BEATS
from tilewright.hw_rtl.design.axi import DRAM_ADDRESS_BITS


class Target(IntEnum):
    """Where a read's beats go."""

    FETCH = 0
    ACTIVATION = 1
    WEIGHT = 2
    PARAMETER = 3


def on_chip_bits(config: Config) -> int:
    return max(row_count(memory, config) - 1 for memory in SCRATCHPADS).bit_length()


def tag_layout(config: Config) -> data.StructLayout:
    """What the data side must know of a burst."""
    bus_bytes = config.dram.bytes_per_cycle
    return data.StructLayout(
        {
            "target": Target,
            "address": on_chip_bits(config),  # of the first wanted byte, or of the first row
            "offset": range(bus_bytes),  # the first wanted byte of the first beat
            "last_byte": range(bus_bytes),  # the last wanted byte of the last beat
            "last_beat": range(BURST_BEATS),
            "packed": 1,  # it is for the unpacker
            "sparse": int(config.gemm.is_sparse),  # indices follow each tile
            "opens": 1,  # the instruction's first burst
            "closes": 1,  # its last
        }
    )


def burst_layout(config: Config) -> data.StructLayout:
    return data.StructLayout({"dram": DRAM_ADDRESS_BITS, "size": 3, "tag": tag_layout(config)})


def beat_layout(config: Config) -> data.StructLayout:
    bus_bytes = config.dram.bytes_per_cycle
    return data.StructLayout(
        {
            "address": on_chip_bits(config),  # of byte lane 0, or of the transfer's first row
            "mask": bus_bytes,
            "offset": range(bus_bytes),
            "packed": 1,
            "sparse": 1,
            "opens": 1,
            "closes": 1,
            "ends_burst": 1,
            "error": 1,
            "data": 8 * bus_bytes,
        }
    )


def read_beats(config: Config) -> stream.Signature:
    return stream.Signature(beat_layout(config), always_ready=True)
