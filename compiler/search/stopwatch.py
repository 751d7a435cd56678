"""Timing a kernel's schedules on this machine, and checking their results against its own."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.host.execution import aligned_copy, jit
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.search.results import are_equal, random_inputs

Array = NDArray[Any]

_TIMING_SECONDS = 0.02
_FEWEST_CALLS = 3
_HOPELESS_RATIO = 4
_REMATCH_ROUNDS = 3
_MARGIN = 0.97
"""A smaller gain than this may be the clock's noise."""


class Stopwatch:
    """Times schedules on this machine. With `must_beat_default`, the automatic schedule holds the
    title until another takes it."""

    is_slow = True

    def __init__(
        self, kernel: Kernel, intrinsics: Sequence[Intrinsic], threads: int, must_beat_default: bool
    ) -> None:
        self._kernel, self.intrinsics, self.threads = kernel, intrinsics, threads
        self._must_beat_default, self._best_seconds = must_beat_default, math.inf
        self._inputs = [_aligned(array) for array in random_inputs(kernel)]
        self._outputs = [_aligned(np.zeros(b.shape, b.dtype)) for b in kernel.outputs]

    def cost(self, schedule: Schedule | None) -> float:
        """Seconds for one call; with no schedule, of the automatic one."""
        seconds = _fastest(self._bound(schedule), _HOPELESS_RATIO * self._best_seconds)
        self._best_seconds = min(self._best_seconds, seconds)
        return seconds

    def is_correct(self, schedule: Schedule) -> bool:
        return are_equal(self._results(None), self._results(schedule))

    def beats(self, challenger: Schedule, holder: Schedule | None) -> bool:
        if holder is None and not self._must_beat_default:
            return True
        new, old = self.race(challenger, holder)
        return new < _MARGIN * old

    def race(self, *schedules: Schedule | None) -> list[float]:
        """Timed in turns, so that a change in the machine's load falls on all of them."""
        calls = [self._bound(schedule) for schedule in schedules]
        rounds = [[_fastest(call) for call in calls] for _ in range(_REMATCH_ROUNDS)]
        return [min(times) for times in zip(*rounds, strict=True)]

    def _results(self, schedule: Schedule | None) -> list[Array]:
        for output in self._outputs:
            # An element that a schedule fails to write must not keep an earlier right answer.
            output.reshape(-1).view(np.uint8)[:] = 0x55
        self._bound(schedule)()
        return [output.copy() for output in self._outputs]

    def _bound(self, schedule: Schedule | None) -> Callable[[], None]:
        return self._compiled(schedule.kernel) if schedule else self._default

    @cached_property
    def _default(self) -> Callable[[], None]:
        return self._compiled(schedule_for_host(self._kernel, self.intrinsics, self.threads))

    def _compiled(self, kernel: Kernel) -> Callable[[], None]:
        return jit([kernel], threads=self.threads)[0].bind(*self._inputs, *self._outputs)


def _aligned(array: Array) -> Array:
    return aligned_copy(array).view(array.dtype).reshape(array.shape)


def _fastest(call: Callable[[], None], hopeless_seconds: float = math.inf) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + _TIMING_SECONDS
    while len(times) < _FEWEST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if min(times) > max(hopeless_seconds, _TIMING_SECONDS):
            break
    return min(times)
