"""Loop and Scan, as one copy of the body for each step."""

from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx.handlers import OnnxEmitter, UnknownValueError, known
from tilewright.compiler.frontends.onnx.liveness import live_nodes, names_read
from tilewright.compiler.frontends.onnx.padded_rows import PaddedRows
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value

Scope = MutableMapping[str, Value | None]
"""Values by name. Those that follow from a refused node or tensor are None."""

Values = Sequence[Value | None]

Walk = Callable[[onnx.GraphProto, Scope], list[Value | None]]
"""Imports a graph's nodes into a scope, and gives its outputs."""

_MOST_TESTED_STEPS = 2048
"""Of a loop that only its condition ends. Finding that it goes on takes a second or two."""

_LOOP_YOURSELF = "export its body as a model and loop in your own code"
_FIRST_SCAN_WITHOUT_BATCHES = 9


class _RefusedBodyError(Exception):
    """The walk has recorded why."""


class _Body:
    """What is the same in every step, such as the weights, is imported once."""

    def __init__(self, graph: onnx.GraphProto, scope: Scope, walk: Walk) -> None:
        self.inputs = [each.name for each in graph.input]
        self.outputs = [each.name for each in graph.output]
        self._walk, self._shared = walk, ChainMap({}, scope)
        nodes, needed = live_nodes(graph.node, self.outputs)
        varying, once = set(self.inputs), onnx.GraphProto()
        self.nodes: list[onnx.NodeProto] = []
        for node in nodes:
            if varying.isdisjoint(names_read(node)):
                once.node.append(node)
            else:
                self.nodes.append(node)
                varying.update(node.output)
        once.initializer.extend(graph.initializer)
        once.sparse_initializer.extend(graph.sparse_initializer)
        made = [name for node in once.node for name in node.output]
        stored = [t.name for t in once.initializer] + [
            t.values.name for t in once.sparse_initializer
        ]
        once.output.extend(_named([name for name in (*made, *stored) if name in needed]))
        walk(once, self._shared)

    def step(self, given: Values, outputs: Sequence[str]) -> list[Value]:
        scope = ChainMap(dict(zip(self.inputs, given, strict=True)), self._shared)
        results = self._walk(onnx.GraphProto(node=self.nodes, output=_named(outputs)), scope)
        if None in results:
            raise _RefusedBodyError
        return list(filter(None, results))

    def deciding(self) -> list[int]:
        """The positions of the inputs of a loop that its condition depends on, in any step. Each
        but the step's number comes from the output before it."""
        found = {1}
        while True:
            _, needed = live_nodes(self.nodes, [self.outputs[at - 1] for at in found if at])
            read = {at for at, name in enumerate(self.inputs) if name in needed}
            if read <= found:
                return sorted(found)
            found |= read


