"""Rounding a matrix of weights so that its results on typical inputs change least.

Columns are rounded one by one, and the error of each is taken up by those that are left. This is
GPTQ (Frantar and others, 2023). It needs only the inputs' second moments.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

_LARGEST_GROUP = 32
"""Of the consecutive int4 weights of a channel that share a scale. 64 would save a twentieth of a
step's cycles, and lose three points of agreement with the float model."""

_INT4_LEAST, _INT4_MOST = -8, 7
_LEAST_GROUP_SCALE, _MOST_GROUP_SCALE = -15, 16
"""Whole numbers, whose product with any int4 is an int8. The array can then also take the products
themselves, for the same sums."""
_TRIED_SHARES = (1.0, 0.92, 0.84, -1.06, -0.94)
"""Of the scale that makes a group's largest weight -8. A negative one makes it about 7."""
_DAMPING = 0.1
"""Of the moments' mean diagonal. It stands in for the inputs that the samples did not show."""
_COLUMNS_AT_ONCE = 32
_CHANNELS_AT_ONCE = 4096
_TINY = np.float32(1e-20)


def group_size(depth: int) -> int:
    return math.gcd(depth, _LARGEST_GROUP)


class Rounded(NamedTuple):
    steps: NDArray[np.int8]
    """[channels, depth]"""
    scales: Matrix
    """[channels]"""
    group_scales: NDArray[np.int8] | None = None
    """[channels, groups]"""


class Rounder:
    """For all the matrices that read one input."""

    def __init__(self, moments: Matrix) -> None:
        self._energies = np.diag(moments).copy()
        self._order = np.argsort(-self._energies, kind="stable")
        damping = _DAMPING * self._energies.mean() + _TINY
        damped = moments[np.ix_(self._order, self._order)] + damping * np.eye(len(moments))
        # With damped = R R' and R upper triangular, R says how a column takes up earlier errors.
        upper = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
        self._feedback = np.ascontiguousarray((upper / np.diag(upper)).T, np.float32)

    def round(self, weights: Matrix, bits: int) -> Rounded:
        """Four bits come with group scales."""
        starts = range(0, len(weights), _CHANNELS_AT_ONCE)
        parts = [self._round(weights[at : at + _CHANNELS_AT_ONCE], bits) for at in starts]
        steps, scales, groups = zip(*parts, strict=True)
        group_scales = np.concatenate(groups) if bits == 4 else None
        return Rounded(np.concatenate(steps), np.concatenate(scales), group_scales)

    def _round(self, weights: Matrix, bits: int) -> Rounded:
        if bits == 4:
            scales, groups = self._group_scales(weights)
            units = np.repeat(groups * scales[:, None], group_size(weights.shape[1]), axis=1)
            return Rounded(self._steps(weights, units, _INT4_LEAST, _INT4_MOST), scales, groups)
        most = (1 << bits - 1) - 1
        scales = np.maximum(np.abs(weights).max(axis=1) / most, _TINY)
        units = np.broadcast_to(scales[:, None], weights.shape)
        return Rounded(self._steps(weights, units, -most, most), scales)

    def _steps(self, weights: Matrix, units: Matrix, least: int, most: int) -> NDArray[np.int8]:
        exact, units = (np.ascontiguousarray(each.T[self._order]) for each in (weights, units))
        steps, errors = np.empty(exact.shape, np.int8), np.empty_like(exact)
        for start in range(0, len(exact), _COLUMNS_AT_ONCE):
            block = slice(start, start + _COLUMNS_AT_ONCE)
            targets = exact[block] + self._feedback[block, :start] @ errors[:start]
            for column, target in enumerate(targets, start):
                target += self._feedback[column, start:column] @ errors[start:column]
                nearest = np.minimum(np.maximum(np.rint(target / units[column]), least), most)
                steps[self._order[column]] = nearest
                errors[column] = exact[column] - nearest * units[column]
        return np.ascontiguousarray(steps.T)

    def _group_scales(self, weights: Matrix) -> tuple[Matrix, NDArray[np.int8]]:
        """Each group takes the one of a few that suits the columns with the most energy."""
        size = group_size(weights.shape[1])
        groups: NDArray[Any] = weights.reshape(len(weights), -1, size)
        low, high = groups.min(axis=2), groups.max(axis=2)
        ideal = np.where(high > -low, high, low) / _INT4_LEAST
        scales = np.maximum(np.abs(ideal).max(axis=1) / -_LEAST_GROUP_SCALE, _TINY)
        groups, ideal = groups / scales[:, None, None], ideal / scales[:, None]
        candidates, losses = [], []
        for share in _TRIED_SHARES:
            whole = np.clip(np.rint(ideal * share), _LEAST_GROUP_SCALE, _MOST_GROUP_SCALE)
            whole[whole == 0] = 1
            exact = groups / whole[..., None]
            exact -= np.clip(np.rint(exact), _INT4_LEAST, _INT4_MOST)
            errors = np.einsum("cgk,cgk,gk->cg", exact, exact, self._energies.reshape(-1, size))
            candidates.append(whole)
            losses.append(errors * whole**2)
        return scales, np.choose(np.argmin(losses, axis=0), candidates).astype(np.int8)
