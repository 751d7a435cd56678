"""The archive that `torch.export.save` writes: a JSON graph and raw tensors. Its pickles, which
hold sample inputs and custom objects, are never opened."""

import json
import sys
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph import limits

SCHEMA_MAJOR = 8
NEWEST_ATEN_OPSET = 10
MAX_DESCRIPTION_BYTES = 1 << 28
MAX_EXPANDED_BYTES = 1 << 33

HALF_TYPES = (6, 13)
_STRIDED_LAYOUT = 7

_STORED_TYPES: dict[int, Any] = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16"), 1)),
    **{7: "float32", 8: "float64", 12: "bool", 13: ml_dtypes.bfloat16},
}


def dtype_of(code: int) -> str:
    """16-bit floats are widened."""
    if code not in _STORED_TYPES:
        raise TilewrightError("complex, 8-bit float and wide unsigned types are not supported")
    return "float32" if code in HALF_TYPES else str(_STORED_TYPES[code])


class Archive:
    def __init__(self, file: Path | IO[bytes]) -> None:
        try:
            self._zip = zipfile.ZipFile(file)
        except (OSError, zipfile.BadZipFile, NotImplementedError) as error:
            raise TilewrightError(f"it is a damaged archive ({error})") from None
        self._members = {each.filename.partition("/")[2]: each for each in self._zip.infolist()}
        self._read_bytes = 0

    def close(self) -> None:
        self._zip.close()

    def program(self) -> dict[str, Any]:
        if "models/model.json" not in self._members:
            raise TilewrightError(
                "it is not an exported program; a checkpoint or a TorchScript file is a pickle, "
                "and is not read. Save torch.export.export(module, inputs) with torch.export.save"
            )
        program = self._json("models/model.json")
        needed = "data/weights/model_weights_config.json"
        if program["schema_version"]["major"] != SCHEMA_MAJOR or needed not in self._members:
            raise TilewrightError(
                f"PyTorch {program.get('torch_version')} wrote it in a format that is not "
                "supported; export it with PyTorch 2.13"
            )
        if (opset := program["opset_version"].get("aten", 0)) > NEWEST_ATEN_OPSET:
            raise TilewrightError(
                f"it uses version {opset} of ATen's operators and the newest supported is "
                f"{NEWEST_ATEN_OPSET}; export it with PyTorch 2.13"
            )
        self._byte_order = self._read_byte_order()
        self._tensors = {
            name: (f"data/{folder}/{entry['path_name']}", entry)
            for folder in ("weights", "constants")
            for name, entry in self._json(f"data/{folder}/model_{folder}_config.json")[
                "config"
            ].items()
        }
        return program

    def storage_of(self, name: str) -> str:
        """The member that holds a tensor. Tensors that share memory share it."""
        return self._tensors[name][0]

    def tensor(self, name: str) -> NDArray[Any]:
        member, entry = self._tensors[name]
        if entry["use_pickle"]:
            raise TilewrightError("it is stored as a pickle, which is not read; use a plain tensor")
        meta = entry["tensor_meta"]
        if meta["layout"] != _STRIDED_LAYOUT:
            raise TilewrightError("its layout is sparse or opaque; call to_dense() before export")
        dtype, stored = dtype_of(meta["dtype"]), np.dtype(_STORED_TYPES[meta["dtype"]])
        shape, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
        limits.check_tensor(name, shape, dtype)
        if 0 in shape:
            return np.zeros(shape, dtype)
        offset, steps = meta["storage_offset"]["as_int"], [n * stored.itemsize for n in strides]
        raw = self._read(member, limits.MAX_TENSOR_BYTES)
        if not raw:
            raise TilewrightError(
                "the file has no values for it, as for a tensor on the meta device; "
                "load the weights before export"
            )
        # NumPy checks that these strides stay inside the bytes, unless there are none.
        array = np.ndarray(shape, stored, raw, offset * stored.itemsize, steps)
        return (array if self._byte_order == sys.byteorder else array.byteswap()).astype(dtype, "C")

    def _read_byte_order(self) -> str:
        if "byteorder" not in self._members:
            return "little"
        order = self._read("byteorder", MAX_DESCRIPTION_BYTES).decode().strip()
        if order not in ("little", "big"):
            raise TilewrightError("its byte order is neither little nor big; export it again")
        return order

    def _json(self, member: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._read(member, MAX_DESCRIPTION_BYTES)))
        except RecursionError:
            raise TilewrightError(f"'{member}' is nested too deeply") from None

    def _read(self, member: str, limit_bytes: int) -> bytes:
        info = self._members[member]
        self._read_bytes += info.file_size
        if info.file_size > limit_bytes or self._read_bytes > MAX_EXPANDED_BYTES:
            raise TilewrightError(f"'{member}' expands to {info.file_size:,} bytes, past the limit")
        try:
            with self._zip.open(info) as file:
                return file.read(info.file_size + 1)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise TilewrightError(f"'{member}' is damaged ({error})") from None
