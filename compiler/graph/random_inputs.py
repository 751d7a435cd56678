"""Seeded inputs that a graph accepts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Port
from tilewright.compiler.loops.expr import Expr, Gather, reads
from tilewright.compiler.loops.stmt import blocks

_INDEX_TYPES = ("int32", "int64")


def random_sample(graph: Graph, seed: int = 0) -> dict[str, NDArray[Any]]:
    random, sample = np.random.default_rng(seed), {}
    for port in graph.arguments:
        shape, dtype = port.value.shape, port.value.dtype
        if dtype.startswith("float"):
            values: NDArray[Any] = random.standard_normal(shape)
        elif dtype in (*_INDEX_TYPES, "bool"):
            values = random.integers(0, _index_limit(graph, port), shape)
        else:
            values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        sample[port.name] = np.asarray(values).astype(dtype)
    return sample


def _index_limit(graph: Graph, port: Port) -> int:
    """The shortest axis that the input, or an integer made from it, indexes. If there is none, it
    is taken for a mask."""
    derived, limits = {port.value}, []
    for node in graph.nodes:
        if derived.isdisjoint(node.inputs):
            continue
        if node.output.dtype in _INDEX_TYPES:
            derived.add(node.output)
        limits += [
            extent
            for block in blocks(node.kernel().body)
            for read in reads(block.value)
            if isinstance(read, Gather)
            for index, extent in zip(read.indices, read.buffer.shape, strict=True)
            if isinstance(index, Expr)
        ]
    return 2 if port.value.dtype == "bool" else min(limits, default=2)
