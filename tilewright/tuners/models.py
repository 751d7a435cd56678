"""Tuning a model: find its tasks, share the trials among them, and run each search."""

import contextlib
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.checks import check_arguments, check_count, checked
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.host.cost import operation_count
from tilewright.compiler.loops.stmt import Kernel
from tilewright.compiler.pipeline import Pipeline, get_pipeline
from tilewright.compiler.program import Program
from tilewright.compiler.records.apply import with_records
from tilewright.compiler.records.database import Database
from tilewright.compiler.records.keys import Key, host_key
from tilewright.compiler.schedule.tree import is_scheduled
from tilewright.compiler.search.budget import share_trials
from tilewright.compiler.search.kernels import KernelSearch
from tilewright.compiler.search.programs import ProgramSearch
from tilewright.compiler.search.spaces import layer_space
from tilewright.compiler.target import Progress, Target
from tilewright.compiler.tensorize.intrinsic import Intrinsic
from tilewright.files import PathLike, check_writable
from tilewright.modules import module_file
from tilewright.modules.compilation import compile
from tilewright.runtime import hosts
from tilewright.runtime.devices import simulate, simulated_traces
from tilewright.runtime.executor import Executor
from tilewright.runtime.samples import random_sample
from tilewright.tensorize_intrins.cpu import cpu_intrinsics
from tilewright.tuners.judges import Stopwatch, are_equal
from tilewright.tuners.pipeline import DEFAULT_TRIALS

# A smaller kernel takes less time than calling it does.
_OPERATIONS_WORTH_TUNING = 10_000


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


@checked
def tune(
    model: PathLike | Graph,
    config: Config | PathLike | None = None,
    *,
    db: PathLike,
    trials: int = DEFAULT_TRIALS,
    max_trials_per_task: int | None = None,
    seed: int = 0,
    pipeline: Pipeline | str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[Gain]:
    """Search for faster schedules, and store them in `db` for `compile(db=...)`. Trials that it
    has already count. The other options are those of `compile`."""
    check_count("trials", trials, least=0)
    if max_trials_per_task is not None:
        check_count("max_trials_per_task", max_trials_per_task, least=1)
    check_arguments(compile, model, **options)
    if options.get("device") not in (None, "sim", "rtl", "host"):
        raise TilewrightError(f"tuning is for sim, rtl or host, not '{options['device']}'")
    check_writable(db)
    if pipeline is None and not isinstance(model, Graph) and module_file.is_module(model):
        pipeline = module_file.read(model).pipeline
    base = pipeline if isinstance(pipeline, Pipeline) else get_pipeline(pipeline or "default")
    gains: list[Gain] = []

    def search(graph: Graph, target: Target) -> Graph:
        graph, gains[:] = tune_graph(
            graph, target, db, trials, max_trials_per_task, base.plan_memory, seed, progress
        )
        return graph

    searching = Pipeline(base, search, plan_memory=base.plan_memory)
    compile(model, config, pipeline=searching, progress=progress, **options)
    return gains


def tune_graph(
    graph: Graph,
    target: Target,
    db: PathLike | None,
    trials: int,
    max_trials_per_task: int | None,
    plan_memory: bool = True,
    seed: int = 0,
    progress: Progress | None = None,
) -> tuple[Graph, list[Gain]]:
    """The graph with its winners attached, and what they gain."""

    @lru_cache(maxsize=2)
    def outputs(program: Program) -> list[NDArray[Any]]:
        executor = Executor(program, hosts.cpu(_host_intrinsics(target), target.threads))
        return list(executor.run(random_sample(graph), simulate(target.config)).values())

    with Database(db) as database:
        tilings = ProgramSearch(
            graph, target, plan_memory, database, simulated_traces,
            lambda untuned, tuned: are_equal(outputs(untuned), outputs(tuned)),
        )  # fmt: skip
        kernels = _host_tasks(graph, tilings.program, target)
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
            gains.append(_tune_host(task, share, key, database, target, seed, progress))
        return with_records(graph, target, database.winners()), gains


def _host_intrinsics(target: Target) -> tuple[Intrinsic, ...]:
    return (*target.host_intrinsics, *cpu_intrinsics())


def _host_tasks(graph: Graph, program: Program, target: Target) -> dict[Key, _HostTask]:
    """Layers with equal kernels are one task."""
    tasks: dict[Key, _HostTask] = {}
    intrinsics = _host_intrinsics(target)
    nodes = {node.name for node in graph.nodes}
    for layer in program.layers:
        kernel = layer.kernel
        is_free = layer.name in nodes and not kernel.external and not is_scheduled(kernel)
        if not is_free or operation_count(kernel) < _OPERATIONS_WORTH_TUNING:
            continue
        # A kernel that refuses random inputs, as a lookup in a table of one row would, is left.
        with contextlib.suppress(TilewrightError):
            if (key := host_key(kernel, target.threads)) not in tasks:
                stopwatch = Stopwatch(kernel, intrinsics, target.threads, must_beat_default=True)
                tasks[key] = _HostTask(layer.name, kernel, stopwatch, stopwatch.cost(None))
            tasks[key].layers += 1
    return tasks


def _tune_host(
    task: _HostTask,
    trials: int,
    key: Key,
    database: Database,
    target: Target,
    seed: int,
    progress: Progress | None,
) -> Gain:
    intrinsics = _host_intrinsics(target)
    space = partial(layer_space, intrinsics=intrinsics, threads=target.threads)
    search = KernelSearch(task.kernel, space, task.stopwatch, database, key, intrinsics, seed)
    label = f"Timing {task.name}"
    search.run(trials, lambda: progress and progress(label, len(search.trials), trials))
    before, after = (
        task.stopwatch.race(None, search.winner) if search.winner else [task.seconds] * 2
    )
    return Gain(task.name, task.layers, len(search.trials), before, after, "seconds")
