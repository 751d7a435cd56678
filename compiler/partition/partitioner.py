"""The one place that decides where work runs, for the nodes of a graph and for a kernel alone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from tilewright.compiler.accelerator.codegen.calls import accelerator_calls
from tilewright.compiler.accelerator.forms import MatchedBlock, match_blocks
from tilewright.compiler.accelerator.intrinsics import Accelerator
from tilewright.compiler.accelerator.merge_columns import merge_columns
from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.graph.ir import Graph, Node, Port, Value
from tilewright.compiler.graph.operator import Operator, OpKind
from tilewright.compiler.host.work import operator_shares
from tilewright.compiler.loops import te
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.parts import nests_of, part_of
from tilewright.compiler.loops.stmt import blocks
from tilewright.compiler.partition.pieces import Pieces
from tilewright.compiler.partition.regions import Partition, Region
from tilewright.compiler.partition.scheduled import scheduled_regions
from tilewright.compiler.schedule.arguments import with_unique_names
from tilewright.compiler.schedule.tree import ScheduleError, is_scheduled


class Partitioner:
    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator, self.templates = accelerator, Templates(accelerator)
        self._regions: dict[Node, list[Region]] = {}

    def partition(self, graph: Graph) -> Partition:
        """A view is no region: those that read it read the value whose bytes it shares."""
        stored_as: dict[Value, Value] = {}
        regions = []
        for node in graph.nodes:
            if node.op.kind is OpKind.VIEW:
                stored_as[node.output] = stored_as.get(node.inputs[0], node.inputs[0])
                continue
            found = [region.reading(stored_as) for region in self._of_node(node)]
            if not self.uses_accelerator(node):
                found = [replace(found[0], origins=operator_shares(node, graph.origins))]
            regions += found
        outputs = tuple((port, stored_as.get(port.value, port.value)) for port in graph.outputs)
        return Partition(tuple(regions), graph.inputs, outputs)

    def partition_kernel(self, kernel: Kernel) -> Partition:
        """Its ports are named by their positions."""
        inputs, outputs = (
            tuple(Port(str(n), Value(b.name, b.shape, b.dtype, b.data)) for n, b in enumerate(side))
            for side in (kernel.inputs, kernel.outputs)
        )
        arguments = tuple(port.value for port in (*inputs, *outputs))
        whole = Region(kernel.name, (kernel.name,), "host", kernel.macs, kernel, arguments)
        return Partition(tuple(self._split(whole)), inputs, tuple((p, p.value) for p in outputs))

    def uses_accelerator(self, node: Node) -> bool:
        if node.op.kind is OpKind.VIEW:
            return False
        return any(region.device == "accel" for region in self._of_node(node))

    def _of_node(self, node: Node) -> list[Region]:
        """Fusion asks before lowering does, so the answer is kept."""
        if node not in self._regions:
            kernel, arguments = node.kernel(), (*node.inputs, node.output)
            macs = kernel.macs if type(node.op).macs is Operator.macs else node.macs
            whole = Region(node.name, node.op.labels, "host", macs, kernel, arguments)
            self._regions[node] = self._in_other_steps(node, whole) or self._split(whole)
        return self._regions[node]

    def _in_other_steps(self, node: Node, whole: Region) -> list[Region]:
        """The regions of the operator's form for the accelerator, if all of them run there."""
        if (
            type(node.op).for_accelerator is Operator.for_accelerator
            or not self.accelerator.intrinsics
        ):
            return []
        inputs = node.tensors()
        if (result := node.op.for_accelerator(*inputs)) is None:
            return []
        regions = self._split(replace(whole, kernel=te.kernel(inputs, result, whole.kernel.name)))
        return regions if all(region.device == "accel" for region in regions) else []

    def _split(self, whole: Region) -> list[Region]:
        """`whole` has all of a kernel on the host. Returns it with a reason, or its parts."""
        kernel = whole.kernel
        if accelerator_calls(kernel.body):
            if not self.accelerator.compute_intrinsics:
                raise ScheduleError(
                    f"'{kernel.name}' is scheduled for the accelerator, not the host"
                )
            return scheduled_regions(whole)
        if reason := self._reason_not_to_try(kernel):
            return [replace(whole, reason=reason)]
        matched = match_blocks(kernel, self.templates)
        if not any(block.template.options for block in matched):
            return [replace(whole, reason=self._reason(whole.ops, kernel, matched))]
        return self._regions_of(whole, matched)

    def _regions_of(self, whole: Region, matched: Sequence[MatchedBlock]) -> list[Region]:
        pieces, regions = Pieces(whole), []
        if len(matched) == 1:
            stage = self._only_stage(matched[0], pieces)
            return [replace(whole, device="accel", stages=(stage,))]
        offloaded = sum(bool(block.template.options) for block in matched)
        for on_chip, run in itertools.groupby(matched, lambda block: bool(block.template.options)):
            members = list(run)
            part = part_of(whole.kernel, [block.kernel.body[0] for block in members])
            if not on_chip:
                regions.append(pieces.on_host(part, self._reason((), part, members)))
                continue
            stages = []
            for kernel, template, macs in members:
                name = pieces.name_of(kernel) if offloaded > 1 else whole.name
                arguments = pieces.values_of((*kernel.inputs, *kernel.outputs))
                named = with_unique_names(kernel)
                stages.append(Stage(name, whole.ops, macs, named, arguments, template))
            macs = sum(stage.macs for stage in stages)
            regions.append(replace(pieces.on_accelerator(part), stages=tuple(stages), macs=macs))
        return regions

    def _only_stage(self, block: MatchedBlock, pieces: Pieces) -> Stage:
        """No other block reads its result, which is therefore free to take another shape."""
        whole, kernel = pieces.whole, merge_columns(block.kernel, block.template, self.templates)
        arguments = pieces.values_of((*kernel.inputs, *block.kernel.outputs))
        named = with_unique_names(kernel)
        template = block.template if kernel is block.kernel else self.templates.of(named)
        return Stage(whole.name, whole.ops, whole.macs, named, arguments, template)

    def _reason_not_to_try(self, kernel: Kernel) -> str:
        if kernel.external:
            return "it calls an external function"
        if not self.accelerator.intrinsics:
            return "compiled for the host alone"
        return "it has a schedule of its own" if is_scheduled(kernel) else ""

    def _reason(self, ops: Sequence[str], kernel: Kernel, matched: Sequence[MatchedBlock]) -> str:
        """Why a kernel, or a part of one, is left to the host."""
        if keys := self._keys_that_would_help(kernel):
            settings = " and ".join(f"{key}=true" for key in keys)
            return f"this design leaves out a unit that it needs; set {settings}"
        if floats := [b.dtype for b in (*kernel.inputs, *kernel.outputs) if "float" in b.dtype]:
            return f"it works on {floats[0]} and the accelerator on int8"
        near_misses = (block.template.reason for block in matched if block.template.reason)
        what = " + ".join(ops) or ", ".join(block.name for block in blocks(kernel.body))
        return next(near_misses, f"no intrinsic computes {what}")

    def _keys_that_would_help(self, kernel: Kernel) -> list[str]:
        """Work that fell to the host may have been fused there, so each block counts alone too."""
        keys = []
        for key, templates in self._with_units_back.items():
            forms = [kernel, *(part_of(kernel, [nest]) for nest in nests_of(kernel))]
            matched = (block for form in forms for block in match_blocks(form, templates))
            options = (option for block in matched for option in block.template.options)
            if any(option.intrinsic in self.accelerator.left_out[key] for option in options):
                keys.append(key)
        return keys

    @cached_property
    def _with_units_back(self) -> dict[str, Templates]:
        accelerator = self.accelerator
        return {
            key: Templates(Accelerator(accelerator.config, (*accelerator.intrinsics, *missing)))
            for key, missing in accelerator.left_out.items()
        }
