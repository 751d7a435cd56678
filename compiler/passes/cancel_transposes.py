"""Putting off every transpose until an operator needs it, so that opposite ones cancel.

Front ends for channels-first formats wrap each window operator in a pair of transposes. Here the
operators between two of them run in whichever layout their input is already in.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator, OpKind
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.dynamic import DynamicQuantize
from tilewright.compiler.ops.elementwise import Binary, DequantizeChannels, Where
from tilewright.compiler.ops.movement import Concatenate, Pad, Reshape, Slice, Tile, Transpose
from tilewright.compiler.ops.nn import LayerNorm, MatMul, Softmax
from tilewright.compiler.ops.quantized import (
    Lookup,
    QuantizedAdd,
    QuantizedMatMul,
    QuantizedMultiply,
)
from tilewright.compiler.ops.reductions import ArgMax, CumulativeSum, Reduce
from tilewright.compiler.ops.resize import Resize
from tilewright.compiler.passes.views import View

_T = TypeVar("_T")
_BROADCASTING = Binary, Where, DequantizeChannels, DynamicQuantize, QuantizedAdd, QuantizedMultiply


def cancel_transposes(graph: Graph) -> Graph:
    layouts = _Layouts(Rewriter(graph))
    for node in graph.nodes:
        layouts.visit(node)
    for port in graph.outputs:
        layouts.rewriter.substitute(port.value, layouts.realize(layouts.view(port.value)))
    return layouts.rewriter.finish()


class _Layouts:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self._views: dict[Value, View] = {}
        self._realized: dict[View, Value] = {}

    def view(self, value: Value) -> View:
        return self._views.get(value) or View.of(value)

    def visit(self, node: Node) -> None:
        op, views = node.op, [self.view(value) for value in node.inputs]
        if all(value.data is not None for value in node.inputs):
            self.rewriter.keep(node)
            return
        if isinstance(op, Reshape):
            result = views[0].reshaped(node.output.shape)
        elif isinstance(op, Transpose):
            order = [axis % len(op.permutation) for axis in op.permutation]
            result = replace(self._transpose(views[0], order), name=node.name)
        elif isinstance(op, Lookup) or (op.kind is OpKind.ELEMENTWISE and len(views) == 1):
            base = self.rewriter.apply(
                op, views[0].base, *map(self.realize, views[1:]), name=node.name
            )
            result = replace(views[0], base=base)
        elif isinstance(op, Reduce) and op.function in ("min", "max") and not node.output.shape:
            # The extreme of a whole tensor is the same in any order.
            base = views[0].base
            whole = replace(op, axes=tuple(range(len(base.shape))))
            result = self._apply(node, whole, [View.of(base)])
        elif isinstance(op, _BROADCASTING):
            result = self._broadcast(node, views)
        else:
            if isinstance(op, MatMul | QuantizedMatMul):
                views[:2] = self._sum_in_storage_order(views[0], views[1])
            result = self._along_axes(node, views) or self._apply(node, op, views)
        self._views[node.output] = result

    def realize(self, view: View) -> Value:
        """A value that holds the view's elements in row-major order."""
        if view not in self._realized:
            value = view.base
            if not view.is_contiguous:
                order = view.storage_order()
                stored = view.transposed(order)
                if stored and stored.is_contiguous and stored.shape == value.shape:
                    permutation = _inverse(order)
                else:
                    runs = sorted(view.runs, key=lambda run: -run.stride)
                    value = self.realize(View.of(value).reshaped(run.extent for run in runs))
                    permutation = tuple(map(runs.index, view.runs))
                value = self.rewriter.apply(Transpose(permutation), value, name=view.name)
            if value.shape != view.shape:
                value = self.rewriter.apply(Reshape(view.shape), value, name=f"{value.name}/view")
            self._realized[view] = value
        return self._realized[view]

    def _transpose(self, view: View, order: Sequence[int]) -> View:
        moved = view.transposed(order) or View.of(self.realize(view)).transposed(order)
        assert moved, "every axis of a whole value is one run"
        return moved

    def _apply(self, node: Node, op: Operator, views: Sequence[View]) -> View:
        return View.of(self.rewriter.apply(op, *map(self.realize, views), name=node.name))

    def _aligned(self, views: Sequence[View], order: Sequence[int]) -> list[View]:
        padded = (v.reshaped((1,) * (len(order) - len(v.shape)) + v.shape) for v in views)
        return [self._transpose(view, order) for view in padded]

    def _broadcast(self, node: Node, views: list[View]) -> View:
        shape = node.output.shape
        leader = _leader(views)
        if leader.shape == shape and all(
            math.prod(view.shape) == 1 or (view.runs, view.shape) == (leader.runs, shape)
            for view in views
        ):
            operands = [
                View.of(view.base).reshaped(leader.base.shape if view.runs else ())
                for view in views
            ]
            result = self._apply(node, node.op, operands).base
            return replace(leader, base=result)
        order = leader.storage_order() if len(leader.shape) == len(shape) else range(len(shape))
        operands, stored = self._aligned(views, order), _permuted(shape, order)
        long = [axis for axis, extent in enumerate(stored) if extent > 1]
        if [stored[axis] for axis in long] == [n for n in leader.base.shape if n > 1]:
            # Taking the base's own axes of extent 1 leaves no reshape between producer and user.
            for index, view in enumerate(operands):
                extents = (view.shape[axis] for axis in long)
                operands[index] = view.reshaped(
                    [next(extents) if n > 1 else 1 for n in leader.base.shape]
                )
        result_view = replace(self._apply(node, node.op, operands), name=leader.name)
        return self._transpose(result_view.reshaped(stored), _inverse(order))

    def _along_axes(self, node: Node, views: list[View]) -> View | None:
        """For operators that only need their attributes reordered."""
        leader = _leader(views) if isinstance(node.op, Concatenate) else views[0]
        order = leader.storage_order()
        if list(order) == sorted(order) or (op := _reordered(node.op, order)) is None:
            return None
        result = replace(self._apply(node, op, self._aligned(views, order)), name=leader.name)
        if isinstance(op, Reduce | ArgMax) and not op.keep_dims:
            gone = op.axes if isinstance(op, Reduce) else (op.axis,)
            order = tuple(axis for place, axis in enumerate(order) if place not in gone)
        return self._transpose(result, _inverse(order))

    def _sum_in_storage_order(self, a: View, b: View) -> list[View]:
        """A dense layer after a flatten reorders its weights, rather than its input."""
        axes = a.axes()
        if not axes or len(axes[-1]) < 2:
            return [a, b]
        runs = axes[-1]
        order = sorted(range(len(runs)), key=lambda index: -runs[index].stride)

        def reorder(view: View) -> View:
            factored = view.reshaped((math.prod(view.shape[:-1]), *(run.extent for run in runs)))
            return self._transpose(factored, (0, *(i + 1 for i in order))).reshaped(view.shape)

        return [reorder(a), reorder(b)] if reorder(a).is_contiguous else [a, b]


def _leader(views: Sequence[View]) -> View:
    """The operand whose layout the others take: the largest, and one that is owed a transpose."""
    return max(views, key=lambda v: (v.base.data is None, math.prod(v.shape), len(v.runs) > 1))


def _reordered(op: Operator, order: Sequence[int]) -> Operator | None:
    """The operator for inputs whose axes are in another order."""
    place = _inverse(order)
    match op:
        case Concatenate() | Softmax() | Resize() | ArgMax() | CumulativeSum():
            return replace(op, axis=place[op.axis])
        case Reduce() | LayerNorm():
            return replace(op, axes=tuple(sorted(place[axis] for axis in op.axes)))
        case Pad():
            return replace(op, padding=_permuted(op.padding, order))
        case Tile():
            return Tile(_permuted(op.repeats, order))
        case Slice():
            step = op.step and _permuted(op.step, order)
            return Slice(_permuted(op.start, order), _permuted(op.size, order), step)
    return None


def _permuted(items: Sequence[_T], order: Sequence[int]) -> tuple[_T, ...]:
    return tuple(items[axis] for axis in order)


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
