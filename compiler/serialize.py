"""A graph as bytes: a mark, the length of a JSON description, that description, and raw arrays.

Values are numbered in the order inputs, constants, node outputs. Arrays are little-endian, in the
order of the constants. Operators are stored by their registered names, so no code is stored.
Those names and their attributes are therefore permanent. An attribute that is added needs a default
that gives the earlier behaviour, since older files lack it.
"""

import dataclasses
import functools
import json
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeInt,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)

import tilewright.compiler.graph.external
import tilewright.compiler.ops  # noqa: F401  (registers the built-in operators)
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Graph, Node, Port, Value
from tilewright.compiler.graph.operator import Operator, registered_operators
from tilewright.compiler.loops.functions import DTYPES

FORMAT_VERSION = 2
"""Version 2 adds the keys that have defaults below. A graph that needs none is written as 1."""
_LATER_KEYS = {"state", "lengths", "repeated", "strides"}
_MARK = b"TWGRAPH\n"
_adapter: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)
_PREFIX = struct.Struct("<8sQ")
_UPGRADE = "If a newer Tilewright wrote it, upgrade."


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _Value(_Record):
    name: str
    shape: tuple[NonNegativeInt, ...]
    dtype: str


class _Node(_Record):
    name: str
    op: str
    attributes: dict[str, Any]
    inputs: list[NonNegativeInt]
    output: _Value


class _Port(_Record):
    name: str
    value: NonNegativeInt
    scale: float | None
    zero_point: int


class _Graph(_Record):
    format_version: int
    name: str
    notes: tuple[str, ...]
    variables: list[_Value]
    constants: list[_Value]
    nodes: list[_Node]
    inputs: list[_Port]
    outputs: list[_Port]
    state: dict[str, NonNegativeInt] = {}
    """By the name of its two ports, the constant that is its initial value."""
    lengths: dict[str, tuple[str, ...]] = {}
    repeated: str = ""
    strides: dict[int, tuple[NonNegativeInt, ...]] = {}
    """In elements, by the number of each constant whose elements overlap, as seeded weights' do.
    Only the span from its first to its last is stored."""


def graph_to_bytes(graph: Graph) -> bytes:
    """Equal graphs give equal bytes. Studies know a model by these bytes, so they leave out the
    inputs' aliases and the nodes' origins, which change nothing that it computes."""
    read = [*(v for node in graph.nodes for v in node.inputs), *(p.value for p in graph.outputs)]
    variables = [port.value for port in graph.inputs]
    initial = {p.name: Value.constant(p.name, np.asarray(p.initial)) for p, _ in graph.state}
    lengths = {port.name: port.length_of for port in graph.outputs if port.length_of}
    arrays = {value: value.data for value in (*read, *initial.values()) if value.data is not None}
    ordered = [*variables, *arrays, *(node.output for node in graph.nodes)]
    numbers = {value: number for number, value in enumerate(ordered)}
    strides = {numbers[v]: own for v, array in arrays.items() if (own := _overlapping(array))}
    is_later = initial or lengths or graph.repeated or strides

    def describe(value: Value) -> _Value:
        return _Value(name=value.name, shape=value.shape, dtype=value.dtype)

    def port(p: Port) -> _Port:
        return _Port(name=p.name, value=numbers[p.value], scale=p.scale, zero_point=p.zero_point)

    record = _Graph(
        format_version=FORMAT_VERSION if is_later else 1,
        name=graph.name,
        notes=graph.notes,
        variables=list(map(describe, variables)),
        constants=list(map(describe, arrays)),
        nodes=[
            _Node(
                name=node.name,
                op=node.op.name,
                attributes=_attributes(node),
                inputs=[numbers[value] for value in node.inputs],
                output=describe(node.output),
            )
            for node in graph.nodes
        ],
        inputs=list(map(port, graph.inputs)),
        outputs=list(map(port, graph.outputs)),
        state={name: numbers[value] for name, value in initial.items()},
        lengths=lengths,
        repeated=graph.repeated,
        strides=strides,
    )
    description = record.model_dump(exclude=_LATER_KEYS if record.format_version == 1 else None)
    text = json.dumps(description, separators=(",", ":")).encode()
    spans = (
        as_strided(a, [_span(a.shape, own)], [a.itemsize]) if (own := _overlapping(a)) else a
        for a in arrays.values()
    )
    raw = (a.astype(a.dtype.newbyteorder("<"), copy=False).tobytes() for a in spans)
    return b"".join([_PREFIX.pack(_MARK, len(text)), text, *raw])


