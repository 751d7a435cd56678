"""Seeded models with odd shapes, on seeded configurations, against LiteRT."""

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support.memory_systems import random_bus_keys, random_dram_keys
from support.networks import cramped_config
from support.tflite_chains import INT16_LAYERS, WITH_NORMS, dense, random_model, softmax
from support.tflite_models import Model, run_litert
from tilewright.accel.dram_standards import STANDARDS
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.partition.placement import SOONER_ON_HOST

FREE_OR_AT_THE_EDGES = {"reshape", "recenter"}


def run(data, samples, config, device):
    graph = import_tflite(data, "model")
    inputs = {port.name: sample for port, sample in zip(graph.inputs, samples, strict=True)}
    result = tw.compile(graph, config, device=device).run(inputs)
    for found, expected in zip(result.outputs.values(), run_litert(data, samples), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    return result.report


def seeds(quick, total):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.full) for s in range(quick, total))]


@pytest.mark.parametrize("seed", seeds(40, 400))
def test_the_accelerator_runs_every_layer_and_agrees_with_litert(seed):
    report = run(*random_model(seed), "sim")
    on_host = [layer for layer in report.layers if layer.device == "host"]
    assert [(x.ops, x.reason) for x in on_host if set(x.ops) - FREE_OR_AT_THE_EDGES] == []


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_the_systolic_array_runs_every_layer_and_agrees_with_litert(seed):
    data, samples, config = random_model(seed)
    report = run(data, samples, config.override({"gemm.dataflow": "systolic"}), "sim")
    on_host = [layer for layer in report.layers if layer.device == "host"]
    assert [(x.ops, x.reason) for x in on_host if set(x.ops) - FREE_OR_AT_THE_EDGES] == []


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_the_sparse_array_runs_every_layer_and_agrees_with_litert(seed):
    data, samples, config = random_model(seed, sparse_share=0.75)
    report = run(data, samples, config.override({"gemm.sparsity": "2:4"}), "sim")
    on_host = [layer for layer in report.layers if layer.device == "host"]
    assert [(x.ops, x.reason) for x in on_host if set(x.ops) - FREE_OR_AT_THE_EDGES] == []


@pytest.mark.parametrize("seed", seeds(2, 100))
def test_any_array_size_and_memory_system_together_agree_with_litert(seed):
    data, samples, _ = random_model(seed, sparse_share=0.75, longest=17)
    report = run(data, samples, cramped_config(np.random.default_rng(seed)), "sim")
    on_host = [layer for layer in report.layers if layer.device == "host"]
    assert [(x.ops, x.reason) for x in on_host if set(x.ops) - FREE_OR_AT_THE_EDGES] == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("array", "rows", "columns", "bus", "left_out"),
    [
        ({"dataflow": "systolic"}, 12, 4, 2, ()),
        ({"dataflow": "systolic"}, 4, 20, 128, ("alu", "unpacker")),
        ({"sparsity": "2:4"}, 12, 12, 32, ("alu", "line_buffers", "pool")),
        ({"sparsity": "2:4"}, 4, 12, 128, ("alu", "elementwise", "move")),
        ({}, 20, 4, 16, ("alu", "lookup")),
    ],
)
def test_the_rtl_of_a_mixed_design_agrees_with_litert_and_the_simulator(
    array, rows, columns, bus, left_out
):
    """Each design is one build, which then runs with every kind of DRAM."""
    draw = np.random.default_rng(rows * columns + bus)
    keys = {
        "gemm": array | {"block_in": rows, "block_out": columns},
        "vector.lanes": 4,
        "units": dict.fromkeys(left_out, False),
        "sram.activation_banks": int(draw.choice([4, 8, 16])),
        "sram.activation_kib": int(draw.integers(17, 32)),
        "sram.weight_kib": int(draw.integers(17, 32)),
        "sram.accumulator_kib": int(draw.choice([1, 3])),
        "sram.parameter_kib": int(draw.choice([3, 5])),
    }
    design = tw.Config().override(random_bus_keys(draw) | keys | {"dram.bytes_per_cycle": bus})
    for standard in ["fixed", *STANDARDS] * 3:
        seed = int(draw.integers(1000))
        data, samples, _ = random_model(seed, sparse_share=0.75, longest=9)
        config = design.override(random_dram_keys(draw, standard))
        sim, rtl = (run(data, samples, config, device) for device in ("sim", "rtl"))
        assert (rtl.total_cycles, rtl.dram_banks) == (sim.total_cycles, sim.dram_banks), seed


def assert_only_cheap_work_is_on_the_host(report):
    reasons = {layer.reason for layer in report.layers if layer.device == "host"}
    assert reasons <= {SOONER_ON_HOST}


@pytest.mark.parametrize("seed", seeds(2, 150))
def test_int16_models_agree_with_litert(seed):
    drawn = random_model(seed, "int16", INT16_LAYERS, longest=12)
    assert_only_cheap_work_is_on_the_host(run(*drawn, "sim"))


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_norms_and_softmax_between_other_layers_agree_with_litert(seed):
    drawn = random_model(seed, "int8", WITH_NORMS, longest=12)
    assert_only_cheap_work_is_on_the_host(run(*drawn, "sim"))


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_the_host_agrees_with_litert(seed):
    assert run(*random_model(seed), "host").total_cycles == 0


def test_a_softmax_that_wants_more_accumulator_rows_says_so():
    model = Model()
    y = dense(model, softmax(model, model.input((1, 2, 3, 64))))
    config = tw.Config().override({"gemm.block_out": 124, "sram.accumulator_kib": 2})
    report = run(model.to_bytes(y), model.samples, config, "sim")
    assert report.layers[0].reason.endswith("the design has 4; raise sram.accumulator_kib")


def test_a_dense_layer_with_one_output_keeps_its_weights_as_the_weights():
    model = Model()
    y = layers.dense(model, model.input((98, 17)), 1)
    report = run(model.to_bytes(y), model.samples, None, "sim")
    assert [layer.device for layer in report.layers] == ["accel"]
