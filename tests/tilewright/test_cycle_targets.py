"""Cycle counts are deterministic, so the figures that the project promises are tests."""

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network, same
from support.shared import model_file
from tilewright.compiler.frontends import load_graph

# On `default`, with the host's layers in the accelerator's cycles and without the launch.
TARGETS = {
    "file:resnet8": 52_000,
    "file:kws": 17_500,
    "file:vww": 46_000,
    "file:ad01": 27_000,
    "file:mobilenet_v1_uint8": 110_000,
    "file:mobilenet_v2": 1_650_000,
    "file:ssd_mobilenet_v3": 1_200_000,
    "file:yolov8n": 2_400_000,
    "file:fastestdet": 320_000,
    "file:palm_detection": 2_200_000,
    "file:deeplab": 8_500_000,
    "mobilenet_v2": 1_650_000,
    "resnet18": 7_550_000,
    "matmul:1024x512x64": 145_000,
}
INNER_CONVOLUTIONS_TARGET = 7_200_000


def source(name):
    return model_file(name.removeprefix("file:")) if name.startswith("file:") else name


def cycles_with_host(report):
    return report.total_cycles + report.host_seconds_estimate * tw.Config().clock_mhz * 1e6


def check_target(name, report):
    assert report.launches == 1 and cycles_with_host(report) <= TARGETS[name]
    assert sum(report.breakdown.model_dump().values()) == report.total_cycles
    if name == "resnet18":
        _, *inner = (x for x in report.layers if x.macs and "quantized_conv2d" in x.ops)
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
    assert simulated.report.total_cycles == measured.report.total_cycles
    np.testing.assert_equal(measured.outputs, simulated.outputs)


@pytest.mark.parametrize("name", ["matmul:1024x512x64", "resnet8", "resnet18", "mobilenet_v2"])
def test_built_in_workloads_give_the_host_s_values(name):
    (on_host,) = tw.compile(name, device="host").run().outputs.values()
    (simulated,) = tw.compile(name).run().outputs.values()
    np.testing.assert_array_equal(simulated, on_host)
    assert len(np.unique(simulated)) > min(simulated.size, 128) / 2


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
    limit = 1.05 * cycles_with_host(tw.compile(graph, base).report())
    for keys in DOUBLINGS:
        doubled = base.override({key: 2 * base.to_dict()[key] for key in keys})
        assert cycles_with_host(tw.compile(graph, doubled).report()) <= limit, keys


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
