"""About how long the accelerator takes over some work, before there is a plan.

Short bursts and short instructions can take many times as long as the arithmetic, so a price is
the estimate of the work's best tiling.
"""

import itertools
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence

from tilewright.accel.dram_timing import latency_cycles
from tilewright.accel.memories import Memory, capacity_bytes
from tilewright.compiler.accelerator.plan.groups import Chain, Stage, least_cycles
from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.partition.copies import box_stage, with_fewest_copies
from tilewright.compiler.partition.regions import Region

_RESIDENT_SHARE = 1 / 3
"""Of the activation scratchpad. A tensor that is no larger is likely to stay on chip."""


_EXPOSED_TRIPS = 2
"""To DRAM, by the first load and the last store of a stage. They tell where stages are short."""

_WORST_CYCLES_PER_BYTE = 10
"""Beyond its arithmetic, work seldom takes longer than two bursts for each byte of its result."""


def price(stages: Iterable[Stage], templates: Templates, in_dram: Container[Value] = ()) -> float:
    """In cycles, one after another. The values `in_dram` are there however small they are."""
    search, cycles = templates.search, 0.0
    for stage in stages:
        options, resident = stage.template.options, _likely_resident([stage], templates, in_dram)
        (tiles,) = search.tiles(options, stage.names_of(resident)) or search.tiles(options)
        cycles += tiles.estimate.cycles + _EXPOSED_TRIPS * latency_cycles(search.config)
    return cycles


def price_in_bands(chain: Chain, templates: Templates) -> float:
    """Infinite if the stages cannot run that way."""
    banks = templates.accelerator.config.sram.activation_banks
    return least_cycles(chain, templates.search, _likely_resident(chain, templates, ()), banks)


def costs_more_than(cycles: float, stages: Iterable[Stage], templates: Templates) -> bool:
    """It prices no more of the stages than it takes to tell."""
    totals = itertools.accumulate(price([stage], templates) for stage in stages)
    return any(total > cycles for total in totals)


def stages_of(regions: Iterable[Region], templates: Templates) -> Iterator[Stage]:
    """As if no copy could be done without."""
    for region in regions:
        yield from region.stages
        for copy in region.copies:
            yield box_stage(copy, region.name, region.ops, templates)


def _likely_resident(
    stages: Sequence[Stage], templates: Templates, in_dram: Container[Value]
) -> list[Value]:
    most_bytes = _RESIDENT_SHARE * capacity_bytes(Memory.ACTIVATION, templates.accelerator.config)
    values = (value for stage in stages for value in stage.arguments if value.data is None)
    return [value for value in values if value.size_bytes <= most_bytes and value not in in_dram]


class WholeRun:
    """The prices of a model's nodes, with all on the accelerator that can be there."""

    def __init__(
        self, graph: Graph, regions: Mapping[Node, Sequence[Region]], templates: Templates
    ) -> None:
        self._regions, self._templates = regions, templates
        self._stored_as: dict[Value, Value] = {}
        for view in (node for node in graph.nodes if node.op.kind is OpKind.VIEW):
            self._stored_as[view.output] = self._stored(view.inputs[0])
        self._ports = {self._stored(port.value) for port in (*graph.inputs, *graph.outputs)}

    def most_cycles_of(self, nodes: Collection[Node]) -> float:
        """A generous bound that takes no search."""
        regions = [region for node in nodes for region in self._regions[node]]
        arithmetic = sum(stage.template.cycles for region in regions for stage in region.stages)
        transfers = 2 * sum(len(region.stages or region.copies) for region in regions)
        size_bytes = sum(region.arguments[-1].size_bytes for region in regions)
        waiting = transfers * latency_cycles(self._templates.accelerator.config)
        return arithmetic + waiting + _WORST_CYCLES_PER_BYTE * size_bytes

    def cycles_of(self, nodes: Collection[Node]) -> float:
        """Only the copies that their neighbours cannot do without count."""
        own = self._values_of(nodes)
        near = [node for node in self._regions if not own.isdisjoint(self._values_of([node]))]
        regions = [r.reading(self._stored_as) for node in near for r in self._regions[node]]
        fixed = self._ports | (self._values_of(near) - own)
        results = {region.arguments[-1] for node in nodes for region in self._regions[node]}
        left = with_fewest_copies(regions, fixed, self._templates)
        stages = (s for region in left if region.arguments[-1] in results for s in region.stages)
        return price(stages, self._templates, self._ports)

    def cycles_without(self, nodes: Collection[Node]) -> float:
        """Of all the other nodes, apart from their copies."""
        others = (r for node, own in self._regions.items() if node not in nodes for r in own)
        stages = (stage for region in others for stage in region.reading(self._stored_as).stages)
        return price(stages, self._templates, self._ports)

    def _stored(self, value: Value) -> Value:
        return self._stored_as.get(value, value)

    def _values_of(self, nodes: Iterable[Node]) -> set[Value]:
        values = (value for node in nodes for value in (*node.inputs, node.output))
        return {self._stored(value) for value in values if value.data is None}
