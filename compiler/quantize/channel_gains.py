"""Batch norms with no layer before them, as in DenseNet and pre-activation ResNets.

Their gains differ too much to share one int8 grid. As 1x1 depthwise convolutions they get a scale
per channel, take in the bias and the activation after them, and stay on the accelerator.
"""

from dataclasses import replace

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.nn import Conv2D
from tilewright.compiler.passes.fold_affine import fold_affine
from tilewright.compiler.quantize.precision import channel_gain, choose_precisions


def gains_to_convolutions(graph: Graph) -> Graph:
    integers = choose_precisions(graph, {}).integers

    def converted(node: Node) -> Node:
        if node.output not in integers or not (found := channel_gain(node)):
            return node
        image, gains = found
        weights = Value.constant(f"{node.name}/gains", gains.reshape(-1, 1, 1, 1))
        return replace(node, op=Conv2D(groups=gains.size), inputs=(image, weights))

    return fold_affine(replace(graph, nodes=tuple(map(converted, graph.nodes))))
