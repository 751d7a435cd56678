"""Moving a pad into the window that follows it, where it costs nothing."""

from dataclasses import replace
from typing import Any

from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.ops.movement import Pad, PadMode
from tilewright.compiler.ops.nn import Conv2D
from tilewright.compiler.ops.quantized import QuantizedConv2D, QuantizedMaxPool, QuantizedSumPool


def fold_padding(graph: Graph) -> Graph:
    pads: dict[Value, tuple[Pad, Value]] = {}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, Pad):
            pads[node.output] = node.op, node.inputs[0]
        while node.inputs and node.inputs[0] in pads:
            absorbed = _absorb(node, *pads[node.inputs[0]])
            if absorbed is None:
                break
            node = absorbed
        nodes.append(node)
    return drop_dead_nodes(replace(graph, nodes=tuple(nodes)))


def _absorb(node: Node, pad: Pad, unpadded: Value) -> Node | None:
    if pad.mode != PadMode.CONSTANT or not _pads_with(node.op, pad.value):
        return None
    batch, (top, bottom), (left, right), channels = pad.padding
    if any((*batch, *channels)) or min(top, left, bottom, right) < 0:
        return None
    op: Any = node.op
    sides = zip(op.window.padding, (top, left, bottom, right), strict=True)
    window = replace(op.window, padding=tuple(map(sum, sides)))
    return replace(node, op=replace(op, window=window), inputs=(unpadded, *node.inputs[1:]))


def _pads_with(op: Operator, value: float) -> bool:
    """Whether the operator has a window, whose own padding acts as that value would."""
    match op:
        case QuantizedConv2D() | QuantizedSumPool():
            return value == op.input_zero
        case Conv2D():
            return value == 0
        case QuantizedMaxPool():
            return value <= op.low
    return False
