"""Splitting one node, or one kernel, into what the accelerator could run and what it could not."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.compiler.accelerator.codegen.calls import accelerator_calls
from tilewright.compiler.accelerator.forms import MatchedBlock, match_blocks
from tilewright.compiler.accelerator.intrinsics import Accelerator
from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.graph.fused import Fused, members_of
from tilewright.compiler.graph.ir import Node
from tilewright.compiler.graph.operator import Operator, OpKind
from tilewright.compiler.loops import te
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.parts import nests_of, part_of
from tilewright.compiler.loops.stmt import blocks
from tilewright.compiler.partition.copies import box_stage
from tilewright.compiler.partition.cutting import (
    MOST_BOXES,
    is_a_move,
    is_worth_cutting,
    needs_too_many_boxes,
    only_moves,
)
from tilewright.compiler.partition.pieces import Pieces
from tilewright.compiler.partition.placement import SOONER_ON_HOST, is_light
from tilewright.compiler.partition.prices import costs_more_than, price, stages_of
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.partition.rewrites import fastest_stages
from tilewright.compiler.partition.scheduled import scheduled_regions
from tilewright.compiler.partition.slices import Run, in_slices
from tilewright.compiler.passes.update_in_place import UpdateInPlace
from tilewright.compiler.schedule.arguments import with_unique_names
from tilewright.compiler.schedule.tree import ScheduleError, is_scheduled
from tilewright.compiler.tensorize.values import computes_the_same

NO_INTRINSIC = "no intrinsic computes"
"""How the reason begins when none came close."""


class Splitter:
    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator, self.templates = accelerator, Templates(accelerator)
        self._regions: dict[Node, list[Region]] = {}

    def could_run(self, node: Node) -> bool:
        return node.op.kind is not OpKind.VIEW and not is_all_on_host(self.of_node(node))

    def of_node(self, node: Node) -> list[Region]:
        """Fusion asks before lowering does, so the answer is kept."""
        if node not in self._regions:
            if sliced := self.of_run((node,)):
                return self._regions.setdefault(node, sliced)
            whole = on_host(node)
            if isinstance(node.op, UpdateInPlace):
                in_place = replace(whole, device="accel", updates_axis=node.op.axis)
                return self._regions.setdefault(node, [in_place])
            regions = self._in_best_form(node, whole)
            if whole.macs and type(node.op).macs is not Operator.macs:
                regions = _with_macs(regions, whole.macs)
            if isinstance(node.op, Fused) and self._was_left_by_choice(node, regions):
                regions = [replace(whole, reason=SOONER_ON_HOST)]  # That is why it was fused.
            self._regions[node] = regions
        return self._regions[node]

    def of_run(self, run: Run) -> list[Region]:
        """None unless its nodes run in slices."""
        if not self.accelerator.families:
            return []
        return in_slices(run, self.of_node, self.accelerator.config)

    def _was_left_by_choice(self, fused: Node, regions: Sequence[Region]) -> bool:
        """Once fused, its members no longer have their forms for the accelerator."""
        if all(map(is_light, regions)):
            return True
        if not is_all_on_host(regions) or "float" in fused.output.dtype:
            return False
        return all(self.could_run(m) for m in members_of(fused) if m.op.kind is not OpKind.VIEW)

    def _in_best_form(self, node: Node, whole: Region) -> list[Region]:
        """The operator's form for the accelerator, if all of it runs there, or else its own."""
        other = self._in_other_steps(node, whole)
        if other and all(region.device == "accel" for region in other):
            is_cheaper = is_a_move(whole.kernel) and self._copies_are_cheaper(whole, other)
            return self.split(whole) if is_cheaper else _with_macs(other, whole.macs)
        regions = self.split(whole)
        # Its own form was never meant to fit, so only the other's reason says what to change.
        wanting = next((region for region in other if region.key_to_raise), None)
        if wanting and is_all_on_host(regions):
            return [replace(whole, reason=wanting.reason, key_to_raise=wanting.key_to_raise)]
        return regions

    def _in_other_steps(self, node: Node, whole: Region) -> list[Region]:
        """The regions of the operator's form for the accelerator, if it has one."""
        if not node.op.has_other_form or not self.accelerator.intrinsics:
            return []
        inputs = node.tensors()
        if self._is_for_an_absent_unit(whole.kernel):
            return []
        if (result := node.op.for_accelerator(*inputs)) is None:
            return []
        return self.split(replace(whole, kernel=te.kernel(inputs, result, whole.kernel.name)))

    def _copies_are_cheaper(self, whole: Region, regions: Sequence[Region]) -> bool:
        """Than the regions of another form. If they are, but are too many, so is the host."""
        if not self.accelerator.moves_on_chip:
            return False
        templates = self.templates
        cycles = price(stages_of(regions, templates), templates)
        boxes = Pieces(whole).boxes_of(whole.kernel, most=math.inf)
        copies = stages_of([replace(whole, copies=tuple(boxes))], templates)
        return bool(boxes) and not costs_more_than(cycles, copies, templates)

    def split(self, whole: Region) -> list[Region]:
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
        if is_a_move(kernel) and (moves := self._cut(kernel, Pieces(whole))):
            return [moves]
        matched = match_blocks(kernel, self.templates)
        regions = self._regions_of(whole, matched)
        # Light work is not worth a launch of its own in the middle of the host's.
        is_in_part = not regions or any(region.device == "host" for region in regions)
        if is_in_part and all(region.device == "host" or is_light(region) for region in regions):
            return [_with_reason(whole, whole.ops, matched)]
        return regions

    def _regions_of(self, whole: Region, matched: Sequence[MatchedBlock]) -> list[Region]:
        pieces, regions = Pieces(whole), list[Region]()
        in_boxes = {
            block.kernel: region
            for block in matched
            if (not block.template.options or only_moves(blocks(block.kernel.body)[0].value))
            and (region := self._cut(block.kernel, pieces))
        }

        def place_of(block: MatchedBlock) -> Region | bool:
            return in_boxes.get(block.kernel) or bool(block.template.options)

        offloaded = sum(bool(place_of(block)) for block in matched)
        for place, run in itertools.groupby(matched if offloaded else (), place_of):
            members = list(run)
            if isinstance(place, Region):
                regions.append(place)
            elif len(matched) == 1:
                stages = fastest_stages(members[0], pieces, self.templates)
                regions.append(replace(whole, device="accel", stages=stages))
            else:
                part = part_of(whole.kernel, [block.kernel.body[0] for block in members])
                if place:
                    regions.append(_in_stages(part, members, pieces, offloaded > 1))
                else:
                    regions.append(_with_reason(pieces.on_host(part), (), members))
        return regions

    def _cut(self, kernel: Kernel, pieces: Pieces) -> Region | None:
        """A kernel of one block in boxes, if the accelerator can run them all."""
        (block,), whole = blocks(kernel.body), pieces.whole
        if not self.accelerator.moves_on_chip or not is_worth_cutting(block):
            return None
        boxes, region = pieces.boxes_of(kernel), pieces.on_accelerator(kernel)
        if not any(box.element for box in boxes):
            return replace(region, copies=tuple(boxes)) if boxes else None
        stages = tuple(box_stage(box, whole.name, whole.ops, self.templates) for box in boxes)
        return replace(region, stages=stages) if all(s.template.options for s in stages) else None

    def _reason_not_to_try(self, kernel: Kernel) -> str:
        if kernel.external:
            return "it calls an external function"
        if not self.accelerator.intrinsics:
            return "compiled for the host alone"
        if is_scheduled(kernel):
            return "it has a schedule of its own"
        return "its unit is left out" if self._is_for_an_absent_unit(kernel) else ""

    def _is_for_an_absent_unit(self, kernel: Kernel) -> bool:
        """A programmable unit could often stand in for it, but more slowly than the host. That
        is known only of built-in units; without a plug-in, all is as if it had never been added."""
        plug_ins = {unit.key for unit in self.accelerator.config.plug_ins}
        left_out = self.accelerator.left_out
        lost = (each for key in left_out if key not in plug_ins for each in left_out[key])
        fixed = [each for each in lost if isinstance(each, Intrinsic)]
        if not fixed or len(found := blocks(kernel.body)) != 1 or only_moves(found[0].value):
            return False
        is_theirs = any(computes_the_same(found[0], each) for each in fixed)
        return is_theirs and not self.templates.fixed(with_unique_names(kernel)).options


