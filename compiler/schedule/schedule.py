"""The public face of scheduling: name things, take steps, and keep a record of them."""

from __future__ import annotations

import inspect
import operator
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.checks import checked
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel, storage
from tilewright.compiler.loops.stmt import Block, For, LoopKind, blocks, statements
from tilewright.compiler.schedule import sampling
from tilewright.compiler.schedule.steps import (
    caches,
    consumers,
    intrinsics,
    loops,
    padding,
    placement,
    reductions,
    staging,
)
from tilewright.compiler.schedule.trace import Step, Trace
from tilewright.compiler.schedule.tree import ScheduleError, loops_around, own_loops, replace_buffer
from tilewright.compiler.tensorize.registry import INTRINSICS

LoopRef: TypeAlias = Var | str
BlockRef: TypeAlias = Buffer | str
BufferRef: TypeAlias = Buffer | str


PRIMITIVES: dict[str, Callable[..., Any]] = {}
"""The methods that a trace may name. Each records its arguments in the order that it takes them."""

_Option = TypeVar("_Option")
_Method = TypeVar("_Method", bound=Callable[..., Any])


def primitive(method: _Method) -> _Method:
    PRIMITIVES[method.__name__] = method
    return method


class Schedule:
    """Holds the latest version of a kernel. Each step makes a new kernel or, if it would change
    the result, raises and leaves the old one. `sampler` answers the steps that sample."""

    def __init__(self, kernel: Kernel, sampler: sampling.Sampler | None = None) -> None:
        if not isinstance(kernel, Kernel):
            raise ScheduleError(
                f"a schedule takes a kernel, not a {type(kernel).__name__}; make one with "
                "kernel(inputs, outputs)"
            )
        self.original = self.kernel = kernel
        self.trace = Trace()
        self._sampler = sampler

    def __str__(self) -> str:
        return str(self.kernel)

    def copy(self) -> Schedule:
        twin = Schedule(self.original, self._sampler)
        twin.kernel, twin.trace = self.kernel, self.trace
        return twin

    @checked
    def replay(self, trace: Trace, intrinsics: Iterable[Intrinsic] = ()) -> Schedule:
        """Take all the steps of a trace or none, and return this schedule. A stored trace has
        its intrinsics by name, so they must be given here or be registered."""
        known = {n: i for n, i in INTRINSICS.entries.items() if isinstance(i, Intrinsic)}
        known |= {**trace.intrinsics, **{intrinsic.name: intrinsic for intrinsic in intrinsics}}
        twin = self.copy()
        for number, step in enumerate(trace, start=1):
            try:
                twin._take(step, known)
            except TilewrightError as error:
                raise ScheduleError(f"step {number} of the trace, {step}: {error}") from None
        self.kernel, self.trace = twin.kernel, twin.trace
        return self

    def block(self, ref: BlockRef) -> Block:
        """A block by its name, or by the tensor that it computes."""
        found, name = blocks(self.kernel.body), _name_of(ref)
        if isinstance(ref, Buffer):
            # After cache_write a copy stores the tensor, and the block that is meant is not that.
            writers = (b for b in (*blocks(self.original.body), *found) if b.buffer is ref)
            name = next((writer.name for writer in writers), name)
        for block in found:
            if block.name == name:
                return block
        hint = did_you_mean(name, (block.name for block in found))
        raise ScheduleError(f"'{self.kernel.name}' has no block '{name}'.{hint}")

    def blocks(self) -> list[str]:
        """The names of the blocks, in the order that they run."""
        return [block.name for block in blocks(self.kernel.body)]

    def loops(self, block: BlockRef) -> list[Var]:
        """The loops around a block, outermost first."""
        return [loop.var for loop in loops_around(self.kernel, self.block(block))]

    def own_loops(self, block: BlockRef) -> list[Var]:
        """The innermost of those, which hold no other block."""
        return [loop.var for loop in own_loops(self.kernel, self.block(block))]

    def operands(
        self, loop: LoopRef, intrinsic: Intrinsic, axes: Mapping[str, LoopRef] | None = None
    ) -> dict[str, Buffer]:
        """The buffer that would stand for each tensor of an intrinsic, whatever its scope."""
        return intrinsics.operands(self.kernel, self._loop(loop), intrinsic, self._axes(axes))

    @primitive
    def split(self, loop: LoopRef, factor: int, pad: bool = False) -> tuple[Var, Var]:
        """An outer loop and an inner one of `factor` iterations, which need not divide it. The
        last tile is then cut short or, with `pad`, filled out as the step of that name does."""
        var, factor = self._loop(loop), _count(factor, "factor")
        kernel, longer = padding.pad_loop(self.kernel, var, factor) if pad else (self.kernel, var)
        kernel, outer, inner = loops.split(kernel, longer, factor)
        self._advance(kernel, "split", var.name, factor, *[True] * bool(pad))
        return outer, inner

    @primitive
    def pad(self, loop: LoopRef, multiple: int) -> Var:
        """Round a loop's extent up, by working on padded copies of the tensors that it runs over.
        Returns the longer loop, which has the same name."""
        var, multiple = self._loop(loop), _count(multiple, "multiple")
        kernel, longer = padding.pad_loop(self.kernel, var, multiple)
        self._advance(kernel, "pad", var.name, multiple)
        return longer

    @primitive
    def fuse(self, outer: LoopRef, *inner: LoopRef) -> Var:
        """One loop in place of several that nest directly."""
        given = [self._loop(loop) for loop in (outer, *inner)]
        kernel, fused = self.kernel, given[0]
        for var in given[1:]:
            kernel, fused = loops.fuse(kernel, fused, var)
        self._advance(kernel, "fuse", *(var.name for var in given))
        return fused

    @primitive
    def reorder(self, *order: LoopRef) -> None:
        given = [self._loop(loop) for loop in order]
        self._advance(loops.reorder(self.kernel, given), "reorder", *(var.name for var in given))

    @primitive
    def unroll(self, loop: LoopRef) -> None:
        self._set_kind("unroll", loop, LoopKind.UNROLLED)

    @primitive
    def vectorize(self, loop: LoopRef) -> None:
        self._set_kind("vectorize", loop, LoopKind.VECTORIZED)

    @primitive
    def parallel(self, loop: LoopRef) -> None:
        self._set_kind("parallel", loop, LoopKind.PARALLEL)

    @primitive
    def bind(self, loop: LoopRef, axis: str) -> None:
        """Run a loop on a GPU's blocks or threads: "block.x" to "block.z", or "thread.x" on."""
        var, axes = self._loop(loop), [str(kind) for kind in LoopKind if "." in kind]
        if axis not in axes:
            raise ScheduleError(f"cannot bind loop '{var}' to '{axis}'; use {', '.join(axes)}")
        self._advance(loops.set_kind(self.kernel, var, LoopKind(axis)), "bind", var.name, axis)

    @primitive
    def compute_at(self, block: BlockRef, loop: LoopRef, slots: int = 1) -> None:
        """Move a producer into a consumer's loop, where it computes only what is read there."""
        found, var, slots = self.block(block), self._loop(loop), _count(slots, "slots")
        kernel = placement.compute_at(self.kernel, found, var, slots)
        self._advance(kernel, "compute_at", found.name, var.name, slots)

    @primitive
    def reverse_compute_at(self, block: BlockRef, loop: LoopRef) -> None:
        """Move a consumer into its producer's loop, where it takes what each iteration finishes."""
        found, var = self.block(block), self._loop(loop)
        kernel = consumers.reverse_compute_at(self.kernel, found, var)
        self._advance(kernel, "reverse_compute_at", found.name, var.name)

    @primitive
    def decompose_reduction(self, block: BlockRef, loop: LoopRef) -> str:
        """Reset a reduction's results in a new block ahead of a loop, and leave the block to
        update them in place. Returns the name of the new block."""
        found, var = self.block(block), self._loop(loop)
        kernel, reset = reductions.decompose_reduction(self.kernel, found, var)
        self._advance(kernel, "decompose_reduction", found.name, var.name)
        return reset

    @primitive
    def compute_inline(self, block: BlockRef) -> None:
        found = self.block(block)
        self._advance(placement.compute_inline(self.kernel, found), "compute_inline", found.name)

    @primitive
    def cache_read(
        self,
        block: BlockRef,
        buffer: BufferRef,
        scope: str,
        at: LoopRef | None = None,
        slots: int = 1,
    ) -> str:
        """Make a block read a copy of a buffer in another scope, refilled in each iteration of
        `at`. Two slots are double buffering. Returns the name of the block that copies."""
        found, var = self.block(block), None if at is None else self._loop(at)
        source = _named(buffer, found.inputs, f"'{found.name}' does not read")
        scope, slots, name = _scope(scope), _count(slots, "slots"), _label(source, found.inputs)
        kernel, copy = caches.cache_read(self.kernel, found, source, scope, var, slots)
        self._advance(kernel, "cache_read", found.name, name, scope, var and var.name, slots)
        return copy

    @primitive
    def cache_write(
        self, block: BlockRef, scope: str, at: LoopRef | None = None, slots: int = 1
    ) -> str:
        """Make a block write to another scope, copied out after each iteration of `at`.
        Returns the name of the block that copies."""
        found, var = self.block(block), None if at is None else self._loop(at)
        scope, slots = _scope(scope), _count(slots, "slots")
        kernel, copy = caches.cache_write(self.kernel, found, scope, var, slots)
        self._advance(kernel, "cache_write", found.name, scope, var and var.name, slots)
        return copy

    @primitive
    def cache_operand(
        self,
        block: BlockRef,
        buffer: BufferRef,
        dtype: str | None = None,
        order: Sequence[int] | None = None,
    ) -> str:
        """Compute beforehand all that a block does to one element of a buffer alone, such as
        padding it and subtracting a zero point. The copy may have a narrower integer `dtype` and
        its dimensions in another `order`. Returns the name of the block that fills it."""
        found = self.block(block)
        source = _named(buffer, found.inputs, f"'{found.name}' does not read")
        kernel, fill = staging.cache_operand(self.kernel, found, source, dtype, order)
        name, order = _label(source, found.inputs), order and [*map(int, order)]
        self._advance(kernel, "cache_operand", found.name, name, dtype, order)
        return fill

    @primitive
    def split_epilogue(self, block: BlockRef, at: LoopRef | None = None) -> str:
        """Leave a block its bare reduction, and apply the rest in a new block after each iteration
        of `at`. Returns the name of the new block."""
        found, var = self.block(block), None if at is None else self._loop(at)
        kernel, epilogue = staging.split_epilogue(self.kernel, found, var)
        self._advance(kernel, "split_epilogue", found.name, var and var.name)
        return epilogue

    @primitive
    def reverse_compute_inline(self, block: BlockRef, into: BufferRef) -> None:
        """Make an elementwise block the epilogue of the one that computes `into`, which keeps its
        name and its loops."""
        found = self.block(block)
        source = _named(into, found.inputs, f"'{found.name}' does not read")
        kernel = staging.reverse_compute_inline(self.kernel, found, source)
        self._advance(kernel, "reverse_compute_inline", found.name, _label(source, found.inputs))

    @primitive
    def set_scope(self, buffer: BufferRef, scope: str) -> None:
        """Keep a buffer itself in another scope. For an input or output, the caller must."""
        among, scope = tuple(storage(self.kernel)), _scope(scope)
        old = _named(buffer, among, f"'{self.kernel.name}' has no buffer")
        kernel = replace_buffer(self.kernel, old, replace(old, scope=scope))
        self._advance(kernel, "set_scope", _label(old, among), scope)

    @primitive
    def pack(
        self, loop: LoopRef, intrinsic: Intrinsic, axes: Mapping[str, LoopRef] | None = None
    ) -> dict[str, str]:
        """Rearrange the operands that an intrinsic wants packed, for tensorizing `loop` later.
        Returns the new buffers' names, by the names that the intrinsic gives those operands."""
        var, paired = self._loop(loop), self._axes(axes)
        kernel, buffers = intrinsics.pack(self.kernel, var, intrinsic, paired)
        self._advance(kernel, "pack", var.name, intrinsic, _axis_names(paired))
        return buffers

    @primitive
    def tensorize(
        self, loop: LoopRef, intrinsic: Intrinsic, axes: Mapping[str, LoopRef] | None = None
    ) -> None:
        """Replace a loop, and the nest inside it, by a call of an intrinsic. `axes` says which
        loop stands for which of its axes; without it, any pairing that matches is taken."""
        var, paired = self._loop(loop), self._axes(axes)
        self.kernel = intrinsics.tensorize(self.kernel, var, intrinsic, paired)
        self.trace = self.trace.then("tensorize", var.name, intrinsic, _axis_names(paired))

    @primitive
    def sample_tile_size(
        self, loop: LoopRef, most: int | None = None, pick: int | None = None
    ) -> int:
        """A factor to split a loop by: a divisor or a power of two, up to `most`. In each step
        that samples, `pick` says which option to take, and is what a trace records."""
        var = self._loop(loop)
        most = var.extent if most is None else _count(most, "most")
        sizes = sampling.tile_sizes(var.extent, most)
        return self._sample(sizes, pick, "sample_tile_size", var.name, most)

    @primitive
    def sample_choice(self, options: Sequence[_Option], pick: int | None = None) -> _Option:
        """One of some options, such as numbers, names, loops or intrinsics."""
        if not isinstance(options, Sequence) or not options:
            raise ScheduleError(f"sample_choice takes a list of options, not {options!r}")
        names = [
            getattr(o, "name", None) or getattr(o, "__name__", None) or str(o) for o in options
        ]
        return self._sample(options, pick, "sample_choice", names)

    @primitive
    def sample_compute_location(self, block: BlockRef, pick: int | None = None) -> Var | None:
        """A loop that `compute_at` can move a block to, or None to leave it where it is."""
        found = self.block(block)
        places = sampling.compute_locations(self.kernel, found)
        return self._sample(places, pick, "sample_compute_location", found.name)

    def _sample(
        self, options: Sequence[_Option], pick: int | None, primitive: str, *arguments: Any
    ) -> _Option:
        if pick is None:
            self._sampler = self._sampler or sampling.Sampler(random.Random())
            pick = self._sampler.pick(str(Step(primitive, arguments)), len(options))
        if pick not in range(len(options)):
            raise ScheduleError(f"pick must be from 0 to {len(options) - 1}, not {pick!r}")
        self.trace = self.trace.then(primitive, *arguments, int(pick))
        return options[int(pick)]

    def _take(self, step: Step, known: Mapping[str, Intrinsic]) -> None:
        if step.primitive not in PRIMITIVES:
            raise ScheduleError(f"there is no such step.{did_you_mean(step.primitive, PRIMITIVES)}")
        method = PRIMITIVES[step.primitive]
        try:
            bound = inspect.signature(method).bind(self, *step.arguments)
        except TypeError as error:
            raise ScheduleError(str(error)) from None
        if "intrinsic" in bound.arguments:
            if (name := str(bound.arguments["intrinsic"])) not in known:
                raise ScheduleError(f"the intrinsic '{name}' is not registered; pass it to replay")
            bound.arguments["intrinsic"] = known[name]
        method(*bound.args)

    def _set_kind(self, primitive: str, loop: LoopRef, kind: LoopKind) -> None:
        var = self._loop(loop)
        self._advance(loops.set_kind(self.kernel, var, kind), primitive, var.name)

    def _advance(self, kernel: Kernel, primitive: str, *arguments: Any) -> None:
        self.kernel = intrinsics.rematch(kernel)
        self.trace = self.trace.then(primitive, *arguments)

    def _loop(self, ref: LoopRef) -> Var:
        present = []
        for stmt, _ in statements(self.kernel.body):
            if isinstance(stmt, For):
                if stmt.var is ref or stmt.var.name == ref:
                    return stmt.var
                present.append(stmt.var.name)
        listed = ", ".join(present)
        raise ScheduleError(
            f"'{self.kernel.name}' has no loop '{ref}'; a loop that was split or fused is gone. "
            f"Its loops are {listed}."
        )

    def _axes(self, axes: Mapping[str, LoopRef] | None) -> dict[str, Var] | None:
        if not isinstance(axes, Mapping | None):
            raise ScheduleError("axes must map the names of the intrinsic's axes to loops")
        return None if axes is None else {axis: self._loop(loop) for axis, loop in axes.items()}


