"""Moving attention's scaling and masks into its softmax.

A mask holds huge negative numbers, which would leave no steps for the scores on a grid that the two
shared. As an input of the softmax, it has a grid of its own.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.graph.rewriter import Rewriter
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary, Where
from tilewright.compiler.ops.movement import Expand, Reshape
from tilewright.compiler.ops.nn import Conv2D, MatMul, Softmax
from tilewright.compiler.ops.reductions import Reduce

_MASKING = -1000.0
"""A logit this low has no share of a softmax."""


def gather_masks(graph: Graph) -> Graph:
    gatherer = _Gatherer(graph)
    for node in graph.nodes:
        gatherer.visit(node)
    return gatherer.rewriter.finish() if gatherer.has_changed else graph


def _scalar(value: Value) -> float:
    """NaN for anything but a constant of one element, so that comparisons fail."""
    return float(value.data.item()) if value.data is not None and value.data.size == 1 else math.nan


class _Gatherer:
    def __init__(self, graph: Graph) -> None:
        self.rewriter, self.has_changed = Rewriter(graph), False
        self._producers: Mapping[Value, Node] = {node.output: node for node in graph.nodes}
        self._after_layers: set[Value] = set()
        self._made: dict[object, Value] = {}
        self._masks: dict[Value, Value] = {}
        """That of each softmax that has kept its shape."""

    def visit(self, node: Node) -> None:
        if isinstance(node.op, Conv2D | MatMul) or not self._after_layers.isdisjoint(node.inputs):
            self._after_layers.add(node.output)
        result = None
        if isinstance(node.op, Softmax) and len(node.inputs) == 1:
            result = self._softmax(node, node.op)
        elif isinstance(node.op, Where):
            result = self._guard_against_nan(node)
        if result:
            self.rewriter.substitute(node.output, result)
            self.has_changed = True
        else:
            self.rewriter.keep(node)

    def _shared(self, op: Operator, *inputs: Value | float, name: str) -> Value:
        """Every layer of an encoder has the same mask, which is then made and rounded once."""
        key = op, inputs
        if key not in self._made:
            values = (
                self.rewriter.current(each)
                if isinstance(each, Value)
                else Value.constant("number", np.array(each, np.float32))
                for each in inputs
            )
            self._made[key] = self.rewriter.apply(op, *values, name=f"{name}/mask")
        return self._made[key]

    def _softmax(self, node: Node, op: Softmax) -> Value | None:
        """Walks back from the logits, which stay equal to `beta * scores` plus the masks."""
        scores, beta, shape = node.inputs[0], op.beta, node.output.shape
        is_along_rows, masks = op.axis in (-1, len(shape) - 1), list[Value]()
        if op.log or node.output.dtype != "float32":
            return None
        while scores in self._after_layers:
            step = self._producers[scores]
            inner, *others = (v for v in (*step.inputs, scores) if v in self._after_layers)
            if others != [scores]:
                break
            if isinstance(step.op, Reshape) and is_along_rows and inner.shape[-1:] == shape[-1:]:
                shape = shape if masks else inner.shape
            elif inner.shape != scores.shape:
                break
            elif (factor := self._factor(step, inner)) > 0:
                beta *= factor
            elif inner.shape == shape and (mask := self._mask(step, inner)):
                scaled = Binary("multiply"), mask, beta
                masks.append(mask if beta == 1 else self._shared(*scaled, name=node.name))
            else:
                break
            scores = inner
        if scores is node.inputs[0]:
            return None
        masks = [mask for mask in masks if mask.data is None or mask.data.any()]
        if masks:
            masks = [reduce(lambda a, b: self._shared(Binary("add"), a, b, name=node.name), masks)]
            if shape == node.output.shape:
                self._masks[node.output] = masks[0]
        gathered = replace(op, beta=beta, axis=-1 if is_along_rows else op.axis)
        logits = self._reshaped(self.rewriter.current(scores), shape, f"{node.name}/logits")
        result = self.rewriter.apply(gathered, logits, *masks, name=node.name)
        return self._reshaped(result, node.output.shape, f"{node.name}/view")

    def _reshaped(self, value: Value, shape: tuple[int, ...], name: str) -> Value:
        is_same = value.shape == shape
        return value if is_same else self.rewriter.apply(Reshape(shape), value, name=name)

    def _factor(self, step: Node, scores: Value) -> float:
        """What the node multiplies the scores by, or NaN. A floor below any logit is no change."""
        number = next((_scalar(value) for value in step.inputs if value is not scores), math.nan)
        match step.op:
            case Binary("multiply") if math.isfinite(number):
                return number
            case Binary("divide") if step.inputs[0] is scores and number:
                return 1 / number
            case Binary("maximum") if number <= _MASKING:
                return 1
            case Clip(low, None) if low is not None and low <= _MASKING:
                return 1
        return math.nan

    def _mask(self, step: Node, scores: Value) -> Value | None:
        """What the node adds to the scores."""
        other = next((value for value in reversed(step.inputs) if value is not scores), scores)
        if step.op == Binary("add"):
            return self.rewriter.current(self._unexpanded(other))
        if step.op == Binary("subtract") and step.inputs[0] is scores:
            return self._shared(Unary("negative"), other, name=step.name)
        if isinstance(step.op, Where) and (fill := _scalar(self._unexpanded(other))) <= _MASKING:
            sides = (0.0 if value is scores else fill for value in step.inputs[1:])
            return self._shared(Where(), self._unexpanded(step.inputs[0]), *sides, name=step.name)
        return None

    def _unexpanded(self, value: Value) -> Value:
        node = self._producers.get(value)
        return node.inputs[0] if node and isinstance(node.op, Expand) else value

    def _guard_against_nan(self, node: Node) -> Value | None:
        """A softmax gives NaN where a row is all masked, which is known before the scores are."""
        condition, fill, shares = node.inputs
        test = self._producers.get(condition)
        if not test or test.op != Unary("is_nan") or test.inputs != (shares,):
            return None
        if (mask := self._masks.get(shares)) is None or not mask.shape:
            return None
        if self._producers[shares].op not in (Softmax(), Softmax(len(shares.shape) - 1)):
            return None
        peaks = self._shared(Reduce("max", (-1,), keep_dims=True), mask, name=node.name)
        blind = self._shared(Binary("equal"), peaks, -math.inf, name=node.name)
        if blind.data is not None and not blind.data.any():
            return self.rewriter.current(shares)
        sides = map(self.rewriter.current, (fill, shares))
        return self.rewriter.apply(Where(), blind, *sides, name=node.name)
