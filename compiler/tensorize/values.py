"""The first half of matching: does a block compute what a description does, loops aside?"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tilewright.compiler.loops.expr import (
    Call,
    Cast,
    Const,
    Expr,
    Gather,
    Guarded,
    Load,
    Reduce,
    Scalar,
    walk,
)
from tilewright.compiler.loops.index import Guard, Index, as_index
from tilewright.compiler.loops.printer import expr_text
from tilewright.compiler.loops.stmt import Block
from tilewright.compiler.tensorize.intrinsic import Choice, Intrinsic, Mismatch

_COMMUTATIVE = frozenset({"add", "multiply", "minimum", "maximum", "and", "or", "xor", "equal"})


class Pair(NamedTuple):
    """An access in the description, and what stands in its place in the block."""

    pattern: Load
    found: Load | Const
    groups: tuple[Guard, ...] = ()  # the description's `may_be_padded` groups
    guards: tuple[Guard, ...] = ()  # the block's padding
    whole: bool = False  # a table that is indexed by data


class Correspondence(NamedTuple):
    pairs: tuple[Pair, ...]
    scalars: Mapping[str, int | float]


def match_values(block: Block, intrinsic: Intrinsic) -> list[Correspondence]:
    """Every way in which the two expressions agree; operands of + and * may come in any order."""
    matcher = _Matcher(intrinsic)
    output = intrinsic.description
    stored = Pair(
        Load(output, tuple(map(as_index, output.axes))), Load(block.buffer, block.indices)
    )
    found = [
        Correspondence((*state.pairs, stored), state.scalars)
        for state in matcher.unify(intrinsic.body, block.value, Correspondence((), {}), 0)
    ]
    if not found:
        raise Mismatch(matcher.explain(), progress=0)
    return found


def computing_the_same(block: Block, intrinsics: Iterable[Intrinsic]) -> tuple[Intrinsic, ...]:
    """Those for which `match_values` finds a way. Most are ruled out by a glance at their parts."""
    functions = {node.function for node in walk(block.value) if isinstance(node, Call)}
    return tuple(
        intrinsic
        for intrinsic in intrinsics
        if functions <= intrinsic.functions
        and (block.reduction is None) == (intrinsic.reduction is None)
        and any(_Matcher(intrinsic).unify(intrinsic.body, block.value, Correspondence((), {}), 0))
    )


class _Matcher:
    def __init__(self, intrinsic: Intrinsic) -> None:
        self._intrinsic = intrinsic
        self._deepest: tuple[int, Expr, Expr] | None = None

    def explain(self) -> str:
        assert self._deepest is not None
        _, pattern, expr = self._deepest
        if pattern.dtype != expr.dtype:
            return f"{_brief(expr)} is {expr.dtype} and the intrinsic takes {pattern.dtype}."
        return f"it has {_brief(expr)} where the intrinsic has {_brief(pattern)}."

    def unify(
        self, pattern: Expr, expr: Expr, state: Correspondence, depth: int
    ) -> Iterator[Correspondence]:
        matched = False
        if pattern.dtype == expr.dtype:
            for result in self._same_type(pattern, expr, state, depth + 1):
                matched = True
                yield result
        if not matched and (self._deepest is None or depth > self._deepest[0]):
            self._deepest = depth, pattern, expr

    def _same_type(
        self, pattern: Expr, expr: Expr, state: Correspondence, depth: int
    ) -> Iterator[Correspondence]:
        match pattern, expr:
            case Scalar(name, _, bounds), Const(value):
                if bounds is None or bounds[0] <= value <= bounds[1]:
                    yield from _bind(state, name, value)
            case Const(), Const() if pattern.value == expr.value:
                yield state
            case Load(), Load():
                yield _paired(state, Pair(pattern, expr))
            case Load(), Const() if self._is_packed(pattern):
                yield _paired(state, Pair(pattern, expr))
            case Cast(Load() as load), Const() if self._is_packed(load):
                if np.array(expr.value).astype(load.dtype) == expr.value:
                    yield _paired(state, Pair(load, expr))
            case Cast(), Cast():
                yield from self.unify(pattern.value, expr.value, state, depth)
            case Reduce(), Reduce() if pattern.reducer == expr.reducer:
                yield from self.unify(pattern.term, expr.term, state, depth)
            case Guarded(groups, Load() as load), Load():
                yield _paired(state, Pair(load, expr, groups))
            case Guarded(groups, Load() as load), Guarded(guards, Load() as found):
                padded = _paired(state, Pair(load, found, groups, guards))
                yield from self.unify(pattern.otherwise, expr.otherwise, padded, depth)
            case Gather(table, (Expr() as key,)), Gather(found, (Expr() as found_key,)):
                if table.shape == found.shape:
                    pair = Pair(Load(table, (Index(),)), Load(found, (Index(),)), whole=True)
                    yield from self.unify(key, found_key, _paired(state, pair), depth)
            case Call(), _:
                yield from self._calls(pattern, expr, state, depth)

    def _calls(
        self, pattern: Call, expr: Expr, state: Correspondence, depth: int
    ) -> Iterator[Correspondence]:
        functions = pattern.functions if isinstance(pattern, Choice) else (pattern.function,)
        if isinstance(expr, Call) and expr.function in functions:
            starts: Iterator[Correspondence] = iter([state])
            if isinstance(pattern, Choice):
                starts = _bind(state, pattern.name, functions.index(expr.function))
            orders = [expr.arguments]
            if expr.function in _COMMUTATIVE:
                orders.append(expr.arguments[::-1])
            for start in starts:
                for arguments in orders:
                    states = [start]
                    for wanted, given in zip(pattern.arguments, arguments, strict=True):
                        states = [n for s in states for n in self.unify(wanted, given, s, depth)]
                    yield from states
        elif pattern.function in ("add", "subtract") and isinstance(pattern.arguments[1], Scalar):
            # A zero point that the nest leaves out is zero.
            for zeroed in _bind(state, pattern.arguments[1].name, 0):
                yield from self.unify(pattern.arguments[0], expr, zeroed, depth - 1)

    def _is_packed(self, load: Load) -> bool:
        return self._intrinsic.operand(load.buffer).packed


def _bind(state: Correspondence, name: str, value: int | float) -> Iterator[Correspondence]:
    if state.scalars.get(name, value) == value:
        yield Correspondence(state.pairs, {**state.scalars, name: value})


def _paired(state: Correspondence, pair: Pair) -> Correspondence:
    return Correspondence((*state.pairs, pair), state.scalars)


def _brief(expr: Expr) -> str:
    match expr:
        case Call():
            return f"'{expr.function}'"
        case Reduce():
            return f"a reduction by '{expr.reducer}'"
        case Cast():
            return f"a cast to {expr.dtype}"
        case Guarded():
            return "a padded read"
        case Load() | Gather():
            return f"'{expr.buffer.name}'"
        case Scalar(name, _, (low, high)):
            return f"a constant '{name}' from {low} to {high}"
    return f"'{expr_text(expr)}'"
