"""Arithmetic on two functions of one tensor, such as `x * sigmoid(x)`, as one lookup table."""

from dataclasses import replace

import numpy as np

from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.loops.evaluate import values_over
from tilewright.compiler.ops.quantized import Lookup, QuantizedAdd, QuantizedMultiply
from tilewright.compiler.passes.fold_lookups import IDENTITY, fold_lookups


def tabulate_gates(graph: Graph) -> Graph:
    lookups: dict[Value, Node] = {}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, QuantizedAdd | QuantizedMultiply):
            node = _tabulated(node, lookups) or node
        if isinstance(node.op, Lookup) and node.inputs[1].data is not None:
            lookups[node.output] = node
        nodes.append(node)
    if tuple(nodes) == graph.nodes:
        return graph
    return fold_lookups(drop_dead_nodes(replace(graph, nodes=tuple(nodes))))


def _tabulated(node: Node, lookups: dict[Value, Node]) -> Node | None:
    sides = [lookups.get(value) for value in node.inputs]
    sources = [side.inputs[0] if side else v for side, v in zip(sides, node.inputs, strict=True)]
    if sources[0] is not sources[1] or not any(sides):
        return None
    tables = [side.inputs[1] if side else Value.constant("identity", IDENTITY) for side in sides]
    result = node.op.compute(*(table.as_tensor() for table in tables))
    assert result.body is not None
    entries = values_over(result.body, {result.axes[0]: np.arange(len(IDENTITY))})
    table = Value.constant(f"{node.name}/table", entries)
    functions = [*(side.op.labels[0] for side in sides if side), *node.op.labels]
    return replace(node, op=Lookup("+".join(functions)), inputs=(sources[0], table))
