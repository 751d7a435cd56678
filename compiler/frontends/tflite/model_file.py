"""A TFLite flatbuffer's main subgraph as plain data. Nothing else touches the flatbuffer."""

import functools
import inspect
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.schema import enum_names, schema_class
from tilewright.compiler.graph import limits

_MAX_NAME_CHARACTERS = 1000
_MAX_CUSTOM_OPTIONS = 100
_CUSTOM = " (custom)"
_T = TypeVar("_T")
# The flatbuffers runtime verifies nothing: a bad offset fails wherever it is followed.
_DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError)
_TYPES = enum_names("TensorType")
_OPERATORS = enum_names("BuiltinOperator")
_OPTIONS = enum_names("BuiltinOptions")
READABLE_DTYPES = (
    *("bool", "int4", "int8", "uint8", "int16", "int32", "int64"),
    *("float16", "float32", "float64"),
)


@dataclass(frozen=True, eq=False)
class FileTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    data: NDArray[Any] | None
    scales: NDArray[np.float32]  # empty unless it is quantised
    zero_points: NDArray[np.int64]
    channel_axis: int
    is_sparse: bool
    is_variable: bool


@dataclass(frozen=True, eq=False)
class FileOperator:
    kind: str
    inputs: tuple[FileTensor | None, ...]
    outputs: tuple[FileTensor, ...]
    options: dict[str, Any]  # by the schema's accessor names, such as StrideH

    @property
    def name(self) -> str:
        """The converter joins the names of all that it fused; the first is the last step's."""
        return (self.outputs[0].name.split(";")[0] if self.outputs else "") or self.kind.lower()


@dataclass(frozen=True)
class ModelFile:
    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]


def read_model(data: bytes) -> ModelFile:
    if data[4:8] != b"TFL3":
        raise TilewrightError("this is not a TFLite model: it lacks the 'TFL3' mark")
    try:
        return _read_model(data)
    except _DAMAGE:
        raise TilewrightError(
            "the TFLite file is truncated or damaged; download or export it again"
        ) from None


def _read_model(data: bytes) -> ModelFile:
    def each(count: int, read: Callable[[int], _T]) -> list[_T]:
        if count > len(data) // 4:
            raise ValueError("more entries than the file can hold")
        return [read(index) for index in range(count)]

    model = schema_class("Model").GetRootAs(data, 0)
    if model.SubgraphsLength() < 1:
        raise ValueError("no subgraph")
    graph = model.Subgraphs(0)
    kinds = each(model.OperatorCodesLength(), lambda i: _operator_kind(model.OperatorCodes(i)))
    tensors = dict(enumerate(each(graph.TensorsLength(), lambda i: _tensor(model, graph, i, data))))

    def operator(index: int) -> FileOperator:
        limits.check_node_count("the model", index + 1)
        table = graph.Operators(index)
        kind = kinds[table.OpcodeIndex()]
        return FileOperator(
            kind,
            tuple(None if i == -1 else tensors[i] for i in _vector(table.InputsAsNumpy()).tolist()),
            tuple(tensors[i] for i in _vector(table.OutputsAsNumpy()).tolist()),
            _custom_options(table) if kind.endswith(_CUSTOM) else _options(table),
        )

    return ModelFile(
        tuple(tensors[i] for i in _vector(graph.InputsAsNumpy()).tolist()),
        tuple(tensors[i] for i in _vector(graph.OutputsAsNumpy()).tolist()),
        tuple(each(graph.OperatorsLength(), operator)),
    )


def _vector(values: Any, dtype: Any = np.int64) -> NDArray[Any]:
    """The accessors give 0 for a vector that is absent."""
    return np.zeros(0, dtype) if isinstance(values, int) else np.asarray(values, dtype)


def _text(raw: bytes | None) -> str:
    text = (raw or b"")[:_MAX_NAME_CHARACTERS].decode(errors="replace")
    return text if text.isprintable() else repr(text)[1:-1]