def on_host(node: Node) -> Region:
    kernel, arguments = node.kernel(), (*node.inputs, node.output)
    macs = kernel.macs if type(node.op).macs is Operator.macs else node.macs
    return Region(node.name, node.op.labels, "host", macs, kernel, arguments)


def _with_macs(regions: list[Region], useful: int) -> list[Region]:
    """A form may multiply more than its operator does, as two passes over int16 do. Reports count
    the model's own MACs, so the stages share those in proportion."""
    done = sum(stage.macs for region in regions for stage in region.stages)
    if done <= useful:
        return regions
    shared = []
    for region in regions:
        stages = tuple(replace(stage, macs=stage.macs * useful // done) for stage in region.stages)
        shared.append(replace(region, stages=stages, macs=sum(stage.macs for stage in stages)))
    return shared


def is_all_on_host(regions: Sequence[Region]) -> bool:
    return all(region.device == "host" for region in regions)


def _in_stages(
    part: Kernel, members: Sequence[MatchedBlock], pieces: Pieces, names_blocks: bool
) -> Region:
    stages, whole = [], pieces.whole
    for kernel, template, macs in members:
        name = pieces.name_of(kernel) if names_blocks else whole.name
        arguments = pieces.values_of((*kernel.inputs, *kernel.outputs))
        named = with_unique_names(kernel)
        stages.append(Stage.of_whole_values(name, whole.ops, macs, named, arguments, template))
    macs = sum(stage.macs for stage in stages)
    return replace(pieces.on_accelerator(part), stages=tuple(stages), macs=macs)


def _with_reason(region: Region, ops: Sequence[str], matched: Sequence[MatchedBlock]) -> Region:
    """With why its kernel, which may be a part of a node's, is left to the host."""
    kernel = region.kernel
    if floats := [b.dtype for b in (*kernel.inputs, *kernel.outputs) if "float" in b.dtype]:
        return replace(region, reason=f"it works on {floats[0]} and the accelerator on integers")
    if is_a_move(kernel) and needs_too_many_boxes(nests_of(kernel)[0]):
        reason = f"it would take more than {MOST_BOXES} separate copies, which is the limit"
        return replace(region, reason=reason)
    if near_miss := next((block.template for block in matched if block.template.reason), None):
        return replace(region, reason=near_miss.reason, key_to_raise=near_miss.key_to_raise)
    what = " + ".join(ops) or ", ".join(block.name for block in blocks(kernel.body))
    return replace(region, reason=f"{NO_INTRINSIC} {what}")
