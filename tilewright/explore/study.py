"""The SQLite file that holds a study's finished points."""

from __future__ import annotations

import contextlib
import json
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError, TilewrightWarning
from tilewright.compiler.records.database import is_from_surroundings
from tilewright.explore.evaluation import RELEASE, Outcome, Workload
from tilewright.explore.plug_ins import unit_digest
from tilewright.explore.space import Space

FORMAT_VERSION = 1
FILE_NAME = "study.sqlite"

_SCHEMA = (
    "CREATE TABLE subject (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE points (design TEXT PRIMARY KEY, outcome TEXT NOT NULL)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_WAY_OUT = "Give --study a new folder, or delete this one to start again."
_KEPT = "Finished points are kept; run again to resume."


class Study:
    """Outcomes by design number. Each is on disk by the time that `add` returns."""

    def __init__(self, connection: sqlite3.Connection, renamed: Mapping[str, str]) -> None:
        """`renamed` has the present digests of models that were stored under other ones."""
        self._connection = connection
        rows = connection.execute("SELECT design, outcome FROM points")
        stored = {int(design): Outcome.model_validate_json(text) for design, text in rows}
        # The first release stored a reason for a design that left a layer to the host.
        self.outcomes = {design: x for design, x in stored.items() if x.reason is None}
        for outcome in self.outcomes.values():
            outcome.costs = {renamed.get(key, key): cost for key, cost in outcome.costs.items()}

    def add(self, design: int, outcome: Outcome) -> None:
        # As text, since a space may have more designs than SQLite's integers can count.
        row = str(design), outcome.model_dump_json()
        self._connection.execute("INSERT OR REPLACE INTO points VALUES (?, ?)", row)
        self.outcomes[design] = outcome


@contextlib.contextmanager
def open_study(
    folder: Path, workloads: Sequence[Workload], space: Space, base: Config
) -> Iterator[Study]:
    """Start a study, or resume one if it was about the same models and designs."""
    path = folder / FILE_NAME
    left_aside = {*space.values, *(unit.key for unit in base.plug_ins)}
    subject: dict[str, Any] = {
        "release": RELEASE,
        "models": {workload.digest: workload.name for workload in workloads},
        "space": {key: list(values) for key, values in space.values.items()},
        "base": {key: value for key, value in base.to_dict().items() if key not in left_aside},
        "units": _unit_digests(space, base),
    }
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "study.lock", blocking=False))
        except Timeout:
            raise TilewrightError(f"{folder} is in use by another explore. Wait for it.") from None
        except OSError as error:
            raise TilewrightError(f"cannot write in {folder}: {error.strerror}") from None
        try:
            connection = sqlite3.connect(path, isolation_level=None)
            stack.callback(connection.close)
            stored = _stored_subject(connection, subject, path)
            renamed = {
                earlier: workload.digest
                for workload in workloads
                if workload.digest not in stored["models"]
                for earlier in workload.earlier_digests()
            }
            stored["models"] = {renamed.get(key, key): x for key, x in stored["models"].items()}
            if difference := _difference(stored, subject):
                raise TilewrightError(f"the study in {folder} {difference}.\n{_WAY_OUT}")
            if stored["release"] != RELEASE:
                warnings.warn(
                    f"the first points in {folder} were measured by Tilewright "
                    f"{stored['release']}, and keep their figures, which may differ from this "
                    "release's. Start a new study to rank all designs alike.",
                    TilewrightWarning,
                    stacklevel=1,
                )
            study = Study(connection, renamed)
            for outcome in study.outcomes.values():
                if outcome.costs.keys() != subject["models"].keys():
                    raise ValueError
        except (sqlite3.Error, ValueError, KeyError, TypeError, AttributeError) as error:
            if is_from_surroundings(error):
                raise TilewrightError(f"cannot use {path}: {error}. {_KEPT}") from None
            cause = error if isinstance(error, sqlite3.Error) else "it is damaged"
            raise TilewrightError(f"cannot read {path}: {cause}.\n{_WAY_OUT}") from None
        try:
            yield study
        except sqlite3.Error as error:
            raise TilewrightError(f"cannot write {path}: {error}. {_KEPT}") from None


def _unit_digests(space: Space, base: Config) -> dict[str, str]:
    """Of the plug-in units that any design has, each alone on the base configuration."""
    keys, digests = base.to_dict(), {}
    without = base.override({unit.key: False for unit in base.plug_ins})
    for unit in base.plug_ins:
        if any(space.values.get(unit.key, [keys[unit.key]])):
            digests[unit.name] = unit_digest(unit, without.override({unit.key: True}))
    return digests


def _stored_subject(
    connection: sqlite3.Connection, subject: dict[str, Any], path: Path
) -> dict[str, Any]:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise TilewrightError(
            f"{path} has format version {version} and this release reads {FORMAT_VERSION}. "
            "Upgrade Tilewright."
        )
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        connection.execute("BEGIN")
        for statement in _SCHEMA:
            connection.execute(statement)
        rows = [(key, json.dumps(value)) for key, value in subject.items()]
        connection.executemany("INSERT INTO subject VALUES (?, ?)", rows)
        connection.execute("COMMIT")
    return {key: json.loads(text) for key, text in connection.execute("SELECT * FROM subject")}


def _difference(then: dict[str, Any], now: dict[str, Any]) -> str | None:
    if added := [name for digest, name in now["models"].items() if digest not in then["models"]]:
        changed = added[0] in then["models"].values()
        cause = "has changed, or has other options" if changed else "is not one of them"
        return f"is of other models ({', '.join(then['models'].values())}): {added[0]} {cause}"
    if absent := [name for digest, name in then["models"].items() if digest not in now["models"]]:
        return f"is of other models: it also has {absent[0]}"
    units = then.get("units", {})
    for name in sorted(units.keys() | now["units"].keys()):
        if name not in units or name not in now["units"]:
            return f"was made {'with' if name in units else 'without'} the unit '{name}'"
        if units[name] != now["units"][name]:
            return f"was made before the unit '{name}' was changed"
    # A key that was added after the study began has, as its default, what was built until then.
    defaults = {key: value for key, value in Config().to_dict().items() if key in now["base"]}
    then = then | {"base": defaults | then["base"]}
    for part, title in (("space", "space"), ("base", "base configuration")):
        for key in sorted(then[part].keys() | now[part].keys()):
            before, after = (side[part].get(key, "not listed") for side in (then, now))
            if before != after:
                return f"has another {title}: {key} was {before} and is now {after}"
    return None
