"""Finding the layer norms and activations that exporters spell out in simpler operators."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Binary, Unary
from tilewright.compiler.ops.nn import LayerNorm
from tilewright.compiler.ops.reductions import Reduce

Pattern = str | float | tuple[Any, ...]
"""A name to bind, a scalar constant, or an operator's label followed by patterns for its inputs."""

_CENTRED = ("subtract", "x", ("reduce_mean", "x"))
_VARIANCE = ("reduce_mean", ("square", _CENTRED))
_LAYER_NORM = ("divide", _CENTRED, ("sqrt", ("add", _VARIANCE, "epsilon")))
_GATE = ("add", ("erf", ("divide", "x", math.sqrt(2))), 1.0)
_ACTIVATIONS: list[tuple[str, Pattern]] = [
    ("gelu", ("multiply", ("multiply", "x", _GATE), 0.5)),
    ("gelu", ("multiply", ("multiply", "x", 0.5), _GATE)),
    ("gelu", ("multiply", "x", ("multiply", _GATE, 0.5))),
    ("silu", ("multiply", "x", ("sigmoid", "x"))),
]


def recognize_composites(graph: Graph) -> Graph:
    producers: dict[Value, Node] = {}
    for node in graph.nodes:
        producers[node.output] = node
        producers[node.output] = _composite(node, producers) or node
    return drop_dead_nodes(replace(graph, nodes=tuple(producers.values())))


def _composite(node: Node, producers: Mapping[Value, Node]) -> Node | None:
    shape = node.output.shape
    for function, pattern in _ACTIVATIONS:
        if (found := _match(pattern, node.output, producers, {})) and found["x"].shape == shape:
            return replace(node, op=Unary(function), inputs=(found["x"],))
    if (found := _match(_LAYER_NORM, node.output, producers, {})) and found["x"].shape == shape:
        mean, epsilon = found["reduce_mean"], _scalar(found["epsilon"])
        if isinstance(mean, Reduce) and mean.keep_dims and epsilon is not None:
            return replace(node, op=LayerNorm(mean.axes, epsilon), inputs=(found["x"],))
    # A gain, and then a bias, join the norm that they follow.
    for label, operands in ("multiply", 1), ("add", 2):
        if node.op == Binary(label):
            for value, operand in node.inputs, node.inputs[::-1]:
                norm = producers.get(value)
                fits = operand.data is not None and value.shape == shape
                if (
                    fits
                    and norm
                    and isinstance(norm.op, LayerNorm)
                    and len(norm.inputs) == operands
                ):
                    return replace(norm, inputs=(*norm.inputs, operand), output=node.output)
    return None


def _match(
    pattern: Pattern, value: Value, producers: Mapping[Value, Node], bound: dict[str, Any]
) -> dict[str, Any] | None:
    """The bindings with this match added. Labels bind too: all the means have the same axes."""
    if isinstance(pattern, str):
        return bound | {pattern: value} if bound.get(pattern, value) is value else None
    if isinstance(pattern, float):
        constant = _scalar(value)
        return bound if constant and math.isclose(constant, pattern, rel_tol=1e-6) else None
    label, *operands = pattern
    node = producers.get(value)
    if node is None or node.op.labels != (label,) or bound.get(label, node.op) != node.op:
        return None
    for step in (1, -1) if label in ("add", "multiply") else (1,):
        found: dict[str, Any] | None = bound | {label: node.op}
        for operand, source in zip(operands, node.inputs[::step], strict=True):
            found = found and _match(operand, source, producers, found)
        if found:
            return found
    return None


def _scalar(value: Value) -> float | None:
    return float(value.data.item()) if value.data is not None and value.data.size == 1 else None
