import contextlib
import math
import sqlite3
from functools import partial
from types import SimpleNamespace

import pytest

import tilewright as tw
from support.damage import damaged
from support.kernels import refused
from tilewright.compiler.records.database import Database, Trial
from tilewright.compiler.records.keys import Key

KEY = Key("here", "work")
TRIALS = [Trial("fast", 0.25, {"size": 3}), Trial("failed", math.inf, {}), Trial("whole", 7, {})]


@pytest.fixture
def path(tmp_path):
    with Database(file := tmp_path / "odd ?#% name.db") as database:
        for trial in TRIALS:
            database.add_trial(KEY, trial)
        database.set_winner(KEY, "fast")
    return file


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def test_records_come_back_under_their_own_target_and_workload(path):
    with Database(path, create=False) as database:
        assert database.trials(KEY) == TRIALS
        assert database.trials(Key("elsewhere", "work")) == []
        assert database.winners() == {"here / work": "fast"}


def test_another_releases_winners_are_shown_and_its_costs_are_not(path, monkeypatch):
    with Database(path) as database:
        winners = database.winners()
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99.0")
    with Database(path) as database:
        assert winners and (database.trials(KEY), database.winners()) == ([], winners)


def test_a_changed_value_is_noticed(path):
    execute(path, "UPDATE winners SET candidate = 'fist'")
    with refused("is damaged"), Database(path) as database:
        database.winners()


def test_damage_gives_an_error_or_no_record_that_was_not_stored(path):
    errors = 0
    for data in damaged(path.read_bytes(), 300):
        path.write_bytes(data)
        try:
            with Database(path) as database:
                assert all(trial in TRIALS for trial in database.trials(KEY))
                assert set(database.winners().values()) <= {"fast"}
        except tw.TilewrightError:
            errors += 1
    assert errors


def test_a_newer_format_is_refused(path):
    execute(path, "PRAGMA user_version = 2")
    with refused("has format version 2 and this release reads up to 1"):
        Database(path)


def test_other_files_are_refused_and_left_alone(tmp_path):
    execute(foreign := tmp_path / "foreign.db", "CREATE TABLE people (name TEXT)")
    (text := tmp_path / "notes.txt").write_text("not a database at all")
    for file in (foreign, text):
        before = file.read_bytes()
        with refused("is not a tuning database"):
            Database(file)
        assert file.read_bytes() == before
    with refused("cannot use"):
        Database(tmp_path)


def test_a_database_that_another_process_makes_meanwhile_is_not_damaged(tmp_path, monkeypatch):
    path, connect = tmp_path / "new.db", sqlite3.connect

    class Overtaken(sqlite3.Connection):
        def execute(self, *statement):
            rows = super().execute(*statement).fetchall()
            monkeypatch.undo()
            with Database(path) as other:
                other.set_winner(KEY, "theirs")
            return SimpleNamespace(fetchone=lambda: rows[0], fetchall=lambda: rows)

    monkeypatch.setattr(sqlite3, "connect", partial(connect, factory=Overtaken))
    with Database(path) as database:
        assert list(database.winners().values()) == ["theirs"]
