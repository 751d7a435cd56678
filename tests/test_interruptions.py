"""Long commands as real processes: stopped midway, side by side, and with no cache to write to."""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest

from support.exploring import DESIGNS, MODEL, SPACE_TOML
from support.language_models import saved_model
from support.shared import ROOT
from support.systems import require_system_tools

pytestmark = pytest.mark.full

PATIENCE_SECONDS = 600
INTERRUPTED = 130
COMMANDS = {
    "explore": f"explore {MODEL} --space space.toml --study study --workers 1 --json out.json",
    "tune": "tune matmul:96x80x200 --config tiny --db tuning.db --trials 12",
    "generate": "generate llama --prompt Once --tokens 3 --context 16 --json out.json",
    "soc": f"soc {MODEL} --board ulx3s --config small.toml --set clock_mhz=40 -o project"
    " --json out.json",
}
NOTES = dict.fromkeys(COMMANDS, "") | {
    "soc": "note: The weights are seeded: the layer shapes are real, the results are not.\n"
}
"""All that a command writes to stderr when it succeeds."""
MIDWAY = {
    "explore": ("tilewright.explore.study", "Study.add", 4),
    "tune": ("tilewright.compiler.records.database", "Database.add_trial", 4),
    "generate": ("pathlib", "Path.replace", 1),
    "soc": ("tilewright.hw_rtl.soc.project", "shutil.move", 4),
}
"""The method at which a command is stopped, and at which call. `generate` has then written its
quantised weights to the cache, under a draft's name, and `soc` is copying its project out."""
STOPPER = """
import itertools, os, signal, threading
from {module} import {owner}

calls, method = itertools.count(1), {method}

def stop_midway(*arguments):
    if next(calls) == {call}:
        # A terminal sends Ctrl-C to the workers too.
        (os.killpg if {number} == signal.SIGINT else os.kill)(os.getpid(), {number})
        threading.Event().wait()
    return method(*arguments)

{method} = stop_midway
"""


class Desk:
    """A folder to run commands in, with a cache and a temporary folder of its own."""

    def __init__(self, folder):
        self.folder, self.cache, self.temporary = folder, folder / "cache", folder / "temporary"
        self.temporary.mkdir()
        (folder / "space.toml").write_text(SPACE_TOML)
        shutil.copy(ROOT / "examples/small.toml", folder)
        saved_model("llama", folder / "llama", num_hidden_layers=1)

    def start(self, command, *more):
        folders = {"TILEWRIGHT_CACHE": str(self.cache), "TMPDIR": str(self.temporary)}
        return subprocess.Popen(
            [sys.executable, "-m", "tilewright", *COMMANDS[command].split(), *more],
            cwd=self.folder, env=os.environ | folders, text=True, process_group=0,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            # A shell has the jobs that it starts in the background ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )  # fmt: skip

    def result(self, command):
        status, message = finish(self.start(command))
        assert (status, message) == (0, NOTES[command])
        return self.stored(command)

    def stored(self, command):
        if command == "tune":
            with contextlib.closing(sqlite3.connect(self.folder / "tuning.db")) as database:
                return database.execute("SELECT * FROM winners").fetchall()
        written = json.loads((self.folder / "out.json").read_text())
        if command == "soc":
            files = self.folder.glob("project/[!.]*/**/*")
            return written, sorted(path.relative_to(self.folder) for path in files)
        return written["points"] if command == "explore" else written

    def litter(self):
        drafts = self.folder.rglob("*.part")
        return [*drafts, *(path for path in self.temporary.rglob("*") if _has_content(path))]


def _has_content(path):
    return path.is_file() and path.stat().st_size


def finish(process):
    """Its workers share its pipes, so this also waits until all of them have gone."""
    try:
        message = process.communicate(timeout=PATIENCE_SECONDS)[1]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return process.returncode, message


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture(scope="module", params=COMMANDS)
def command(request):
    if request.param == "soc":
        require_system_tools()
    return request.param


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    result = Desk(tmp_path_factory.mktemp("undisturbed")).result(command)
    assert result
    return result


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_command_runs_again_to_the_same_result(command, stop, desk, undisturbed):
    module, method, call = MIDWAY[command]
    owner, number = method.partition(".")[0], int(signal.Signals[stop])
    script = STOPPER.format(module=module, owner=owner, method=method, call=call, number=number)
    (desk.folder / "stopper.py").write_text(script)

    status, message = finish(desk.start(command, "--plugin", "stopper.py"))
    assert not (desk.folder / "out.json").exists()
    if stop == "SIGKILL":
        assert status == -signal.SIGKILL
    else:
        assert status == INTERRUPTED and len(message.splitlines()) <= 1, message
        assert not desk.litter() and not list(desk.folder.glob("project/*"))

    assert desk.result(command) == undisturbed
    if command == "explore":
        evaluated = json.loads((desk.folder / "out.json").read_text())["evaluated"]
        assert evaluated == DESIGNS - (call - 1)


def test_two_at_once_share_their_files(command, desk, undisturbed):
    processes = [desk.start(command) for _ in range(2)]
    first, second = sorted(map(finish, processes))
    refusal = (2, "error: study is in use by another explore. Wait for it.\n")
    assert first == (0, NOTES[command]) and second in (first, refusal)
    assert desk.stored(command) == undisturbed and not desk.litter()


def test_a_cache_that_cannot_exist_changes_no_result(command, desk, undisturbed):
    desk.cache = desk.folder / "space.toml" / "cache"
    assert desk.result(command) == undisturbed
