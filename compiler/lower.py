"""From a graph to a program: partition, plan, schedule and link."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from tilewright.compiler.accelerator.codegen.calls import accelerator_calls
from tilewright.compiler.accelerator.lowering import GroupScheduler
from tilewright.compiler.accelerator.plan.groups import BANKS_TO_PACK, Group, tilings_for
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.linking.cache_layouts import Layout, plain_layout, tiled_layout
from tilewright.compiler.linking.layers import BoundLayer, Update
from tilewright.compiler.linking.linker import link
from tilewright.compiler.linking.state import with_state_in_place
from tilewright.compiler.partition.boxes import Box, box_kernel, whole_copy
from tilewright.compiler.partition.copies import box_stage
from tilewright.compiler.partition.cutting import copies_between
from tilewright.compiler.partition.packing import packing_as_copies
from tilewright.compiler.partition.placement import SOONER_ON_HOST
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.plan import Plan, make_plan
from tilewright.compiler.program import Layer, Program
from tilewright.compiler.target import Progress, Target


def plan_graph(graph: Graph, target: Target, *, plan_memory: bool = True) -> Plan:
    partition = target.partitioner.partition(graph)
    return make_plan(partition, target.partitioner.templates, plan_memory=plan_memory)


def lower_plan(plan: Plan, target: Target, progress: Progress | None = None) -> Program:
    layers, inputs = schedule_plan(plan, target, progress), plan.partition.inputs
    # A copy goes where the run ends, so that it costs no launch.
    ends_on_chip = bool(layers) and layers[-1].layer.device == "accel"
    on_chip = ends_on_chip and target.accelerator.moves_on_chip
    copy = partial(_copy_on_chip, target) if on_chip else _copy_on_host
    stored = {bound.updates.cache: bound.writes[0] for bound in layers if bound.updates}
    outputs = [(port, stored.get(value, value)) for port, value in plan.partition.outputs]
    layers, outputs = with_state_in_place(layers, inputs, outputs, copy)
    return link(layers, inputs, outputs, target.config)


def schedule_plan(plan: Plan, target: Target, progress: Progress | None = None) -> list[BoundLayer]:
    scheduler, layers = GroupScheduler(target.accelerator), list[BoundLayer]()
    last_products: dict[str, int] = {}
    """For each run of slices, the position of its latest layer that has a packed operand."""
    caches = _Caches(plan, scheduler, target)
    for done, step in enumerate(plan.steps, start=1):
        if isinstance(step, Group):
            copies, layer = _of_group(step, scheduler, target)
            copies = [] if caches.keep_as_tiles(copies) else copies
            # Packing a product ahead hides the trip through DRAM behind that product.
            at = last_products.get(step.name, len(layers))
            banks = _apart_from_results(layers[at].banks) if at < len(layers) else step.banks
            layers[at:at] = [_of_packing(copy, step, banks, scheduler, target) for copy in copies]
            if copies and step.stages[0].is_slice:
                last_products[step.name] = len(layers)
            layers.append(layer)
        else:
            layers.append(_of_region(step, target))
        if progress:
            progress("Compiling", done, len(plan.steps))
    return [each for bound in layers for each in caches.layers_for(bound)]


class _Caches:
    """Those that are updated in place. How one lies is known once its reader is scheduled."""

    def __init__(self, plan: Plan, scheduler: GroupScheduler, target: Target) -> None:
        self._scheduler, self._target = scheduler, target
        regions = plan.partition.regions
        self._updates = {r.arguments[-1]: r for r in regions if r.updates_axis is not None}
        stages = (stage for group in plan.groups for stage in group.stages)
        self._read_counts = Counter(value for stage in stages for value in stage.inputs)
        for region in (region for region in regions if not region.stages):
            self._read_counts.update(region.arguments[: len(region.kernel.inputs)])
        self._tiles: dict[Value, tuple[Value, Layout]] = {}

    def keep_as_tiles(self, packing: Sequence[Box]) -> bool:
        """Whether these copies pack a cache that can stay as they would leave it."""
        read = {box.sources[0].value for box in packing if box.sources[0].value.data is None}
        written = {box.target.value for box in packing}
        if len(read) != 1 or len(written) != 1:
            return False
        (cache,), (tiles,) = read, written
        if cache not in self._updates or self._read_counts[cache] > 1:
            return False
        if layout := tiled_layout(packing, *self._slots(cache)):
            self._tiles[cache] = tiles, layout
        return layout is not None

    def layers_for(self, bound: BoundLayer) -> list[BoundLayer]:
        """An update becomes copies of its rows. Any other layer stays as it is."""
        if (cache := bound.arguments[-1]) not in self._updates:
            return [bound]
        stored, layout = self._tiles.get(cache) or (cache, plain_layout(*self._slots(cache)))
        (_, rows, position, _), name, ops = bound.arguments, bound.layer.name, bound.layer.ops
        layers = (
            _of_box(copy, name, ops, bound.banks, self._scheduler, self._target)
            for copy in copies_between(rows, stored, layout.first_slot)
        )
        return [layer._replace(updates=Update(cache, position, layout)) for layer in layers]

    def _slots(self, cache: Value) -> tuple[tuple[int, ...], int, int]:
        """Its shape, the axis of its slots, and the length of one."""
        region = self._updates[cache]
        assert region.updates_axis is not None
        return cache.shape, region.updates_axis, region.kernel.inputs[1].shape[region.updates_axis]


def _apart_from_results(banks: range) -> range:
    """A layer's results go in its last bank, and would wait for what is stored from there."""
    return banks[:-1] if len(banks) > BANKS_TO_PACK else banks


