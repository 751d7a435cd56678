"""Picking channels in no even order, as a product with a matrix of ones and zeros.

Copies would move them a few bytes at a time, and the array takes a whole vector in a step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import requantize

_LONG_RUN = 8
"""Channels that follow each other in runs of this length on average are worth copying."""

_MOST_WEIGHTS = 1 << 20


def picked_by_product(
    data: Tensor, picks: NDArray[Any], shape: tuple[int, ...], read: Callable[..., Expr]
) -> Tensor | None:
    """`read(*outer, channel)` is an element of the data, and `picks` has the channel of each
    element along the last axis of `shape`. Gives None where copies would do better."""
    channels = data.shape[-1]
    is_valid = 0 <= picks.min() <= picks.max() < channels
    if data.dtype != "int8" or not is_valid or len(picks) * channels > _MOST_WEIGHTS:
        return None
    if _steps_evenly(picks) or _LONG_RUN * (np.count_nonzero(np.diff(picks) != 1) + 1) <= len(
        picks
    ):
        return None
    ones = te.constant((picks[:, None] == np.arange(channels)).astype(np.int8), "ones")
    k = te.reduce_axis(channels)

    def element(*at: Var) -> Expr:
        product = read(*at[:-1], k).astype("int32") * ones[at[-1], k].astype("int32")
        return requantize(te.sum(product, k), (1, 0))

    return te.compute(shape, element, "picked")


def _steps_evenly(picks: NDArray[Any]) -> bool:
    """As two nested loops would, going forwards. A channel shuffle does."""
    for period in (n for n in range(1, len(picks) + 1) if len(picks) % n == 0):
        steps = (np.unique(np.diff(picks.reshape(-1, period), axis=axis)) for axis in (0, 1))
        if all(len(step) < 2 and (step >= 0).all() for step in steps):
            return True
    return False
