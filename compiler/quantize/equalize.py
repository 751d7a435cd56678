"""Evening out the channels that a norm gives to matmuls.

In a transformer a few of them are many times larger than the rest, and would leave those only a few
steps of int8. Each channel is divided by the square root of its size over that of its weights, and
its weights are multiplied by the same, so that the two share the difficulty. This is SmoothQuant
(Xiao and others, 2023).
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.elementwise import Binary
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.nn import LayerNorm
from tilewright.compiler.quantize.calibration import Spread, is_dense
from tilewright.compiler.quantize.overrides import Overrides

_SUFFIX = "/equalize"
_UNEVEN = 3
"""The largest channel over the median one. Below this, the gain is not worth a pass of the ALU."""
_MOST_GAIN = 4
"""No channel is enlarged by more than this, beside the median. One that the calibration found quiet
may not stay so."""


def equalize(
    graph: Graph, spreads: Mapping[Value, Spread], overrides: Overrides
) -> tuple[Graph, dict[Value, Spread]]:
    """The new graph keeps the old one's values, and the spreads have its new ones too."""
    readers, spreads = graph.consumers(), dict(spreads)
    replacements: dict[Node, list[Node]] = {}
    for norm in graph.nodes:
        if not isinstance(norm.op, LayerNorm) or overrides.get(norm.name, "int16") != "int16":
            continue
        if (spread := spreads.get(norm.output)) is None or spread.channels is None:
            continue
        matmuls = [m for m in _matmuls(norm.output, readers) if m.name not in overrides]
        sizes = np.abs(spread.channels).max(axis=0).astype(np.float64)
        if not matmuls or not 0 < _UNEVEN * np.median(sizes) < sizes.max():
            continue
        weights = [np.asarray(matmul.inputs[1].data) for matmul in matmuls]
        weight_sizes = np.max([np.abs(each).max(axis=0) for each in weights], axis=0)
        divisors = np.sqrt(
            sizes / np.maximum(weight_sizes, np.median(weight_sizes) / _MOST_GAIN**2)
        )
        if not 0 < np.median(divisors) < np.inf:
            continue
        divisors = np.maximum(divisors / np.median(divisors), 1 / _MOST_GAIN).astype(np.float32)
        gains = Value.constant(f"{norm.name}/gains", 1 / divisors)
        even = Node.apply(norm.name + _SUFFIX, Binary("multiply"), (norm.output, gains))
        replacements[norm] = [norm, even]
        ends = spread.channels / divisors
        spreads[even.output] = Spread(float(ends.min()), float(ends.max()), spread.typical)
        for matmul, old in zip(matmuls, weights, strict=True):
            steps, values = [], even.output
            if values.shape != matmul.inputs[0].shape:
                steps = [Node.apply(f"{even.name}/view", Reshape(matmul.inputs[0].shape), [values])]
                values = steps[0].output
                spreads[values] = spreads[even.output]
            new = Value.constant(matmul.inputs[1].name, old * divisors)
            replacements[matmul] = [
                *steps,
                replace(matmul, inputs=(values, new, *matmul.inputs[2:])),
            ]
    nodes = tuple(new for node in graph.nodes for new in replacements.get(node, [node]))
    return drop_dead_nodes(replace(graph, nodes=nodes)), spreads


def is_equalizer(node: Node) -> bool:
    return node.op == Binary("multiply") and node.name.endswith(_SUFFIX)


def _matmuls(value: Value, readers: Mapping[Value, list[Node]]) -> Iterator[Node]:
    """Those that multiply its rows by a constant matrix."""
    for node in readers[value]:
        if isinstance(node.op, Reshape) and node.output.shape[-1:] == value.shape[-1:]:
            yield from _matmuls(node.output, readers)
        elif is_dense(node):
            yield node
