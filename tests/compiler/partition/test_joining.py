"""Elementwise work becomes the epilogue of the sum before it, and uint8 needs no layer."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.networks import Network, cramped_config, same
from support.plans import assert_right_bits
from support.tflite_models import Model, assert_agrees
from tilewright.accel.isa import Elementwise, Gemm
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.ops.tflite_kernels import Recenter

SHAPE = (1, 9, 10, 24)


def residual(net, x, last=lambda y: y):
    branch = last(net.conv(net.conv(x, 8), x.shape[-1], (3, 3)))
    return net.add(branch, x)


def excited(net, x):
    return net.multiply(net.conv(x, x.shape[-1]), net.pool(x, "max", x.shape[1:3], same((1, 1))))


BLOCKS = {
    "gemm_lookup": lambda net, x: net.lookup(net.conv(x, 40, (3, 3))),
    "gemm_add": residual,
    "gemm_lookup_add": lambda net, x: residual(net, x, net.lookup),
    "gemm_multiply": excited,
    "depthwise_lookup": lambda net, x: net.lookup(net.conv(x, 24, (3, 3), groups=24)),
    "depthwise_by_3_lines_lookup": lambda net, x: net.lookup(net.conv(x, 24, (5, 5), groups=24)),
}


def intrinsics_of(module):
    return [x.tiling.split(":")[0].replace("_downwards", "") for x in module.program.layers]


def compiled(name, config="default", shape=SHAPE):
    net = Network(shape)
    return assert_right_bits(net.build(BLOCKS[name](net, net.input)), net.sample(), config)


@pytest.mark.parametrize("name", BLOCKS)
def test_one_intrinsic_takes_a_convolution_and_what_follows_it(name):
    module = compiled(name)
    assert intrinsics_of(module)[-1] == name
    assert module.report().breakdown.vector <= 64 * 9 + 9 * 10 * 2


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 30))]
)
@pytest.mark.parametrize("name", BLOCKS)
def test_epilogues_give_the_same_bits_in_tiles_and_split_sums_on_any_design(name, seed):
    compiled(name, cramped_config(np.random.default_rng(seed)), (1 + seed % 2, 30, 37, 24))


def test_a_result_that_something_else_reads_is_still_written():
    net = Network(SHAPE)
    y = net.conv(net.input, 16)
    module = assert_right_bits(net.build(net.lookup(y), y), net.sample())
    assert intrinsics_of(module) == ["gemm", "vector_lookup"]


def test_a_sum_is_not_subtracted_as_if_it_were_subtracted_from():
    for seed in range(4):
        net = Network(SHAPE, seed)
        assert_right_bits(net.build(net.add(net.input, net.conv(net.input, 24))), net.sample())


def test_two_inputs_in_one_bank_are_read_one_after_the_other():
    net = Network(SHAPE)
    resident = net.conv(net.input, 24)
    graph = net.build(net.add(net.conv(resident, 24, (3, 3)), resident))
    instructions = assert_right_bits(graph, net.sample()).program.segments[0].instructions
    assert not any(op.combines for op in instructions if isinstance(op, Gemm))
    assert any(op.input == op.output for op in instructions if isinstance(op, Elementwise))


def test_an_add_follows_a_convolution_whose_columns_were_merged():
    net = Network((1, 16, 16, 4))
    graph = net.build(net.add(net.conv(net.conv(net.input, 4), 4, (3, 3)), net.input))
    assert intrinsics_of(assert_right_bits(graph, net.sample()))[-1] == "gemm_add"


def test_a_prelu_after_a_product_gives_litert_s_bits(tmp_path):
    model = Model()
    inputs = [model.input((30, 40)), model.constant(model.values((20, 40)), zero=0)]
    product = model.op("FULLY_CONNECTED", inputs, model.result(shape=(30, 20), scale=2.0))
    slopes = model.constant(model.values((20,)))
    data = model.to_bytes(model.op("PRELU", [product, slopes], model.result(scale=3.0)))
    (tmp_path / "model.tflite").write_bytes(data)
    module = tw.compile(tmp_path / "model.tflite")
    assert_agrees(list(module.run(model.samples[0]).outputs.values()), data, model.samples)
    assert intrinsics_of(module) == ["gemm_prelu"]


@pytest.mark.parametrize("kernel", [(1, 1), (3, 3)])
def test_a_first_layer_reads_uint8_as_it_is(kernel):
    net = Network((1, 20, 20, 3))
    net.builder = GraphBuilder("network")
    image = net.builder.input("x", (1, 20, 20, 3), "uint8")
    graph = net.build(net.lookup(net.conv(net.builder.apply(Recenter(), image), 32, kernel)))
    module, sample = tw.compile(graph), net.sample().view(np.uint8)
    np.testing.assert_array_equal(
        *module.run(sample).outputs.values(), *evaluate_graph(graph, sample)
    )
    assert intrinsics_of(module) == ["gemm_uint8_lookup"]
