import pickle

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network, cramped_config, random_network
from support.reports import awkward_report, convolutions, report_of
from tilewright.accel.isa import Engine, Weighted
from tilewright.accel.machine import machine_of
from tilewright.accel.trace import FETCH
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.ops.nn import MatMul

WIDE = {"gemm.block_in": 32, "gemm.block_out": 32, "vector.lanes": 32}
WAITS = {
    Engine.WEIGHTS: "waiting_for_weights",
    Engine.LOAD: "waiting_for_activations",
    FETCH: "waiting_for_instructions",
}


def macs_of_unread_rows(module):
    """Bands leave out the last rows of a stage if the next one's stride never reaches them."""
    unit_of, total = machine_of(module.config).unit_of, 0
    for segment in module.program.segments:
        for layer, positions in segment.layers:
            ops = (segment.instructions[position] for position in positions)
            work = [unit_of[type(x)].work(x, module.config) for x in ops if isinstance(x, Weighted)]
            if "bands of" in layer.tiling:
                total += max(layer.macs - sum(x.macs + x.skipped_macs for x in work), 0)
    return total


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(5, 60))]
)
def test_the_parts_add_up_to_what_the_trace_counted(seed):
    module = tw.compile(random_network(seed)[0], cramped_config(np.random.default_rng(seed)))
    report, traces = module.report().detailed(), module.traces
    for layer in report.layers:
        assert sum(dict(layer.breakdown).values()) == sum(layer.causes.values()) == layer.cycles
    assert report.total_cycles == sum(trace.total_cycles for trace in traces)
    assert sum(x.dram_read_bytes for x in report.layers) == sum(t.dram_read_bytes for t in traces)
    assert sum(x.dram_write_bytes for x in report.layers) == sum(t.dram_write_bytes for t in traces)

    rounding = len(report.layers) + len(traces)
    made_macs = report.macs - report.skipped_macs - macs_of_unread_rows(module)
    assert abs(report.breakdown.useful - made_macs / module.config.multipliers) <= rounding
    for stall, part in WAITS.items():
        counted = sum(
            trace.stalls[position, stall]
            for segment, trace in zip(module.program.segments, traces, strict=True)
            for position, op in enumerate(segment.instructions)
            if op.engine is Engine.COMPUTE
        )
        assert abs(getattr(report.breakdown, part) - counted) <= rounding


@pytest.mark.parametrize(
    ("model", "changes", "cause", "words"),
    [
        ("matmul:512x128x128", {}, "compute", "the array itself"),
        ("matmul:1x512x512", {"dram.bytes_per_cycle": 4}, "bandwidth", "DRAM bandwidth"),
        ("matmul:1x512x512", {"dram.latency": 1000}, "latency", "DRAM latency"),
        ("matmul:512x64x16", {"vector.lanes": 4, "dram.bytes_per_cycle": 64}, "vector", "vector"),
    ],
)
def test_a_known_cause_is_named(model, changes, cause, words):
    report = report_of(model, changes)
    assert report.bottleneck == report.layers[0].bottleneck == cause
    assert words in report.summary.partition("bottleneck is")[2]


def test_three_input_channels_are_named_as_padding():
    report = report_of(convolutions([3, 16], side=64), {"dram.bytes_per_cycle": 64})
    assert report.bottleneck == "padding"
    assert "runs of 9 inputs fill 56% of the array's 16 rows" in report.layers[0].explanation


def test_a_depthwise_layer_is_named():
    net = Network((1, 32, 32, 32))
    layer = net.build(net.conv(net.input, 32, (3, 3), groups=32))
    assert report_of(layer).bottleneck == "bandwidth"
    assert report_of(layer, {"units.line_buffers": False}).bottleneck == "depthwise"
    assert report_of(layer, {"dram.bytes_per_cycle": 64}).bottleneck == "depthwise"


def test_a_tiny_scratchpad_is_named_and_a_large_one_is_not():
    def with_scratchpads(kib):
        sizes = {"sram.weight_kib": kib, "sram.activation_kib": kib, "dram.bytes_per_cycle": 4}
        return report_of("matmul:512x512x512", WIDE | sizes)

    tiny, large = with_scratchpads(16), with_scratchpads(1024)
    assert tiny.bottleneck in ("weight_sram", "activation_sram")
    assert "16 KiB" in tiny.layers[0].explanation
    once = 2 * 512 * 512
    assert once < tiny.layers[0].reloaded_bytes <= tiny.dram_read_bytes - once
    assert large.layers[0].reloaded_bytes == 0


