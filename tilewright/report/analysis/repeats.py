"""One row for all the repeats of a layer."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tilewright.report.analysis.causes import bottleneck_of
from tilewright.report.model import Breakdown, LayerReport

_OF_THE_FIRST = {"name", "ops", "device", "bottleneck", "explanation", "roofline_bound", "tiling"}


def row_name(name: str, repeated: str) -> str:
    """With a star for the repeat's number, and without the bounds of a slice, such as [0:64]."""
    starred = re.sub(rf"(^| )({re.escape(repeated)})\d+", r"\1\2*", name)
    return re.sub(r"\[\d+:\d+]", "", starred)


def folded(layers: Sequence[LayerReport], names: Sequence[str]) -> list[LayerReport]:
    """The layers of each name, added up, in the order of the first of each."""
    alike: dict[str, list[LayerReport]] = {}
    for layer, name in zip(layers, names, strict=True):
        alike.setdefault(name, []).append(layer)
    return [_total(name, own) for name, own in alike.items()]


def _total(name: str, layers: Sequence[LayerReport]) -> LayerReport:
    first, sums = layers[0], dict[str, Any]()
    for key in LayerReport.model_fields.keys() - _OF_THE_FIRST - {"reason", "utilization"}:
        parts = [getattr(layer, key) for layer in layers]
        if isinstance(parts[0], dict | Breakdown):
            counts: Counter[str] = Counter()
            for part in parts:
                counts.update(dict(part))
            sums[key] = type(parts[0])(**counts)
        else:
            sums[key] = sum(parts)
    if cycles := sums["cycles"]:
        sums["utilization"] = sum(layer.utilization * layer.cycles for layer in layers) / cycles
        sums["utilization"] = min(sums["utilization"], 1)
        sums["bottleneck"] = bottleneck_of(sums["causes"])
    if len(layers) > 1 and first.explanation:
        sums["explanation"] = f"in the first of its {len(layers)} repeats, {first.explanation}"
    return first.model_copy(update={**sums, "name": name})
