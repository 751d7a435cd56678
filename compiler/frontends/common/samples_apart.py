"""Proving that a graph for a whole batch gives each sample what a run of its own would.

Two things must hold. No element of an output may depend on another sample, and the graph must do
the same arithmetic as the graph for one sample, which it does not if it divides by the batch, say.

For the first, each element has an owner: the number of the sample that it depends on. Owners follow
the reads of each operator's loops. An array of owners has extent 1 along every axis where they do
not vary, so an image's is [batch, 1, 1, 1] and a convolution costs next to nothing.
"""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.loops import te
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.loops.expr import Buffer, Gather, Load, reads
from tilewright.compiler.loops.index import Index, Var
from tilewright.compiler.loops.stmt import Block, blocks
from tilewright.compiler.ops import movement, selection

Owners = NDArray[np.int32]

_NOBODY = -1
_SEVERAL = np.iinfo(np.int32).max
_MAX_TRACED_READS = 1 << 25
"""Past this many for one access, every element is taken to read the whole tensor."""

_GATHERS = (movement.Gather, movement.GatherND, selection.GatherElements)
_SHAPED_BY_THE_BATCH = (movement.Expand, movement.Reshape, movement.Transpose)
"""Front ends choose among these, or leave them out, by which extents are 1."""


def keeps_samples_apart(single: Graph, whole: Graph, batch: int) -> bool:
    """False also where it cannot be told, such as when data decides which sample is read."""
    return _does_the_same_arithmetic(single, whole) and _outputs_have_own_samples(whole, batch)


def depends_on_samples(graph: Graph, value: Value) -> bool:
    """Whether a value follows from an input with axes. All samples share a scalar input."""
    following = {port.value for port in graph.inputs if port.value.shape}
    for node in graph.nodes:
        if not following.isdisjoint(node.inputs):
            following.add(node.output)
    return value in following


def _does_the_same_arithmetic(single: Graph, whole: Graph) -> bool:
    ones, manys = (
        [node for node in graph.nodes if not isinstance(node.op, _SHAPED_BY_THE_BATCH)]
        for graph in (single, whole)
    )
    outputs = zip(single.outputs, whole.outputs, strict=True)
    return (
        len(ones) == len(manys)
        and all(map(_is_the_same_step, ones, manys))
        and all(_holds_the_same(one.value, many.value) for one, many in outputs)
    )


