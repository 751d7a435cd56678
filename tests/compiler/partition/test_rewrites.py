"""Windows that would leave the array idle run in other forms, with the same bits and MACs."""

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support.networks import Network, cramped_config, same
from support.plans import assert_right_bits, plan_of
from support.tflite_models import Model, run_litert
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.ops.shapes import Window
from tilewright.hardware.verification import verify


def seeds(quick, total):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.full) for s in range(quick, total))]


def report_of(shape, layer, config=None):
    """Of one layer, once its bits are LiteRT's and its MACs the model's."""
    model = Model()
    data = model.to_bytes(layer(model, model.input(shape)))
    graph = import_tflite(data, "model")
    result = tw.compile(graph, config).run(model.samples[0])
    np.testing.assert_equal(list(result.outputs.values()), run_litert(data, model.samples))
    assert result.report.macs == sum(node.macs for node in graph.nodes)
    return result.report


@pytest.mark.parametrize(
    ("side", "channels", "multiplier", "stride"),
    [
        (56, 64, 2, 1),
        (28, 43, 3, 1),
        (28, 32, 4, 1),
        (23, 17, 8, 1),
        (32, 3, 8, 1),
        (28, 48, 2, 2),
        (29, 20, 4, 2),
    ],
)
def test_a_depth_multiplier_costs_about_as_much_as_a_plain_layer(
    side, channels, multiplier, stride
):
    def depthwise(model, x):
        return layers.conv(model, x, channels * multiplier, stride=(stride, stride), depthwise=True)

    plain = report_of((1, side, side, channels * multiplier), depthwise)
    assert report_of((1, side, side, channels), depthwise).total_cycles <= 1.5 * plain.total_cycles


@pytest.mark.parametrize(
    ("side", "channels", "groups", "array", "times_floor"),
    [
        (56, 128, 32, (16, 16), 4.5),
        (28, 128, 32, (16, 16), 4.5),
        (14, 128, 32, (16, 16), 5.2),  # Filling the pipeline takes a tenth of so short a run.
        (28, 256, 32, (16, 16), 2.3),
        (28, 64, 32, (16, 16), 9),
        (28, 64, 32, (8, 8), 4.5),
        (28, 128, 32, (16, 8), 4.5),
    ],
)
def test_small_groups_fill_the_array(side, channels, groups, array, times_floor):
    config = tw.Config().override({"gemm.block_in": array[0], "gemm.block_out": array[1]})
    shape = (1, side, side, channels)
    report = report_of(shape, lambda m, x: layers.conv(m, x, channels, groups=groups), config)
    assert report.total_cycles <= times_floor * report.macs / config.multipliers


@pytest.mark.parametrize(
    ("shape", "kernel", "times_floor"),
    [((1, 49, 10, 1), (10, 4), 3.3), ((1, 96, 96, 3), (7, 7), 1.35), ((2, 48, 40, 1), (5, 5), 2.4)],
)
def test_a_convolution_of_few_channels_fills_the_arrays_depth(shape, kernel, times_floor):
    report = report_of(shape, lambda model, x: layers.conv(model, x, 64, kernel, (2, 2)))
    assert report.total_cycles <= times_floor * report.macs / 256


@pytest.mark.parametrize("kernel", [(5, 5), (9, 9), (3, 7)])
def test_a_large_maximum_takes_a_pass_in_each_direction(kernel):
    report = report_of(
        (1, 20, 20, 64), lambda m, x: layers.pool(m, "MAX_POOL_2D", x, kernel, (1, 1))
    )
    assert report.total_cycles <= 1.2 * sum(kernel) * 20 * 20 * 64 / 16


