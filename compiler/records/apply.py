"""Applying the winners of earlier searches. One that no longer fits is ignored.

Most compiles have no records, so the modules that name and read them are imported on use.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.plan import Plan
from tilewright.compiler.schedule import Schedule, Trace
from tilewright.compiler.target import Target

Records = Mapping[str, str]
"""The text of each winner, by the text of its `Key`."""


def apply_tuning(graph: Graph, target: Target) -> Graph:
    """Attach the target's records that are for this graph on this hardware. It goes last, since
    a record is for a kernel as it is once fused."""
    return with_records(graph, target, target.records) if target.records else graph


def with_records(graph: Graph, target: Target, records: Records) -> Graph:
    from tilewright.compiler.records.keys import graph_keys

    keys = graph_keys(graph, target)
    found = {name: records[name] for key in keys if (name := key.name_in(records))}
    return replace(graph, tuned={**graph.tuned, **found})


def recorded_plan(plan: Plan, graph: Graph, target: Target, plan_memory: bool) -> Plan:
    """The graph's plan with the tilings that are attached to it, if any are."""
    if not graph.tuned:
        return plan
    from tilewright.compiler.records.alternatives import with_labels
    from tilewright.compiler.records.keys import program_keys

    text = program_keys(graph, target)[plan_memory].find(graph.tuned)
    try:
        labels = TypeAdapter(dict[str, str]).validate_json(text) if text else {}
    except ValidationError:
        return plan
    return with_labels(plan, labels, target.partitioner.templates.search)


def recorded_kernel(
    kernel: Kernel, records: Records | None, intrinsics: Iterable[Intrinsic], threads: int
) -> Kernel | None:
    if not records:
        return None
    from tilewright.compiler.records.keys import host_key

    text = host_key(kernel, threads).find(records)
    schedule = replayed(kernel, text, intrinsics) if text else None
    return schedule.kernel if schedule else None


def replayed(kernel: Kernel, text: str, intrinsics: Iterable[Intrinsic]) -> Schedule | None:
    try:
        return Schedule(kernel).replay(Trace.from_json(text), intrinsics)
    except TilewrightError:
        return None
