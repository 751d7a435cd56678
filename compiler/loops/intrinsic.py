"""An intrinsic is data: what it computes, where its operands live, and how to emit it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.checks import check_arguments
from tilewright.compiler.loops.expr import (
    GLOBAL,
    Buffer,
    Call,
    Expr,
    ExprLike,
    Gather,
    Guarded,
    Load,
    Reduce,
    Scalar,
    Tensor,
    as_expr,
    call,
    reads,
    variables,
    walk,
    with_children,
)
from tilewright.compiler.loops.index import Guard, Index, Var, linear
from tilewright.compiler.loops.printer import expr_text

IMMEDIATE = "immediate"
"""The scope of an operand that the implementation reads at compile time. It must be constant."""


@dataclass(frozen=True)
class Operand:
    """What an intrinsic needs of one tensor of its description.

    `strides` are in elements, one per dimension; `None` is symbolic and takes whatever the loop
    nest has. By default the last stride is 1 and the others are symbolic.

    A `packed` operand is rearranged for the intrinsic (see `Schedule.pack`). Its symbolic strides
    are dense for the extents of one call, and the first is rounded up to the alignment.

    One that `may_repeat` also takes a last stride of 0, which gives every lane the same element.

    One that is `read_beside` the first that is listed is best kept in other banks than that one.
    """

    scope: str = GLOBAL
    strides: tuple[int | None, ...] | None = None
    alignment_bytes: int = 1
    packed: bool = False
    _: KW_ONLY
    may_repeat: bool = False
    read_beside: bool = False


@dataclass(frozen=True)
class Flexible:
    """An axis that takes any extent up to the one in the description."""

    block: int = 1
    """Iterations that run at once. Tiles that are multiples of it waste nothing."""
    tails: bool = True
    """Whether the last call along the axis may be shorter than the others."""


class Implementation:
    """How an intrinsic runs. Each back end defines the subclasses that it can generate."""


@dataclass(frozen=True, eq=False, repr=False)
class Intrinsic:
    """`description` is a tensor expression. Its axes, tensors and scalars are known by name."""

    name: str
    description: Tensor
    implementation: Implementation
    operands: Mapping[str, Operand] = field(default_factory=dict)
    flexible: Mapping[str, Flexible] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_arguments(Intrinsic, **vars(self))
        if self.description.body is None:
            raise TilewrightError(f"{self.name}: the description must be made by `compute`")
        for kind, known, given in (
            ("tensor", [tensor.name for tensor in self.tensors], self.operands),
            ("axis", [axis.name for axis in self.axes], self.flexible),
        ):
            if len(set(known)) != len(known):
                raise TilewrightError(f"{self.name}: each {kind} needs a name of its own: {known}")
            for name in given.keys() - set(known):
                raise TilewrightError(
                    f"{self.name}: its description has no {kind} '{name}'."
                    + did_you_mean(name, known)
                )
        for tensor in self.tensors:
            if len(self.strides(tensor)) != len(tensor.shape):
                raise TilewrightError(f"{self.name}: '{tensor.name}' needs a stride per dimension")

    def __repr__(self) -> str:
        """What a loop nest has to look like to match."""
        lines = [f"intrinsic {self.name}:"]
        for tensor in self.tensors:
            operand = self.operand(tensor)
            packed = ", packed" if operand.packed else ""
            lines.append(f"  {tensor.name}: {tensor.dtype} @{operand.scope}{packed}")
        loops = (
            f"{axis} < {'up to ' if axis.name in self.flexible else ''}{axis.extent}"
            for axis in self.axes
        )
        result = f"{self.description.name}[{', '.join(map(str, self.description.axes))}]"
        value = expr_text(_with_options_shown(self.body))
        return "\n".join([*lines, f"  for {', '.join(loops)}:", f"    {result} = {value}"])

    @property
    def body(self) -> Expr:
        assert self.description.body is not None
        return self.description.body

    @cached_property
    def reduction(self) -> Reduce | None:
        return next((node for node in walk(self.body) if isinstance(node, Reduce)), None)

    @cached_property
    def axes(self) -> tuple[Var, ...]:
        """The output's axes, then the reduction's."""
        return (*self.description.axes, *(self.reduction.axes if self.reduction else ()))

    @cached_property
    def functions(self) -> frozenset[str]:
        """All that a block which matches it may call."""
        found: set[str] = set()
        for node in walk(self.body):
            if isinstance(node, Call):
                found.update(node.functions if isinstance(node, Choice) else [node.function])
        return frozenset(found)

    @cached_property
    def needed_functions(self) -> frozenset[str]:
        """Those that it must call."""
        calls = (n for n in walk(self.body) if isinstance(n, Call) and not isinstance(n, Choice))
        return frozenset(node.function for node in calls if not optional_zero_point(node))

    @cached_property
    def needed_reads(self) -> frozenset[tuple[type[Expr], str]]:
        """The kinds and types of read that it must have. A number can stand for a packed one."""
        unpacked = (read for read in reads(self.body) if not self.operand(read.buffer).packed)
        return frozenset((type(read), read.dtype) for read in unpacked)

    @cached_property
    def has_gather(self) -> bool:
        return any(isinstance(read, Gather) for read in reads(self.body))

    @cached_property
    def tensors(self) -> tuple[Buffer, ...]:
        """The inputs in the order that the description reads them, then the output."""
        return (*dict.fromkeys(read.buffer for read in reads(self.body)), self.description)

    @cached_property
    def tensors_following(self) -> dict[Var, frozenset[str]]:
        """For each axis, the names of the tensors that it moves through."""
        loads = [read for read in reads(self.body) if isinstance(read, Load)]
        return {
            axis: frozenset(load.buffer.name for load in loads if axis in variables(load))
            | ({self.description.name} if not axis.reduces and axis.extent > 1 else set())
            for axis in self.axes
        }

    @cached_property
    def read_together(self) -> tuple[str, ...]:
        """The names of the first tensor that is not packed and of one that is read beside it."""
        beside = [name for name, operand in self.operands.items() if operand.read_beside]
        firsts = (name for name, operand in self.operands.items() if not operand.packed)
        return (next(firsts), beside[0]) if beside else ()

    def operand(self, tensor: Buffer) -> Operand:
        return self.operands.get(tensor.name, _ANY_OPERAND)

    def strides(self, tensor: Buffer) -> tuple[int | None, ...]:
        declared = self.operand(tensor).strides
        rank = len(tensor.shape)
        return (*[None] * (rank - 1), 1)[:rank] if declared is None else declared


_ANY_OPERAND = Operand()


class LiteralIntrinsic(Intrinsic):
    """It matches only an expression that is written as its description is, with no operands
    swapped. That takes one pass, where trying each order would double with each operation."""


@dataclass(frozen=True, eq=False)
class Choice(Call):
    """In a description: any of several functions. The implementation is told which by position."""

    name: str
    functions: tuple[str, ...]


def one_of(name: str, functions: Sequence[str], *arguments: ExprLike) -> Expr:
    first = call(functions[0], *arguments)
    assert isinstance(first, Call)
    return Choice(first.function, first.arguments, first.dtype, name, tuple(functions))


def optional_zero_point(node: Call) -> Scalar | None:
    """In a description, a scalar that is added or subtracted. A block may leave it out if zero."""
    last = node.arguments[-1]
    return last if node.function in ("add", "subtract") and isinstance(last, Scalar) else None


def may_be_padded(load: Expr, fill: ExprLike, along: Iterable[Iterable[Var]]) -> Expr:
    """In a description: a load that gives `fill` outside bounds that each call supplies.

    Each group of axes in `along` shares one bound, on the sum of their address steps.
    """
    groups = tuple(Guard(linear((axis, 1) for axis in group), 1) for group in along)
    return Guarded(groups, load, as_expr(fill, load.dtype), load.dtype)


def _with_options_shown(expr: Expr) -> Expr:
    """For printing: a choice names all its functions, and a load that may be padded says so."""
    parts = [_with_options_shown(child) for child in expr.children]
    if isinstance(expr, Choice):
        return Call(f"{{{' or '.join(expr.functions)}}}", tuple(parts), expr.dtype)
    if isinstance(expr, Guarded):
        return Call("may_be_padded", tuple(parts), expr.dtype)
    return with_children(expr, parts) if parts else expr


class Padding(NamedTuple):
    """A load is real while the bound holds with the steps of these axes added to its position."""

    axes: frozenset[str]
    bound: Guard | None


class BoundOperand(NamedTuple):
    """Where one call finds an operand. Everything is in elements."""

    buffer: Buffer
    offset: Index
    """From the start of the buffer's window, in terms of the loops outside the call."""
    strides: tuple[int, ...]
    """Per dimension of the description's tensor; 0 where the extent is 1."""
    steps: Mapping[str, int]
    """Per axis of the description."""
    padding: tuple[Padding, ...]
    """Per group of `may_be_padded`."""


