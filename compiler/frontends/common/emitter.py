"""A graph builder with the NumPy-like vocabulary that ONNX and PyTorch share."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.ops.elementwise import Binary, Cast, Unary, Where
from tilewright.compiler.ops.movement import Concatenate, Expand, Gather, resolve_axis
from tilewright.compiler.ops.nn import MatMul
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.ops.selection import GatherElements, TopK
from tilewright.compiler.ops.shapes import broadcast_shape

WIDENED_NOTE = "16-bit floats are widened: inputs, sums and outputs are float32"


def _refuse_empty(*values: Value) -> None:
    if any(0 in value.shape for value in values):
        raise TilewrightError("tensors with no elements are not supported")


class Emitter(GraphBuilder):
    """Nodes are named after `scope`, the model's node that is being imported. Empty tensors, which
    shape arithmetic makes, are constants that no node reads."""

    scope = ""

    def apply(self, op: Operator, *inputs: Value, name: str | None = None) -> Value:
        _refuse_empty(*inputs)
        # Only the layer itself takes the plain name, whatever is emitted before it.
        moves = op.name in ("reshape", "transpose")
        result = super().apply(op, *inputs, name=name or self.scope + f"/{op.name}" * moves)
        if moves:  # Changes of layout merge and travel, so those that are left are no one node's.
            self._origins.pop(result.name, None)
        return result

    def defer(self, op: Operator, *inputs: Value) -> Value:
        """Apply an operator to constants without folding it, so that a later pass can see it."""
        node = Node.apply(self._names.fresh(self.scope), op, inputs)
        self._nodes.append(node)
        self._defined.add(node.output)
        return node.output

    def inputs_behind(self, value: Value) -> list[Value]:
        """The model's inputs that a value depends on."""
        needed = {value}
        for node in reversed(self._nodes):
            if node.output in needed:
                needed.update(node.inputs)
        return [port.value for port in self._inputs.values() if port.value in needed]

    def like(self, operand: Value | float, dtype: str) -> Value:
        """A Python number as a constant of the dtype; a value as it is."""
        if isinstance(operand, Value):
            return operand
        with np.errstate(over="ignore"):
            return self.constant(np.array(operand).astype(dtype))

    def full(self, shape: Sequence[int], fill: Value) -> Value:
        if 0 in shape:
            return self.constant(np.zeros(shape, fill.dtype))
        return self.expand(self.reshape(fill, ()), shape)

    def arange(self, start: float, stop: float, step: float) -> Value:
        count = max(math.ceil((stop - start) / step), 0)
        limits.check_tensor(self.scope, (count,), "int64")
        return self.constant(start + np.arange(count) * step)

    def unary(self, function: str, value: Value, *parameters: float) -> Value:
        return self.apply(Unary(function, parameters), value)

    def binary(self, function: str, a: Value | float, b: Value | float) -> Value:
        dtype = next(operand.dtype for operand in (a, b) if isinstance(operand, Value))
        return self.apply(Binary(function), self.like(a, dtype), self.like(b, dtype))

    def scaled(self, value: Value, factor: float) -> Value:
        return value if factor == 1 else self.binary("multiply", value, factor)

    def power(self, base: Value, exponent: Value | float) -> Value:
        exponent = self.like(exponent, "float64")
        is_scalar = math.prod(exponent.shape) == 1 and len(exponent.shape) <= len(base.shape)
        if is_scalar and exponent.data is not None and exponent.data.item() in (2, 3):
            square = self.unary("square", base)
            return square if exponent.data == 2 else self.binary("multiply", square, base)
        dtype = base.dtype if "float" in base.dtype else "float64"
        result = self.binary("power", self.cast(base, dtype), self.cast(exponent, dtype))
        return self.cast(result, base.dtype)

    def where(self, condition: Value, then: Value | float, otherwise: Value | float) -> Value:
        dtype = next((v.dtype for v in (then, otherwise) if isinstance(v, Value)), "float32")
        return self.apply(Where(), condition, self.like(then, dtype), self.like(otherwise, dtype))

    def cast(self, value: Value, dtype: str) -> Value:
        if 0 in value.shape:
            return self.constant(np.zeros(value.shape, dtype))
        return value if value.dtype == dtype else self.apply(Cast(dtype), value)

    def reduce(
        self, function: str, value: Value, axes: Iterable[int], keep_dims: bool = False
    ) -> Value:
        chosen = tuple(sorted({resolve_axis(axis, len(value.shape)) for axis in axes}))
        return self.apply(Reduce(function, chosen, keep_dims), value) if chosen else value

    def top_k(self, value: Value, count: int, axis: int, largest: bool) -> list[Value]:
        """The values and their positions."""
        positions = self.apply(TopK(count, axis, not largest), value)
        return [self.apply(GatherElements(axis), value, positions), positions]

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        _refuse_empty(value)
        return rearrange.reshape(self, value, shape)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        return rearrange.transpose(self, value, order)

    def swap_axes(self, value: Value, first: int = -2, second: int = -1) -> Value:
        order = list(range(len(value.shape)))
        first, second = (resolve_axis(axis, len(order)) for axis in (first, second))
        order[first], order[second] = second, first
        return self.transpose(value, order)

    def unsqueeze(self, value: Value, axes: Sequence[int]) -> Value:
        shape = list(value.shape)
        for axis in sorted(resolve_axis(axis, len(shape) + len(axes)) for axis in axes):
            shape.insert(axis, 1)
        return self.reshape(value, shape)

    def squeeze(self, value: Value, axes: Iterable[int]) -> Value:
        gone = {resolve_axis(axis, len(value.shape)) for axis in axes}
        return self.reshape(value, [n for axis, n in enumerate(value.shape) if axis not in gone])

    def expand(self, value: Value, shape: Sequence[int]) -> Value:
        expanded = broadcast_shape(value.shape, tuple(shape))
        if math.prod(expanded) == math.prod(value.shape):
            return self.reshape(value, expanded)
        return self.apply(Expand(expanded), value)

    def slice(self, value: Value, slices: dict[int, slice]) -> Value:
        return rearrange.take_slices(self, value, slices)

    def select(self, value: Value, axis: int, index: int) -> Value:
        return self.squeeze(self.slice(value, {axis: slice(index, index + 1 or None)}), [axis])

    def split(self, value: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        return rearrange.split(self, value, axis, sizes)

    def stack(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return self.concatenate([self.unsqueeze(part, [axis]) for part in parts], axis)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        filled = [part for part in parts if 0 not in part.shape] or parts[:1]
        return filled[0] if len(filled) == 1 else self.apply(Concatenate(axis), *filled)

    def positions(self, shape: Sequence[int]) -> Value:
        """Each element's own row-major position, for a gather to turn indices into targets."""
        limits.check_tensor(self.scope, shape, "int32")
        return self.constant(np.arange(math.prod(shape), dtype=np.int32).reshape(shape))

    def scatter(self, rows: Value, targets: Value, updates: Value) -> Value:
        """`rows[targets] = updates`, as a gather from both. Of equal targets, the last wins.
        Targets that depend on an input are each compared with every row."""
        count, targets = rows.shape[0], self.reshape(targets, [-1])
        new = self.binary("add", self.positions(targets.shape), count)
        if targets.data is None or new.data is None:
            own = self.positions((count, 1))
            hits = self.where(self.binary("equal", own, targets), new, own)
            sources = self.reduce("max", hits, [1])
        else:
            chosen = np.arange(count, dtype=np.int32)
            chosen[targets.data] = new.data
            sources = self.constant(chosen)
        both = self.concatenate([rows, self.reshape(updates, (-1, *rows.shape[1:]))], 0)
        return self.apply(Gather(), both, sources)

    def linear(self, value: Value, weights: Value, bias: Value | None = None) -> Value:
        """`value` times the transpose of `weights`; either may be a vector."""
        rows = self.unsqueeze(value, [0]) if len(value.shape) == 1 else value
        columns = self.unsqueeze(weights, [0]) if len(weights.shape) == 1 else weights
        product = self.apply(MatMul(), rows, columns)
        if bias:
            product = self.binary("add", product, bias)
        return self.squeeze(
            product, [a for a, v in ((-2, value), (-1, weights)) if len(v.shape) == 1]
        )

    def matmul(self, a: Value, b: Value) -> Value:
        return self.linear(a, self.swap_axes(b) if len(b.shape) > 1 else b)

    def triangle(self, value: Value, diagonal: int, upper: bool) -> Value:
        rows, columns = value.shape[-2:]
        offsets = np.arange(columns) - np.arange(rows)[:, None]
        kept = offsets >= diagonal if upper else offsets <= diagonal
        return self.where(self.constant(kept), value, 0)
