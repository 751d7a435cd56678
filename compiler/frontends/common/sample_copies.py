"""A batch as one copy of the model for each sample, for models that might mix their samples."""

from dataclasses import replace

from tilewright.compiler.graph import limits
from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.loops.names import Names
from tilewright.compiler.ops.movement import Concatenate, Slice

_NOTE = (
    "With its first dimensions multiplied, this model might mix samples, so each sample runs "
    "through a copy of its own. If mixing is meant, give the whole shape with --shape, not --batch."
)


def copy_for_each_sample(single: Graph, whole: Graph, batch: int) -> Graph:
    """A graph with the inputs of `whole`, which cuts them up and joins the results of `single`."""
    limits.check_node_count(single.name, len(single.nodes) * batch)
    names, nodes = Names(port.value.name for port in whole.inputs), []

    def apply(name: str, op: Operator, *inputs: Value) -> Value:
        nodes.append(Node.apply(names.fresh(name), op, inputs))
        return nodes[-1].output

    results, origins = [], {}
    for sample in range(batch):
        own: dict[Value, Value] = {}
        for one, many in zip(single.inputs, whole.inputs, strict=True):
            own[one.value] = many.value
            if shape := one.value.shape:
                rows = Slice((sample * shape[0], *[0] * (len(shape) - 1)), shape)
                own[one.value] = apply(f"sample_{sample}/{one.name}", rows, many.value)
        for node in single.nodes:
            inputs = [own.get(value, value) for value in node.inputs]
            own[node.output] = apply(f"sample_{sample}/{node.name}", node.op, *inputs)
            if node.name in single.origins:
                origins[nodes[-1].name] = single.origins[node.name]
        results.append([own.get(port.value, port.value) for port in single.outputs])
    outputs = []
    for port, parts in zip(single.outputs, zip(*results, strict=True), strict=True):
        joined = apply(port.name, Concatenate(0), *parts) if port.value.shape else parts[0]
        outputs.append(replace(port, value=joined))
    notes = (*single.notes, _NOTE)
    graph = Graph(single.name, whole.inputs, tuple(outputs), tuple(nodes), notes, origins=origins)
    return drop_dead_nodes(graph)
