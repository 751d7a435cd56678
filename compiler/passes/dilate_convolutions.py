"""A convolution of an image that space-to-batch has dealt out, as a dilated one of the image.

Its result is then dealt out in the same way, which the batch-to-space after it undoes at no cost.
"""

from dataclasses import replace

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.movement import Reshape, Transpose
from tilewright.compiler.ops.quantized import QuantizedConv2D
from tilewright.compiler.ops.shapes import Window

_BLOCKS_FIRST = (2, 4, 0, 1, 3, 5)
"""Of the axes sample, row, row in its block, column, column in its block, and channel."""


def dilate_convolutions(graph: Graph) -> Graph:
    makers = {node.output: node for node in graph.nodes}
    found = {node: dealt for node in graph.nodes if (dealt := _dealt_image(node, makers))}
    if not found:
        return graph
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        if node not in found:
            rewriter.keep(node)
            continue
        assert isinstance(node.op, QuantizedConv2D)
        (image, block), (_, rows, columns, channels) = found[node], node.output.shape
        inputs = map(rewriter.current, (image, *node.inputs[1:]))
        dilated = replace(node.op, window=Window(dilation=block))
        result = rewriter.apply(dilated, *inputs, name=node.name)
        in_blocks = Reshape((-1, rows, block[0], columns, block[1], channels))
        for op in in_blocks, Transpose(_BLOCKS_FIRST), Reshape(node.output.shape):
            result = rewriter.apply(op, result, name=f"{node.name}/to_batch")
        rewriter.substitute(node.output, result)
    return rewriter.finish()


def _dealt_image(conv: Node, makers: dict[Value, Node]) -> tuple[Value, tuple[int, int]] | None:
    """The image and the block of the space-to-batch that a plain convolution reads."""
    if type(conv.op) is not QuantizedConv2D or conv.op.window != Window():
        return None
    steps = [conv]
    for kind in Reshape, Transpose, Reshape:
        maker = makers.get(steps[-1].inputs[0])
        if maker is None or not isinstance(maker.op, kind):
            return None
        steps.append(maker)
    _, merge, transpose, split = steps
    if transpose.op != Transpose(_BLOCKS_FIRST):
        return None
    samples, rows, down, columns, across, channels = split.output.shape
    is_image = split.inputs[0].shape == (samples, rows * down, columns * across, channels)
    is_batch = merge.output.shape[1:] == (rows, columns, channels)
    return (split.inputs[0], (down, across)) if is_image and is_batch else None
