"""Judging a kernel's schedules for the accelerator."""

import numpy as np

from tilewright.accel.config import Config
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.search.results import are_equal, random_inputs
from tilewright.kernels.functions import build


class CycleCounter:
    """Scores schedules by the simulator's cycles."""

    is_slow = False

    def __init__(self, kernel: Kernel, config: Config) -> None:
        self._kernel, self._config = kernel, config

    def cost(self, schedule: Schedule) -> float:
        return build(schedule, device="sim", config=self._config).report.total_cycles

    def is_correct(self, schedule: Schedule) -> bool:
        inputs = random_inputs(self._kernel)
        expected, actual = (
            [np.zeros(b.shape, b.dtype) for b in self._kernel.outputs] for _ in "ea"
        )
        build(self._kernel)(*inputs, *expected)
        build(schedule, device="sim", config=self._config)(*inputs, *actual)
        return are_equal(expected, actual)

    def beats(self, challenger: Schedule, holder: Schedule | None) -> bool:
        return holder is None or self.cost(challenger) < self.cost(holder)
