"""The one place that decides where work runs, for the nodes of a graph and for a kernel alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.compiler.accelerator.intrinsics import Accelerator
from tilewright.compiler.graph.ir import Graph, Node, Port, Value
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.host.work import operator_shares
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.partition.absent_units import AbsentUnits
from tilewright.compiler.partition.copies import with_fewest_copies
from tilewright.compiler.partition.joining import with_stages_joined
from tilewright.compiler.partition.placement import (
    SOONER_ON_HOST,
    better_on_host,
    in_fewest_launches,
)
from tilewright.compiler.partition.regions import Partition, Region
from tilewright.compiler.partition.slices import runs_with_products
from tilewright.compiler.partition.splitting import Splitter, is_all_on_host, on_host


class Partitioner:
    def __init__(self, accelerator: Accelerator) -> None:
        self._splitter = Splitter(accelerator)
        self._absent, self.templates = AbsentUnits(self._splitter), self._splitter.templates

    def partition(self, graph: Graph) -> Partition:
        """A view is no region: those that read it read the value whose bytes it shares."""
        left_to_host = better_on_host(graph, self._splitter.of_node, self.templates)
        stored_as: dict[Value, Value] = {}
        regions: list[Region] = []
        sliced = self._sliced_together(graph, left_to_host)
        for node in graph.nodes:
            if node in sliced:
                regions += (region.reading(stored_as) for region in sliced[node])
                continue
            if node.op.kind is OpKind.VIEW:
                stored_as[node.output] = stored_as.get(node.inputs[0], node.inputs[0])
                continue
            if node in left_to_host:
                found = [replace(on_host(node), reason=SOONER_ON_HOST)]
            else:
                found = self._splitter.of_node(node)
            if is_all_on_host(found):
                whole = self._absent.explained(found[0], node)
                found = [replace(whole, origins=operator_shares(node, graph.origins))]
            else:
                found = list(map(self._absent.explained, found))
            regions += (region.reading(stored_as) for region in found)
        outputs = tuple((port, stored_as.get(port.value, port.value)) for port in graph.outputs)
        return self._finished(in_fewest_launches(regions), graph.inputs, outputs)

    def _sliced_together(self, graph: Graph, left_to_host: set[Node]) -> dict[Node, list[Region]]:
        """The last node of each run has all of its regions."""
        found: dict[Node, list[Region]] = {}
        for run in runs_with_products(graph, self.templates.accelerator.config):
            if left_to_host.isdisjoint(run) and (regions := self._splitter.of_run(run)):
                found |= {node: regions if node is run[-1] else [] for node in run}
        return found

    def partition_kernel(self, kernel: Kernel) -> Partition:
        """Its ports are named by their positions."""
        inputs, outputs = (
            tuple(Port(str(n), Value(b.name, b.shape, b.dtype, b.data)) for n, b in enumerate(side))
            for side in (kernel.inputs, kernel.outputs)
        )
        arguments = tuple(port.value for port in (*inputs, *outputs))
        whole = Region(kernel.name, (kernel.name,), "host", kernel.macs, kernel, arguments)
        regions = list(map(self._absent.explained, self._splitter.split(whole)))
        return self._finished(regions, inputs, tuple((port, port.value) for port in outputs))

    def accelerator_nodes(self, graph: Graph) -> set[Node]:
        """Those that run on the accelerator, in whole or in part."""
        left_to_host = better_on_host(graph, self._splitter.of_node, self.templates)
        return {n for n in graph.nodes if n not in left_to_host and self._splitter.could_run(n)}

    def _finished(
        self,
        regions: Sequence[Region],
        inputs: tuple[Port, ...],
        outputs: tuple[tuple[Port, Value], ...],
    ) -> Partition:
        kept = [value for _, value in outputs]
        regions = with_stages_joined(regions, kept, self.templates)
        regions = with_fewest_copies(regions, kept, self.templates)
        return Partition(tuple(regions), inputs, outputs)
