"""Giving a dynamically quantised graph its float layers back, for the quantiser to calibrate.

But for its rounding, each value between a dynamic quantisation and the scaling of the sums is some
float value times powers of the run-time scales:

    stored - zero = x / scale
    sums          = conv(x, weights) / scale
    sums * scale  = conv(x, weights)

Where the powers cancel, the float value takes over. A model that uses its integers or scales in
any other way keeps the operators that give them, so no result changes its meaning.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.dynamic import (
    DynamicQuantize,
    DynamicScale,
    DynamicZeroPoint,
    PadWithZeroPoint,
    RemoveZeroPoint,
)
from tilewright.compiler.ops.elementwise import Binary, Cast, DequantizeChannels
from tilewright.compiler.ops.movement import Pad, Reshape, Slice, Transpose
from tilewright.compiler.ops.nn import Conv2D, MatMul
from tilewright.compiler.ops.quantized import QuantizedConv2D, QuantizedMatMul
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.ops.tflite_kernels import Recenter
from tilewright.compiler.passes.fold_padding import fold_padding
from tilewright.compiler.passes.join_blocks import join_blocks
from tilewright.compiler.passes.simplify import simplify

_ONE = Value.constant("one", np.ones((), np.float32))

_Bounds = tuple[Value, ...]
"""The least and the greatest value that a run-time scale comes from, which identify it."""

_Offset = tuple[_Bounds, str]
"""A run-time zero point, as int8 or as uint8."""


class _Meaning(NamedTuple):
    """`real`, times the scales in `times`, over those in `over`, plus a zero point."""

    real: Value
    times: tuple[_Bounds, ...] = ()
    over: tuple[_Bounds, ...] = ()
    offset: _Offset | None = None


class _Product(NamedTuple):
    """A layer that gives raw sums, and the zero points that have been taken out of them."""

    node: Node
    zeros: dict[int, Value]  # by operand


def without_dynamic_quantization(graph: Graph) -> Graph:
    if not any(isinstance(node.op, DynamicQuantize) for node in graph.nodes):
        return graph
    restorer = _Restorer(graph)
    for node in graph.nodes:
        restorer.visit(node)
    return simplify(join_blocks(fold_padding(restorer.rewriter.finish())))


class _Restorer:
    def __init__(self, graph: Graph) -> None:
        self.rewriter = Rewriter(graph)
        self._meanings: dict[Value, _Meaning] = {}
        self._zeros: dict[Value, _Offset] = {}
        self._products: dict[Value, _Product] = {}

    def visit(self, node: Node) -> None:
        self.rewriter.keep(node)
        if isinstance(node.op, DynamicZeroPoint):
            self._zeros[node.output] = node.inputs, "int8"
        elif isinstance(node.op, Recenter | Reshape) and node.inputs[0] in self._zeros:
            self._zeros[node.output] = self._zeros[node.inputs[0]][0], node.output.dtype
        elif meaning := self._meaning(node):
            is_plain = not (meaning.times or meaning.over or meaning.offset)
            if not is_plain:
                self._meanings[node.output] = meaning
            elif (meaning.real.shape, "float32") == (node.output.shape, node.output.dtype):
                self.rewriter.substitute(node.output, meaning.real)

    def _meaning(self, node: Node) -> _Meaning | None:
        first = self._meanings.get(node.inputs[0]) if node.inputs else None
        match node.op:
            case DynamicScale():
                return _Meaning(_ONE, (node.inputs,))
            case DynamicQuantize(rule):
                real, bounds = self.rewriter.current(node.inputs[0]), node.inputs[1:]
                return _Meaning(
                    real, (), (bounds,), None if rule == "symmetric" else (bounds, "int8")
                )
            case QuantizedConv2D(output=None) | QuantizedMatMul(output=None):
                self._products[node.output] = _Product(node, {})
                return self._layer(self._products[node.output])
            case RemoveZeroPoint(operand) if product := self._products.get(node.inputs[0]):
                zeros = product.zeros | {operand: node.inputs[1]}
                self._products[node.output] = product._replace(zeros=zeros)
                return self._layer(self._products[node.output])
            case Binary("multiply"):
                return self._multiplied(node, *map(self._factor, node.inputs))
            case DequantizeChannels() if first:
                steps = self._centred(first, node.inputs[2])
                return self._multiplied(node, steps, self._factor(node.inputs[1]))
        return first and self._carried(node, first)

    def _carried(self, node: Node, source: _Meaning) -> _Meaning | None:
        """Through an operator that does the same to the float value."""
        op: Operator = node.op
        match op:
            case Cast("float32") if not source.offset:
                return source
            case Recenter() if source.offset:
                return source._replace(offset=(source.offset[0], node.output.dtype))
            case PadWithZeroPoint((top, left, bottom, right)):
                if not self._centred(source, node.inputs[1]):
                    return None
                op = Pad(((0, 0), (top, bottom), (left, right), (0, 0)))
            case Reshape() | Transpose() | Slice():
                pass
            case Reduce("sum") if not source.offset:
                pass
            case _:
                return None
        if source.real.shape != node.inputs[0].shape:
            return None
        return source._replace(real=self.rewriter.apply(op, source.real, name=node.name))

    def _centred(self, stored: _Meaning, zero: Value) -> _Meaning | None:
        is_its_own = stored.offset and stored.offset == self._zeros.get(zero)
        return stored._replace(offset=None) if is_its_own else None

    def _factor(self, value: Value) -> _Meaning:
        return self._meanings.get(value) or _Meaning(self.rewriter.current(value))

    def _multiplied(self, node: Node, a: _Meaning | None, b: _Meaning) -> _Meaning | None:
        if not a or a.offset or b.offset or node.output.dtype != "float32":
            return None
        if not (a.times or a.over or b.times or b.over):
            return None
        return _product(
            self.rewriter.apply(Binary("multiply"), a.real, b.real, name=node.name), a, b
        )

    def _layer(self, product: _Product) -> _Meaning | None:
        node, op = product.node, product.node.op
        assert isinstance(op, QuantizedConv2D | QuantizedMatMul)
        if self._meanings.keys().isdisjoint(node.inputs):
            return None
        a = self._operand(product, 0, op.input_zero)
        b = a and self._operand(product, 1, op.weight_zero)
        if not (a and b):
            return None
        layer = Conv2D(op.window, op.groups) if isinstance(op, QuantizedConv2D) else MatMul()
        # The float layer takes the name, since the integer one before it is then dropped.
        return _product(self.rewriter.apply(layer, a.real, b.real, name=node.name), a, b)

    def _operand(self, product: _Product, place: int, known_zero: int) -> _Meaning | None:
        """An operand less its zero point."""
        stored, zero = product.node.inputs[place], product.zeros.get(place)
        if meaning := self._meanings.get(stored):
            if zero:
                return self._centred(meaning, zero)
            return None if meaning.offset or known_zero else meaning
        zero = zero or Value.constant("zero", np.asarray(known_zero, np.int8))
        name = f"{product.node.name}/operand"
        if place and zero.shape:  # It lies along the result's channels, which are the rows here.
            is_conv = isinstance(product.node.op, QuantizedConv2D)
            along = (-1, 1, 1, 1) if is_conv else (*zero.shape[:-2], -1, 1)
            zero = self.rewriter.apply(Reshape(along), zero, name=name)
        return _Meaning(self.rewriter.apply(DequantizeChannels(), stored, _ONE, zero, name=name))


def _product(real: Value, a: _Meaning, b: _Meaning) -> _Meaning:
    """With the scales of both factors, less those that cancel."""
    times, over = [], [*a.over, *b.over]
    for scale in (*a.times, *b.times):
        if scale in over:
            over.remove(scale)
        else:
            times.append(scale)
    return _Meaning(real, tuple(times), tuple(over))
