"""A small sweep, and a Dask cluster inside the test's own process to run it on."""

import contextlib
import socket
import sqlite3

import pytest

MODEL = "matmul:24x40x56"
SPACE = {"space": {"gemm.block_in": [4, 8, 16], "gemm.block_out": [4, 16], "dram.latency": [8, 64]}}
SPACE_TOML = "[space]\n" + "".join(
    f'"{key}" = {values}\n' for key, values in SPACE["space"].items()
)
DESIGNS = 12


@pytest.fixture(scope="module")
def scheduler():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster.scheduler_address


def query(study, statement):
    with contextlib.closing(sqlite3.connect(study / "study.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"
