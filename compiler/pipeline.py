"""Pipelines: the graph passes that run before lowering, in order, and the registry of them."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.external import dispatch_external
from tilewright.compiler.graph.fused import Fused
from tilewright.compiler.graph.ir import Graph, Node
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.loops.verify import verify
from tilewright.compiler.passes import fuse_ops as fusion
from tilewright.compiler.passes.dispatch_algorithms import dispatch_algorithms
from tilewright.compiler.passes.fold_constants import fold_constants
from tilewright.compiler.records.apply import apply_tuning
from tilewright.compiler.registry import Registry
from tilewright.compiler.target import Pass, Target

Observer = Callable[[str, Graph], None]
"""Told the name of each pass and the graph after it."""


class Pipeline:
    """Passes in order. A pass is a function from graph to graph; one that has a parameter called
    `target` is given the `Target` too. A pipeline may stand for its passes in another.

    Lowering follows every pipeline. With `plan_memory` it plans, across layers, which tensors stay
    in the scratchpads; without, each layer reads and writes DRAM.
    """

    def __init__(self, *passes: Pass | Pipeline, plan_memory: bool = True) -> None:
        self.name, self.plan_memory = "unnamed", plan_memory
        self.saved_as: str | None = None
        """The pipeline that loading a saved module runs, if this one need not run again."""
        self.passes: tuple[Pass, ...] = ()
        for step in passes:
            if not isinstance(step, Pipeline) and not callable(step):
                raise TilewrightError(f"a pass is a function from graph to graph, not {step!r}")
            self.passes += step.passes if isinstance(step, Pipeline) else (step,)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(map(_name, self.passes))})"

    def run(self, graph: Graph, target: Target, observe: Observer | None = None) -> Graph:
        _verify_kernels(node for node in graph.nodes if _has_users_operator(node.op))
        for step in self._steps(target):
            before, graph = graph, _applied(step, graph, target)
            if not _is_built_in(step):
                _check_result(_name(step), before, graph)
            if observe:
                observe(_name(step), graph)
        return graph

    def _steps(self, target: Target) -> Iterator[Pass]:
        for step in self.passes:
            yield from target.passes if step is legalize else (step,)


def legalize(graph: Graph, target: Target) -> Graph:
    """The passes that the target supplies, which put operators in the forms that it runs best."""
    return Pipeline(*target.passes).run(graph, target)


def fuse_ops(graph: Graph, target: Target) -> Graph:
    """Fuse by operator kind whatever the accelerator does not take."""
    return fusion.fuse_ops(graph, target.partitioner.accelerator_nodes(graph))


def print_ir(graph: Graph) -> Graph:
    """Show the graph at this point of a pipeline."""
    print(graph)
    return graph


PIPELINES: Registry[Pipeline | Callable[..., Pipeline]] = Registry("pipeline")


def register_pipeline(name: str, pipeline: Pipeline | Callable[..., Pipeline]) -> None:
    """Name a pipeline, or a function that makes one from the options of `get_pipeline`."""
    PIPELINES.add(name, pipeline)


def get_pipeline(name: str = "default", **options: Any) -> Pipeline:
    entry = PIPELINES[name]
    if callable(entry):
        try:
            inspect.signature(entry).bind(**options)
        except TypeError as error:
            raise TilewrightError(f"the pipeline '{name}' {error}") from None
        entry = entry(**options)
    elif options:
        raise TilewrightError(f"the pipeline '{name}' takes no options and got '{min(options)}'")
    if not isinstance(entry, Pipeline):
        raise TilewrightError(f"'{name}' is registered as a {type(entry).__name__}, not a Pipeline")
    named = copy.copy(entry)
    named.name = name
    return named


register_pipeline(
    "zero", Pipeline(fold_constants, legalize, fuse_ops, apply_tuning, plan_memory=False)
)
register_pipeline(
    "default",
    Pipeline(
        fold_constants, dispatch_external, dispatch_algorithms, legalize, fuse_ops, apply_tuning
    ),
)


def _name(step: Pass) -> str:
    return getattr(getattr(step, "func", step), "__name__", type(step).__name__).strip("<>")


def _is_built_in(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith("tilewright.")


def _has_users_operator(op: Operator) -> bool:
    if isinstance(op, Fused):
        return any(_has_users_operator(member.op) for member in op.members)
    return not _is_built_in(type(op))


def _applied(step: Pass, graph: Graph, target: Target) -> Graph:
    takes_target = "target" in inspect.signature(step).parameters
    return step(graph, target=target) if takes_target else step(graph)


def _check_result(name: str, before: Graph, graph: object) -> None:
    """Generated code trusts the graph, so what a user's pass made of it is checked."""
    if not isinstance(graph, Graph):
        raise TilewrightError(f"the pass {name} must return a graph, not {type(graph).__name__}")
    try:
        graph.verify()
        known = {id(node.op) for node in before.nodes}
        _verify_kernels(node for node in graph.nodes if id(node.op) not in known)
        if _interface(graph) != _interface(before):
            raise TilewrightError("the names or types of the graph's inputs and outputs changed")
    except TilewrightError as error:
        raise TilewrightError(f"after the pass {name}: {error}") from None


def _interface(graph: Graph) -> list[list[object]]:
    sides = graph.inputs, graph.outputs
    return [[(p.name, p.value.shape, p.value.dtype, p.is_state) for p in side] for side in sides]


def _verify_kernels(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.op.has_expression:
            try:
                verify(node.kernel())
            except TilewrightError as error:
                raise TilewrightError(f"{node.name} ({node.op.name}): {error}") from None
