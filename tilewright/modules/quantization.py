"""From what users give as calibration to a quantised graph."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph, by_input_name
from tilewright.compiler.graph.random_inputs import random_sample
from tilewright.compiler.quantize.calibration import Sample
from tilewright.compiler.quantize.post_training import LayerError, Scales, quantize_with_notes
from tilewright.compiler.quantize.state import grids_of_state
from tilewright.compiler.quantize.transfer import Findings
from tilewright.compiler.target import Progress
from tilewright.files import PathLike
from tilewright.modules.ranges import Ranges, Shapes
from tilewright.report.build import KEPT_IN_FLOAT_NOTE
from tilewright.runtime.array_files import read_arrays
from tilewright.runtime.samples import input_arrays, split_samples
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

Calibration = PathLike | ArrayLike | Mapping[str, ArrayLike]
"""Samples as `Module.run` takes them, a .npy or .npz file of them, or "random"."""

_RANDOM_SAMPLES = 4
_RANDOM_NOTE = "Quantised with random calibration: the cycles are real, the results are not."
_PENDING_NOTE = ""
"""It holds the place of the notes that depend on which precisions the layers end up with."""


def quantized(
    graph: Graph,
    ranges: Ranges,
    load: Callable[[Shapes], Graph],
    calibration: Calibration,
    batch: int,
    threads: int,
    progress: Progress | None,
    precision: Mapping[str, str],
) -> tuple[Graph, list[LayerError], Scales]:
    """Inputs whose shapes the user gave, which are the `ranges`, may have samples of another size.
    The model is then calibrated as `load` gives it for that size."""
    calibrated, count = graph, None
    if isinstance(calibration, str) and calibration == "random":
        samples = [random_sample(graph, seed) for seed in range(_RANDOM_SAMPLES)]
    else:
        try:
            arrays = _given_arrays(graph, calibration)
            ranges = Ranges(by_input_name(ranges, graph.aliases))
            if (sizes := ranges.sizes_in(arrays, any_axis=True)) != ranges.largest:
                with suppress(TilewrightError):  # It is the samples that are wrong, then.
                    split_samples(arrays, other := load(sizes), batch)
                    calibrated = other
            runs, padding = split_samples(arrays, calibrated, batch)
        except TilewrightError as error:
            raise TilewrightError(f"calibration: {error}") from None
        samples, count = [dict(run) for run in runs], len(runs) * batch - padding
    findings: list[Findings] = []
    result, errors = quantize_with_notes(
        calibrated, samples, _PENDING_NOTE, cpu_intrinsics(), threads, progress, precision, findings
    )
    notes = []
    for note in result.notes:
        notes += _what_was_done(errors, count) if note == _PENDING_NOTE else [note]
    scales = Scales(findings, dict(precision), notes, grids_of_state(result))
    if calibrated is graph:
        return replace(result, notes=tuple(notes)), errors, scales
    notes.append(f"The calibration's samples have the shape {Ranges.parse(sizes)}.")
    return scales.applied(graph), errors, scales


def samples_that_fit(graph: Graph, calibration: Calibration | None, batch: int) -> list[Sample]:
    """There are none if the calibration is random, or is for another size."""
    if calibration is None or (isinstance(calibration, str) and calibration == "random"):
        return []
    try:
        runs, _ = split_samples(_given_arrays(graph, calibration), graph, batch)
    except TilewrightError:
        return []
    return [dict(run) for run in runs]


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


def _given_arrays(graph: Graph, calibration: Calibration) -> dict[str, NDArray[Any]]:
    is_file = isinstance(calibration, str | os.PathLike)
    given = read_arrays(calibration) if is_file else calibration  # type: ignore[arg-type]
    arrays = input_arrays(given, graph)  # type: ignore[arg-type]
    for name, array in arrays.items():
        if np.isnan(array).any():
            raise TilewrightError(f"input '{name}' holds NaN")
    return arrays
