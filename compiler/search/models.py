"""Tuning a graph: find its tasks, share the trials among them, and run each search."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.trace import Trace
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.host.cost import operation_count
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.program import Program
from tilewright.compiler.records.apply import with_records
from tilewright.compiler.records.database import Database
from tilewright.compiler.records.keys import Key, host_key
from tilewright.compiler.schedule.tree import is_scheduled
from tilewright.compiler.search.budget import share_trials
from tilewright.compiler.search.kernels import KernelSearch
from tilewright.compiler.search.programs import ProgramSearch
from tilewright.compiler.search.results import are_equal
from tilewright.compiler.search.spaces import layer_space
from tilewright.compiler.search.stopwatch import Stopwatch
from tilewright.compiler.target import Progress, Target

# A smaller kernel takes less time than calling it does.
_OPERATIONS_WORTH_TUNING = 10_000


Arrays = Mapping[str, NDArray[Any]]


class Oracle(NamedTuple):
    """What the compiler cannot work out alone, and is handed."""

    traces: Callable[[Program], Sequence[Trace]]
    """The timing of each of a program's segments."""
    outputs: Callable[[Program, Arrays], Arrays]
    """What a program computes from these inputs."""
    host_intrinsics: Sequence[Intrinsic]
    """The user's own, then this processor's."""


class Gain(NamedTuple):
    """What tuning did for the accelerator's whole program, or for one kernel of the host's."""

    name: str
    layers: int
    trials: int
    before: float
    after: float
    unit: str
    """Cycles or seconds."""


@dataclass
class _HostTask:
    name: str
    kernel: Kernel
    stopwatch: Stopwatch
    seconds: float
    layers: int = 0


def tune_graph(
    graph: Graph,
    target: Target,
    oracle: Oracle,
    db: str | os.PathLike[str] | None,
    trials: int,
    max_trials_per_task: int | None,
    plan_memory: bool = True,
    seed: int = 0,
    progress: Progress | None = None,
) -> tuple[Graph, list[Gain]]:
    """The graph with its winners attached, and what they gain."""

    @lru_cache(maxsize=2)
    def outputs(program: Program) -> list[NDArray[Any]]:
        return list(oracle.outputs(program, random_sample(graph)).values())

    with Database(db) as database:
        tilings = ProgramSearch(
            graph, target, plan_memory, database, oracle.traces,
            lambda untuned, tuned: are_equal(outputs(untuned), outputs(tuned)),
        )  # fmt: skip
        kernels = _host_tasks(graph, tilings.program, oracle.host_intrinsics, target.threads)
        cycles_per_second, most = target.config.clock_mhz * 1e6, max_trials_per_task or trials
        times = [tilings.untuned.details[name] / cycles_per_second for name in tilings.tasks]
        times += [task.layers * task.seconds for task in kernels.values()]
        limits = [min(len(task.alternatives), most) for task in tilings.tasks.values()]
        shares = iter(share_trials(trials, times, limits + [most] * len(kernels)))
        gains = []
        if counts := {name: next(shares) for name in tilings.tasks}:
            tilings.run(counts, progress)
            layers = sum(len(task.layers) for task in tilings.tasks.values())
            costs = tilings.untuned.cost, tilings.winner.cost
            gains.append(Gain("accelerator", layers, sum(counts.values()), *costs, "cycles"))
        for (key, task), share in zip(kernels.items(), shares, strict=True):
            gains.append(_tune_host(task, share, key, database, seed, progress))
        return with_records(graph, target, database.winners()), gains


def _host_tasks(
    graph: Graph, program: Program, intrinsics: Sequence[Intrinsic], threads: int
) -> dict[Key, _HostTask]:
    """Layers with equal kernels are one task."""
    tasks: dict[Key, _HostTask] = {}
    nodes = {node.name for node in graph.nodes}
    for layer in program.layers:
        kernel = layer.kernel
        is_free = layer.name in nodes and not kernel.external and not is_scheduled(kernel)
        if not is_free or operation_count(kernel) < _OPERATIONS_WORTH_TUNING:
            continue
        # A kernel that refuses random inputs, as a lookup in a table of one row would, is left.
        with contextlib.suppress(TilewrightError):
            if (key := host_key(kernel, threads)) not in tasks:
                stopwatch = Stopwatch(kernel, intrinsics, threads, must_beat_default=True)
                tasks[key] = _HostTask(layer.name, kernel, stopwatch, stopwatch.cost(None))
            tasks[key].layers += 1
    return tasks


def _tune_host(
    task: _HostTask,
    trials: int,
    key: Key,
    database: Database,
    seed: int,
    progress: Progress | None,
) -> Gain:
    intrinsics, threads = task.stopwatch.intrinsics, task.stopwatch.threads
    space = partial(layer_space, intrinsics=intrinsics, threads=threads)
    search = KernelSearch(task.kernel, space, task.stopwatch, database, key, intrinsics, seed)
    label = f"Timing {task.name}"
    search.run(trials, lambda: progress and progress(label, len(search.trials), trials))
    before, after = (
        task.stopwatch.race(None, search.winner) if search.winner else [task.seconds] * 2
    )
    return Gain(task.name, task.layers, len(search.trials), before, after, "seconds")
