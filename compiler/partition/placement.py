"""Which of the nodes that the accelerator could run it should run, and in what order.

Only the array is far faster than the host. What the other units mostly save is a visit to the host
and the launch after it, so their work may be better left there if the host is visited anyway.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.host.cost import operation_count
from tilewright.compiler.partition.cutting import is_a_move
from tilewright.compiler.partition.prices import WholeRun
from tilewright.compiler.partition.regions import Region

_HOST_OPERATIONS_PER_CYCLE = 20
"""Those of the default host, in a cycle of the default accelerator. The host's speeds play no
part, so that changing them changes estimates and never the program."""

_LAUNCH_CYCLES = 200
"""The same host's time for a launch."""

_NEGLIGIBLE_SHARE = 0.015
"""Of the accelerator's cycles. No more than this is left to the host only because it is faster."""

_SLIGHT_SHARE = 0.002
"""Of the same. So little is left to the host without asking which is faster."""

_FAR_SLOWER, _NOTABLE_DELAY = 2, 0.1
"""More than those shares is left to the host only if the accelerator would take this many times as
long, and would lengthen the whole run by this share."""

_NOTABLE_CYCLES = 2000
"""A smaller delay is within the error of the estimates."""

SOONER_ON_HOST = "the host is done with it sooner, and it costs no launch there"


class _Kind(Enum):
    HOST = auto()
    LIGHT = auto()  # moves and general arithmetic
    VECTOR = auto()  # on a unit that is made for it, and that has no weights
    ARRAY = auto()


@dataclass
class _Cluster:
    """Nodes that pass values to each other, and the kinds of node around them."""

    nodes: list[Node] = field(default_factory=list)
    before: set[_Kind] = field(default_factory=set)
    after: set[_Kind] = field(default_factory=set)

    @property
    def around(self) -> set[_Kind]:
        return self.before | self.after


def better_on_host(
    graph: Graph, regions_of: Callable[[Node], list[Region]], templates: Templates
) -> set[Node]:
    """The nodes that should stay on the host even if the accelerator could run them."""
    if templates.accelerator.config.host.offload == "all":
        return set()
    on_state = _working_on_state(graph)
    found = _slight_endings(graph, regions_of) - on_state
    working = (node for node in graph.nodes if node.op.kind is not OpKind.VIEW)
    regions = {node: [] if node in found else regions_of(node) for node in working}
    kinds = {node: _kind(node, own) for node, own in regions.items()}

    def accelerator_cycles(nodes: Iterable[Node]) -> float:
        return _cycles_of(region for node in nodes for region in regions[node])

    if {_Kind.ARRAY, _Kind.HOST} <= {*kinds.values()}:
        for cluster in _clusters(graph, kinds, {_Kind.LIGHT, _Kind.VECTOR}):
            if cluster.around == {_Kind.HOST}:
                own_launch = accelerator_cycles(cluster.nodes) + _LAUNCH_CYCLES
                if _host_takes_at_most(own_launch, cluster):
                    found.update(cluster.nodes)
        kinds |= dict.fromkeys(found, _Kind.HOST)

    fixed = {_Kind.VECTOR, _Kind.ARRAY}
    fixed_cycles = accelerator_cycles(n for n in kinds if kinds[n] in fixed)
    spare_cycles, at_edges = _NEGLIGIBLE_SHARE * fixed_cycles, []
    for cluster in _clusters(graph, kinds, {_Kind.LIGHT}):
        # Work on state is at no edge, as one step leads to the next.
        is_between_steps = cluster.around & fixed and not on_state.isdisjoint(cluster.nodes)
        if is_between_steps or (cluster.before & fixed and cluster.after & fixed):
            continue
        cycles = accelerator_cycles(cluster.nodes)
        if _Kind.HOST in cluster.around:
            only_moves = cycles == 0 or all(is_a_move(node.kernel()) for node in cluster.nodes)
            is_alone = not cluster.around & fixed
            if only_moves or is_alone or _host_takes_at_most(cycles, cluster):
                found.update(cluster.nodes)
        elif _host_takes_at_most(min(cycles, spare_cycles), cluster):
            spare_cycles -= _host_cycles(cluster)
            found.update(cluster.nodes)
        if cluster.around & fixed and found.isdisjoint(cluster.nodes):
            at_edges.append(cluster)

    run = WholeRun(graph, regions, templates)
    for cluster in at_edges:
        if _holds_up(run, cluster, fixed_cycles):
            found.update(cluster.nodes)
    return found


