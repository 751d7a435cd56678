import csv
import itertools
import re

import pytest

from support.shared import shared
from tilewright import Config
from tilewright.accel.memories import SCRATCHPADS, capacity_bytes
from tilewright.hw_rtl.netlist import rtlil_file
from tilewright.hw_rtl.silicon.model import estimate, logic_nand2
from tilewright.hw_rtl.silicon.sram import WIDEST_BYTES, sram
from tilewright.hw_rtl.synthesis import structures

KEYS = [
    ("gemm.block_in", [4, 12, 16, 20, 128]),
    ("gemm.block_out", [4, 12, 16, 32, 128]),
    ("gemm.dataflow", ["broadcast", "systolic"]),
    ("gemm.sparsity", ["none", "2:4"]),
    ("sram.activation_kib", [64, 96, 192, 256]),
    ("sram.weight_kib", [64, 96, 128, 4096]),
    ("dram.bytes_per_cycle", [2, 8, 128]),
    ("dram.outstanding_bursts", [1, 8, 64]),
    *((f"queues.{name}", [1, 8, 64]) for name in ("fetch", "load", "weights", "store", "compute")),
    *((f"units.{name}", [False, True]) for name, _ in Config().units),
]


@pytest.mark.parametrize(("key", "values"), KEYS)
def test_more_hardware_takes_more_area_and_leaks_more(key, values):
    chips = [estimate(Config().override({key: value})) for value in values]
    for smaller, larger in itertools.pairwise(chips):
        assert smaller.area_mm2 < larger.area_mm2
        assert key.startswith("sram") or smaller.leakage_watts < larger.leakage_watts


def test_the_device_behind_the_bus_changes_nothing_on_chip():
    assert estimate(Config().override({"dram.standard": "ddr3-800"})) == estimate(Config())


def test_the_array_is_as_large_as_in_three_real_libraries():
    """An 8 by 8 array came to about 83,000 NAND2s in SG13G2, OSU 180 nm and Nangate 45 nm."""
    assert logic_nand2(Config.load("tiny"))["array"] == pytest.approx(83_000, rel=0.15)


def test_a_macro_is_within_a_tenth_of_cacti():
    with shared("technology/sram_45nm.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if int(row["word_bytes"]) <= WIDEST_BYTES]
    assert rows
    for row in rows:
        width = int(row["word_bytes"])
        macro = sram(8 * width, int(row["kib"]) * 1024 // width)
        assert macro == pytest.approx([float(row[name]) for name in macro._fields], rel=0.1)


def test_a_wide_or_deep_memory_is_several_macros():
    one = sram(128, 32768)
    assert sram(4 * 128, 2 * 32768) == pytest.approx((8 * one[0], 8 * one[1], one.access_ns))


ODD = {
    **{"gemm.block_in": 12, "gemm.block_out": 4, "sram.activation_kib": 24},
    **{"queues.load": 3, "dram.outstanding_bursts": 20, "sram.activation_banks": 4},
}


@pytest.mark.parametrize(
    "keys",
    [
        {},
        pytest.param(ODD, marks=pytest.mark.full),
        pytest.param(ODD | {"gemm.dataflow": "systolic"}, marks=pytest.mark.full),
        pytest.param(ODD | {"gemm.sparsity": "2:4"}, marks=pytest.mark.full),
    ],
)
def test_the_models_count_the_memories_that_the_rtl_has(keys):
    config = Config.load("tiny").override(keys)
    netlist = rtlil_file(config).read_text()
    built = [tuple(map(int, n)) for n in re.findall(r"memory width (\d+) size (\d+)", netlist)]
    rams = [ram for held in structures.rams(config).values() for ram in held]
    for ram in (*rams, *itertools.chain(*structures.queues(config).values())):
        assert built.count((ram.bits, ram.words)) >= ram.copies, ram
    assert sum(ram.copies for ram in rams) == netlist.count("$memrd_v2") - netlist.count(
        "CLK_ENABLE 0"
    )
    held = sum(ram.bits * ram.words * ram.copies for ram in rams)
    assert held >= 8 * sum(capacity_bytes(memory, config) for memory in SCRATCHPADS)
