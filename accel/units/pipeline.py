"""What the units on the compute pipeline share: its latency and its output stage."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.config import Config
from tilewright.accel.fixed_point import rescale
from tilewright.accel.isa import Compute, Epilogue, Instruction, Lookup, Requantizing, Tabled
from tilewright.accel.state import Access, State, writes
from tilewright.accel.timing import TABLE_FILL_STEPS, pipeline_latency
from tilewright.accel.units.base import Unit


class PipelineUnit(Unit):
    """A unit that sits between the one sequencer and the one requantiser, which cost more than
    any of these units does."""

    def own_steps(self, op: Any, config: Config) -> int:
        raise NotImplementedError

    def steps(self, op: Any, config: Config) -> int:
        """Cycles for which an instruction feeds the pipeline. It first fills any table."""
        return self.own_steps(op, config) + TABLE_FILL_STEPS * has_table(op)

    def cycles(self, op: Any, config: Config) -> int:
        return self.steps(op, config) + pipeline_latency(has_table(op), combines(op))

    @property
    def category(self) -> str:
        return "vector"


def has_table(op: Instruction) -> bool:
    return isinstance(op, Lookup) or (isinstance(op, Tabled) and bool(op.looks_up))


def combines(op: Instruction) -> bool:
    return isinstance(op, Epilogue) and bool(op.combines)


def output_access(op: Compute, item_bytes: int = 1) -> Access:
    loops = (op.height, op.output_y_stride), (op.width, op.output_x_stride)
    return writes(op.output, op.channels * item_bytes, *loops)


def write_output(op: Compute, state: State, values: NDArray[Any]) -> None:
    """Write results of shape (height, width, channels), in their own integer type."""
    state.array(output_access(op, values.itemsize), values.dtype)[...] = values


def requantize(
    op: Requantizing, values: NDArray[Any], multiplier: ArrayLike, shift: ArrayLike
) -> NDArray[np.int8]:
    scaled = rescale(values, multiplier, shift, op.rounding) + op.output_zero
    return np.minimum(np.maximum(scaled, op.low), op.high).astype(np.int8)