@pytest.mark.parametrize(
    "layer",
    [
        lambda net: net.conv(net.input, 32, (3, 3)),
        lambda net: net.conv(net.input, 32, (3, 3), groups=2),
        lambda net: net.conv(net.input, 32, (3, 3), groups=32),
        lambda net: net.pool(net.input, "max", (3, 3), same((3, 3), (2, 2))),
        lambda net: net.pool(net.input, "average", (5, 5), same((5, 5))),
    ],
    ids=["plain", "large groups", "depthwise", "strided maximum", "average"],
)
def test_other_layers_keep_their_form(layer):
    net = Network((1, 16, 16, 32))
    graph = net.build(layer(net))
    (group,) = plan_of(graph).groups
    (stage,) = group.stages
    assert stage.kernel.macs == graph.nodes[0].macs


def test_a_layer_on_the_host_gets_no_more_work():
    net = Network((1, 12, 12, 32))
    graph = net.build(net.conv(net.input, 32, (3, 3), groups=8))
    (layer,) = tw.compile(graph, device="host").program.layers
    assert layer.kernel.macs == layer.macs == graph.nodes[0].macs


def rewritten_network(seed):
    """A layer that a rewrite may take, perhaps between others."""
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    kind = ("multiplier", "groups", "few channels", "maximum")[seed % 4]
    groups = 1 if kind == "few channels" else pick(2, 5, 8, 12, 24)
    channels = groups * (1 if kind == "multiplier" else pick(1, 2, 3, 4))
    net = Network((pick(1, 1, 2), pick(1, 9, 20, 31), pick(1, 8, 19, 30), channels), seed)
    x = net.conv(net.input, channels) if pick(0, 1) else net.input
    kernel = pick((3, 3), (3, 3), (5, 5), (7, 2), (1, 4), (6, 1), (1, 1))
    window = same(kernel, (pick(1, 1, 2, 3), pick(1, 1, 2)), (pick(1, 1, 1, 2), pick(1, 1, 1, 3)))
    if pick(0, 0, 1):
        padding = tuple(p + pick(0, 1, 4) for p in window.padding)
        window = Window(window.stride, window.dilation, padding)
    if kind == "maximum":
        y = net.pool(x, "max", kernel, window)
    else:
        width = pick(40, 64, 100) if groups == 1 else pick(2, 3, 4, 8)
        y = net.conv(x, groups * width, kernel, window, groups, wide=not pick(0, *[1] * 7))
    if y.dtype == "int8":
        y = pick(lambda y: y, net.lookup, lambda y: net.conv(y, 8), lambda y: net.add(y, y))(y)
    return net.build(y), net.sample()


# In seeds 52 and 104, some tiles of the repeated channels would not be solid.
@pytest.mark.parametrize("seed", [52, 104, *seeds(24, 52), *seeds(0, 450)[105:]])
def test_any_such_layer_on_any_design(seed):
    graph, sample = rewritten_network(seed)
    config = cramped_config(np.random.default_rng(seed)) if seed % 3 else None
    report = assert_right_bits(graph, sample, config).report()
    assert report.macs == sum(node.macs for node in graph.nodes) and report.launches == 1


# In seeds 24 and 76, a band would end in the middle of a group.
@pytest.mark.parametrize("seed", [24, 76, *seeds(0, 200)[77:]])
def test_a_stride_may_leave_the_last_columns_of_a_repeated_image_unread(seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    channels = pick(2, 3, 5, 8)
    net = Network((pick(1, 3), pick(12, 33), pick(9, 14, 30), channels), seed)
    x = net.conv(net.input, channels, groups=pick(1, channels)) if pick(0, 1) else net.input
    window = Window((pick(1, 2), pick(2, 3, 4)), (1, pick(1, 2)), (0, pick(0, 0, 1), 0, 0))
    y = net.conv(x, channels * pick(2, 4, 7), pick((3, 3), (5, 3), (1, 2)), window, channels)
    config = cramped_config(random).override({"sram.activation_kib": 16})
    assert assert_right_bits(net.build(y), net.sample(), config).report().launches == 1


@pytest.mark.full
@pytest.mark.parametrize("seed", range(1000, 1016))
def test_the_rtl_runs_them_in_the_simulators_cycles(seed):
    graph, sample = rewritten_network(seed)
    checked = verify(tw.compile(graph, "tiny"), sample)
    assert checked.problems == [] and checked.total.error == 0
