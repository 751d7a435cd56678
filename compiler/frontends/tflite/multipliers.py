"""Finding 31-bit multipliers that round exactly as a float64 product does."""

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.fixed_point import rescale
from tilewright.accel.isa import Rounding
from tilewright.compiler.loops.functions import FUNCTIONS
from tilewright.compiler.ops.arithmetic import Requantization, nearest_multipliers


def exact_multipliers(
    scales: NDArray[np.float64], output: Requantization, largest_sum: int
) -> NDArray[np.int32] | None:
    """Multipliers and shifts that give `round_away(sum * scale)` for every sum up to `largest_sum`
    in size, or None if a scale has none.

    Both functions only ever rise, so they are equal if they agree on each side of every step.
    """
    distinct, channels = np.unique(scales, return_inverse=True)
    multipliers, shifts = nearest_multipliers(distinct).astype(np.int64)
    low, high = output.low - output.output_zero, output.high - output.output_zero
    with np.errstate(divide="ignore", over="ignore"):
        steps = np.rint((np.arange(low, high) + 0.5) / distinct[:, None])
    sums = np.clip(np.hstack([steps - 1, steps, steps + 1]), -largest_sum, largest_sum)
    wanted = np.clip(FUNCTIONS["round_away"].evaluate(sums * distinct[:, None]), low, high)
    unsolved = np.arange(len(distinct))
    for offset in (0, 1, -1):
        tried = np.clip(multipliers[unsolved] + offset, 0, (1 << 31) - 1)
        given = rescale(sums[unsolved], tried[:, None], shifts[unsolved, None], Rounding.AWAY)
        agrees = np.all(np.clip(given, low, high) == wanted[unsolved], axis=1)
        multipliers[unsolved[agrees]] = tried[agrees]
        unsolved = unsolved[~agrees]
    return None if unsolved.size else np.array([multipliers, shifts], np.int32)[:, channels]
