"""Moving a norm's bias into the dense layers around its readers.

The array adds a bias at no cost, and the ALU takes a pass over every element for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Binary
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.nn import LayerNorm
from tilewright.compiler.quantize.calibration import is_dense

_Additions = list[tuple[Node, NDArray[Any]]]
"""Dense layers, each with what its bias gains."""


def move_norm_biases(graph: Graph) -> Graph:
    """The graph's results stay the same, and those of the norms lack their biases."""
    readers, outputs = graph.consumers(), {port.value for port in graph.outputs}
    private = {
        node.output: node
        for node in filter(is_dense, graph.nodes)
        if len(readers[node.output]) == 1 and node.output not in outputs
    }
    changed: dict[Node, Node] = {}
    for norm in filter(_has_channel_bias, graph.nodes):
        bias = np.asarray(norm.inputs[2].data)
        if additions := _additions(norm.output, bias, readers, private, outputs):
            changed[norm] = replace(norm, inputs=norm.inputs[:2])
            for dense, addition in additions:
                changed[dense] = _with_more_bias(changed.get(dense, dense), addition)
    if not changed:
        return graph
    return replace(graph, nodes=tuple(changed.get(node, node) for node in graph.nodes))


def _has_channel_bias(node: Node) -> bool:
    if not isinstance(node.op, LayerNorm) or len(node.inputs) < 3:
        return False
    return node.inputs[2].data is not None and node.inputs[2].shape == node.output.shape[-1:]


def _additions(
    value: Value,
    bias: NDArray[Any],
    readers: Mapping[Value, Sequence[Node]],
    private: Mapping[Value, Node],
    outputs: set[Value],
) -> _Additions | None:
    """None unless every reader can do without the bias. A sum can if its other side is the result
    of a dense layer that is `private` to it."""
    found: _Additions = []
    for reader in readers[value]:
        own: _Additions | None = None
        if is_dense(reader):
            own = [(reader, np.asarray(reader.inputs[1].data) @ bias)]
        elif isinstance(reader.op, Reshape) and reader.output.shape[-1:] == bias.shape:
            own = _additions(reader.output, bias, readers, private, outputs)
        elif reader.op == Binary("add"):
            sides = (side for side in reader.inputs if side.shape[-1:] == bias.shape)
            own = [(private[side], bias) for side in sides if side in private]
        if not own:
            return None
        found += own
    return None if value in outputs else found


def _with_more_bias(dense: Node, addition: NDArray[Any]) -> Node:
    total = sum((np.asarray(old.data) for old in dense.inputs[2:]), addition)
    bias = Value.constant(f"{dense.name}/bias", total.astype(np.float32))
    return replace(dense, inputs=(*dense.inputs[:2], bias))
