"""Slow builds, made once and kept under a hash of everything that they are made from."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from filelock import FileLock

from tilewright.accel.cache import Cache
from tilewright.accel.errors import TilewrightError

FORMAT_VERSION = 1
MAX_CACHE_BYTES = 2 << 30


def fingerprint(sources: Iterable[Path], *facts: object) -> str:
    """A hash of some files' contents and of the `repr` of some facts."""
    contents = [(path.name, hashlib.sha256(path.read_bytes()).digest()) for path in sorted(sources)]
    return hashlib.sha256(repr((contents, facts)).encode()).hexdigest()[:24]


def cached_file(key: str, suffix: str, build: Callable[[Path], Path]) -> Path:
    """The file stored under `key`. If it is missing or damaged, one process calls `build` with an
    empty folder and stores the file that it returns, while the others wait."""
    shared = Cache.named(f"rtl-v{FORMAT_VERSION}", MAX_CACHE_BYTES)
    if found := shared.find(key, suffix):
        return found
    with contextlib.ExitStack() as stack:
        # A cache that cannot be written costs time, but must not stop the run.
        with contextlib.suppress(OSError, NotImplementedError):
            shared.folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(shared.folder / f"{key}{suffix}.lock"))
        own = replace(shared, folder=Path(_process_folder().name))
        if found := shared.find(key, suffix) or own.find(key, suffix):
            return found
        try:
            with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
                content = build(Path(folder)).read_bytes()
            with contextlib.suppress(OSError):
                return shared.store(key, suffix, content)
            return own.store(key, suffix, content)
        except OSError as error:
            raise TilewrightError(
                f"cannot build the RTL in {tempfile.gettempdir()}: {error.strerror}. "
                "Make room there, or set TMPDIR to another folder."
            ) from None


@cache
def _process_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tilewright-")
