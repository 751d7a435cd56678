"""The whole time of a run: the accelerator, the host's layers and the launches."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilewright as tw
from support.networks import Network
from support.reports import report_of, with_host_layers
from support.shared import model_file
from tilewright import graph
from tilewright.report.units import seconds_text
from tilewright.report.views.losses import host_operators, losses, time_parts

FREE_CACHE = {"host.cache_cycles_per_kib": 0}


def host_report(shapes, *steps):
    builder = graph.GraphBuilder("moves")
    values = [builder.input(f"x{n}", shape, "float32") for n, shape in enumerate(shapes)]
    for op, *constants in steps:
        values = [builder.apply(op, *values, *map(builder.constant, constants))]
    builder.output("y", *values)
    return report_of(builder.build())


def test_the_parts_add_up_and_the_summary_leads_with_their_sum():
    report = with_host_layers().report()
    parts = report.seconds, report.host_seconds_estimate, report.launch_seconds_estimate
    assert min(parts) > 0 and report.end_to_end_seconds == pytest.approx(sum(parts))
    assert report.launches == 3
    assert report.summary.startswith(f"network takes {seconds_text(sum(parts))} end to end: ")
    assert all(seconds_text(part) in report.summary for part in parts)
    rows = time_parts(report, most_operators=1)
    assert sum(row.seconds for row in rows if not row.is_inside) == pytest.approx(sum(parts))
    assert sum(row.seconds for row in rows if row.is_inside) == pytest.approx(sum(parts[:2]))
    assert sum(x.launch_seconds_estimate for x in report.layers) == pytest.approx(parts[2])


def test_a_launch_costs_the_hosts_cycles_that_the_configuration_gives():
    changes = FREE_CACHE | {"host.launch_cycles": 700, "host.clock_mhz": 50}
    report = with_host_layers(changes).report()
    assert report.launch_seconds_estimate == pytest.approx(3 * 700 / 50e6)
    assert with_host_layers(device="host").report().launches == 0


def test_the_cache_is_maintained_for_what_changes_sides():
    report = with_host_layers({"host.launch_cycles": 0, "host.cache_cycles_per_kib": 1}).report()
    kib = [round(layer.launch_seconds_estimate * 1e9) for layer in report.layers]
    image = 24 * 24 * 16 // 1024
    assert kib == [image + image, 0, 0, image + image, 0, 0, 2 * image + image]


def test_inputs_are_copied_at_the_first_launch_and_outputs_at_the_last():
    changes = FREE_CACHE | {"host.launch_cycles": 0, "host.copy_cycles_per_kib": 1024}
    report = tw.compile("matmul:4x20x40", tw.Config().override(changes)).report()
    assert report.launch_seconds_estimate * 1e9 == pytest.approx(4 * 40 + 4 * 20)
    layers = with_host_layers(changes).report().layers
    paid = [number for number, layer in enumerate(layers) if layer.launch_seconds_estimate]
    assert paid == [0, 6]


def test_a_core_with_no_floating_point_pays_for_floats_only():
    def slowdown(dtype):
        builder = graph.GraphBuilder("product")
        x = builder.input("x", (100,), dtype)
        builder.output("y", builder.apply(graph.op("multiply"), x, x))
        configs = (tw.Config().override({"host.core": core}) for core in ("rv32im", "application"))
        soft, hard = (tw.compile(builder.build(), c, device="host").report() for c in configs)
        return soft.host_seconds_estimate / hard.host_seconds_estimate

    assert slowdown("int32") == 1 and 20 < slowdown("float32") < slowdown("float64")


def test_a_host_can_offload_even_its_light_work():
    def on_host(offload):
        config = tw.Config().override({"host.offload": offload})
        layers = tw.compile(model_file("kws"), config).report().layers
        return [op for layer in layers if layer.device == "host" for op in layer.ops]

    assert (on_host("auto"), on_host("all")) == (["quantized_softmax"], [])


def test_a_slice_of_a_result_needs_only_its_own_bytes_invalidated():
    net = Network((64, 1024))
    few = net.builder.apply(graph.op("slice", start=(0, 0), size=(1, 16)), net.lookup(net.input))
    report = report_of(net.build(few), {"host.launch_cycles": 0, "host.cache_cycles_per_kib": 1})
    assert round(report.launch_seconds_estimate * 1e9) == 64 + 1


@pytest.mark.parametrize(
    ("changes", "loss", "words"),
    [
        (
            {"host.clock_mhz": 50, "host.launch_cycles": 0} | FREE_CACHE,
            "host layers",
            "concatenate",
        ),
        ({"host.launch_cycles": 10**6}, "launches", "host.launch_cycles"),
    ],
)
def test_the_host_is_ranked_among_the_losses(changes, loss, words):
    report = with_host_layers(changes).report()
    assert report.bottleneck == "host" and "the bottleneck is the host" in report.summary
    assert losses(report)[0].label == loss and words in losses(report)[0].advice


def test_a_run_without_host_layers_blames_its_launch():
    report = tw.compile(
        "matmul:8x8x8", tw.Config().override({"host.launch_cycles": 10**6})
    ).report()
    assert "the bottleneck is launching the accelerator (" in report.summary


@pytest.mark.parametrize("axis", [0, 1])
def test_a_concatenation_costs_a_load_and_a_store_however_many_its_pieces(axis):
    for pieces in (2, 32, 128):
        shape = (256 // pieces, 256)[:: -1 if axis else 1]
        report = host_report([shape] * pieces, (graph.op("concatenate", axis=axis),))
        assert report.host_seconds_estimate == pytest.approx(2 * 65_536 / 2 / 1e9)


SIXTEEN = graph.op("slice", start=(5, 0), size=(1, 16))


@pytest.mark.parametrize(
    "steps",
    [
        [(SIXTEEN,)],
        [(graph.op("transpose", permutation=(1, 0)),), (SIXTEEN,)],
        [(graph.op("reshape", shape=(-1,)),), (graph.op("gather"), np.arange(16, dtype="int32"))],
    ],
    ids=["slice", "fused", "gather"],
)
def test_taking_16_floats_of_a_million_costs_16(steps):
    (layer,) = host_report([(1024, 1024)], *steps).layers
    assert layer.handover_bytes == 2 * 16 * 4
    assert layer.host_seconds_estimate < 16 * 10 / 1e9


def test_a_gather_of_whole_rows_costs_about_as_much_as_copying_them():
    report = host_report([(64, 1024)], (graph.op("gather"), np.arange(0, 64, 2, dtype="int32")))
    assert report.host_seconds_estimate == pytest.approx(2 * 32 * 1024 / 2 / 1e9, rel=0.01)


def test_a_fused_layers_time_is_shared_among_its_operators():
    steps = (graph.op("transpose", permutation=(1, 0)),), (graph.op("exp"),)
    (layer,) = host_report([(64, 64)], *steps).layers
    shares = layer.host_seconds_by_operator
    assert list(shares) == ["transpose", "exp"] and shares["exp"] > 5 * shares["transpose"]
    assert sum(shares.values()) == pytest.approx(layer.host_seconds_estimate)


def test_host_time_goes_by_the_files_operators_also_in_a_saved_module(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("Resize", ["c", "", "scales"], ["r"]),
        helper.make_node("Softmax", ["r"], ["y"]),
    ]
    constants = {"w": np.ones((4, 3, 1, 1), "float32"), "scales": np.array([1, 1, 2, 2], "float32")}
    x, y = (helper.make_tensor_value_info(*v) for v in (("x", 1, [1, 3, 8, 8]), ("y", 1, None)))
    stored = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "net", [x], [y], stored)), tmp_path / "m")
    module = tw.compile(tmp_path / "m")
    module.save(tmp_path / "m.twm")
    for each in (module, tw.load(tmp_path / "m.twm")):
        assert dict(host_operators(each.report())).keys() == {
            "Conv",
            "Resize",
            "Softmax",
            "transpose",
        }


def test_what_if_ranks_by_the_whole_time():
    module = with_host_layers({"host.clock_mhz": 100})
    trials, baseline = module.what_if(), module.report()
    assert trials[0].changes == {"host.clock_mhz": 200} and trials[0].cycle_ratio == 1
    for trial in trials[:2]:
        again = tw.compile(module.source.graph, module.config.override(trial.changes)).report()
        assert trial.end_to_end_seconds == again.end_to_end_seconds
        assert trial.time_ratio == again.end_to_end_seconds / baseline.end_to_end_seconds


def test_what_if_tries_a_faster_host_where_launches_are_the_loss():
    module = tw.compile("matmul:16x16x16", tw.Config().override({"host.launch_cycles": 20_000}))
    assert module.what_if()[0].changes == {"host.clock_mhz": 2000}


def test_layers_are_compared_by_time_when_the_clocks_differ():
    a, b = (report_of("matmul:64x64x64", {"clock_mhz": mhz}) for mhz in (100, 200))
    (row,) = tw.Comparison(a, b).rows
    assert row.cells[:2] == [seconds_text(a.seconds), seconds_text(b.seconds)]
    assert row.cells[3] == "-50%"


def test_a_report_says_that_it_is_of_a_batch():
    assert "a batch of 4 samples" in str(tw.compile("matmul:4x8x8", batch=4).report())


def test_quantising_is_not_advised_where_it_would_do_nothing():
    builder = graph.GraphBuilder("doubles")
    x = builder.input("x", (4, 8), "float64")
    builder.output("y", builder.apply(graph.op("matmul"), x, builder.constant(np.ones((8, 8)))))
    assert "--quantize" not in str(report_of(builder.build()))


def test_a_comparison_goes_by_the_whole_time():
    a = with_host_layers().report()
    b = with_host_layers({"dram.bytes_per_cycle": 16, "host.clock_mhz": 100}).report()
    summary = tw.Comparison(a, b).summary
    assert re.match(r"B takes \d+% more time end to end", summary)
    assert f"{a.total_cycles - b.total_cycles:,} fewer cycles" in summary


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("fastestdet", "CONCATENATION"),
        pytest.param("yolov8n", "RESIZE_NEAREST_NEIGHBOR", marks=pytest.mark.full),
    ],
)
def test_a_detector_with_host_layers_is_exact_and_leads_with_its_whole_time(
    cli, tmp_path, name, operator
):
    path = model_file(name)
    files = (
        "--input",
        path.with_name("input.npy"),
        "--output",
        tmp_path / "y",
        "--json",
        tmp_path / "r",
    )
    status, out, _ = cli("run", path, "--set", "units.move=false", *files)
    np.testing.assert_equal(
        dict(np.load(tmp_path / "y")), dict(np.load(path.with_name("expected.npz")))
    )
    report = json.loads((tmp_path / "r").read_text())
    whole = sum(
        report[key] for key in ("seconds", "host_seconds_estimate", "launch_seconds_estimate")
    )
    assert report["end_to_end_seconds"] == pytest.approx(whole) and report["launches"] > 1
    assert status == 0 and out.startswith(f"model.tflite takes {seconds_text(whole)} end to end")
    assert len(out.splitlines()) <= 60 and operator in out
