"""The unit that rearranges bytes on chip."""

from tilewright.accel.config import Config
from tilewright.accel.isa import MAX_BYTE_STEP, IllegalInstruction, Move, Transpose
from tilewright.accel.state import Access, State, reads, writes
from tilewright.accel.timing import MOVE_LATENCY, move_steps, transpose_steps
from tilewright.accel.units.base import Unit, Work
from tilewright.accel.units.pipeline import output_access


class MoveUnit(Unit):
    name = "move"
    instructions = (Move, Transpose)

    def accesses(self, op: Move | Transpose, config: Config) -> list[Access]:
        if isinstance(op, Transpose):
            lines = (op.height, op.y_stride), (op.channels, op.x_stride)
            return [reads(op.input, op.width, *lines), output_access(op)]
        steps = op.input_step, op.output_step
        if max(steps) > MAX_BYTE_STEP or 1 not in steps:
            raise IllegalInstruction(
                f"of input_step and output_step, one must be 1 and both at most {MAX_BYTE_STEP}"
            )
        source = (op.height, op.y_stride), (op.width, op.x_stride), (op.channels, op.input_step)
        rows, columns = (op.height, op.output_y_stride), (op.width, op.output_x_stride)
        target = rows, columns, (op.channels, op.output_step)
        return [reads(op.input, 1, *source), writes(op.output, 1, *target)]

    def execute(self, op: Move | Transpose, state: State) -> None:
        source, target = map(state.array, self.accesses(op, state.config))
        target[...] = source.swapaxes(1, 2) if isinstance(op, Transpose) else source

    def steps(self, op: Move | Transpose, config: Config) -> int:
        if isinstance(op, Transpose):
            return int(transpose_steps(config, op.height, op.width, op.channels))
        byte_step = max(op.input_step, op.output_step)
        return int(move_steps(config, op.height * op.width, op.channels, byte_step))

    def cycles(self, op: Move | Transpose, config: Config) -> int:
        return self.steps(op, config) + MOVE_LATENCY

    @property
    def category(self) -> str:
        return "vector"

    def work(self, op: Move | Transpose, config: Config) -> Work:
        return super().work(op, config)._replace(steps=self.steps(op, config))
