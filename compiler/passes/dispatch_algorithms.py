"""Running sorts, scans and sampling as host algorithms, in place of their quadratic expressions."""

from dataclasses import dataclass, replace

from tilewright.compiler.graph.ir import Graph, Node
from tilewright.compiler.graph.operator import ByAlgorithm, Operator, OpKind
from tilewright.compiler.loops.algorithms import Algorithm
from tilewright.compiler.loops.te import Tensor


def dispatch_algorithms(graph: Graph) -> Graph:
    """Every value of the graph stays as it is."""
    return replace(graph, nodes=tuple(map(_dispatched, graph.nodes)))


def _dispatched(node: Node) -> Node:
    if node.op.has_algorithm and node.op.has_expression:
        return replace(node, op=_Dispatched(node.op))
    return node


@dataclass(frozen=True)
class _Dispatched(ByAlgorithm):
    """Only this pass makes these, so none is ever stored."""

    name = "dispatched"
    kind = OpKind.OPAQUE

    meaning: Operator

    @property
    def labels(self) -> tuple[str, ...]:
        return self.meaning.labels

    def compute(self, *inputs: Tensor) -> Tensor:
        return self.meaning.compute(*inputs)

    def algorithm(self, *inputs: Tensor) -> Algorithm:
        return self.meaning.algorithm(*inputs)
