"""A schedule's trace as a JSON file."""

import os

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.checks import checked
from tilewright.compiler.schedule import Trace
from tilewright.files import PathLike, read_bytes, write_text


@checked
def save_trace(trace: Trace, path: PathLike) -> None:
    write_text(path, trace.to_json() + "\n")


@checked
def load_trace(path: PathLike) -> Trace:
    text = read_bytes(path)
    try:
        return Trace.from_json(text)
    except TilewrightError as error:
        raise TilewrightError(f"{os.fspath(path)}: {error}") from None
