"""Folding constant gains and offsets per channel, such as batch norm, into the layer before."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Binary
from tilewright.compiler.ops.nn import Conv2D, MatMul


def fold_affine(graph: Graph) -> Graph:
    uses = Counter(value for node in graph.nodes for value in node.inputs)
    uses.update(port.value for port in graph.outputs)
    layers: dict[Value, Node] = {}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, Binary):
            orders = (1, -1) if node.op.function in ("add", "multiply") else (1,)
            for source, constant in (node.inputs[::step] for step in orders):
                is_own = (
                    source in layers and uses[source] == 1 and source.shape == node.output.shape
                )
                if is_own and (layer := _absorb(layers[source], node.op.function, constant)):
                    node = replace(layer, output=node.output)
                    break
        if isinstance(node.op, Conv2D | MatMul) and node.output.dtype == "float32":
            layers[node.output] = node
        nodes.append(node)
    return drop_dead_nodes(replace(graph, nodes=tuple(nodes)))


def _absorb(layer: Node, function: str, constant: Value) -> Node | None:
    image, weights, *given = layer.inputs
    channels = layer.output.shape[-1]
    bias = given[0].data if given else np.zeros(channels, np.float32)
    if constant.data is None or bias is None or any(n > 1 for n in constant.shape[:-1]):
        return None
    operand = np.broadcast_to(constant.data.reshape(-1), channels)
    if not np.isfinite(operand).all():  # an attention mask, which no int32 bias can hold
        return None
    if function in ("add", "subtract"):
        bias = bias + operand if function == "add" else bias - operand
    elif function in ("multiply", "divide") and weights.data is not None:
        with np.errstate(all="ignore"):
            gain = operand if function == "multiply" else 1 / operand
            along = gain.reshape(-1, 1, 1, 1) if isinstance(layer.op, Conv2D) else gain[:, None]
            scaled, bias = weights.data * along, bias * gain
        if not np.isfinite(scaled).all():
            return None
        weights = Value.constant(weights.name, scaled)
    else:
        return None
    return replace(layer, inputs=(image, weights, Value.constant(f"{layer.name}/bias", bias)))
