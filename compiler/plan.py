"""The plan of a whole program: every decision that lowering then carries out, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tilewright.compiler.accelerator.plan.groups import Group, Stage
from tilewright.compiler.accelerator.plan.planner import plan_run
from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.accelerator.tiling.tilings import Tiling
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.partition.regions import Partition, Region


@dataclass(frozen=True, eq=False)
class Plan:
    partition: Partition
    steps: tuple[Group | Region, ...]
    """In the order that they run. A region here needs no planning."""

    @property
    def groups(self) -> list[Group]:
        return [step for step in self.steps if isinstance(step, Group)]

    def with_tilings(self, tilings: Mapping[Group, Tiling]) -> Plan:
        steps = (
            replace(step, tiling=tilings[step])
            if isinstance(step, Group) and step in tilings
            else step
            for step in self.steps
        )
        return replace(self, steps=tuple(steps))

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))


def make_plan(partition: Partition, templates: Templates, *, plan_memory: bool = True) -> Plan:
    """Without `plan_memory`, each stage is planned alone, so no tensor stays on chip."""
    read_counts = Counter(_reads(partition))
    steps: list[Group | Region] = []
    run: list[Stage] = []

    def end_run() -> None:
        steps.extend(plan_run(run, read_counts, templates.search))
        run.clear()

    for region in partition.regions:
        if not region.stages:
            end_run()
            steps.append(region)
        for stage in region.stages:
            visits_host = stage.packs_activations and not templates.accelerator.moves_on_chip
            if visits_host or not plan_memory:
                end_run()
            run.append(stage)
    end_run()
    return Plan(partition, tuple(steps))


def _reads(partition: Partition) -> Iterator[Value]:
    """Each value as often as it is read. The user reads the outputs, and packing reads too."""
    for region in partition.regions:
        if not region.stages:
            yield from region.arguments[: len(region.kernel.inputs)]
        for stage in region.stages:
            yield from (*stage.uses, *stage.packed_inputs)
    yield from (value for _, value in partition.outputs)
