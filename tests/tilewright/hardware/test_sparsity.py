"""The array that skips zeros, and the ways to give weights the pattern that it needs."""

import json

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.networks import Network, cramped_config, random_network
from tilewright import te
from tilewright.accel import hazards, sparse_weights
from tilewright.accel.isa import End, SparseGemm
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.ops.quantized import QuantizedMatMul

KEY = {"gemm.sparsity": "2:4"}
SPARSE = tw.Config().override(KEY)
SMALL = tw.Config.load("tiny").override(KEY | {"gemm.block_in": 4, "vector.lanes": 4})


def assert_has_the_bits_of_its_graph(module, sample):
    result, expected = module.run(sample), evaluate_graph(module.source.graph, sample)
    for found, wanted in zip(result.outputs.values(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    return result.report


def test_pruning_keeps_the_two_that_are_furthest_from_the_zero_point():
    weights = np.array([[-128, 127, 3, 0, 5, 1, 5, 5, 9, -9, 4]], np.int8)
    expected = [[-128, 127, 3, 3, 5, 1, 3, 3, 9, -9, 3]]
    assert sparse_weights.pruned(weights, axis=1, zero=3).tolist() == expected
    assert sparse_weights.pruned(weights.T, axis=0, zero=3).T.tolist() == expected


def test_a_sparse_tile_is_its_values_and_then_their_indices():
    config = SMALL.override({"gemm.block_out": 4})
    tile = np.zeros((8, 4), np.int8)
    tile[[1, 3], 0], tile[[4, 6], 3] = (11, 13), (24, 26)
    values = [11, 0, 0, 0, 13, 0, 0, 0, 0, 0, 0, 24, 0, 0, 0, 26]
    indices = [0b00_00_00_01, 0b01_01_01_11, 0b00_00_00_00, 0b10_01_01_01]
    assert sparse_weights.encode(tile, 0, config).tolist() == values + indices


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(5, 100))]
)
def test_pruned_random_networks_have_the_right_bits(seed):
    graph, sample = random_network(seed)
    config = cramped_config(np.random.default_rng(seed)).override({"gemm.dataflow": "broadcast"})
    assert_has_the_bits_of_its_graph(tw.compile(graph, config.override(KEY), prune="2:4"), sample)


@pytest.mark.parametrize("zero", [0, 7])
def test_layers_of_one_shape_are_each_judged_by_their_own_weights(zero):
    """The middle layer has one weight too many, in its very last group."""
    random = np.random.default_rng(0)
    sparse = np.where(np.arange(64) % 4 < 2, random.integers(-99, 99, (3, 32, 64)), zero)
    sparse[1, -1, -4:] = 1, 2, 3, zero
    sample = random.integers(-128, 128, (24, 64), np.int8)
    builder = GraphBuilder("layers")
    x, op = builder.input("a", sample.shape, "int8"), QuantizedMatMul(0, zero, None)
    for number, weights in enumerate(sparse.astype(np.int8)):
        builder.output(f"y{number}", builder.apply(op, x, builder.constant(weights)))
    result = tw.compile(builder.build(), SPARSE).run(sample)
    np.testing.assert_array_equal(
        list(result.outputs.values()), sample @ (sparse - zero).swapaxes(1, 2)
    )
    half = 24 * 32 * 64 // 2
    assert [layer.skipped_macs for layer in result.report.layers] == [half, 0, half]


def product_with(weights):
    a = te.placeholder((5, weights.shape[1]), "int8", "A")
    b, k = te.constant(weights, "B"), te.reduce_axis(weights.shape[1], "k")
    product = lambda i, j: te.sum(a[i, k].astype("int32") * b[j, k].astype("int32"), k)  # noqa: E731
    return te.kernel([a], te.compute((5, len(weights)), product, "C"))


def scheduled_by_hand(weights, depth_of_a_call):
    s = te.Schedule(product_with(weights))
    outer, inner = s.split("k", depth_of_a_call)
    s.reorder(outer, "i", "j", inner)
    gemm = te.accelerator_intrinsic("sparse_gemm_int32", SPARSE)
    packed = s.pack("i", gemm)["weights"]
    for copy, name in (
        (s.cache_read("C", packed, "sparse_weight", outer), "load_sparse"),
        (s.cache_read("C", "A", "activation"), "load"),
        (s.cache_write("C", "activation"), "store_int32"),
    ):
        loops = s.own_loops(copy)
        s.tensorize(
            loops[-1 if name == "load_sparse" else 0], te.accelerator_intrinsic(name, SPARSE)
        )
    s.tensorize("i", gemm)
    return s


def test_a_users_schedule_must_keep_the_groups_whole():
    random = np.random.default_rng(0)
    a, dense = (random.integers(1, 99, (rows, 60), np.int8) for rows in (5, 7))
    sparse = dense * np.resize(np.int8([0, 0, 1, 1, 1, 1, 0, 0]), 60)
    function = tw.build(scheduled_by_hand(sparse, 20), config=SPARSE, device="sim")
    np.testing.assert_array_equal(function(a), a.astype(int) @ sparse.T)
    automatic = tw.build(product_with(sparse), config=SPARSE, device="sim")
    np.testing.assert_array_equal(automatic(a), a.astype(int) @ sparse.T)
    with pytest.raises(tw.TilewrightError, match="in whole groups of 4"):
        scheduled_by_hand(sparse, 30)
    with pytest.raises(tw.TilewrightError, match="not constants with the pattern 2:4"):
        scheduled_by_hand(dense, 20)


