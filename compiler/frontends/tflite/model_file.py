"""A TFLite flatbuffer's subgraphs as plain data, so that converters never touch the file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.fields import (
    fields_after,
    inner_table,
    inner_tables,
    integer_field,
    refuse_newer_fields,
)
from tilewright.compiler.frontends.tflite.options import builtin_options, custom_options
from tilewright.compiler.frontends.tflite.schema import DAMAGE, enum_names, schema_class
from tilewright.compiler.frontends.tflite.signatures import choose_signature
from tilewright.compiler.frontends.tflite.sparsity import densified
from tilewright.compiler.graph import limits
from tilewright.compiler.loops.names import Names

REVIEWED_FIELDS = {
    "Model": 10,
    "SubGraph": 6,
    "SignatureDef": 5,
    "TensorMap": 2,
    "OperatorCode": 4,
    "Operator": 14,
    "Tensor": 11,
    "QuantizationParameters": 7,
    "Buffer": 3,
}
"""How many of each table's fields are read, refused or known to leave results alone. A test tries
each of them on LiteRT. A file that sets a later one is refused."""

_SCHEMA_VERSION = 3
_BUILTIN_CODE_FIELD = 3
_EXTERNAL_BUFFER_FIELD = 10
_QUANTIZATION_DETAILS_FIELD = 5
_BLOCKWISE_FIELDS = range(3)  # the scales, the zero points and the block's size
_FIELD_THAT_HOLDS = {
    **{"OperatorCode": 1, "SubGraph": 2, "Buffer": 4, "SignatureDef": 7},  # of a model
    **{"Tensor": 0, "Operator": 3},  # of a subgraph
    **{"QuantizationParameters": 4, "SparsityParameters": 6},  # of a tensor
    "TensorMap": 0,  # of a signature, for its inputs
}
_MAX_NAME_CHARACTERS = 1000
_MAX_NESTING = 16
_CUSTOM = " (custom)"
SUBGRAPH_OPTIONS = {
    "CALL_ONCE": ("InitSubgraphIndex",),
    "IF": ("ThenSubgraphIndex", "ElseSubgraphIndex"),
    "WHILE": ("CondSubgraphIndex", "BodySubgraphIndex"),
}
"""The options that name an operator's `subgraphs`, in their order."""
_T = TypeVar("_T")
# LiteRT's schema has more types than the `tflite` package's.
_TYPES = {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"} | enum_names(
    "TensorType"
)
_QUANTIZATION_DETAILS = {0: None, 1: "custom", 2: "blockwise", 3: "multi-axis"}
_OPERATORS = enum_names("BuiltinOperator")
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
    is_sparse: bool  # in the file; `data` is dense
    is_variable: bool
    is_external: bool  # its contents are in another file
    quantization_details: str | None  # the name of a scheme that replaces the scales
    dynamic_axes: tuple[int, ...]  # where `shape` has only a placeholder
    has_rank: bool
    block_size: int = 0  # how many neighbours in a row share a scale, if it is quantised blockwise
    block_scales: NDArray[np.float32] | None = None  # [rows, blocks]


@dataclass(frozen=True, eq=False)
class FileOperator:
    kind: str
    inputs: tuple[FileTensor | None, ...]
    outputs: tuple[FileTensor, ...]
    options: dict[str, Any]  # by the schema's accessor names, such as StrideH
    custom_options: dict[str, float | None]
    intermediates: tuple[FileTensor | None, ...] = ()  # They only give scales.
    subgraphs: tuple[ModelFile, ...] = ()

    @property
    def uses_variables(self) -> bool:
        tensors = (*self.inputs, *self.outputs)
        return any(t and (t.is_variable or t.dtype == "resource") for t in tensors)

    @property
    def name(self) -> str:
        """The converter joins the names of all that it fused; the first is the last step's."""
        return (self.outputs[0].name.split(";")[0] if self.outputs else "") or self.kind.lower()


@dataclass(frozen=True, eq=False)
class ModelFile:
    """The subgraph that a run starts in, or one that its operators call."""

    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]
    signature_names: Mapping[FileTensor, str] = field(default_factory=dict)

    def all_operators(self, skipping: str = "") -> Iterator[FileOperator]:
        """Its own, then those of each subgraph that they call. `skipping` is a kind of operator
        whose calls are not followed."""
        graphs = [self]
        for graph in graphs:
            for operator in graph.operators:
                yield operator
                if operator.subgraphs and operator.kind != skipping:
                    graphs += [called for called in operator.subgraphs if called not in graphs]

    @property
    def inputs_by_name(self) -> dict[str, FileTensor]:
        """Tensors may share a name, and inputs may not."""
        names = Names()
        return {names.fresh(tensor.name): tensor for tensor in self.inputs}

    @property
    def aliases(self) -> dict[str, str]:
        """The inputs' names, by what the signature calls them. An input's own name is never
        another's alias."""
        inputs = self.inputs_by_name
        return {
            alias: name
            for name, tensor in inputs.items()
            if (alias := self.signature_names.get(tensor)) and alias not in inputs
        }


