"""Copying an operand into rows once, where many blocks of results read the same elements of it.

A row is read beside the bytes of the other operand, so it costs no step. `x * gain[c]`, for int8
values and int32 gains, takes five steps a block as it stands and one with the gains in rows.
"""

from collections.abc import Collection

from tilewright.accel.isa import AluOp
from tilewright.tensorize_intrins.accelerator.alu.cycles import (
    Strides,
    routine_cost,
    steps_per_block,
)
from tilewright.tensorize_intrins.accelerator.alu.routine import Routine, addressable_rows
from tilewright.tensorize_intrins.accelerator.alu.steps import Earlier, Input, Source, Step


def worth_hoisting(routine: Routine, strides: Strides) -> frozenset[Input]:
    """Each input in turn is taken if that makes the whole block faster."""
    reused = dict.fromkeys(
        source for position in range(len(routine.steps)) for source in _reused(routine, position)
    )
    chosen: frozenset[Input] = frozenset()
    if not reused:
        return chosen
    least_cycles = routine_cost(routine, routine.axes.extents, strides).cycles
    for source in reused:
        trial = hoisted(routine, chosen | {source})
        cycles = routine_cost(trial, routine.axes.extents, strides).cycles
        if cycles < least_cycles and _keeps_its_copies(trial):
            chosen, least_cycles = chosen | {source}, cycles
    return chosen


def hoisted(routine: Routine, inputs: Collection[Input]) -> Routine:
    """Each is copied just before the first step that is quicker for reading the copy."""
    if not inputs:
        return routine
    steps: list[Step] = []
    moved: dict[Source | int | None, Source] = {}
    copies: dict[Source | int | None, Source] = {}
    for position, step in enumerate(routine.steps):
        in_rows: dict[Source | int | None, Source] = {}
        for source in _reused(routine, position):
            if source in inputs and not in_rows:
                if source not in copies:
                    copies[source] = Earlier(len(steps))
                    steps.append(Step(source))
                in_rows = {source: copies[source]}
        new = moved | in_rows
        moved[Earlier(position)] = Earlier(len(steps))
        steps.append(step._replace(a=new.get(step.a, step.a), b=new.get(step.b, step.b)))
    return Routine(tuple(steps), routine.axes, routine.config)


def _reused(routine: Routine, position: int) -> list[Input]:
    """The inputs that a step reads again and again, and that it would read sooner from rows."""
    step, axes = routine.steps[position], routine.step_axes[position]
    if step.op == AluOp.GATHER or len(step.sources) < 2:
        return []
    repeated = (s for s in step.sources if isinstance(s, Input) and routine.axes_of(s) < axes)
    as_it_is = steps_per_block(routine, step)
    return [source for source in repeated if steps_per_block(routine, step, source) < as_it_is]


def _keeps_its_copies(routine: Routine) -> bool:
    """Chunks that had to be cut along the lanes would copy their part of an operand each time."""
    axes = routine.axes
    one_line = {axis: extent if axis == axes.lanes else 1 for axis, extent in axes.extents.items()}
    return bool(
        routine.rows(one_line, routine.fold is not None) <= addressable_rows(routine.config)
    )
