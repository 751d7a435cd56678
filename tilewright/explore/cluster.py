"""Evaluating designs on Dask: in local processes, or on the workers of a running scheduler."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask.config
import distributed
from dask.system import CPU_COUNT

from tilewright.accel.errors import TilewrightError
from tilewright.explore.evaluation import RELEASE, Outcome, Workload, evaluate
from tilewright.files import PathLike

CONNECT_SECONDS = 3
FIRST_WORKER_SECONDS = 60

_LOOPBACK = "127.0.0.1"
_TASKS_PER_THREAD = 2
_LOCAL_SETTINGS = {
    # Sampling stacks costs a tenth of a worker's time, and nothing reads the samples.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
}
_RESUME = "Finished points are kept; run the same command to resume."


class Workers:
    """A local cluster starts on first use, so resuming a finished study starts nothing."""

    def __init__(
        self, stack: contextlib.ExitStack, count: int | None, scheduler: str | None,
        preload: Sequence[PathLike], units: tuple[bytes, ...] = (),
    ) -> None:  # fmt: skip
        if missing := [os.fspath(path) for path in preload if not os.path.isfile(path)]:
            raise TilewrightError(f"preload takes a list of files, and {missing[0]} is not one")
        if count is not None and scheduler is not None:
            raise TilewrightError("--workers counts local processes; leave it out with --scheduler")
        if count is not None and count < 1:
            raise TilewrightError(f"--workers must be at least 1, not {count}")
        self._stack, self._count, self._preload = stack, count or CPU_COUNT, preload
        self._client: Any = None if scheduler is None else _connect(stack, scheduler)
        self._models: Any = None
        self._units = units

    def evaluate(
        self, workloads: Sequence[Workload], designs: Iterable[tuple[int, Mapping[str, Any]]]
    ) -> Iterator[tuple[int, Outcome]]:
        """Each design's outcome as it finishes."""
        running, numbers = None, {}
        for design, keys in designs:
            if running is None:
                self._prepare(workloads)
                running = distributed.as_completed(loop=self._client.loop)
            arguments = self._models, keys, RELEASE, self._units
            future = self._client.submit(evaluate, *arguments, pure=False)
            numbers[future] = design
            running.add(future)
            while len(numbers) >= _TASKS_PER_THREAD * self._threads():
                yield self._collect(next(running), numbers)
        for future in running or ():
            yield self._collect(future, numbers)

    def _prepare(self, workloads: Sequence[Workload]) -> None:
        if self._client is None:
            with _ctrl_c_held_back():
                self._client = _start_local(self._stack, self._count, self._preload)
        if self._models is None:
            self._await_workers()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                # As a task, not scattered: the scheduler can then replace a lost worker's copy.
                self._models = self._client.submit(tuple, tuple(workloads), pure=False)

    def _await_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise TilewrightError(
                f"the scheduler has had no worker for {FIRST_WORKER_SECONDS} seconds. "
                f"Start one with: dask worker {self._client.scheduler.address}"
            ) from None

    def _threads(self) -> int:
        return max(int(self._client.scheduler_info().get("total_threads", 1)), 1)

    def _collect(self, future: Any, numbers: dict[Any, int]) -> tuple[int, Outcome]:
        design = numbers.pop(future)
        try:
            return design, Outcome.model_validate_json(future.result())
        except TilewrightError:
            raise
        except (CancelledError, OSError):
            raise TilewrightError(f"the connection to the scheduler was lost. {_RESUME}") from None
        except Exception as error:
            if isinstance(error.__cause__ or error, ImportError):
                raise TilewrightError(
                    f"the cluster cannot run Tilewright: {error.__cause__ or error}. "
                    "Install it for the scheduler and for every worker."
                ) from None
            return design, Outcome(reason=f"{type(error).__name__}: {error}")


@contextlib.contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Threads that start meanwhile never see Ctrl-C, nor do the processes that they start. A
    terminal sends it to every worker, and each would print a traceback."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Its start lets signals through again.
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _start_local(stack: contextlib.ExitStack, count: int, preload: Sequence[PathLike]) -> Any:
    stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
    # Dask serves HTTP even without a dashboard, and by default on every interface.
    any_port = f"{_LOOPBACK}:0"
    cluster = distributed.LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        processes=True,
        host=_LOOPBACK,
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": any_port},
        memory_limit=0,
        preload=[_script_that_runs(Path(path)) for path in preload],
        silence_logs=logging.CRITICAL,
    )
    stack.enter_context(cluster)
    return stack.enter_context(distributed.Client(cluster, set_as_default=False))


def _script_that_runs(path: Path) -> str:
    """Given the file itself, Dask would import a copy, away from the files beside it."""
    return f"import runpy; runpy.run_path({str(path.absolute())!a}, run_name={path.stem!a})"


def _connect(stack: contextlib.ExitStack, address: str) -> Any:
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, AssertionError) as error:
        cause = "nothing answers there" if isinstance(error, OSError) else str(error)
        raise TilewrightError(
            f"cannot reach a Dask scheduler at '{address}': {cause}. Start one with "
            "`dask scheduler` and give its address, such as tcp://127.0.0.1:8786."
        ) from None
    return stack.enter_context(client)
