"""Which of the nodes that the accelerator could run it should run, and in what order.

Moves and general arithmetic are little faster there than on the host. What they save is the visit
to the host, and the launch after it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.host.work import host_work
from tilewright.compiler.partition.regions import Region

_HOST_OPERATIONS_PER_CYCLE = 20
"""Those of the default host, in a cycle of the default accelerator. The `host` keys play no part,
so that changing them changes estimates and never the program."""

_NEGLIGIBLE_SHARE = 0.015
"""Of the accelerator's cycles. No more than this is left to the host only because it is faster."""


class _Kind(Enum):
    HOST = auto()
    HEAVY = auto()  # It is on the accelerator whatever lies around it.
    LIGHT = auto()


@dataclass
class _Cluster:
    """Light nodes that pass values to each other, and the kinds of node around them."""

    nodes: list[Node] = field(default_factory=list)
    before: set[_Kind] = field(default_factory=set)
    after: set[_Kind] = field(default_factory=set)


def better_on_host(graph: Graph, regions_of: Callable[[Node], list[Region]]) -> dict[Node, str]:
    """The nodes that the accelerator could run and should not, each with the reason."""
    regions = {node: regions_of(node) for node in graph.nodes if node.op.kind is not OpKind.VIEW}
    kinds = {node: _kind(own) for node, own in regions.items()}
    heavy = (regions[node] for node, kind in kinds.items() if kind is _Kind.HEAVY)
    spare_cycles = _NEGLIGIBLE_SHARE * sum(map(_accelerator_cycles, heavy))
    reasons: dict[Node, str] = {}
    for cluster in _clusters(graph, kinds):
        if _Kind.HEAVY in cluster.before & cluster.after:
            continue
        around, own = cluster.before | cluster.after, [r for n in cluster.nodes for r in regions[n]]
        computes = any(region.stages for region in own)
        if _Kind.HOST in around:
            if not computes or _Kind.HEAVY not in around or _host_is_faster(cluster, own):
                reasons |= dict.fromkeys(cluster.nodes, "the host is at work beside it anyway")
        elif computes and _host_is_faster(cluster, own, spare_cycles):
            spare_cycles -= _host_cycles(cluster)
            reason = "the host is faster at so little work, and it costs no launch"
            reasons |= dict.fromkeys(cluster.nodes, reason)
    return reasons


def is_light(region: Region) -> bool:
    options = [stage.template.options[0] for stage in region.stages]
    return bool(region.copies or options) and all(option.only_saves_launches for option in options)


def in_fewest_launches(regions: Sequence[Region]) -> list[Region]:
    """The host and the accelerator take turns, and each region runs in the first turn that it can.
    The host has the even turns."""
    ready: dict[Value, int] = {}
    turns = {}
    for region in regions:
        split = len(region.kernel.inputs)
        turn = max((ready.get(value, 0) for value in region.arguments[:split]), default=0)
        turns[region] = turn + (turn % 2 != (region.device == "accel"))
        ready |= dict.fromkeys(region.arguments[split:], turns[region])
    return sorted(regions, key=turns.__getitem__)


def _kind(regions: Sequence[Region]) -> _Kind:
    if all(map(is_light, regions)):
        return _Kind.LIGHT
    return _Kind.HEAVY if any(region.device == "accel" for region in regions) else _Kind.HOST


def _clusters(graph: Graph, kinds: Mapping[Node, _Kind]) -> Iterator[_Cluster]:
    makers: dict[Value, Node] = {}
    producers: dict[Node, list[Node]] = {node: [] for node in kinds}
    consumers: dict[Node, list[Node]] = {node: [] for node in kinds}
    for node in graph.nodes:
        sources = [makers[value] for value in node.inputs if value in makers]
        if node in kinds:
            makers[node.output], producers[node] = node, sources
            for source in sources:
                consumers[source].append(node)
        elif sources:  # A view stands for the node that it is a view of.
            makers[node.output] = sources[0]

    unvisited = dict.fromkeys(node for node, kind in kinds.items() if kind is _Kind.LIGHT)
    while unvisited:
        cluster = _Cluster([unvisited.popitem()[0]])
        for node in cluster.nodes:
            cluster.before.update(kinds[other] for other in producers[node])
            cluster.after.update(kinds[other] for other in consumers[node])
            for other in (*producers[node], *consumers[node]):
                if other in unvisited:
                    del unvisited[other]
                    cluster.nodes.append(other)
        yield cluster


def _host_is_faster(cluster: _Cluster, regions: list[Region], most: float = math.inf) -> bool:
    """And takes at most so many cycles."""
    least = sum(math.prod(node.output.shape) for node in cluster.nodes) / _HOST_OPERATIONS_PER_CYCLE
    return least <= most and _host_cycles(cluster) <= min(most, _accelerator_cycles(regions))


def _host_cycles(cluster: _Cluster) -> float:
    operations = sum(host_work(node.kernel()).operations for node in cluster.nodes)
    return operations / _HOST_OPERATIONS_PER_CYCLE


def _accelerator_cycles(regions: Sequence[Region]) -> float:
    """Copies count for nothing, since most are done without."""
    stages = (stage for region in regions for stage in region.stages)
    return sum(stage.template.options[0].untiled_cycles for stage in stages)
