"""Joining a stage to the one before it, where one intrinsic computes both."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.partition.inlining import inlined
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.schedule.arguments import with_unique_names
from tilewright.compiler.schedule.tree import has_own_axes


class _Joined(NamedTuple):
    producer: int
    """The position of the region that it takes the last stage of."""
    stage: Stage
    added_cycles: float


def with_stages_joined(
    regions: Sequence[Region], outputs: Collection[Value], templates: Templates
) -> list[Region]:
    """A region of one stage can join the last stage of a region whose result only it reads."""
    read_counts = Counter([*outputs, *(value for region in regions for value in _inputs(region))])
    found: list[Region | None] = []
    made_by: dict[Value, int] = {}
    for region in regions:
        place = len(found)
        found.append(region)
        sources = (v for v in _inputs(region) if v in made_by and read_counts[v] == 1)
        if ways := list(_ways_to_join(region, [made_by[v] for v in sources], found, templates)):
            best = min(ways, key=lambda way: (way.added_cycles, -way.producer))
            producer, found[best.producer], found[place] = found[best.producer], None, None
            assert producer is not None
            # It runs where the earlier one did, unless its other input is not ready by then.
            if all(made_by.get(value, -1) <= best.producer for value in _inputs(region)):
                place = best.producer
            found[place] = _with_last_stage(producer, best.stage, region)
        made_by |= dict.fromkeys(region.arguments[len(region.kernel.inputs) :], place)
    return [region for region in found if region]


def _ways_to_join(
    region: Region, places: Sequence[int], earlier: Sequence[Region | None], templates: Templates
) -> Iterator[_Joined]:
    for place in places if len(region.stages) == 1 else ():
        producer = earlier[place]
        last = producer.stages[-1] if producer and producer.stages else None
        if last and (stage := _joined(last, region.stages[0], templates)):
            yield _Joined(place, stage, stage.template.cycles - last.template.cycles)


def _inputs(region: Region) -> tuple[Value, ...]:
    return region.arguments[: len(region.kernel.inputs)]


def _with_last_stage(producer: Region, stage: Stage, consumer: Region) -> Region:
    name, ops = _name_and_ops(producer, consumer)
    return replace(producer, name=name, ops=ops, stages=(*producer.stages[:-1], stage))


def _name_and_ops(first: Region | Stage, second: Region | Stage) -> tuple[str, tuple[str, ...]]:
    """The parts of a run in slices all have those of the whole run already."""
    if first.name == second.name:
        return first.name, first.ops
    return f"{first.name} + {second.name}", first.ops + second.ops


def _joined(producer: Stage, consumer: Stage, templates: Templates) -> Stage | None:
    """One stage for both, if an intrinsic computes that sooner."""
    if consumer.inputs.count(producer.output) != 1 or consumer.packs_activations:
        return None
    for stage in (producer, consumer):
        if stage.is_in_part(-1) or not has_own_axes(stage.kernel):
            return None
    passed = consumer.inputs.index(producer.output)
    kernel = (
        None if consumer.is_in_part(passed) else inlined(producer.kernel, consumer.kernel, passed)
    )
    if kernel is None:
        return None
    kernel = with_unique_names(kernel)
    template = templates.fixed(kernel)
    if template.cycles >= producer.template.cycles + consumer.template.cycles:
        return None
    others = [number for number in range(len(consumer.arguments)) if number != passed]
    return Stage(
        *_name_and_ops(producer, consumer),
        macs=producer.macs + consumer.macs,
        kernel=kernel,
        arguments=(*producer.inputs, *(consumer.arguments[number] for number in others)),
        template=template,
        offsets=(*producer.offsets[:-1], *(consumer.offsets[number] for number in others)),
        is_slice=producer.is_slice,
    )
