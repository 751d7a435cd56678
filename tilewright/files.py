"""Reading files, and writing them so that an interruption leaves the earlier file whole."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from tilewright.accel.errors import TilewrightError, refuse_lfs_pointer

PathLike = str | os.PathLike[str]

MAX_READ_BYTES = 16 << 30


def read_bytes(path: PathLike, most_bytes: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
                raise TilewrightError(f"{os.fspath(path)} is a device, not a file")
            if most_bytes < 0 and status.st_size > MAX_READ_BYTES:
                raise TilewrightError(
                    f"{os.fspath(path)} is above the limit of {MAX_READ_BYTES >> 30} GiB for a file"
                )
            content = file.read(most_bytes)
    except OSError as error:
        raise TilewrightError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    refuse_lfs_pointer(path, content)
    return content


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Fail now if a command could not write an output, or would lose a file by writing it."""
    taken = {_identity(p): "is being read" for p in inputs if p and os.path.isfile(p)}
    for path in filter(None, outputs):
        check_writable(path)
        if (use := taken.get(_identity(path))) and not _is_stream(path):
            raise TilewrightError(f"cannot write {os.fspath(path)}: it {use}. Choose another name.")
        taken[_identity(path)] = "is named for two outputs"


def check_writable(path: PathLike) -> None:
    """Fail now, rather than after the long work, if a file cannot be written."""
    target = Path(os.path.realpath(path))
    with _explained(path):
        if _is_stream(path):
            needed = [Path(path)]
        elif not target.parent.is_dir():
            raise TilewrightError(f"cannot write {os.fspath(path)}: its folder does not exist")
        elif target.is_dir():
            raise TilewrightError(f"cannot write {os.fspath(path)}: it is a folder")
        else:
            needed = [target.parent]
            with contextlib.suppress(FileNotFoundError):
                target.stat()
                needed.append(target)  # Renaming over a read-only file would succeed.
    if not all(os.access(place, os.W_OK) for place in needed):
        raise TilewrightError(f"cannot write {os.fspath(path)}: permission denied")


def make_folder(path: PathLike) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TilewrightError(f"cannot make folder {os.fspath(path)}: {error.strerror}") from None
    if not os.access(path, os.W_OK):
        raise TilewrightError(f"cannot write in {os.fspath(path)}: permission denied")
    return Path(path)


@contextlib.contextmanager
def draft_of(path: PathLike) -> Iterator[Path]:
    """A file to fill, which takes the place and mode of `path` only once all of it is on disk."""
    check_writable(path)
    if _is_stream(path):
        yield Path(path)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".tilewright-{os.urandom(4).hex()}.part")
    try:
        with _explained(path):
            draft.touch(exist_ok=False)
            with contextlib.suppress(OSError):  # It may be new, or on a disk that has no modes.
                shutil.copymode(target, draft)
        yield draft
        with _explained(path):
            with draft.open("ab") as file:
                os.fsync(file.fileno())
            draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def atomic_writer(path: PathLike) -> Iterator[IO[bytes]]:
    with draft_of(path) as draft, _explained(path), draft.open("wb") as file:
        yield file


def write_text(path: PathLike, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TilewrightError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _identity(path: PathLike) -> object:
    """The same for every name of one file, also where the disk ignores letter case."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _is_stream(path: PathLike) -> bool:
    """A pipe or a device, such as /dev/stdout, which must be written to and not replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
