"""What is known at one point of a function, and how indices and memory accesses come out there."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.host.codegen.builder import INDEX, Function, Value, bit_width, type_text
from tilewright.compiler.host.codegen.functions import cast
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.index import (
    Atom,
    Digit,
    Guard,
    Index,
    IndexLike,
    Var,
    as_index,
    needed,
)
from tilewright.compiler.loops.stmt import Allocate


class Storage(NamedTuple):
    """A window in memory. One made inside a vector loop has a copy per lane, interleaved."""

    pointer: Value
    window: Allocate
    per_lane: bool = False


def stored_dtype(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def _without_quotient(guard: Guard) -> Guard:
    """`0 <= a + f // n < limit` is `0 <= n * a + f < n * limit`, which needs no division."""
    for atom, factor in guard.position.terms:
        if isinstance(atom, Digit) and not atom.is_remainder and factor == 1:
            return Guard((guard.position - atom) * atom.base + atom.index, guard.limit * atom.base)
    return guard


@dataclass(frozen=True)
class Scope:
    function: Function
    status: Value
    """Points to the number of the fault that occurred, or 0."""
    buffers: Mapping[Buffer, Storage]
    counters: Mapping[Var, Value] = field(default_factory=dict)
    rewritten: Mapping[Var, IndexLike] = field(default_factory=dict)
    """Unrolled and vectorized loops, in terms of constants, counters and the lane."""
    lane: Var | None = None
    mask: Value | None = None

    @property
    def lanes(self) -> int:
        return self.lane.extent if self.lane else 1

    def counting(self, var: Var, counter: Value) -> Scope:
        return replace(self, counters={**self.counters, var: counter})

    def rewriting(self, var: Var, index: IndexLike) -> Scope:
        return replace(self, rewritten={**self.rewritten, var: index})

    def masked(self, condition: Value | None) -> Scope:
        if condition is None:
            return self
        return replace(self, mask=condition if self.mask is None else self.mask & condition)

    def index(self, index: Index) -> Value:
        return self._sum(index.substitute(self.rewritten))

    def conditions(self, guards: Iterable[Guard]) -> tuple[Value | None, Value | None]:
        """The guards that are the same on every lane, to branch on, and the others, to mask by."""
        uniform: list[Value] = []
        varying: list[Value] = []
        for guard in needed(guard.substitute(self.rewritten) for guard in guards):
            position, limit = _without_quotient(guard)
            value = self._sum(position)
            if value.lanes > 1 and max(*map(abs, position.bounds), limit) < 1 << 31:
                value = cast(value, "int32")
            holds = value.within(limit)
            (uniform if holds.lanes == 1 else varying).append(holds)
        branch, mask = (reduce(operator.and_, c) if c else None for c in (uniform, varying))
        return branch, mask

    def storage(self, buffer: Buffer) -> Storage:
        if buffer not in self.buffers:
            raise TilewrightError(f"'{buffer.name}' is used where it is not allocated")
        return self.buffers[buffer]

    def locate(
        self, buffer: Buffer, indices: Iterable[Index], extra: Value | None = None
    ) -> tuple[Value, int]:
        """An element's address, and how many elements in a row the lanes take from there.
        Lanes that are neither equal nor neighbours get an address each."""
        pointer, window, per_lane = self.storage(buffer)
        position = window.position(indices).substitute(self.rewritten)
        if per_lane and self.lane:
            position = position * self.lanes + self.lane
            extra = None if extra is None else extra * self.lanes
        uniform, varying = position.partition([self.lane] if self.lane else [])
        dtype = stored_dtype(buffer.dtype)
        pointer = self.function.offset(pointer, dtype, self._sum(uniform))
        if extra is not None and extra.lanes == 1:
            pointer, extra = self.function.offset(pointer, dtype, extra), None
        if extra is None and varying in (Index(), as_index(self.lane or 0)):
            return pointer, self.lanes if varying.terms else 1
        offsets = self._sum(varying) if extra is None else self._sum(varying) + extra
        if window.size_bytes * self.lanes + max(map(abs, varying.bounds)) < 1 << 31:
            offsets = cast(offsets, "int32")
        return self.function.offset(pointer, dtype, offsets), self.lanes

    def load(self, buffer: Buffer, indices: Iterable[Index], extra: Value | None = None) -> Value:
        pointer, lanes = self.locate(buffer, indices, extra)
        dtype = stored_dtype(buffer.dtype)
        kind, align = type_text(dtype, lanes), bit_width(dtype) // 8

        def plain() -> Value:
            return self.function.load(pointer, dtype, lanes)

        if self.mask is None and pointer.lanes == 1:
            value = plain()
        elif lanes == 1:
            value = self.function.choose(
                self._active().any_lane(), plain, lambda: self.function.constant(0, dtype)
            )
        else:
            name = "load" if pointer.lanes == 1 else "gather"
            arguments = f"{pointer}, i32 {align}, {self._active()}, {kind} zeroinitializer"
            symbol = self._masked_intrinsic(name, dtype, pointer)
            value = self.function.assign(f"call {kind} {symbol}({arguments})", dtype, lanes)
        return cast(value, buffer.dtype)

    def store(self, buffer: Buffer, indices: Iterable[Index], value: Value) -> None:
        pointer, lanes = self.locate(buffer, indices)
        value = cast(value, stored_dtype(buffer.dtype))
        align = bit_width(value.dtype) // 8
        if self.mask is None and pointer.lanes == 1 and value.lanes <= lanes:
            self.function.store(pointer, value.broadcast(lanes))
            return
        if lanes == 1:
            pointer = pointer.broadcast(self.lanes)
        name = "store" if pointer.lanes == 1 else "scatter"
        arguments = f"{value.broadcast(self.lanes)}, {pointer}, i32 {align}, {self._active()}"
        symbol = self._masked_intrinsic(name, value.dtype, pointer)
        self.function.emit(f"call void {symbol}({arguments})")

    def _masked_intrinsic(self, name: str, dtype: str, pointer: Value) -> str:
        """These are declared in full, so that newer LLVMs can upgrade their alignment operand."""
        data, mask = type_text(dtype, self.lanes), type_text("bool", self.lanes)
        element = f"{'f' if dtype.startswith('float') else 'i'}{bit_width(dtype)}"
        address = "p0" if pointer.lanes == 1 else f"v{self.lanes}p0"
        symbol = f"@llvm.masked.{name}.v{self.lanes}{element}.{address}"
        self.function.imports.declarations[symbol] = (
            f"declare {data} {symbol}({pointer.type}, i32, {mask}, {data})"
            if name in ("load", "gather")
            else f"declare void {symbol}({data}, {pointer.type}, i32, {mask})"
        )
        return symbol

    def _active(self) -> Value:
        if self.mask is None:
            return self.function.constant(1, "bool").broadcast(self.lanes)
        return self.mask

    def _sum(self, index: Index) -> Value:
        terms = [
            self._atom(atom) if factor == 1 else self._atom(atom).binary("mul nsw", factor)
            for atom, factor in index.terms
        ]
        if index.constant or not terms:
            terms.append(self.function.constant(index.constant, INDEX))
        return reduce(lambda a, b: a.binary("add nsw", b), sorted(terms, key=lambda t: t.lanes))

    def _atom(self, atom: Atom) -> Value:
        if atom is self.lane:
            return self.function.lane_numbers(self.lanes, INDEX)
        if isinstance(atom, Var):
            if atom not in self.counters:
                raise TilewrightError(f"'{atom.name}' is used outside its loop")
            return self.counters[atom]
        # Whole multiples of the base make the dividend non-negative, so the division floors.
        low, high = atom.index.bounds
        lift = max(0, -(low // atom.base))
        dividend = self._sum(atom.index + lift * atom.base)
        if high + lift * atom.base < 1 << 31 and atom.base < 1 << 31:
            dividend = cast(dividend, "int32")
        digit = cast(dividend.binary("urem" if atom.is_remainder else "udiv", atom.base), INDEX)
        return digit - lift if lift and not atom.is_remainder else digit