def _of_group(
    group: Group, scheduler: GroupScheduler, target: Target
) -> tuple[list[Box], BoundLayer]:
    """Any copies that pack an operand for it, and its layer."""
    bound, copies = scheduler.schedule(group), list[Box]()
    if group.stages[0].packs_activations and target.accelerator.moves_on_chip:
        copies, bound = packing_as_copies(bound)
    ops = tuple(op for stage in group.stages for op in stage.ops)
    macs = sum(stage.macs for stage in group.stages)
    layer = Layer(group.name, ops, "accel", macs, bound.kernel, tiling=str(group.tiling))
    return copies, BoundLayer(layer, bound.arguments, group.resident, group.banks, bound.offsets)


def _of_packing(
    copy: Box, user: Group, banks: range, scheduler: GroupScheduler, target: Target
) -> BoundLayer:
    first = user.stages[0]
    name, ops = (first.name, first.ops) if first.is_slice else (f"{user.name} (packing)", ("pack",))
    return _of_box(copy, name, ops, banks, scheduler, target)


def _copy_on_chip(target: Target, name: str, source: Value, result: Value) -> BoundLayer:
    banks, scheduler = (
        range(target.config.sram.activation_banks),
        GroupScheduler(target.accelerator),
    )
    return _of_box(whole_copy(source, result), name, ("copy",), banks, scheduler, target)


def _copy_on_host(name: str, source: Value, result: Value) -> BoundLayer:
    kernel, arguments, _ = box_kernel(whole_copy(source, result), "copy")
    return BoundLayer(Layer(name, ("copy",), "host", 0, kernel, SOONER_ON_HOST), arguments)


def _of_box(
    copy: Box,
    name: str,
    ops: tuple[str, ...],
    banks: range,
    scheduler: GroupScheduler,
    target: Target,
) -> BoundLayer:
    templates = target.partitioner.templates
    chain = (box_stage(copy, name, ops, templates),)
    (tiling,) = tilings_for(chain, templates.search, (), len(banks))
    return _of_group(Group(chain, tiling, {}, banks), scheduler, target)[1]


def _of_region(region: Region, target: Target) -> BoundLayer:
    """One for the host, or one that has its own schedule and all the banks for it."""
    called = accelerator_calls(region.kernel.body)
    computing = dict.fromkeys(i.name for i in called if i in target.compute_intrinsics)
    layer = Layer(
        region.name,
        region.ops,
        region.device,
        region.macs,
        region.kernel,
        reason=region.reason,
        tiling=" + ".join(computing),
        origins=region.origins,
    )
    return BoundLayer(layer, region.arguments, banks=range(target.config.sram.activation_banks))
