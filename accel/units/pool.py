"""The unit that pools."""

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.isa import Pool, PoolOp
from tilewright.accel.state import State
from tilewright.accel.timing import ceil_div, window_steps
from tilewright.accel.units.base import Work
from tilewright.accel.units.windowed import WindowedUnit, finish, gather_taps, window_work


class PoolUnit(WindowedUnit):
    name = "pool"
    instructions = (Pool,)

    def execute(self, op: Pool, state: State) -> None:
        taps = gather_taps(op, state)
        if op.op == PoolOp.SUM:
            finish(op, state, taps.sum(axis=(2, 3), dtype=np.int64))
        else:
            largest = taps.max(axis=(2, 3))
            finish(op, state, largest if op.resume else np.maximum(largest, 0), np.maximum)

    def own_steps(self, op: Pool, config: Config) -> int:
        reads = op.kernel_height * op.kernel_width
        return int(window_steps(config, op.result, op.height * op.width, op.channels, reads))

    def work(self, op: Pool, config: Config) -> Work:
        block_out = config.gemm.block_out
        blocks = ceil_div(op.channels, block_out) * op.height * op.width
        input_bytes = blocks * op.kernel_height * op.kernel_width * block_out
        return window_work(op, config, self.steps(op, config), input_bytes)
