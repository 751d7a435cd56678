"""Reading an ONNX file and its tensors."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError
from numpy.typing import NDArray
from onnx import TensorProto, external_data_helper, numpy_helper

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph import limits

DTYPES = {
    TensorProto.BOOL: "bool",
    TensorProto.INT8: "int8",
    TensorProto.UINT8: "uint8",
    TensorProto.INT16: "int16",
    TensorProto.INT32: "int32",
    TensorProto.INT64: "int64",
    TensorProto.FLOAT16: "float32",
    TensorProto.BFLOAT16: "float32",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
}
HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def read_model(path: Path) -> onnx.ModelProto:
    """The model. External tensors are read when they are used."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise TilewrightError(f"cannot read it: {error.strerror}") from None
    except DecodeError:
        raise TilewrightError("it is damaged or is not an ONNX model") from None
    if not model.graph.output:
        raise TilewrightError("it has no graph with outputs, so it is damaged or is not ONNX")
    if model.ir_version > onnx.IR_VERSION:
        size_bytes = model.ByteSize()
        model.DiscardUnknownFields()
        if model.ByteSize() != size_bytes:
            raise TilewrightError(
                f"it uses fields of IR version {model.ir_version}, and the newest known is "
                f"{onnx.IR_VERSION}; export it with an older opset and IR version"
            )
    return model


def with_external_data(path: Path) -> bytes:
    """The model as one file."""
    model = read_model(path)
    for tensor in external_data_helper._get_all_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL and tensor.data_type in DTYPES:
            stored = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            array = read_tensor(tensor, path.parent).astype(stored)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError):
        raise TilewrightError(
            f"{path}: with a range of sizes, a model may take 2 GiB at most; give it one size"
        ) from None


def dtype_of(code: int) -> str:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise TilewrightError(f"the type {str(name).lower()} is not supported")
    return DTYPES[code]  # type: ignore[index]


def read_tensor(tensor: TensorProto, folder: Path) -> NDArray[Any]:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    _check_shape(tensor.name, shape, dtype)
    if tensor.HasField("segment"):
        raise TilewrightError(
            f"'{tensor.name}' is one segment of a tensor, which is not supported; store it whole"
        )
    try:
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor).astype(dtype, copy=False)
        stored = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        raw = _external_bytes(tensor, folder, math.prod(shape) * stored.itemsize)
        return np.frombuffer(raw, stored).reshape(shape).astype(dtype, copy=False)
    except ValueError as error:
        raise TilewrightError(f"the data of '{tensor.name}' is damaged: {error}") from None


def read_sparse_tensor(tensor: onnx.SparseTensorProto, folder: Path) -> NDArray[Any]:
    """The dense form. Each index is a row-major position, or a row of coordinates."""
    name, shape = tensor.values.name, tuple(tensor.dims)
    values = read_tensor(tensor.values, folder)
    _check_shape(name, shape, values.dtype.name)
    dense = np.zeros(shape, values.dtype)
    if not values.size:
        return dense
    indices = read_tensor(tensor.indices, folder)
    try:
        where = np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)
        dense.flat[np.ravel_multi_index(where, shape)] = values.reshape(len(indices))
    except ValueError as error:
        raise TilewrightError(f"the indices of '{name}' are damaged: {error}") from None
    return dense


def _check_shape(name: str, shape: tuple[int, ...], dtype: str) -> None:
    if min(shape, default=0) < 0:
        raise TilewrightError(f"'{name}' has the shape {list(shape)}")
    limits.check_tensor(name, shape, dtype)


def _external_bytes(tensor: TensorProto, folder: Path, size_bytes: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if int(entries.get("length", 0)) not in (0, size_bytes):
        raise TilewrightError(
            f"the data of '{tensor.name}' is damaged: its length is {entries['length']} bytes, "
            f"and its shape needs {size_bytes}"
        )
    path: Path = (folder / location).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise TilewrightError(
            f"'{tensor.name}' is stored in '{location}', which leads outside the model's folder; "
            "copy the file itself next to the model"
        )
    if not path.is_file():
        raise TilewrightError(
            f"'{tensor.name}' is stored in '{location}', which is missing; keep it by the model"
        )
    try:
        with path.open("rb") as file:
            file.seek(int(entries.get("offset", 0)))
            return file.read(size_bytes)
    except OSError as error:
        raise TilewrightError(f"cannot read '{location}': {error.strerror}") from None
