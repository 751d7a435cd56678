"""Other ways to compute a block that already fits an intrinsic, with the same bytes as a result.

Each rewrite offers forms for the blocks that it may help, and their prices decide. They come after
matching, so a block that stays on the host is never given more work.
"""

import math
from collections.abc import Iterator, Sequence

from tilewright.compiler.accelerator.forms import MatchedBlock
from tilewright.compiler.accelerator.plan.groups import Stage
from tilewright.compiler.accelerator.templates import Templates
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.partition.copies import box_stage
from tilewright.compiler.partition.cutting import is_a_move
from tilewright.compiler.partition.pieces import Pieces
from tilewright.compiler.partition.prices import price, price_in_bands
from tilewright.compiler.partition.rewrites.fold_signal import fold_signal
from tilewright.compiler.partition.rewrites.merge_columns import merge_columns
from tilewright.compiler.partition.rewrites.merge_groups import merge_groups
from tilewright.compiler.partition.rewrites.repeat_channels import repeat_channels
from tilewright.compiler.partition.rewrites.separate_pool import separate_pool
from tilewright.compiler.partition.rewrites.sliding import Form, Sliding, View
from tilewright.compiler.partition.rewrites.strips import in_strips
from tilewright.compiler.schedule.arguments import with_unique_names

_REWRITES = (merge_groups, repeat_channels, in_strips, separate_pool, fold_signal)

_LEAST_GAIN = 1.1
"""A price leaves out what a layer gains from its neighbours, which more stages can spoil."""


def fastest_stages(block: MatchedBlock, pieces: Pieces, templates: Templates) -> tuple[Stage, ...]:
    """For a kernel of one block. No other block reads its result, which is therefore free to take
    another shape."""
    whole, kernel = pieces.whole, merge_columns(block.kernel, block.template, templates)
    arguments = pieces.values_of((*kernel.inputs, *block.kernel.outputs))
    named = with_unique_names(kernel)
    template = block.template if kernel is block.kernel else templates.of(named)
    best: tuple[Stage, ...] = (
        Stage.of_whole_values(whole.name, whole.ops, whole.macs, named, arguments, template),
    )
    forms = list(_forms(block.kernel, templates))
    if not forms:
        return best
    least_cycles = price(best, templates) / _LEAST_GAIN
    for form in forms:
        stages = _stages(form, pieces, templates)
        if stages and (cycles := _price(form, stages, templates)) < least_cycles:
            best, least_cycles = stages, cycles
    return best


def _forms(kernel: Kernel, templates: Templates) -> Iterator[Form]:
    if sliding := Sliding.find(kernel):
        for rewrite in _REWRITES:
            yield from rewrite(sliding, templates.accelerator.config)


def _price(form: Form, stages: Sequence[Stage], templates: Templates) -> float:
    cycles = price(stages, templates)
    if form.first is None or is_a_move(form.first):
        return cycles
    return min(cycles, price_in_bands(tuple(stages), templates))


def _stages(form: Form, pieces: Pieces, templates: Templates) -> tuple[Stage, ...]:
    """There are none if the accelerator cannot run them all."""
    whole = pieces.whole

    def stage_of(kernel: Kernel, name: str, macs: int) -> Stage:
        views = [form.views.get(b, View(b)) for b in (*kernel.inputs, *kernel.outputs)]
        named, arguments = with_unique_names(kernel), pieces.values_of(v.whole for v in views)
        offsets = tuple(view.start * view.whole.item_bytes for view in views)
        return Stage(name, whole.ops, macs, named, arguments, templates.fixed(named), offsets)

    stages = []
    if form.first and is_a_move(form.first):
        name = pieces.name_of(form.first)
        stages = [box_stage(box, name, whole.ops, templates) for box in pieces.boxes_of(form.first)]
        if not stages:
            return ()
    elif form.first:
        stages = [stage_of(form.first, pieces.name_of(form.first), 0)]
    sizes = [math.prod(part.outputs[0].shape) for part in form.parts]
    for part, size in zip(form.parts, sizes, strict=True):
        stages.append(stage_of(part, whole.name, whole.macs * size // sum(sizes)))
    return tuple(stages) if all(stage.template.options for stage in stages) else ()