def _overlapping(array: NDArray[Any]) -> tuple[int, ...]:
    """Its strides, if it has more elements than its memory does."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    overlaps = (
        array.size and min(strides, default=0) >= 0 and _span(array.shape, strides) < array.size
    )
    return strides if overlaps else ()


def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def _attributes(node: Node) -> dict[str, Any]:
    """In the types that loading gives them, so that what cannot be loaded is never stored."""
    try:
        plain = json.dumps(_fields(node.op), default=np.generic.item)
        return _fields(_operator(node.op.name, json.loads(plain)))
    except (TypeError, ValueError, KeyError):
        raise TilewrightError(
            f"cannot store {node.name} ({node.op.name}): an operator's attributes must be numbers, "
            "strings, enums, tuples and dataclasses of those, and match their annotations"
        ) from None


def _fields(op: Any) -> dict[str, Any]:
    return dataclasses.asdict(op)


def _operator(name: str, attributes: dict[str, Any]) -> Operator:
    try:
        op: Operator = _adapter(registered_operators()[name]).validate_python(attributes)
    except PydanticUserError:
        raise TypeError(f"{name} cannot be stored") from None
    return op


def graph_from_bytes(data: bytes) -> Graph:
    """The graph, checked as `Graph.verify` checks it."""
    if not data.startswith(_MARK) or len(data) < _PREFIX.size:
        raise TilewrightError("this is not a stored Tilewright graph")
    end = _PREFIX.size + _PREFIX.unpack_from(data)[1]
    try:
        description = json.loads(data[_PREFIX.size : end])
        if (version := description["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise TilewrightError(
                f"the stored graph has format_version {version!r} and this release reads up to "
                f"{FORMAT_VERSION}. {_UPGRADE}"
            )
        graph = _graph(_Graph.model_validate(description), memoryview(data)[end:])
        graph.verify()
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        RecursionError,
        MemoryError,
    ) as error:
        # Operators trust the count of their inputs and the sense of their attributes.
        raise _damaged(str(error)) from error
    return graph


def _damaged(cause: str) -> TilewrightError:
    return TilewrightError(f"the stored graph is damaged ({cause}); compile the model again")


def _graph(record: _Graph, raw: memoryview) -> Graph:
    limits.check_node_count(record.name, len(record.nodes))
    if unknown := sorted({node.op for node in record.nodes} - registered_operators().keys()):
        raise TilewrightError(
            f"the stored graph uses operators that are not registered: {', '.join(unknown)}. "
            f"Import the modules that define them first. {_UPGRADE}"
        )
    values = [_value(variable) for variable in record.variables]
    offset = 0
    for constant in map(_value, record.constants):
        stored = np.dtype("uint8" if constant.dtype == "bool" else constant.dtype).newbyteorder("<")
        strides = record.strides.get(len(values))
        count = _span(constant.shape, strides) if strides else math.prod(constant.shape)
        array = np.frombuffer(raw, stored, count, offset).astype(constant.dtype)
        steps = [stride * array.itemsize for stride in strides] if strides else None
        data = np.ndarray(constant.shape, array.dtype, array, 0, steps)
        data.flags.writeable = not strides
        values.append(dataclasses.replace(constant, data=data))
        offset += array.nbytes
    if offset != len(raw):
        raise _damaged("bytes follow the last array")
    nodes = []
    for node in record.nodes:
        op = _operator(node.op, node.attributes)
        _check_known(node.op, node.attributes, _fields(op))
        nodes.append(
            Node(node.name, op, tuple(values[i] for i in node.inputs), _value(node.output))
        )
        values.append(nodes[-1].output)

    def port(p: _Port, length_of: tuple[str, ...] = ()) -> Port:
        value, initial = values[p.value], None
        if p.name in record.state:
            first = values[record.state[p.name]]
            if first.data is None or (first.shape, first.dtype) != (value.shape, value.dtype):
                raise _damaged(f"the state '{p.name}' has no initial value")
            initial = first.data
        return Port(p.name, value, p.scale, p.zero_point, initial=initial, length_of=length_of)

    inputs = tuple(map(port, record.inputs))
    outputs = tuple(port(p, record.lengths.get(p.name, ())) for p in record.outputs)
    if [p.value for p in inputs] != values[: len(record.variables)] or not outputs:
        raise _damaged("its inputs or outputs are missing")
    return Graph(record.name, inputs, outputs, tuple(nodes), record.notes, repeated=record.repeated)


def _check_known(owner: str, stored: dict[str, Any], loaded: dict[str, Any]) -> None:
    """An attribute that loading dropped would have changed the result."""
    for key, value in stored.items():
        if key not in loaded:
            raise TilewrightError(
                f"in the stored graph, {owner} has no attribute '{key}'. {_UPGRADE}"
            )
        if isinstance(value, dict):
            _check_known(f"the {key} of {owner}", value, loaded[key])


def _value(record: _Value) -> Value:
    if record.dtype not in DTYPES:
        raise _damaged(f"'{record.name}' has the unknown dtype {record.dtype}")
    limits.check_tensor(record.name, record.shape, record.dtype)
    return Value(record.name, record.shape, record.dtype)
