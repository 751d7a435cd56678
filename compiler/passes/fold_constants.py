"""Computing at compile time what depends on no input, and dropping what no output needs."""

from dataclasses import replace

from tilewright.compiler.graph.folding import drop_dead_nodes, folded
from tilewright.compiler.graph.ir import Graph, Value


def fold_constants(graph: Graph) -> Graph:
    constants: dict[Value, Value] = {}
    nodes = []
    for node in drop_dead_nodes(graph).nodes:
        node = node.reading(constants)
        if constant := folded(node):
            constants[node.output] = constant
        else:
            nodes.append(node)
    outputs = tuple(replace(p, value=constants.get(p.value, p.value)) for p in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=outputs)
