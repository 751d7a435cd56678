"""A learned guess at a scheduled kernel's cost, which decides what is worth measuring."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.accel.errors import TilewrightError, install_command
from tilewright.compiler.host.cost import operation_count
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, Block, LoopKind, statements
from tilewright.compiler.schedule.accesses import accesses, iterations, position, step

_LOOPS, _ACCESSES = 10, 3
_FEATURES_PER_LOOP = 3 + 2 * _ACCESSES
_TREES = 24


class CostModel:
    def __init__(self, seed: int) -> None:
        try:
            from sklearn.ensemble import ExtraTreesRegressor
        except ImportError:
            raise TilewrightError(
                f"tuning host code needs scikit-learn. Run: {install_command('tune')}"
            ) from None
        self._forest = ExtraTreesRegressor(_TREES, max_features=0.5, random_state=seed % 2**32)
        self._features: list[list[float]] = []
        self._costs: list[float] = []

    def learn(self, kernel: Kernel, cost: float) -> None:
        self._features.append(features(kernel))
        self._costs.append(cost)

    def ranking(self, kernels: Sequence[Kernel]) -> list[int]:
        """Their positions, the most promising first."""
        finite = [cost for cost in self._costs if math.isfinite(cost)]
        if not finite or not kernels:
            return list(range(len(kernels)))
        # As speeds, the differences that count are those among the fast, and a failure is zero.
        self._forest.fit(self._features, [min(finite) / cost for cost in self._costs])
        speeds = self._forest.predict([features(kernel) for kernel in kernels])
        return [int(place) for place in np.argsort(-speeds, kind="stable")]


def features(kernel: Kernel) -> list[float]:
    """Totals for the kernel, then the loops of its busiest block from the inside out, each with
    the stride of every access and the elements touched so far."""
    found = list(statements(kernel.body))
    nests = [(stmt, loops) for stmt, loops in found if isinstance(stmt, Block)]
    block, around = max(nests, key=lambda nest: iterations([loop.var for loop in nest[1]]))
    values: list[float] = [
        operation_count(kernel),
        len(nests),
        sum(len(other.guards) for other, _ in nests),
        sum(stmt.size_bytes for stmt, _ in found if isinstance(stmt, Allocate)),
        *(iterations([loop.var for loop in around if loop.kind == kind]) for kind in LoopKind),
    ]
    size = len(values) + _LOOPS * _FEATURES_PER_LOOP
    positions = [position(access) for access in accesses(block)]
    positions = (positions + positions[:1] * _ACCESSES)[:_ACCESSES]
    touched = [1] * _ACCESSES
    for loop in [loop for loop in reversed(around) if loop.var.extent > 1][:_LOOPS]:
        values += [loop.var.extent, loop.var.reduces, list(LoopKind).index(loop.kind)]
        for number, index in enumerate(positions):
            stride = step(index, loop.var)
            touched[number] *= 1 if stride == 0 else loop.var.extent
            values += [loop.var.extent if stride is None else abs(stride), touched[number]]
    return [math.log1p(value) for value in values] + [0.0] * (size - len(values))
