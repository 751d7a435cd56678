"""The designs that have names, as the keys in which they differ from `default`."""

from collections.abc import Mapping
from typing import Any

from tilewright.accel.boards import BOARDS, board_keys, board_of
from tilewright.accel.dram_config import Dram

SIZES: dict[str, dict[str, Any]] = {
    "tiny": {
        "gemm.block_in": 8,
        "gemm.block_out": 8,
        "vector.lanes": 8,
        "sram.activation_kib": 32,
        "sram.weight_kib": 32,
        "sram.accumulator_kib": 8,
        "sram.parameter_kib": 12,
        "dram.bytes_per_cycle": 4,
    },
    "default": {},
    "large": {
        "gemm.block_in": 32,
        "gemm.block_out": 32,
        "vector.lanes": 32,
        "sram.activation_kib": 1024,
        "sram.weight_kib": 512,
        "sram.accumulator_kib": 128,
        "sram.parameter_kib": 96,
        "dram.bytes_per_cycle": 16,
    },
}
"""Those that are for no board."""

_ON_A_BOARD = SIZES["tiny"] | {"sram.activation_kib": 128, "sram.weight_kib": 64}
_ACCELERATORS = {
    "ulx3s": _ON_A_BOARD | {"dram.bytes_per_cycle": 2},
    "ecpix5": _ON_A_BOARD | {"dram.bytes_per_cycle": 8},
    "arty-a7-100": _ON_A_BOARD | {"dram.bytes_per_cycle": 8},
}

# A Zynq's 64-bit port to one x16 DDR3-1066 of 4 Gbit, and one of its Cortex-A9s.
_PYNQ_Z1_DRAM = {
    "dram.standard": "ddr3-800",
    "dram.clock_mhz": 525,
    "dram.controller_latency": 20,
    "dram.t_cl": 7,
    "dram.t_cwl": 6,
    "dram.t_rcd": 7,
    "dram.t_rp": 7,
    "dram.t_ras": 20,
    "dram.t_wr": 8,
    "dram.t_rrd": 6,
    "dram.t_faw": 27,
    "dram.t_rfc": 137,
    "dram.t_refi": 4095,
}
_PYNQ_Z1 = _PYNQ_Z1_DRAM | {
    # The lanes take 48 of its 220 DSPs.
    "vector.lanes": 8,
    "fpga.array_dsps": 168,
    "host.clock_mhz": 650,
    "host.operations_per_cycle": 1,
}

PRESETS = {
    **SIZES,
    **{
        name: _ACCELERATORS[name] | board_keys(board, board.clock_mhz)
        for name, board in BOARDS.items()
    },
    "pynq-z1": _PYNQ_Z1,
}


def keys_that_follow(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """What else changes with a design that is on a board. The board's timings are of one DRAM, so
    they go when that does. In a LiteX system, DRAM and the host share the accelerator's clock."""
    board = board_of(before)
    if after["dram.standard"] != before["dram.standard"]:
        own = board_keys(board, before["clock_mhz"]) if board else _PYNQ_Z1_DRAM
        timings = {key: own[key] for key in own if key.startswith("dram.")}
        if timings.items() <= before.items():
            return {key: getattr(Dram(), key.removeprefix("dram.")) for key in timings}
    elif board and after["dram.clock_mhz"] == before["dram.clock_mhz"]:
        old, new = (board_keys(board, keys["clock_mhz"]) for keys in (before, after))
        return {key: value for key, value in new.items() if value != old[key]}
    return {}
