"""Deciding which integers are int16. The others are int8.

The array's operands are int8, since int16 takes two passes. So is all that only leads to them,
which would be rounded to int8 soon anyway. A norm is different: it divides by the spread of a row,
and what leads to it is a sum of many layers with a few very large elements. So there, and in the
logits of a softmax, a value is int16 if the calibration shows that int8 is too coarse for it.

A small matmul on the way to a norm may read int16 too, where a few large elements of its input
drown the rest.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Clip
from tilewright.compiler.ops.nn import AveragePool, LayerNorm, MatMul, Softmax
from tilewright.compiler.quantize.calibration import Spread
from tilewright.compiler.quantize.grids import Grid, carried_inputs
from tilewright.compiler.quantize.overrides import Overrides
from tilewright.compiler.quantize.precision import Precisions, is_layer, rounded_inputs
from tilewright.compiler.quantize.resizing import is_linear_resize

_COARSE_STEP = 1 / 32
"""Of a value's mean magnitude. Rounding to such steps adds under 1% of noise, and it adds up."""
_COARSE_LOGIT_STEP = 0.25
"""Rounding logits to such steps moves a probability by about 7%."""
_HARMFUL_NOISE = 0.05
"""Of a matmul's result, from rounding its input to int8."""
_SPARE_MACS = 0.01
"""Of the model's. Matmuls may do this many a second time, for int16."""


@dataclass
class Widths:
    stored: dict[Value, str] = field(default_factory=dict)
    """The type that each integer operator gives."""
    read: dict[tuple[Node, Value], str] = field(default_factory=dict)
    """The type in which a node takes each rounded input."""


def choose_widths(
    graph: Graph, precisions: Precisions, spreads: Mapping[Value, Spread], overrides: Overrides
) -> Widths:
    widths, wanted_wide = Widths(), set[Value]()
    read_as_floats = {port.value for port in graph.outputs}
    two_pass = _worth_two_passes(graph, precisions, spreads)
    for node in reversed(graph.nodes):
        result, wish = node.output, overrides.get(node.name)
        if result not in precisions.integers and node not in precisions.anchors:
            read_as_floats.update(node.inputs)
            continue
        is_wide = result in wanted_wide or (result in read_as_floats and _is_norm(node))
        dtype = "int8" if _is_only_int8(node) else wish or _named(is_wide)
        if result in precisions.integers:
            widths.stored[result] = dtype
        for position, value in enumerate(rounded_inputs(node)):
            if value.data is not None:
                continue
            if is_layer(node):
                needed = (wish or _named(node in two_pass)) if position == 0 else "int8"
            elif wish or carried_inputs(node) or isinstance(node.op, Clip):
                needed = dtype
            else:
                needed = _named(_needs_int16(node, dtype, spreads[value]))
            widths.read[node, value] = needed
            if needed == "int16":
                wanted_wide.add(value)
    # The nodes of one table must all read its source on one grid.
    indexing = [(n, v) for n, v in widths.read if precisions.sources.get(n.output) is v]
    wide_sources = {value for node, value in indexing if widths.read[node, value] == "int16"}
    widths.read |= {(node, value): _named(value in wide_sources) for node, value in indexing}
    return widths


def _worth_two_passes(
    graph: Graph, precisions: Precisions, spreads: Mapping[Value, Spread]
) -> set[Node]:
    """The matmuls that int8 harms most, for as long as there are MACs to spare."""
    before_norm: set[Value] = set()
    for node in reversed(graph.nodes):
        if _is_norm(node) or node.output in before_norm:
            before_norm.update(node.inputs)
    candidates = before_norm & precisions.integers
    noises = {
        node: _input_noise(node, spreads)
        for node in graph.nodes
        if isinstance(node.op, MatMul) and node.output in candidates
    }
    harmed = [node for node, noise in noises.items() if noise > _HARMFUL_NOISE]
    spare = _SPARE_MACS * sum(node.macs for node in graph.nodes if harmed and is_layer(node))
    chosen = set()
    for node in sorted(harmed, key=noises.__getitem__, reverse=True):
        if node.macs <= spare:
            chosen.add(node)
            spare -= node.macs
    return chosen


def _input_noise(matmul: Node, spreads: Mapping[Value, Spread]) -> float:
    """What rounding the input to int8 adds to the result, over the result's typical size."""
    values, weights = matmul.inputs[:2]
    if weights.data is None or values.data is not None or not spreads[matmul.output].typical:
        return 0.0
    gain = math.sqrt(np.square(weights.data, dtype=np.float64).sum(axis=-1).mean())
    step = Grid.covering(spreads[values].low, spreads[values].high).scale
    return gain * step / math.sqrt(12) / spreads[matmul.output].typical


def _named(is_wide: bool) -> str:
    return "int16" if is_wide else "int8"


def _is_norm(node: Node) -> bool:
    return isinstance(node.op, LayerNorm)


def _is_only_int8(node: Node) -> bool:
    return isinstance(node.op, AveragePool) or is_linear_resize(node)


def _needs_int16(node: Node, result_dtype: str, operand: Spread) -> bool:
    step = Grid.covering(operand.low, operand.high).scale
    if isinstance(node.op, Softmax):
        return step * node.op.beta > _COARSE_LOGIT_STEP
    return (_is_norm(node) or result_dtype == "int16") and step > _COARSE_STEP * operand.typical
