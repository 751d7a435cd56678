"""Whole models in one launch, with LiteRT's bits."""

import math

import numpy as np
import pytest

import tilewright as tw
from support.networks import cramped_config
from support.shared import model_file, shared
from support.tflite_graphs import random_design, random_graph
from support.tflite_models import run_litert
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.partition.placement import SOONER_ON_HOST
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
    stranded = [reason for reason in reasons if reason != SOONER_ON_HOST]
    assert [reason for reason in stranded if not any(key in reason for key in left_out)] == []
    assert left_out or len(module.program.segments) == 1


@pytest.mark.parametrize("seed", seeds(1, 60))
def test_random_graphs_on_the_rtl(seed):
    config = tw.Config.load("tiny").override(RTL_DESIGNS[seed % len(RTL_DESIGNS)])
    checked = verify(*compiled(1000 + seed, config))
    assert checked.problems == [] and checked.total.error == 0


# End to end, in cycles of `default`, when moves, softmax and PReLU were the host's.
WITH_HOST_LAYERS = {
    "cases/split_concat": 19_023,
    "cases/nearest_resize": 33_924,
    "cases/bilinear_resize": 97_320,
    "cases/transposed_conv": 44_535,
    "cases/prelu": 34_529,
    "cases/space_to_batch": 26_018,
    "models/ad01": 36_932,
    "models/kws": 21_088,
    "models/resnet8": 55_142,
    "models/vww": 58_877,
    "models/mobilenet_v1_uint8": 144_505,
    "models/fastestdet": 500_510,
    "models/mobilenet_v2": 2_005_289,
    "models/ssd_mobilenet_v3": 1_461_484,
    "models/yolov8n": 3_014_713,
    "models/palm_detection": 7_913_381,
    "models/deeplab": 15_972_701,
}
NAMES = [*WITH_HOST_LAYERS, "models/ds_cnn_int16"]
SLOW = {name for name, cycles in WITH_HOST_LAYERS.items() if cycles > 1_000_000}


def end_to_end_cycles(report):
    return report.end_to_end_seconds * tw.Config().clock_mhz * 1e6


def with_expected_bits(name, config):
    folder = shared(name)
    module, sample = tw.compile(folder / "model.tflite", config), np.load(folder / "input.npy")[:1]
    with np.load(folder / "expected.npz") as expected:
        for key, found in module.run(sample).outputs.items():
            np.testing.assert_array_equal(found.ravel(), expected[key][:1].ravel(), strict=True)
    return module, sample


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.full] * (n in SLOW)) for n in NAMES]
)
def test_it_takes_one_launch_and_almost_none_of_its_time_on_the_host(name):
    report = with_expected_bits(name, "default")[0].report()
    assert report.launches == 1
    assert report.host_seconds_estimate <= 0.02 * report.end_to_end_seconds
    assert end_to_end_cycles(report) <= WITH_HOST_LAYERS.get(name, math.inf) + 1000


@pytest.mark.full
@pytest.mark.parametrize("preset", ["tiny", "large"])
@pytest.mark.parametrize("name", NAMES)
def test_it_gives_the_same_bits_on_other_designs(name, preset):
    assert with_expected_bits(name, preset)[0].report().launches == 1


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_the_rtl_gives_its_bits_in_the_simulators_cycles(name):
    checked = verify(*with_expected_bits(name, "default"))
    assert checked.problems == [] and checked.total.error == 0


@pytest.mark.full
def test_a_channel_shuffle_from_onnx_takes_one_launch_with_the_hosts_bits():
    module = tw.compile(model_file("shufflenet_qop_onnx"))
    assert module.report().launches == 1 and end_to_end_cycles(module.report()) <= 1_438_090
    on_host = tw.compile(model_file("shufflenet_qop_onnx"), device="host")
    np.testing.assert_equal(module.run().outputs, on_host.run().outputs)
    checked = verify(module, np.load(shared("models/shufflenet_qop_onnx/input.npy"))[:1])
    assert checked.problems == [] and checked.total.error == 0
