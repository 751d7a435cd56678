"""The pipeline that tunes as it compiles. The searches are imported only when it runs."""

from tilewright.compiler.checks import check_count, checked
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.pipeline import Pipeline, get_pipeline, register_pipeline
from tilewright.compiler.target import Target
from tilewright.files import PathLike, make_folder

DEFAULT_TRIALS = 200


@checked
def static_shape_tuning(
    total_trials: int = DEFAULT_TRIALS,
    max_trials_per_task: int | None = None,
    work_dir: PathLike | None = None,
) -> Pipeline:
    """The default pipeline, then a search. Its records go to tuning.db in `work_dir`, if any."""
    check_count("total_trials", total_trials, least=0)
    if max_trials_per_task is not None:
        check_count("max_trials_per_task", max_trials_per_task, least=1)

    def tune(graph: Graph, target: Target) -> Graph:
        from tilewright.compiler.search.models import tune_graph
        from tilewright.runtime.oracle import simulator_oracle

        db = None if work_dir is None else make_folder(work_dir) / "tuning.db"
        oracle = simulator_oracle(target)
        return tune_graph(graph, target, oracle, db, total_trials, max_trials_per_task)[0]

    pipeline = Pipeline(get_pipeline("default"), tune)
    pipeline.saved_as = "default"
    return pipeline


register_pipeline("static_shape_tuning", static_shape_tuning)
