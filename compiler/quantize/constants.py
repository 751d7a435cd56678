"""The grids of constants."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.packed_weights import PLANES_PER_BEAT
from tilewright.compiler.quantize.grids import NEGLIGIBLE_SCALE

_MOST_STEPS = 127
_FREE_STEPS = (1 << PLANES_PER_BEAT - 1) - 1
"""Weights up to this size pack as tightly as any."""

_TOLERANCE_STEPS = 1e-3
"""Above float32's errors, and below the 1/128 by which a wrong count of steps misses."""

_WEIGHTS_TRIED_FIRST = 16
"""Of each channel. They rule out nearly every grid, at little cost."""


def int8_scales(data: NDArray[Any], axis: int | None) -> NDArray[Any]:
    """A symmetric step for each index of `axis`, in a shape that broadcasts against the data.

    Weights that were quantised before keep their grid, so they stay exact and pack as they did.
    """
    others = tuple(each for each in range(data.ndim) if each != axis)
    peaks = np.abs(data).max(others, keepdims=True)
    steps: Any = _MOST_STEPS
    if axis is not None and data.size > peaks.size:  # A single weight lies on any grid.
        ratios = np.moveaxis(data / np.maximum(peaks, NEGLIGIBLE_SCALE), axis, 0)
        if (counts := _step_counts(ratios.reshape(peaks.size, -1))) is not None:
            # A finer grid through the same points holds the bias more exactly.
            counts *= np.maximum(_FREE_STEPS // counts, 1)
            steps = counts.reshape(peaks.shape).astype(data.dtype)
    return np.asarray(np.maximum(peaks / steps, NEGLIGIBLE_SCALE))


def _step_counts(ratios: NDArray[Any]) -> NDArray[np.int64] | None:
    """For rows that reach 1 or -1, the least factor that makes each row int8, if all have one."""
    factors = np.arange(1, _MOST_STEPS + 2, dtype=ratios.dtype)
    counts = np.zeros(len(ratios), np.int64)
    for index, row in enumerate(ratios):
        likely = factors[_is_int8(factors[:, None] * row[:_WEIGHTS_TRIED_FIRST])]
        counts[index] = next((factor for factor in likely if _is_int8(factor * row)), 0)
        if not counts[index]:
            return None
    return counts


def _is_int8(steps: NDArray[Any]) -> NDArray[np.bool_]:
    """Of each row."""
    whole = np.rint(steps)
    return np.asarray(((np.abs(steps - whole) < _TOLERANCE_STEPS) & (whole <= _MOST_STEPS)).all(-1))
