"""The one exception type that users see, and the one type of warning."""

import difflib
import os
import shlex
import sys
from collections.abc import Iterable


class TilewrightError(Exception):
    """Something the user can fix. The message names the place, the cause and the way out."""


class TilewrightWarning(UserWarning):
    """Something the user should know, which does not stop the work."""


def refuse_lfs_pointer(path: str | os.PathLike[str], content: bytes) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    if content.startswith(b"version https://git-lfs"):
        raise TilewrightError(
            f"{os.fspath(path)} is a Git LFS pointer, not the file; fetch it with `git lfs pull`"
        )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest choice; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def install_command(extra: str) -> str:
    """It names this Python, whose pip reads the extra from the Tilewright that it has already."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"tilewright[{extra}]"])