class Tail(NamedTuple):
    """Iteration i of the axis runs if `0 <= position + step * i < limit`. Without an axis, the
    guard decides whether the call is made at all."""

    axis: str | None
    step: int
    guard: Guard


@dataclass(frozen=True, eq=False)
class IntrinsicCall:
    """A loop nest matched to an intrinsic."""

    intrinsic: Intrinsic
    loops: Mapping[str, Var]
    """The loop that each axis stands for. Axes that are missing have extent 1."""
    operands: Mapping[str, BoundOperand]
    scalars: Mapping[str, int | float]
    tails: tuple[Tail, ...]
    outer_reduction: tuple[Var, ...]
    """Reduction loops outside the call. The first call of a sum has them all at 0, and the last,
    which applies the epilogue, has them all at their ends."""

    @cached_property
    def extents(self) -> Mapping[str, int]:
        extents = dict.fromkeys((axis.name for axis in self.intrinsic.axes), 1)
        return MappingProxyType(extents | {axis: loop.extent for axis, loop in self.loops.items()})


class Mismatch(TilewrightError):
    """Why a nest is not an intrinsic. Of several attempts, the one that got furthest is shown."""

    def __init__(
        self, reason: str, progress: int, loop: Var | None = None, key_to_raise: str = ""
    ) -> None:
        """`key_to_raise` is the key of the configuration whose value is too small, if one is."""
        super().__init__(f"{reason}; raise {key_to_raise}" if key_to_raise else reason)
        self.progress, self.loop, self.key_to_raise = progress, loop, key_to_raise