def _operator_kind(code: Any) -> str:
    kind = _OPERATORS.get(code.BuiltinCode(), f"builtin {code.BuiltinCode()}")
    return _text(code.CustomCode()) + _CUSTOM if kind == "CUSTOM" else kind


def _tensor(model: Any, graph: Any, index: int, data: bytes) -> FileTensor:
    table = graph.Tensors(index)
    name = _text(table.Name()) or f"tensor_{index}"
    dtype = _TYPES.get(table.Type(), f"type {table.Type()}").lower()
    extents = _vector(table.ShapeAsNumpy())
    if len(extents) > limits.MAX_RANK or table.Buffer() >= max(model.BuffersLength(), 1):
        raise ValueError("not a tensor")
    shape, is_sparse = tuple(extents.tolist()), table.Sparsity() is not None
    contents = None
    if table.Buffer() and dtype in READABLE_DTYPES and not is_sparse:
        contents = _contents(model.Buffers(table.Buffer()), data, shape, dtype)
    if contents is None and 0 in shape and dtype in READABLE_DTYPES:
        contents = np.zeros(shape, "int8" if dtype == "int4" else dtype)
    scales, zero_points, channel_axis = np.zeros(0, np.float32), np.zeros(0, np.int64), 0
    if (quantization := table.Quantization()) and "int" in dtype:
        scales = _vector(quantization.ScaleAsNumpy(), np.float32)
        zero_points = _vector(quantization.ZeroPointAsNumpy())
        channel_axis = quantization.QuantizedDimension()
    return FileTensor(
        name,
        shape,
        dtype,
        contents,
        scales,
        zero_points,
        channel_axis,
        is_sparse,
        table.IsVariable(),
    )


def _contents(buffer: Any, data: bytes, shape: tuple[int, ...], dtype: str) -> NDArray[Any] | None:
    raw = _vector(buffer.DataAsNumpy(), np.uint8)
    if buffer.Offset() > 1:  # large models keep their buffers after the flatbuffer
        raw = np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    if not raw.size:
        return None
    count = math.prod(shape)
    if min(shape, default=0) < 0:
        raise ValueError("a negative extent")
    if dtype == "int4":
        nibbles = np.stack([raw << 4, raw], axis=1).view(np.int8) >> 4
        return nibbles.reshape(-1)[:count].reshape(shape)
    if dtype == "bool":
        return np.asarray(raw[:count].reshape(shape) != 0)
    stored = np.frombuffer(raw, np.dtype(dtype).newbyteorder("<"), count).reshape(shape)
    return np.require(stored, dtype, "A")


def _options(operator: Any) -> dict[str, Any]:
    table, kind = operator.BuiltinOptions(), _OPTIONS.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or kind == "NONE":
        return {}
    options = schema_class(kind)()
    options.Init(table.Bytes, table.Pos)
    found = {name: getattr(options, name)() for name in _accessors(kind)}
    return {
        name.removesuffix("AsNumpy"): _vector(value) if name.endswith("AsNumpy") else value
        for name, value in found.items()
    }


def _custom_options(operator: Any) -> dict[str, Any]:
    """The numbers among the options, where those are a flexbuffer map as is usual."""
    try:
        entries = flexbuffers.GetRoot(
            _vector(operator.CustomOptionsAsNumpy(), "u1").tobytes()
        ).AsMap
        keys, values = entries.Keys, entries.Values
        pairs = ((keys[i], values[i]) for i in range(min(len(entries), _MAX_CUSTOM_OPTIONS)))
        return {key.AsKey: value.Value for key, value in pairs if value.IsNumeric or value.IsBool}
    except _DAMAGE:
        return {}


@functools.cache
def _accessors(kind: str) -> list[str]:
    methods = inspect.getmembers(schema_class(kind), inspect.isfunction)
    return [name for name, method in methods if method.__code__.co_argcount == 1]
