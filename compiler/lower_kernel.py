"""Users' own kernels on the accelerator. They take the same road as the nodes of a graph."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.accelerator.recipes import schedule_tiles
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.linking.layers import BoundLayer
from tilewright.compiler.linking.linker import link
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, Stmt
from tilewright.compiler.lower import schedule_plan
from tilewright.compiler.partition.regions import Partition
from tilewright.compiler.partition.splitting import NO_INTRINSIC
from tilewright.compiler.plan import make_plan
from tilewright.compiler.program import Program
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.arguments import substituted
from tilewright.compiler.schedule.automatic import fit_block
from tilewright.compiler.schedule.tree import ScheduleError
from tilewright.compiler.target import Target


def lower_kernel(kernel: Kernel, target: Target) -> tuple[Kernel, Program]:
    """The kernel as it comes to be scheduled, and its program, whose ports are named by their
    positions. At least one block must run on the accelerator."""
    partition = target.partitioner.partition_kernel(kernel)
    if all(region.device == "host" for region in partition.regions):
        reason = partition.regions[0].reason
        why = "" if reason.startswith(NO_INTRINSIC) else f"; {reason}"
        raise TilewrightError(f"no accelerator intrinsic computes '{kernel.name}'{why}")
    plan = make_plan(partition, target.partitioner.templates)
    layers = [_without_tile_sizes(layer) for layer in schedule_plan(plan, target)]
    is_one_kernel = plan.groups and not any(map(_has_views, layers))
    scheduled = _as_one_kernel(kernel, partition, layers) if is_one_kernel else kernel
    return scheduled, link(layers, partition.inputs, partition.outputs, target.config)


def tensorize_for_accelerator(
    schedule: Schedule, block: str, intrinsic: Intrinsic, target: Target
) -> Schedule:
    """A copy of the schedule with the block in the cheapest tiles of the intrinsic."""
    options = [Option(fit, target.config) for fit in fit_block(schedule, block, intrinsic)]
    refusal = f"cannot tensorize '{block}' with {intrinsic.name}"
    for stream in options[0].streams:
        if not target.accelerator.copy_intrinsic(*stream.route, stream.pattern.dtype):
            raise ScheduleError(f"{refusal}: no intrinsic copies its '{stream.name}'")
    search = target.partitioner.templates.search
    ranked = [(option, tiles) for option in options for tiles in search.tiles([option])]
    if not ranked:
        raise ScheduleError(f"{refusal}: no tile that it takes fits the loops and scratchpads")
    option, tiles = min(ranked, key=lambda pair: pair[1].estimate.cycles)
    return schedule_tiles(option, tiles, (), target.accelerator)


def _without_tile_sizes(bound: BoundLayer) -> BoundLayer:
    """A function's report names only the intrinsics, whoever scheduled it."""
    intrinsics, _, _ = bound.layer.tiling.partition(":")
    return bound._replace(layer=replace(bound.layer, tiling=intrinsics))


def _has_views(bound: BoundLayer) -> bool:
    """Whether it reads a value, or writes part of one, under another shape than the value's own.
    One kernel has no way to say that."""
    kernel, split = bound.layer.kernel, len(bound.layer.kernel.inputs)
    reads = zip(kernel.inputs, bound.arguments[:split], strict=True)
    writes = zip(kernel.outputs, bound.arguments[split:], strict=True)
    return any(
        b.strides is not None or (b.shape, b.dtype) != (v.shape, v.dtype) for b, v in reads
    ) or any(b.strides is not None or b.size_bytes != v.size_bytes for b, v in writes)


def _as_one_kernel(kernel: Kernel, partition: Partition, layers: Sequence[BoundLayer]) -> Kernel:
    """The layers' loops one after another, with one buffer for each value that they share."""
    inputs = [port.value for port in partition.inputs]
    outputs = [value for _, value in partition.outputs]
    buffers: dict[Value, Buffer] = dict(zip(inputs, kernel.inputs, strict=True))
    body: list[Stmt] = []
    for layer, arguments, *_ in layers:
        own = dict(zip((*layer.kernel.inputs, *layer.kernel.outputs), arguments, strict=True))
        for buffer in layer.kernel.outputs:
            buffers[own[buffer]] = shared = replace(buffer)  # Alike layers have one buffer.
            if own[buffer] not in outputs:
                body.append(Allocate.whole(shared))
        shared_as = {buffer: buffers[value] for buffer, value in own.items() if value in buffers}
        body += substituted(layer.kernel, shared_as).body
    return Kernel(kernel.name, kernel.inputs, tuple(buffers[v] for v in outputs), tuple(body))
