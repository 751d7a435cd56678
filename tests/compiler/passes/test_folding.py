import numpy as np
import pytest

from support.graphs import evaluate_graph, labels
from support.networks import Network
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Graph, Node, Port, Value
from tilewright.compiler.ops.elementwise import Binary, Unary
from tilewright.compiler.ops.movement import Pad, PadMode
from tilewright.compiler.ops.nn import Conv2D
from tilewright.compiler.ops.quantized import (
    Lookup,
    QuantizedAveragePool,
    QuantizedConv2D,
    QuantizedMaxPool,
)
from tilewright.compiler.ops.shapes import Window
from tilewright.compiler.passes.fold_constants import fold_constants
from tilewright.compiler.passes.fold_lookups import fold_lookups
from tilewright.compiler.passes.fold_padding import fold_padding
from tilewright.compiler.passes.tabulate_gates import tabulate_gates

IMAGE = np.random.default_rng(0).integers(-128, 128, (1, 4, 5, 2), np.int8)
SIDES = ((0, 0), (1, 2), (3, 0), (0, 0))
CONV = QuantizedConv2D(Window((2, 1), padding=(0, 1, 1, 0)), input_zero=7, output=None)


def test_a_long_constant_chain_folds_and_dead_nodes_go():
    x, value, nodes = Value("x", (), "int32"), Value.constant("one", np.array(1, np.int32)), []
    for index in range(2001):
        nodes.append(Node.apply(f"n{index}", Unary("negative"), [value]))
        value = nodes[-1].output
    nodes += [Node.apply("dead", Unary("abs"), [x]), Node.apply("y", Binary("add"), [x, value])]
    outputs = Port("y", nodes[-1].output), Port("constant", value)
    graph = fold_constants(Graph("g", (Port("x", x),), outputs, tuple(nodes)))
    assert labels(graph) == ["add"]
    assert evaluate_graph(graph, np.int32(5)) == [4, -1]


@pytest.mark.parametrize(
    ("pad", "op", "folds"),
    [
        (Pad(SIDES, 7), CONV, True),
        (Pad(SIDES, 0), Conv2D(), True),
        (Pad(SIDES, -100), QuantizedMaxPool((2, 2), low=-100), True),
        (Pad(SIDES, 0), CONV, False),
        (Pad(SIDES, 7, PadMode.EDGE), CONV, False),
        (Pad(((1, 0), *SIDES[1:]), 7), CONV, False),
        (Pad(SIDES, 0), QuantizedMaxPool((2, 2)), False),
        (Pad(SIDES, 0), QuantizedAveragePool((2, 2)), False),
    ],
)
def test_pads_fold_into_a_window_only_where_that_changes_nothing(pad, op, folds):
    builder = GraphBuilder("g")
    padded = builder.apply(pad, builder.apply(pad, builder.input("x", IMAGE.shape, "int8")))
    weights = [builder.constant(IMAGE[:, :3, :3])] if "conv" in op.name else []
    builder.output("y", builder.apply(op, padded, *weights))
    before = builder.build()
    after = fold_padding(before)
    after.verify()
    assert ("pad" not in labels(after)) == folds
    np.testing.assert_array_equal(evaluate_graph(after, IMAGE), evaluate_graph(before, IMAGE))


def test_lookups_compose_and_those_that_cancel_vanish():
    builder = GraphBuilder("g")
    values = [builder.input("x", IMAGE.shape, "int8")]
    table = builder.constant(np.roll(np.arange(-128, 128, dtype=np.int8), -1))
    for _ in range(256):
        values.append(builder.apply(Lookup("next"), values[-1], table))
    builder.output("third", values[3])
    builder.output("round trip", values[-1])
    graph = fold_lookups(builder.build())
    assert labels(graph) == ["next"]
    np.testing.assert_array_equal(evaluate_graph(graph, IMAGE), [IMAGE + np.int8(3), IMAGE])


@pytest.mark.parametrize(
    ("gate", "nodes"),
    [
        (lambda n, x: n.multiply(x, n.lookup(x)), 1),
        (lambda n, x: n.lookup(n.add(n.lookup(x), n.multiply(n.lookup(x), x))), 1),
        (lambda n, x: n.multiply(x, n.lookup(n.dense(x, 256))), 3),
    ],
)
def test_arithmetic_on_functions_of_one_tensor_becomes_one_table(gate, nodes):
    net, every_value = Network((1, 256)), np.arange(-128, 128, dtype=np.int8)[None]
    graph = net.build(gate(net, net.input))
    tabulated = tabulate_gates(graph)
    assert len(tabulated.nodes) == nodes
    np.testing.assert_equal(*(evaluate_graph(g, every_value) for g in (tabulated, graph)))