def read_model(data: bytes, signature: str | None = None) -> ModelFile:
    if data[4:8] != b"TFL3":
        raise TilewrightError("this is not a TFLite model: it lacks the 'TFL3' mark")
    try:
        return _read_model(data, signature)
    except DAMAGE:
        raise TilewrightError(
            "the TFLite file is truncated or damaged; download or export it again"
        ) from None


def _read_model(data: bytes, signature: str | None) -> ModelFile:
    model = _reviewed(schema_class("Model").GetRootAs(data, 0))
    if model.Version() not in (0, _SCHEMA_VERSION):  # Some tools leave it out.
        raise TilewrightError(
            f"it has schema version {model.Version()}, and Tilewright reads {_SCHEMA_VERSION}; "
            "export it again with a current converter"
        )
    signatures = {_text(entry.SignatureKey()): entry for entry in _each(model, "SignatureDef")}
    subgraph_index, named_inputs = 0, []
    if (chosen := choose_signature(signatures, signature)) is not None:
        entry = signatures[chosen]
        subgraph_index, named_inputs = (entry.SubgraphIndex(), _each(entry, "TensorMap"))
    return _Reader(model, data).subgraph(subgraph_index, named_inputs)


class _Reader:
    """Reads the subgraphs that are asked for, each once."""

    def __init__(self, model: Any, data: bytes) -> None:
        self._data, self._buffers = data, _listed(model, "Buffer")
        self._tables = dict(enumerate(_listed(model, "SubGraph")))
        self._kinds = [_operator_kind(code) for code in _each(model, "OperatorCode")]
        self._called: dict[int, ModelFile] = {}
        self._depths: dict[ModelFile, int] = {}
        """How many levels of calls lie below each."""
        self._callers = 0

    def subgraph(self, index: int, named_inputs: Sequence[Any] = ()) -> ModelFile:
        graph = _reviewed(self._tables[index])
        tensors = _tensors(self._buffers, _each(graph, "Tensor"), self._data)
        operators = _each(graph, "Operator")
        limits.check_node_count("the model", len(operators))
        return ModelFile(
            tuple(tensors[i] for i in _vector(graph.InputsAsNumpy()).tolist()),
            tuple(tensors[i] for i in _vector(graph.OutputsAsNumpy()).tolist()),
            tuple(self._operator(table, tensors) for table in operators),
            # A tool that edits a model may leave its signature pointing at tensors that are gone.
            {
                tensors[named.TensorIndex()]: _text(named.Name())
                for named in named_inputs
                if named.TensorIndex() in tensors
            },
        )

    def _operator(self, table: Any, tensors: dict[int, FileTensor]) -> FileOperator:
        kind, custom = self._kinds[table.OpcodeIndex()], {}
        if kind.endswith(_CUSTOM):
            place = table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize()
            stored = _stored_bytes(table.CustomOptionsAsNumpy(), *place, self._data)
            custom = custom_options(stored.tobytes())
        options = builtin_options(table, kind)
        return FileOperator(
            kind,
            tuple(None if i == -1 else tensors[i] for i in _vector(table.InputsAsNumpy()).tolist()),
            tuple(tensors[i] for i in _vector(table.OutputsAsNumpy()).tolist()),
            options,
            custom,
            tuple(map(tensors.get, _vector(table.IntermediatesAsNumpy()).tolist())),
            tuple(self._callee(options.get(name, 0)) for name in SUBGRAPH_OPTIONS.get(kind, ())),
        )

    def _callee(self, index: int) -> ModelFile:
        if index not in self._called and self._callers < _MAX_NESTING:
            self._callers += 1
            graph = self._called[index] = self.subgraph(index)
            self._callers -= 1
            below = (self._depths[each] for op in graph.operators for each in op.subgraphs)
            self._depths[graph] = 1 + max(below, default=0)
        if index not in self._called or self._depths[self._called[index]] > _MAX_NESTING:
            raise TilewrightError(
                f"its subgraphs call themselves, or are nested more than {_MAX_NESTING} deep; "
                "export it without recursion"
            )
        return self._called[index]


def _held(table: Any, name: str) -> Any:
    return inner_table(table, _FIELD_THAT_HOLDS[name], name)


def _listed(table: Any, name: str) -> list[Any]:
    return inner_tables(table, _FIELD_THAT_HOLDS[name], name)


def _each(table: Any, name: str) -> list[Any]:
    return [_reviewed(entry) for entry in _listed(table, name)]


def _reviewed(table: _T) -> _T:
    refuse_newer_fields(table, REVIEWED_FIELDS[type(table).__name__])
    return table


def _vector(values: Any, dtype: Any = np.int64) -> NDArray[Any]:
    """The accessors give 0 for a vector that is absent."""
    return np.zeros(0, dtype) if isinstance(values, int) else np.asarray(values, dtype)


def _text(raw: bytes | None) -> str:
    text = (raw or b"")[:_MAX_NAME_CHARACTERS].decode(errors="replace")
    return text if text.isprintable() else repr(text)[1:-1]


