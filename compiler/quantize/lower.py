"""From a float graph with quantise and dequantise annotations to int8 operators.

This is the one road to int8 for QDQ models and for the quantiser. Each float node stays in the
graph, and is dropped if its int8 form leaves nothing that reads it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.folding import folded
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.elementwise import (
    Binary,
    Cast,
    Clip,
    Dequantize,
    DequantizeChannels,
    Quantize,
    Unary,
    Where,
)
from tilewright.compiler.ops.movement import Concatenate, Pad
from tilewright.compiler.ops.nn import AveragePool, Conv2D, MatMul, MaxPool
from tilewright.compiler.ops.quantized import Lookup, QuantizedMaxPool
from tilewright.compiler.ops.tflite_kernels import Recenter
from tilewright.compiler.passes.fold_constants import fold_constants
from tilewright.compiler.passes.fold_padding import fold_padding
from tilewright.compiler.quantize import layers
from tilewright.compiler.quantize.grids import ZERO_SHIFTS, Grid, carried_inputs, wanted_grids
from tilewright.compiler.quantize.layers import Operand
from tilewright.compiler.quantize.weights import Weights

_INT8 = np.arange(-128, 128, dtype=np.int8)


@dataclass(frozen=True)
class _Mapped:
    """A value whose elements are `table[source + 128]`."""

    source: Value
    table: NDArray[Any]
    grid: Grid | None = None  # given when the table only dequantises
    function: str = "requantize"


def lower_to_int8(graph: Graph) -> Graph:
    lowering = _Lowering(graph)
    for node in graph.nodes:
        lowering.visit(node)
    return fold_padding(fold_constants(lowering.rewriter.finish()))


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.rewriter = Rewriter(graph)
        self._wanted = wanted_grids(graph)
        self._rounded: dict[Value, Value] = {}  # computed straight onto the wanted grid
        self._mapped: dict[Value, _Mapped] = {}
        self._weights: dict[Value, Weights] = {}

    def visit(self, node: Node) -> None:
        self.rewriter.keep(node)
        if isinstance(node.op, Quantize) and node.op.dtype in ZERO_SHIFTS:
            self._quantize(node, node.op)
        elif isinstance(node.op, Dequantize) and node.inputs[0].dtype in ZERO_SHIFTS:
            self._dequantize(node, node.op)
        elif isinstance(node.op, DequantizeChannels):
            if weights := Weights.of(node):
                self._weights[node.output] = weights
        elif isinstance(node.op, Conv2D | MatMul):
            self._layer(node)
        elif carried_inputs(node):
            self._move(node)
        elif isinstance(node.op, Clip) and node.inputs[0] in self._rounded:
            self._rounded[node.output] = self._rounded[node.inputs[0]]
        elif not self._tabulate(node):
            grid = self._wanted.get(node.output)
            if grid and (result := self._arithmetic(node, grid)):
                self._rounded[node.output] = result

    def _quantize(self, node: Node, op: Quantize) -> None:
        result = self._round(node.inputs[0], Grid.of(op), node.name)
        if op.dtype == "uint8":
            self._mapped[node.output] = _Mapped(result, np.arange(256, dtype=np.uint8))
            result = self.rewriter.apply(Recenter(), result, name=f"{node.name}/to_uint8")
        self.rewriter.substitute(node.output, result)

    def _dequantize(self, node: Node, op: Dequantize) -> None:
        stored = node.inputs[0]
        source = self.rewriter.current(stored)
        if stored.dtype == "uint8":
            known = self._mapped.get(stored)
            if known and np.array_equal(known.table, np.arange(256)):
                source = known.source
            else:
                source = self.rewriter.apply(Recenter(), source, name=f"{node.name}/to_int8")
        grid = Grid(op.scale, op.zero_point - ZERO_SHIFTS[stored.dtype])
        table = (_INT8.astype(np.float32) - grid.zero) * np.float32(grid.scale)
        self._mapped[node.output] = _Mapped(source, table, grid)
        real = self.rewriter.apply(Dequantize(grid.scale, grid.zero), source, name=node.name)
        self.rewriter.substitute(node.output, real)

    def _round(self, value: Value, grid: Grid, name: str) -> Value:
        """A float value as int8."""
        if value in self._rounded:
            return self._rounded[value]
        if known := self._mapped.get(value):
            table = grid.quantize(known.table)
            if np.array_equal(table, _INT8):
                return known.source
            entries = Value.constant(f"{name}/table", table)
            return self.rewriter.apply(Lookup(known.function), known.source, entries, name=name)
        op = Quantize(grid.scale, grid.zero, "int8", grid.rounding)
        result = self.rewriter.apply(op, self.rewriter.current(value), name=name)
        if (grid.low, grid.high) == (-128, 127):
            return result
        return self.rewriter.apply(Clip(grid.low, grid.high), result, name=f"{name}/clip")

    def _operand(self, value: Value, channel_axis: int | None = None) -> Operand | None:
        if value in self._weights:
            return self._weights[value].as_operand(value.name, channel_axis)
        known = self._mapped.get(value)
        if known and known.grid:
            return Operand(known.source, known.grid.scale, known.grid.zero)
        return None

    def _layer(self, node: Node) -> None:
        image = self._operand(node.inputs[0])
        if image is None:
            return
        weights = self._operand(node.inputs[1], layers.channel_axis(node))
        if weights is None or not layers.sum_fits_int32(node, image, weights):
            cause = (
                "its sums may overflow int32" if weights else "its weights are not on int8 grids"
            )
            self.rewriter.note(f"'{node.name}' stays in float: {cause}")
            return
        bias = self._constant(node.inputs[2]) if node.inputs[2:] else np.zeros(())
        if node.output in self._wanted and bias is not None and np.isfinite(bias).all():
            grid = self._wanted[node.output]
            if result := layers.narrow_layer(self.rewriter, node, image, weights, bias, grid):
                self._rounded[node.output] = result
                return
        real = layers.wide_layer(self.rewriter, node, image, weights)
        self.rewriter.substitute(node.output, real)

    def _constant(self, value: Value) -> NDArray[Any] | None:
        return self._weights[value].reals() if value in self._weights else value.data

    def _move(self, node: Node) -> None:
        carried, grid = carried_inputs(node), self._wanted.get(node.output)
        first = self._mapped.get(carried[0])
        if carried[0] in self._weights and (moved := self._weights[carried[0]].moved(node)):
            self._weights[node.output] = moved
        elif isinstance(node.op, MaxPool) and node.output.dtype == "int8":
            pooled = self._move_int8(node, [self.rewriter.current(carried[0])], 0)
            self.rewriter.substitute(node.output, pooled)
        elif grid and (carried[0] in self._rounded or isinstance(node.op, Concatenate | Pad)):
            parts = [self._round(value, grid, f"{value.name}/requantize") for value in carried]
            fill = int(grid.quantize(node.op.value)) if isinstance(node.op, Pad) else 0
            self._rounded[node.output] = self._move_int8(node, parts, fill)
        elif first and all(self._has_table(value, first.table) for value in carried):
            fills = (
                np.flatnonzero(first.table == node.op.value) if isinstance(node.op, Pad) else [0]
            )
            rises = np.all(first.table[1:] >= first.table[:-1])
            if len(fills) and (rises or not isinstance(node.op, MaxPool)):
                sources = [self._mapped[value].source for value in carried]
                source = self._move_int8(node, sources, int(fills[0]) - 128)
                self._mapped[node.output] = replace(first, source=source)
                if first.grid:
                    op = Dequantize(first.grid.scale, first.grid.zero)
                    real = self.rewriter.apply(op, source, name=f"{node.name}/dequantize")
                    self.rewriter.substitute(node.output, real)

    def _has_table(self, value: Value, table: NDArray[Any]) -> bool:
        return value in self._mapped and np.array_equal(self._mapped[value].table, table)

    def _move_int8(self, node: Node, carried: Sequence[Value], fill: int) -> Value:
        op: Operator = node.op
        if isinstance(op, Pad):
            op = replace(op, value=fill)
        elif isinstance(op, MaxPool):
            op = QuantizedMaxPool(op.kernel, op.window)
        others = map(self.rewriter.current, node.inputs[len(carried) :])
        return self.rewriter.apply(op, *carried, *others, name=node.name)

    def _tabulate(self, node: Node) -> bool:
        """Extend a table by an elementwise node that reads one int8 value and scalars."""
        known = [self._mapped[value] for value in node.inputs if value in self._mapped]
        if not isinstance(node.op, Unary | Binary | Clip | Cast | Where) or not known:
            return False
        source, operands = known[0].source, []
        for value in node.inputs:
            if value in self._mapped and self._mapped[value].source is source:
                operands.append(Value.constant("table", self._mapped[value].table))
            elif value.data is not None and value.data.size == 1:
                operands.append(Value.constant("scalar", value.data.reshape(())))
            else:
                return False
        table = folded(Node.apply(node.name, node.op, operands))
        if table is None or table.data is None or source.shape != node.output.shape:
            return False
        function = node.op.labels[0] if all(each.grid for each in known) else "lookup"
        self._mapped[node.output] = _Mapped(source, table.data, function=function)
        return True

    def _arithmetic(self, node: Node, grid: Grid) -> Value | None:
        operands = [operand for value in node.inputs if (operand := self._operand(value))]
        if len(operands) < len(node.inputs):
            return None
        if isinstance(node.op, Binary):
            op = layers.arithmetic(node.op.function, operands[0], operands[1], grid)
        elif isinstance(node.op, AveragePool):
            op = layers.average_pool(node.op, operands[0], grid)
        else:
            return layers.mean(self.rewriter, node, operands[0], grid)
        values = (operand.value for operand in operands)
        return self.rewriter.apply(op, *values, name=node.name) if op else None
