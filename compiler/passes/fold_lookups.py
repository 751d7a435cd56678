"""Composing a chain of lookup tables into one, and dropping a table that changes nothing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.loops.names import Names
from tilewright.compiler.ops.movement import Concatenate
from tilewright.compiler.ops.quantized import Lookup

IDENTITY = np.arange(-128, 128, dtype=np.int8)


def fold_lookups(graph: Graph) -> Graph:
    same: dict[Value, Value] = {}
    lookups: dict[Value, Node] = {}
    nodes = []
    for node in _before_concatenations(graph):
        node = node.reading(same)
        if isinstance(node.op, Lookup) and node.inputs[1].data is not None:
            if earlier := lookups.get(node.inputs[0]):
                node = _compose(earlier, node)
            values, table = node.inputs
            if table.dtype == "int8" and np.array_equal(np.asarray(table.data), IDENTITY):
                same[node.output] = values
                continue
            lookups[node.output] = node
        nodes.append(node)
    outputs = tuple(replace(p, value=same.get(p.value, p.value)) for p in graph.outputs)
    return drop_dead_nodes(replace(graph, nodes=tuple(nodes), outputs=outputs))


def _before_concatenations(graph: Graph) -> Iterator[Node]:
    """The nodes, with a lookup of a concatenation applied to its parts instead. There it meets the
    parts' own lookups, and the accelerator need not wait for the host to join them."""
    users, outputs = graph.consumers(), {port.value for port in graph.outputs}
    joins = {node.output: node for node in graph.nodes if isinstance(node.op, Concatenate)}
    names = Names(node.name for node in graph.nodes)
    for node in graph.nodes:
        join = joins.get(node.inputs[0]) if isinstance(node.op, Lookup) else None
        if join and len(users[join.output]) == 1 and join.output not in outputs:
            parts = [
                Node.apply(names.fresh(node.name), node.op, (part, node.inputs[1]))
                for part in join.inputs
            ]
            yield from parts
            yield replace(node, op=join.op, inputs=tuple(part.output for part in parts))
        else:
            yield node


def _compose(first: Node, second: Node) -> Node:
    inner, outer = (np.asarray(node.inputs[1].data) for node in (first, second))
    table = Value.constant(f"{second.name}/table", outer[inner.astype(np.int32) + 128])
    functions = [name for node in (first, second) for name in node.op.labels[0].split("+")]
    op = Lookup("+".join(dict.fromkeys(functions)))
    return replace(second, op=op, inputs=(first.inputs[0], table))
