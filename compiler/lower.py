"""From a graph to a program: partition, plan, schedule and link."""

from tilewright.compiler.accelerator.codegen.calls import accelerator_calls
from tilewright.compiler.accelerator.lowering import GroupScheduler
from tilewright.compiler.accelerator.plan.groups import Group, tilings_for
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.link import BoundLayer, link
from tilewright.compiler.partition.copies import box_stage
from tilewright.compiler.partition.packing import packing_as_copies
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.plan import Plan, make_plan
from tilewright.compiler.program import Layer, Program
from tilewright.compiler.target import Progress, Target


def lower(graph: Graph, target: Target, *, plan_memory: bool = True) -> Program:
    return lower_plan(plan_graph(graph, target, plan_memory=plan_memory), target)


def plan_graph(graph: Graph, target: Target, *, plan_memory: bool = True) -> Plan:
    partition = target.partitioner.partition(graph)
    return make_plan(partition, target.partitioner.templates, plan_memory=plan_memory)


def lower_plan(plan: Plan, target: Target, progress: Progress | None = None) -> Program:
    layers = schedule_plan(plan, target, progress)
    return link(layers, plan.partition.inputs, plan.partition.outputs, target.config)


def schedule_plan(plan: Plan, target: Target, progress: Progress | None = None) -> list[BoundLayer]:
    scheduler, layers = GroupScheduler(target.accelerator), []
    for done, step in enumerate(plan.steps, start=1):
        if isinstance(step, Group):
            layers += _of_group(step, scheduler, target)
        else:
            layers.append(_of_region(step, target))
        if progress:
            progress("Compiling", done, len(plan.steps))
    return layers


def _of_group(group: Group, scheduler: GroupScheduler, target: Target) -> list[BoundLayer]:
    """Its own layer comes last, after any that pack an operand for it."""
    bound, layers = scheduler.schedule(group), []
    if group.stages[0].packs_activations and target.accelerator.moves_on_chip:
        templates = target.partitioner.templates
        copies, bound = packing_as_copies(bound)
        for copy in copies:
            chain = (box_stage(copy, f"{group.name} (packing)", ("pack",), templates),)
            (tiling,) = tilings_for(chain, templates.search, (), len(group.banks))
            layers += _of_group(Group(chain, tiling, {}, group.banks), scheduler, target)
    ops = tuple(op for stage in group.stages for op in stage.ops)
    macs = sum(stage.macs for stage in group.stages)
    layer = Layer(group.name, ops, "accel", macs, bound.kernel, tiling=str(group.tiling))
    return [*layers, BoundLayer(layer, bound.arguments, group.resident, group.banks, bound.offsets)]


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
