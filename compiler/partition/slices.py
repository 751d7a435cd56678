"""Running a row-wise operator, and the products around it, a slice of its rows at a time.

Its blocks read each other's results more than once, so they form no chain and cannot run in bands.
In a slice those results are small enough to stay on chip whole. Attention then takes a head at a
time, and its scores never reach DRAM.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory, capacity_bytes
from tilewright.accel.timing import ceil_div
from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.loops.index import dense_strides
from tilewright.compiler.ops.quantized import QuantizedAdd, QuantizedMatMul
from tilewright.compiler.ops.row_wise import RowWise
from tilewright.compiler.partition.boxes import Box
from tilewright.compiler.partition.regions import Region

_SLICES_THAT_FIT = 12
"""In the activation scratchpad. A softmax keeps up to six at once, and tiles need the rest."""

_MOST_SLICES = 256
"""Each is planned and emitted on its own."""

Run = tuple[Node, ...]
"""A row-wise node, and perhaps a product on either side, and a sum such as a mask's ahead of it.
Each is read only by the next."""


class _Slice(NamedTuple):
    """Consecutive elements of a value."""

    start: tuple[int, ...]
    shape: tuple[int, ...]

    def of(self, shape: Sequence[int], whole_axes: int) -> _Slice:
        """The same rows of a shape that broadcasts to the whole, apart from its last axes."""
        skipped = len(self.shape) - len(shape)
        start, sizes = [0] * len(shape), list(shape)
        for axis in range(len(shape) - whole_axes):
            if shape[axis] > 1:
                start[axis], sizes[axis] = self.start[skipped + axis], self.shape[skipped + axis]
        return _Slice(tuple(start), tuple(sizes))


class _Place(NamedTuple):
    value: Value
    offset: int = 0
    """In elements."""


def runs_with_products(graph: Graph, config: Config) -> Iterator[Run]:
    """Only where a slice holds whole matrices, so that no operand is packed more than once.
    Without the move unit the host packs them, and each slice would cost launches."""
    row_wise = [n for n in graph.nodes if isinstance(n.op, RowWise)]
    if not row_wise or not config.units.move:
        return
    readers, outputs = graph.consumers(), {port.value for port in graph.outputs}
    products = {n.output: n for n in graph.nodes if isinstance(n.op, QuantizedMatMul)}
    sums = {n.output: n for n in graph.nodes if isinstance(n.op, QuantizedAdd)}

    def feeds(first: Node, second: Node) -> bool:
        value, shape = first.output, second.output.shape
        is_only_use = readers[value] == [second] and value not in (*outputs, *second.inputs[1:])
        return is_only_use and value.shape[:-1] == shape[:-1]

    for node in row_wise:
        slices = _slices_of(node, config)
        if not slices or slices[0].shape[-2:] != node.output.shape[-2:]:
            continue
        run: Run = (node,)
        masking = sums.get(node.inputs[0])
        lead = (masking, node) if masking and feeds(masking, node) else run
        if (before := products.get(lead[0].inputs[0])) and feeds(before, lead[0]):
            run = (before, *lead)
        if (after := next(iter(readers[node.output]), None)) and after.output in products:
            run = (*run, after) if feeds(node, after) else run
        if len(run) > 1:
            for member in run:
                products.pop(member.output, None)
            yield run


def in_slices(run: Run, regions_of: Callable[[Node], list[Region]], config: Config) -> list[Region]:
    """None unless it is too large to stay on chip, and all of each slice can run there."""
    row_wise = next((node for node in run if isinstance(node.op, RowWise)), None)
    known: dict[object, tuple[Node, list[Region]]] = {}
    found: list[Region] = []
    for part in _slices_of(row_wise, config) if row_wise else ():
        passed: _Place | None = None
        for node in run:
            inputs, places = _inputs_of_slice(node, part)
            key = node, part.shape, *(place for place in places if place.value.data is not None)
            if key not in known:
                small = Node.apply(node.name, node.op, inputs)
                known[key] = small, regions_of(small)
            small, regions = known[key]
            if any(region.device != "accel" for region in regions):
                return []
            places[0] = passed or places[0]
            is_last = node is run[-1]
            passed = _taken(node.output, part)[1] if is_last else _Place(replace(small.output))
            ends = zip((*small.inputs, small.output), (*places, passed), strict=True)
            found += _placed(regions, {v: place for v, place in ends if v.data is None}, run)
    return found


def _slices_of(node: Node, config: Config) -> list[_Slice]:
    """One axis is cut evenly, and those before it are taken an element at a time. There are none
    if the whole is small enough, or if no slice is."""
    assert isinstance(node.op, RowWise)
    shape, strides = node.output.shape, dense_strides(node.output.shape)
    item_bytes = max(np.dtype(value.dtype).itemsize for value in (node.inputs[0], node.output))
    most = capacity_bytes(Memory.ACTIVATION, config) // _SLICES_THAT_FIT // item_bytes
    axis = next((a for a in range(node.op.leading_axes(len(shape))) if strides[a] <= most), None)
    if axis is None:
        return []
    extent, later = shape[axis], shape[axis + 1 :]
    cuts = ceil_div(extent, most // strides[axis])
    if not 1 < cuts * math.prod(shape[:axis]) <= _MOST_SLICES:
        return []
    size = ceil_div(extent, cuts)
    starts = itertools.product(*map(range, shape[:axis]), range(0, extent, size))
    return [
        _Slice((*start, *[0] * len(later)), (*[1] * axis, min(size, extent - start[-1]), *later))
        for start in starts
    ]


def _inputs_of_slice(node: Node, part: _Slice) -> tuple[list[Value], list[_Place]]:
    inputs, places = [], []
    for position, value in enumerate(node.inputs):
        is_matrix = position == 1 and isinstance(node.op, QuantizedMatMul)
        small, place = _taken(value, part, whole_axes=2 if is_matrix else 1)
        inputs.append(small)
        places.append(place)
    return inputs, places


def _taken(value: Value, part: _Slice, whole_axes: int = 1) -> tuple[Value, _Place]:
    """What a slice has in place of a value, and where that lies in it."""
    start, shape = part.of(value.shape, whole_axes)
    offset = int(np.dot(start, dense_strides(value.shape)))
    if value.data is None:
        return replace(value, shape=shape), _Place(value, offset)
    data = value.data.reshape(-1)[offset : offset + math.prod(shape)].reshape(shape)
    return value if shape == value.shape else Value.constant(value.name, data), _Place(
        value, offset
    )


def _placed(regions: Sequence[Region], ends: dict[Value, _Place], run: Run) -> Iterator[Region]:
    """One slice's own copy of the regions. All get one name, and so one row of the report."""
    places, name = dict(ends), " + ".join(node.name for node in run)
    ops = tuple(label for node in run for label in node.op.labels)

    def place_of(value: Value) -> _Place:
        if value not in places:
            places[value] = _Place(replace(value) if value.data is None else value)
        return places[value]

    def placed_stage(stage: Stage) -> Stage:
        own = [place_of(value) for value in stage.arguments]
        moves = (place.offset * np.dtype(place.value.dtype).itemsize for place in own)
        offsets = tuple(before + move for before, move in zip(stage.offsets, moves, strict=True))
        arguments = tuple(place.value for place in own)
        return replace(
            stage, name=name, ops=ops, arguments=arguments, offsets=offsets, is_slice=True
        )

    def placed_copy(copy: Box) -> Box:
        accesses = []
        for access in copy.accesses:
            value, offset = place_of(access.value)
            accesses.append(access._replace(value=value, offset=access.offset + offset))
        return copy.with_accesses(copy.shape, accesses)

    for region in regions:
        yield replace(
            region,
            name=name,
            ops=ops,
            arguments=tuple(place_of(value).value for value in region.arguments),
            stages=tuple(map(placed_stage, region.stages)),
            copies=tuple(map(placed_copy, region.copies)),
        )
