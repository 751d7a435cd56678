"""For the operators that work row by row: which axis of the result the rows become.

A rule gives None where the operator would mix the rows, or see how many there are.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.compiler.frontends.onnx.arithmetic import ELEMENTWISE, REDUCTIONS
from tilewright.compiler.frontends.onnx.handlers import integers
from tilewright.compiler.graph.ir import Value


class Step(NamedTuple):
    """A node that has been imported as if the padding were rows like the others."""

    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    result: Value
    row_axes: Mapping[int, int]
    """By the input's position, its axis of rows. For a shape, the entry that is their number."""

    def shape(self, position: int) -> tuple[int, ...]:
        value = self.inputs[position]
        assert value
        return value.shape

    def numbers(self, position: int, attribute: str) -> list[int]:
        """A list that older opsets give as an attribute and newer ones as an input."""
        given = self.inputs[position] if position < len(self.inputs) else None
        return integers(given or self.attributes.get(attribute))

    def axis(self, default: int = 0) -> int:
        return int(self.attributes.get("axis", default)) % len(self.shape(0))


Rule = Callable[[Step], int | None]


def _of_the_first(rule: Callable[[Step, int], int | None]) -> Rule:
    """For an operator whose other inputs are settings. The rule is given the first's row axis."""
    return lambda step: rule(step, step.row_axes[0]) if step.row_axes.keys() == {0} else None


def _broadcast(step: Step, shapes: Mapping[int, Sequence[int]] | None = None) -> int | None:
    """The operands without rows must be the same for every row."""
    shapes = shapes or {at: value.shape for at, value in enumerate(step.inputs) if value}
    back, *others = {len(shapes[at]) - axis for at, axis in step.row_axes.items()}
    plain = (shape for at, shape in shapes.items() if at not in step.row_axes)
    if others or any(len(shape) >= back and shape[-back] != 1 for shape in plain):
        return None
    return len(step.result.shape) - back


def _expand(step: Step) -> int | None:
    return _broadcast(step, {0: step.shape(0), 1: step.numbers(1, "shape")})


def _concat(step: Step) -> int | None:
    rows, *others = set(step.row_axes.values())
    all_have_rows = len(step.row_axes) == len(step.inputs)
    return rows if all_have_rows and not others and rows != step.axis() else None


def _gather(step: Step) -> int | None:
    if step.row_axes.keys() == {1}:
        return step.axis() + step.row_axes[1]
    if step.row_axes.keys() != {0} or (rows := step.row_axes[0]) == step.axis():
        return None
    return rows if rows < step.axis() else rows + len(step.shape(1)) - 1


def _gather_nd(step: Step) -> int | None:
    rows = step.row_axes.get(1, -1)
    is_free = step.attributes.get("batch_dims", 0) <= rows < len(step.shape(1)) - 1
    return rows if is_free and 0 not in step.row_axes else None


def _gather_elements(step: Step) -> int | None:
    """Rows of indices pick along the gathered axis; along another they pair with the data's."""
    rows = step.row_axes.get(1)
    return rows if step.row_axes.get(0) == (None if rows == step.axis() else rows) else None


def _reshape(step: Step) -> int | None:
    if 0 not in step.row_axes:
        return None
    rows, target = step.row_axes[0], step.numbers(1, "shape")
    following = [step.row_axes[1]] if 1 in step.row_axes else []
    following += [rows] if target[rows : rows + 1] == [0] else []
    following = following or [axis for axis, extent in enumerate(target) if extent == -1]
    return _if_apart(step, rows, following[0]) if len(following) == 1 else None


def _flatten(step: Step, rows: int) -> int | None:
    outer_axes = len(step.shape(0)[: step.attributes.get("axis", 1)])
    return _if_apart(step, rows, int(rows >= outer_axes))


def _if_apart(step: Step, rows: int, axis: int) -> int | None:
    """The axis of a reshaped result, if no other has merged with the rows."""
    before, after = step.shape(0), step.result.shape
    is_whole = before[rows] == after[axis] and math.prod(before[:rows]) == math.prod(after[:axis])
    return axis if is_whole else None


def _slice(step: Step, rows: int) -> int | None:
    """Of the rows, only the first so many are the same ones whatever their number."""
    starts, ends = step.numbers(1, "starts"), step.numbers(2, "ends")
    axes = step.numbers(3, "axes") or range(len(starts))
    strides = step.numbers(4, "steps") or [1] * len(starts)
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        if axis % len(step.shape(0)) == rows and (start != 0 or end < 0 or stride != 1):
            return None
    return rows


def _without(step: Step, rows: int, axes: Sequence[int]) -> int | None:
    """For operators that fold or squeeze axes. With none named, they might take any."""
    gone = {axis % len(step.shape(0)) for axis in axes}
    if not gone or rows in gone:
        return None
    keeps_axes = len(step.result.shape) == len(step.shape(0))
    return rows if keeps_axes else rows - sum(axis < rows for axis in gone)


def _unsqueeze(step: Step, rows: int) -> int | None:
    rank = len(step.result.shape)
    added = {axis % rank for axis in step.numbers(1, "axes")}
    return [axis for axis in range(rank) if axis not in added][rows]


def _transpose(step: Step, rows: int) -> int | None:
    rank = len(step.shape(0))
    return [axis % rank for axis in step.attributes.get("perm") or range(rank)[::-1]].index(rows)


def _matmul(step: Step, rows: int) -> int | None:
    return rows if rows < len(step.shape(0)) - 1 and len(step.shape(1)) <= 2 else None


_FIRST_INPUT_RULES: dict[str, Callable[[Step, int], int | None]] = {
    **dict.fromkeys(REDUCTIONS, lambda step, rows: _without(step, rows, step.numbers(1, "axes"))),
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda step, rows: _without(step, rows, [step.axis()])),
    **dict.fromkeys(
        ("CastLike", "ConstantOfShape", "DequantizeLinear", "QuantizeLinear"), lambda _, rows: rows
    ),
    "Flatten": _flatten,
    "MatMul": _matmul,
    "Slice": _slice,
    "Split": lambda step, rows: None if rows == step.axis() else rows,
    "Squeeze": lambda step, rows: _without(step, rows, step.numbers(1, "axes")),
    "TopK": lambda step, rows: None if rows == step.axis(default=-1) else rows,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}

RULES: dict[str, Rule] = {
    **{kind: _of_the_first(rule) for kind, rule in _FIRST_INPUT_RULES.items()},
    **dict.fromkeys((*ELEMENTWISE, "Identity"), _broadcast),
    "Concat": _concat,
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Reshape": _reshape,
}
