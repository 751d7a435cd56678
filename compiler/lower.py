"""From a graph to a program: partition, plan, schedule and link."""

from tilewright.compiler.accelerator.codegen.calls import accelerator_calls
from tilewright.compiler.accelerator.lowering import GroupScheduler
from tilewright.compiler.accelerator.plan.groups import Group
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.link import BoundLayer, link
from tilewright.compiler.partition.regions import Region
from tilewright.compiler.plan import Plan, make_plan
from tilewright.compiler.program import Layer, Program
from tilewright.compiler.target import Progress, Target


def lower(graph: Graph, target: Target, *, plan_memory: bool = True) -> Program:
    return lower_plan(plan_graph(graph, target, plan_memory=plan_memory), target)


def plan_graph(graph: Graph, target: Target, *, plan_memory: bool = True) -> Plan:
    partition = target.partitioner.partition(graph)
    return make_plan(partition, target.partitioner.templates.search, plan_memory=plan_memory)


def lower_plan(plan: Plan, target: Target, progress: Progress | None = None) -> Program:
    layers = schedule_plan(plan, target, progress)
    return link(layers, plan.partition.inputs, plan.partition.outputs, target.config)


def schedule_plan(plan: Plan, target: Target, progress: Progress | None = None) -> list[BoundLayer]:
    scheduler, layers = GroupScheduler(target.accelerator), []
    for step in plan.steps:
        if isinstance(step, Group):
            layers.append(_of_group(step, scheduler))
        else:
            layers.append(_of_region(step, target))
        if progress:
            progress("Compiling", len(layers), len(plan.steps))
    return layers


def _of_group(group: Group, scheduler: GroupScheduler) -> BoundLayer:
    kernel, arguments = scheduler.schedule(group)
    ops = tuple(op for stage in group.stages for op in stage.ops)
    macs = sum(stage.macs for stage in group.stages)
    layer = Layer(group.name, ops, "accel", macs, kernel, tiling=str(group.tiling))
    return BoundLayer(layer, arguments, group.resident, group.banks)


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
