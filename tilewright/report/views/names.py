"""Frameworks' long layer names, cut down to what tells them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from tilewright.report.views.wording import printable

_CUT = ".."
_SEPARATOR = re.compile(r"(/|\.(?!\d))")  # PyTorch's "layers.3" is one step.
_NUMBER = re.compile(r"[._]?\d+")


def short_names(names: Sequence[str], width: int) -> list[str]:
    """Each at most `width` terminal cells. A fused layer goes by its first node and a count."""
    nodes = [printable(name).split(" + ") for name in names]
    paths = [_SEPARATOR.split(first)[::2] for first, *_ in nodes]
    uses = Counter(word for path in paths for word in set(map(_word, path)))
    spellings = defaultdict(set)
    for step in {step for path in paths for step in path}:
        spellings[_word(step)].add(step)
    # Where layers differ in a step's numbers, those stay.
    stubs = {
        step: word[:1] + ".".join(re.findall(r"\d+", step)) if len(steps) > 1 else ""
        for word, steps in spellings.items()
        for step in steps
    }
    short = []
    for fused in nodes:
        whole, count = " + ".join(fused), f" +{len(fused) - 1}" if len(fused) > 1 else ""
        if cell_len(whole) <= width:
            short.append(whole)
        else:
            short.append(_fit(fused[0], uses, stubs, width - len(count)) + count)
    return short


def _word(step: str) -> str:
    return _NUMBER.sub("", step)


def _fit(name: str, uses: Counter[str], stubs: Mapping[str, str], width: int) -> str:
    """The steps of a path that most other layers have too are the first to go. A numbered one
    leaves a stub, which is harder to read, so it lasts longer."""
    parts = _SEPARATOR.split(name)
    steps, separators, text = parts[::2], ["", *parts[1::2]], name
    ranks = {
        place: uses[_word(step)] / (2 if stubs[step] else 1)
        for place, step in enumerate(steps)
        if uses[_word(step)] > 1
    }
    for place in sorted(ranks, key=lambda place: (-ranks[place], -place)):
        if cell_len(text) <= width:
            break
        steps[place] = stubs[steps[place]]
        kept = (mark + step for mark, step in zip(separators, steps, strict=True) if step)
        text = "".join(kept).lstrip("/.") or text
    if cell_len(text) <= width:
        return text
    head = max(width - len(_CUT), 0) // 2
    tail = max(width - len(_CUT) - head, 0)
    return set_cell_size(text, head) + _CUT + set_cell_size(text[::-1], tail)[::-1]
