"""A decoder's float graph in integers, on the operators of `ops.wide`."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.fixed_point import to_fixed_point
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.language.calibration import shares_of
from tilewright.compiler.language.decoder import CACHE
from tilewright.compiler.language.numbers import Numbers, is_dense, is_stored
from tilewright.compiler.language.products import Products, Rows, Wide
from tilewright.compiler.ops import wide
from tilewright.compiler.ops.decoder import RotatePairs, UpdateRows
from tilewright.compiler.ops.elementwise import Binary, Unary, Where
from tilewright.compiler.ops.fixed_point import FixedPointLinear
from tilewright.compiler.ops.movement import Gather, Reshape, Slice, Transpose
from tilewright.compiler.ops.nn import LayerNorm, MatMul, Softmax

_PEAK_BITS = 28
"""What the calibration's peak takes of an int32, which leaves room for 8 times as much."""
_CACHE_HEADROOM = 1.2
_LEAST_CACHE_SHARE = 1 / 64
"""Of the greatest peak in a cache. A channel that was quiet may not stay so."""
_ROTATION_BITS = 14
_GATE_REACH, _GATE_STEP_BITS = 8, 7
"""An activation's table spans -8 to 8, in steps of 1/128."""

_KEEP_FRACTION_BITS = (Reshape, Slice, Transpose, Unary)


class _Cache(NamedTuple):
    value: Value
    steps: NDArray[Any]
    """For each head's channels, in a shape that broadcasts against the value."""


def in_integers(graph: Graph, numbers: Numbers) -> Graph:
    """Its inputs are the tokens and their positions, and its output is the last one's logits."""
    lowering = _Lowering(graph, numbers)
    for node in graph.nodes:
        lowering.visit(node)
    (port,) = graph.results
    logits = lowering.wide[port.value]
    lowering.builder.output(port.name, logits.value, 2.0**-logits.bits)
    return replace(lowering.builder.build(), repeated=graph.repeated)


def _fraction_bits(graph: Graph, numbers: Numbers) -> dict[Value, int]:
    """Values that are added, or only moved, share the count that suits the largest of them."""
    sharing: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        joined = node.inputs if node.op == Binary("add") else ()
        joined = (
            node.inputs[:1] if isinstance(node.op, (*_KEEP_FRACTION_BITS, RotatePairs)) else joined
        )
        group = [node, *(other for value in joined for other in sharing.get(value, ()))]
        sharing |= dict.fromkeys((member.output for member in group), group)
    bits: dict[Value, int] = {}
    for value, group in sharing.items():
        if value not in bits:
            peak = max(float(numbers.get(f"{node.name}:peak", 0)) for node in group)
            count = _PEAK_BITS - math.frexp(max(peak, 2.0**-_GATE_STEP_BITS))[1]
            bits |= dict.fromkeys((node.output for node in group), count)
    return bits


