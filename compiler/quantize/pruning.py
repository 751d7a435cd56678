"""Imposing the pattern 2:4 on a model's weights, and measuring what that does to its outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel import sparse_weights
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.quantize.calibration import Observer, Sample
from tilewright.compiler.tensorize.sparsity import weights_of


class Weights(NamedTuple):
    value: Value
    axis: int
    """That of the input channels."""
    zero: int


class Pruned(NamedTuple):
    graph: Graph
    layers: int
    """Those that it could prune, whether or not they had the pattern already."""
    weight_error: float
    """The RMS of what their weights lost, over that of the weights."""


def prune(graph: Graph) -> Pruned:
    """Each convolution and product keeps the two largest of every four weights along its input
    channels. One with fewer than four, such as an image's first or a depthwise one, is left."""
    done: dict[Weights, Value] = {}
    nodes, layers, before, after = [], 0, 0.0, 0.0
    for node in graph.nodes:
        found = _weights_of(node)
        for weights in found - done.keys():
            value, axis, zero = weights
            assert value.data is not None
            data = sparse_weights.pruned(value.data, axis, zero)
            data.setflags(write=False)  # The linker then needs no copy of them.
            done[weights] = Value.constant(value.name, data)
            before, after = before + _energy(value.data, zero), after + _energy(data, zero)
        nodes.append(node.reading({weights.value: done[weights] for weights in found}))
        layers += bool(found)
    error = math.sqrt(max(1 - after / before, 0)) if 0 < before < math.inf else 0.0
    return Pruned(replace(graph, nodes=tuple(nodes)), layers, error)


def output_errors(
    exact: Graph,
    pruned: Graph,
    samples: Sequence[Sample],
    intrinsics: Sequence[Intrinsic],
    threads: int,
) -> dict[str, float]:
    """For each output, the RMS of its change over its own RMS. Both graphs run on the host."""
    runs = [Observer(graph, intrinsics, threads) for graph in (exact, pruned)]
    energies = {port: np.zeros(2) for port in exact.results}
    for sample in samples:
        for observer in runs:
            observer.run(sample)
        for port, energy in energies.items():
            old, new = (observer[port.value].astype(np.float64) for observer in runs)
            is_finite = np.isfinite(old) & np.isfinite(new)
            old, new = old[is_finite], new[is_finite]
            energy += _energy(new - old, 0), _energy(old, port.zero_point)
    return {
        port.name: math.sqrt(noise / signal) if signal else float(noise > 0)
        for port, (noise, signal) in energies.items()
    }


def _energy(values: NDArray[Any], zero: int) -> float:
    centred = values.reshape(-1) - np.result_type(values, np.float32).type(zero)
    return float(np.square(centred).sum(dtype=np.float64))


def _weights_of(node: Node) -> set[Weights]:
    if all(value.data is None or value.data.size < sparse_weights.GROUP for value in node.inputs):
        return set()
    kernel = node.kernel()
    values = dict(zip(kernel.inputs, node.inputs, strict=True))
    return {Weights(values[buffer], axis, zero) for buffer, axis, zero in weights_of(kernel)}
