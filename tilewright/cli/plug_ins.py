"""Running the files of --plugin."""

import runpy
import traceback
from pathlib import Path

from tilewright.accel.errors import TilewrightError


def run_plug_in(path: Path) -> None:
    """A mistake in the file is reported with its line, and without the command's own calls."""
    if not path.is_file() or path.suffix != ".py":
        raise TilewrightError(f"--plugin takes a Python file, and {path} is not one")
    try:
        runpy.run_path(str(path), run_name=path.stem)
    except TilewrightError as error:
        raise TilewrightError(f"{_place(path, error)}: {error}") from None
    except Exception as error:
        raise TilewrightError(
            f"{_place(path, error)}: {type(error).__name__}: {error}\n"
            "Run the file with Python to see the whole traceback."
        ) from None


def _place(path: Path, error: Exception) -> str:
    """The last line of the file that ran. None does if it has a syntax error, which says where."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    return f"{path}, line {lines[-1]}" if lines else str(path)
