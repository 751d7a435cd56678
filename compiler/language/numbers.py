"""What turns a decoder's float graph into an integer one, whatever its count of tokens.

Each array is named `NODE:ROLE`:

    peak            the largest magnitude of a node's result
    peaks           that of each head's channels in a cache
    table, step     an embedding in int16
    gains           int16, for the columns of the input that a dense layer is the first to read
    weights, scales int8, and a scale for each channel
    groups, bias    where a dense layer has them
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.language.rounding import group_size
from tilewright.compiler.ops.nn import MatMul

Numbers: TypeAlias = dict[str, NDArray[Any]]

WEIGHT_TYPES = ("int8", "int4")

_LEAST_GROUP = 16
_HEAD_BITS_BESIDE_INT4 = 7
"""A fifth of a small model's weights. They pack to what they need, so a bit fewer saves cycles."""


def is_stored(value: Value) -> bool:
    """Whether it is one of the checkpoint's weights, which `decoder.Weight` names."""
    return value.name.startswith("[")


def is_dense(node: Node) -> bool:
    return isinstance(node.op, MatMul) and is_stored(node.inputs[1])


def weight_bits(graph: Graph, weights: str) -> dict[Node, int]:
    """Beside int4, the head keeps more. So do layers with at most half the model's width, which
    are the keys and values of grouped queries: they are few, and matter most."""
    layers = list(filter(is_dense, graph.nodes))
    if weights == "int8":
        return dict.fromkeys(layers, 8)
    width, found = layers[-1].inputs[0].shape[-1], {}
    for node in layers:
        channels, depth = node.inputs[1].shape
        found[node] = 8 if group_size(depth) < _LEAST_GROUP or 2 * channels <= width else 4
    return found | {layers[-1]: _HEAD_BITS_BESIDE_INT4}
