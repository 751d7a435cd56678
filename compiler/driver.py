"""The compiler's way in: a target from its intrinsics, then a program from a graph."""

from collections.abc import Callable, Sequence

from tilewright.accel.config import Config
from tilewright.compiler.accelerator.intrinsics import Family, LeftOut
from tilewright.compiler.graph.ir import Graph, Node
from tilewright.compiler.listings import assembly_text, kernels_text
from tilewright.compiler.loops import te
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.lower import lower_plan, plan_graph
from tilewright.compiler.passes.dilate_convolutions import dilate_convolutions
from tilewright.compiler.passes.fold_padding import fold_padding
from tilewright.compiler.passes.resize_in_planes import resize_in_planes
from tilewright.compiler.passes.tabulate_gates import tabulate_gates
from tilewright.compiler.passes.update_in_place import update_in_place
from tilewright.compiler.pipeline import Pipeline
from tilewright.compiler.program import Program
from tilewright.compiler.records.apply import recorded_plan
from tilewright.compiler.target import Progress, Target

Dump = Callable[[str, object], None]
"""Told the name of each stage, and the IR after it."""

_HOST_PASSES = (fold_padding,)
_ACCELERATOR_PASSES = (dilate_convolutions, tabulate_gates, resize_in_planes, fold_padding)


def accelerator_target(
    config: Config,
    intrinsics: Sequence[Intrinsic],
    left_out: LeftOut | None = None,
    families: tuple[Family, ...] = (),
) -> Target:
    """Earlier intrinsics are tried first."""
    return Target(
        config,
        tuple(intrinsics),
        passes=_ACCELERATOR_PASSES + (update_in_place,) * config.units.move,
        left_out=left_out or {},
        families=families,
    )


def host_target(config: Config, intrinsics: Sequence[Intrinsic]) -> Target:
    """It leaves out those of the intrinsics that run on the accelerator."""
    on_host = Target(config, tuple(intrinsics)).host_intrinsics
    return Target(config, on_host, passes=_HOST_PASSES)


def compile_graph(
    graph: Graph,
    target: Target,
    pipeline: Pipeline,
    progress: Progress | None = None,
    dump: Dump | None = None,
) -> tuple[Graph, Program]:
    """The graph as the pipeline leaves it, and its program."""
    if dump:
        dump("import", graph)
    graph = pipeline.run(graph, target, dump)
    plan = plan_graph(graph, target, plan_memory=pipeline.plan_memory)
    plan = recorded_plan(plan, graph, target, pipeline.plan_memory)
    program = lower_plan(plan, target, progress)
    if dump:
        dump("loops", "\n\n".join(map(_loops_text, graph.nodes)))
        dump("regions", plan.partition)
        dump("plan", plan)
        dump("scheduled", kernels_text(program))
        dump("assembly", assembly_text(program))
    return graph, program


def _loops_text(node: Node) -> str:
    """With the operator's other form, if it has one, since intrinsics are offered that first."""
    kernel, inputs = node.kernel(), node.tensors()
    text = f"# {node.name}\n{kernel}"
    if (result := node.op.for_accelerator(*inputs)) is not None:
        other = te.kernel(inputs, result, kernel.name)
        text += f"\n\n# {node.name}, as the accelerator is offered it\n{other}"
    return text
