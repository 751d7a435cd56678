"""Trials and winners in SQLite. Each is committed as it comes, so an interruption loses none."""

import contextlib
import importlib.metadata
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from tilewright.accel.errors import TilewrightError, refuse_lfs_pointer
from tilewright.compiler.records.keys import Key

FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"TWDB")
_LOCK_WAIT_SECONDS = 30
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS trials (
    release TEXT, target TEXT, workload TEXT, candidate TEXT, cost REAL, details TEXT,
    checksum INTEGER, PRIMARY KEY (release, target, workload, candidate));
CREATE TABLE IF NOT EXISTS winners (
    release TEXT, target TEXT, workload TEXT, candidate TEXT,
    checksum INTEGER, PRIMARY KEY (release, target, workload));
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_FORMAT_QUERY = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master), quick_check
FROM pragma_application_id, pragma_user_version, pragma_quick_check
"""
"""One statement, so that another process cannot make the tables between two of the answers."""


class Trial(NamedTuple):
    candidate: str
    """A trace, or the tilings of a program, as JSON."""
    cost: float
    """Seconds on the host and cycles on the accelerator; infinite if it failed."""
    details: Mapping[str, int]
    """The picks that gave the trace, or the cycles of each task of the program."""


class Database:
    """With no path it lasts only while it is open. Winners outlive the release that found them.
    Trials do not, since another compiler's costs cannot be compared with this one's."""

    def __init__(self, path: str | os.PathLike[str] | None = None, *, create: bool = True) -> None:
        self._name = ":memory:" if path is None else os.fspath(path)
        self._release = importlib.metadata.version("tilewright")
        if not create and not os.path.exists(self._name):
            raise TilewrightError(
                f"{self._name} does not exist; `tilewright tune` makes a database"
            )
        address = self._name if path is None else Path(path).absolute().as_uri()
        with self._explained():
            self._connection = sqlite3.connect(
                address, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, uri=True
            )
        try:
            self._check_format()
        except TilewrightError:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def trials(self, key: Key) -> list[Trial]:
        source = "trials WHERE release = ? AND target = ? AND workload IN (?, ?)"
        rows = self._rows(source, self._release, key.target, key.workload, key.released_workload)
        return [Trial(text, cost, json.loads(details)) for _, _, text, cost, details in rows]

    def add_trial(self, key: Key, trial: Trial) -> None:
        self._put("trials", key, trial.candidate, float(trial.cost), json.dumps(trial.details))

    def winners(self) -> dict[str, str]:
        return {str(Key(target, work)): text for target, work, text in self._rows("winners")}

    def set_winner(self, key: Key, candidate: str) -> None:
        self._put("winners", key, candidate)

    def _check_format(self) -> None:
        with self._explained():
            owner, version, tables, health = self._connection.execute(_FORMAT_QUERY).fetchone()
            if not owner and not tables:
                self._connection.executescript(_SCHEMA)
            elif owner != _APPLICATION_ID or health != "ok":
                raise self._damaged()
            elif version > FORMAT_VERSION:
                raise TilewrightError(
                    f"{self._name} has format version {version} and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade Tilewright."
                )

    def _rows(self, source: str, *values: str) -> list[tuple[Any, ...]]:
        with self._explained():
            query = f"SELECT * FROM {source} ORDER BY rowid"
            rows = self._connection.execute(query, values).fetchall()
        # SQLite checks its own structure, and would not notice a changed byte in a value.
        if any(row[-1] != _checksum(row[:-1]) for row in rows):
            raise self._damaged()
        return [row[1:-1] for row in rows]

    def _put(self, table: str, key: Key, *values: str | float) -> None:
        row = (self._release, key.target, key.workload, *values)
        with self._explained():
            query = f"INSERT OR REPLACE INTO {table} VALUES ({'?, ' * len(row)}?)"
            self._connection.execute(query, (*row, _checksum(row)))

    def _damaged(self) -> TilewrightError:
        with contextlib.suppress(OSError), open(self._name, "rb") as file:
            refuse_lfs_pointer(self._name, file.readline(100))
        return TilewrightError(
            f"{self._name} is damaged, or is not a tuning database; tune into a new file"
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if is_from_surroundings(error):
                raise TilewrightError(f"cannot use {self._name}: {error}") from None
            raise self._damaged() from None


def is_from_surroundings(error: Exception) -> bool:
    """Whether SQLite failed over the disk, a permission or a lock, so that the file is sound."""
    causes = ("BUSY", "CANTOPEN", "FULL", "IOERR", "PERM", "READONLY")
    return any(cause in getattr(error, "sqlite_errorname", "") for cause in causes)


def _checksum(row: tuple[Any, ...]) -> int:
    return zlib.crc32(repr(row).encode())
