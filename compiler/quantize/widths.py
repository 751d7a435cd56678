"""Deciding which integers are int16. The others are int8.

The array's operands are int8, since int16 takes two passes. So is all that only leads to them,
which would be rounded to int8 soon anyway. A norm is different: it divides by the spread of a row,
and what leads to it is a sum of many layers with a few very large elements. So there, and in the
logits of a softmax and the cell of a recurrent layer, a value is int16 if the calibration shows
that int8 is too coarse for it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Clip
from tilewright.compiler.ops.nn import AveragePool, LayerNorm, Softmax
from tilewright.compiler.quantize.calibration import Spread
from tilewright.compiler.quantize.cells import cell_nodes
from tilewright.compiler.quantize.equalize import is_equalizer, is_restorer
from tilewright.compiler.quantize.grids import Grid, carried_inputs
from tilewright.compiler.quantize.overrides import Overrides
from tilewright.compiler.quantize.precision import Precisions, is_layer, rounded_inputs
from tilewright.compiler.quantize.resizing import is_linear_resize

_COARSE_STEP = 1 / 32
"""Of a value's mean magnitude. Rounding to such steps adds under 1% of noise, and it adds up."""
_COARSE_CELL_STEP = 1 / 64
"""In a recurrent cell, where a gate turns within a few units. Trained LSTMs then stay within about
5% of their float results."""
COARSE_LOGIT_STEP = 0.25
"""Rounding logits to such steps moves a probability by about 7%."""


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
    read_as_floats, cells = {port.value for port in graph.outputs}, cell_nodes(graph)
    table_wishes: dict[Value, str] = {}  # by the source; one node's holds for all of its table
    for node in reversed(graph.nodes):
        result, wish = node.output, overrides.get(node.name)
        if is_restorer(node):
            widths.read[node, node.inputs[0]] = "int8"
            continue
        if result not in precisions.integers and node not in precisions.anchors:
            read_as_floats.update(node.inputs)
            continue
        if source := precisions.sources.get(result):
            wish = table_wishes.setdefault(source, wish) if wish else table_wishes.get(source)
        is_wide = result in wanted_wide or (result in read_as_floats and _is_norm(node))
        dtype = "int8" if _is_only_int8(node) else wish or _named(is_wide)
        if result in precisions.integers:
            widths.stored[result] = dtype
        for position, value in enumerate(rounded_inputs(node)):
            if value.data is not None:
                continue
            if is_layer(node):
                needed = wish if wish and position == 0 else "int8"
            elif wish or carried_inputs(node) or isinstance(node.op, Clip):
                needed = dtype
            elif node in cells:
                needed = _named(_int8_step(spreads[value]) > _COARSE_CELL_STEP)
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


def _named(is_wide: bool) -> str:
    return "int16" if is_wide else "int8"


def _is_norm(node: Node) -> bool:
    return isinstance(node.op, LayerNorm)


def _is_only_int8(node: Node) -> bool:
    return isinstance(node.op, AveragePool) or is_linear_resize(node)


def _int8_step(spread: Spread) -> float:
    return Grid.covering(spread.low, spread.high).scale


def _needs_int16(node: Node, result_dtype: str, operand: Spread) -> bool:
    step = _int8_step(operand)
    if isinstance(node.op, Softmax):
        return step * node.op.beta > COARSE_LOGIT_STEP
    needs_detail = _is_norm(node) or is_equalizer(node) or result_dtype == "int16"
    return needs_detail and step > _COARSE_STEP * operand.typical
