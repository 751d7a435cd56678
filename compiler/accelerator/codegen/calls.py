"""How an intrinsic becomes accelerator instructions, and what its emitter is told."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tilewright.accel.isa import Instruction
from tilewright.accel.timing import COMPUTE_LATENCY, Count
from tilewright.compiler.loops.intrinsic import BoundOperand, Implementation, Intrinsic
from tilewright.compiler.loops.stmt import For, Stmt, statements


class Bound(NamedTuple):
    """A load is real while `0 <= start + the steps along these axes < limit`, in bytes."""

    axes: frozenset[str]
    start: int
    limit: int | None  # None where nothing is padded


class Placed(NamedTuple):
    """One operand of one call. Everything is in bytes."""

    address: int
    """Of the element with every axis at 0, in the operand's scope; padding can put it outside."""
    strides: tuple[int, ...]
    """Per dimension of the description's tensor."""
    steps: Mapping[str, int]
    """Per axis; those of extent 1 may be missing."""
    bounds: tuple[Bound, ...]
    data: NDArray[Any] | None
    """For an immediate operand, the constant that `address` is an offset into."""

    def step(self, axis: str) -> int:
        return self.steps.get(axis, 0)

    def moved(self, axis: str, start: int, every: int) -> Placed:
        distance = start * self.step(axis)
        bounds = tuple(
            Bound(b.axes, b.start + distance, b.limit)
            if axis in b.axes and b.limit is not None
            else b
            for b in self.bounds
        )
        steps = {**self.steps, axis: self.step(axis) * every}
        return Placed(self.address + distance, self.strides, steps, bounds, self.data)


@dataclass(frozen=True)
class PlacedCall:
    """One call with every address known. Names are those of the intrinsic's description."""

    extents: Mapping[str, int]
    operands: Mapping[str, Placed]
    scalars: Mapping[str, Any]
    first: bool = True
    """Whether it starts its sums. If not, it resumes the partial sums at `accumulator`."""
    last: bool = True
    """Whether it finishes them and applies the epilogue. If not, it leaves partial sums."""
    accumulator: int = 0
    accumulator_rows: int = 0
    """The rows from `accumulator` on that it may use. A call that is part of a longer sum has one
    for each block of results; any other has whatever is free, as scratch."""
    scratch: range = range(0)
    """Accumulator rows that hold nothing, whether or not the call is part of a longer sum."""

    def narrowed(self, axis: str, start: int, stop: int, every: int = 1) -> PlacedCall:
        """The part of the call that covers a range of one axis."""
        operands = self.operands
        if start or every > 1:
            operands = {name: placed.moved(axis, start, every) for name, placed in operands.items()}
        extents = {**self.extents, axis: len(range(start, stop, every))}
        return replace(self, extents=extents, operands=operands)


Extents = Mapping[str, Count]


@dataclass(frozen=True)
class Instructions(Implementation):
    """An intrinsic that runs on the accelerator.

    `cycles` and `fits` rank and filter tilings. They get the extents of many candidates at once,
    as NumPy arrays. An intrinsic that only copies needs neither. `latency_cycles` is what a call
    takes on top of `cycles`, whatever its size.

    One that `only_saves_launches` is not much faster than the host, so the partitioner leaves its
    work there when the host is at work beside it anyway.

    Without `splits_sums`, each call gets all the terms of a reduction.
    """

    emit: Callable[[PlacedCall], Iterable[Instruction]]
    cycles: Callable[[Extents, Mapping[str, BoundOperand]], Count] | None = None
    fits: Callable[[Extents], Any] | None = None
    _: KW_ONLY
    latency_cycles: int = COMPUTE_LATENCY
    only_saves_launches: bool = False
    splits_sums: bool = True


class GroupInstructions(Instructions):
    """They are tried only on a block that has a loop over groups of channels."""


@dataclass(frozen=True, kw_only=True)
class LargeWindowInstructions(Instructions):
    """Where another intrinsic fits a block, they are tried only if its window is large."""

    is_large: Callable[[list[int]], bool]
    """Given the extents of the block's reduction loops. It is false only where no tile `fits`."""


def is_for_accelerator(intrinsic: Intrinsic) -> bool:
    return isinstance(intrinsic.implementation, Instructions)


def accelerator_calls(body: Iterable[Stmt]) -> list[Intrinsic]:
    calls = (stmt.call for stmt, _ in statements(body) if isinstance(stmt, For) and stmt.call)
    return [call.intrinsic for call in calls if is_for_accelerator(call.intrinsic)]
