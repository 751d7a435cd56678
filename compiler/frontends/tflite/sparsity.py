"""Sparse constants, which are made dense as the file is read.

The tensor may be cut into blocks, each of whose axes is one more dimension. The dimensions are
levels of a tree, in `traversal_order`. At a dense level each node has every child. At a compressed
one, as in CSR, node `i` has the children `indices[segments[i] : segments[i + 1]]`. The buffer holds
the leaves.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.frontends.tflite.fields import (
    inner_table,
    inner_tables,
    refuse_newer_fields,
    vector_field,
)

_TRAVERSAL_ORDER, _BLOCK_MAP, _LEVELS, _SPARSITY_FIELD_COUNT = range(4)
_SEGMENTS, _INDICES, _LEVEL_FIELD_COUNT = 3, 5, 6
_DENSE, _COMPRESSED = range(2)
_INDEX_DTYPES = {1: "int32", 2: "uint16", 3: "uint8"}


def densified(
    sparsity: Any, shape: tuple[int, ...], read_leaves: Callable[[int], NDArray[Any]]
) -> NDArray[Any]:
    """What is not stored is 0, whatever the zero point. Raises what a damaged file does."""
    refuse_newer_fields(sparsity, _SPARSITY_FIELD_COUNT)
    order = vector_field(sparsity, _TRAVERSAL_ORDER, "int32").tolist()
    blocked_axes = vector_field(sparsity, _BLOCK_MAP, "int32").tolist()
    levels = dict(zip(order, inner_tables(sparsity, _LEVELS, "DimensionMetadata"), strict=True))
    rank = len(shape)
    if sorted(order) != list(range(rank + len(blocked_axes))):
        raise ValueError("not an order of the dimensions")
    extents = list(shape)
    for dimension, axis in enumerate(blocked_axes, start=rank):
        extents.append(levels[dimension].DenseSize())
        if extents[-1] < 1 or extents[axis] % extents[-1] or not 0 <= axis < rank:
            raise ValueError("the blocks do not tile the tensor")
        extents[axis] //= extents[-1]
    # A step along a blocked axis passes a whole block.
    strides = [int(np.prod(shape[axis + 1 :])) for axis in (*range(rank), *blocked_axes)]
    for dimension, axis in enumerate(blocked_axes, start=rank):
        strides[axis] *= extents[dimension]

    positions = np.zeros(1, np.int64)
    for dimension, level in levels.items():
        counts, children = _children(level, len(positions), extents[dimension])
        positions = np.repeat(positions, counts) + children * strides[dimension]
    leaves = read_leaves(len(positions))
    dense = np.zeros(shape, leaves.dtype)
    np.put(dense, positions, leaves)
    return dense


def _children(level: Any, nodes: int, extent: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """How many each node has, and the index of each."""
    refuse_newer_fields(level, _LEVEL_FIELD_COUNT)
    if level.Format() == _DENSE and level.DenseSize() == extent:
        return np.full(nodes, extent), np.tile(np.arange(extent), nodes)
    if level.Format() != _COMPRESSED:
        raise ValueError("a level does not fit the shape")
    segments = _index_vector(level, _SEGMENTS, level.ArraySegmentsType())[: nodes + 1]
    indices = _index_vector(level, _INDICES, level.ArrayIndicesType())[: segments[nodes]]
    counts = np.diff(segments)
    is_ordered = segments[0] == 0 and ((counts >= 0) & (counts <= extent)).all()
    if (
        not is_ordered
        or len(indices) != segments[-1]
        or ((indices < 0) | (indices >= extent)).any()
    ):
        raise ValueError("an index lies outside the tensor")
    return counts, indices


def _index_vector(level: Any, field: int, kind: int) -> NDArray[np.int64]:
    return vector_field(inner_table(level, field), 0, _INDEX_DTYPES[kind]).astype(np.int64)
