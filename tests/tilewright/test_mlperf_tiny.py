"""The four MLPerf Tiny models, against outputs that LiteRT gave."""

import numpy as np
import pytest

import tilewright as tw
from support.memory_systems import random_bus_keys, random_dram_keys
from support.shared import model_file
from tilewright.accel.dram_standards import STANDARDS
from tilewright.hardware.verification import verify

MODELS = ["resnet8", "kws", "vww", "ad01"]
RTL_DESIGNS = {
    "tiny": ("tiny", {}),
    "default": ("default", {}),
    "large": ("large", {}),
    "8x32": ("default", {"gemm.block_in": 8, "gemm.block_out": 32}),
    "12x12": ("default", {"gemm.block_in": 12, "gemm.block_out": 12, "sram.activation_kib": 96}),
    "latency 5": ("default", {"dram.latency": 5}),
    "latency 200": ("default", {"dram.latency": 200}),
    "4 bytes": ("default", {"dram.bytes_per_cycle": 4}),
    "32 bytes": ("default", {"dram.bytes_per_cycle": 32}),
}


def run_and_check(module, name, samples, **options):
    path = model_file(name)
    result = module.run(np.load(path.with_name("input.npy"))[:samples], **options)
    with np.load(path.with_name("expected.npz")) as expected:
        for key in expected:
            np.testing.assert_array_equal(result.outputs[key], expected[key][:samples])
    return result.report


@pytest.mark.parametrize("samples", [3, pytest.param(None, id="all", marks=pytest.mark.full)])
@pytest.mark.parametrize("place", ["tiny", "default", "large", "host"])
@pytest.mark.parametrize("name", MODELS)
def test_the_bits_are_litert_s(name, place, samples):
    options = {"device": "host"} if place == "host" else {"config": place}
    report = run_and_check(tw.compile(model_file(name), **options), name, samples)
    on_host = {op for layer in report.layers if layer.device == "host" for op in layer.ops}
    if place == "host":
        assert report.total_cycles == 0
    else:
        assert on_host <= {"quantized_softmax"}
        assert sum(layer.cycles for layer in report.layers) == report.total_cycles


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "design", [pytest.param(d, marks=[pytest.mark.full] * (d != "tiny")) for d in RTL_DESIGNS]
)
def test_the_rtl_gives_litert_s_bits_in_the_simulator_s_cycles(design, name):
    preset, changes = RTL_DESIGNS[design]
    module = tw.compile(model_file(name), tw.Config.load(preset).override(changes))
    measured, simulated = run_and_check(module, name, 2, device="rtl"), module.report()
    assert measured.device == "rtl"
    assert simulated.total_cycles == pytest.approx(measured.total_cycles, rel=0.01)
    assert simulated.dram_write_bytes == measured.dram_write_bytes
    assert simulated.dram_read_bytes == pytest.approx(measured.dram_read_bytes, rel=0.01)
    for ours, theirs in zip(simulated.layers, measured.layers, strict=True):
        if theirs.cycles > 1000:
            assert ours.cycles == pytest.approx(theirs.cycles, rel=0.05), ours.name


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 24))]
)
def test_any_memory_system_gives_litert_s_bits(seed):
    random, name = np.random.default_rng(seed), MODELS[seed % len(MODELS)]
    config = tw.Config().override(random_bus_keys(random) | random_dram_keys(random))
    run_and_check(tw.compile(model_file(name), config), name, 1)


@pytest.mark.full
@pytest.mark.parametrize("standard", STANDARDS)
@pytest.mark.parametrize("seed", [0, 3])
def test_the_rtl_of_any_memory_system_takes_the_simulator_s_cycles(seed, standard):
    random = np.random.default_rng(seed)
    keys = random_bus_keys(random) | random_dram_keys(random, standard)
    for name in ("kws", "ad01"):
        module = tw.compile(model_file(name), tw.Config.load("tiny").override(keys))
        measured = run_and_check(module, name, 1, device="rtl")
        assert measured.layers == module.report().layers


@pytest.mark.full
@pytest.mark.parametrize("name", ["mobilenet_v2", "ssd_mobilenet_v3", "resnet18_qdq_onnx"])
def test_larger_models_pass_verification(name):
    assert verify(tw.compile(model_file(name))).problems == []


@pytest.mark.full
def test_resnet18_gives_the_host_s_bits_on_the_largest_array():
    path = model_file("resnet18_qdq_onnx")
    image = np.load(path.with_name("input.npy"))[:1]
    largest = tw.Config().override({"gemm.block_in": 128, "gemm.block_out": 128})
    result = tw.compile(path, largest).run(image)
    np.testing.assert_equal(result.outputs, tw.compile(path, device="host").run(image).outputs)
    assert result.report.launches == 1
