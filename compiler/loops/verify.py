"""Checking a kernel before any code is made from it: every access is in bounds, and every element
gets one value before it is read.

Index bounds settle most questions. The rest are answered exactly, by listing the iterations.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.loops.expr import (
    Buffer,
    Expr,
    Gather,
    Guarded,
    Load,
    Reduce,
    Scalar,
    rewrite,
    variables,
    walk,
)
from tilewright.compiler.loops.index import Guard, Index, Var, flatten
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.printer import expr_text
from tilewright.compiler.loops.stmt import Allocate, Block, For, LoopKind, Stmt
from tilewright.compiler.loops.te import Tensor, const

_MOST_LISTED = 1 << 24
"""Iterations. Past it, bounds that are still unproven are refused, and the checks on the order of
writes and reads, which cannot keep a kernel from staying in its memory, are left out."""

_verified: WeakSet[Kernel] = WeakSet()


class _Access(NamedTuple):
    """Made in each iteration of the loops where all guards hold and no group of `unless` does."""

    node: Load | Gather
    loops: tuple[Var, ...]
    guards: tuple[Guard, ...]
    unless: tuple[tuple[Guard, ...], ...] = ()


class _Storage(NamedTuple):
    window: Allocate
    depth: int
    """How many loops are around the allocation; each iteration of them starts afresh."""
    writes: list[tuple[Block, _Access]]


def verify(kernel: Kernel) -> None:
    """Raise `TilewrightError` for a kernel that has no single, safe meaning."""
    if kernel in _verified:
        return
    arguments = (*kernel.inputs, *kernel.outputs)
    try:
        if len(set(arguments)) < len(arguments):
            raise TilewrightError("a buffer is among its inputs and outputs twice")
        outputs = {buffer: _Storage(Allocate.whole(buffer), 0, []) for buffer in kernel.outputs}
        _Verifier(kernel).body(kernel.body, (), outputs)
        for buffer, storage in outputs.items():
            axes = tuple(Var(f"i{d}", extent) for d, extent in enumerate(buffer.shape))
            whole = buffer[axes]
            assert isinstance(whole, Load)
            if (missing := _unwritten(_Access(whole, axes, ()), storage)) is not None:
                raise TilewrightError(f"nothing writes {missing}")
    except TilewrightError as error:
        raise TilewrightError(f"kernel '{kernel.name}': {error}") from None
    _verified.add(kernel)


class _Verifier:
    def __init__(self, kernel: Kernel) -> None:
        self._inputs = kernel.inputs
        self._loops: set[Var] = set()

    def body(
        self, body: Iterable[Stmt], loops: tuple[Var, ...], visible: dict[Buffer, _Storage]
    ) -> None:
        for stmt in body:
            match stmt:
                case Allocate():
                    visible = {**visible, stmt.buffer: _Storage(stmt, len(loops), [])}
                case For(var):
                    if var in self._loops:
                        raise TilewrightError(f"'{var}' is the variable of two loops")
                    if var.reduces and stmt.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
                        raise TilewrightError(f"the reduction loop '{var}' cannot be {stmt.kind}")
                    self._loops.add(var)
                    self.body(stmt.body, (*loops, var), visible)
                case Block():
                    try:
                        _check_form(stmt, loops)
                        self._block(stmt, loops, visible)
                    except TilewrightError as error:
                        raise TilewrightError(f"'{stmt.name}' {error}") from None

    def _block(self, block: Block, loops: tuple[Var, ...], visible: dict[Buffer, _Storage]) -> None:
        # A schedule's caches hold whole boxes, so they may carry elements that nothing uses.
        is_cache = not isinstance(block.buffer, Tensor) and not block.reduction
        for read in _reads(block.value, loops, block.guards, (), set()):
            buffer = read.node.buffer
            storage = visible.get(buffer)
            if not storage and buffer not in self._inputs and buffer.data is None:
                raise TilewrightError(f"reads '{buffer.name}', which is not an input or allocated")
            _check_bounds(read, storage.window if storage else Allocate.whole(buffer), "reads")
            if storage and not is_cache and (missing := _unwritten(read, storage)) is not None:
                raise TilewrightError(
                    f"reads {missing} before it is finished. Inside a loop that it shares with "
                    "the writer, a block may read only what the same iteration wrote."
                )
        if block.buffer not in visible:
            raise TilewrightError(
                f"writes '{block.buffer.name}', which is not an output or allocated"
            )
        storage, axes = visible[block.buffer], block.reduction.axes if block.reduction else ()
        guards = tuple(g for g in block.guards if g.position.variables.isdisjoint(axes))
        write = _Access(Load(block.buffer, block.indices), loops, guards)
        _check_bounds(write, storage.window, "writes")
        if not block.resumes:
            _check_written_once(block, write, storage)
        storage.writes.append((block, write))


def _check_form(block: Block, loops: Sequence[Var]) -> None:
    nodes = list(walk(block.value))
    folds = [node for node in nodes if isinstance(node, Reduce)]
    if len(folds) > 1:
        raise TilewrightError("has several reductions; give each a tensor of its own")
    if scalar := next((node for node in nodes if isinstance(node, Scalar)), None):
        raise TilewrightError(f"uses the scalar '{scalar.name}', as only an intrinsic may")
    if block.value.dtype != block.buffer.dtype:
        raise TilewrightError(f"stores {block.value.dtype} in a buffer of {block.buffer.dtype}")
    stored = frozenset().union(*(index.variables for index in block.indices))
    axes = folds[0].axes if folds else ()
    used = stored.union(variables(block.value), axes, *(g.position.variables for g in block.guards))
    if free := used.difference(loops):
        raise TilewrightError(
            f"uses '{min(map(str, free))}' outside its loop; a reduction axis needs a sum, max or "
            "min over it"
        )
    if len(set(axes)) < len(axes):
        raise TilewrightError("reduces over one axis twice")
    if folds:
        epilogue = rewrite(block.value, lambda n: const(0, n.dtype) if n is folds[0] else n)
        if escaped := (stored | variables(epilogue)).intersection(axes):
            raise TilewrightError(f"uses '{min(map(str, escaped))}' outside the reduction over it")
        # The terms are summed before the condition around them is tested.
        for node in nodes:
            if isinstance(node, Guarded) and folds[0] in walk(node):
                for read in _reads(folds[0], tuple(loops), block.guards, (), set()):
                    _check_bounds(read, Allocate.whole(read.node.buffer), "reads")


def _reads(
    expr: Expr,
    loops: tuple[Var, ...],
    guards: tuple[Guard, ...],
    unless: tuple[tuple[Guard, ...], ...],
    seen: set[Expr],
) -> Iterator[_Access]:
    if expr in seen:
        return
    seen.add(expr)
    if isinstance(expr, Guarded):
        yield from _reads(expr.value, loops, (*guards, *expr.guards), unless, set(seen))
        yield from _reads(expr.otherwise, loops, guards, (*unless, expr.guards), set(seen))
        return
    if isinstance(expr, Load | Gather):
        yield _Access(expr, loops, guards, unless)
    for child in expr.children:
        yield from _reads(child, loops, guards, unless, seen)


def _check_bounds(access: _Access, window: Allocate, verb: str) -> None:
    node = access.node
    if len(node.indices) != len(node.buffer.shape):
        raise TilewrightError(f"{verb} '{node.buffer.name}' with the wrong number of indices")
    for index, size, origin, extent in zip(
        node.indices, node.buffer.shape, window.origin, window.extents, strict=True
    ):
        if isinstance(index, Expr):  # checked as the kernel runs
            if "int" not in index.dtype:
                raise TilewrightError(f"indexes '{node.buffer.name}' by {index.dtype} values")
            continue
        for position, limit in dict.fromkeys([(index, size), (index - origin, extent)]):
            if _is_within(position, limit, access.guards):
                continue
            listed = _listed([position], access)
            if listed is None:
                raise TilewrightError(
                    f"{verb} {expr_text(node)}, which may be out of bounds; guard it with `padded`"
                )
            if (outside := listed[0][(listed[0] < 0) | (listed[0] >= limit)]).size:
                reached = outside.max() if outside.max() > 0 else outside.min()
                raise TilewrightError(
                    f"{verb} {expr_text(node)} out of bounds: {position} reaches {reached} and "
                    f"must stay within 0 to {limit - 1}"
                )


def _is_within(position: Index, limit: int, guards: Iterable[Guard]) -> bool:
    low, high = position.bounds
    for guard in guards:
        rest = (position - guard.position).bounds
        low, high = max(low, rest[0]), min(high, rest[1] + guard.limit - 1)
    return low >= 0 and high < limit


def _check_written_once(block: Block, write: _Access, storage: _Storage) -> None:
    axes = block.reduction.axes if block.reduction else ()
    if unfinished := [a for a in axes if a.extent > 1 and a in write.loops[: storage.depth]]:
        raise TilewrightError(f"sums into storage that lasts one iteration of '{unfinished[0]}'")
    moving = [var for var in write.loops if var not in axes and var.extent > 1]
    if not storage.writes and _is_plain(write) and len(moving) == len(_own_axes(write)):
        return
    fresh = write.loops[: storage.depth]
    found = [_keys(write, fresh, also=moving), *(_keys(w, fresh) for _, w in storage.writes)]
    if found[0] is None:
        return
    keys = np.sort(np.concatenate([found[0], *(np.unique(k) for k in found[1:] if k is not None)]))
    if (twice := keys[1:][keys[1:] == keys[:-1]]).size:
        raise TilewrightError(
            f"writes {_element(block.buffer, twice[0])} more than once; to accumulate, store a "
            "sum over a reduction loop"
        )


def _unwritten(read: _Access, storage: _Storage) -> str | None:
    """An element that the access reads and no earlier block has finished."""
    buffer, writes = read.node.buffer, []
    for block, write in storage.writes:
        shared = [var for var in write.loops if var in read.loops]
        axes = block.reduction.axes if block.reduction else ()
        if any(var in axes and var.extent > 1 for var in shared):
            return f"'{buffer.name}'"
        if _is_plain(write) and all(var.extent == 1 for var in shared):
            return None
        writes.append((write, shared))
    if not writes:
        return f"'{buffer.name}'"
    if isinstance(read.node, Gather):  # it may read anywhere along what data indexes
        spans = [Var("any", size) for size in buffer.shape]
        paired = zip(read.node.indices, spans, strict=True)
        anywhere = buffer[tuple(i if isinstance(i, Index) else span for i, span in paired)]
        assert isinstance(anywhere, Load)
        read = read._replace(node=anywhere, loops=(*read.loops, *spans))
    deepest = max((shared for _, shared in writes), key=len)
    wanted = _keys(read, deepest)
    if wanted is None:
        return None
    size = math.prod(buffer.shape)
    for write, shared in writes:
        if (written := _keys(write, shared)) is None:
            return None
        coarser = math.prod(var.extent for var in deepest[len(shared) :])
        wanted = wanted[~np.isin(wanted // size // coarser * size + wanted % size, written)]
    return _element(buffer, wanted.min()) if wanted.size else None


def _own_axes(write: _Access) -> set[Var]:
    found = (index.as_var() for index in write.node.indices if isinstance(index, Index))
    return {var for var in found if var}


def _is_plain(write: _Access) -> bool:
    """Whether it covers its buffer with one loop for each dimension."""
    extents = sorted(var.extent for var in _own_axes(write))
    return not write.guards and extents == sorted(n for n in write.node.buffer.shape if n > 1)


def _keys(
    access: _Access, loops: Sequence[Var], also: Iterable[Var] = ()
) -> NDArray[np.int64] | None:
    """For each access, one number for its element and the iteration of `loops` that makes it."""
    assert isinstance(access.node, Load)
    extents = [*(var.extent for var in loops), *access.node.buffer.shape]
    listed = _listed([flatten([*loops, *access.node.indices], extents)], access, also)
    return None if listed is None or math.prod(extents) >= 1 << 63 else listed[0]


def _listed(
    indices: Sequence[Index], access: _Access, also: Iterable[Var] = ()
) -> list[NDArray[np.int64]] | None:
    """The values of indices over the iterations that make an access; None if there are too many."""
    conditions = [*access.guards, *(guard for group in access.unless for guard in group)]
    positions = [*indices, *(guard.position for guard in conditions)]
    used = list(frozenset(also).union(*(position.variables for position in positions)))
    shape = [var.extent for var in used]
    if math.prod(shape) > _MOST_LISTED:
        return None
    grid = dict(zip(used, np.ix_(*map(np.arange, shape)), strict=True))

    def holds(guards: Iterable[Guard]) -> NDArray[np.bool_]:
        result = np.ones(shape, bool)
        for position, limit in guards:
            value = position.evaluate(grid)
            result &= (value >= 0) & (value < limit)
        return result

    made = holds(access.guards)
    for group in access.unless:
        made &= ~holds(group)
    return [np.broadcast_to(index.evaluate(grid), shape)[made] for index in indices]


def _element(buffer: Buffer, key: int) -> str:
    at = np.unravel_index(key % math.prod(buffer.shape), buffer.shape)
    return f"{buffer.name}[{', '.join(map(str, at))}]"
