"""Reading models into graphs. Each front end is imported on use, to keep start-up quick."""

import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tilewright.accel.errors import TilewrightError, did_you_mean, refuse_lfs_pointer
from tilewright.compiler.frontends.common.fixed_inputs import Fixed, as_plain_data
from tilewright.compiler.frontends.workloads import WORKLOADS, build_workload, is_workload
from tilewright.compiler.graph.ir import Graph

_HEAD_BYTES = 4096
_MAX_TOPOLOGY_BYTES = 16 << 20
_FORMATS = "TFLite, ONNX, torch.export (.pt2) and topology CSV files"
_NOT_MODELS = {
    b"\x89HDF": "a Keras HDF5 file; convert it to TFLite or ONNX",
    b"\x93NUMPY": "a NumPy array, not a model",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"<": "a web page, not a model; download the raw file",
}


def load_graph(
    source: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch: int = 1,
    signature: str | None = None,
    fixed: Fixed | None = None,
) -> Graph:
    """The graph of a model file, which is recognised by its content, or of a built-in workload.

    `shapes` gives the shapes of inputs, by name; `batch` multiplies their leading axes.
    `signature` chooses among the entry points of a TFLite model. `fixed` makes inputs constants.
    """
    if batch < 1:
        raise TilewrightError(f"the batch must be at least 1, not {batch}")
    graph = _imported(source, shapes, batch, signature, fixed or {})
    return graph if graph.fixed else replace(graph, fixed=as_plain_data(fixed or {}))


def _imported(
    source: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]] | None,
    batch: int,
    signature: str | None,
    fixed: Fixed,
) -> Graph:
    if isinstance(source, str) and is_workload(source) and not os.path.isfile(source):
        refuse_signature(source, signature)
        _refuse_fixing(source, fixed)
        return build_workload(source, shapes=shapes, batch=batch)
    path = Path(source)
    head = read_model_file(path, _HEAD_BYTES)
    if head[4:8] == b"TFL3":
        from tilewright.compiler.frontends.tflite import import_tflite

        return import_tflite(
            read_model_file(path),
            path.name,
            shapes=shapes,
            batch=batch,
            signature=signature,
            fixed=fixed,
        )
    refuse_signature(str(path), signature)
    if head.startswith(b"PK\x03\x04"):
        from tilewright.compiler.frontends.torch import import_pt2

        return import_pt2(path, shapes=shapes, batch=batch, fixed=fixed)
    if is_onnx(head):
        from tilewright.compiler.frontends.onnx import import_onnx

        return import_onnx(path, shapes=shapes, batch=batch, fixed=fixed)
    for mark, verdict in _NOT_MODELS.items():
        if head.lstrip().startswith(mark):
            raise TilewrightError(f"{path} is {verdict}")

    from tilewright.compiler.frontends.topology import import_topology, is_text

    if not is_text(head):
        raise TilewrightError(
            f"{path} is truncated, or is not a model; Tilewright reads {_FORMATS}"
        )
    _refuse_fixing(str(path), fixed)
    if shapes:
        raise TilewrightError(f"{path}: a topology's shapes are set in the file, so it takes none")
    if len(text := read_model_file(path, _MAX_TOPOLOGY_BYTES + 1)) > _MAX_TOPOLOGY_BYTES:
        raise TilewrightError(
            f"{path} is text of over {_MAX_TOPOLOGY_BYTES >> 20} MiB, too long for a topology; "
            f"Tilewright reads {_FORMATS}"
        )
    return import_topology(text, path.name, batch=batch)


def is_onnx(head: bytes) -> bool:
    return head[0] == 0x08  # protobuf's tag for field 1, an ONNX model's IR version


def refuse_signature(model: str, signature: str | None) -> None:
    if signature is not None:
        raise TilewrightError(
            f"{model} is not a TFLite file, and only those have signatures; leave out --signature"
        )


def _refuse_fixing(model: str, fixed: Fixed) -> None:
    if fixed:
        raise TilewrightError(f"{model} has seeded weights and no settings; leave out --fix")


def read_model_file(path: Path, size_bytes: int = -1) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise TilewrightError(f"{path} is {kind}; name the model file itself")
        with path.open("rb") as file:
            data = file.read(size_bytes)
    except FileNotFoundError:
        raise TilewrightError(
            f"{path}: there is no such file, and the built-in workloads are "
            f"{', '.join(WORKLOADS)}.{did_you_mean(str(path), WORKLOADS)}"
        ) from None
    except OSError as error:
        raise TilewrightError(f"cannot read {path}: {error.strerror}") from None
    if not data:
        raise TilewrightError(f"{path} is empty; download or export it again")
    refuse_lfs_pointer(path, data)
    return data
