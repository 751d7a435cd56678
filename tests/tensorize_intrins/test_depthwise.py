"""Depthwise convolutions, with the line buffers and without."""

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network, cramped_config, same
from support.plans import assert_right_bits
from tilewright.accel.machine import machine_of
from tilewright.compiler.ops.shapes import Window


def depthwise(shape, kernel, window, config):
    net = Network(shape)
    graph = net.build(net.conv(net.input, shape[-1], kernel, window, groups=shape[-1]))
    return assert_right_bits(graph, net.sample(), config)


def array_cycles(module):
    unit_of = machine_of(module.config).unit_of
    ops = (op for op in module.program.segments[0].instructions if hasattr(op, "advance"))
    return sum(unit_of[type(op)].cycles(op, module.config) for op in ops)


@pytest.mark.parametrize(
    ("side", "stride", "dilation", "share"),
    [(3, 1, 1, 0.5), (3, 2, 1, 0.8), (5, 1, 1, 0.6), (7, 1, 1, 0.75), (3, 1, 2, 0.6)],
)
def test_line_buffers_save_most_of_the_reads(side, stride, dilation, share):
    kernel = side, side
    layer = (1, 28, 28, 32), kernel, same(kernel, (stride, stride), (dilation, dilation))
    without = tw.Config().override({"units.line_buffers": False})
    assert array_cycles(depthwise(*layer, "default")) < share * array_cycles(
        depthwise(*layer, without)
    )


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.full) for n in range(12, 400))]
)
def test_any_window_gives_the_right_bits_on_any_design(seed):
    random = np.random.default_rng(seed)
    kernel = tuple(random.choice([1, 2, 3, 3, 4, 5, 5, 7, 9], 2).tolist())
    stride, dilation = (tuple(random.choice([1, 1, 1, 2, 3], 2).tolist()) for _ in range(2))
    padding = np.add(same(kernel, stride, dilation).padding, random.choice([0, 0, 0, 2], 4))
    shape = (1, *random.choice([1, 2, 7, 33, 70], 2).tolist(), int(random.choice([2, 16, 21])))
    config = cramped_config(random) if seed % 2 else tw.Config()
    depthwise(shape, kernel, Window(stride, dilation, tuple(padding.tolist())), config)


@pytest.mark.parametrize("preset", ["tiny", "default"])
@pytest.mark.parametrize("dilation", [2, 30, 512])
def test_dilation_along_a_long_signal_costs_little(dilation, preset):
    windows = (same((1, 2), dilation=(1, d)) for d in (1, dilation))
    plain, dilated = (depthwise((1, 1, 4000, 12), (1, 2), w, preset).report() for w in windows)
    assert dilated.total_cycles <= 1.5 * plain.total_cycles
    assert dilated.macs == plain.macs


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.full) for n in range(8, 200))]
)
def test_any_long_dilated_signal_gives_the_right_bits(seed):
    random = np.random.default_rng(seed)
    taps, dilation = int(random.integers(2, 5)), int(random.integers(100, 600))
    reach = (taps - 1) * dilation
    before, after = (int(random.choice([0, reach // 2, reach, 7])) for _ in range(2))
    length, channels = reach + int(random.integers(1, 4000)), int(random.choice([5, 12, 40]))
    shape, kernel = (1 + seed % 3 // 2, 1, length, channels), (1, taps)
    window = Window(dilation=(1, dilation), padding=(0, before, 0, after))
    if seed % 2:
        shape, kernel = (shape[0], length, 1, channels), (taps, 1)
        window = Window(dilation=(dilation, 1), padding=(before, 0, after, 0))
    net = Network(shape)
    x = net.conv(net.input, channels, kernel, window, groups=channels if seed % 4 else 1)
    graph = net.build(net.lookup(x) if seed % 5 == 0 else x)
    module = assert_right_bits(graph, net.sample(), cramped_config(random) if seed % 7 else "tiny")
    assert module.report().macs == sum(node.macs for node in graph.nodes)
