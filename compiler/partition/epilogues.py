"""Joining an elementwise stage to the sum before it, where one intrinsic computes both."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.expr import Buffer, Expr, Gather, Load, reads, rewrite
from tilewright.compiler.loops.index import Index, IndexLike, Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, nest, perfect_nest
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.schedule.arguments import with_unique_names
from tilewright.compiler.schedule.tree import has_own_axes


class _Joined(NamedTuple):
    producer: int
    """The position of the region that it takes the last stage of."""
    stage: Stage
    added_cycles: float


def with_epilogues(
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
        ways = list(_ways_to_join(region, [made_by[v] for v in sources], found, templates))
        if ways:
            best = min(ways, key=lambda way: (way.added_cycles, -way.producer))
            producer, found[best.producer], found[place] = found[best.producer], None, None
            assert producer is not None
            # It runs where the sum did, unless its other input is not ready by then.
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
    name, ops = f"{producer.name} + {consumer.name}", producer.ops + consumer.ops
    return replace(producer, name=name, ops=ops, stages=(*producer.stages[:-1], stage))


def _joined(producer: Stage, consumer: Stage, templates: Templates) -> Stage | None:
    """One stage for both, if an intrinsic computes that sooner."""
    (loops, first), (_, second) = (perfect_nest(s.kernel.body[0]) for s in (producer, consumer))
    assert first is not None and second is not None
    if not first.reduction or second.reduction or producer.packs_activations:
        return None
    if producer.output not in consumer.inputs or producer.is_in_part(-1) or consumer.is_in_part(-1):
        return None
    if not (has_own_axes(producer.kernel) and has_own_axes(consumer.kernel)):
        return None
    passed = consumer.buffers[consumer.inputs.index(producer.output)]
    loads = dict(_loads_in_first(first, second, passed))
    if None in loads.values() or passed.shape != second.buffer.shape:
        return None

    # The producer may see its result in another shape, and the other inputs then follow it.
    reshaped = {old.buffer: new.buffer for old, new in loads.items() if isinstance(new, Load)}
    output = Buffer(second.buffer.name, first.buffer.shape, second.buffer.dtype)
    value = rewrite(second.value, lambda node: (isinstance(node, Load) and loads.get(node)) or node)
    others = [n for n, buffer in enumerate(consumer.kernel.inputs) if buffer is not passed]
    inputs = (consumer.buffers[number] for number in others)
    kernel = Kernel(
        f"{producer.kernel.name}_{consumer.kernel.name}",
        (*producer.kernel.inputs, *(reshaped.get(buffer, buffer) for buffer in inputs)),
        (output,),
        (nest([loop.var for loop in loops], Block(first.name, output, first.indices, value)),),
    )
    kernel = with_unique_names(kernel)
    template = templates.fixed(kernel)
    if template.cycles >= producer.template.cycles + consumer.template.cycles:
        return None
    return Stage(
        name=f"{producer.name} + {consumer.name}",
        ops=producer.ops + consumer.ops,
        macs=producer.macs + consumer.macs,
        kernel=kernel,
        arguments=(*producer.inputs, *(consumer.arguments[n] for n in others), consumer.output),
        template=template,
        offsets=(*producer.offsets[:-1], *(consumer.offsets[n] for n in others), 0),
    )


def _loads_in_first(
    first: Block, second: Block, passed: Buffer
) -> Iterator[tuple[Load, Expr | None]]:
    """What each load of the second block is in the loops of the first, if it can be put so."""
    for load in reads(second.value):
        if isinstance(load, Gather):
            continue
        buffer, is_in_step = load.buffer, load.indices == second.indices
        if buffer is passed:
            yield load, first.value if is_in_step else None
        elif first.buffer.shape == second.buffer.shape:
            pairs = zip(second.indices, first.indices, strict=True)
            loops: dict[Var, IndexLike] = {v: new for old, new in pairs if (v := old.as_var())}
            indices: tuple[Index, ...] = tuple(index.substitute(loops) for index in load.indices)
            yield load, Load(buffer, indices)
        elif is_in_step and buffer.shape == second.buffer.shape and buffer.strides is None:
            data = None if buffer.data is None else buffer.data.reshape(first.buffer.shape)
            yield (
                load,
                Load(
                    Buffer(buffer.name, first.buffer.shape, buffer.dtype, data=data), first.indices
                ),
            )
        else:
            yield load, None
