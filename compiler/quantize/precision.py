"""Deciding which values of a float graph become int8.

A value does if it lies on a path of int8 operators from one convolution or matmul to another. Any
other layer result stays wide: rounding it would lose accuracy and keep nothing on the accelerator.
That leaves in float a classifier's logits, attention scores and a transformer's residual stream.
"""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary
from tilewright.compiler.ops.nn import AveragePool, Conv2D, MatMul
from tilewright.compiler.quantize.grids import carried_inputs
from tilewright.compiler.quantize.layers import averaged_axes


@dataclass
class Precisions:
    narrow: set[Value] = field(default_factory=set)
    sources: dict[Value, Value] = field(default_factory=dict)
    """For values that a lookup table can give, the value that indexes the table."""


def is_layer(node: Node) -> bool:
    return isinstance(node.op, Conv2D | MatMul) and node.output.dtype == "float32"


def choose_precisions(graph: Graph) -> Precisions:
    chosen, reached = Precisions(), set[Value]()
    for node in graph.nodes:
        variables = [value for value in carried_inputs(node) or node.inputs if value.data is None]
        if is_layer(node):
            reached.add(node.output)
        elif variables and reached.issuperset(variables) and node.output.dtype == "float32":
            if source := _table_source(node, chosen.sources):
                chosen.sources[node.output] = source
            if source or _has_int8_form(node):
                reached.add(node.output)
    for node in reversed(graph.nodes):
        if is_layer(node):
            chosen.narrow.update(reached.intersection(node.inputs[:2]))
        elif node.output in chosen.narrow:
            chosen.narrow.update(reached.intersection(node.inputs))
    return chosen


def _table_source(node: Node, sources: dict[Value, Value]) -> Value | None:
    # A clip joins the layer before it, unless that is a table already.
    if not isinstance(node.op, Unary | Binary) and not (
        isinstance(node.op, Clip) and node.inputs[0] in sources
    ):
        return None
    operands = [value for value in node.inputs if value.data is None or value.data.size > 1]
    source, *others = {sources.get(value, value) for value in operands}
    return source if not others and source.shape == node.output.shape else None


def _has_int8_form(node: Node) -> bool:
    match node.op:
        case Binary("add" | "subtract") | Clip():
            return True
        case Binary("multiply"):
            return all(value.data is None for value in node.inputs) or bool(channel_gain(node))
        case AveragePool():
            return has_one_divisor(node) or not any(node.op.counted_padding)
    if axes := averaged_axes(node):
        # A mean over the channels is part of a normalisation, which needs the precision.
        return axes.stop < len(node.inputs[0].shape)
    return bool(carried_inputs(node))


def channel_gain(node: Node) -> tuple[Value, NDArray[Any]] | None:
    """The image and the gains, if the node multiplies each channel by a constant of its own."""
    if node.op != Binary("multiply") or len(node.output.shape) != 4:
        return None
    image, gains = sorted(node.inputs, key=lambda value: value.data is not None)
    if gains.data is None or image.shape != node.output.shape:
        return None
    return (image, gains.data) if 1 < gains.data.size == gains.shape[-1] == image.shape[3] else None


def has_one_divisor(pool: Node) -> bool:
    op = pool.op
    assert isinstance(op, AveragePool)
    counts = op.window.tap_counts(pool.inputs[0].as_tensor(), op.kernel, op.counted_padding)
    return bool(counts.min() == counts.max())


def has_float_layers(graph: Graph) -> bool:
    return any(map(is_layer, graph.nodes))
