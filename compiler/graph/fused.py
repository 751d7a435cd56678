"""The operator that stands for several others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops.te import Tensor


@dataclass(frozen=True)
class Member:
    op: Operator
    operands: tuple[int, ...]
    """Positions in the group's inputs followed by the results of its members."""
    name: str = field(default="", compare=False)
    """Of the node that it was."""


@operator("fused", OpKind.OPAQUE)
class Fused(Operator):
    """Several operators as one; the last member gives the output."""

    members: tuple[Member, ...] = field(repr=False)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for member in self.members for label in member.op.labels)

    def compute(self, *inputs: Tensor) -> Tensor:
        return [result for _, _, result in self._applied(inputs)][-1]

    def macs(self, *inputs: Tensor) -> int:
        return sum(op.macs(*operands) for op, operands, _ in self._applied(inputs))

    def unfused(self, inputs: Sequence[Value], names: Sequence[str]) -> list[Node]:
        """The members as nodes of their own again, with these names."""
        values, nodes = list(inputs), []
        for member, name in zip(self.members, names, strict=True):
            nodes.append(Node.apply(name, member.op, [values[i] for i in member.operands]))
            values.append(nodes[-1].output)
        return nodes

    def _applied(self, inputs: Sequence[Tensor]) -> Iterator[tuple[Operator, list[Tensor], Tensor]]:
        tensors = list(inputs)
        for member in self.members:
            operands = [tensors[position] for position in member.operands]
            tensors.append(member.op.compute(*operands))
            yield member.op, operands, tensors[-1]


def members_of(node: Node) -> list[Node]:
    """The nodes that it was fused from, or itself. The last gives its output."""
    if not isinstance(node.op, Fused):
        return [node]
    nodes = node.op.unfused(node.inputs, [member.name for member in node.op.members])
    return [*nodes[:-1], replace(nodes[-1], output=node.output)]


def fuse_nodes(nodes: Sequence[Node]) -> Node:
    """One node that gives the output of the last of these, which are in execution order."""
    if own := next((node for node in nodes if not node.op.has_expression), None):
        raise TilewrightError(f"cannot fuse {own.name}: it runs code of its own")
    results = [node.output for node in nodes]
    inputs = [*dict.fromkeys(v for node in nodes for v in node.inputs if v not in results)]
    positions = {value: position for position, value in enumerate([*inputs, *results])}
    members = (
        Member(node.op, tuple(positions[v] for v in node.inputs), node.name) for node in nodes
    )
    main = next((node for node in nodes if node.op.kind is OpKind.REDUCTION), nodes[-1])
    return Node(main.name, Fused(tuple(members)), tuple(inputs), results[-1])