def _operator_kind(code: Any) -> str:
    # A writer may fill in either field or both. The package's BuiltinCode() assumes the old one.
    number = max(integer_field(code, _BUILTIN_CODE_FIELD), code.DeprecatedBuiltinCode())
    kind = _OPERATORS.get(number, f"builtin {number}")
    return _text(code.CustomCode()) + _CUSTOM if kind == "CUSTOM" else kind


def _tensors(buffers: list[Any], tables: list[Any], data: bytes) -> dict[int, FileTensor]:
    # Files from before `has_rank` have it on no tensor. In those, an empty shape is a scalar's.
    marks_ranks = any(table.HasRank() for table in tables)
    tensors = {}
    for index, table in enumerate(tables):
        number = table.Buffer()
        buffer = buffers[number] if number else None
        tensors[index] = _tensor(table, buffer, index, data, marks_ranks)
    for index, table in enumerate(tables):
        if tensors[index].quantization_details == "blockwise":
            quantization = _held(table, "QuantizationParameters")
            if details := inner_table(quantization, _QUANTIZATION_DETAILS_FIELD):
                tensors[index] = _with_blocks(tensors[index], details, tensors)
    return tensors


def _with_blocks(tensor: FileTensor, details: Any, tensors: dict[int, FileTensor]) -> FileTensor:
    """Only symmetric blocks along the rows of a constant matrix are read. For any others,
    `quantization_details` says what they have, so that they can be refused."""
    scales_index, zeros_index, size = (integer_field(details, n) for n in _BLOCKWISE_FIELDS)
    scales, zeros = (tensors[i].data if i in tensors else None for i in (scales_index, zeros_index))
    if fields_after(details, len(_BLOCKWISE_FIELDS)):
        return replace(tensor, quantization_details="block_shape in blockwise")
    if zeros is not None and zeros.any():
        return replace(tensor, quantization_details="zero points in blockwise")
    if tensor.data is None or len(tensor.shape) != 2 or scales is None or scales.dtype.kind != "f":
        return tensor
    rows, depth = tensor.shape
    if size < 1 or depth % size or scales.size != rows * depth // size:
        return replace(tensor, quantization_details="uneven blocks in blockwise")
    block_scales = scales.astype(np.float32).reshape(rows, depth // size)
    return replace(tensor, block_size=size, block_scales=block_scales)


def _tensor(table: Any, buffer: Any, index: int, data: bytes, marks_ranks: bool) -> FileTensor:
    type_number = table.Type()
    dtype = _TYPES.get(type_number, f"type {type_number}").lower()
    extents = _vector(table.ShapeAsNumpy())
    if len(extents) > limits.MAX_RANK:
        raise ValueError("not a tensor")
    shape, sparsity = tuple(extents.tolist()), _held(table, "SparsityParameters")
    name = _text(table.Name()) or f"tensor_{index}"
    contents = None
    if buffer is not None and dtype in READABLE_DTYPES:
        raw = _stored_bytes(_reviewed(buffer).DataAsNumpy(), buffer.Offset(), buffer.Size(), data)
        if sparsity is not None:
            limits.check_tensor(name, shape, "int64")  # for the position of each element
            contents = densified(sparsity, shape, lambda count: _contents(raw, (count,), dtype))
        elif raw.size:
            contents = _contents(raw, shape, dtype)
    if contents is None and 0 in shape and dtype in READABLE_DTYPES:
        contents = np.zeros(shape, "int8" if dtype == "int4" else dtype)
    scales, zero_points, channel_axis = np.zeros(0, np.float32), np.zeros(0, np.int64), 0
    details = None
    if "int" in dtype and (quantization := _held(table, "QuantizationParameters")):
        details = _QUANTIZATION_DETAILS.get(_reviewed(quantization).DetailsType(), "unknown")
        scales = _vector(quantization.ScaleAsNumpy(), np.float32)
        zero_points = _vector(quantization.ZeroPointAsNumpy())
        channel_axis = quantization.QuantizedDimension()
    if len(signature := _vector(table.ShapeSignatureAsNumpy())) == len(shape):
        extents = np.minimum(extents, signature)
    return FileTensor(
        name=name,
        shape=shape,
        dtype=dtype,
        data=contents,
        scales=scales,
        zero_points=zero_points,
        channel_axis=channel_axis,
        is_sparse=sparsity is not None,
        is_variable=table.IsVariable(),
        is_external=integer_field(table, _EXTERNAL_BUFFER_FIELD) != 0,
        quantization_details=details,
        dynamic_axes=tuple(axis for axis, extent in enumerate(extents.tolist()) if extent == -1),
        has_rank=bool(shape) or not marks_ranks or table.HasRank(),
    )


def _stored_bytes(inline: Any, offset: int, size: int, data: bytes) -> NDArray[np.uint8]:
    """Large models keep their bytes after the flatbuffer. An offset of 1 is a placeholder."""
    raw = _vector(inline, np.uint8)
    return raw if raw.size or offset <= 1 else np.frombuffer(data, np.uint8, size, offset)


def _contents(raw: NDArray[np.uint8], shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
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
