"""The .twm file: a model's graph and everything else that it is compiled from.

Compiling is deterministic and quick, so loading compiles again. That way no machine code comes
from the file, and a module outlives the ISA that it was first compiled for.
"""

import hashlib
import os
import struct
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.files import PathLike, atomic_writer, read_bytes
from tilewright.modules.source import Source, Stamp, check_device

FORMAT_VERSION = 2
"""Version 1 lacks the last two keys of the header, and its configuration has fewer keys."""

_MARK = b"\x89TWM\r\n\x1a\n"
_PREFIX = struct.Struct("<8sII32s")  # the mark, the version, header bytes, SHA-256 of the rest


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    config: dict[str, Any]
    device: str
    batch: int = Field(ge=1)
    pipeline: str = "default"
    intrinsics: tuple[str, ...] = ()
    tuned: dict[str, str] = {}
    stamp: Stamp | None = None
    aliases: dict[str, str] = {}
    origins: dict[str, str] = {}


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
    )
    text = header.model_dump_json().encode()
    rest = text + graph_to_bytes(source.graph)
    with atomic_writer(path) as file:
        file.write(_PREFIX.pack(_MARK, FORMAT_VERSION, len(text), hashlib.sha256(rest).digest()))
        file.write(rest)


def read(path: PathLike) -> Source:
    data = read_bytes(path)
    try:
        return _parse(data)
    except TilewrightError as error:
        raise TilewrightError(f"{os.fspath(path)}: {error}") from None


def _parse(data: bytes) -> Source:
    from tilewright.compiler.serialize import graph_from_bytes

    if not data.startswith(_MARK):
        raise TilewrightError("this is not a compiled module; `tilewright compile` makes one")
    damaged = TilewrightError("the module is truncated or damaged; compile it again")
    if len(data) < _PREFIX.size:
        raise damaged
    _, version, header_bytes, digest = _PREFIX.unpack_from(data)
    if version > FORMAT_VERSION:
        raise TilewrightError(
            f"the module has format version {version} and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Tilewright."
        )
    rest = data[_PREFIX.size :]
    if hashlib.sha256(rest).digest() != digest:
        raise damaged
    try:
        header = _Header.model_validate_json(rest[:header_bytes])
    except ValidationError:
        raise damaged from None
    config, graph = Config.from_dict(header.config), graph_from_bytes(rest[header_bytes:])
    device = check_device(header.device)
    return Source(
        replace(graph.with_aliases(header.aliases), origins=header.origins),
        config,
        device,
        header.batch,
        header.pipeline,
        header.intrinsics,
        header.tuned,
        header.stamp,
    )
