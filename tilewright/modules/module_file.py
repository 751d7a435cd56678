"""The .twm file: a model's graph and everything else that it is compiled from.

Compiling is deterministic and quick, so loading compiles again. That way no machine code comes
from the file, and a module outlives the ISA that it was first compiled for.
"""

import hashlib
import json
import os
import struct
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.files import PathLike, atomic_writer, read_bytes
from tilewright.modules.ranges import Ranges
from tilewright.modules.resizing import Resizable
from tilewright.modules.source import Source, Stamp, check_device

FORMAT_VERSION = 2
"""Version 1 lacks the last four keys of the header, and its configuration has fewer keys."""

_MARK = b"\x89TWM\r\n\x1a\n"
_PREFIX = struct.Struct("<8sII32s")  # the mark, the version, header bytes, SHA-256 of the rest
_DAMAGED = "the module is truncated or damaged; compile it again"


class Settings(NamedTuple):
    config: Config
    pipeline: str


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, ser_json_inf_nan="constants")


class _Resizable(_Record):
    """The model's own file follows the graph."""

    name: str
    size_bytes: int = Field(ge=0)
    shapes: dict[str, list[str]]
    signature: str | None
    scales: str | None
    """As JSON of its own, so that only such a module imports the types that check it."""
    pruning_note: str | None = None


class _Header(_Record):
    config: dict[str, Any]
    device: str
    batch: int = Field(ge=1)
    pipeline: str = "default"
    intrinsics: tuple[str, ...] = ()
    tuned: dict[str, str] = {}
    stamp: Stamp | None = None
    aliases: dict[str, str] = {}
    origins: dict[str, str] = {}
    fixed: dict[str, list[bool | int | float]] = {}
    resizable: _Resizable | None = None


def is_module(path: PathLike) -> bool:
    return os.path.isfile(path) and read_bytes(path, len(_MARK)) == _MARK


def write(path: PathLike, source: Source) -> None:
    from tilewright.compiler.serialize import graph_to_bytes

    header = _Header(
        config=source.config.to_dict(),
        device=source.device,
        batch=source.batch,
        pipeline=source.pipeline,
        intrinsics=source.intrinsics,
        tuned=dict(source.tuned),
        stamp=source.stamp,
        aliases=source.graph.aliases,
        origins=dict(source.graph.origins),
        fixed={name: list(numbers) for name, numbers in source.graph.fixed.items()},
        resizable=_described(source.resizable) if source.resizable else None,
    )
    text = header.model_dump_json().encode()
    rest = text + graph_to_bytes(source.graph)
    rest += source.resizable.model.data if source.resizable else b""
    with atomic_writer(path) as file:
        file.write(_PREFIX.pack(_MARK, FORMAT_VERSION, len(text), hashlib.sha256(rest).digest()))
        file.write(rest)


def read(path: PathLike) -> Source:
    data = read_bytes(path)
    try:
        return _parse(data)
    except TilewrightError as error:
        raise TilewrightError(f"{os.fspath(path)}: {error}") from None


def read_settings(path: PathLike) -> Settings:
    """From the header alone, for a caller that goes on to compile the module."""
    try:
        header_bytes, _ = _parse_prefix(read_bytes(path, _PREFIX.size))
        end = min(_PREFIX.size + header_bytes, os.path.getsize(path))
        header = _parse_header(read_bytes(path, end)[_PREFIX.size :])
        return Settings(Config.from_dict(header.config), header.pipeline)
    except TilewrightError:
        read(path)  # It has the checksum, so it can tell damage from other causes.
        raise


def _parse_prefix(data: bytes) -> tuple[int, bytes]:
    """The length of the header, and the digest."""
    if not data.startswith(_MARK):
        raise TilewrightError("this is not a compiled module; `tilewright compile` makes one")
    if len(data) < _PREFIX.size:
        raise TilewrightError(_DAMAGED)
    _, version, header_bytes, digest = _PREFIX.unpack_from(data)
    if version > FORMAT_VERSION:
        raise TilewrightError(
            f"the module has format version {version} and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Tilewright."
        )
    return header_bytes, digest


def _parse_header(text: bytes) -> _Header:
    try:
        return _Header.model_validate_json(text)
    except ValidationError:
        raise TilewrightError(_DAMAGED) from None


def _parse(data: bytes) -> Source:
    from tilewright.compiler.serialize import graph_from_bytes

    (header_bytes, digest), rest = _parse_prefix(data), data[_PREFIX.size :]
    if hashlib.sha256(rest).digest() != digest:
        raise TilewrightError(_DAMAGED)
    header = _parse_header(rest[:header_bytes])
    graph_end = len(rest) - (header.resizable.size_bytes if header.resizable else 0)
    config, graph = Config.from_dict(header.config), graph_from_bytes(rest[header_bytes:graph_end])
    try:
        resizable = _restored(header, rest[graph_end:])
    except ValueError:
        raise TilewrightError(_DAMAGED) from None
    device = check_device(header.device)
    return Source(
        replace(graph.with_aliases(header.aliases), origins=header.origins, fixed=header.fixed),
        config,
        device,
        header.batch,
        header.pipeline,
        header.intrinsics,
        header.tuned,
        header.stamp,
        resizable=resizable,
    )


def _described(resizable: Resizable) -> _Resizable:
    return _Resizable(
        name=resizable.model.name,
        size_bytes=len(resizable.model.data),
        shapes={name: list(map(str, shape)) for name, shape in resizable.ranges.items()},
        signature=resizable.options["signature"],
        scales=json.dumps(resizable.scales) if resizable.scales else None,
        pruning_note=resizable.pruning_note,
    )


def _restored(header: _Header, data: bytes) -> Resizable | None:
    if (record := header.resizable) is None:
        return None
    from tilewright.compiler.frontends.portable import PortableModel
    from tilewright.compiler.quantize.post_training import Scales

    scales = TypeAdapter(Scales).validate_json(record.scales) if record.scales else None
    options = {"batch": header.batch, "signature": record.signature, "fixed": header.fixed}
    model, ranges = PortableModel(record.name, data), Ranges.parse(record.shapes)
    return Resizable(model, ranges, options, scales, record.pruning_note)
