"""From what users give as calibration to a quantised graph."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.quantize.post_training import LayerError, quantize_with_notes
from tilewright.compiler.target import Progress
from tilewright.files import PathLike
from tilewright.report.build import KEPT_IN_FLOAT_NOTE
from tilewright.runtime.array_files import read_arrays
from tilewright.runtime.samples import split_samples
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

Calibration = PathLike | ArrayLike | Mapping[str, ArrayLike]
"""Samples as `Module.run` takes them, a .npy or .npz file of them, or "random"."""

_RANDOM_SAMPLES = 4
_RANDOM_NOTE = "Quantised with random calibration: the cycles are real, the results are not."
_PENDING_NOTE = ""
"""It holds the place of the notes that depend on which precisions the layers end up with."""


def quantized(
    graph: Graph,
    calibration: Calibration,
    batch: int,
    threads: int,
    progress: Progress | None,
    precision: Mapping[str, str],
) -> tuple[Graph, list[LayerError]]:
    if isinstance(calibration, str) and calibration == "random":
        samples, count = [random_sample(graph, seed) for seed in range(_RANDOM_SAMPLES)], None
    else:
        samples, count = _given_samples(graph, calibration, batch)
    graph, errors = quantize_with_notes(
        graph, samples, _PENDING_NOTE, cpu_intrinsics(), threads, progress, precision
    )
    notes = []
    for note in graph.notes:
        notes += _what_was_done(errors, count) if note == _PENDING_NOTE else [note]
    return replace(graph, notes=tuple(notes)), errors


def _what_was_done(errors: Sequence[LayerError], sample_count: int | None) -> list[str]:
    """There is no count for random samples."""
    precisions = {error.precision for error in errors}
    integers = " and ".join(each for each in ("int8", "int16") if each in precisions)
    notes = [KEPT_IN_FLOAT_NOTE] if "float" in precisions or not integers else []
    if not integers:
        return notes
    if sample_count is None:
        return [_RANDOM_NOTE, *notes]
    samples = f"{sample_count} sample{'s' * (sample_count != 1)}"
    return [f"Quantised to {integers}, calibrated on {samples}.", *notes]


def _given_samples(
    graph: Graph, calibration: Calibration, batch: int
) -> tuple[list[dict[str, NDArray[Any]]], int]:
    is_file = isinstance(calibration, str | os.PathLike)
    try:
        arrays = read_arrays(calibration) if is_file else calibration  # type: ignore[arg-type]
        runs, padding = split_samples(arrays, graph, batch)  # type: ignore[arg-type]
    except TilewrightError as error:
        raise TilewrightError(f"calibration: {error}") from None
    for name, array in (item for run in runs for item in run.items()):
        if np.isnan(array).any():
            raise TilewrightError(f"calibration: input '{name}' holds NaN")
    return [dict(run) for run in runs], len(runs) * batch - padding
