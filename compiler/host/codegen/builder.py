"""Writing LLVM IR as text, with values that carry the loop IR's dtypes and a number of lanes.

Scalars and Python numbers broadcast against vectors, so arithmetic is written once for both. The
text is also the key of the object cache and is made on every run, hence no tree of objects.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

POINTER = "pointer"
INDEX = "int64"

_TYPES = {
    "bool": "i1",
    "int8": "i8",
    "uint8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float32": "float",
    "float64": "double",
    POINTER: "ptr",
}


def type_text(dtype: str, lanes: int = 1) -> str:
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


def bit_width(dtype: str) -> int:
    return 1 if dtype == "bool" else 8 * np.dtype(dtype).itemsize


@dataclass(frozen=True, eq=False)
class Value:
    function: Function
    text: str
    dtype: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    @property
    def is_constant(self) -> bool:
        return not self.text.startswith("%")

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def by_kind(self, signed: str, unsigned: str, floating: str = "") -> str:
        return {"i": signed, "f": floating}.get(self.dtype[0], unsigned)

    def broadcast(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        if self.is_constant:
            return Value(self.function, f"splat ({self})", self.dtype, lanes)
        vector = type_text(self.dtype, lanes)
        first = self.function.assign(
            f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes
        )
        spread = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.function.assign(spread, self.dtype, lanes)

    def alike(self, *others: Operand) -> list[Value]:
        """This and the others, with as many lanes as the widest."""
        constant = self.function.constant
        values = [self, *(o if isinstance(o, Value) else constant(o, self.dtype) for o in others)]
        lanes = max(value.lanes for value in values)
        return [value.broadcast(lanes) for value in values]

    def binary(self, opcode: str, other: Operand, dtype: str | None = None) -> Value:
        left, right = self.alike(other)
        text = f"{opcode} {left}, {right.text}"
        return self.function.assign(text, dtype or self.dtype, left.lanes)

    def convert(self, opcode: str, dtype: str) -> Value:
        text = f"{opcode} {self} to {type_text(dtype, self.lanes)}"
        return self.function.assign(text, dtype, self.lanes)

    def intrinsic(self, name: str, *others: Operand, flags: str = "") -> Value:
        """An LLVM intrinsic whose operands and result have one type."""
        operands = self.alike(*others)
        arguments = ", ".join(map(str, operands)) + flags
        text = f"call {operands[0].type} @llvm.{name}({arguments})"
        return self.function.assign(text, self.dtype, operands[0].lanes)

    def select(self, then: Value, otherwise: Operand) -> Value:
        first, second, condition = then.alike(otherwise, self)
        text = f"select {condition}, {first}, {second}"
        return self.function.assign(text, then.dtype, first.lanes)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """Lanes of this vector followed by the other, which is as wide, by position."""
        order = ", ".join(f"i32 {pick}" for pick in picks)
        text = f"shufflevector {self}, {other}, <{len(picks)} x i32> <{order}>"
        return self.function.assign(text, self.dtype, len(picks))

    def reinterpret(self, dtype: str) -> Value:
        """The same bits, as lanes of another type."""
        lanes = self.lanes * bit_width(self.dtype) // bit_width(dtype)
        return self.function.assign(f"bitcast {self} to {type_text(dtype, lanes)}", dtype, lanes)

    def like(self, number: float) -> Value:
        return self.function.constant(number, self.dtype)

    def equals(self, other: Operand) -> Value:
        return self.binary(self.by_kind("icmp eq", "icmp eq", "fcmp oeq"), other, "bool")

    def differs(self, other: Operand) -> Value:
        return self.binary(self.by_kind("icmp ne", "icmp ne", "fcmp une"), other, "bool")

    def any_lane(self) -> Value:
        if self.lanes == 1:
            return self
        return self.function.assign(f"call i1 @llvm.vector.reduce.or({self})", "bool")

    def within(self, limit: int) -> Value:
        """`0 <= self < limit`, for integers."""
        return self.binary("icmp ult", limit, "bool")

    def __add__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("add", "add", "fadd"), other)

    def __sub__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("sub", "sub", "fsub"), other)

    def __mul__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("mul", "mul", "fmul"), other)

    def __truediv__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("sdiv", "udiv", "fdiv"), other)

    def __lshift__(self, other: Operand) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("ashr", "lshr"), other)

    def __and__(self, other: Operand) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.binary("xor", other)

    def __lt__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("icmp slt", "icmp ult", "fcmp olt"), other, "bool")

    def __le__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("icmp sle", "icmp ule", "fcmp ole"), other, "bool")

    def __gt__(self, other: Operand) -> Value:
        return self.binary(self.by_kind("icmp sgt", "icmp ugt", "fcmp ogt"), other, "bool")


Operand: TypeAlias = Value | int | float


@dataclass(frozen=True)
class Variable:
    """A place on the stack for values of one type, which LLVM turns into registers."""

    address: Value
    first: Value

    def get(self) -> Value:
        load = f"load {self.first.type}, {self.address}"
        return self.address.function.assign(load, self.first.dtype, self.first.lanes)

    def set(self, value: Value | int) -> None:
        stored = value if isinstance(value, Value) else self.first.like(value)
        self.address.function.emit(f"store {stored}, {self.address}")


@dataclass
class Imports:
    """What code uses and does not define."""

    declarations: dict[str, str] = field(default_factory=dict)
    sources: dict[str, None] = field(default_factory=dict)
    """LLVM modules to link with."""
    libraries: dict[str, str] = field(default_factory=dict)
    """The shared library that each external symbol comes from."""
    generated: dict[object, str] = field(default_factory=dict)
    """The symbols of the functions that intrinsics have written, by what they were written for."""


class Function:
    """The body of one function. `imports` is shared with the rest of its module."""

    def __init__(self, imports: Imports) -> None:
        self.imports = imports
        self._numbers = itertools.count()
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._label = "entry"

    def text(self, header: str) -> str:
        return "\n".join([f"{header} {{", "entry:", *self._stack, *self._lines, "}", ""])

    def emit(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def fresh(self, dtype: str, lanes: int = 1) -> Value:
        return Value(self, f"%v{next(self._numbers)}", dtype, lanes)

    def assign(self, instruction: str, dtype: str, lanes: int = 1) -> Value:
        result = self.fresh(dtype, lanes)
        self.emit(f"{result.text} = {instruction}")
        return result

    def constant(self, number: float, dtype: str) -> Value:
        if not dtype.startswith("float"):
            return Value(self, str(int(number)), dtype)
        with np.errstate(over="ignore"):
            rounded = float(np.array(number).astype(dtype))
        return Value(self, "0x" + struct.pack(">d", rounded).hex(), dtype)

    def stack_array(self, dtype: str, count: int, alignment_bytes: int) -> Value:
        result = self.fresh(POINTER)
        array = f"[{count} x {type_text(dtype)}]"
        self._stack.append(f"  {result.text} = alloca {array}, align {alignment_bytes}")
        return result

    def variable(self, first: Value | int) -> Variable:
        """One that is given this value here. A number is an index."""
        first = first if isinstance(first, Value) else self.constant(first, INDEX)
        variable = Variable(self.fresh(POINTER), first)
        self._stack.append(f"  {variable.address.text} = alloca {first.type}")
        variable.set(first)
        return variable

    def lane_numbers(self, lanes: int, dtype: str) -> Value:
        numbers = ", ".join(f"{type_text(dtype)} {lane}" for lane in range(lanes))
        return Value(self, f"<{numbers}>" if lanes > 1 else "0", dtype, lanes)

    def offset(self, pointer: Value, dtype: str, elements: Value | int) -> Value:
        step = elements if isinstance(elements, Value) else self.constant(elements, INDEX)
        text = f"getelementptr {type_text(dtype)}, {pointer}, {step}"
        return self.assign(text, POINTER, step.lanes)

    def load(self, pointer: Value, dtype: str, lanes: int = 1) -> Value:
        text = f"load {type_text(dtype, lanes)}, {pointer}, align {bit_width(dtype) // 8}"
        return self.assign(text, dtype, lanes)

    def store(self, pointer: Value, value: Value) -> None:
        self.emit(f"store {value}, {pointer}, align {bit_width(value.dtype) // 8}")

    def call(self, name: str, arguments: Sequence[Value], dtype: str | None = None) -> Value:
        """Call a function that the module does not define."""
        returned = type_text(dtype) if dtype else "void"
        parameters = ", ".join(argument.type for argument in arguments)
        self.imports.declarations[name] = f'declare {returned} @"{name}"({parameters})'
        text = f'call {returned} @"{name}"({", ".join(map(str, arguments))})'
        if dtype:
            return self.assign(text, dtype)
        self.emit(text)
        return self.constant(0, "bool")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int) -> Iterator[Value]:
        """At least one iteration."""
        first, end = (n.text if isinstance(n, Value) else str(n) for n in (start, stop))
        body, latch, done = self._labels(3)
        counter, following, before = self.fresh(INDEX), self.fresh(INDEX), self._label
        self._fall_into(body)
        self.emit(f"{counter.text} = phi i64 [{first}, %{before}], [{following.text}, %{latch}]")
        yield counter
        self._fall_into(latch)
        self.emit(f"{following.text} = add nuw nsw {counter}, 1")
        again = self.assign(f"icmp slt {following}, {end}", "bool")
        self.emit(f"br {again}, label %{body}, label %{done}")
        self._open(done)

    @contextmanager
    def repeating(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A `while` loop."""
        test, body, done = self._labels(3)
        self._fall_into(test)
        self.emit(f"br {condition()}, label %{body}, label %{done}")
        self._open(body)
        yield
        self.emit(f"br label %{test}")
        self._open(done)

    @contextmanager
    def counting(self, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """A loop over `range(0, stop, step)`, which may be empty."""
        counter = self.variable(0)
        with self.repeating(lambda: counter.get() < stop):
            yield counter.get()
            counter.set(counter.get() + step)

    def in_vectors(self, count: int, lanes: int, body: Callable[[Value, int], None]) -> None:
        """`body(first, lanes)` for whole vectors, then for a narrower one with what is left."""
        rest = count % lanes
        if count >= lanes:
            with self.counting(count - rest, step=lanes) as first:
                body(first, lanes)
        if rest:
            body(self.constant(count - rest, INDEX), rest)

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """None is a condition that always holds."""
        if condition is None:
            yield
            return
        then, done = self._labels(2)
        self.emit(f"br {condition}, label %{then}, label %{done}")
        self._open(then)
        yield
        self._fall_into(done)

    def return_if(self, condition: Value, result: Value) -> None:
        leave, stay = self._labels(2)
        self.emit(f"br {condition}, label %{leave}, label %{stay}")
        self._open(leave)
        self.emit(f"ret {result}")
        self._open(stay)

    def branch(
        self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        *starts, done = self._labels(3)
        self.emit(f"br {condition}, label %{starts[0]}, label %{starts[1]}")
        for start, side in zip(starts, (then, otherwise), strict=True):
            self._open(start)
            side()
            self.emit(f"br label %{done}")
        self._open(done)

    def choose(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """Evaluate one side only."""
        *starts, done = self._labels(3)
        self.emit(f"br {condition}, label %{starts[0]}, label %{starts[1]}")
        sides, ends = [], self._labels(2)
        for start, side, end in zip(starts, (then, otherwise), ends, strict=True):
            self._open(start)
            sides.append(side())
            self.emit(f"br label %{end}")
        lanes, incoming = max(side.lanes for side in sides), []
        for value, end in zip(sides, ends, strict=True):
            self._open(end)
            incoming.append(f"[{value.broadcast(lanes).text}, %{end}]")
            self.emit(f"br label %{done}")
        self._open(done)
        dtype = sides[0].dtype
        return self.assign(f"phi {type_text(dtype, lanes)} {', '.join(incoming)}", dtype, lanes)

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def _open(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._label = label

    def _fall_into(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self._open(label)
