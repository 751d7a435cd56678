"""The first half of matching: does a block compute what a description does, loops aside?"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.accel.sparse_weights import PATTERN, SPARSE_SCOPE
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
    reads,
    walk,
)
from tilewright.compiler.loops.index import Guard, Index, as_index
from tilewright.compiler.loops.intrinsic import (
    Choice,
    Intrinsic,
    LiteralIntrinsic,
    Mismatch,
    optional_zero_point,
)
from tilewright.compiler.loops.printer import expr_text
from tilewright.compiler.loops.stmt import Block
from tilewright.compiler.tensorize.sparsity import is_sparse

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


_Ways = list[Correspondence]
_NOTHING_YET = Correspondence((), {})


def match_values(block: Block, intrinsic: Intrinsic) -> list[Correspondence]:
    """Every way in which the two expressions agree; operands of + and * may come in any order."""
    matcher = _Matcher(intrinsic)
    states = matcher.unify(intrinsic.body, block.value, _NOTHING_YET, 0)
    if not states:
        raise Mismatch(matcher.explain(), progress=0)
    if not (states := _with_zeros_to_skip(states, intrinsic)):
        raise Mismatch(f"its weights are not constants with the pattern {PATTERN}.", progress=0)
    output = intrinsic.description
    stored = Pair(
        Load(output, tuple(map(as_index, output.axes))), Load(block.buffer, block.indices)
    )
    return [_paired(state, stored) for state in states]


def look_alike(block: Block, intrinsics: Iterable[Intrinsic]) -> list[Intrinsic]:
    """Those that a glance at their functions and reads does not rule out, which is most of them."""
    functions = {node.function for node in walk(block.value) if isinstance(node, Call)}
    kind, own_reads = _kind_of(block.value, block.reduction), reads(block.value)
    kinds_of_read = {(type(read), read.dtype) for read in own_reads}
    has_gather = any(isinstance(read, Gather) for read in own_reads)
    return [
        intrinsic
        for intrinsic in intrinsics
        if intrinsic.needed_functions <= functions <= intrinsic.functions
        and intrinsic.needed_reads <= kinds_of_read
        and intrinsic.has_gather == has_gather
        and kind == _kind_of(intrinsic.body, intrinsic.reduction)
    ]


def _kind_of(value: Expr, reduction: Reduce | None) -> tuple[str, str | None]:
    return value.dtype, reduction.reducer if reduction else None


def computes_the_same(block: Block, intrinsic: Intrinsic) -> bool:
    states = _Matcher(intrinsic).unify(intrinsic.body, block.value, _NOTHING_YET, 0)
    return bool(_with_zeros_to_skip(states, intrinsic))


def _with_zeros_to_skip(states: _Ways, intrinsic: Intrinsic) -> _Ways:
    """Those in which whatever the intrinsic takes as sparse is sparse."""
    return [
        state
        for state in states
        if all(
            is_sparse(pair.found, state.scalars)
            for pair in state.pairs
            if intrinsic.operand(pair.pattern.buffer).scope == SPARSE_SCOPE
        )
    ]


class _Matcher:
    """Each method gives every way to extend a correspondence, so none is a mismatch."""

    def __init__(self, intrinsic: Intrinsic) -> None:
        self._intrinsic = intrinsic
        self._deepest: tuple[int, Expr, Expr] | None = None
        self._is_literal = isinstance(intrinsic, LiteralIntrinsic)
        self._seen: set[tuple[Expr, Expr]] = set()

    def explain(self) -> str:
        assert self._deepest is not None
        _, pattern, expr = self._deepest
        if pattern.dtype != expr.dtype:
            return f"{_brief(expr)} is {expr.dtype} and the intrinsic takes {pattern.dtype}."
        return f"it has {_brief(expr)} where the intrinsic has {_brief(pattern)}."

    def unify(self, pattern: Expr, expr: Expr, state: Correspondence, depth: int) -> _Ways:
        if self._is_literal:  # There is one way at most, so what is shared need not match again.
            if (pattern, expr) in self._seen:
                return [state]
            self._seen.add((pattern, expr))
        ways: _Ways = []
        if pattern.dtype == expr.dtype:
            if isinstance(pattern, Call):
                ways = self._calls(pattern, expr, state, depth + 1)
            elif isinstance(expr, Const):
                ways = self._number(pattern, expr, state)
            elif not isinstance(expr, Call):
                ways = self._others(pattern, expr, state, depth + 1)
        if not ways and (self._deepest is None or depth > self._deepest[0]):
            self._deepest = depth, pattern, expr
        return ways

    def _calls(self, pattern: Call, expr: Expr, state: Correspondence, depth: int) -> _Ways:
        functions = pattern.functions if isinstance(pattern, Choice) else (pattern.function,)
        if not isinstance(expr, Call) or expr.function not in functions:
            if not self._is_literal and (zero_point := optional_zero_point(pattern)):
                for zeroed in _bind(state, zero_point.name, 0):
                    return self.unify(pattern.arguments[0], expr, zeroed, depth - 1)
            return []
        starts = [state]
        if isinstance(pattern, Choice):
            starts = _bind(state, pattern.name, functions.index(expr.function))
        ways = self._in_order(pattern.arguments, expr.arguments, starts, depth)
        if expr.function in _COMMUTATIVE and not self._is_literal:
            ways += self._in_order(pattern.arguments, expr.arguments[::-1], starts, depth)
        return ways

    def _in_order(
        self, patterns: Sequence[Expr], exprs: Sequence[Expr], ways: _Ways, depth: int
    ) -> _Ways:
        for pattern, expr in zip(patterns, exprs, strict=True):
            so_far, ways = ways, []
            for state in so_far:
                ways += self.unify(pattern, expr, state, depth)
        return ways

    def _number(self, pattern: Expr, number: Const, state: Correspondence) -> _Ways:
        if isinstance(pattern, Scalar):
            bounds = pattern.bounds
            is_allowed = bounds is None or bounds[0] <= number.value <= bounds[1]
            return _bind(state, pattern.name, number.value) if is_allowed else []
        if isinstance(pattern, Const):
            return [state] if pattern.value == number.value else []
        # A packed operand can be filled with the number.
        load = pattern.value if isinstance(pattern, Cast) else pattern
        if not isinstance(load, Load) or not self._intrinsic.operand(load.buffer).packed:
            return []
        is_storable = load is pattern or np.array(number.value).astype(load.dtype) == number.value
        return [_paired(state, Pair(load, number))] if is_storable else []

    def _others(self, pattern: Expr, expr: Expr, state: Correspondence, depth: int) -> _Ways:
        match pattern, expr:
            case Cast(), Cast():
                return self.unify(pattern.value, expr.value, state, depth)
            case Load(), Load():
                return [_paired(state, Pair(pattern, expr))]
            case Reduce(), Reduce() if pattern.reducer == expr.reducer:
                return self.unify(pattern.term, expr.term, state, depth)
            case Guarded(groups, Load() as load), Load():
                return [_paired(state, Pair(load, expr, groups))]
            case Guarded(groups, Load() as load), Guarded(guards, Load() as found):
                padded = _paired(state, Pair(load, found, groups, guards))
                return self.unify(pattern.otherwise, expr.otherwise, padded, depth)
            case Gather(table, (Expr() as key,)), Gather(found, (Expr() as found_key,)):
                if table.shape == found.shape:
                    pair = Pair(Load(table, (Index(),)), Load(found, (Index(),)), whole=True)
                    return self.unify(key, found_key, _paired(state, pair), depth)
        return []


def _bind(state: Correspondence, name: str, value: int | float) -> _Ways:
    if name in state.scalars:
        return [state] if state.scalars[name] == value else []
    return [Correspondence(state.pairs, {**state.scalars, name: value})]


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