def _is_the_same_step(one: Node, many: Node) -> bool:
    if isinstance(one.op, movement.Slice) and isinstance(many.op, movement.Slice):
        # Its size includes the batch, and so may its start along an axis that grows with it.
        axes = zip(
            one.op.start, many.op.start, one.inputs[0].shape, many.inputs[0].shape, strict=False
        )
        return all(b in (a, a * grown // extent) for a, b, extent, grown in axes)
    if one.op != many.op or len(one.inputs) != len(many.inputs):
        return False
    # Indices into samples that grow with the batch count through it, and the owners check them.
    picks_samples = isinstance(one.op, _GATHERS) and one.inputs[0].data is None
    if picks_samples and one.inputs[1].shape != many.inputs[1].shape:
        return True
    return all(map(_holds_the_same, one.inputs, many.inputs))


def _holds_the_same(one: Value, many: Value) -> bool:
    """Whether two values are both variables, or constants that differ only by repetition."""
    if one.data is None or many.data is None:
        return one.data is None and many.data is None
    if one.shape == many.shape:
        return np.array_equal(one.data, many.data, equal_nan=True)
    return np.array_equal(np.unique(one.data), np.unique(many.data), equal_nan=True)


def _outputs_have_own_samples(graph: Graph, batch: int) -> bool:
    owners = {port.value: _by_first_axis(port.value.shape, batch) for port in graph.inputs}
    for node in graph.nodes:
        owners[node.output] = _of_node(node, owners)
    for port in graph.outputs:
        found = owners.get(port.value, _NOBODY)
        if not np.all((found == _NOBODY) | (found == _by_first_axis(port.value.shape, batch))):
            return False
    return True


def _by_first_axis(shape: tuple[int, ...], batch: int) -> Owners:
    """The owners of an input or an output. All samples share a scalar."""
    if not shape:
        return _nobody(0)
    rows = np.arange(batch, dtype=np.int32).repeat(shape[0] // batch)
    return rows.reshape(-1, *[1] * (len(shape) - 1))


def _nobody(rank: int) -> Owners:
    return np.full((1,) * rank, _NOBODY, np.int32)


def _of_node(node: Node, owners: dict[Value, Owners]) -> Owners:
    given = [owners.get(value, _nobody(len(value.shape))) for value in node.inputs]
    rank = len(node.output.shape)
    if not node.op.has_expression:
        return reduce(_merged, (_of_all(each, rank) for each in given))
    if isinstance(node.op, _GATHERS) and node.inputs[1].data is not None:
        # With known indices, the owners can be gathered just as the data is.
        data, indices = node.inputs
        kernel = node.op.as_kernel(te.placeholder(data.shape, "int32"), indices.as_tensor())
        spread = np.broadcast_to(given[0], data.shape)
        return _compact(evaluate(kernel, [spread, node.inputs[1].data])[0])
    kernel = node.kernel()
    buffers = dict(zip(kernel.inputs, given, strict=True))
    for block in blocks(kernel.body):
        buffers[block.buffer] = _of_block(block, buffers)
    return buffers[kernel.outputs[0]]


def _of_block(block: Block, buffers: dict[Buffer, Owners]) -> Owners:
    found = [
        _of_read(read, buffers[read.buffer], block)
        for read in reads(block.value)
        if read.buffer in buffers
    ]
    return _compact(reduce(_merged, found, _nobody(len(block.indices))))


def _of_read(read: Load | Gather, owners: Owners, block: Block) -> Owners:
    """For each element that the block writes, the owner of what one of its reads brings in."""
    by_data = [axis for axis, index in enumerate(read.indices) if not isinstance(index, Index)]
    owners = _folded(owners, by_data)
    indices = {
        axis: index
        for axis, index in enumerate(read.indices)
        if isinstance(index, Index) and owners.shape[axis] > 1
    }
    used = {var for index in indices.values() for var in index.variables}
    written = [index.as_var() for index in block.indices]
    if math.prod(var.extent for var in used) > _MAX_TRACED_READS:
        return _of_all(owners, len(written))

    # The grid has an axis for each of the output's, and then one for each loop that is summed.
    loops = [*written, *used.difference(written)]
    extents = [var.extent if var and var in used else 1 for var in loops]
    grid: dict[Var, Any] = {
        var: steps
        for var, steps in zip(loops, np.indices(extents, sparse=True), strict=True)
        if var
    }
    position: list[Any] = [0] * owners.ndim
    inside = np.ones(extents, bool)  # padding, and the other parts of a concatenation, lie outside
    for axis, index in indices.items():
        at = index.evaluate(grid)
        inside &= (at >= 0) & (at < owners.shape[axis])
        position[axis] = np.clip(at, 0, owners.shape[axis] - 1)
    found = np.where(inside, owners[tuple(position)], _NOBODY).astype(np.int32)
    return _folded(found, range(len(written), len(loops))).reshape(extents[: len(written)])


def _folded(owners: Owners, axes: Iterable[int]) -> Owners:
    """The owners of results that each depend on every element along the axes."""
    along = tuple(axes)
    last = owners.max(along, keepdims=True)
    first = np.where(owners == _NOBODY, _SEVERAL, owners).min(along, keepdims=True)
    return np.where(first < last, _SEVERAL, last).astype(np.int32)


def _of_all(owners: Owners, rank: int) -> Owners:
    return _folded(owners, range(owners.ndim)).reshape((1,) * rank)


def _merged(a: Owners, b: Owners) -> Owners:
    both = np.stack(np.broadcast_arrays(a, b))
    return _folded(both, [0]).reshape(both.shape[1:])


def _compact(owners: Owners) -> Owners:
    for axis in range(owners.ndim):
        first = owners.take([0], axis)
        if (owners == first).all():
            owners = first
    return owners
