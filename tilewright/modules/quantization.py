"""From what users give as calibration to a quantised graph."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.quantize.post_training import LayerError, quantize_with_notes
from tilewright.compiler.target import Progress
from tilewright.files import PathLike
from tilewright.runtime.array_files import read_arrays
from tilewright.runtime.samples import split_samples
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

Calibration = PathLike | ArrayLike | Mapping[str, ArrayLike]
"""Samples as `Module.run` takes them, a .npy or .npz file of them, or "random"."""

_RANDOM_SAMPLES = 4
_RANDOM_NOTE = "Quantised with random calibration: the cycles are real, the results are not."


def quantized(
    graph: Graph,
    calibration: Calibration,
    batch: int,
    threads: int,
    progress: Progress | None,
    precision: Mapping[str, str],
) -> tuple[Graph, list[LayerError]]:
    if isinstance(calibration, str) and calibration == "random":
        samples = [random_sample(graph, seed) for seed in range(_RANDOM_SAMPLES)]
        note = _RANDOM_NOTE
    else:
        samples, count = _given_samples(graph, calibration, batch)
        note = f"Quantised to int8, calibrated on {count} sample{'s' * (count != 1)}."
    return quantize_with_notes(graph, samples, note, cpu_intrinsics(), threads, progress, precision)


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
