"""Dropping a change from int8 to uint8, or back, that the next operator undoes."""

from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.tflite_kernels import Recenter


def cancel_recentering(graph: Graph) -> Graph:
    sources = {node.output: node.inputs[0] for node in graph.nodes if isinstance(node.op, Recenter)}
    undone = {new: sources[old] for new, old in sources.items() if old in sources}
    if not undone:
        return graph
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        rewriter.keep(node)
        if node.output in undone:
            rewriter.substitute(node.output, rewriter.current(undone[node.output]))
    return rewriter.finish()
