"""One float product in place of a sum of products, one for each block of the weights' rows."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.elementwise import Binary
from tilewright.compiler.ops.movement import Reshape, Transpose
from tilewright.compiler.ops.nn import MatMul
from tilewright.compiler.ops.reductions import Reduce


def join_blocks(graph: Graph) -> Graph:
    makers, rewriter = {node.output: node for node in graph.nodes}, Rewriter(graph)
    for node in graph.nodes:
        rewriter.keep(node)
        if found := _summed_product(node, makers):
            product, weights = found
            rows = rewriter.current(product.inputs[0])
            for move in Transpose((1, 0, 2)), Reshape((-1, weights.shape[1])):
                rows = rewriter.apply(move, rows, name=f"{product.name}/rows")
            operands = rows, Value.constant(product.inputs[1].name, weights)
            rewriter.substitute(node.output, rewriter.apply(MatMul(), *operands, name=product.name))
    return rewriter.finish()


def _summed_product(total: Node, makers: Mapping[Value, Node]) -> tuple[Node, NDArray[Any]] | None:
    """If it sums `matmul(rows[B, M, K], weights[B, N, K]) * scales[B, 1, N]` over the B blocks,
    that product and its scaled weights [N, B * K]."""
    scaling = makers.get(total.inputs[0]) if total.op == Reduce("sum", (0,)) else None
    if not scaling or scaling.op != Binary("multiply"):
        return None
    product, scales = makers.get(scaling.inputs[0]), scaling.inputs[1].data
    if not product or product.op != MatMul() or [len(v.shape) for v in product.inputs] != [3, 3]:
        return None
    rows, weights = product.inputs
    blocks, channels, _ = weights.shape
    if weights.data is None or scales is None:
        return None
    if rows.shape[0] != blocks or scales.shape != (blocks, 1, channels):
        return None
    return product, (weights.data * scales.swapaxes(1, 2)).swapaxes(0, 1).reshape(channels, -1)
