"""A graph as release 0.1 had it when it named a program. That release fused on the host all but a
few operators, and rewrote each convolution with few output channels as a wider one and a reshape,
by this formula. None of that may change."""

import math
from dataclasses import replace

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.timing import ceil_div
from tilewright.compiler.graph.fused import members_of
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.quantized import QuantizedConv2D
from tilewright.compiler.passes.fuse_ops import fuse_ops
from tilewright.compiler.target import Target

_LEAST_GAIN = 1.25
_WERE_OFFLOADED = frozenset(
    ("lookup", "quantized_add", "quantized_multiply", "quantized_conv2d", "quantized_matmul")
) | {f"quantized_{kind}_pool" for kind in ("max", "average", "sum")}


def released_graph(graph: Graph, target: Target) -> Graph:
    """Only its shapes are right: the new constants hold nothing."""
    nodes = _fused_as_released(graph, target).nodes
    return replace(graph, nodes=tuple(new for n in nodes for new in _merged(n, target.config)))


def _fused_as_released(graph: Graph, target: Target) -> Graph:
    offloaded = target.partitioner.accelerator_nodes(graph)
    kept = set(filter(_was_offloaded, offloaded))
    if kept == offloaded:
        return graph
    nodes = (new for node in graph.nodes for new in ([node] if node in kept else members_of(node)))
    return fuse_ops(replace(graph, nodes=tuple(nodes)), kept)


def _was_offloaded(node: Node) -> bool:
    """Of a node that is now. A user's operator, or a user's fusion, is taken to have been."""
    is_built_in = type(node.op).__module__.startswith("tilewright.compiler.ops.")
    return node.op.name in _WERE_OFFLOADED or not is_built_in


def _merged(node: Node, config: Config) -> list[Node]:
    op, constants = node.op, node.inputs[1:]
    if type(op) is not QuantizedConv2D or op.groups > 1 or op.window.dilation[1] > 1:
        return [node]
    channels, height, taps, depth = constants[0].shape
    stride, block_out = op.window.stride[1], config.gemm.block_out

    def cycles(count: int) -> float:
        tiles = height * ceil_div((taps + (count - 1) * stride) * depth, config.gemm.block_in)
        steps = max(tiles, block_out // config.lanes) * math.prod(node.output.shape[:3])
        loading = tiles * config.multipliers / config.dram.bytes_per_cycle
        return float(ceil_div(count * channels, block_out) * (steps / count + loading))

    count = min((n for n in range(1, block_out + 1) if node.output.shape[2] % n == 0), key=cycles)
    if any(value.data is None for value in constants) or cycles(1) < _LEAST_GAIN * cycles(count):
        return [node]
    shapes: list[tuple[int, ...]] = [(count * channels, height, taps + (count - 1) * stride, depth)]
    shapes += [(count * channels,)] * (len(constants) - 1)
    wider = [
        Value.constant(value.name, np.zeros(shape, value.dtype))
        for value, shape in zip(constants, shapes, strict=True)
    ]
    window = replace(op.window, stride=(op.window.stride[0], stride * count))
    conv = Node.apply(node.name, replace(op, window=window), [node.inputs[0], *wider])
    return [conv, Node(node.name, Reshape(node.output.shape), (conv.output,), node.output)]
