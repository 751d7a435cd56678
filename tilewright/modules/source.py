"""What a module is compiled from, which is also what its file holds."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import ISA_VERSION
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.program import Program
from tilewright.modules.resizing import Resizable

DEVICES = ("sim", "rtl", "host", "opencl")


def check_device(device: str) -> str:
    if device not in DEVICES:
        raise TilewrightError(f"unknown device '{device}'; the devices are {', '.join(DEVICES)}")
    return device


class Stamp(NamedTuple):
    """Identifies the accelerator code that a module was compiled to."""

    isa_version: int
    code_sha256: str

    @classmethod
    def of(cls, program: Program) -> Stamp:
        code = b"".join(program.contents[segment.entry].tobytes() for segment in program.segments)
        return cls(ISA_VERSION, hashlib.sha256(code).hexdigest())


class Source(NamedTuple):
    """Everything that a module is compiled from."""

    graph: Graph
    config: Config
    device: str = "sim"
    batch: int = 1
    pipeline: str = "default"
    intrinsics: tuple[str, ...] = ()
    """The user's own, by name."""
    tuned: Mapping[str, str] = {}
    """The records of tuning that it uses. Each names the hardware that it is for."""
    stamp: Stamp | None = None
    """What it compiled to when it was saved."""
    file: str = ""
    """The file that was opened, with its folder. It is not saved."""
    resizable: Resizable | None = None
    """If its sizes vary. The graph is then for the largest."""
