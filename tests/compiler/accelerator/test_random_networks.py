"""Whole networks on odd configurations, against NumPy's evaluation of the unscheduled loops."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.networks import Network, cramped_config, random_network, same
from tilewright.compiler.ops.shapes import Window

SMALLEST = {
    "sram.activation_kib": 16,
    "sram.weight_kib": 16,
    "sram.accumulator_kib": 1,
    "sram.parameter_kib": 2,
}


def check(graph, sample, config):
    module = tw.compile(graph, config)
    on_host = [x for x in module.program.layers if x.device == "host" and x.ops != ("pack",)]
    assert [(layer.name, layer.reason) for layer in on_host] == []
    outputs = module.run(sample).outputs.values()
    for actual, expected in zip(outputs, evaluate_graph(graph, sample), strict=True):
        np.testing.assert_array_equal(actual, expected)
    return module


@pytest.mark.parametrize(
    "seed", [*range(30), *(pytest.param(s, marks=pytest.mark.full) for s in range(30, 200))]
)
def test_random_networks_run_on_the_accelerator_with_the_right_bits(seed):
    check(*random_network(seed), cramped_config(np.random.default_rng(seed)))


LAYERS = {
    "a row longer than the scratchpad": ((1, 2, 3000, 9), lambda n, x: n.conv(x, 5, (2, 3))),
    "a sum longer than a field": ((1, 70_001), lambda n, x: n.dense(x, 3)),
    "more channels than a field": ((1, 3), lambda n, x: n.dense(x, 70_001)),
    "a kernel longer than a field": ((1, 1, 8, 2), lambda n, x: n.conv(x, 3, (1, 300))),
    "a prime depthwise kernel": ((1, 40, 3, 6), lambda n, x: n.conv(x, 6, (37, 2), groups=6)),
    "a window larger than the scratchpad": (
        (1, 300, 70, 3),
        lambda n, x: n.pool(x, "average", (300, 70), Window()),
    ),
    "dilation far beyond the image": (
        (1, 9, 9, 200),
        lambda n, x: n.conv(x, 4, (3, 3), same((3, 3), dilation=(36, 36))),
    ),
    "stride far beyond the kernel": (
        (1, 70, 70, 20),
        lambda n, x: n.conv(x, 4, (2, 2), Window(stride=(60, 60))),
    ),
    "a vector longer than the scratchpad": ((200_003,), lambda n, x: n.add(x, n.lookup(x))),
    "seven axes": ((2, 2, 2, 3, 2, 3, 5), lambda n, x: n.add(x, x)),
    "one element": ((1, 1, 1, 1), lambda n, x: n.lookup(n.conv(x, 1))),
    "one output per group": ((1, 5, 5, 6), lambda n, x: n.conv(x, 2, (3, 3), groups=2)),
}


@pytest.mark.parametrize("side", [4, 64])
@pytest.mark.parametrize("case", LAYERS)
def test_extreme_layers_fit_the_smallest_scratchpads(case, side):
    shape, layer = LAYERS[case]
    net = Network(shape)
    config = tw.Config().override(SMALLEST | {"gemm.block_in": side, "gemm.block_out": side})
    check(net.build(layer(net, net.input)), net.sample(), config)


def far_reaching_network(seed):
    """A window that spans far more than its image, alone or between two other layers."""
    random = np.random.default_rng(seed)

    def pair(*options):
        return tuple(int(number) for number in random.choice(options, 2))

    channels = int(random.choice([8, 64, 100]))
    net = Network((1, *pair(1, 4, 9, 40), channels), seed)
    kernel, has_neighbours = pair(1, 2, 3, 3, 5), random.random() < 0.5
    window = same(kernel, pair(1, 1, 1, 2, 50), pair(1, 12, 36, 36, 300, 2000))
    if random.random() < 0.3:
        window = Window(pair(150, 700), window.dilation, tuple(p + 300 for p in window.padding))
    x = net.conv(net.input, channels) if has_neighbours else net.input
    match random.choice(["conv", "depthwise", "max", "sum"]):
        case "conv":
            y = net.conv(x, 16, kernel, window)
        case "depthwise":
            y = net.conv(x, channels, kernel, window, groups=channels)
        case kind:
            y = net.pool(x, kind, kernel, window)
    return net.build(net.conv(y, 8) if has_neighbours else y), net.sample()


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(s, marks=pytest.mark.full) for s in range(20, 300))]
)
def test_dilation_stride_and_padding_may_reach_past_the_scratchpad(seed):
    check(*far_reaching_network(seed), cramped_config(np.random.default_rng(seed)))


@pytest.mark.parametrize("preset", ["tiny", "default", "large"])
def test_a_dilation_of_nine_images_runs_on_every_preset(preset):
    net = Network((1, 4, 64, 64))
    y = net.conv(net.input, 16, (3, 3), same((3, 3), dilation=(36, 36)))
    check(net.build(y), net.sample(), tw.Config.load(preset))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("stride", [1, 2])
def test_large_tensors_between_layers_stay_on_chip_in_bands(stride, batch):
    net = Network((batch, 45, 20, 8))
    wide = net.conv(net.input, 48)
    filtered = net.conv(wide, 48, (3, 3), same((3, 3), (stride, stride)), groups=48)
    graph = net.build(net.conv(filtered, 8))
    module = check(graph, net.sample(), tw.Config().override({"sram.activation_kib": 32}))
    assert module.report().dram_write_bytes < wide.size_bytes / 4