class Unroller:
    def __init__(self, emit: OnnxEmitter, rows: PaddedRows, walk: Walk) -> None:
        self._emit, self._rows, self._walk = emit, rows, walk
        self._copies = 1
        """How many times the loops around the present one repeat it."""

    def unroll(
        self, node: onnx.NodeProto, inputs: Values, scope: Scope, needed: set[str]
    ) -> Values:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        body = _Body(attributes.pop("body"), scope, self._walk)
        try:
            if node.op_type == "Scan":
                return self._scan(body, inputs, **attributes)
            results = self._loop(body, *inputs)
        except _RefusedBodyError:
            return [None] * len(node.output)
        if empty := needed.intersection(node.output[len(results) :]):
            raise TilewrightError(f"it runs no steps, so '{min(empty)}' would have no elements")
        return results

    def _loop(
        self,
        body: _Body,
        most: Value | None = None,
        going: Value | None = None,
        *given: Value | None,
    ) -> Values:
        self._rows.check_none_in([most, going])
        true, carried = self._emit.constant(True), list(given)
        try:
            count = self._count_steps(body, most, [going or true, *carried])
        except UnknownValueError as error:
            error.args = (
                f"its number of steps must be known at compile time, and '{error.value.name}' "
                f"depends on an input. Export it with a fixed number, or {_LOOP_YOURSELF}",
            )
            raise
        collected = []
        with self._repeating(body, count):
            for number in range(count):
                results = body.step([self._number(number), true, *carried], body.outputs[1:])
                carried = list(results[: len(given)])
                collected.append(results[len(given) :])
        return [*carried, *(self._stack(parts, 0) for parts in zip(*collected, strict=True))]

    def _count_steps(self, body: _Body, most: Value | None, first: Values) -> int:
        """By running only what decides the condition, which is the first carried value."""
        limit = max(int(known(most).item()), 0) if most else None
        deciding, given = body.deciding(), [None, *first]
        carried = [at for at in deciding if at]
        for number in range(_MOST_TESTED_STEPS + 1):
            self._rows.check_none_in([given[1]])
            assert given[1]
            if number == limit or not known(given[1]).item():
                return number
            if number and deciding == [1]:  # Nothing that it reads ever changes.
                if limit is None:
                    raise TilewrightError(f"it never ends; {_LOOP_YOURSELF}")
                return limit
            given[0] = self._number(number)
            results = body.step(given, [body.outputs[at - 1] for at in carried])
            for at, result in zip(carried, results, strict=True):
                given[at] = result
        raise TilewrightError(
            f"its condition still holds after {_MOST_TESTED_STEPS:,} steps, which is the limit for "
            f"unrolling; {_LOOP_YOURSELF}"
        )

    def _scan(
        self,
        body: _Body,
        inputs: Values,
        *,
        num_scan_inputs: int,
        **lists: Any,
    ) -> Values:
        if self._emit.opset < _FIRST_SCAN_WITHOUT_BATCHES:
            raise TilewrightError(
                "its form with batches is not supported; "
                f"export it with opset {_FIRST_SCAN_WITHOUT_BATCHES} or newer"
            )
        held = len(inputs) - num_scan_inputs
        carried, scanned = list(inputs[:held]), list(filter(None, inputs[held:]))
        self._rows.check_none_in(scanned)

        def settings(side: str, count: int) -> list[tuple[int, int]]:
            """The axis of each input or output, and whether it goes backwards."""
            axes, backwards = (
                lists.get(f"scan_{side}_{name}") or [0] * count for name in ("axes", "directions")
            )
            return list(zip(axes, backwards, strict=True))

        sources = list(zip(scanned, settings("input", len(scanned)), strict=True))
        count, *others = {value.shape[axis] for value, (axis, _) in sources}
        if others:
            raise TilewrightError("the inputs that it scans differ in length")
        collected = []
        with self._repeating(body, count):
            for number in range(count):
                slices = [
                    self._emit.select(value, axis, count - 1 - number if backwards else number)
                    for value, (axis, backwards) in sources
                ]
                results = body.step([*carried, *slices], body.outputs)
                carried = list(results[:held])
                collected.append(results[held:])
        targets = settings("output", len(body.outputs) - held)
        return carried + [
            self._stack(parts[::-1] if backwards else parts, axis)
            for parts, (axis, backwards) in zip(zip(*collected, strict=True), targets, strict=True)
        ]

    @contextmanager
    def _repeating(self, body: _Body, count: int) -> Iterator[None]:
        """Refuses at once what would pass the limit only after minutes of unrolling."""
        copies = self._copies
        if copies * count * max(len(body.nodes), 1) > limits.MAX_NODES:
            raise TilewrightError(
                f"its {copies * count:,} steps would unroll to more than {limits.MAX_NODES:,} "
                f"nodes, which is the limit; {_LOOP_YOURSELF}"
            )
        self._copies *= count
        try:
            yield
        finally:
            self._copies = copies

    def _number(self, number: int) -> Value:
        return self._emit.like(number, "int64")

    def _stack(self, parts: Sequence[Value], axis: int) -> Value:
        self._rows.check_none_in(parts)
        return self._emit.stack(parts, axis)


def _named(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
    return [onnx.ValueInfoProto(name=name) for name in names]
