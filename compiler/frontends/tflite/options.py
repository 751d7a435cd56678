"""The options of operators. One that is set must be read by its converter, or be harmless."""

import functools
import inspect
import re
from collections.abc import Collection, Mapping
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.fields import (
    fields_after,
    refuse_newer_fields,
    table_at,
    vector_field,
)
from tilewright.compiler.frontends.tflite.schema import (
    DAMAGE,
    enum_names,
    field_count,
    schema_class,
)

OPTION_TABLES = {
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "ARG_MIN": "ArgMinOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTMOptions",
    "BIDIRECTIONAL_SEQUENCE_RNN": "BidirectionalSequenceRNNOptions",
    "CALL_ONCE": "CallOnceOptions",
    "CAST": "CastOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "CUMSUM": "CumsumOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DEPTH_TO_SPACE": "DepthToSpaceOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "GELU": "GeluOptions",
    "IF": "IfOptions",
    "L2_NORMALIZATION": "L2NormOptions",
    "L2_POOL_2D": "Pool2DOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "LSTM": "LSTMOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "MIRROR_PAD": "MirrorPadOptions",
    "MUL": "MulOptions",
    "ONE_HOT": "OneHotOptions",
    "PACK": "PackOptions",
    "REDUCE_ALL": "ReducerOptions",
    "REDUCE_ANY": "ReducerOptions",
    "REDUCE_MAX": "ReducerOptions",
    "REDUCE_MIN": "ReducerOptions",
    "REDUCE_PROD": "ReducerOptions",
    "RESHAPE": "ReshapeOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "RNN": "RNNOptions",
    "SHAPE": "ShapeOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "SPLIT": "SplitOptions",
    "SPLIT_V": "SplitVOptions",
    "SQUEEZE": "SqueezeOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "SUM": "ReducerOptions",
    "SVDF": "SVDFOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
    "UNPACK": "UnpackOptions",
    "VAR_HANDLE": "VarHandleOptions",
    "WHILE": "WhileOptions",
}
"""The table that each operator reads. The tables of the other supported ones have no fields."""

_HARMLESS = {
    "AsymmetricQuantizeInputs",  # It matters only to dynamic-range layers, which read it.
    "DepthMultiplier",  # TFLite works it out from the shapes.
    "InDataType",  # TFLite casts between the types of the tensors.
    "OutDataType",
    "NewShape",  # A shape that is an input overrides it.
    "PotScaleInt16",  # These two matter only to int16 activations, whose converters read them.
    "QuantizedBiasType",
}
# Byte vectors that LiteRT's schema has and the `tflite` package's lacks, by table and field number.
_LATER_OPTIONS = {("FullyConnectedOptions", 5): "QuantSpec"}
_TABLE_NAMES = enum_names("BuiltinOptions")
_MAX_CUSTOM_OPTIONS = 100


def builtin_options(operator: Any, kind: str) -> dict[str, Any]:
    """The vectors, and the numbers that are not at their defaults, by their accessors' names."""
    stored, name = operator.BuiltinOptions(), _TABLE_NAMES.get(operator.BuiltinOptionsType())
    if stored is None or name in (None, "NONE"):
        return {}
    table = table_at(stored.Bytes, stored.Pos, name)
    options: dict[str, Any] = {}
    for number in fields_after(table, field_count(name)):
        if (name, number) in _LATER_OPTIONS:
            options[_LATER_OPTIONS[name, number]] = vector_field(table, number, "uint8")
        else:
            refuse_newer_fields(table, number)
    if name != OPTION_TABLES.get(kind):
        return {}  # TFLite takes another operator's table for no table.
    for accessor, default in _defaults(name).items():
        value = getattr(table, accessor)()
        if accessor.endswith("AsNumpy"):
            is_absent = isinstance(value, int)  # The accessors then give 0.
            options[accessor.removesuffix("AsNumpy")] = () if is_absent else value
        elif value != default:
            options[accessor] = value
    return options


def custom_options(raw: bytes) -> dict[str, float | None]:
    """The entries of a flexbuffer map, with None for what is not a number. Other bytes have none,
    since each custom operator chooses its own format."""
    try:
        entries = flexbuffers.GetRoot(raw).AsMap
        if len(entries) > _MAX_CUSTOM_OPTIONS:
            return {}
        pairs = ((entries.Keys[i], entries.Values[i]) for i in range(len(entries)))
        return {
            key.AsKey: value.Value if value.IsNumeric or value.IsBool else None
            for key, value in pairs
            if not value.IsNull
        }
    except DAMAGE:
        return {}


def refuse_unread(options: Mapping[str, Any], read: Collection[str]) -> None:
    for name, value in options.items():
        if name not in read and name not in _HARMLESS and np.size(value):
            raise TilewrightError(
                f"the option {schema_name(name)} is set, and is not supported here; "
                "export the model without it"
            )


def schema_name(accessor: str) -> str:
    """For example, stride_h for StrideH."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", accessor).lower()


@functools.cache
def _defaults(name: str) -> dict[str, Any]:
    """What each of a table's accessors gives when the table is empty."""
    builder = flatbuffers.Builder(0)
    builder.StartObject(0)
    builder.Finish(builder.EndObject())
    empty = schema_class(name).GetRootAs(builder.Output(), 0)
    return {
        accessor: method(empty)
        for accessor, method in inspect.getmembers(schema_class(name), inspect.isfunction)
        if method.__code__.co_argcount == 1 and not accessor.endswith(("Length", "IsNone"))
    }