class _Lowering:
    def __init__(self, graph: Graph, numbers: Numbers) -> None:
        self.builder, self._numbers = GraphBuilder(graph.name), numbers
        self._bits, self._products = _fraction_bits(graph, numbers), Products(self.builder, numbers)
        self._producers = {node.output: node for node in graph.nodes}
        self._readers = graph.consumers()
        self.wide: dict[Value, Wide] = {}
        self._caches: dict[Value, _Cache] = {}
        self._shares: dict[Value, Rows] = {}
        self._tables: dict[Operator, Value] = {}
        self._plain = {
            port.value: self.builder.input(port.name, port.value.shape, port.value.dtype)
            for port in graph.arguments
            if not is_stored(port.value)
        }
        """Tokens and positions, which are integers already."""

    def visit(self, node: Node) -> None:
        first, result = node.inputs[0], node.output
        if isinstance(node.op, Where) or result.dtype == "bool":
            return  # The softmax takes its mask in.
        if first in self._plain:
            self._plain[result] = self._apply(node, node.op, self._plain[first])
        elif isinstance(node.op, UpdateRows):
            self._caches[result] = self._update(node)
        elif first in self._caches and isinstance(node.op, Transpose):
            value, steps = self._caches[first]
            moved = self._apply(node, node.op, value)
            self._caches[result] = _Cache(moved, steps.transpose(node.op.permutation))
        elif isinstance(node.op, Softmax):
            self._shares[result] = self._softmax(node, node.op)
        else:
            self.wide[result] = self._wide_result(node, self._bits[result])

    def _wide_result(self, node: Node, bits: int) -> Wide:
        if isinstance(node.op, Gather):
            return self._look_up(node, bits)
        if isinstance(node.op, MatMul):
            return self._dense(node, bits) if is_dense(node) else self._with_cache(node, bits)
        x, *others = (self.wide[value] for value in node.inputs if value in self.wide)
        match node.op:
            case Reshape() | Slice() | Transpose() | Binary("add"):
                return Wide(self._apply(node, node.op, x.value, *(o.value for o in others)), x.bits)
            case Binary("multiply"):
                bits = min(bits, x.bits + others[0].bits)
                op: Operator = wide.WideProduct(x.bits + others[0].bits - bits)
                return Wide(self._apply(node, op, x.value, others[0].value), bits)
            case RotatePairs():
                op = RotatePairs(others[0].bits)
                return Wide(self._apply(node, op, x.value, others[0].value), x.bits)
            case Unary(function):
                op = wide.WideGate(max(x.bits - _GATE_STEP_BITS, 0), function)
                return Wide(self._apply(node, op, x.value, self._gate_table(node.op)), x.bits)
            case LayerNorm(epsilon=epsilon, centred=centred):
                op = wide.WideNorm(centred, epsilon * 4.0**x.bits)
                return Wide(self._apply(node, op, x.value), wide.NORMAL_BITS)
        raise TilewrightError(f"a decoder cannot have the operator {node.op.name}")

    def _apply(self, node: Node, op: Operator, *inputs: Value, part: str = "") -> Value:
        return self.builder.apply(op, *inputs, name=node.name + part)

    def _look_up(self, node: Node, bits: int) -> Wide:
        table, indices = node.inputs[0], self._plain[node.inputs[1]]
        if table.data is not None:
            rotations = np.rint(table.data * 2**_ROTATION_BITS).astype(np.int16)
            found = self._apply(node, node.op, self.builder.constant(rotations), indices)
            return Wide(found, _ROTATION_BITS)
        rows = self._apply(node, node.op, self._products.stored(node.name, "table"), indices)
        multiplier, shift = to_fixed_point(float(self._numbers[f"{node.name}:step"]) * 2.0**bits)
        step = self.builder.constant(np.int32(multiplier))
        return Wide(self._apply(node, wide.WideProduct(shift), rows, step, part="/widen"), bits)

    def _gate_table(self, op: Unary) -> Value:
        if op not in self._tables:
            reach = _GATE_REACH << _GATE_STEP_BITS
            points = (np.arange(-reach, reach) + 1e-3) / 2**_GATE_STEP_BITS
            shares = shares_of(op, points.astype(np.float32)) * np.iinfo(np.int16).max
            shares[0], shares[-1] = (
                0,
                np.iinfo(np.int16).max,
            )  # These hold for all that lies beyond.
            self._tables[op] = self.builder.constant(np.rint(shares).astype(np.int16), op.function)
        return self._tables[op]

    def _dense(self, node: Node, bits: int) -> Wide:
        source = node.inputs[0]
        layers = [reader.name for reader in self._readers[source] if is_dense(reader)]
        # The hidden rows of an MLP have a few values that dwarf the others.
        is_spiky = source.shape[-1] > node.output.shape[-1] and len(layers) == 1
        return self._products.dense(node.name, self.wide[source], layers[0], is_spiky, bits)

    def _update(self, node: Node) -> _Cache:
        found, rows, positions = node.inputs
        peaks = self._numbers[f"{node.name}:peaks"]
        if self._is_rotated(rows):  # At later positions, a pair's halves may trade their sizes.
            peaks = np.maximum(peaks, np.roll(peaks, peaks.shape[-1] // 2, axis=-1))
        peaks = np.maximum(peaks, peaks.max() * _LEAST_CACHE_SHARE + 1e-12)
        steps, x = peaks * _CACHE_HEADROOM / wide.PEAK_STEPS, self.wide[rows]
        scales = 2.0**-x.bits / steps
        shift = min(to_fixed_point(float(scales.max()))[1], 62)
        multipliers = self.builder.constant(np.floor(scales * 2.0**shift - 1).astype(np.int32))
        op = FixedPointLinear((0,), (shift,), 0)
        rounded = self._apply(node, op, x.value, multipliers, part="/round")
        cache = self.builder.state(found.name, np.zeros(found.shape, np.int8))
        updated = self._apply(node, node.op, cache, rounded, self._plain[positions])
        self.builder.update(cache, updated)
        return _Cache(updated, steps)

    def _is_rotated(self, value: Value) -> bool:
        node = self._producers[value]
        if isinstance(node.op, Reshape | Transpose):
            return self._is_rotated(node.inputs[0])
        return isinstance(node.op, RotatePairs)

    def _with_cache(self, node: Node, bits: int) -> Wide:
        """Steps along the sum go into the other operand's gains, and others into the scales."""
        source, (cache, steps) = node.inputs[0], self._caches[node.inputs[1]]
        if source in self._shares:
            rows, scales = self._shares[source], steps.swapaxes(-1, -2)
        else:
            gains = np.rint(steps / steps.max() * np.iinfo(np.int16).max).astype(np.int16)
            queries, name = self.wide[source], node.name.replace(CACHE, "/")
            rows = self._products.rows(name, queries, self.builder.constant(gains), passes=2)
            scales = steps.max()
        return self._products.with_cache(node.name, rows, cache, np.asarray(scales), bits)

    def _softmax(self, node: Node, op: Softmax) -> Rows:
        visible, scores, _ = self._producers[node.inputs[0]].inputs
        columns, limits = self._producers[visible].inputs
        logits, numbers = self.wide[scores], np.asarray(columns.data)
        halvings = op.beta / math.log(2) * 2.0 ** (wide.WidePowers.FRACTION_BITS - logits.bits)
        narrow = self.builder.constant(
            numbers.astype(np.int16 if len(numbers) <= 1 << 15 else np.int32)
        )
        inputs = logits.value, narrow, self._plain[limits]
        powers = self._apply(node, wide.WidePowers(*to_fixed_point(halvings)), *inputs)
        return Rows(
            self._apply(node, wide.RowBytes(2), powers, part="/bytes"),
            self._apply(node, wide.InverseTotal(), powers, part="/total"),
            2.0 ** (8 - wide.INVERSE_BITS),
        )
