"""What the compiler makes of a banked DRAM. The simulator is the judge."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from benchmarks.dram import DDR3, LPDDR4, cycles_if_compiled_without_banks
from support.networks import Network
from tilewright.accel.isa import End, Load
from tilewright.compiler.accelerator.codegen.dram_heap import Heap
from tilewright.compiler.accelerator.tiling.costs import transfer_cycles
from tilewright.sim.timing import time_program

SDR = tw.Config().override({"dram.standard": "sdr-100"})


class Runs:
    """The window of a load."""

    def __init__(self, load):
        self.run_bytes, self.data_bytes = load.length, load.length * load.rows
        self.steps_in_dram = lambda: [(load.length, 1), (load.rows, load.dram_row_stride)]


@pytest.mark.parametrize("config", [SDR, DDR3, LPDDR4], ids=lambda config: config.dram.standard)
@pytest.mark.parametrize(
    ("length", "stride"), [(128, 128), (16, 64), (32, 256), (48, 96), (32, 2048), (16, 16384)]
)
def test_a_transfer_s_price_is_near_its_cycles(config, length, stride):
    load = Load(length=length, rows=1000, dram_row_stride=stride)
    cycles = time_program([load, End()], config, entry=1 << 26).total_cycles
    assert transfer_cycles(Runs(load), config) == pytest.approx(cycles, rel=0.25)


def test_tiles_are_chosen_for_fewer_changes_of_row():
    config = LPDDR4.override({"sram.activation_kib": 32, "sram.weight_kib": 32})
    model = "matmul:256x2048x64"
    cycles = tw.compile(model, config).report().total_cycles
    assert cycles < 0.95 * cycles_if_compiled_without_banks(model, config)


def test_the_operands_of_an_add_do_not_close_each_other_s_rows():
    net = Network((1, 64, 64, 32))
    model = net.build(net.add(net.input, net.builder.input("other", net.input.shape, "int8")))
    config = LPDDR4.override({"sram.activation_kib": 32, "dram.row_bytes": 8192})
    report, rows = tw.compile(model, config).report(), 3 * net.input.size_bytes / 8192
    assert report.dram_banks.conflicts < rows
    assert report.total_cycles < 0.98 * cycles_if_compiled_without_banks(model, config)


@pytest.mark.parametrize("config", [tw.Config(), SDR, DDR3.override({"dram.bytes_per_cycle": 128})])
def test_live_tensors_never_overlap_and_freed_room_is_used_again(config):
    random, heap, live = np.random.default_rng(0), Heap(config), {}
    for _ in range(500):
        size = int(random.integers(1, random.choice([200, 30_000])))
        address = heap.allocate(size, beside=list(live)[-2:])
        assert address not in live
        assert address % config.dram.bytes_per_cycle == 0
        live[address] = size
        assert all(
            a + live[a] <= b for a, b in itertools.pairwise([*sorted(live), heap.size_bytes])
        )
        if len(live) > 6:
            dead = int(random.choice(list(live)))
            heap.free(dead, live.pop(dead))
    assert heap.size_bytes < 12 * 30_000
