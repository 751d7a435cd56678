"""From a planned group to a scheduled kernel. Groups that are alike are scheduled once."""

from collections.abc import Hashable
from dataclasses import replace

from tilewright.compiler.accelerator.intrinsics import Accelerator
from tilewright.compiler.accelerator.plan.groups import BoundKernel, Chain, Group, links_of
from tilewright.compiler.accelerator.recipes import schedule_bands, schedule_tiles
from tilewright.compiler.accelerator.tiling.search import option_for
from tilewright.compiler.accelerator.tiling.tilings import Bands
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.names import Names
from tilewright.compiler.loops.stmt import perfect_nest
from tilewright.compiler.schedule.arguments import substituted, with_constants_of


class GroupScheduler:
    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._done: dict[Hashable, tuple[Kernel, Kernel]] = {}
        """The kernel of the first group of each kind, before scheduling and after."""

    def schedule(self, group: Group) -> BoundKernel:
        first = group.stages[0]
        alone = BoundKernel(first.kernel, first.arguments, first.offsets)
        kernel, arguments, offsets = _joined(group.stages) if len(group.stages) > 1 else alone
        buffers = zip((*kernel.inputs, *kernel.outputs), arguments, strict=True)
        resident = tuple(buffer.name for buffer, value in buffers if value in group.resident)
        kind = links_of(group.stages), group.tiling, resident
        if kind not in self._done:
            self._done[kind] = self._schedule_first(group, kernel, resident)
        original, scheduled = self._done[kind]
        return BoundKernel(with_constants_of(scheduled, original, kernel), arguments, offsets)

    def _schedule_first(
        self, group: Group, kernel: Kernel, resident: tuple[str, ...]
    ) -> tuple[Kernel, Kernel]:
        tiling, accelerator = group.tiling, self._accelerator
        if isinstance(tiling, Bands):
            intrinsics = [
                next(o.intrinsic for o in stage.template.options if o.intrinsic.name == name)
                for stage, name in zip(group.stages, tiling.intrinsics, strict=True)
            ]
            return kernel, schedule_bands(kernel, tiling, intrinsics, resident, accelerator).kernel
        template = group.stages[0].template
        option = option_for(tiling, template.options)
        return template.kernel, schedule_tiles(option, tiling, resident, accelerator).kernel


def _joined(chain: Chain) -> BoundKernel:
    """One kernel with a block for each stage."""
    names = Names()
    inputs: dict[te.Tensor, Value] = {}
    offsets = []
    results: dict[Value, te.Tensor] = {}
    for stage in chain:
        tensors: dict[Buffer, Buffer] = {}
        for buffer, value, offset in zip(
            stage.kernel.inputs, stage.inputs, stage.offsets, strict=False
        ):
            if value in results:
                tensors[buffer] = results[value]
            else:
                name = names.fresh(buffer.name)
                tensors[buffer] = new = te.Tensor(
                    name, buffer.shape, buffer.dtype, data=buffer.data, strides=buffer.strides
                )
                inputs[new] = value
                offsets.append(offset)
        loops, block = perfect_nest(substituted(stage.kernel, tensors).body[0])
        assert block is not None
        axes = tuple(loop.var for loop in loops if not loop.var.reduces)
        result = te.placeholder(block.buffer.shape, block.buffer.dtype, names.fresh(block.name))
        results[stage.output] = replace(
            result, axes=axes, body=block.value, strides=block.buffer.strides
        )
    last, name = chain[-1].output, "_".join(stage.kernel.name for stage in chain)
    kernel = te.kernel(list(inputs), results[last], name)
    return BoundKernel(kernel, (*inputs.values(), last), (*offsets, chain[-1].offsets[-1]))
