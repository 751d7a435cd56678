"""Enlarging scores a channel at a time, where all that follows is to pick the best channel.

That is how a segmentation network ends. With the channels as planes, the lanes hold neighbouring
pixels, so the arg max compares whole vectors and need not fold each pixel along the lanes.
"""

from dataclasses import replace

from tilewright.compiler.graph.ir import Graph, Node
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.movement import Reshape, Transpose
from tilewright.compiler.ops.reductions import ArgMax
from tilewright.compiler.ops.tflite_kernels import QuantizedBilinear

_LEAST_FACTOR = 8
"""Along a row of a plane, the lanes hold only the results that lie between two inputs."""
_MOST_CHANNELS = 64
"""With more, the end of a fold along the lanes is a small part of it."""


def resize_in_planes(graph: Graph) -> Graph:
    resizes = {n.output: n for n in graph.nodes if isinstance(n.op, QuantizedBilinear)}
    if not resizes:
        return graph
    readers, outputs = graph.consumers(), {port.value for port in graph.outputs}
    found = {
        readers[value][0]: resize
        for value, resize in resizes.items()
        if len(readers[value]) == 1 and value not in outputs and _gains(resize, readers[value][0])
    }
    if not found:
        return graph
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        if node in found:
            _add_in_planes(rewriter, found[node], node)
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _gains(resize: Node, reader: Node) -> bool:
    """The columns must repeat with a whole period, or each would take instructions of its own."""
    if not isinstance(reader.op, ArgMax) or reader.op.axis not in (-1, 3):
        return False
    (_, _, before, channels), after = resize.inputs[0].shape, resize.output.shape[2]
    spans = (before, after), (before - 1, after - 1)  # The second has aligned corners.
    is_even = any(old and new % old == 0 and new >= _LEAST_FACTOR * old for old, new in spans)
    return is_even and 1 < channels <= _MOST_CHANNELS


def _add_in_planes(rewriter: Rewriter, resize: Node, arg_max: Node) -> None:
    assert isinstance(arg_max.op, ArgMax)
    image, *tables = map(rewriter.current, resize.inputs)
    (batch, height, width, channels), size = image.shape, resize.output.shape[1:3]
    name = resize.name
    planes = rewriter.apply(Transpose((0, 3, 1, 2)), image, name=f"{name}/planes")
    images = rewriter.apply(
        Reshape((batch * channels, height, width, 1)), planes, name=f"{name}/images"
    )
    resized = rewriter.apply(resize.op, images, *tables, name=name)
    scores = rewriter.apply(Reshape((batch, channels, *size)), resized, name=f"{name}/view")
    best = rewriter.apply(replace(arg_max.op, axis=1, keep_dims=False), scores, name=arg_max.name)
    if best.shape != arg_max.output.shape:
        best = rewriter.apply(Reshape(arg_max.output.shape), best, name=f"{arg_max.name}/view")
    rewriter.substitute(arg_max.output, best)
