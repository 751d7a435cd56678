"""Tuning a model: compile it, with a search as its last pass."""

from typing import Any

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.checks import check_arguments, check_count, checked
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.pipeline import Pipeline, get_pipeline
from tilewright.compiler.search.models import Gain, tune_graph
from tilewright.compiler.target import Progress, Target
from tilewright.files import PathLike, check_writable
from tilewright.modules import module_file
from tilewright.modules.compilation import compile
from tilewright.modules.tuning_pipeline import DEFAULT_TRIALS
from tilewright.runtime.oracle import simulator_oracle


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
        pipeline = module_file.read_settings(model).pipeline
    base = pipeline if isinstance(pipeline, Pipeline) else get_pipeline(pipeline or "default")
    gains: list[Gain] = []

    def search(graph: Graph, target: Target) -> Graph:
        oracle = simulator_oracle(target)
        graph, gains[:] = tune_graph(
            graph, target, oracle, db, trials, max_trials_per_task, base.plan_memory, seed, progress
        )
        return graph

    searching = Pipeline(base, search, plan_memory=base.plan_memory)
    compile(model, config, pipeline=searching, progress=progress, **options)
    return gains
