import numpy as np
import pytest

from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary
from tilewright.compiler.ops.movement import Reshape, Transpose
from tilewright.compiler.ops.nn import Conv2D, MatMul, MaxPool, Softmax
from tilewright.compiler.passes.fuse_ops import MAX_GROUP_SIZE, fuse_ops


def chain(shape, *steps):
    """Each step is an operator, or an operator and the shape of its constant second input."""
    builder, rng = GraphBuilder("chain"), np.random.default_rng(0)
    value = builder.input("x", shape, "float32")
    for step in steps:
        op, *shapes = step if isinstance(step, tuple) else (step,)
        constants = (builder.constant(rng.standard_normal(s, np.float32)) for s in shapes)
        value = builder.apply(op, value, *constants)
    builder.output("y", value)
    return builder.build()


def labels(graph):
    graph.verify()
    return ["+".join(node.op.labels) for node in graph.nodes]


def run(graph):
    (port,) = graph.inputs
    arrays = {port.value: np.random.default_rng(1).standard_normal(port.value.shape, np.float32)}
    for node in graph.nodes:
        inputs = [arrays.get(value, value.data) for value in node.inputs]
        (arrays[node.output],) = evaluate(node.kernel(), inputs)
    return [arrays[port.value] for port in graph.outputs]


def test_an_elementwise_chain_becomes_one_kernel():
    graph = chain((4, 32), (Binary("add"), (32,)), Unary("exp"), (Binary("maximum"), (4, 1)))
    assert labels(fuse_ops(graph)) == ["add+exp+maximum"]


def test_each_reduction_takes_the_operators_after_it():
    graph = chain(
        (1, 16, 8, 8),
        Transpose((0, 2, 3, 1)),
        MaxPool((2, 2)),
        Unary("exp"),
        (Conv2D(), (32, 3, 3, 16)),
        Clip(0),
        Transpose((0, 3, 1, 2)),
    )
    fused = fuse_ops(graph)
    assert labels(fused) == ["transpose+max_pool+exp", "conv2d+relu+transpose"]
    assert [node.macs for node in fused.nodes] == [0, 5 * 5 * 32 * 3 * 3 * 16]
    np.testing.assert_array_equal(run(fused), run(graph))


def test_opaque_and_kept_nodes_stay_alone():
    graph = chain((4, 8), Unary("exp"), Softmax(), Unary("abs"), Unary("sqrt"), Clip(0), Clip(1))
    fused = fuse_ops(graph, keep={graph.nodes[3]})
    assert labels(fused) == ["exp", "softmax", "abs", "sqrt", "relu+clip"]
    assert fused.nodes[3] is graph.nodes[3]


def test_views_fuse_only_in_the_middle_of_a_group():
    flat, square = Reshape((64,)), Reshape((8, 8))
    fused = fuse_ops(chain((4, 16), flat, square, Unary("exp"), flat, Clip(0), square, flat))
    assert labels(fused) == ["reshape", "reshape", "exp+reshape+relu", "reshape", "reshape"]
    assert fused.nodes[0].op.kind is OpKind.VIEW


@pytest.mark.parametrize(
    ("exposed", "expected"),
    [(False, ["matmul+sigmoid+multiply"]), (True, ["matmul", "sigmoid+multiply"])],
)
def test_branches_that_meet_again_fuse_unless_their_source_is_an_output(exposed, expected):
    builder = GraphBuilder("diamond")
    x = builder.input("x", (4, 4), "float32")
    product = builder.apply(MatMul(), x, x)
    gate = builder.apply(Unary("sigmoid"), product)
    builder.output("y", builder.apply(Binary("multiply"), product, gate))
    if exposed:
        builder.output("product", product)
    fused = fuse_ops(graph := builder.build())
    assert labels(fused) == expected
    np.testing.assert_array_equal(run(fused), run(graph))


def test_groups_are_bounded():
    fused = fuse_ops(chain((2,), *[Unary("abs")] * (3 * MAX_GROUP_SIZE)))
    assert [len(node.op.labels) for node in fused.nodes] == [MAX_GROUP_SIZE] * 3
