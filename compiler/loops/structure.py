"""A kernel as plain tuples, with loops and buffers numbered in order of appearance.

Kernels that differ only in their names have equal structures. Stored records are filed under a hash
of these tuples, so a change to them needs a fallback in `records/keys.py`.
"""

from collections.abc import Iterable
from typing import NamedTuple

from tilewright.compiler.loops.expr import (
    Buffer,
    Call,
    Cast,
    Const,
    Expr,
    Gather,
    Guarded,
    IndexValue,
    Load,
    Reduce,
    Scalar,
)
from tilewright.compiler.loops.index import Atom, Guard, Index, Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, For, Stmt

Form = tuple[object, ...]


class Structure(NamedTuple):
    form: Form
    """What the kernel computes, and in which loops."""
    names: tuple[str, ...]
    """Those of its loops, buffers and blocks, in order of appearance."""


def structure_of(kernel: Kernel, *, with_numbers: bool = True) -> Structure:
    """Constant tensors count by being constant, since they are packed beforehand, not by value.
    Without `with_numbers`, the same goes for the numbers in its expressions."""
    numbering = _Numbering(with_numbers)
    inputs = tuple(map(numbering.buffer, kernel.inputs))
    outputs = tuple(map(numbering.buffer, kernel.outputs))
    body = numbering.body(kernel.body)
    # Only its name says what an external function computes.
    external = kernel.name if kernel.external else kernel.algorithm
    form = (inputs, outputs, body, external, tuple(numbering.definitions))
    return Structure(form, tuple(numbering.names))


class _Numbering:
    """Defines each loop, buffer and subexpression once, and then refers to it by its number."""

    def __init__(self, with_numbers: bool) -> None:
        self._with_numbers = with_numbers
        self.definitions: list[Form] = []
        self.names: list[str] = []
        self._numbers: dict[Var | Buffer | Expr, int] = {}

    def body(self, body: Iterable[Stmt]) -> Form:
        return tuple(map(self._statement, body))

    def buffer(self, buffer: Buffer) -> int:
        if buffer not in self._numbers:
            shape, is_constant = tuple(map(int, buffer.shape)), buffer.data is not None
            facts = shape, buffer.dtype, buffer.scope, is_constant, *(buffer.strides or ())
            self._define(buffer, ("buffer", *facts))
            self.names.append(buffer.name)
        return self._numbers[buffer]

    def _loop(self, var: Var) -> int:
        if var not in self._numbers:
            self._define(var, ("loop", int(var.extent), var.reduces))
            self.names.append(var.name)
        return self._numbers[var]

    def _expression(self, expr: Expr) -> int:
        if expr not in self._numbers:
            self._define(expr, (*self._operation(expr), expr.dtype))
        return self._numbers[expr]

    def _define(self, item: Var | Buffer | Expr, definition: Form) -> None:
        self._numbers[item] = len(self.definitions)
        self.definitions.append(definition)

    def _statement(self, stmt: Stmt) -> Form:
        if isinstance(stmt, For):
            intrinsic = stmt.call.intrinsic.name if stmt.call else None
            return "for", self._loop(stmt.var), stmt.kind.value, intrinsic, self.body(stmt.body)
        if isinstance(stmt, Allocate):
            window = self._indices(stmt.origin), tuple(map(int, stmt.extents))
            return "allocate", self.buffer(stmt.buffer), window, stmt.slots
        self.names.append(stmt.name)
        element = self.buffer(stmt.buffer), self._indices(stmt.indices)
        guards = self._guards(stmt.guards)
        return "block", element, guards, self._expression(stmt.value), stmt.resumes

    def _operation(self, expr: Expr) -> Form:
        match expr:
            case Const():
                return "constant", expr.value if self._with_numbers else None
            case Scalar():
                return "scalar", expr.name
            case IndexValue():
                return "index", self._index(expr.index)
            case Load() | Gather():
                return "read", self.buffer(expr.buffer), self._indices(expr.indices)
            case Cast():
                return "cast", self._expression(expr.value)
            case Reduce():
                axes = tuple(map(self._loop, expr.axes))
                return "reduce", expr.reducer, axes, self._expression(expr.term)
            case Guarded():
                sides = self._expression(expr.value), self._expression(expr.otherwise)
                return "guarded", self._guards(expr.guards), sides
        assert isinstance(expr, Call)
        return "call", expr.function, tuple(map(self._expression, expr.arguments))

    def _guards(self, guards: Iterable[Guard]) -> Form:
        return tuple((self._index(position), int(limit)) for position, limit in guards)

    def _indices(self, indices: Iterable[Index | Expr]) -> Form:
        return tuple(
            self._expression(index) if isinstance(index, Expr) else self._index(index)
            for index in indices
        )

    def _index(self, index: Index) -> Form:
        # An index keeps its terms in the order that their loops were made, which means nothing.
        terms = sorted(((self._atom(atom), factor) for atom, factor in index.terms), key=repr)
        return tuple(terms), index.constant

    def _atom(self, atom: Atom) -> int | Form:
        if isinstance(atom, Var):
            return self._loop(atom)
        return "remainder" if atom.is_remainder else "quotient", self._index(atom.index), atom.base
