"""Frameworks' long layer names, cut down to what tells them apart."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from tilewright.report.views.wording import printable

_CUT = ".."
_SHORTEST_STEM = 7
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
        telling = [place for place in places if worth(place)[0]]
        has_no_room = telling and best not in telling
        if has_no_room and (cut := _squeezed(parts, [*kept, max(telling, key=worth)], width)):
            return cut
        if best is None:
            return _joined(parts, kept)
        kept.append(best)
        alike = alike & holders[steps[best]]


def _squeezed(parts: Sequence[str], places: Sequence[int], width: int) -> str | None:
    """The steps with the longest word's end cut off, if enough of it is left to know it by."""
    words = [place for place in places if parts[2 * place].isalpha()]
    longest = max(words, key=lambda place: cell_len(parts[2 * place]), default=None)
    if longest is None:
        return None
    word = parts[2 * longest]
    room = cell_len(word) - len(_CUT) - (cell_len(_joined(parts, places)) - width)
    if room < _SHORTEST_STEM:
        return None
    cut = [*parts[: 2 * longest], set_cell_size(word, room) + _CUT, *parts[2 * longest + 1 :]]
    return _joined(cut, places)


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
