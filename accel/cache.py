"""Folders of generated files, which the compiler and the RTL tools keep between runs."""

import contextlib
import hashlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs


@dataclass(frozen=True)
class Cache:
    """Files by key. Past `most_bytes`, those that were used longest ago make way."""

    folder: Path
    most_bytes: int

    @classmethod
    def named(cls, name: str, most_bytes: int) -> Self:
        root = os.environ.get("TILEWRIGHT_CACHE") or platformdirs.user_cache_dir("tilewright")
        return cls(Path(root).expanduser().absolute() / name, most_bytes)

    def find(self, key: str, suffix: str) -> Path | None:
        """The file, unless it is missing or damaged."""
        with contextlib.suppress(OSError):
            for name in os.listdir(self.folder):
                if not (name.startswith(f"{key}-") and name.endswith(suffix)):
                    continue
                path = self.folder / name
                if name == _name(key, suffix, path.read_bytes()):
                    with contextlib.suppress(OSError):  # A read-only cache is still of use.
                        os.utime(path)
                    return path
        return None

    def store(self, key: str, suffix: str, content: bytes) -> Path:
        """Raises `OSError` if the folder cannot be written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._make_way(len(content))
        draft = self.folder / f"{secrets.token_hex(8)}.part"
        try:
            draft.write_bytes(content)
            return draft.replace(self.folder / _name(key, suffix, content))
        finally:
            draft.unlink(missing_ok=True)

    def _make_way(self, kept_bytes: int) -> None:
        files = []
        for entry in list(os.scandir(self.folder)):
            with contextlib.suppress(FileNotFoundError):  # Another process may be at the same work.
                files.append((entry.stat(), entry.path))
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            kept_bytes += status.st_size
            # Empty files are locks, which someone may hold.
            if kept_bytes > self.most_bytes and status.st_size:
                with contextlib.suppress(OSError):
                    os.unlink(path)


def _name(key: str, suffix: str, content: bytes) -> str:
    """Damaged machine code would take the process down, so a name carries its file's checksum."""
    return f"{key}-{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
