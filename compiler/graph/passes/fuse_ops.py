"""Fusing operators into larger kernels, by their kinds.

A group has one output and at most one reduction. Elementwise, broadcast and injective operators
join the reduction before them if there is one, and otherwise whatever reads them. Opaque operators
stay alone, and so do views at either end of a group, since there they cost nothing.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops.te import Tensor

MAX_GROUP_SIZE = 16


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


def fuse_ops(graph: Graph, keep: Container[Node] = ()) -> Graph:
    """The nodes in `keep` stay as they are."""
    last_of = _group_ends(graph, keep)
    groups: dict[Node, list[Node]] = {}
    nodes = []
    for node in graph.nodes:
        members = groups.setdefault(last_of[node], [])
        if node.op.kind is OpKind.VIEW and all(m.output not in node.inputs for m in members):
            nodes.append(node)
            continue
        members.append(node)
        if node is last_of[node]:
            nodes.append(fuse_nodes(members) if len(members) > 1 else node)
    return replace(graph, nodes=tuple(nodes))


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


def _group_ends(graph: Graph, keep: Container[Node]) -> dict[Node, Node]:
    """The last node of each node's group. Going backwards, a node joins the group that holds all
    of its readers, so branches that meet again fuse and no group depends on itself."""
    outputs, readers = {port.value for port in graph.outputs}, graph.consumers()
    free = {n for n in graph.nodes if n.op.kind is not OpKind.OPAQUE and n not in keep}
    after_reduction: set[Value] = set()
    for node in graph.nodes:
        if node in free and (
            node.op.kind is OpKind.REDUCTION
            or any(v in after_reduction and v not in outputs for v in node.inputs)
        ):
            after_reduction.add(node.output)

    last_of: dict[Node, Node] = {}
    sizes: dict[Node, int] = {}
    reducing: set[Node] = set()
    before_reduction: set[Node] = set()
    for node in reversed(graph.nodes):
        ends = {last_of[reader] for reader in readers[node.output]}
        last = next(iter(ends), node)
        is_reduction = node.op.kind is OpKind.REDUCTION
        feeds_reduction = not before_reduction.isdisjoint(readers[node.output])
        joins = (
            len(ends) == 1
            and {node, last} <= free
            and node.output not in outputs
            and last.op.kind is not OpKind.VIEW
            and sizes[last] < MAX_GROUP_SIZE
            and not (is_reduction and last in reducing)
            and not (feeds_reduction and node.output in after_reduction)
        )
        last_of[node] = last = last if joins else node
        sizes[last] = sizes.get(last, 0) + 1
        if is_reduction:
            reducing.add(last)
        if is_reduction or (joins and feeds_reduction):
            before_reduction.add(node)
    return last_of
