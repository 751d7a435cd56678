"""The weight-stationary array, on whole models."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.networks import Network, random_network
from tilewright.accel import hazards
from tilewright.accel.isa import End, Gemm, Scan

SYSTOLIC = tw.Config().override({"gemm.dataflow": "systolic"})
SMALL = tw.Config.load("tiny").override(
    {"gemm.dataflow": "systolic", "gemm.block_in": 4, "vector.lanes": 4}
)


def test_resnet18_keeps_it_busy_on_a_tenth_of_the_weight_reads():
    broadcast, systolic = (tw.compile("resnet18", c).report() for c in (tw.Config(), SYSTOLIC))
    assert systolic.utilization >= 0.85
    assert 0 < systolic.sram_read_bytes["weight"] <= broadcast.sram_read_bytes["weight"] / 10
    assert systolic.sram_read_bytes["accumulator"] > broadcast.sram_read_bytes.get("accumulator", 0)


def test_a_tile_that_one_vector_uses_still_takes_a_cycle_for_each_row():
    fast_bus = SYSTOLIC.override({"dram.bytes_per_cycle": 64})
    tiles, rows = (256 // 16) ** 2, 16
    report = tw.compile("matmul:1x256x256", fast_bus).report()
    assert report.total_cycles > tiles * rows
    assert report.bottleneck == "pipeline"
    assert "trade gemm.block_in for gemm.block_out" in " ".join(str(report).split())


def test_passes_that_the_accumulators_cut_short_are_blamed_on_them():
    keys = {"dram.bytes_per_cycle": 64, "gemm.block_in": 64, "sram.accumulator_kib": 1}
    report = tw.compile("matmul:256x64x256", SYSTOLIC.override(keys)).report()
    assert "To help, raise sram.accumulator_kib." in " ".join(str(report).split())


def test_a_bus_that_brings_tiles_more_slowly_than_they_shift_in_is_the_bottleneck():
    assert tw.compile("matmul:1x256x256", SYSTOLIC).report().bottleneck == "bandwidth"


def test_more_positions_than_accumulator_rows_are_cut_into_pieces():
    net = Network((1, 9, 37, 20))
    graph, sample = net.build(net.conv(net.input, 20, (3, 3))), net.sample()
    result = tw.compile(graph, SYSTOLIC.override({"sram.accumulator_kib": 1})).run(sample)
    np.testing.assert_array_equal(result.outputs["y0"], *evaluate_graph(graph, sample))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Gemm(width=600, depth=17, output=4096, output_x_stride=1), "writes accumulator bytes"),
        (Scan(), "'scan' needs gemm.dataflow = 'broadcast'"),
    ],
)
def test_what_it_cannot_run_is_refused(op, message):
    with pytest.raises(tw.TilewrightError, match=message):
        hazards.check([op, End()], SYSTOLIC)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(8))
def test_the_rtl_gives_the_bits_in_the_simulators_cycles(seed):
    graph, sample = random_network(seed)
    sim, rtl = (tw.compile(graph, SMALL, device=device).run(sample) for device in ("sim", "rtl"))
    for found, expected in zip(rtl.outputs.values(), evaluate_graph(graph, sample), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert rtl.report.total_cycles == sim.report.total_cycles
