"""The other ways to run an accelerator layer, under names that can be stored."""

import math
from collections.abc import Mapping

from tilewright.compiler.accelerator.bands import Bands
from tilewright.compiler.accelerator.planning import Chooser, Planned
from tilewright.compiler.accelerator.tiling import Choice
from tilewright.compiler.records.keys import tiling_name

_MOST_ALTERNATIVES = 64


def task_of(planned: Planned) -> str:
    """Layers of one shape, with the same tensors on chip and the same room, are one task."""
    return tiling_name(planned.group.workload(planned.resident), len(planned.banks))


def alternatives(planned: Planned) -> dict[str, Choice | Bands]:
    """All fit, and the formula's favourites come first. The planner's own pick is left out."""
    plans = planned.group.plans(planned.resident, len(planned.banks), math.inf, _MOST_ALTERNATIVES)
    named = {_label(plan): plan for plan in plans}
    named.pop(_label(planned.plan), None)
    return named


def chooser(labels: Mapping[str, str]) -> Chooser:
    """Takes the alternative that is named for each task, if there is still such a one."""

    def choose(planned: Planned) -> Choice | Bands:
        label = labels.get(task_of(planned))
        return alternatives(planned).get(label, planned.plan) if label else planned.plan

    return choose


def _label(plan: Choice | Bands) -> str:
    if isinstance(plan, Bands):
        return f"bands of {plan.rows}"
    sizes = (f"{axis}={loop}:{plan.tiling.sizes[axis]}" for axis, loop in plan.fit.axes.items())
    order = "weights" if plan.tiling.weights_outermost else "activations"
    return f"{plan.fit.intrinsic.name} {' '.join(sizes)} {order} outermost"
