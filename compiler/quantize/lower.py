"""From a float graph with quantise and dequantise annotations to integer operators.

This is the one road to integers for QDQ models and for the quantiser. Each float node stays in the
graph, and is dropped if its integer form leaves nothing that reads it.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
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
from tilewright.compiler.ops.nn import AveragePool, Conv2D, LayerNorm, MatMul, MaxPool, Softmax
from tilewright.compiler.ops.quantized import QuantizedMaxPool
from tilewright.compiler.ops.reductions import ArgMax, Reduce
from tilewright.compiler.ops.tflite_kernels import Recenter
from tilewright.compiler.passes.fold_constants import fold_constants
from tilewright.compiler.passes.fold_padding import fold_padding
from tilewright.compiler.quantize import layers, resizing, rows, vector_layers
from tilewright.compiler.quantize.grids import ZERO_SHIFTS, Grid, carried_inputs, wanted_grids
from tilewright.compiler.quantize.layers import Operand
from tilewright.compiler.quantize.linear import Linear, Term, combined, rounded_sum, sum_onto_a_term
from tilewright.compiler.quantize.tables import Mapped
from tilewright.compiler.quantize.weights import Weights


def lower_to_integers(
    graph: Graph,
    within_a_step: bool = True,
    in_float: Container[str] = (),
    typical_inputs: Mapping[str, float] | None = None,
) -> Graph:
    """With `within_a_step`, a node stays in float unless its integer form is sure to be that near
    to it. The quantiser promises no such thing, and takes cheaper forms. The nodes named
    `in_float` are left as they are. `typical_inputs` has the mean magnitude of what each norm
    reads, by the norm's name, where that is known."""
    lowering = _Lowering(graph, within_a_step, typical_inputs or {})
    for node in graph.nodes:
        if node.name in in_float:
            lowering.rewriter.keep(node)
        else:
            lowering.visit(node)
    return fold_padding(fold_constants(lowering.rewriter.finish()))


