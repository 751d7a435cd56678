"""Finding subgraphs by pattern, and putting something else in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.graph.fused import fuse_nodes
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator, OpKind
from tilewright.compiler.graph.rewriter import Rewriter

_COMMUTATIVE = frozenset({"add", "multiply", "minimum", "maximum"})


@dataclass(frozen=True, eq=False)
class Pattern:
    """Stands for one value: a pattern that is used twice must meet the same value both times."""

    label: str | None = None
    inputs: tuple[Pattern, ...] = ()
    name: str | None = None
    where: Callable[[Any], bool] | None = None


def wildcard(name: str | None = None, where: Callable[[Value], bool] | None = None) -> Pattern:
    """Any value."""
    return Pattern(name=name, where=where)


def is_constant(name: str | None = None) -> Pattern:
    """Any value that is known at compile time."""
    return wildcard(name, lambda value: value.data is not None)


def is_op(
    label: str,
    *inputs: Pattern,
    name: str | None = None,
    where: Callable[[Node], bool] | None = None,
) -> Pattern:
    """The output of an operator, by the name that the printed graph gives it. With no `inputs`,
    it may have any."""
    if not isinstance(label, str) or not all(isinstance(given, Pattern) for given in inputs):
        raise TilewrightError("is_op takes an operator's name, then a pattern for each input")
    return Pattern(label, inputs, name, where)


@dataclass(frozen=True, eq=False)
class Match:
    """Nodes of which only the last is read from outside. `match[name]` is a pattern's value."""

    nodes: tuple[Node, ...]
    _named: Mapping[str, Value]
    _rewriter: Rewriter = field(repr=False)

    def __getitem__(self, name: str) -> Value:
        if name not in self._named:
            hint = did_you_mean(name, self._named)
            raise TilewrightError(f"no part of the pattern is named '{name}'.{hint}")
        return self._rewriter.current(self._named[name])

    @property
    def inputs(self) -> tuple[Value, ...]:
        """What the nodes read from outside, in the order that they first read it."""
        inside = {node.output for node in self.nodes}
        read = (value for node in self.nodes for value in node.inputs if value not in inside)
        return tuple(map(self._rewriter.current, dict.fromkeys(read)))

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    def apply(self, op: Operator, *inputs: Value) -> Value:
        """Add a node of the replacement."""
        reductions = [node for node in self.nodes if node.op.kind is OpKind.REDUCTION]
        return self._rewriter.apply(op, *inputs, name=(reductions or self.nodes)[-1].name)

    def constant(self, array: ArrayLike, name: str = "constant") -> Value:
        return Value.constant(name, np.asarray(array))

    def fused(self) -> Value:
        """The same nodes, as one kernel."""
        return self.apply(fuse_nodes(self.nodes).op, *self.inputs)


def rewrite(graph: Graph, pattern: Pattern, replacement: Callable[[Match], Value | None]) -> Graph:
    """Put what `replacement` returns in place of each match; None leaves that match alone.
    Matches do not overlap, and of two that would, the one that ends later is taken."""
    rewriter = Rewriter(graph)
    matches = _matches(graph, pattern, rewriter)
    for node in graph.nodes:
        rewriter.keep(node)
        if node in matches and (new := replacement(matches[node])) is not None:
            old = node.output
            if not isinstance(new, Value):
                raise TilewrightError(
                    f"the replacement for {node.name} is a {type(new).__name__}; "
                    "make it with match.apply"
                )
            if (new.shape, new.dtype) != (old.shape, old.dtype):
                raise TilewrightError(
                    f"the replacement for {node.name} is {new.dtype}{list(new.shape)} and must be "
                    f"{old.dtype}{list(old.shape)}"
                )
            if new is not old:
                rewriter.substitute(old, new)
    return rewriter.finish() if matches else graph


def _matches(graph: Graph, pattern: Pattern, rewriter: Rewriter) -> dict[Node, Match]:
    if not isinstance(pattern, Pattern) or pattern.label is None:
        raise TilewrightError("a pattern must end in an operator; make it with is_op")
    producers, readers = {node.output: node for node in graph.nodes}, graph.consumers()
    order = {node: position for position, node in enumerate(graph.nodes)}
    outputs = {port.value for port in graph.outputs}
    found: dict[Node, Match] = {}
    taken: set[Node] = set()
    for last in reversed(graph.nodes):
        for bound in _bindings(pattern, last.output, {}, producers):
            nodes = {producers[value] for part, value in bound.items() if part.label}
            hidden = {node.output for node in nodes} - {last.output}
            escapes = any(v in outputs or not nodes.issuperset(readers[v]) for v in hidden)
            if not escapes and taken.isdisjoint(nodes):
                named = {part.name: value for part, value in bound.items() if part.name}
                found[last] = Match(tuple(sorted(nodes, key=order.__getitem__)), named, rewriter)
                taken |= nodes
                break
    return found


def _bindings(
    pattern: Pattern, value: Value, bound: dict[Pattern, Value], producers: Mapping[Value, Node]
) -> Iterator[dict[Pattern, Value]]:
    same = (v for p, v in bound.items() if p is pattern or (p.name and p.name == pattern.name))
    if any(earlier is not value for earlier in same):
        return
    bound, node = {**bound, pattern: value}, producers.get(value)
    if pattern.label is None:
        if not pattern.where or pattern.where(value):
            yield bound
        return
    if node is None or pattern.label not in (node.op.name, "+".join(node.op.labels)):
        return
    if len(pattern.inputs) not in (0, len(node.inputs)):
        return
    if pattern.where and not pattern.where(node):
        return
    swaps = "+".join(node.op.labels) in _COMMUTATIVE
    for operands in (node.inputs, node.inputs[::-1])[: 1 + swaps]:
        states = [bound]
        for part, operand in zip(pattern.inputs, operands, strict=False):
            states = [new for state in states for new in _bindings(part, operand, state, producers)]
        yield from states
