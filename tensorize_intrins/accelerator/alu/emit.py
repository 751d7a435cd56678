"""Running a routine over one call, in chunks whose temporaries fit the accumulator rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.accel.codec import field_limit
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Alu, AluOp, Fold, Storage
from tilewright.accel.timing import ceil_div
from tilewright.compiler.accelerator.codegen.calls import Bound, PlacedCall
from tilewright.tensorize_intrins.accelerator.alu.routine import (
    PIECE_SLOTS,
    Axes,
    Routine,
    addressable_rows,
)
from tilewright.tensorize_intrins.accelerator.alu.steps import Input, Source, Step, Store, constant

_LONG_BYTES = 8

_Box = Mapping[str, range]
"""Part of a call, as a range of each axis."""


class _Place(NamedTuple):
    """Where the first element of a box is, in bytes or in rows."""

    storage: Storage
    address: int
    strides: Mapping[str, int]
    """For the axes that it varies along."""

    def moved(self, distances: Mapping[str, int]) -> _Place:
        distance = sum(self.strides.get(axis, 0) * count for axis, count in distances.items())
        return _Place(self.storage, self.address + distance, self.strides)


def emit_routine(routine: Routine, call: PlacedCall) -> Iterator[Alu]:
    return _Call(routine, call).instructions()


def emit_clearing(routine: Routine, call: PlacedCall) -> Iterator[Alu]:
    """Set an int64 output to 0, as bytes along one more axis."""
    results, output = (*routine.axes.results, "byte"), call.operands["output"]
    extents = {**call.extents, "byte": _LONG_BYTES}
    axes = Axes(results, (), "byte", extents, {}, {})
    clearing = Routine((constant(0)._replace(store=Store(Storage.INT8)),), axes, routine.config)
    operands = {"output": output._replace(steps={**output.steps, "byte": 1})}
    return emit_routine(clearing, PlacedCall(extents, operands, {}, scratch=call.scratch))


class _Call:
    def __init__(self, routine: Routine, call: PlacedCall) -> None:
        self._routine, self._call, self._axes = routine, call, routine.axes
        self._lanes, self._results = routine.config.lanes, frozenset(routine.axes.results)
        self._most_side = field_limit(Alu, "width", routine.config)
        self._extents = {
            axis: call.extents[axis] for axis in (*self._axes.results, *self._axes.terms)
        }
        self._merge(self._axes.results)
        self._merge(self._axes.terms)
        self._folded = max(self._axes.terms, key=self._extents.__getitem__, default=None)
        """The axis that a fold instruction runs along. Any other takes one for each iteration."""
        if self._axes.lanes in self._axes.terms:
            self._folded = self._axes.lanes
        self._sizes = self._chunk_sizes()
        self._slots: list[_Place] = []
        row = call.scratch.start
        for axes in (*routine.slots[0], *[self._results] * PIECE_SLOTS):
            self._slots.append(self._dense(row, axes, self._sizes))
            row += routine.blocks(axes, self._sizes)
        self._held: dict[int, list[range]] = {}
        """The part of the call that each step was last run for."""

    def instructions(self) -> Iterator[Alu]:
        fold, count = self._routine.fold, len(self._routine.steps)
        for box in self._boxes(self._axes.results):
            if fold is not None:
                yield from self._fold(fold, box)
            if self._call.last:
                for position in range(0 if fold is None else fold + 1, count):
                    yield from self._run(position, box)

    def _merge(self, axes: Sequence[str]) -> None:
        """An axis that carries on where the next one ends, in every operand, becomes part of it.
        That fills the lanes when there are few channels."""
        operands, extents = self._call.operands.values(), self._extents
        bounds = (bound for placed in operands for bound in placed.bounds)
        padded = {axis for bound in bounds if bound.limit is not None for axis in bound.axes}
        inner = None
        for axis in reversed([axis for axis in axes if extents[axis] > 1]):
            if (
                inner is not None
                and axis != self._axes.lanes
                and padded.isdisjoint((axis, inner))
                and all(p.step(axis) == p.step(inner) * extents[inner] for p in operands)
                and all((axis in own) == (inner in own) for own in self._axes.of_inputs.values())
            ):
                extents[inner], extents[axis] = extents[inner] * extents[axis], 1
            else:
                inner = axis

    def _chunk_sizes(self) -> dict[str, int]:
        """Outer axes are cut first, and the terms of a fold last."""
        routine, extents, scratch = self._routine, self._extents, self._call.scratch
        rows = min(scratch.stop, addressable_rows(routine.config)) - scratch.start
        most_channels = field_limit(Alu, "channels", routine.config) // self._lanes * self._lanes
        sizes = {
            axis: min(extent, most_channels if axis == self._axes.lanes else self._most_side)
            for axis, extent in extents.items()
        }
        sizes |= {axis: 1 for axis in self._axes.terms if axis != self._folded}
        order = sorted(self._axes.results, key=lambda axis: axis == self._axes.lanes)
        cut = self._cut(sizes, order, rows, self._is_in_pieces(sizes))
        if cut is None and self._folded:
            cut = self._cut(sizes, [*order, self._folded], rows, in_pieces=True)
        if cut is None:
            raise TilewrightError(
                f"alu needs {routine.least_rows} accumulator rows; {rows} are free"
            )
        return cut

    def _cut(
        self, largest: Mapping[str, int], order: Sequence[str], rows: int, in_pieces: bool
    ) -> dict[str, int] | None:
        """Cut one axis after another, evenly, until a chunk fits so many rows."""
        routine, sizes = self._routine, dict(largest)
        for axis in order:
            if routine.rows(sizes, in_pieces) <= rows:
                break
            fixed = routine.rows(sizes | {axis: 0}, in_pieces)
            if each := routine.rows(sizes | {axis: 1}, in_pieces) - fixed:
                unit = self._lanes if axis == self._axes.lanes else 1
                most = min(max((rows - fixed) // each, 1), ceil_div(sizes[axis], unit))
                units = ceil_div(self._extents[axis], unit)
                sizes[axis] = ceil_div(units, ceil_div(units, most)) * unit
        return sizes if routine.rows(sizes, in_pieces) <= rows else None

    def _is_in_pieces(self, sizes: Mapping[str, int]) -> bool:
        is_cut = any(sizes[axis] < self._extents[axis] for axis in self._axes.terms)
        return self._routine.fold is not None and (
            is_cut or not (self._call.first and self._call.last)
        )

    def _boxes(self, axes: Sequence[str]) -> Iterator[dict[str, range]]:
        def cuts(axis: str) -> list[range]:
            extent, size = self._extents[axis], self._sizes[axis]
            return [range(start, min(start + size, extent)) for start in range(0, extent, size)]

        for parts in itertools.product(*map(cuts, axes)):
            yield dict(zip(axes, parts, strict=True))

    def _dense(self, row: int, axes: frozenset[str], sizes: Mapping[str, int]) -> _Place:
        strides, stride = {}, 1
        order = sorted(self._extents, key=lambda axis: axis == self._axes.lanes)
        for axis in reversed(order):
            if axis in axes:
                strides[axis] = stride
                stride *= self._routine.blocks(frozenset([axis]), sizes)
        return _Place(Storage.ROWS, row, strides)

    def _in_scratchpad(
        self, name: str, storage: Storage, axes: frozenset[str], box: _Box
    ) -> _Place:
        placed = self._call.operands[name]
        whole = _Place(storage, placed.address, {axis: placed.step(axis) for axis in axes})
        return whole.moved({axis: box[axis].start for axis in axes})

    def _source(self, source: Source | int | None, box: _Box) -> _Place | None:
        if isinstance(source, Input):
            axes = self._axes.of_inputs[source.name]
            return self._in_scratchpad(source.name, source.storage, axes, box)
        if source is None or isinstance(source, int):
            return None
        return self._slots[self._routine.slots[1][source.position]]

    def _target(self, position: int, box: _Box) -> _Place:
        if store := self._routine.steps[position].store:
            place = self._in_scratchpad("output", store.storage, self._results, box)
            return place._replace(address=place.address + store.offset)
        return self._slots[self._routine.slots[1][position]]

    def _run(self, position: int, box: _Box) -> Iterator[Alu]:
        step, axes = self._routine.steps[position], self._routine.step_axes[position]
        own = {axis: part for axis, part in box.items() if axis in axes}
        if self._held.get(position) == list(own.values()):
            return
        self._held[position] = list(own.values())
        a, b, output = (
            self._source(step.a, box),
            self._source(step.b, box),
            self._target(position, box),
        )
        if step.fill is not None:
            assert a is not None
            yield from self._padded(step, own, a, output)
        else:
            yield from self._over(own, step, a, b, output)

    def _padded(self, step: Step, box: _Box, source: _Place, output: _Place) -> Iterator[Alu]:
        """Fill all of the box, and then copy the parts of it that are real."""
        assert isinstance(step.a, Input) and step.fill is not None
        bounds = self._call.operands[step.a.name].bounds
        real = list(_real_parts(box, bounds, source.strides))
        if real != [box]:
            yield from self._over(box, constant(step.fill), None, None, output)
        for part in real:
            skipped = {axis: part[axis].start - box[axis].start for axis in box}
            yield from self._over(part, step, source.moved(skipped), None, output.moved(skipped))

    def _fold(self, position: int, box: _Box) -> Iterator[Alu]:
        """A fold in pieces keeps a running total. The rest of its step waits for the last piece."""
        step, call = self._routine.steps[position], self._call
        in_pieces, output = self._is_in_pieces(self._sizes), self._target(position, box)
        piece, *totals = self._slots[-PIECE_SLOTS:]
        turns = itertools.cycle(totals)
        total = None if call.first else self._partial_sums(box)
        for terms in self._boxes(self._axes.terms):
            whole = {**box, **terms}
            for earlier in range(position):
                yield from self._run(earlier, whole)
            a = self._source(step.a, whole)
            depth = len(terms[self._folded]) if self._folded else 1
            if not in_pieces:
                yield from self._over(box, step, a, None, output, depth)
                return
            before, total, bare = total, next(turns), Step(step.a, step.op)
            yield from self._over(box, bare, a, None, piece if before else total, depth)
            if before:
                yield from self._over(box, bare, piece, before, total)
        if call.last:
            yield from self._over(box, step._replace(op=AluOp.ADD), total, None, output)
        else:
            yield from self._over(box, Step(step.a), total, None, self._partial_sums(box))

    def _partial_sums(self, box: _Box) -> _Place:
        whole = self._dense(self._call.accumulator, self._results, self._extents)
        starts = {axis: part.start for axis, part in box.items()}
        if self._axes.lanes in starts:
            starts[self._axes.lanes] //= self._lanes
        return whole.moved(starts)

    def _over(
        self,
        box: _Box,
        step: Step,
        a: _Place | None,
        b: _Place | None,
        output: _Place,
        depth: int | None = None,
    ) -> Iterator[Alu]:
        """One step over a box. With a `depth`, it folds that many terms."""
        a, spread = a or self._anything_but(output), self._axes.lanes
        fields = self._arithmetic(step, b)
        if spread and spread in box:
            channels = len(box[spread])
        else:  # A row that will be read along the lanes holds its value in all of them.
            channels = self._lanes if spread and output.storage == Storage.ROWS else 1
        a_repeats = spread not in a.strides
        if depth is not None and spread in self._axes.terms:
            channels = 1
        if depth is not None and spread == self._folded and not a_repeats:
            fields |= {"fold": Fold.LANES, "depth": depth}
        elif depth is not None:
            stride = a.strides.get(self._folded or "", 0) if depth > 1 else 0
            fields |= {"fold": Fold.STEPS, "depth": depth, "k_stride": stride}
        fields |= {"channels": channels, "a_in": a.storage, "a_repeats": int(a_repeats)}
        places = {"a": a, "output": output}
        if b is not None and step.op != AluOp.GATHER:
            places["b"] = b
            fields["b_repeats"] = int(spread not in b.strides)
        loops = {axis: len(part) for axis, part in box.items() if axis != spread}
        for addresses in _two_loops_at_a_time(loops, places, self._most_side):
            yield Alu(output_in=output.storage, **fields | addresses)

    def _arithmetic(self, step: Step, b: _Place | None) -> dict[str, Any]:
        fields: dict[str, Any] = {"op": step.op, "zero": step.zero, "rounding": step.rounding}
        fields |= {"multiplier": step.multiplier, "shift": step.shift}
        fields |= {"b": step.b} if b is None else {"b": b.address, "b_in": b.storage}
        if step.op == AluOp.GATHER:
            assert isinstance(step.b, Input)
            fields["depth"] = self._axes.tables[step.b.name]
        if step.table:
            fields |= {"looks_up": 1, "table": self._call.operands[step.table.name].address}
        if step.clamp:
            fields |= {"clamps": 1, "low": step.clamp[0], "high": step.clamp[1]}
        return fields

    def _anything_but(self, output: _Place) -> _Place:
        """An instruction always reads an `a`, which must not be what it writes."""
        return _Place(Storage.INT8 if output.storage == Storage.ROWS else Storage.ROWS, 0, {})


def _two_loops_at_a_time(
    extents: Mapping[str, int], places: Mapping[str, _Place], most_side: int
) -> Iterator[dict[str, Any]]:
    """The address and loop fields of each instruction. The two longest loops are in it."""
    loops: list[tuple[int, list[int]]] = []
    for axis, extent in reversed(list(extents.items())):
        if extent == 1:
            continue
        strides = [place.strides.get(axis, 0) for place in places.values()]
        inner, inner_strides = loops[-1] if loops else (0, [])
        if inner * extent <= most_side and strides == [s * inner for s in inner_strides]:
            loops[-1] = inner * extent, inner_strides
        else:
            loops.append((extent, strides))
    loops += [(1, [0] * len(places))] * (2 - len(loops))
    (width, x_strides), (height, y_strides), *outer = sorted(loops, key=lambda loop: -loop[0])
    fields = {"height": height, "width": width}
    for name, y_stride, x_stride in zip(places, y_strides, x_strides, strict=True):
        fields |= {f"{name}_y_stride": y_stride, f"{name}_x_stride": x_stride}
    for counts in itertools.product(*(range(extent) for extent, _ in outer)):
        for side, (name, place) in enumerate(places.items()):
            moves = (count * own[side] for count, (_, own) in zip(counts, outer, strict=True))
            fields[name] = place.address + sum(moves)
        yield fields


def _real_parts(box: _Box, bounds: Sequence[Bound], strides: Mapping[str, int]) -> Iterator[_Box]:
    """The boxes inside a box that hold no padding. Where a bound is on `y + k`, each `k` has a
    range of `y` of its own."""
    if not bounds:
        yield box
        return
    (axes, start, limit), *others = bounds
    moving = sorted((axis for axis in box if axis in axes), key=lambda axis: len(box[axis]))
    first = start + sum(box[axis][0] * strides[axis] for axis in moving)
    last = start + sum(box[axis][-1] * strides[axis] for axis in moving)
    if limit is None or (first >= 0 and last < limit):
        yield from _real_parts(box, others, strides)
    elif last >= 0 and first < limit:
        *stepped, longest = (axis for axis in moving if len(box[axis]) > 1)
        if stepped:
            for index in box[stepped[0]]:
                yield from _real_parts(
                    {**box, stepped[0]: range(index, index + 1)}, bounds, strides
                )
            return
        stride = strides[longest]
        inside = box[longest][ceil_div(max(-first, 0), stride) : ceil_div(limit - first, stride)]
        if inside:
            yield from _real_parts({**box, longest: inside}, others, strides)
