"""Following the rows that NonMaxSuppression chooses, whose number only a run can tell.

Their tensors have the most rows that there could be: the real ones first, then padding. An operator
that works row by row (see `row_rules.py`) gives another such tensor, and the model's outputs are
cut to length after each run. Any other use would see the padding, and is refused.

`Shape` gives the padded number of rows. Exporters use it to make other tensors of as many rows, so
it may be moved about and given to those operators, but never computed with.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx.handlers import HANDLERS, OnnxEmitter, known
from tilewright.compiler.frontends.onnx.row_rules import RULES, Step
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.names import Names
from tilewright.compiler.ops.movement import Reshape

Inputs = Sequence[Value | None]

_SHAPE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}
"""The position of the input that is the shape of the result."""
_MOVE_SIZES = ("Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")
_GATHERS = ("Gather", "GatherElements", "GatherND")


class PaddingSeenError(TilewrightError):
    def __init__(self) -> None:
        super().__init__(
            "the number of boxes that NonMaxSuppression chooses depends on the data, so only steps "
            "that take them one row at a time may follow it"
        )


class _Length(NamedTuple):
    """The lesser of the two is the number of real rows."""

    found: Value
    padded: int


class _Rows(NamedTuple):
    length: _Length
    axis: int


class _Sizes(NamedTuple):
    length: _Length
    is_length: NDArray[np.bool_]
    """For each element of the constant, whether it stands for the number of rows."""


class PaddedRows:
    def __init__(self, emit: OnnxEmitter) -> None:
        self._emit = emit
        self._marks: dict[Value | None, _Rows | _Sizes] = {}

    def check_none_in(self, values: Iterable[Value | None]) -> None:
        if any(value in self._marks for value in values):
            raise PaddingSeenError

    def handle(self, kind: str, inputs: Inputs, attributes: Mapping[str, Any]) -> Sequence[Value]:
        """The results of a node's handler."""

        def run(given: Inputs) -> Sequence[Value]:
            result = HANDLERS[kind](self._emit, *given, **attributes)
            return [result] if isinstance(result, Value) else result

        marks = {at: self._marks[value] for at, value in enumerate(inputs) if value in self._marks}
        if not marks:
            results = run(inputs)
            return [self._as_chosen(results[0])] if kind == "NonMaxSuppression" else results
        length, *others = {mark.length for mark in marks.values()}
        if others:
            raise PaddingSeenError
        sizes = {at: mark for at, mark in marks.items() if isinstance(mark, _Sizes)}
        if kind == "Shape" and isinstance(rows := marks[0], _Rows) and inputs[0]:
            axes = np.arange(len(inputs[0].shape))[attributes.get("start") : attributes.get("end")]
            return [self._as_sizes(run(inputs)[0], _Sizes(length, axes == rows.axis))]
        moved = range(len(inputs) if kind == "Concat" else 1)
        if kind in _MOVE_SIZES and all(at in sizes and at in moved for at in marks):
            return [self._moved_sizes(run, inputs, moved, length)]
        if kind not in RULES or any(at != _SHAPE_INPUTS.get(kind) for at in sizes):
            raise PaddingSeenError
        if kind in _GATHERS and isinstance(picks := marks.get(1), _Rows) and inputs[1]:
            inputs = [inputs[0], self._zero_in_padding(inputs[1], picks)]
        row_axes = {at: _row_axis(mark) for at, mark in marks.items()}
        steps = [Step(inputs, attributes, result, row_axes) for result in run(inputs)]
        return [self._as_rows(step.result, length.found, RULES[kind](step)) for step in steps]

    def check_output(self, value: Value | None) -> None:
        mark = self._marks.get(value)
        if isinstance(mark, _Sizes):
            raise PaddingSeenError
        if mark and mark.axis:
            raise TilewrightError(
                "the boxes that NonMaxSuppression chooses must lie along its first axis, "
                f"not axis {mark.axis}"
            )

    def add_lengths(self, outputs: Mapping[str, Value]) -> None:
        """Give the model an output for each number of rows among these."""
        sharing: dict[_Length, list[str]] = {}
        for name, value in outputs.items():
            if mark := self._marks.get(value):
                sharing.setdefault(mark.length, []).append(name)
        names = Names(outputs)
        for (found, padded), cut in sharing.items():
            self._emit.scope = name = names.fresh(f"{cut[0]}_length")
            self._emit.origin = "NonMaxSuppression"
            self._emit.output_length(name, self._emit.binary("minimum", found, padded), cut)

    def _as_chosen(self, rows: Value) -> Value:
        emit = self._emit
        is_real = emit.binary("greater_equal", emit.select(rows, 1, 0), 0)
        return self._as_rows(rows, emit.reduce("sum", emit.cast(is_real, "int64"), [0]), axis=0)

    def _moved_sizes(
        self,
        run: Callable[[Inputs], Sequence[Value]],
        inputs: Inputs,
        moved: range,
        length: _Length,
    ) -> Value:
        """The same move, of ones and zeros, tells where the number of rows ends up."""

        def flags(value: Value | None) -> Value:
            assert value
            mark = self._marks.get(value)
            is_length = mark.is_length if isinstance(mark, _Sizes) else np.zeros(value.shape)
            return self._emit.constant(is_length.astype(value.dtype))

        (result,) = run(inputs)
        if result.data is None or result.dtype not in ("int32", "int64"):
            raise PaddingSeenError
        (found,) = run([flags(value) if at in moved else value for at, value in enumerate(inputs)])
        return self._as_sizes(result, _Sizes(length, np.asarray(known(found) != 0)))

    def _zero_in_padding(self, indices: Value, rows: _Rows) -> Value:
        """What is computed from padding may be out of range, which would stop the run."""
        emit, later_axes = self._emit, len(indices.shape) - 1 - rows.axis
        numbers = emit.positions((rows.length.padded, *[1] * later_axes))
        is_real = emit.binary("less", numbers, emit.cast(rows.length.found, numbers.dtype))
        return emit.where(is_real, indices, 0)

    def _as_rows(self, value: Value, found: Value, axis: int | None) -> Value:
        if axis is None:
            raise PaddingSeenError
        return self._marked(value, _Rows(_Length(found, value.shape[axis]), axis))

    def _as_sizes(self, value: Value, sizes: _Sizes) -> Value:
        return self._marked(value, sizes) if sizes.is_length.any() else value

    def _marked(self, value: Value, mark: _Rows | _Sizes) -> Value:
        """A view of its own, since a handler with nothing to do gives back one of its inputs."""
        view = self._emit.apply(Reshape(value.shape), value)
        self._marks[view] = mark
        return view


def _row_axis(mark: _Rows | _Sizes) -> int:
    if isinstance(mark, _Rows):
        return mark.axis
    if mark.is_length.sum() > 1:
        raise PaddingSeenError
    return int(mark.is_length.argmax())
