"""The units that work on each element alone."""

import numpy as np
from numpy.typing import ArrayLike

from tilewright.accel.config import Config
from tilewright.accel.fixed_point import rescale
from tilewright.accel.isa import (
    ADD_HEADROOM_BITS,
    Elementwise,
    ElementwiseOp,
    IllegalInstruction,
    Lookup,
    Rounding,
)
from tilewright.accel.memories import Memory
from tilewright.accel.state import Access, State, reads
from tilewright.accel.timing import TABLE_ENTRIES, vector_steps
from tilewright.accel.units.base import Work
from tilewright.accel.units.pipeline import PipelineUnit, output_access, requantize, write_output

_SUMS = (ElementwiseOp.ADD, ElementwiseOp.SUBTRACT)


class ElementwiseUnit(PipelineUnit):
    name = "elementwise"
    instructions = (Elementwise,)

    def accesses(self, op: Elementwise, config: Config) -> list[Access]:
        if op.op in _SUMS and min(op.input_shift, op.other_shift) < 31:
            raise IllegalInstruction("input_shift and other_shift must be at least 31")
        other_loops = (op.height, op.other_y_stride), (op.width, op.other_x_stride)
        other = reads(op.other, 1 if op.other_repeats else op.channels, *other_loops)
        return [_input_access(op, op.input_repeats), other, output_access(op)]

    def execute(self, op: Elementwise, state: State) -> None:
        first, second, _ = self.accesses(op, state.config)
        a = state.array(first).astype(np.int64) - op.input_zero
        b = state.array(second).astype(np.int64) - op.other_zero
        scale: tuple[ArrayLike, ArrayLike] = op.multiplier, op.shift
        if op.op == ElementwiseOp.MULTIPLY:
            combined = a * b
        elif op.op == ElementwiseOp.PRELU:
            combined = np.where(a < 0, a * b, a)
            multiplier = np.where(a < 0, op.other_multiplier, op.multiplier)
            scale = multiplier, np.where(a < 0, op.other_shift, op.shift)
        else:
            double = Rounding.DOUBLE
            a = rescale(a << ADD_HEADROOM_BITS, op.input_multiplier, op.input_shift, double)
            b = rescale(b << ADD_HEADROOM_BITS, op.other_multiplier, op.other_shift, double)
            combined = a + b if op.op == ElementwiseOp.ADD else a - b
        write_output(op, state, requantize(op, combined, *scale))

    def steps(self, op: Elementwise, config: Config) -> int:
        return int(vector_steps(config, op.height * op.width, op.channels, inputs=2))

    def work(self, op: Elementwise, config: Config) -> Work:
        results = op.height * op.width * op.channels
        repeats = op.input_repeats + op.other_repeats
        blocks = vector_steps(config, op.height * op.width, op.channels, inputs=1)
        return Work(
            self.steps(op, config),
            read_bytes={Memory.ACTIVATION: (2 - repeats) * results + repeats * blocks},
            write_bytes={Memory.ACTIVATION: results},
            rescales=results * (3 if op.op in _SUMS else 1),
        )


class LookupUnit(PipelineUnit):
    name = "lookup"
    instructions = (Lookup,)

    def accesses(self, op: Lookup, config: Config) -> list[Access]:
        return [_input_access(op), reads(op.table, TABLE_ENTRIES), output_access(op)]

    def execute(self, op: Lookup, state: State) -> None:
        values, table, results = map(state.array, self.accesses(op, state.config))
        results[...] = table[values.astype(np.int64) + 128]

    def steps(self, op: Lookup, config: Config) -> int:
        positions = op.height * op.width
        return int(TABLE_ENTRIES + vector_steps(config, positions, op.channels, inputs=1))

    def work(self, op: Lookup, config: Config) -> Work:
        return super().work(op, config)._replace(steps=self.steps(op, config))


def _input_access(op: Elementwise | Lookup, repeats: int = 0) -> Access:
    run_bytes = 1 if repeats else op.channels
    return reads(op.input, run_bytes, (op.height, op.y_stride), (op.width, op.x_stride))
