"""Any sequence of reshapes and transposes of a value, in a normal form."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tilewright.compiler.graph.ir import Value


class Run(NamedTuple):
    extent: int
    stride: int


@dataclass(frozen=True)
class View:
    """The elements of `base` in the order that nested loops over `runs` visit them, as `shape`."""

    base: Value
    runs: tuple[Run, ...]
    shape: tuple[int, ...]
    name: str = field(compare=False)

    @classmethod
    def of(cls, value: Value) -> View:
        return cls(value, _merged([Run(math.prod(value.shape), 1)]), value.shape, value.name)

    @property
    def is_contiguous(self) -> bool:
        return len(self.runs) < 2

    def reshaped(self, shape: Iterable[int]) -> View:
        return replace(self, shape=tuple(shape))

    def transposed(self, order: Sequence[int]) -> View | None:
        """None if an axis ends inside a run that it does not divide."""
        if list(order) == sorted(order):
            return self
        if (axes := self.axes()) is None:
            return None
        runs = _merged(run for axis in order for run in axes[axis])
        return replace(self, runs=runs, shape=tuple(self.shape[axis] for axis in order))

    def axes(self) -> list[list[Run]] | None:
        """The runs that make up each axis."""
        pending, axes = list(reversed(self.runs)), []
        for left in self.shape:
            runs = []
            while left > 1:
                extent, stride = pending.pop()
                if extent > left and extent % left == 0:
                    pending.append(Run(extent // left, stride))
                    extent, stride = left, stride * extent // left
                if left % extent:
                    return None
                runs.append(Run(extent, stride))
                left //= extent
            axes.append(runs)
        return axes

    def storage_order(self) -> tuple[int, ...]:
        """The order of the axes that is nearest to how the base lies in memory."""
        axes, everything = self.axes(), range(len(self.shape))
        if axes is None:
            return tuple(everything)
        long = [axis for axis in everything if axes[axis]]
        long.sort(key=lambda axis: -min(run.stride for run in axes[axis]))
        units = [axis for axis in everything if not axes[axis]]
        # Axes of extent 1 may go anywhere; where the base has its own, they need no reshape.
        alike = sorted(self.base.shape) == sorted(self.shape)
        pattern = self.base.shape if alike else self.shape
        return tuple((units if extent == 1 else long).pop(0) for extent in pattern)


def _merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    merged: list[Run] = []
    for run in runs:
        if merged and merged[-1].stride == run.extent * run.stride:
            merged[-1] = Run(merged[-1].extent * run.extent, run.stride)
        elif run.extent > 1:
            merged.append(run)
    return tuple(merged)
