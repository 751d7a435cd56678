"""Which of a block's loops could stand for which of an intrinsic's axes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tilewright.compiler.loops.expr import Load
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.tensorize.addresses import fixed_strides
from tilewright.compiler.tensorize.match import Loops
from tilewright.compiler.tensorize.values import Correspondence


def tensors_following(values: Correspondence) -> defaultdict[Var, set[str]]:
    """For each loop of the block, the intrinsic's tensors whose stand-ins it moves through."""
    users: defaultdict[Var, set[str]] = defaultdict(set)
    for pair in values.pairs:
        for loop in pair.found.variables if isinstance(pair.found, Load) else ():
            users[loop].add(pair.pattern.buffer.name)
    return users


def assignments(
    loops: Sequence[Var],
    intrinsic: Intrinsic,
    values: Correspondence,
    most_calls: float = math.inf,
    *,
    check_steps: bool = True,
) -> Iterator[Loops]:
    """Order-preserving assignments of loops to axes, fullest first and then innermost first, that
    leave at most `most_calls` iterations outside. A loop may stand for an axis if it moves through
    no other tensors, and with `check_steps`, by the steps that the intrinsic has fixed."""
    in_block, described = tensors_following(values), intrinsic.tensors_following
    users = {loop: frozenset(in_block[loop]) for loop in loops if loop.extent > 1}
    allowed = {
        loop: {a.name for a in intrinsic.axes if a.reduces == loop.reduces and used <= described[a]}
        for loop, used in users.items()
    }
    if check_steps and _fewest_calls(allowed) <= most_calls:
        _drop_wrong_steps(allowed, intrinsic, values)
    if _fewest_calls(allowed) > most_calls:
        return

    lanes = {axis for axis, flexible in intrinsic.flexible.items() if flexible.block > 1}
    fixed = {a.name for a in intrinsic.axes if a.name not in intrinsic.flexible and a.extent > 1}
    # A loop that every operand follows is a batch; any intrinsic can be repeated along it.
    native = {*described.values(), frozenset().union(*users.values())}
    for axes in _fullest_first(allowed, intrinsic):
        outer = [loop for loop in users if loop not in axes.values()]
        is_foreign = any(users[loop] not in native for loop in outer)
        # Idle lanes beside a loop that no axis resembles mean this is another computation.
        is_alike = fixed <= axes.keys() and not (is_foreign and lanes - axes.keys())
        if is_alike and math.prod(loop.extent for loop in outer) <= most_calls:
            yield axes


def _fewest_calls(allowed: Mapping[Var, set[str]]) -> int:
    return math.prod(loop.extent for loop, axes in allowed.items() if not axes)


def _drop_wrong_steps(
    allowed: Mapping[Var, set[str]], intrinsic: Intrinsic, values: Correspondence
) -> None:
    """Binding the operands would find these out too, but one assignment at a time."""
    for pattern, found, *_ in values.pairs:
        operand = intrinsic.operand(pattern.buffer)
        if not isinstance(found, Load) or operand.packed:
            continue
        position = found.buffer.position(found.indices)
        for axis, stride in fixed_strides(pattern, intrinsic).items():
            may_stay = operand.may_repeat and axis is pattern.indices[-1].as_var()
            for loop, axes in allowed.items():
                if position.coefficient(loop) not in (stride, 0 if may_stay else stride):
                    axes.discard(axis.name)


def _fullest_first(
    allowed: Mapping[Var, set[str]], intrinsic: Intrinsic
) -> Iterator[dict[str, Var]]:
    """One at a time, since the first usually fits and there can be hundreds."""
    spatial, reducing = (_OfOneKind(allowed, intrinsic, reduces) for reduces in (False, True))
    for total in range(spatial.most + reducing.most, -1, -1):
        for count in range(min(spatial.most, total), max(total - reducing.most, 0) - 1, -1):
            pairs = itertools.product(spatial.pairings(count), reducing.pairings(total - count))
            yield from (first | second for first, second in pairs)


class _OfOneKind:
    """The spatial loops and axes, or those of the reduction. The innermost come first."""

    def __init__(
        self, allowed: Mapping[Var, set[str]], intrinsic: Intrinsic, reduces: bool
    ) -> None:
        self._allowed = allowed
        self._loops = [v for v in reversed(list(allowed)) if v.reduces == reduces and allowed[v]]
        self._axes = [axis.name for axis in reversed(intrinsic.axes) if axis.reduces == reduces]
        self.most = min(len(self._loops), len(self._axes))

    def pairings(self, count: int) -> Iterator[dict[str, Var]]:
        for chosen in itertools.combinations(self._loops, count):
            options = [self._allowed[loop] for loop in chosen]
            for names in itertools.combinations(self._axes, count):
                if all(map(set.__contains__, options, names)):
                    yield dict(zip(names, chosen, strict=True))