def test_a_tensor_that_does_not_stay_on_chip_counts_as_spilled():
    graph = convolutions([16] * 5, side=64)
    cramped, roomy = (report_of(graph, {"sram.activation_kib": kib}) for kib in (16, 1024))
    assert sum(layer.spilled_bytes for layer in cramped.layers) >= 2 * 64 * 64 * 16
    assert sum(layer.spilled_bytes for layer in roomy.layers) == 0


def test_energy_is_counts_times_costs():
    report = report_of("matmul:64x32x48", {"energy.mac_pj": 2, "energy.dram_pj_per_byte": 100})
    picojoules = {name: joules * 1e12 for name, joules in report.energy}
    assert picojoules["array"] == pytest.approx(2 * 64 * 32 * 48)
    assert picojoules["vector"] == pytest.approx(3.2 * 64 * 32)
    moved = report.dram_read_bytes + report.dram_write_bytes
    assert picojoules["dram"] == pytest.approx(100 * moved)
    assert report.energy_joules_estimate * 1e12 == pytest.approx(sum(picojoules.values()))


def test_four_times_the_sram_costs_twice_as_much_for_each_access():
    sizes = {key: value for key, value in tw.Config().to_dict().items() if key.endswith("_kib")}
    small = report_of("matmul:4x16x16")
    large = report_of("matmul:4x16x16", {key: 4 * value for key, value in sizes.items()})
    assert large.energy.sram == pytest.approx(2 * small.energy.sram)


def test_a_float_model_is_told_the_way_onto_the_accelerator():
    builder = GraphBuilder("floats")
    x, weights = builder.input("x", (4, 8), "float32"), builder.constant(np.ones((8, 8), "float32"))
    builder.output("y", builder.apply(MatMul(), x, weights))
    graph = builder.build()
    report = report_of(graph)
    assert "--quantize" in str(report)
    assert "wholly on the host" in report.summary
    assert report.layers[0].handover_bytes == 2 * 4 * 8 * 4
    slower = report_of(graph, {"host.clock_mhz": 500})
    assert slower.host_seconds_estimate == pytest.approx(2 * report.host_seconds_estimate)
    assert "--quantize" not in str(tw.compile(graph, device="host").report())
    assert "float32" in report.to_html()


def test_occupancy_peaks_at_the_weights_that_a_small_layer_holds():
    occupancy = report_of("matmul:256x16x64").detailed().details.occupancy
    assert max(occupancy["weight"].live_bytes) == 16 * 64
    assert max(occupancy["accumulator"].live_bytes) == 0


def test_details_wait_until_they_are_asked_for_and_stay_out_of_pickles():
    report = awkward_report()
    assert report.details is None
    assert pickle.loads(pickle.dumps(report)) == report
    assert "gemm" in report.detailed().details.listings[0].assembly


def test_what_if_advice_is_what_compiling_again_gives():
    module = tw.compile("matmul:1x256x256")
    best = module.what_if()[0]
    assert best.changes == {"dram.bytes_per_cycle": 16}
    assert best.total_cycles == report_of("matmul:1x256x256", best.changes).total_cycles
    assert best.cycle_ratio == best.total_cycles / module.report().total_cycles


@pytest.mark.full
def test_the_rtl_gives_the_same_diagnosis():
    module = tw.compile(convolutions([3, 16, 16]), "tiny")
    simulated, measured = module.report(), module.run(device="rtl").report
    assert [x.bottleneck for x in measured.layers] == [x.bottleneck for x in simulated.layers]
    assert measured.energy == simulated.energy
    for (_, a), (_, b) in zip(measured.breakdown, simulated.breakdown, strict=True):
        assert abs(a - b) <= 0.02 * measured.total_cycles


@pytest.mark.parametrize(("key", "rate"), [("clock_mhz", 1e300), ("host.clock_mhz", 1e-300)])
def test_a_rate_that_overflows_the_times_is_named(key, rate):
    with pytest.raises(tw.TilewrightError, match=f"{key} = .*: a report needs it from"):
        report_of("matmul:8x8x8", {key: rate})
