"""What `--prune` does to a module's source, and what the report says of it."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.accel.errors import TilewrightError
from tilewright.accel.sparse_weights import GROUP, PATTERN, PRUNED_NOTE
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.quantize.calibration import Sample
from tilewright.compiler.quantize.pruning import output_errors, prune
from tilewright.modules.quantization import Calibration, samples_that_fit
from tilewright.modules.source import Source
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

_SAMPLES_COMPARED = 8
_NOTE = f"{PRUNED_NOTE}, with no retraining"
_NOTHING_NOTE = (
    f"Nothing was pruned: no layer has constant weights for {GROUP} input channels or more."
)


def check_pattern(pattern: str) -> None:
    if pattern.strip() != PATTERN:
        raise TilewrightError(f"--prune takes only the pattern {PATTERN}, not '{pattern}'")


def pruned(source: Source, calibration: Calibration | None, threads: int) -> Source:
    """The error is measured on the calibration's samples, or else on a random one."""
    exact = source.graph
    if any(note.startswith(_NOTE) for note in exact.notes):
        return source
    graph, layers, weight_error = prune(exact)
    if not layers:
        return source._replace(graph=replace(exact, notes=(*exact.notes, _NOTHING_NOTE)))
    samples = samples_that_fit(exact, calibration, source.batch)[:_SAMPLES_COMPARED]
    note = (
        f"{_NOTE}: the weights of {layers} layer{'s' * (layers != 1)} "
        f"have an RMS error of {weight_error:.1%}. {_effect(exact, graph, samples, threads)}"
    )
    return source._replace(
        graph=replace(graph, notes=(*graph.notes, note)),
        stamp=None,
        resizable=source.resizable and replace(source.resizable, pruning_note=note),
    )


def _effect(exact: Graph, graph: Graph, samples: Sequence[Sample], threads: int) -> str:
    inputs = "the calibration's samples" if samples else "a random input"
    try:
        errors = output_errors(
            exact, graph, samples or [random_sample(exact, 0)], cpu_intrinsics(), threads
        )
    except TilewrightError as error:
        return f"The outputs' error could not be measured on {inputs}: {error}"
    name = max(errors, key=errors.__getitem__)
    largest = ", the largest" * (len(errors) > 1)
    return f"On {inputs}, the output '{name}' has one of {errors[name]:.1%}{largest}."
