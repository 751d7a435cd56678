"""Cycle counts are deterministic, so the figures that the project promises are tests."""

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network, same
from support.shared import model_file
from tilewright.compiler.frontends import load_graph

TARGETS = {
    "file:resnet8": 58_000,
    "file:kws": 23_000,
    "file:vww": 72_000,
    "file:ad01": 37_000,
    "mobilenet_v2": 2_200_000,
    "resnet18": 7_900_000,
    "matmul:1024x512x64": 145_000,
}
INNER_CONVOLUTIONS_TARGET = 7_200_000
# Arm Vela 5.2.0's estimates for a 256-MAC Ethos-U65; see docs/benchmarks.md.
VELA = {"mobilenet_v2": 4_144_733, "mobilenet_v1_uint8": 343_832, "ssd_mobilenet_v3": 3_887_474}


def source(name):
    return model_file(name.removeprefix("file:")) if name.startswith("file:") else name


def check_target(name, report):
    assert report.total_cycles <= TARGETS[name]
    if name == "resnet18":
        products = [layer for layer in report.layers if layer.macs]
        inner = [layer for layer in products[1:] if "quantized_conv2d" in layer.ops]
        assert sum(layer.ops.count("quantized_conv2d") for layer in inner) == 19
        assert sum(layer.cycles for layer in inner) <= INNER_CONVOLUTIONS_TARGET


@pytest.mark.parametrize("name", TARGETS)
def test_the_simulator_meets_the_targets(name):
    check_target(name, tw.compile(source(name)).report())


@pytest.mark.full
@pytest.mark.parametrize("name", TARGETS)
def test_the_rtl_meets_the_targets_with_the_simulator_s_bits(name):
    module = tw.compile(source(name))
    measured, simulated = module.run(device="rtl"), module.run()
    check_target(name, measured.report)
    assert simulated.report.total_cycles == pytest.approx(measured.report.total_cycles, rel=0.02)
    np.testing.assert_equal(measured.outputs, simulated.outputs)


@pytest.mark.parametrize("name", ["matmul:1024x512x64", "resnet8", "resnet18", "mobilenet_v2"])
def test_built_in_workloads_give_the_host_s_values(name):
    (on_host,) = tw.compile(name, device="host").run().outputs.values()
    (simulated,) = tw.compile(name).run().outputs.values()
    np.testing.assert_array_equal(simulated, on_host)
    assert len(np.unique(simulated)) > min(simulated.size, 128) / 2


@pytest.mark.parametrize("name", VELA)
def test_other_models_take_fewer_cycles_than_vela_estimates(name):
    assert tw.compile(model_file(name)).report().total_cycles < VELA[name]


DOUBLINGS = [
    ["gemm.block_in"],
    ["gemm.block_out"],
    ["gemm.block_in", "gemm.block_out"],
    ["sram.activation_kib"],
    ["sram.weight_kib"],
    ["sram.accumulator_kib"],
    ["sram.parameter_kib"],
    ["dram.bytes_per_cycle"],
]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.full] * ("kws" not in n)) for n in TARGETS]
)
def test_more_hardware_is_never_much_slower(name):
    graph, base = load_graph(source(name)), tw.Config()
    limit = 1.05 * tw.compile(graph, base).report().total_cycles
    for keys in DOUBLINGS:
        doubled = base.override({key: 2 * base.to_dict()[key] for key in keys})
        assert tw.compile(graph, doubled).report().total_cycles <= limit, keys


def test_the_large_array_stays_busy_on_resnet18():
    assert tw.compile("resnet18", "large").report().utilization >= 0.75


def test_a_batch_shares_its_weights():
    one, sixteen = (tw.compile(model_file("ad01"), batch=n).report() for n in (1, 16))
    assert sixteen.macs == 16 * one.macs
    assert sixteen.total_cycles <= 2 * one.total_cycles


def inverted_residual(net, x, kernel):
    wide = net.conv(x, 64)
    return net.conv(net.conv(wide, 64, kernel, groups=64), 32)


SHAPES = {
    "far larger than the scratchpad": ((1, 224, 224, 64), lambda n, x: n.conv(x, 64, (3, 3)), 0.98),
    "wide": ((1, 14, 14, 1024), lambda n, x: n.conv(x, 2048), 0.95),
    "narrow": ((1, 64, 64, 8), lambda n, x: n.conv(x, 8, (3, 3)), 0.65),
    "long sums": ((64, 4096), lambda n, x: n.dense(x, 1024), 0.93),
    "5x5": ((1, 28, 28, 40), lambda n, x: n.conv(x, 80, (5, 5)), 0.9),
    "1-D across": ((1, 1, 4000, 40), lambda n, x: n.conv(x, 48, (1, 9)), 0.93),
    "1-D down": ((1, 4000, 1, 40), lambda n, x: n.conv(x, 48, (9, 1)), 0.93),
    "odd channels": ((1, 35, 35, 37), lambda n, x: n.conv(x, 51, (3, 3)), 0.74),
    "dilated": (
        (1, 33, 33, 64),
        lambda n, x: n.conv(x, 64, (3, 3), same((3, 3), dilation=(6, 6))),
        0.93,
    ),
    "5x5 depthwise": ((1, 112, 112, 16), lambda n, x: inverted_residual(n, x, (5, 5)), 0.5),
}


@pytest.mark.parametrize("case", SHAPES)
def test_other_shapes_keep_the_array_busy(case):
    shape, layers, least_utilization = SHAPES[case]
    net = Network(shape)
    assert tw.compile(net.build(layers(net, net.input))).report().utilization >= least_utilization