class _Lowering:
    def __init__(
        self, graph: Graph, within_a_step: bool, typical_inputs: Mapping[str, float]
    ) -> None:
        self.rewriter, self._typical_inputs = Rewriter(graph), typical_inputs
        self._within_a_step, self._wanted = within_a_step, wanted_grids(graph)
        self._rounded: dict[Value, Value] = {}  # computed straight onto the wanted grid
        self._mapped: dict[Value, Mapped] = {}
        self._linear: dict[Value, Linear] = {}
        self._weights: dict[Value, Weights] = {}
        self._resizes: dict[Value, Node] = {}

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
        elif isinstance(node.op, Clip) and node.inputs[0] in self._rounded:
            self._rounded[node.output] = self._rounded[node.inputs[0]]
        elif isinstance(node.op, ArgMax):
            self._arg_max(node)
        elif resizing.is_linear_resize(node):
            self._resize(node)
        elif carried_inputs(node):
            if not self._tabulate(node):
                self._move(node)
        else:
            self._extend_sum(node)
            is_table = self._tabulate(node) and not self._is_quicker_than_a_table(node)
            grid = None if is_table else self._wanted.get(node.output)
            if grid and (result := self._arithmetic(node, grid)):
                self._rounded[node.output] = result

    def _quantize(self, node: Node, op: Quantize) -> None:
        result = self._round(node.inputs[0], Grid.of(op), node.name)
        if op.dtype == "uint8":
            self._mapped[node.output] = Mapped(result, np.arange(256, dtype=np.uint8))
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
        grid = Grid.whole(source.dtype, op.scale, op.zero_point - ZERO_SHIFTS[stored.dtype])
        self._mapped[node.output] = Mapped.dequantizing(source, grid)
        real = self.rewriter.apply(Dequantize(grid.scale, grid.zero), source, name=node.name)
        self.rewriter.substitute(node.output, real)

    def _round(self, value: Value, grid: Grid, name: str) -> Value:
        """A float value as integers."""
        if value in self._rounded:
            return self._rounded[value]
        known, linear = self._mapped.get(value), self._sum_for(value)
        if known and known.is_on(grid):
            return known.source
        is_byte_table = known and known.source.dtype == grid.dtype == "int8"
        is_sum = linear is not None and linear.terms and not is_byte_table
        if linear and is_sum and (result := rounded_sum(self.rewriter, linear, grid, name)):
            return result
        if known and (result := known.rounded(self.rewriter, grid, name, self._within_a_step)):
            return result
        op = Quantize(grid.scale, grid.zero, grid.dtype, grid.rounding)
        result = self.rewriter.apply(op, self.rewriter.current(value), name=name)
        if not grid.is_clipped:
            return result
        return self.rewriter.apply(Clip(grid.low, grid.high), result, name=f"{name}/clip")

    def _operand(self, value: Value, channel_axis: int | None = None) -> Operand | None:
        if value in self._weights:
            return self._weights[value].as_operand(value.name, channel_axis)
        known = self._mapped.get(value)
        if known and known.grid:
            return Operand(known.source, known.grid.scale, known.grid.zero)
        return None

    def _constant(self, value: Value) -> NDArray[Any] | None:
        return self._weights[value].reals() if value in self._weights else value.data

    def _layer(self, node: Node) -> None:
        image = self._operand(node.inputs[0])
        if image is None:
            return
        weights = self._operand(node.inputs[1], layers.channel_axis(node))
        if weights is None or weights.value.dtype != "int8":
            self._stays_in_float(node, "its weights are not on int8 grids")
            return
        is_int8 = image.value.dtype == "int8"
        if is_int8 and not layers.sum_fits_int32(node, image, weights):
            self._stays_in_float(node, "its sums may overflow int32")
            return
        bias = self._constant(node.inputs[2]) if node.inputs[2:] else np.zeros(())
        if node.output in self._wanted and bias is not None and np.isfinite(bias).all():
            grid = self._wanted[node.output]
            if result := layers.rounded_layer(self.rewriter, node, image, weights, bias, grid):
                self._rounded[node.output] = result
                return
        if is_int8:
            real = layers.wide_layer(self.rewriter, node, image, weights)
            self.rewriter.substitute(node.output, real)
        else:
            self._stays_in_float(node, "its input is int16, and no integer type holds its result")

    def _stays_in_float(self, node: Node, cause: str) -> None:
        self.rewriter.note(f"'{node.name}' stays in float: {cause}")

    def _move(self, node: Node) -> None:
        carried, grid = carried_inputs(node), self._wanted.get(node.output)
        first, joins = self._mapped.get(carried[0]), isinstance(node.op, Binary | Where)
        # Where nothing is an integer yet, one rounding after the node is less work than two before.
        joins &= any(v in self._rounded or v in self._mapped for v in carried)
        if carried[0] in self._weights and (moved := self._weights[carried[0]].moved(node)):
            self._weights[node.output] = moved
        elif isinstance(node.op, MaxPool) and node.output.dtype == "int8":
            pooled = self._move_integers(node, [self.rewriter.current(carried[0])], 0)
            self.rewriter.substitute(node.output, pooled)
        elif grid and (
            carried[0] in self._rounded or joins or isinstance(node.op, Concatenate | Pad)
        ):
            parts = [self._round(value, grid, f"{value.name}/requantize") for value in carried]
            fill = int(grid.quantize(node.op.value)) if isinstance(node.op, Pad) else 0
            self._rounded[node.output] = self._move_integers(node, parts, fill)
        elif first and all(self._has_table(value, first.table) for value in carried):
            stored = first.stored_for(node.op.value) if isinstance(node.op, Pad) else 0
            compares = isinstance(node.op, MaxPool | Reduce | Binary)
            if stored is not None and (first.rises() or not compares):
                sources = [self._mapped[value].source for value in carried]
                self._map(node, replace(first, source=self._move_integers(node, sources, stored)))

    def _map(self, node: Node, mapped: Mapped) -> None:
        self._mapped[node.output] = mapped
        if mapped.grid:
            op = Dequantize(mapped.grid.scale, mapped.grid.zero)
            real = self.rewriter.apply(op, mapped.source, name=f"{node.name}/dequantize")
            self.rewriter.substitute(node.output, real)

    def _has_table(self, value: Value, table: NDArray[Any]) -> bool:
        return value in self._mapped and np.array_equal(self._mapped[value].table, table)

    def _move_integers(self, node: Node, parts: Sequence[Value], fill: int) -> Value:
        op: Operator = node.op
        if isinstance(op, Pad):
            op = replace(op, value=fill)
        elif isinstance(op, MaxPool) and parts[0].dtype == "int8":
            op = QuantizedMaxPool(op.kernel, op.window)
        integers = dict(zip(carried_inputs(node), parts, strict=True))
        inputs = (integers.get(value) or self.rewriter.current(value) for value in node.inputs)
        return self.rewriter.apply(op, *inputs, name=node.name)

    def _arg_max(self, node: Node) -> None:
        known = self._mapped.get(node.inputs[0])
        if known and known.rises(strictly=True):
            position = self.rewriter.apply(node.op, known.source, name=node.name)
            self.rewriter.substitute(node.output, position)

    def _resize(self, node: Node) -> None:
        """The result is on the source's grid, so it must be wanted on one that is no finer."""
        self._resizes[node.output], steps = node, [node]
        earlier = self._resizes.get(node.inputs[0])
        if earlier and resizing.are_one_blend(earlier, node):
            steps.insert(0, earlier)
        known, grid = self._mapped.get(steps[0].inputs[0]), self._wanted.get(node.output)
        if not (known and known.grid and grid) or known.source.dtype != "int8":
            return
        if self._within_a_step and resizing.ERROR_STEPS * known.grid.scale >= grid.scale:
            return
        result = resizing.blended(self.rewriter, known.source, steps)
        self._mapped[node.output] = replace(known, source=result)

    def _tabulate(self, node: Node) -> bool:
        """Extend a table by an elementwise node that reads one integer value and scalars."""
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
        self._mapped[node.output] = Mapped(source, table.data, function=function)
        return True

    def _is_quicker_than_a_table(self, node: Node) -> bool:
        """One for int16 is read an element at a time, so a clip or a square is better computed."""
        is_square = node.op == Binary("multiply") and node.inputs[0] is node.inputs[1]
        is_simple = is_square or isinstance(node.op, Clip)
        return is_simple and self._mapped[node.output].source.dtype == "int16"

    def _sum_for(self, value: Value) -> Linear | None:
        if value.dtype != "float32":
            return None
        if (constant := self._constant(value)) is not None:
            return Linear(offset=constant.astype(np.float64))
        if operand := self._operand(value):
            return Linear((Term(operand.value, operand.zero, operand.scale),))
        return self._linear.get(value)

    def _extend_sum(self, node: Node) -> None:
        if isinstance(node.op, Binary):
            a, b = map(self._sum_for, node.inputs)
            linear = a and b and combined(node.op.function, a, b)
            if linear and linear.shape == node.output.shape:
                self._linear[node.output] = linear

    def _arithmetic(self, node: Node, grid: Grid) -> Value | None:
        operands = [operand for value in node.inputs if (operand := self._operand(value))]
        if len(operands) == len(node.inputs) and (
            result := self._of_operands(node, operands, grid)
        ):
            return result
        if node.output in self._linear:
            arguments = self.rewriter, self._linear[node.output], grid, node.name
            is_loose = grid.dtype == "int16" and not self._within_a_step
            return (sum_onto_a_term(*arguments) if is_loose else None) or rounded_sum(*arguments)
        if isinstance(node.op, Clip) and (linear := self._sum_for(node.inputs[0])) and linear.terms:
            return rounded_sum(self.rewriter, linear, grid.clipped(node.op), node.name)
        source, constants = self._operand(node.inputs[0]), [*map(self._constant, node.inputs[1:])]
        if source is None or any(constant is None for constant in constants):
            return None
        if isinstance(node.op, LayerNorm):
            typical = self._typical_inputs.get(node.name, 0.0)
            return rows.norm(
                self.rewriter, node, source, constants, grid, self._within_a_step, typical
            )
        if node.op == Binary("prelu"):
            return vector_layers.prelu(self.rewriter, node, source, constants[0], grid)
        return None

    def _of_operands(self, node: Node, operands: list[Operand], grid: Grid) -> Value | None:
        match node.op:
            case Softmax():
                return rows.softmax(self.rewriter, node, operands, grid, self._within_a_step)
            case Reduce():
                return vector_layers.total(self.rewriter, node, operands[0], grid)
            case Binary(function):
                op = vector_layers.arithmetic(function, operands[0], operands[1], grid)
            case AveragePool():
                op = vector_layers.average_pool(node.op, operands[0], grid)
            case _:
                return None
        values = (operand.value for operand in operands)
        return self.rewriter.apply(op, *values, name=node.name) if op else None
