"""Real processes, all on loopback."""

import contextlib
import json
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from distributed import Client

from support.exploring import DESIGNS, MODEL, SPACE, free_address, query
from tilewright import TilewrightError
from tilewright.explore import explore

PATIENCE_SECONDS = 120


@contextlib.contextmanager
def dask(folder, *arguments):
    common = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    command = [sys.executable, "-m", "dask", *arguments, *common]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A run on the default cluster, and the addresses that it listened on meanwhile."""
    me, listening = psutil.Process(), set()

    def listeners():
        for process in (me, *me.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                yield from (c.laddr for c in process.net_connections() if c.status == "LISTEN")

    def watch(description, done, _):
        if description == "Exploring" and done == 1:
            listening.update(set(listeners()) - earlier)

    earlier = set(listeners())
    return explore(
        MODEL, SPACE, tmp_path_factory.mktemp("local"), workers=1, progress=watch
    ), listening


def test_the_default_cluster_listens_on_loopback_only(local):
    assert {address.ip for address in local[1]} == {"127.0.0.1"}


def test_losing_one_of_two_workers_changes_no_result(local, tmp_path):
    address = free_address()
    worker = ("worker", address, "--nthreads", "1", "--no-nanny")
    with (
        dask(tmp_path, "scheduler", "--port", address.rpartition(":")[2]),
        dask(tmp_path, *worker) as doomed,
        dask(tmp_path, *worker),
    ):
        with Client(address, timeout=PATIENCE_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=PATIENCE_SECONDS)

        def kill_midway(description, done, _):
            if description == "Exploring" and done == 3:
                doomed.kill()

        result = explore(MODEL, SPACE, tmp_path / "study", scheduler=address, progress=kill_midway)
        assert doomed.poll() == -signal.SIGKILL
    assert result == local[0]


def test_a_killed_exploration_loses_no_finished_point_and_repeats_none(local, tmp_path):
    study = tmp_path / "study"
    script = f"""
import os, psutil
from tilewright.explore import explore

def die_midway(description, done, _):
    if description == "Exploring" and done == 5:
        print([child.pid for child in psutil.Process().children()], flush=True)
        psutil.Process().kill()

explore({MODEL!r}, {SPACE!r}, {str(study)!r}, workers=1, progress=die_midway)
"""
    killed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, timeout=PATIENCE_SECONDS
    )
    # Its workers share its output pipe, so the end of that shows that they have gone too.
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert json.loads(killed.stdout)
    finished = query(study, "SELECT rowid, * FROM points")
    assert len(finished) == 5

    resumed = explore(MODEL, SPACE, study, workers=1)
    assert resumed.evaluated == DESIGNS - 5
    assert query(study, "SELECT rowid, * FROM points ORDER BY rowid")[:5] == finished
    assert resumed.points == local[0].points


def test_a_scheduler_that_goes_away_ends_the_run_with_advice(tmp_path):
    address = free_address()
    with (
        dask(tmp_path, "scheduler", "--port", address.rpartition(":")[2]) as doomed,
        dask(tmp_path, "worker", address, "--nthreads", "1", "--no-nanny"),
    ):
        with Client(address, timeout=PATIENCE_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=PATIENCE_SECONDS)

        def kill_midway(description, done, _):
            if description == "Exploring" and done == 3:
                doomed.kill()

        with pytest.raises(TilewrightError, match="run the same command to resume"):
            explore(MODEL, SPACE, tmp_path / "study", scheduler=address, progress=kill_midway)
    assert len(query(tmp_path / "study", "SELECT * FROM points")) >= 3


def test_an_unreachable_scheduler_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(TilewrightError, match=f"cannot reach a Dask scheduler at '{address}'"):
            explore(MODEL, SPACE, tmp_path, scheduler=address)
