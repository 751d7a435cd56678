"""Cutting a block into boxes, whatever its padding, divisions and tables of indices.

The addresses are worked out as numbers, for each set of loops that share an index, and searched for
even steps. Doubling a row of three reads 0 0 1 1 2 2: three steps of 1 around two steps of 0.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.evaluate import values_over
from tilewright.compiler.loops.expr import (
    Buffer,
    Const,
    Expr,
    Gather,
    Guarded,
    IndexValue,
    Load,
    Reduce,
    reads,
    variables,
    walk,
    with_children,
)
from tilewright.compiler.loops.index import Guard, Index, Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, Stmt, blocks, perfect_nest
from tilewright.compiler.partition.boxes import SHORT_RUN_BYTES, Box, Strided

MOST_BOXES = 512
"""Each is compiled on its own, and takes instructions of its own."""

_MOST_POINTS = 1 << 22

Places = Mapping[Buffer, tuple[Value, int]]
"""The value that holds each buffer, and the element of it at which the buffer starts."""

_Steps = tuple[int, ...]
"""A number of elements for each access."""


class _Span(NamedTuple):
    """Some iterations of a set of loops, as evenly stepping loops."""

    start: _Steps
    loops: tuple[tuple[int, _Steps], ...] = ()
    failed: frozenset[Guard] = frozenset()
    """The guards that do not hold in it."""


class _Term(NamedTuple):
    """One addend of an access's address."""

    access: int
    factor: Index | Expr
    stride: int
    extent: int | None = None
    """Of the axis, if the index comes from a table and has to be checked."""

    @property
    def loops(self) -> frozenset[Var]:
        return self.factor.variables if isinstance(self.factor, Index) else variables(self.factor)


class _CannotCut(Exception):
    pass


def only_moves(value: Expr) -> bool:
    """Whether each result is a number, or an element from a place that is known beforehand."""
    if isinstance(value, Guarded):
        return all(map(only_moves, value.children))
    if isinstance(value, Gather):
        return all(read.buffer.data is not None for read in reads(value)[1:])
    return isinstance(value, Load | Const)


def is_a_move(kernel: Kernel) -> bool:
    found = blocks(kernel.body)
    return len(found) == 1 and only_moves(found[0].value)


def is_worth_cutting(block: Block) -> bool:
    """Whether it works on integers, and either only moves them or reads at uneven steps."""
    if block.reduction or any("float" in b.dtype for b in (block.buffer, *block.inputs)):
        return False
    is_uneven = (
        isinstance(node, Guarded) or (isinstance(node, Gather) and node.buffer.data is None)
        for node in walk(block.value)
    )
    return only_moves(block.value) or any(is_uneven)


def cut(stmt: Stmt, places: Places, most: float = MOST_BOXES) -> list[Box]:
    """The boxes of a plain nest. There are none if it reduces, if its addresses depend on values
    that are not constant, or if it would take more than `most`."""
    (block,), (accesses, spans) = blocks([stmt]), _accesses_and_spans(stmt, most)
    if not spans or math.prod(map(len, spans)) > most:
        return []
    return [_box(block.value, accesses, parts, places) for parts in itertools.product(*spans)]


def needs_too_many_boxes(stmt: Stmt) -> bool:
    _, spans = _accesses_and_spans(stmt, MOST_BOXES)
    return math.prod(map(len, spans)) > MOST_BOXES


def _accesses_and_spans(stmt: Stmt, most: float) -> tuple[list[Load | Gather], list[list[_Span]]]:
    """A box takes one span from each list. There are no lists if it cannot be cut."""
    nested, block = perfect_nest(stmt)
    assert block is not None
    nodes = list(dict.fromkeys(_outside_indices(block.value)))
    if any(isinstance(node, Reduce | IndexValue) for node in nodes):
        return [], []
    accesses = [node for node in nodes if isinstance(node, Load | Gather)]
    accesses.append(Load(block.buffer, block.indices))
    guards = [*block.guards, *(g for n in nodes if isinstance(n, Guarded) for g in n.guards)]
    try:
        terms = [term for number, access in enumerate(accesses) for term in _terms(number, access)]
        ties = [*(term.loops for term in terms), *(guard.position.variables for guard in guards)]
        sets = _tied_loops([loop.var for loop in nested], ties)
        spans = [_spans(loops, terms, guards, len(accesses), block.guards, most) for loops in sets]
    except (_CannotCut, TilewrightError):  # The host reports an index that is out of range.
        return [], []
    return accesses, spans


