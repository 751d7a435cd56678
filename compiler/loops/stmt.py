"""Statements.

    Stmt = For(var, Stmt*) | Allocate(buffer, window) | Block(buffer[indices] = value if guards)

Each element of a buffer gets one value, from one block, before anything reads it. That is what
lets schedules move loops around without a dependence analysis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import TypeAlias

from tilewright.compiler.loops.expr import Buffer, Call, Expr, Reduce, reads, substitute, walk
from tilewright.compiler.loops.index import Guard, Index, IndexLike, Var, flatten, needed
from tilewright.compiler.loops.intrinsic import IntrinsicCall


@dataclass(frozen=True, eq=False)
class Block:
    """`buffer[indices] = value`, wherever the guards hold.

    The value holds at most one `Reduce`, whose axes are enclosing loops and may lie anywhere among
    them. A guard that mentions a reduction axis drops terms; any other drops the whole element.
    What surrounds the `Reduce` is the epilogue, applied once after the last term.

    A reduction that `resumes` has no epilogue, and folds its terms into what an earlier block
    stored. Only `decompose_reduction` makes these.
    """

    name: str
    buffer: Buffer
    indices: tuple[Index, ...]
    value: Expr
    guards: tuple[Guard, ...] = ()
    resumes: bool = False

    @cached_property
    def reduction(self) -> Reduce | None:
        return next((node for node in walk(self.value) if isinstance(node, Reduce)), None)

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(read.buffer for read in reads(self.value)))

    def substitute(self, mapping: Mapping[Var, IndexLike]) -> Block:
        return replace(
            self,
            indices=tuple(index.substitute(mapping) for index in self.indices),
            value=substitute(self.value, mapping),
            guards=needed(guard.substitute(mapping) for guard in self.guards),
        )


class LoopKind(StrEnum):
    SERIAL = "serial"
    UNROLLED = "unrolled"
    VECTORIZED = "vectorized"
    PARALLEL = "parallel"
    # A GPU's blocks and threads. Anywhere else these run as plain loops.
    BLOCK_X, BLOCK_Y, BLOCK_Z = "block.x", "block.y", "block.z"
    THREAD_X, THREAD_Y, THREAD_Z = "thread.x", "thread.y", "thread.z"


@dataclass(frozen=True, eq=False)
class For:
    """A loop. With a `call`, it and the perfect nest inside it are one call of an intrinsic."""

    var: Var
    body: tuple[Stmt, ...]
    kind: LoopKind = LoopKind.SERIAL
    call: IntrinsicCall | None = None


@dataclass(frozen=True, eq=False)
class Allocate:
    """Storage for a window of a buffer, for the rest of the enclosing body.

    Accesses keep the buffer's own coordinates, so placing a buffer rewrites no index: element `i`
    is stored at `i - origin` of a dense array of `extents`. Successive iterations take turns among
    `slots` copies, so one can be filled while another is in use.
    """

    buffer: Buffer
    origin: tuple[Index, ...]
    extents: tuple[int, ...]
    slots: int = 1

    @classmethod
    def whole(cls, buffer: Buffer) -> Allocate:
        return cls(buffer, (Index(),) * len(buffer.shape), buffer.shape)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.extents) * self.buffer.item_bytes

    def position(self, indices: Iterable[Index]) -> Index:
        """Where an element is stored, in elements from the start of the window."""
        if self.buffer.strides is not None:  # An argument, whose window is the whole of it.
            return self.buffer.position(indices)
        position = flatten(indices, self.extents)
        moved = any(start.terms or start.constant for start in self.origin)
        return position - flatten(self.origin, self.extents) if moved else position


Stmt: TypeAlias = For | Allocate | Block


def is_dot_product(fold: Expr) -> bool:
    match fold:
        case Reduce("add", Call("multiply", (left, right))):
            return left is not right and bool(reads(left) and reads(right))
    return False


def nest(loops: Iterable[Var], block: Block) -> Stmt:
    """A perfect nest around a block, outermost loop first."""
    stmt: Stmt = block
    for var in reversed(list(loops)):
        stmt = For(var, (stmt,))
    return stmt


_Listing: TypeAlias = tuple[tuple[Stmt, tuple[For, ...]], ...]


def statements(body: Iterable[Stmt]) -> _Listing:
    """Every statement in program order, with the loops around it."""
    return _of_body(tuple(body))


# A step of a schedule searches a body several times, and leaves most of its nests as they are.
@lru_cache(maxsize=8)
def _of_body(body: tuple[Stmt, ...]) -> _Listing:
    return tuple(itertools.chain.from_iterable(map(_of_nest, body)))


@lru_cache(maxsize=64)
def _of_nest(top: Stmt) -> _Listing:
    found = []
    pending: list[tuple[Stmt, tuple[For, ...]]] = [(top, ())]
    while pending:
        stmt, outer = entry = pending.pop()
        found.append(entry)
        if isinstance(stmt, For):
            outer += (stmt,)
            for inner in stmt.body[::-1]:
                pending.append((inner, outer))
    return tuple(found)


def blocks(body: Iterable[Stmt]) -> list[Block]:
    return [stmt for stmt, _ in statements(body) if isinstance(stmt, Block)]


def perfect_nest(stmt: Stmt) -> tuple[list[For], Block | None]:
    """The loops that nest directly inside each other, and the block if it is all that they hold."""
    loops = []
    while isinstance(stmt, For):
        loops.append(stmt)
        if len(stmt.body) != 1:
            break
        stmt = stmt.body[0]
    return loops, stmt if isinstance(stmt, Block) else None


def transform(body: Iterable[Stmt], rule: Callable[[Stmt], Iterable[Stmt]]) -> tuple[Stmt, ...]:
    """Replace every statement by what the rule gives, innermost first. Empty loops vanish."""
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, For):
            inner = transform(stmt.body, rule)
            if not inner:
                continue
            if inner != stmt.body:
                stmt = For(stmt.var, inner, stmt.kind, stmt.call)
        result.extend(rule(stmt))
    return tuple(result)
