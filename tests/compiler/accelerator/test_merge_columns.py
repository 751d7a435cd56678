"""Sums of products with few output channels compute several columns at once."""

import numpy as np
import pytest

from support.networks import Network, same
from support.plans import assert_right_bits, plan_of
from tilewright.compiler.ops.shapes import Window


def result_shape(graph, **keys):
    (group,) = plan_of(graph, **keys).groups
    return group.stages[0].kernel.outputs[0].shape


@pytest.mark.parametrize(
    ("channels", "kernel", "window"),
    [
        (4, (3, 3), same((3, 3))),
        (1, (3, 5), same((3, 5), stride=(1, 2))),
        (3, (1, 1), Window(stride=(2, 2))),
        (8, (3, 1), same((3, 1), dilation=(2, 1))),
        (2, (2, 2), Window(padding=(0, 3, 1, 2), stride=(1, 3))),
    ],
)
def test_convolutions_merge_and_keep_their_bits_and_macs(channels, kernel, window):
    net = Network((2, 12, 32, 2))
    y = net.conv(net.input, channels, kernel, window)
    graph = net.build(y)
    merged = result_shape(graph)
    assert merged[-1] > channels and np.prod(merged) == np.prod(y.shape)
    assert assert_right_bits(graph, net.sample()).report().macs == graph.nodes[0].macs


def test_a_matrix_product_merges_its_rows():
    net = Network((256, 4))
    graph = net.build(net.dense(net.input, 4))
    assert result_shape(graph) == (64, 16)
    assert_right_bits(graph, net.sample())


@pytest.mark.parametrize(
    "layer",
    [
        lambda net: net.conv(net.input, 16, (3, 3)),
        lambda net: net.conv(net.input, 4, (3, 3), same((3, 3), dilation=(1, 2))),
        lambda net: net.conv(net.input, 4, (3, 3), groups=2),
        lambda net: net.conv(net.input, 4, (3, 3), groups=4),
    ],
    ids=["full lanes", "dilated", "grouped", "depthwise"],
)
def test_other_layers_keep_their_shape(layer):
    net = Network((1, 16, 16, 4))
    y = layer(net)
    assert result_shape(net.build(y)) == y.shape


def test_the_intrinsics_own_width_decides():
    net = Network((1, 16, 16, 3))
    graph = net.build(net.conv(net.input, 4, (3, 3)))
    assert [result_shape(graph, gemm__block_out=n)[-1] for n in (4, 8, 16)] == [4, 8, 8]
