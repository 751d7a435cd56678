"""Rearranging channels, as a product with a matrix of ones and zeros.

Copies would move them a few bytes at a time, and the array takes a whole vector in a step. These
forms are offered where they may be the faster, and partitioning compares the two.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, ExprLike
from tilewright.compiler.loops.index import IndexLike, Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import requantize

_LONG_RUN = 8
"""Channels that follow each other in runs of this length on average are worth copying."""

_MOST_WEIGHTS = 1 << 20

_BLOCK_SIZES = range(16, 65)
"""Of channels that are picked backwards. Shorter blocks would leave much of an array idle."""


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
    ones = ones_at(picks, channels)

    def element(*at: Var) -> Expr:
        return pick(ones, at[-1], lambda k: read(*at[:-1], k))

    return te.compute(shape, element, "picked")


def picked_backwards(
    data: Tensor, first: int, gap: int, shape: tuple[int, ...], read: Callable[..., Expr]
) -> Tensor | None:
    """The same for the channels `first`, `first - gap` and so on. Each block of them comes from a
    block of the data, so one small matrix serves them all."""
    count = shape[-1]
    block = next((size for size in _BLOCK_SIZES if count % size == 0), None)
    if block is None or count in _BLOCK_SIZES or data.dtype != "int8":
        return picked_by_product(data, first - gap * np.arange(count), shape, read)
    reach = gap * (block - 1)
    ones = ones_at(reach - gap * np.arange(block), reach + 1)

    def element(*at: Var) -> Expr:
        start = first - reach - at[-1] // block * (gap * block)
        return pick(ones, at[-1] % block, lambda k: read(*at[:-1], start + k))

    return te.compute(shape, element, "picked")


def padded_by_product(data: Tensor, before: int, after: int, fill: int) -> Tensor | None:
    """A few channels of int8 with more of `fill` on either side, which come from the bias."""
    *outer, channels = data.shape
    if channels >= _LONG_RUN:
        return None
    picks = np.arange(-before, channels + after)
    ones = ones_at(picks, channels)
    fills = te.constant(np.where((picks < 0) | (picks >= channels), fill, 0).astype(np.int32))

    def element(*at: Var) -> Expr:
        return pick(ones, at[-1], lambda k: data[(*at[:-1], k)], fills[at[-1]])

    return te.compute((*outer, len(picks)), element, "padded")


def ones_at(picks: NDArray[Any], count: int) -> Tensor:
    """A row of `count` zeros for each pick, with a one in its place."""
    return te.constant((picks[:, None] == np.arange(count)).astype(np.int8), "ones")


def pick(ones: Tensor, row: IndexLike, read: Callable[[Var], Expr], bias: ExprLike = 0) -> Expr:
    """`read(k)` for the k at which the row has its one."""
    k = te.reduce_axis(ones.shape[1])
    product = read(k).astype("int32") * ones[row, k].astype("int32")
    return requantize(te.sum(product, k), (1, 0), bias=bias)


def _steps_evenly(picks: NDArray[Any]) -> bool:
    """As two nested loops would, going forwards. A channel shuffle does."""
    for period in (n for n in range(1, len(picks) + 1) if len(picks) % n == 0):
        steps = (np.unique(np.diff(picks.reshape(-1, period), axis=axis)) for axis in (0, 1))
        if all(len(step) < 2 and (step >= 0).all() for step in steps):
            return True
    return False
