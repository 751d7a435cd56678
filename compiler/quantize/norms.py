"""Finding layer norms and RMS norms over the last axis, however an exporter has spelt them.

Each value that follows from a tensor `x` by arithmetic and by means along a row is written as a
polynomial in four symbols: x, the mean of x, the mean of its square, and the reciprocal of a
standard deviation. Its coefficients are numbers, or have one for each place in the row. A norm is
any value that comes to `gain * (x - mean) * reciprocal + bias`, or the same without the mean.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.elementwise import Binary, Unary
from tilewright.compiler.ops.movement import Reshape
from tilewright.compiler.ops.nn import LayerNorm
from tilewright.compiler.ops.reductions import Reduce


class _Powers(NamedTuple):
    x: int = 0
    mean: int = 0
    mean_square: int = 0
    reciprocal: int = 0


_Polynomial = dict[_Powers, Any]

_ONE = _Powers()
_EXPONENTS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}
_VARIANCES = {
    True: {_Powers(mean_square=1): 1, _Powers(mean=2): -1},
    False: {_Powers(mean_square=1): 1},
}
"""By whether the norm is centred."""
_TOLERANCE = 1e-6  # a mean may be spelt as a sum times a float32
_MOST_TERMS = 6  # no step of a norm has more


def recognize_norms(graph: Graph) -> Graph:
    found: dict[Node, _Norm] = {}
    for start, x in _sources(graph):
        found |= _Algebra(x).norms(graph.nodes[start:])
    if not found:
        return graph
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        if norm := found.get(node):
            rewriter.substitute(node.output, norm.applied(rewriter, node))
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _sources(graph: Graph) -> list[tuple[int, Value]]:
    """Each value that is summed along its rows, as it is or squared, and where it is first read."""
    producers = {node.output: node for node in graph.nodes}
    starts = {node.output: position + 1 for position, node in enumerate(graph.nodes)}

    def unviewed(value: Value) -> Value:
        while (node := producers.get(value)) and isinstance(node.op, Reshape):
            if node.inputs[0].shape[-1:] != value.shape[-1:]:
                break
            value = node.inputs[0]
        return value

    sources = {}
    for node in filter(_sums_rows, graph.nodes):
        x = unviewed(node.inputs[0])
        if x in producers and _is_square(producers[x]):
            x = unviewed(producers[x].inputs[0])
        sources[x] = starts.get(x, 0)
    # A centred value is a source too, of an RMS norm. The layer norm comes last, and wins.
    return sorted(((start, x) for x, start in sources.items()), key=lambda pair: -pair[0])


def _sums_rows(node: Node) -> bool:
    if not isinstance(node.op, Reduce) or node.output.dtype != "float32":
        return False
    last = len(node.inputs[0].shape) - 1
    return node.op.function in ("sum", "mean") and node.op.axes in ((-1,), (last,))


def _is_square(node: Node) -> bool:
    is_own_product = node.op == Binary("multiply") and node.inputs[0] is node.inputs[1]
    return is_own_product or node.op in (Unary("square"), Binary("power"))


class _Norm(NamedTuple):
    op: LayerNorm
    x: Value
    gain: Any
    bias: Any

    def applied(self, rewriter: Rewriter, node: Node) -> Value:
        x, shape = rewriter.current(self.x), node.output.shape
        constants = (
            Value.constant(f"{node.name}/{name}", np.broadcast_to(array, shape[-1]).astype("f"))
            for name, array in (("gain", self.gain), ("bias", self.bias))
        )
        result = rewriter.apply(self.op, x, *constants, name=node.name)
        if x.shape == shape:
            return result
        return rewriter.apply(Reshape(shape), result, name=f"{node.name}/view")


class _Algebra:
    def __init__(self, x: Value) -> None:
        self._x, self._rows, self._length = x, math.prod(x.shape[:-1]), x.shape[-1]
        self._known: dict[Value, _Polynomial] = {x: {_Powers(x=1): 1.0}}
        self._op: LayerNorm | None = None
        """What the reciprocal is that of, once one has been seen."""

    def norms(self, nodes: tuple[Node, ...]) -> Iterator[tuple[Node, _Norm]]:
        for node in nodes:
            if self._known.keys().isdisjoint(node.inputs):
                continue
            with np.errstate(all="ignore"):
                result = self._result(node)
            if not result or len(result) > _MOST_TERMS:
                continue
            if all(np.isfinite(coefficient).all() for coefficient in result.values()):
                self._known[node.output] = result
                if not isinstance(node.op, Reshape) and (norm := self._as_norm(node, result)):
                    yield node, norm

    def _as_norm(self, node: Node, result: _Polynomial) -> _Norm | None:
        gain, bias = result.get(_Powers(x=1, reciprocal=1)), result.get(_ONE, 0.0)
        if self._op is None or gain is None or not self._has_rows(node.output):
            return None
        wanted = {_Powers(x=1, reciprocal=1): gain, _ONE: bias}
        if self._op.centred:
            wanted[_Powers(mean=1, reciprocal=1)] = -gain
        return None if _added(result, wanted, -1) else _Norm(self._op, self._x, gain, bias)

    def _has_rows(self, value: Value) -> bool:
        """Whether it has the rows of x, whole or as one element each."""
        is_row = value.shape[-1:] in ((1,), (self._length,))
        return is_row and math.prod(value.shape[:-1]) == self._rows

    def _operand(self, value: Value) -> _Polynomial | None:
        if value.data is None:
            return self._known.get(value)
        is_along_row = value.data.size == 1 or value.shape[-1] == value.data.size == self._length
        return {_ONE: value.data.astype(np.float64).reshape(-1)} if is_along_row else None

    def _result(self, node: Node) -> _Polynomial | None:
        operands = [each for value in node.inputs if (each := self._operand(value))]
        if len(operands) < len(node.inputs) or node.output.dtype != "float32":
            return None
        variables = [value for value in (*node.inputs, node.output) if value.data is None]
        is_aligned = all(map(self._has_rows, variables))
        # A mean that drops its axis may be scaled and reshaped, so long as it stays one a row.
        is_per_row = all(math.prod(value.shape) == self._rows for value in variables)
        is_per_row &= all(np.size(c) == 1 for each in operands for c in each.values())
        if _sums_rows(node):
            return self._summed(node, operands[0])
        if not is_aligned and not is_per_row:
            return None
        match node.op:
            case Reshape():
                return operands[0]
            case Unary("negative"):
                return _added({}, operands[0], -1)
            case Unary(function) if function in _EXPONENTS:
                return self._raised(operands[0], _EXPONENTS[function])
            case Binary(function):
                return self._binary(function, *operands)
        return None

    def _binary(self, function: str, a: _Polynomial, b: _Polynomial) -> _Polynomial | None:
        match function:
            case "add" | "subtract":
                return _added(a, b, 1 if function == "add" else -1)
            case "multiply":
                return _multiplied(a, b)
            case "divide":
                inverse = self._raised(b, -1)
                return inverse and _multiplied(a, inverse)
            case "squared_difference":
                return self._raised(_added(a, b, -1), 2)
            case "power" if b.keys() == {_ONE} and np.size(b[_ONE]) == 1:
                return self._raised(a, np.asarray(b[_ONE]).item())
        return None

    def _summed(self, node: Node, terms: _Polynomial) -> _Polynomial | None:
        assert isinstance(node.op, Reduce)
        if not self._has_rows(node.inputs[0]) or node.inputs[0].shape[-1] != self._length:
            return None
        total: _Polynomial = {}
        means = _ONE, _Powers(mean=1), _Powers(mean_square=1)
        for powers, coefficient in terms.items():
            if not 0 <= powers.x < len(means) or np.size(coefficient) > 1:
                return None
            mean = _multiplied({powers._replace(x=0): coefficient}, {means[powers.x]: 1.0})
            total = _added(total, mean, self._length if node.op.function == "sum" else 1)
        return total

    def _raised(self, base: _Polynomial, exponent: float) -> _Polynomial | None:
        if exponent == 2:
            return _multiplied(base, base)
        if exponent == -1 and len(base) == 1:
            ((powers, coefficient),) = base.items()
            if not any(powers._replace(reciprocal=0)):
                return {_Powers(reciprocal=-powers.reciprocal): 1 / coefficient}
        if abs(exponent) != 0.5 or any(np.size(c) > 1 for c in base.values()):
            return None
        factor, added = (np.asarray(base.get(p, 0)).item() for p in (_Powers(mean_square=1), _ONE))
        for centred, variance in _VARIANCES.items():
            if factor > 0 and added >= 0 and _added(base, variance, -factor).keys() <= {_ONE}:
                op = LayerNorm((len(self._x.shape) - 1,), added / factor, centred)
                if self._op in (None, op):
                    self._op = op
                    return {_Powers(reciprocal=round(-2 * exponent)): factor**exponent}
        return None


def _added(a: _Polynomial, b: _Polynomial, weight: float) -> _Polynomial:
    """`a + weight * b`, without the terms that cancel."""
    total = dict(a)
    for powers, coefficient in b.items():
        total[powers] = total.get(powers, 0.0) + weight * coefficient
        if (np.abs(total[powers]) <= _TOLERANCE * np.abs(weight * coefficient)).all():
            del total[powers]
    return total


def _multiplied(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    total: _Polynomial = {}
    for (p, c), (q, d) in itertools.product(a.items(), b.items()):
        total = _added(total, {_Powers(*np.add(p, q).tolist()): c * d}, 1)
    return total