def interleaved(copies: Sequence[Box]) -> list[Box]:
    """Copies of short runs that differ only in where they start become one, if together they write
    longer runs. The four slices that make a space to depth do."""
    found: list[Box] = []
    alike: defaultdict[object, list[Box]] = defaultdict(list)
    for copy in copies:
        starts_left_out = tuple(access._replace(offset=0) for access in copy.accesses)
        alike[copy.shape, starts_left_out].append(copy)
    for group in alike.values():
        joined = _joined(group) if _run_bytes(group[0]) < SHORT_RUN_BYTES else group
        found += joined if min(map(_run_bytes, joined)) > _run_bytes(group[0]) else group
    return found if len(found) < len(copies) else list(copies)


def _run_bytes(copy: Box) -> int:
    """Of its target, that lie next to each other."""
    run = 1
    for extent, stride in zip(copy.shape[::-1], copy.target.strides[::-1], strict=True):
        if stride == run:
            run *= extent
    return run * np.dtype(copy.target.value.dtype).itemsize


def _joined(alike: Sequence[Box]) -> list[Box]:
    in_order = sorted(alike, key=lambda copy: copy.target.offset)
    starts = np.array([[access.offset for access in copy.accesses] for copy in in_order])
    first, found = alike[0], []
    for span in _even_spans(starts):
        shape = (*(extent for extent, _ in span.loops), *first.shape)
        accesses = [
            Strided(value, span.start[number], (*(s[number] for _, s in span.loops), *strides))
            for number, (value, _, strides) in enumerate(first.accesses)
        ]
        found.append(first.with_accesses(shape, accesses).simplified())
    return found


def copies_between(source: Value, target: Value, places: NDArray[Any]) -> list[Box]:
    """Those that put each element of the source, in row-major order, at its place in the target."""
    starts, found = np.stack([np.arange(places.size), places.ravel()], axis=1), []
    for span in _even_spans(starts):
        read, written = (
            Strided(value, span.start[number], tuple(steps[number] for _, steps in span.loops))
            for number, value in enumerate((source, target))
        )
        found.append(Box(tuple(extent for extent, _ in span.loops), written, (read,)).simplified())
    return found


def _outside_indices(expr: Expr) -> Iterator[Expr]:
    pending, seen = [expr], set()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += () if isinstance(node, Gather) else node.children[::-1]
            yield node


def _terms(number: int, access: Load | Gather) -> Iterator[_Term]:
    buffer = access.buffer
    affine = [index if isinstance(index, Index) else 0 for index in access.indices]
    position = buffer.position(affine)
    yield _Term(number, Index((), position.constant), 1)
    yield from (_Term(number, Index(((atom, 1),)), factor) for atom, factor in position.terms)
    for index, stride, extent in zip(
        access.indices, buffer.stored_strides, buffer.shape, strict=True
    ):
        if isinstance(index, Expr):
            if any(read.buffer.data is None for read in reads(index)):
                raise _CannotCut
            yield _Term(number, index, stride, extent)


def _tied_loops(loops: Sequence[Var], ties: Iterable[frozenset[Var]]) -> list[list[Var]]:
    """Sets of loops that no index or guard spans. The first is empty, for those that no loop
    changes."""
    sets = [{loop} for loop in loops]
    for tie in ties:
        if len(tie) > 1:
            tied = [each for each in sets if each & tie]
            sets = [each for each in sets if each not in tied] + [set().union(*tied)]
    return [[], *([loop for loop in loops if loop in each] for each in sets)]


def _spans(
    loops: Sequence[Var],
    terms: Sequence[_Term],
    guards: Sequence[Guard],
    accesses: int,
    dropping: Sequence[Guard],
    most: float,
) -> list[_Span]:
    """Iterations in which one of the `dropping` guards fails are left out."""

    def is_own(used: frozenset[Var]) -> bool:
        return not used.isdisjoint(loops) if loops else not used

    terms = [term for term in terms if is_own(term.loops)]
    guards = [guard for guard in guards if is_own(guard.position.variables)]
    if len(loops) == 1 and not guards and all(_is_a_loop(term.factor) for term in terms):
        steps = [sum(term.stride for term in terms if term.access == n) for n in range(accesses)]
        if min(steps) >= 0:
            return [_Span((0,) * accesses, ((loops[0].extent, tuple(steps)),))]

    count = math.prod(loop.extent for loop in loops)
    if count * accesses > _MOST_POINTS:
        raise _CannotCut
    iterations = np.indices([loop.extent for loop in loops]).reshape(len(loops), count)
    values = dict(zip(loops, iterations, strict=True))
    addresses = np.zeros((count, accesses), np.int64)
    for term in terms:
        addresses[:, term.access] += term.stride * _evaluated(term, values)

    cases = {frozenset[Guard](): np.ones(count, bool)}
    for guard in guards:
        position = guard.position.evaluate(values)
        holds = np.asarray((position >= 0) & (position < guard.limit))
        failing = {} if guard in dropping else {f | {guard}: at & ~holds for f, at in cases.items()}
        cases = {failed: at & holds for failed, at in cases.items()} | failing
        cases = {failed: at for failed, at in cases.items() if at.any()}
    spans = (
        span._replace(failed=failed)
        for failed, at in cases.items()
        for span in _even_spans(addresses[at])
    )
    return list(itertools.islice(spans, None if most == math.inf else int(most) + 1))


