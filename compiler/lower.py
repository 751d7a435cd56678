"""From a graph to a program: place each node, plan and schedule the accelerator's, and link."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tilewright.compiler.accelerator.offload import offload_node
from tilewright.compiler.accelerator.planning import Chooser, Planner
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.host.work import operator_shares
from tilewright.compiler.link import Unit, link
from tilewright.compiler.lower_kernel import kernel_units, outside_planning
from tilewright.compiler.program import Layer, Program
from tilewright.compiler.target import Progress, Target


def lower(
    graph: Graph,
    target: Target,
    progress: Progress | None = None,
    *,
    plan_memory: bool = True,
    choose: Chooser | None = None,
) -> Program:
    """Without `plan_memory`, each node is planned alone, so no tensor stays on chip."""
    stored_as: dict[Value, Value] = {}
    readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
    nodes = []
    for node in graph.nodes:
        stored = [stored_as.get(value, value) for value in node.inputs]
        if node.op.kind is OpKind.VIEW:
            stored_as[node.output] = stored[0]
            continue
        nodes.append(node)
        for value in dict.fromkeys(stored):
            readers[value].append(node)
    outputs = [(port, stored_as.get(port.value, port.value)) for port in graph.outputs]
    for _, value in outputs:
        readers[value].append(None)

    planner = Planner(target, stored_as, readers)
    units, done = [], 0
    for run in _runs(nodes, target) if plan_memory else ([node] for node in nodes):
        for unit, count in _units(run, graph, target, planner, choose):
            arguments = tuple(stored_as.get(value, value) for value in unit.arguments)
            units.append(unit._replace(arguments=arguments))
            done += count
            if progress:
                progress("Compiling", done, len(nodes))
    return link(units, graph.inputs, outputs, target.config)


def _runs(nodes: Sequence[Node], target: Target) -> Iterator[list[Node]]:
    """Each host node alone, and the stretches that the accelerator runs without the host."""
    run: list[Node] = []
    for node in nodes:
        offload = offload_node(node, target)
        if run and (not offload.tilers or offload.packs_activations):
            yield run
            run = []
        if offload.tilers:
            run.append(node)
        else:
            yield [node]
    if run:
        yield run


def _units(
    run: Sequence[Node], graph: Graph, target: Target, planner: Planner, choose: Chooser | None
) -> Iterator[tuple[Unit, int]]:
    """The layers of a run, each with the number of nodes that it covers."""
    node, offload = run[0], offload_node(run[0], target)
    if not offload.tilers:
        if kernel := outside_planning(offload.kernel, target):
            arguments = (*node.inputs, node.output)
            *others, last = kernel_units(kernel, arguments, node.name, node.op.labels, target)
            yield from (*((unit, 0) for unit in others), (last, 1))
            return
        layer = Layer(
            node.name,
            node.op.labels,
            "host",
            offload.macs(node),
            offload.kernel,
            offload.reason,
            origins=operator_shares(node, graph.origins),
        )
        yield Unit(layer, (*node.inputs, node.output)), 1
        return
    for planned in planner.plan(run):
        group, plan, resident, banks = planned
        kernel, arguments, tiling = group.schedule(choose(planned) if choose else plan, resident)
        labels = tuple(label for node in group.nodes for label in node.op.labels)
        macs = sum(offload_node(node, target).macs(node) for node in group.nodes)
        layer = Layer(group.name, labels, "accel", macs, kernel, tiling=tiling)
        yield Unit(layer, arguments, resident, banks), len(group.nodes)
