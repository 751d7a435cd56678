"""Marking the updates of a cache that can write their rows and leave the rest where it is."""

from dataclasses import dataclass, replace

from tilewright.compiler.graph.ir import Graph, Node
from tilewright.compiler.graph.operator import Operator, OpKind
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.decoder import UpdateRows


@dataclass(frozen=True)
class UpdateInPlace(Operator):
    """Only this pass makes these, so none is ever stored."""

    name = UpdateRows.name
    kind = OpKind.OPAQUE

    axis: int

    def compute(self, cache: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        return UpdateRows(self.axis).compute(cache, rows, positions)


def update_in_place(graph: Graph) -> Graph:
    """The cache must be int8 state that nothing else reads as the run found it, and the positions
    an input, so that the host knows them before the launch."""
    readers, given = graph.consumers(), {port.value for port in graph.arguments}
    outputs = [port.value for port in graph.outputs]
    updated = {left.value: found.value for found, left in graph.state}

    def marked(node: Node) -> Node:
        if not isinstance(node.op, UpdateRows) or node.output.dtype != "int8":
            return node
        cache, rows, positions = node.inputs
        is_alone = readers[cache] == [node] and rows is not cache and cache not in outputs
        is_state = updated.get(node.output) is cache and outputs.count(node.output) == 1
        can_write = is_alone and is_state and positions in given and rows.data is None
        return (
            replace(node, op=UpdateInPlace(node.op.axis % len(cache.shape))) if can_write else node
        )

    return replace(graph, nodes=tuple(map(marked, graph.nodes))) if updated else graph