def _is_a_loop(index: Index | Expr) -> bool:
    return isinstance(index, Index) and index.as_var() is not None


def _evaluated(term: _Term, values: Mapping[Var, Any]) -> Any:
    if isinstance(term.factor, Index):
        return term.factor.evaluate(values)
    found = values_over(term.factor, values).astype(np.int64)
    if not 0 <= found.min() <= found.max() < term.extent:
        raise _CannotCut
    return found


def _even_spans(points: NDArray[np.int64]) -> Iterator[_Span]:
    """Runs that are alike become the points of the next loop out."""
    firsts: defaultdict[tuple[int, _Steps], list[int]] = defaultdict(list)
    for first, count, steps in _even_runs(points):
        firsts[count, steps].append(first)
    for loop, chosen in firsts.items():
        if len(chosen) == len(points):
            yield from (_Span(tuple(point)) for point in points.tolist())
            return
        for outer in _even_spans(points[chosen]):
            yield outer._replace(loops=(*outer.loops, loop)) if loop[0] > 1 else outer


def _even_runs(points: NDArray[np.int64]) -> Iterator[tuple[int, int, _Steps]]:
    """The first point, the length and the steps of each. The hardware has no negative steps."""
    steps = np.diff(points, axis=0)
    changes = np.flatnonzero((steps[1:] != steps[:-1]).any(axis=1)) + 1
    first = 0
    for last in (*changes.tolist(), len(steps)):  # `steps` are all the same from `first` to `last`.
        if first < last and steps[first].min() >= 0:
            yield first, last - first + 1, tuple(steps[first].tolist())
            first = last + 1
        yield from ((alone, 1, ()) for alone in range(first, last))
        first = max(first, last)
    if first < len(points):
        yield first, 1, ()


def _box(
    value: Expr, accesses: Sequence[Load | Gather], spans: Sequence[_Span], places: Places
) -> Box:
    loops = [loop for span in spans for loop in span.loops]
    failed = frozenset().union(*(span.failed for span in spans))

    def strided(access: Load | Gather) -> Strided:
        number, buffer = accesses.index(access), access.buffer
        held_by, offset = places.get(buffer) or (_as_value(buffer), 0)
        offset += sum(span.start[number] for span in spans)
        return Strided(held_by, offset, tuple(steps[number] for _, steps in loops))

    value = _without_guards(value, failed, {})
    shape, target = tuple(extent for extent, _ in loops), strided(accesses[-1])
    if isinstance(value, Const):
        fill = Value.constant("fill", np.array([value.value], value.dtype))
        return Box(shape, target, (Strided(fill, 0, (0,) * len(shape)),)).simplified()
    live = [node for node in _outside_indices(value) if isinstance(node, Load | Gather)]
    element = None if only_moves(value) else partial(_with_loads, value, live)
    return Box(shape, target, tuple(map(strided, live)), element).simplified()


def _as_value(constant: Buffer) -> Value:
    assert constant.data is not None
    return Value.constant(constant.name, constant.data)


def _without_guards(expr: Expr, failed: frozenset[Guard], done: dict[Expr, Expr]) -> Expr:
    """Accesses stay the objects that they were. `done` holds the nodes that are already known."""
    if expr not in done:
        done[expr] = expr
        if isinstance(expr, Guarded):
            side = expr.value if failed.isdisjoint(expr.guards) else expr.otherwise
            done[expr] = _without_guards(side, failed, done)
        elif expr.children and not isinstance(expr, Gather):
            parts = [_without_guards(child, failed, done) for child in expr.children]
            done[expr] = with_children(expr, parts)
    return done[expr]


def _with_loads(value: Expr, old: Sequence[Expr], new: Sequence[Expr]) -> Expr:
    return _without_guards(value, frozenset(), dict(zip(old, new, strict=True)))
