"""Whole models in one launch, with LiteRT's bits."""

import numpy as np
import pytest

import tilewright as tw
from support.networks import cramped_config
from support.tflite_graphs import random_design, random_graph
from support.tflite_models import run_litert
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.hardware.verification import verify

RTL_DESIGNS = [
    {},
    {"units.alu": False, "units.pool": False},
    {"units.move": False, "units.elementwise": False, "units.lookup": False},
    {"gemm.block_in": 4, "gemm.block_out": 16, "vector.lanes": 4, "sram.activation_kib": 16},
    {"gemm.block_in": 16, "gemm.block_out": 4, "sram.activation_banks": 4, "dram.latency": 3},
]


def seeds(quick, total):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.full) for s in range(quick, total))]


def compiled(seed, config):
    data, samples = random_graph(seed)
    graph = import_tflite(data, "model")
    inputs = {port.name: sample for port, sample in zip(graph.inputs, samples, strict=True)}
    module = tw.compile(graph, config)
    outputs = module.run(inputs).outputs.values()
    for found, expected in zip(outputs, run_litert(data, samples), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    return module, inputs


@pytest.mark.parametrize("seed", seeds(16, 400))
def test_random_graphs_on_random_designs(seed):
    left_out = random_design(seed)
    config = cramped_config(np.random.default_rng(seed)).override({"sram.accumulator_kib": 8})
    module, _ = compiled(seed, config.override(left_out))
    reasons = [x.reason for x in module.program.layers if x.device == "host"]
    stranded = [reason for reason in reasons if not reason.startswith("the host is")]
    assert [reason for reason in stranded if not any(key in reason for key in left_out)] == []
    assert left_out or len(module.program.segments) == 1


@pytest.mark.parametrize("seed", seeds(1, 60))
def test_random_graphs_on_the_rtl(seed):
    config = tw.Config.load("tiny").override(RTL_DESIGNS[seed % len(RTL_DESIGNS)])
    checked = verify(*compiled(1000 + seed, config))
    assert checked.problems == [] and checked.total.error == 0