def _axis_names(axes: Mapping[str, Var] | None) -> dict[str, str] | None:
    return None if axes is None else {axis: var.name for axis, var in axes.items()}


def _count(value: int, what: str) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ScheduleError(f"{what} must be a positive integer, not {value!r}")
    return operator.index(value)


def _scope(scope: str) -> str:
    if not isinstance(scope, str):
        raise ScheduleError(f"a scope is a name such as 'local' or 'activation', not {scope!r}")
    return scope


def _name_of(ref: Buffer | str) -> str:
    return ref.name if isinstance(ref, Buffer) else str(ref)


def _label(buffer: Buffer, among: tuple[Buffer, ...]) -> str:
    """What a trace calls a buffer: its name and, if others share that, which of them it is."""
    alike = [other for other in among if other.name == buffer.name]
    return f"{buffer.name}#{alike.index(buffer)}" if alike[1:] else buffer.name


def _named(ref: BufferRef, among: tuple[Buffer, ...], refusal: str) -> Buffer:
    if isinstance(ref, Buffer) and ref in among:
        return ref
    name = _name_of(ref)
    found = [buffer for buffer in among if buffer.name == name]
    found = found or [buffer for buffer in among if _label(buffer, among) == name]
    if len(found) > 1:
        raise ScheduleError(f"several buffers are called '{name}'; pass the tensor itself")
    if not found:
        raise ScheduleError(f"{refusal} '{name}'.{did_you_mean(name, (b.name for b in among))}")
    return found[0]
