"""The graph IR: nodes in execution order, each applying one operator to give one value."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.names import Names

_T = TypeVar("_T")


@lru_cache(maxsize=64)
def dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy spells `dtype.name` out anew each time, which is slower than making a constant."""
    return dtype.name


@dataclass(frozen=True, eq=False)
class Value:
    """A dense row-major tensor. Constants carry their `data`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    data: NDArray[Any] | None = field(default=None, repr=False)

    @classmethod
    def constant(cls, name: str, values: NDArray[Any]) -> Value:
        data = np.asarray(values, order="C")
        return cls(name, data.shape, dtype_name(data.dtype), data)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def as_tensor(self, name: str | None = None) -> te.Tensor:
        return te.Tensor(name or self.name, self.shape, self.dtype, data=self.data)


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: Operator
    inputs: tuple[Value, ...]
    output: Value

    @classmethod
    def apply(cls, name: str, op: Operator, inputs: Sequence[Value]) -> Node:
        """A node whose output, also called `name`, has the type that the operator gives it."""
        tensors = _as_parameters(op, inputs)
        try:
            result = op.compute(*tensors)
        except TilewrightError as error:
            raise TilewrightError(f"{name} ({op.name}): {_refusal(op, inputs) or error}") from None
        node = cls(name, op, tuple(inputs), Value(name, result.shape, result.dtype))
        if type(op).as_kernel is Operator.as_kernel:
            _UNUSED_EXPRESSIONS[node] = tensors, result
        return node

    def reading(self, substitutes: Mapping[Value, Value]) -> Node:
        """Itself, if none of its inputs has a substitute, so that its expression is kept."""
        if not any(value in substitutes for value in self.inputs):
            return self
        return replace(self, inputs=tuple(substitutes.get(value, value) for value in self.inputs))

    def tensors(self) -> list[te.Tensor]:
        """The inputs, named as the operator's `compute` names them."""
        return _as_parameters(self.op, self.inputs)

    def kernel(self) -> Kernel:
        """The node as unscheduled loop nests, with a kernel input for each input of the node."""
        if expression := _UNUSED_EXPRESSIONS.pop(self, None):
            return te.kernel(*expression, "_".join(self.op.labels))
        return self.op.as_kernel(*self.tensors())

    @property
    def macs(self) -> int:
        return self.op.macs(*self.tensors())


_UNUSED_EXPRESSIONS: WeakKeyDictionary[Node, tuple[list[te.Tensor], te.Tensor]]
_UNUSED_EXPRESSIONS = WeakKeyDictionary()
"""The inputs and the result that `Node.apply` built to learn a node's type. Building them is slow,
so the node's first kernel takes them. Later ones do not, since kernels may not share buffers."""


def _as_parameters(op: Operator, inputs: Sequence[Value]) -> list[te.Tensor]:
    code = op.compute.__code__
    wanted = [*code.co_varnames[1 : code.co_argcount], *["input"] * len(inputs)]
    names = Names()
    return [v.as_tensor(names.fresh(n)) for v, n in zip(inputs, wanted, strict=False)]


def _refusal(op: Operator, inputs: Sequence[Value]) -> TilewrightError | None:
    """Why an operator does not take these inputs, calling them by their names in the model."""
    try:
        op.compute(*(value.as_tensor() for value in inputs))
    except TilewrightError as error:
        return error
    return None