def test_dense_weights_run_at_the_dense_rate_and_the_report_says_why():
    dense, sparse = (tw.compile("resnet8", config).report() for config in (tw.Config(), SPARSE))
    assert (sparse.total_cycles, sparse.skipped_macs) == (dense.total_cycles, 0)
    assert "--prune 2:4 imposes it" in sparse.notes[-1]


def test_padding_is_explained_by_the_height_of_a_sparse_tile():
    wide = SPARSE.override({"dram.bytes_per_cycle": 64})
    report = tw.compile("matmul:512x64x48", wide, prune="2:4").report()
    assert report.layers[0].explanation == "runs of 48 inputs fill 75% of sparse tiles of 32 rows"
    assert "multiples of twice gemm.block_in" in " ".join(str(report).split())


def test_the_report_gives_the_error_that_pruning_makes():
    net = Network((40, 64))
    graph = net.build(net.dense(net.input, 16, wide=True))
    module = tw.compile(graph, SPARSE, prune="2:4")
    sample = random_sample(graph, 0)["x"]
    (old,), (new,) = (evaluate_graph(each, sample) for each in (graph, module.source.graph))
    error = np.linalg.norm(new - old) / np.linalg.norm(old)
    (note,) = module.report().notes
    assert note.startswith("Pruned to 2:4")
    assert f"'y0' has one of {error:.1%}" in note


def test_a_pruned_module_is_saved_pruned_and_a_dense_array_says_what_it_misses(tmp_path, cli):
    saved, report = tmp_path / "pruned.twm", tmp_path / "report.json"
    assert cli("compile", "matmul:32x32x64", "--prune", "2:4", "-o", saved)[0] == 0
    assert "--set gemm.sparsity=2:4" in " ".join(cli("run", saved)[1].split())
    assert cli("run", saved, "--set", "gemm.sparsity=2:4", "--json", report)[0] == 0
    assert json.loads(report.read_text())["skipped_macs"] == 32 * 32 * 64 // 2


def test_images_and_depthwise_layers_are_not_pruned():
    net = Network((1, 8, 8, 3))
    graph = net.build(net.conv(net.conv(net.input, 8, (5, 5)), 8, (5, 5), groups=8))
    assert tw.compile(graph, prune="2:4").report().notes[0].startswith("Nothing was pruned")


def test_a_topologys_sparsity_column_chooses_the_layers(tmp_path):
    path = tmp_path / "layers.csv"
    ratios = {"2:4": True, "1:1": False, "1:4": True, "4:8": False}
    rows = (f"layer{n},32,32,64,{ratio},\n" for n, ratio in enumerate(ratios))
    path.write_text("Layer,M,N,K,Sparsity,\n" + "".join(rows))
    report = tw.compile(path, SPARSE).report()
    assert [layer.skipped_macs > 0 for layer in report.layers] == list(ratios.values())
    assert "Pruned to 2:4 for the sparsity ratio 1:4 (line 4)." in report.notes
    path.write_text("Layer,M,N,K,Sparsity,\na,32,32,64,4:2,\n")
    with pytest.raises(tw.TilewrightError, match="line 2: the sparsity ratio is 4:2"):
        tw.compile(path, SPARSE)


def test_a_sparsity_that_a_spreadsheet_made_a_time_is_read_and_any_other_gets_a_note(tmp_path):
    path = tmp_path / "layers.csv"
    cells = {"2:04": True, "02:04:00 AM": True, "50%": False, "2/4": False}
    rows = (f"layer{n},32,32,64,{cell},\n" for n, cell in enumerate(cells))
    path.write_text("Layer,M,N,K,Sparsity,\n" + "".join(rows))
    report = tw.compile(path, SPARSE).report()
    assert [layer.skipped_macs > 0 for layer in report.layers] == list(cells.values())
    assert any("not a ratio such as 2:4 (line 4 and 1 more) is ignored" in x for x in report.notes)


def test_another_pattern_and_a_design_that_cannot_skip_are_refused():
    with pytest.raises(tw.TilewrightError, match="--prune takes only the pattern 2:4, not '1:4'"):
        tw.compile("resnet8", prune="1:4")
    with pytest.raises(tw.TilewrightError, match=r"'sparse_gemm' needs gemm\.sparsity = '2:4'"):
        hazards.check([SparseGemm(), End()], tw.Config())


@pytest.mark.full
def test_pruned_resnet18_takes_under_two_thirds_of_the_cycles_with_the_hosts_bits():
    module = tw.compile("resnet18", SPARSE, prune="2:4")
    sample = random_sample(module.source.graph, 1)
    result = module.run(sample)
    on_host = tw.compile("resnet18", device="host", prune="2:4").run(sample)
    np.testing.assert_array_equal(result.outputs["logits"], on_host.outputs["logits"])
    assert result.report.total_cycles <= 0.65 * tw.compile("resnet18").report().total_cycles


@pytest.mark.full
@pytest.mark.parametrize("seed", range(8))
def test_the_rtl_gives_the_bits_in_the_simulators_cycles(seed):
    graph, sample = random_network(seed)
    sim, rtl = (tw.compile(graph, SMALL, device=device, prune="2:4") for device in ("sim", "rtl"))
    measured = assert_has_the_bits_of_its_graph(rtl, sample)
    assert measured.total_cycles == sim.report().total_cycles