def _working_on_state(graph: Graph) -> set[Node]:
    """The nodes that read what a run finds or make what it leaves, under any shape."""
    if not graph.state:
        return set()
    found, left = ({port.value for port in ports} for ports in zip(*graph.state, strict=True))
    views = [node for node in graph.nodes if node.op.kind is OpKind.VIEW]
    for view in views:
        if view.inputs[0] in found:
            found.add(view.output)
    for view in reversed(views):
        if view.output in left:
            left.add(view.inputs[0])
    return {n for n in graph.nodes if n.output in left or not found.isdisjoint(n.inputs)}


def _holds_up(run: WholeRun, cluster: _Cluster, fixed_cycles: float) -> bool:
    """Whether the host would be so much faster over this work that the whole run would show it.
    The rest takes `fixed_cycles` at least. The tests that are quickest to make come first."""
    least_delay = max(_NOTABLE_DELAY * fixed_cycles, _NOTABLE_CYCLES)
    if run.most_cycles_of(cluster.nodes) <= least_delay:
        return False
    cycles = run.cycles_of(cluster.nodes)
    if not _host_takes_at_most(min(cycles / _FAR_SLOWER, cycles - least_delay), cluster):
        return False
    host_cycles = _host_cycles(cluster)
    return cycles - host_cycles > _NOTABLE_DELAY * (run.cycles_without(cluster.nodes) + host_cycles)


def _slight_endings(graph: Graph, regions_of: Callable[[Node], list[Region]]) -> set[Node]:
    """Nodes such as a classifier's softmax, which take the host too little time to matter and the
    compiler longer to match than several layers. Only light or host work follows them."""
    readers, found = graph.consumers(), set[Node]()

    def ends_lightly(node: Node) -> bool:
        for reader in readers[node.output]:
            is_view = reader.op.kind is OpKind.VIEW
            is_light_step = reader.op.kind is OpKind.ELEMENTWISE and not readers[reader.output]
            if is_view and ends_lightly(reader):
                continue
            if not is_light_step or _kind(reader, regions_of(reader)) not in (
                _Kind.HOST,
                _Kind.LIGHT,
            ):
                return False
        return True

    slow_to_match = (n for n in graph.nodes if n.op.kind is OpKind.OPAQUE and n.op.has_other_form)
    if endings := list(filter(ends_lightly, slow_to_match)):
        layers = (node for node in graph.nodes if node.op.kind is OpKind.REDUCTION)
        cycles = _cycles_of(region for node in layers for region in regions_of(node))
        if _host_takes_at_most(_SLIGHT_SHARE * cycles, _Cluster(endings)):
            found.update(endings)
    return found


def _cycles_of(regions: Iterable[Region]) -> float:
    """Copies count for nothing, since most are done without."""
    return sum(stage.template.cycles for region in regions for stage in region.stages)


def is_light(region: Region) -> bool:
    is_planned = bool(region.copies or region.stages)
    return is_planned and all(stage.template.only_saves_launches for stage in region.stages)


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


def _kind(node: Node, regions: Sequence[Region]) -> _Kind:
    if all(region.device == "host" for region in regions):
        return _Kind.HOST
    if all(map(is_light, regions)) or _is_a_move_on_the_array(node, regions):
        return _Kind.LIGHT
    is_planned = all(region.stages or region.copies for region in regions)
    options = (stage.template.options[0] for region in regions for stage in region.stages)
    has_weights = any(not stream.is_activation for option in options for stream in option.streams)
    return _Kind.VECTOR if is_planned and not has_weights else _Kind.ARRAY


def _is_a_move_on_the_array(node: Node, regions: Sequence[Region]) -> bool:
    is_useful = any(region.macs for region in regions)
    return node.op.has_other_form and not is_useful and is_a_move(node.kernel())


def _clusters(graph: Graph, kinds: Mapping[Node, _Kind], of: set[_Kind]) -> Iterator[_Cluster]:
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

    unvisited = dict.fromkeys(node for node, kind in kinds.items() if kind in of)
    while unvisited:
        cluster = _Cluster([unvisited.popitem()[0]])
        for node in cluster.nodes:
            cluster.before.update(kinds[other] for other in producers[node])
            cluster.after.update(kinds[other] for other in consumers[node])
            for other in (*producers[node], *consumers[node]):
                if other in unvisited:
                    del unvisited[other]
                    cluster.nodes.append(other)
        yield _Cluster(cluster.nodes, cluster.before - of, cluster.after - of)


def _host_takes_at_most(cycles: float, cluster: _Cluster) -> bool:
    """It stores each result at least, which is far quicker to count than all its work."""
    stores = sum(math.prod(node.output.shape) for node in cluster.nodes)
    return stores / _HOST_OPERATIONS_PER_CYCLE <= cycles and _host_cycles(cluster) <= cycles


def _host_cycles(cluster: _Cluster) -> float:
    operations = sum(operation_count(node.kernel()) for node in cluster.nodes)
    return operations / _HOST_OPERATIONS_PER_CYCLE