@dataclass(frozen=True)
class Port:
    """A model's input or output. A quantised one means `(stored - zero_point) * scale`."""

    name: str
    value: Value
    scale: float | None = None
    zero_point: int = 0
    alias: str | None = None
    """Another name that an input may be given by, such as the one in a TFLite signature."""
    initial: NDArray[Any] | None = field(default=None, repr=False, compare=False)
    """Only of state, which is an input and an output of one name: what the first run finds. Every
    later run finds what the one before it gave."""
    length_of: tuple[str, ...] = ()
    """Only of an output that is one number: the outputs of which only that many rows count."""

    @property
    def is_state(self) -> bool:
        return self.initial is not None

    def __post_init__(self) -> None:
        if self.scale is not None and not (
            isinstance(self.scale, Real) and 0 < self.scale < math.inf
        ):
            raise TilewrightError(
                f"the scale of '{self.name}' is {self.scale}; it must be finite and above zero"
            )


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    notes: tuple[str, ...] = ()
    """What a reader of the report should know, such as that the weights are seeded."""
    tuned: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The records of tuning that a pass has attached, for lowering and the host to apply."""
    origins: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By a node's name, the operator in the model's file that it comes from, where there is one."""
    fixed: Mapping[str, Sequence[float]] = field(default_factory=dict, repr=False)
    """The inputs in the model's file that were made constants, with the numbers given for each."""
    repeated: str = ""
    """If names that begin with this and a number are those of one layer's repeats, such as
    "layers.", a report has one row for them all."""

    @property
    def arguments(self) -> tuple[Port, ...]:
        """The inputs that the user gives."""
        return tuple(port for port in self.inputs if not port.is_state)

    @property
    def results(self) -> tuple[Port, ...]:
        """The outputs that the user gets."""
        return tuple(port for port in self.outputs if not (port.is_state or port.length_of))

    @property
    def state(self) -> list[tuple[Port, Port]]:
        """Each tensor that lasts between runs: as a run finds it, and as it leaves it."""
        after = {port.name: port for port in self.outputs if port.is_state}
        return [(port, after[port.name]) for port in self.inputs if port.is_state]

    @property
    def aliases(self) -> dict[str, str]:
        """The names of the inputs that have an alias, by that alias."""
        return {port.alias: port.name for port in self.inputs if port.alias is not None}

    def with_aliases(self, aliases: Mapping[str, str]) -> Graph:
        by_name = {name: alias for alias, name in aliases.items()}
        inputs = tuple(replace(port, alias=by_name.get(port.name)) for port in self.inputs)
        return replace(self, inputs=inputs)

    def consumers(self) -> defaultdict[Value, list[Node]]:
        users: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                users[value].append(node)
        return users

    def verify(self) -> None:
        """Check that values are defined once, before use, with the types of their operators."""
        defined = {port.value for port in self.inputs}
        for node in self.nodes:
            for value in node.inputs:
                if value.data is None and value not in defined:
                    raise TilewrightError(f"{node.name} reads '{value.name}' before it is defined")
            expected = Node.apply(node.name, node.op, node.inputs).output
            if (expected.shape, expected.dtype) != (node.output.shape, node.output.dtype):
                raise TilewrightError(
                    f"{node.name} gives {_type_text(expected)}, not {_type_text(node.output)}"
                )
            if node.output in defined:
                raise TilewrightError(f"'{node.output.name}' is defined twice")
            defined.add(node.output)
        for port in self.outputs:
            if port.value.data is None and port.value not in defined:
                raise TilewrightError(f"nothing computes the output '{port.name}'")
        before, after = (
            {port.name: _type_text(port.value) for port in ports if port.is_state}
            for ports in (self.inputs, self.outputs)
        )
        if before != after:
            raise TilewrightError(f"a run finds the state {before} and leaves {after}")

    def __str__(self) -> str:
        numbers = {port.value: f"%{port.name}" for port in self.inputs}
        numbers |= {node.output: f"%{index}" for index, node in enumerate(self.nodes)}

        def show(value: Value) -> str:
            return numbers.get(value) or f"constant {_type_text(value)}"

        inputs = ", ".join(
            f"{'state ' * p.is_state}{show(p.value)}: {_type_text(p.value)}" for p in self.inputs
        )
        lines = [f"graph {self.name}({inputs}):"]
        for node in self.nodes:
            arguments = ", ".join([*map(show, node.inputs), *_attributes(node.op)])
            target = f"{show(node.output)}: {_type_text(node.output)}"
            lines.append(f"  {target} = {'+'.join(node.op.labels)}({arguments})  # {node.name}")
        results = ", ".join(f"{port.name}={show(port.value)}" for port in self.outputs)
        return "\n".join([*lines, f"  return {results}"])


def by_input_name(given: Mapping[str, _T], aliases: Mapping[str, str]) -> dict[str, _T]:
    """What a user gave for each input, with the inputs' own names in place of aliases."""
    for alias, name in aliases.items():
        if alias in given and name in given:
            raise TilewrightError(f"'{alias}' and '{name}' are the same input; give it once")
    return {aliases.get(key, key): item for key, item in given.items()}


def _type_text(value: Value) -> str:
    return f"{value.dtype}{list(value.shape)}"


def _attributes(owner: Any) -> list[str]:
    """The attributes that differ from their defaults."""
    shown = []
    for attribute in fields(owner):
        value = getattr(owner, attribute.name)
        if is_dataclass(value):
            shown += _attributes(value)
        elif attribute.repr and value != attribute.default:
            shown.append(f"{attribute.name}={getattr(value, 'name', value)}")
    return shown
