"""Running a graph as compiled host code, to see the values inside it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.host.execution import jit
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.compiler.loops.intrinsic import Intrinsic

Sample = Mapping[str, NDArray[Any]]
"""The inputs of one run, by name."""


class Observer:
    """A graph on the host with no node fused, so that each run leaves every value to be seen."""

    def __init__(
        self, graph: Graph, intrinsics: Sequence[Intrinsic] = (), threads: int = 1
    ) -> None:
        self._inputs = graph.inputs
        self.arrays = {p.value: np.zeros(p.value.shape, p.value.dtype) for p in graph.inputs}
        working = []
        for node in graph.nodes:
            if node.op.kind is OpKind.VIEW:
                self.arrays[node.output] = self[node.inputs[0]].reshape(node.output.shape)
            else:
                self.arrays[node.output] = np.zeros(node.output.shape, node.output.dtype)
                working.append(node)
        kernels = [schedule_for_host(node.kernel(), intrinsics, threads) for node in working]
        self._steps = [
            function.bind(*(self[value] for value in (*node.inputs, node.output)))
            for node, function in zip(working, jit(kernels, threads=threads), strict=True)
        ]

    def __getitem__(self, value: Value) -> NDArray[Any]:
        return self.arrays[value] if value.data is None else value.data

    def run(self, sample: Sample) -> None:
        for port in self._inputs:
            self.arrays[port.value][...] = sample[port.name]
        for step in self._steps:
            step()


def observe_ranges(
    observer: Observer, samples: Iterable[Sample]
) -> dict[Value, tuple[float, float]]:
    """The least and greatest finite element of every float value; each range takes in zero."""
    ranges = {value: (0.0, 0.0) for value in observer.arrays if value.dtype == "float32"}
    for sample in samples:
        observer.run(sample)
        for value, (low, high) in ranges.items():
            array = observer[value]
            bounds = float(array.min(initial=low)), float(array.max(initial=high))
            if not all(map(math.isfinite, bounds)):
                finite = array[np.isfinite(array)]
                bounds = float(finite.min(initial=low)), float(finite.max(initial=high))
            ranges[value] = bounds
    return ranges
