"""Frameworks' long layer names, cut down to what tells them apart."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from tilewright.report.views.wording import printable

_CUT = ".."
_SEPARATOR = re.compile(r"([/;]|\.(?!\d))")  # PyTorch's "layers.3" is one step.


def short_names(names: Sequence[str], width: int) -> list[str]:
    """Each at most `width` terminal cells. A fused layer goes by its first node and a count."""
    nodes = [printable(name).split(" + ") for name in names]
    holders: defaultdict[str, set[str]] = defaultdict(set)
    for first, *_ in nodes:
        for step in _SEPARATOR.split(first)[::2]:
            holders[step].add(first)
    short = []
    for fused in nodes:
        whole, count = " + ".join(fused), f" +{len(fused) - 1}" if len(fused) > 1 else ""
        if cell_len(whole) <= width:
            short.append(whole)
        else:
            short.append(_fit(fused[0], holders, width - len(count)) + count)
    return short


def _fit(name: str, holders: Mapping[str, set[str]], width: int) -> str:
    """Whole steps of the path, so that each can be found in the model. `holders` has the names
    that each step occurs in. The steps that tell this name from the others come first, and then
    as many of their neighbours as fit."""
    parts = _SEPARATOR.split(name)
    steps = parts[::2]
    places = [place for place in reversed(range(len(steps))) if steps[place]]
    rarest = min(places, key=lambda place: len(holders[steps[place]]), default=None)
    if rarest is None or cell_len(steps[rarest]) > width:
        return _without_middle(name if rarest is None else steps[rarest], width)
    kept, alike = [rarest], holders[steps[rarest]]

    def worth(place: int) -> tuple[int, bool]:
        """How many other names it rules out, and whether it lies beside a step that is kept."""
        return len(alike - holders[steps[place]]), place - 1 in kept or place + 1 in kept

    while True:
        fitting = (
            place
            for place in places
            if place not in kept and any(worth(place))
            if cell_len(_joined(parts, [*kept, place])) <= width
        )
        best = max(fitting, key=worth, default=None)
        if best is None:
            return _joined(parts, kept)
        kept.append(best)
        alike = alike & holders[steps[best]]


def _joined(parts: Sequence[str], places: Sequence[int]) -> str:
    """`parts` has the steps at its even positions and their separators between them."""
    text, previous = "", None
    for place in sorted(places):
        if previous is not None:
            text += parts[2 * place - 1] if place == previous + 1 else _CUT
        text, previous = text + parts[2 * place], place
    return text


def _without_middle(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    head = max(width - len(_CUT), 0) // 2
    tail = max(width - len(_CUT) - head, 0)
    return set_cell_size(text, head) + _CUT + set_cell_size(text[::-1], tail)[::-1]
