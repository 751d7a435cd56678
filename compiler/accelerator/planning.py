"""Planning a run of accelerator nodes: which run together, and which tensors stay on chip."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilewright.accel.memories import Memory, capacity_bytes
from tilewright.compiler.accelerator.bands import Bands
from tilewright.compiler.accelerator.codegen.allocation import aligned, free_banks
from tilewright.compiler.accelerator.groups import Group
from tilewright.compiler.accelerator.offload import offload_node
from tilewright.compiler.accelerator.tiling import Choice
from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.loops.stmt import blocks
from tilewright.compiler.target import Target

_LONGEST_CHAIN = 6


class Planned(NamedTuple):
    group: Group
    plan: Choice | Bands
    resident: Mapping[Value, int]
    """The activation address of each value that is on chip while the group runs."""
    banks: range
    """The activation banks that are left for its tiles."""


Chooser = Callable[[Planned], Choice | Bands]
"""Has the last word on a group's plan. It must fit the same room."""


class Planner:
    """`readers` lists the nodes that read each stored value, through views too, and holds None
    for a value that is an output of the graph."""

    def __init__(
        self,
        target: Target,
        stored_as: Mapping[Value, Value],
        readers: Mapping[Value, Sequence[Node | None]],
    ) -> None:
        self._target, self._config = target, target.config
        self._stored_as, self._readers = stored_as, readers
        self._capacity = capacity_bytes(Memory.ACTIVATION, target.config)

    def plan(self, nodes: Sequence[Node]) -> Iterator[Planned]:
        groups = self._group(nodes)
        homes = self._choose_residents(groups)
        config, slack = self._config, 0.0
        most_slack = capacity_bytes(Memory.WEIGHT, config) / 2 / config.dram.bytes_per_cycle
        for group, live in zip(groups, homes, strict=True):
            banks = free_banks(live.values(), config)
            plan = group.plan(live, len(banks), slack)
            assert plan is not None
            slack = min(
                max(slack + plan.estimate.cycles - plan.estimate.bus_cycles * 17 / 16, 0),
                most_slack,
            )
            yield Planned(group, plan, {value: span.start for value, span in live.items()}, banks)

    def _cycles(self, group: Group, resident: Collection[Value], banks: int) -> float:
        plan = group.plan(resident, banks, math.inf)
        return plan.estimate.cycles if plan else math.inf

    def _group(self, nodes: Sequence[Node]) -> list[Group]:
        """The cheapest split into chains, supposing that small tensors will stay on chip anyway."""
        small = {node.output for node in nodes if 3 * node.output.size_bytes <= self._capacity}
        linked = [self._can_chain(a, b, small) for a, b in itertools.pairwise(nodes)]
        totals, last_groups = [0.0], []
        for stop in range(1, len(nodes) + 1):
            start = stop - 1
            options = [Group((nodes[start],), self._target, self._stored_as)]
            while start and linked[start - 1] and stop - start < _LONGEST_CHAIN:
                start -= 1
                options.append(Group(tuple(nodes[start:stop]), self._target, self._stored_as))
            if len(options) == 1 and not any(linked[stop - 1 : stop]):
                costs = [totals[-1]]
            else:
                costs = [totals[stop - len(g.nodes)] + self._guess(g, small) for g in options]
            totals.append(min(costs))
            last_groups.append(options[costs.index(min(costs))])
        groups, stop = [], len(nodes)
        while stop:
            groups.append(last_groups[stop - 1])
            stop -= len(groups[-1].nodes)
        return groups[::-1]

    def _guess(self, group: Group, small: Collection[Value]) -> float:
        """The cheapest of a few cases of which ends are on chip; each end takes up banks."""
        inputs, banks = [v for v in group.inputs if v in small], self._config.sram.activation_banks
        output = [group.output] if group.output in small else []
        cases = {(), tuple(inputs), (*inputs, *output)}
        return min(
            self._cycles(
                group, held, banks + -sum(v.size_bytes for v in held) * banks // self._capacity
            )
            for held in cases
        )

    def _can_chain(self, producer: Node, consumer: Node, small: Collection[Value]) -> bool:
        kernels = [offload_node(node, self._target).kernel for node in (producer, consumer)]
        value = producer.output
        return (
            list(self._readers[value]) == [consumer]
            and consumer.inputs.count(value) == 1
            and all(self._stored_as.get(other) is not value for other in consumer.inputs)
            and len(value.shape) == len(consumer.output.shape) == 4
            and any(v not in small for v in (value, consumer.output))
            and all(node.op.has_expression for node in (producer, consumer))
            and all(len(blocks(kernel.body)) == 1 for kernel in kernels)
            and not offload_node(producer, self._target).packs_activations
        )

    def _choose_residents(self, groups: Sequence[Group]) -> list[dict[Value, range]]:
        """For each group, the values that are on chip while it runs, and where. In program order,
        a value stays if there is room and its readers are no slower for the banks that it takes."""
        place_of = {node: place for place, group in enumerate(groups) for node in group.nodes}
        homes: list[dict[Value, range]] = [{} for _ in groups]
        for first, group in enumerate(groups):
            value, readers = group.output, self._readers[group.output]
            places = [place_of[node] for node in readers if node and node in place_of]
            if not places or len(places) < len(readers):
                continue
            life = range(first, max(places) + 1)
            span = self._find_span(aligned(value.size_bytes), [homes[place] for place in life])
            if span and self._pays(value, span, [(groups[place], homes[place]) for place in life]):
                for place in life:
                    homes[place][value] = span
        return homes

    def _find_span(self, size: int, homes: Sequence[Mapping[Value, range]]) -> range | None:
        """The end of a gap that leaves the most whole banks free over a value's life. Whatever
        else is on chip later in that life is there at its start too."""
        taken = sorted(homes[0].values(), key=lambda span: span.start)
        gaps = zip(
            [0, *(s.stop for s in taken)], [*(s.start for s in taken), self._capacity], strict=True
        )
        spans = [
            range(start, start + size)
            for low, high in gaps
            if high - low >= size
            for start in (low, high - size)
        ]

        def room_left(span: range) -> list[int]:
            ends = (homes[-1], homes[0])
            return [len(free_banks([*live.values(), span], self._config)) for live in ends]

        return max(spans, key=lambda span: (min(room_left(span)), room_left(span)), default=None)

    def _pays(
        self, value: Value, span: range, life: Sequence[tuple[Group, Mapping[Value, range]]]
    ) -> bool:
        gain = 0.0
        for group, live in life:
            before = len(free_banks(live.values(), self._config))
            after = len(free_banks([*live.values(), span], self._config))
            held = {*live, value}
            cycles = self._cycles(group, held, after)
            if cycles == math.inf:
                return False
            if 2 * after < self._config.sram.activation_banks or len(group.nodes) > 1:
                gain += self._cycles(group, live, before) - cycles
        return gain >= 0
