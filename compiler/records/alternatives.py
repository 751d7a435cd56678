"""The other ways to run a group of a plan, under names that can be stored."""

from collections.abc import Mapping

from tilewright.compiler.accelerator.plan.groups import Group, tilings_for
from tilewright.compiler.accelerator.tiling.options import Option
from tilewright.compiler.accelerator.tiling.search import TilingSearch, option_for
from tilewright.compiler.accelerator.tiling.tilings import Bands, Tiling
from tilewright.compiler.plan import Plan
from tilewright.compiler.records import released_text
from tilewright.compiler.records.keys import tiling_name

_MOST_ALTERNATIVES = 64

Labels = Mapping[str, str]
"""The alternative that each task takes. The rest keep the planner's pick."""


def task_of(group: Group) -> str:
    """Groups of one shape, with the same tensors on chip and as many banks, are one task."""
    workloads = [
        f"{_workload(option)} {sorted(stage.names_of(group.resident))}"
        for stage in group.stages
        for option in stage.template.options
    ]
    return tiling_name(workloads, len(group.banks))


def alternatives(group: Group, search: TilingSearch) -> dict[str, Tiling]:
    """All fit, and the formula's favourites come first. The planner's own pick is left out."""
    banks = len(group.banks)
    tilings = tilings_for(group.stages, search, group.resident, banks, count=_MOST_ALTERNATIVES)
    named = {_label(group, tiling): tiling for tiling in tilings}
    named.pop(_label(group, group.tiling), None)
    return named


def with_labels(plan: Plan, labels: Labels, search: TilingSearch) -> Plan:
    """Each group takes the alternative that is named for its task, if there is still such a one."""
    tilings = {}
    for group in plan.groups if labels else ():
        if label := labels.get(task_of(group)):
            tilings[group] = alternatives(group, search).get(label, group.tiling)
    return plan.with_tilings(tilings)


def _workload(option: Option) -> str:
    """Everything that its costs depend on. Stored records hold a hash of this text."""
    fit = option.fit
    loops = [f"{loop.name}<{loop.extent}" for loop in (*fit.outer, *fit.axes.values())]
    operands = [
        f"{source.dtype}{list(source.buffer.shape)}={released_text.expr_text(source)}"
        for stream in option.streams
        for source in stream.sources
    ]
    return " ".join([fit.intrinsic.name, ",".join(fit.axes), *loops, *operands])


def _label(group: Group, tiling: Tiling) -> str:
    if isinstance(tiling, Bands):
        return f"bands of {tiling.rows}"
    loops = option_for(tiling, group.stages[0].template.options).fit.axes
    sizes = (f"{axis}={loop.name}:{tiling.sizes[axis]}" for axis, loop in loops.items())
    order = "weights" if tiling.weights_outermost else "activations"
    return f"{tiling.intrinsic} {' '.join(sizes)} {order} outermost"
