"""Fusing operators into larger kernels, by their kinds.

A group has one output and at most one reduction. Elementwise, broadcast and injective operators
join the reduction before them if there is one, and otherwise whatever reads them. Opaque operators
stay alone, and so do views at either end of a group, since there they cost nothing.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from tilewright.compiler.graph.fused import fuse_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import OpKind

MAX_GROUP_SIZE = 16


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
