"""Running a graph as compiled host code, to see the values inside it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.host.execution import jit
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.ops.elementwise import Binary
from tilewright.compiler.ops.nn import LayerNorm, MatMul, Softmax
from tilewright.compiler.passes.dispatch_algorithms import dispatch_algorithms

Sample = Mapping[str, NDArray[Any]]
"""The inputs of one run, by name."""

_NEGLIGIBLE_DISTANCE = 9
"""A logit this far below the largest gets a ten-thousandth of its share."""

HIDING_OFFSET = -1024
"""A mask that adds this to a logit, or less, hides it."""


class Observer:
    """A graph on the host with no node fused, so that each run leaves every value to be seen."""

    def __init__(
        self, graph: Graph, intrinsics: Sequence[Intrinsic] = (), threads: int = 1
    ) -> None:
        self._inputs, self._state = graph.arguments, graph.state
        self.arrays = {p.value: np.zeros(p.value.shape, p.value.dtype) for p in graph.inputs}
        working = []
        for node in dispatch_algorithms(graph).nodes:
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
        self.reset()

    def __getitem__(self, value: Value) -> NDArray[Any]:
        return self.arrays[value] if value.data is None else value.data

    def reset(self) -> None:
        self._next_state = {found.value: found.initial for found, _ in self._state}

    def run(self, sample: Sample) -> None:
        """Runs are consecutive steps of any state."""
        given = {port.value: sample[port.name] for port in self._inputs}
        for value, array in (given | self._next_state).items():
            self.arrays[value][...] = array
        for step in self._steps:
            step()
        self._next_state = {found.value: self[left.value].copy() for found, left in self._state}


class Spread(NamedTuple):
    """Of a value's finite elements. The range takes in zero."""

    low: float = 0.0
    high: float = 0.0
    typical: float = 0.0  # the mean magnitude, which a few outliers do not move
    channels: NDArray[Any] | None = None  # two rows of bounds, after a norm or around a matmul
    floor: float | None = None
    """Of logits whose mask only hides some: a value that is too low to count in any row. The range
    takes it in, so that the hidden ones can be given its least value."""


def covering(spreads: Iterable[Spread]) -> Spread:
    first, *others = list(spreads) or [Spread()]
    for other in others:
        channels = other.channels if first.channels is None else first.channels
        if channels is not None and other.channels is not None:
            fits = channels.shape == other.channels.shape
            both = np.stack([channels, other.channels if fits else channels])
            channels = np.stack([both[:, 0].min(axis=0), both[:, 1].max(axis=0)])
        floors = [each.floor for each in (first, other) if each.floor is not None]
        bounds = min(first.low, other.low), max(first.high, other.high)
        typical = max(first.typical, other.typical)
        first = Spread(*bounds, typical, channels, min(floors, default=None))
    return first


def observe_spreads(
    graph: Graph, observer: Observer, samples: Iterable[Sample]
) -> dict[Value, Spread]:
    """Of every float value. Logits need no range for what is masked, or too low to count."""
    spreads = {value: Spread() for value in observer.arrays if value.dtype == "float32"}
    softmaxes = {
        value: readers[0]
        for value, readers in graph.consumers().items()
        if value in spreads and len(readers) == 1 and _takes_logits(readers[0], value)
    }
    dense = list(filter(is_dense, graph.nodes))
    added = {value for node in graph.nodes if node.op == Binary("add") for value in node.inputs}
    by_channel = {node.inputs[0] for node in dense} | (added & {node.output for node in dense})
    by_channel |= {node.output for node in graph.nodes if isinstance(node.op, LayerNorm)}
    floors = {value: 0.0 for value, softmax in softmaxes.items() if len(softmax.inputs) > 1}
    for count, sample in enumerate(samples):
        observer.run(sample)
        floors = {
            value: min(floor, _floor(softmaxes[value], observer))
            for value, floor in floors.items()
            if _only_hides(observer[softmaxes[value].inputs[1]])
        }
        for value, (low, high, typical, channels, _) in spreads.items():
            array = observer[value]
            if value in softmaxes:
                array = _logits_that_count(softmaxes[value], observer)
            if value in by_channel:
                channels = _channel_ranges(array, channels)
            bounds = float(array.min(initial=low)), float(array.max(initial=high))
            if not all(map(math.isfinite, bounds)):
                array = array[np.isfinite(array)]
                bounds = float(array.min(initial=low)), float(array.max(initial=high))
            magnitude = float(np.abs(array).sum(dtype=np.float64)) / max(array.size, 1)
            spreads[value] = Spread(*bounds, (typical * count + magnitude) / (count + 1), channels)
    for value, floor in floors.items():
        spreads[value] = spreads[value]._replace(low=min(spreads[value].low, floor), floor=floor)
    return spreads


def is_dense(node: Node) -> bool:
    """Whether it multiplies rows of floats by a constant matrix, with at most a constant bias."""
    if not isinstance(node.op, MatMul) or node.output.dtype != "float32":
        return False
    return len(node.inputs[1].shape) == 2 and all(v.data is not None for v in node.inputs[1:])


def _channel_ranges(array: NDArray[Any], earlier: NDArray[Any] | None) -> NDArray[Any]:
    rows = np.nan_to_num(array.reshape(-1, array.shape[-1]), posinf=0, neginf=0)
    rows = rows if earlier is None else np.concatenate([rows, earlier])
    return np.stack([rows.min(axis=0, initial=0), rows.max(axis=0, initial=0)])


def _takes_logits(node: Node, value: Value) -> bool:
    is_softmax = isinstance(node.op, Softmax) and not node.op.log and node.op.beta > 0
    return is_softmax and node.inputs[0] is value


def _only_hides(mask: NDArray[Any]) -> bool:
    return bool(((mask == 0) | (mask <= HIDING_OFFSET)).all())


def _floor(softmax: Node, observer: Observer) -> float:
    assert isinstance(softmax.op, Softmax)
    logits, mask = (observer[value] for value in softmax.inputs)
    peaks = logits.max(axis=softmax.op.axis, where=mask == 0, initial=-np.inf)
    least_peak = peaks.min(where=np.isfinite(peaks), initial=np.inf)
    return float(least_peak - _NEGLIGIBLE_DISTANCE / softmax.op.beta)


def _logits_that_count(softmax: Node, observer: Observer) -> NDArray[Any]:
    """With each one that is too low to count raised to where it would start to."""
    assert isinstance(softmax.op, Softmax)
    axis, beta = softmax.op.axis, softmax.op.beta
    logits, *masks = (observer[value] for value in softmax.inputs)
    mask = masks[0] if masks else 0
    with np.errstate(all="ignore"):
        peaks = (beta * logits + mask).max(axis=axis, keepdims=True)
        floors = (peaks - _NEGLIGIBLE_DISTANCE - mask) / beta
    largest = logits.max(where=logits >= floors, initial=0)
    return np.asarray(np.minimum(np.fmax(logits, floors), largest))
