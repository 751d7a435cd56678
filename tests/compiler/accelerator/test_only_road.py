"""Instructions come from declared intrinsics, matched by structure, and from nowhere else."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.networks import Network
from tilewright.accel.isa import Gemm, Load, Scan
from tilewright.compiler import hosts
from tilewright.compiler.driver import accelerator_target, compile_graph
from tilewright.compiler.loops.expr import Call, call, rewrite
from tilewright.compiler.ops.shapes import Window
from tilewright.compiler.pipeline import get_pipeline
from tilewright.runtime.devices import simulate
from tilewright.runtime.executor import Executor
from tilewright.tensorize_intrins.accelerator import accelerator_intrinsics
from tilewright.tensorize_intrins.accelerator.common import Limits
from tilewright.tensorize_intrins.accelerator.gemm import gemm


def is_raw_depthwise(intrinsic):
    return intrinsic.name.startswith("depthwise") and intrinsic.description.dtype == "int32"


CONFIG = tw.Config()
ALL = accelerator_intrinsics(CONFIG)
# A depthwise convolution with raw sums could take a dense layer too, with the input as its weights.
WITHOUT_MATRIX = tuple(i for i in ALL if not i.name.startswith("gem") and not is_raw_depthwise(i))


def compile_and_check(intrinsics):
    """A convolution with a pad and few channels, both of which the target's passes and the
    partitioner rewrite, then a depthwise one and a dense layer. Gives devices and instructions."""
    net = Network((1, 9, 8, 3))
    narrow = net.conv(net.input, 4, (3, 3), Window(), padded_by=1)
    filtered = net.conv(narrow, 4, (3, 3), groups=4)
    graph, sample = net.build(net.dense(net.reshape(filtered, (1, 288)), 40)), net.sample()
    _, program = compile_graph(graph, accelerator_target(CONFIG, tuple(intrinsics)), get_pipeline())
    (output,) = Executor(program, hosts.cpu((), 1)).run({"x": sample}, simulate(CONFIG)).values()
    np.testing.assert_array_equal(output, evaluate_graph(graph, sample)[0])
    instructions = [op for segment in program.segments for op in segment.instructions]
    return [layer.device for layer in program.layers], instructions


def test_with_every_intrinsic_everything_is_on_the_accelerator():
    devices, instructions = compile_and_check(ALL)
    assert devices == ["accel"] * 3
    assert {Gemm, Scan} <= set(map(type, instructions))


def test_without_gemm_and_gemv_the_host_gives_the_same_bits():
    devices, instructions = compile_and_check(WITHOUT_MATRIX)
    assert devices == ["host", "accel", "host"]
    assert Gemm not in map(type, instructions)


def test_without_gemm_the_host_does_no_more_than_the_models_own_work():
    net = Network((1, 16, 16, 3))
    graph = net.build(net.conv(net.input, 4, (3, 3)))
    _, program = compile_graph(graph, accelerator_target(CONFIG, WITHOUT_MATRIX), get_pipeline())
    assert [layer.kernel.macs for layer in program.layers] == [16 * 16 * 4 * 27]


def test_without_a_copy_intrinsic_nothing_reaches_the_scratchpad():
    devices, instructions = compile_and_check(i for i in ALL if i.name != Load.mnemonic)
    assert (devices, instructions) == (["host"] * 3, [])


@pytest.mark.parametrize(("old", "new"), [("multiply", "add"), ("maximum", "minimum")])
def test_an_intrinsic_whose_description_is_altered_stops_matching(old, new):
    def swap(node):
        return (
            call(new, *node.arguments) if isinstance(node, Call) and node.function == old else node
        )

    original = gemm(CONFIG)
    description = replace(original.description, body=rewrite(original.body, swap))
    assert compile_and_check([original, *WITHOUT_MATRIX])[0] == ["accel"] * 3
    devices, _ = compile_and_check([replace(original, description=description), *WITHOUT_MATRIX])
    assert devices == ["host", "accel", "host"]


def test_a_renamed_intrinsic_with_other_extents_is_used_within_them():
    small = replace(gemm(CONFIG, limits=Limits(side=4, taps=2, channels=32)), name="brick")
    devices, instructions = compile_and_check([small, *WITHOUT_MATRIX])
    assert devices == ["accel"] * 3
    products = [op for op in instructions if isinstance(op, Gemm)]
    assert max(max(op.height, op.width) for op in products) <= 4
    assert max(max(op.kernel_height, op.kernel_width) for op in products) <= 2
    assert max(max(op.channels, op.depth) for op in products) == 32
