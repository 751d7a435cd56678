"""Evening out the channels that a norm gives to matmuls.

In a transformer a few of them are many times larger than the rest, and would leave those only a few
steps of int8. Each channel is divided by the square root of its size over that of its weights, and
its weights are multiplied by the same, so that the two share the difficulty. This is SmoothQuant
(Xiao and others, 2023).

Where it can, the norm takes the divisors into its gain and gives only that one int8 result. A sum
that reads it then multiplies them back in.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Node, Port, Value
from tilewright.compiler.ops.elementwise import Binary
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.nn import LayerNorm
from tilewright.compiler.quantize.calibration import Spread, is_dense
from tilewright.compiler.quantize.overrides import Overrides

_SUFFIX = "/equalize"
_RESTORER_SUFFIX = "/restore"
_UNEVEN = 3
"""The largest channel over the median one. Below this, the gain is not worth a pass of the ALU."""
_MOST_GAIN = 4
"""No channel is enlarged by more than this, beside the median. One that the calibration found quiet
may not stay so."""
_COARSE_STREAM_STEP = 1 / 4
"""The RMS of the channels' steps, over the mean magnitude of a norm's result. A sum that reads it
then takes up to 7% of noise, as the matmuls do anyway."""
_INT8 = np.iinfo(np.int8)


def equalize(
    graph: Graph, spreads: Mapping[Value, Spread], overrides: Overrides
) -> tuple[Graph, dict[Value, Spread]]:
    """The new graph keeps the old one's values, and the spreads have its new ones too."""
    readers, spreads = graph.consumers(), dict(spreads)
    outputs = {port.value for port in graph.outputs}
    replacements: dict[Node, list[Node]] = {}
    for norm in graph.nodes:
        if not isinstance(norm.op, LayerNorm) or overrides.get(norm.name, "int16") != "int16":
            continue
        if (spread := spreads.get(norm.output)) is None or spread.channels is None:
            continue
        last_readers = list(_readers_of_rows(norm.output, readers))
        matmuls = [node for node in last_readers if is_dense(node) and node.name not in overrides]
        if (divisors := _divisors(spread.channels, matmuls)) is None:
            continue
        others = [node for node in last_readers if node not in matmuls]
        ends = spread.channels / divisors
        even_spread = Spread(float(ends.min()), float(ends.max()), spread.typical)
        is_free = norm.name not in overrides and outputs.isdisjoint(
            [norm.output, *(value for node in last_readers for value in node.inputs)]
        )
        if is_free and _can_read_int8(others, norm, even_spread, divisors, overrides):
            even, _ = replacements[norm] = _with_even_gains(norm, divisors)
            even_spread = _without_zero_point(even_spread) if others else even_spread
        else:
            gains = Value.constant(f"{norm.name}/gains", 1 / divisors)
            even = Node.apply(norm.name + _SUFFIX, Binary("multiply"), (norm.output, gains))
            replacements[norm] = [norm, even]
        spreads[even.output] = even_spread
        for matmul in matmuls:
            *views, _ = replacements[matmul] = _reading(even, matmul, divisors)
            spreads |= {view.output: even_spread for view in views}
    nodes = tuple(new for node in graph.nodes for new in replacements.get(node, [node]))
    # A restorer that nothing reads still gives the value that the norm's error is measured at.
    restored = (Port(node.name, node.output) for node in nodes if is_restorer(node))
    needed = drop_dead_nodes(replace(graph, nodes=nodes, outputs=(*graph.outputs, *restored)))
    return replace(needed, outputs=graph.outputs), spreads


def is_equalizer(node: Node) -> bool:
    return node.op == Binary("multiply") and node.name.endswith(_SUFFIX)


def is_restorer(node: Node) -> bool:
    """Such a product is never rounded. The sum that reads it takes its factors in."""
    return node.op == Binary("multiply") and node.name.endswith(_RESTORER_SUFFIX)


def _readers_of_rows(value: Value, readers: Mapping[Value, list[Node]]) -> Iterator[Node]:
    """Its readers, and those behind any reshape that keeps its rows."""
    for node in readers[value]:
        keeps_rows = isinstance(node.op, Reshape) and node.output.shape[-1:] == value.shape[-1:]
        if keeps_rows and readers[node.output]:
            yield from _readers_of_rows(node.output, readers)
        else:
            yield node


def _divisors(channels: NDArray[Any], matmuls: Sequence[Node]) -> NDArray[Any] | None:
    """None if the channels are even enough as they are."""
    sizes = np.abs(channels).max(axis=0).astype(np.float64)
    if not matmuls or not 0 < _UNEVEN * np.median(sizes) < sizes.max():
        return None
    weights = (np.asarray(matmul.inputs[1].data) for matmul in matmuls)
    weight_sizes = np.max([np.abs(each).max(axis=0) for each in weights], axis=0)
    divisors = np.sqrt(sizes / np.maximum(weight_sizes, np.median(weight_sizes) / _MOST_GAIN**2))
    if not 0 < np.median(divisors) < np.inf:
        return None
    return np.asarray(np.maximum(divisors / np.median(divisors), 1 / _MOST_GAIN), np.float32)


def _can_read_int8(
    nodes: Sequence[Node], norm: Node, even: Spread, divisors: NDArray[Any], overrides: Overrides
) -> bool:
    """Whether the norm can give one int8 result, which those that are not matmuls restore."""
    if any(value.data is None for value in norm.inputs[1:]):
        return False
    are_sums = all(
        node.op == Binary("add") and norm.output in node.inputs and node.name not in overrides
        for node in nodes
    )
    steps = _without_zero_point(even).high / _INT8.max * divisors
    is_fine = np.sqrt(np.square(steps).mean()) <= _COARSE_STREAM_STEP * even.typical
    return not nodes or (are_sums and bool(is_fine))


def _without_zero_point(spread: Spread) -> Spread:
    """On its grid, a sum has nothing to subtract before it multiplies."""
    size = max(-spread.low, spread.high)
    return spread._replace(low=size * _INT8.min / _INT8.max, high=size)


def _with_even_gains(norm: Node, divisors: NDArray[Any]) -> list[Node]:
    """The norm with the divisors in its gain and bias, and a product that gives the old result."""
    given = [np.asarray(value.data) for value in norm.inputs[1:]] or [np.ones_like(divisors)]
    named = zip(("gain", "bias"), given, strict=False)
    scaled = [Value.constant(f"{norm.name}/{name}", each / divisors) for name, each in named]
    even = Node.apply(norm.name, norm.op, (norm.inputs[0], *scaled))
    inputs = even.output, Value.constant(f"{norm.name}/divisors", divisors)
    return [even, Node(norm.name + _RESTORER_SUFFIX, Binary("multiply"), inputs, norm.output)]


def _reading(even: Node, matmul: Node, divisors: NDArray[Any]) -> list[Node]:
    """The matmul with the divisors in its weights, after any reshape that it needs."""
    views, values = [], even.output
    old_values, weights, *bias = matmul.inputs
    if values.shape != old_values.shape:
        views = [Node.apply(f"{even.name}/view", Reshape(old_values.shape), [values])]
        values = views[0].output
    weights = Value.constant(weights.name, np.asarray(weights.data) * divisors)
    return [*views, replace(matmul, inputs=(values, weights, *bias))]
