"""The units that work on each element alone."""

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.isa import Elementwise, Lookup
from tilewright.accel.memories import Memory
from tilewright.accel.state import Access, Rewritten, State, reads
from tilewright.accel.timing import TABLE_ENTRIES, vector_steps
from tilewright.accel.units.base import Port, Work
from tilewright.accel.units.epilogue import (
    SUMS,
    combined,
    looked_up,
    other_access,
    rescales_per_result,
)
from tilewright.accel.units.pipeline import PipelineUnit, output_access, write_output


class ElementwiseUnit(PipelineUnit):
    name = "elementwise"
    instructions = (Elementwise,)
    ports = (Port.INPUTS, Port.OTHERS, Port.RESULTS)

    def accesses(self, op: Elementwise, config: Config) -> list[Access]:
        first = Rewritten(*_input_access(op, op.input_repeats))
        return [first, other_access(op, op.other_repeats), output_access(op)]

    def execute(self, op: Elementwise, state: State) -> None:
        values = state.array(_input_access(op, op.input_repeats))
        write_output(op, state, combined(op, state, values))

    def own_steps(self, op: Elementwise, config: Config) -> int:
        positions = op.height * op.width
        if op.op in SUMS or op.other_y_stride or op.other_x_stride:
            return int(vector_steps(config, positions, op.channels, inputs=2))
        return int(timing.held_product_steps(config, positions, op.channels))

    def work(self, op: Elementwise, config: Config) -> Work:
        steps, results = self.steps(op, config), op.height * op.width * op.channels
        blocks = vector_steps(config, op.height * op.width, op.channels, inputs=1)
        first, second = (blocks if n else results for n in (op.input_repeats, op.other_repeats))
        return Work(
            steps,
            read_bytes={Memory.ACTIVATION: first + second * (steps - blocks) // blocks},
            write_bytes={Memory.ACTIVATION: results},
            rescales=results * rescales_per_result(op),
        )


class LookupUnit(PipelineUnit):
    name = "lookup"
    instructions = (Lookup,)

    def accesses(self, op: Lookup, config: Config) -> list[Access]:
        return [_input_access(op), reads(op.table, TABLE_ENTRIES), output_access(op)]

    def execute(self, op: Lookup, state: State) -> None:
        write_output(op, state, looked_up(op, state, state.array(_input_access(op))))

    def own_steps(self, op: Lookup, config: Config) -> int:
        return int(vector_steps(config, op.height * op.width, op.channels, inputs=1))

    def work(self, op: Lookup, config: Config) -> Work:
        return super().work(op, config)._replace(steps=self.steps(op, config))


def _input_access(op: Elementwise | Lookup, repeats: int = 0) -> Access:
    run_bytes = 1 if repeats else op.channels
    return reads(op.input, run_bytes, (op.height, op.y_stride), (op.width, op.x_stride))
