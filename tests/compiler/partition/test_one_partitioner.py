"""A kernel is placed and timed alike, whether it is built alone or compiled as a graph's node."""

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network, cramped_config, random_network
from support.plans import assert_right_bits, target_for
from support.registries import scratch_registries
from tilewright import graph, te
from tilewright.compiler.graph.ir import Graph, Port
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.ops.shapes import Window

SEEDS = [*range(12), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(12, 150))]


def alone(node):
    varying = [value for value in dict.fromkeys(node.inputs) if value.data is None]
    inputs = tuple(Port(f"x{number}", value) for number, value in enumerate(varying))
    return Graph("alone", inputs, (Port("y", node.output),), (node,))


def placement(report):
    return [(layer.device, layer.macs, layer.cycles) for layer in report.layers]


def assert_alike(kernel, one_node_graph, config):
    """Returns the devices of its layers."""
    random = np.random.default_rng(0)
    arrays = [
        random.integers(-128, 128, b.shape).astype(b.dtype) if b.data is None else b.data
        for b in kernel.inputs
    ]
    (expected,) = evaluate(kernel, arrays)
    function = tw.build(kernel, device="sim", config=config)
    np.testing.assert_array_equal(function(*arrays), expected)

    varying = (array for array, b in zip(arrays, kernel.inputs, strict=True) if b.data is None)
    inputs = dict(zip((port.name for port in one_node_graph.inputs), varying, strict=True))
    result = tw.compile(one_node_graph, config).run(inputs)
    np.testing.assert_array_equal(result.outputs["y"], expected)
    assert placement(function.report) == placement(result.report)
    assert function.report.total_cycles == result.report.total_cycles
    return [layer.device for layer in result.report.layers]


def assert_kernel_alike(kernel, config=None):
    with scratch_registries():
        graph.register_kernel("under_test", kernel)
        builder = graph.GraphBuilder("alone")
        inputs = [builder.input(f"x{n}", b.shape, b.dtype) for n, b in enumerate(kernel.inputs)]
        builder.output("y", builder.apply(graph.CallKernel("under_test"), *inputs))
        return assert_alike(kernel, builder.build(), config)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_layer_of_a_random_network(seed):
    config = cramped_config(np.random.default_rng(seed))
    for node in random_network(seed)[0].nodes:
        # A kernel cannot say that two of its inputs are one tensor.
        if node.op.kind is not graph.OpKind.VIEW and len(set(node.inputs)) == len(node.inputs):
            assert assert_alike(node.kernel(), alone(node), config)[-1] == "accel"


def product(x, columns, random, finish=lambda total: total):
    weights = te.constant(random.integers(-128, 128, (columns, x.shape[-1]), "int8"))
    k = te.reduce_axis(x.shape[-1])

    def element(*at):
        left, right = x[(*at[:-1], k)].astype("int32"), weights[at[-1], k].astype("int32")
        return finish(te.sum(left * right, k))

    return te.compute((*x.shape[:-1], columns), element)


def dense(x, columns, random):
    return product(x, columns, random, lambda total: te.requantize(total, 2**-10))


def lookup(x, random):
    table = te.constant(random.integers(-128, 128, 256, "int8"))
    return te.compute(x.shape, lambda *at: table[x[at].astype("int32") + 128])


def halved(x):
    """No intrinsic computes this."""
    return te.compute(x.shape, lambda *at: (x[at].astype("float32") / 2).astype("int8"))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernels_of_several_blocks_and_any_rank(seed):
    random = np.random.default_rng(seed)
    shape = [int(random.choice([1, 2, 6, 40])) for _ in range(random.integers(0, 3))]
    x = y = te.placeholder((*shape, int(random.choice([3, 16, 100]))), "int8")
    for _ in range(random.integers(0, 4)):
        steps = dense(y, int(random.choice([2, 24, 90])), random), lookup(y, random), halved(y)
        y = steps[random.integers(3)]
    finish = (lambda total: total + 1) if random.random() < 0.3 else (lambda total: total)
    kernel = te.kernel([x], product(y, 20, random, finish))
    assert "accel" in assert_kernel_alike(kernel, cramped_config(random))


def test_a_product_plus_one_has_the_addition_on_the_alu_or_else_the_host():
    x = te.placeholder((32, 64), "int8")
    result = product(x, 16, np.random.default_rng(0), lambda total: total + 1)
    assert assert_kernel_alike(te.kernel([x], result)) == ["accel", "accel"]
    without_alu = tw.Config().override({"units.alu": False})
    assert assert_kernel_alike(te.kernel([x], result), without_alu) == ["accel", "host"]


def test_a_convolution_with_few_channels_fills_the_array_by_either_road():
    net = Network((1, 16, 16, 3))
    (node,) = net.build(net.conv(net.input, 4, (3, 3))).nodes
    assert assert_alike(node.kernel(), alone(node), None) == ["accel"]
    as_written = te.Schedule(node.kernel())
    te.auto_tensorize(as_written, "conv", te.accelerator_intrinsic("gemm"))
    merged, unmerged = (tw.build(k, device="sim").report for k in (node.kernel(), as_written))
    assert merged.total_cycles < 0.7 * unmerged.total_cycles


def test_a_region_holds_consecutive_blocks_and_the_host_gets_a_reason():
    random, x = np.random.default_rng(0), te.placeholder((2, 3, 4, 5, 16), "int8")
    result = halved(dense(lookup(dense(x, 32, random), random), 16, random))
    first, second = target_for().partitioner.partition_kernel(te.kernel([x], result)).regions
    names = [stage.template.options[0].intrinsic.name for stage in first.stages]
    assert (first.device, names) == ("accel", ["gemm", "vector_lookup", "gemm"])
    assert first.macs == 120 * (16 * 32 + 32 * 16)
    assert (second.device, second.reason) == ("host", "no intrinsic computes output_3")


def test_blocks_of_one_kernel_pass_their_results_on_chip_and_may_all_be_outputs():
    random, x = np.random.default_rng(0), te.placeholder((8, 64), "int8")
    hidden = dense(x, 64, random)
    result, sample = lookup(dense(hidden, 16, random), random), random.integers(-128, 128, x.shape)
    for outputs in ([result], [result, hidden]):
        kernel = te.kernel([x], outputs)
        expected = evaluate(kernel, [sample.astype("int8")])
        function = tw.build(kernel, device="sim")
        assert function.report.dram_write_bytes == sum(array.size for array in expected)
        for built in (function, tw.build(function.kernel, device="sim")):
            actual = built(sample.astype("int8"))
            np.testing.assert_equal(actual if outputs[1:] else (actual,), tuple(expected))


def test_the_reason_for_the_host_names_the_key_that_brings_a_unit_back():
    net = Network((1, 8, 8, 16))
    network = net.build(net.lookup(net.conv(net.input, 16)))
    config = tw.Config().override({"units.lookup": False})
    first, second = assert_right_bits(network, net.sample(), config).report().layers
    assert (first.device, second.device) == ("accel", "host")
    assert second.reason == "this design leaves out a unit that it needs; set units.lookup=true"


def test_a_fused_layer_names_the_key_of_each_unit_that_it_needs():
    net = Network((1, 8, 8, 16))
    network = net.build(net.pool(net.add(net.input, net.input), "max", (2, 2), Window()))
    config = tw.Config().override({"units.elementwise": False, "units.pool": False})
    (layer,) = assert_right_bits(network, net.sample(), config).report().layers
    assert layer.reason.endswith("set units.pool=true and units.elementwise=true")
