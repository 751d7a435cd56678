"""Deciding which values of a float graph become integers. `widths` then says of which type.

Convolutions, matmuls and norms are the anchors, which are integer wherever they are. So is an
operator after one that a user gives an integer precision, that ends a recurrent cell, or that gives
state. A value is an integer if it lies on a path of integer operators from one anchor to another.
Any other layer result stays wide: rounding it would lose accuracy and keep nothing on the
accelerator. That leaves a classifier's logits in float.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary
from tilewright.compiler.ops.fixed_point_rows import FixedPointNorm
from tilewright.compiler.ops.nn import AveragePool, Conv2D, LayerNorm, MatMul, Softmax
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.quantize.cells import cell_ends
from tilewright.compiler.quantize.grids import carried_inputs
from tilewright.compiler.quantize.overrides import Overrides
from tilewright.compiler.quantize.resizing import is_linear_resize
from tilewright.compiler.quantize.rows import terms_of_norm

_HUGE = 1e4
"""A constant of this size is a mask or the like, and would take all of a grid."""


@dataclass
class Precisions:
    anchors: set[Node] = field(default_factory=set)
    integers: set[Value] = field(default_factory=set)
    """The results that integer operators give."""
    sources: dict[Value, Value] = field(default_factory=dict)
    """For values that a lookup table can give, the value that indexes the table."""


def is_layer(node: Node) -> bool:
    return isinstance(node.op, Conv2D | MatMul) and node.output.dtype == "float32"


def rounded_inputs(node: Node) -> tuple[Value, ...]:
    """Those that an integer form takes as integers. It has the others as they are, or as floats."""
    if is_layer(node):
        return node.inputs[:2]
    if isinstance(node.op, LayerNorm | Softmax):
        return node.inputs[:1]
    return carried_inputs(node) or node.inputs


def choose_precisions(graph: Graph, overrides: Overrides) -> Precisions:
    chosen, reached, late = Precisions(), set[Value](), set[Value]()
    state, ends = {left.value for _, left in graph.state}, cell_ends(graph)
    before_norm, before_softmax = (_leading_to(kind, graph) for kind in (LayerNorm, Softmax))

    def can_read(node: Node, value: Value) -> bool:
        """The host can round what is ready before the first anchor, at no cost in launches. On the
        way to a softmax that may be a mask, which the calibration need not show."""
        if value in reached or (node.output in before_norm and node.op == Binary("add")):
            return True
        return value not in late and node.output not in before_softmax

    for node in graph.nodes:
        wish, is_float = overrides.get(node.name), node.output.dtype == "float32"
        variables = [value for value in rounded_inputs(node) if value.data is None]
        if is_float and variables and wish != "float":
            source = _table_source(node, chosen.sources)
            is_fed = not reached.isdisjoint(variables) and all(can_read(node, v) for v in variables)
            follows = is_fed and bool(source or _has_integer_form(node))
            is_wanted = wish or node in ends or node.output in state
            if is_layer(node) or _is_plain_norm(node) or (is_wanted and follows):
                chosen.anchors.add(node)
            if node in chosen.anchors or follows:
                reached.add(node.output)
                if source:
                    chosen.sources[node.output] = source
        if node in chosen.anchors or not late.isdisjoint(node.inputs):
            late.add(node.output)
    for node in reversed(graph.nodes):
        # Only int8 operands give sums that the host can take as they are.
        has_sums = is_layer(node) and overrides.get(node.name) != "int16"
        if node in chosen.anchors and (not has_sums or node.output in state):
            chosen.integers.add(node.output)
        if node in chosen.anchors or node.output in chosen.integers:
            chosen.integers.update(reached.intersection(rounded_inputs(node)))
    return chosen


def _leading_to(kind: type, graph: Graph) -> set[Value]:
    """The values from which an operator of this kind is reached with no layer or norm between."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        is_barrier = is_layer(node) or isinstance(node.op, LayerNorm | Softmax)
        if isinstance(node.op, kind) or (node.output in found and not is_barrier):
            found.update(rounded_inputs(node))
    return found


def _is_plain_norm(node: Node) -> bool:
    if not isinstance(node.op, LayerNorm) or terms_of_norm(node) > FixedPointNorm.MOST_TERMS:
        return False
    return all(value.data is not None for value in node.inputs[1:])


def _table_source(node: Node, sources: dict[Value, Value]) -> Value | None:
    # A clip joins the layer before it, unless that is a table already.
    if not isinstance(node.op, Unary | Binary) and not (
        isinstance(node.op, Clip) and node.inputs[0] in sources
    ):
        return None
    operands = [value for value in node.inputs if value.data is None or value.data.size > 1]
    source, *others = {sources.get(value, value) for value in operands}
    return source if not others and source.shape == node.output.shape else None


def _has_integer_form(node: Node) -> bool:
    constants = (value.data for value in rounded_inputs(node) if value.data is not None)
    if not all((np.abs(constant) < _HUGE).all() for constant in constants):
        return False
    match node.op:
        case Binary("add" | "subtract" | "multiply") | Clip():
            return True
        case Binary("divide" | "prelu"):
            return node.inputs[1].data is not None
        case AveragePool():
            return has_one_divisor(node) or not any(node.op.counted_padding)
        case Softmax(beta=beta, log=log):
            return beta > 0 and not log
        case Reduce("sum" | "mean", axes):
            # A mean over the channels is part of some normalisation, which needs the precision.
            rank = len(node.inputs[0].shape)
            return bool(axes) and all(axis % rank < rank - 1 for axis in axes)
    return bool(carried_inputs(node)) or is_linear_resize(node)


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
