"""Two reports, layer by layer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.checks import check_arguments
from tilewright.report.analysis.causes import bottleneck_of
from tilewright.report.model import Cause, LayerReport, Report
from tilewright.report.units import bytes_text, joules_text, percent_text, seconds_text
from tilewright.report.views.wording import CAUSES, PARTS, change, printable


class Side(NamedTuple):
    """One report's share of a row."""

    layers: list[LayerReport]

    @property
    def cycles(self) -> int | None:
        """None if the row's work is absent, or all on the host."""
        counts = [layer.cycles for layer in self.layers if layer.device == "accel"]
        return sum(counts) if counts else None

    @property
    def bottleneck(self) -> Cause | None:
        if self.cycles is None:
            return "host" if self.layers else None
        return bottleneck_of(sum((Counter(layer.causes) for layer in self.layers), Counter()))


class Row(NamedTuple):
    """The fewest nodes that make whole layers in both reports, which may fuse differently."""

    name: str
    a: Side
    b: Side

    @property
    def cells(self) -> list[str]:
        """Both cycle counts, the change and both bottlenecks."""
        sides = self.a, self.b
        return [
            *("-" if side.cycles is None else f"{side.cycles:,}" for side in sides),
            _change(self.a.cycles, self.b.cycles),
            *(CAUSES[side.bottleneck].label if side.bottleneck else "-" for side in sides),
        ]


@dataclass(frozen=True)
class Comparison:
    """Report `b` against report `a`. Print it, or show it in a notebook."""

    a: Report
    b: Report
    labels: tuple[str, str] = ("A", "B")

    def __post_init__(self) -> None:
        check_arguments(Comparison, self.a, self.b, self.labels)
        if len(self.labels) != 2:
            raise TilewrightError(f"a comparison takes two labels, not {self.labels!r}")

    @property
    def reports(self) -> tuple[Report, Report]:
        return self.a, self.b

    @property
    def summary(self) -> str:
        a, b = self.a.total_cycles, self.b.total_cycles
        if a == b:
            text = f"A and B both take {a:,} cycles"
        elif a and change(b / a) == change(1):
            text = f"B takes about as many cycles as A ({b:,} against {a:,})"
        elif a and b:
            text = f"B takes {change(b / a)} cycles than A ({b:,} against {a:,})"
        else:
            text = f"B takes {b:,} accelerator cycles and A {a:,}"
        before, after = (CAUSES[report.bottleneck].label for report in self.reports)
        if before == after:
            return f"{text}; both are bound by {after}."
        return f"{text}; the bottleneck moves from {before} to {after}."

    @property
    def changed_keys(self) -> list[tuple[str, str, str]]:
        # A report from an earlier release lacks the keys that came since.
        a, b = (Config().to_dict() | report.config for report in self.reports)
        keys = (key for key in a | b if a.get(key) != b.get(key))
        return [(key, str(a.get(key, "-")), str(b.get(key, "-"))) for key in keys]

    @property
    def totals(self) -> list[tuple[str, str, str, str]]:
        """A label, both values and the change."""

        def row(
            label: str, value: Callable[[Report], float], text: Callable[[float], str]
        ) -> tuple[str, str, str, str]:
            a, b = value(self.a), value(self.b)
            return label, text(a), text(b), _change(a, b)

        parts = zip(self.a.breakdown, self.b.breakdown, strict=True)
        return [
            row("cycles", lambda r: r.total_cycles, "{:,}".format),
            *(
                (f"  {PARTS[part].label}", f"{a:,}", f"{b:,}", _change(a, b))
                for (part, a), (_, b) in parts
                if a or b
            ),
            row("accelerator time", lambda r: r.seconds, seconds_text),
            row("host time (estimate)", lambda r: r.host_seconds_estimate, seconds_text),
            row("utilisation", lambda r: r.utilization, percent_text),
            row("DRAM traffic", lambda r: r.dram_read_bytes + r.dram_write_bytes, bytes_text),
            row("energy (estimate)", lambda r: r.energy_joules_estimate, joules_text),
        ]

    @cached_property
    def rows(self) -> list[Row]:
        return list(_match(self.a.layers, self.b.layers))

    def to_html(self) -> str:
        from tilewright.report.views.page import comparison_page

        return comparison_page(self)

    def to_csv(self) -> str:
        from tilewright.report.views.spreadsheet import comparison_csv

        return comparison_csv(self)

    def __str__(self) -> str:
        from tilewright.report.views.terminal import comparison_text

        return comparison_text(self).plain

    def _repr_html_(self) -> str:
        from tilewright.report.views.page import framed

        return framed(self.to_html())


def _change(a: float | None, b: float | None) -> str:
    if a is None or b is None or (b and not a):
        return "-"
    if a == b:
        return "0%"
    if b >= 10 * a:
        return f"{b / a:.0f}x" if b < 1e6 * a else "-"
    return ("+" if b > a else "-") + percent_text(abs(b - a), a)


_Node = tuple[str, int]
"""A name, and how many nodes of the same report had it before."""


def _match(a: Sequence[LayerReport], b: Sequence[LayerReport]) -> Iterator[Row]:
    entries = [(side, *entry) for side, layers in enumerate((a, b)) for entry in _nodes(layers)]
    holders: dict[_Node, list[int]] = {}
    for index, (_, _, nodes) in enumerate(entries):
        for node in nodes:
            holders.setdefault(node, []).append(index)
    seen: set[int] = set()
    for first in range(len(entries)):
        group, frontier = [], [first]
        while frontier:
            if (index := frontier.pop()) not in seen:
                seen.add(index)
                group.append(index)
                frontier += [other for node in entries[index][2] for other in holders[node]]
        if members := [entries[index] for index in sorted(group)]:
            nodes = list(dict.fromkeys(node for _, _, own in members for node in own))
            sides = (Side([x for side, x, _ in members if side == which]) for which in (0, 1))
            yield Row(printable(" + ".join(name for name, _ in nodes)), *sides)


def _nodes(layers: Sequence[LayerReport]) -> Iterator[tuple[LayerReport, list[_Node]]]:
    uses: Counter[str] = Counter()
    for layer in layers:
        nodes = []
        for name in layer.name.split(" + "):
            nodes.append((name, uses[name]))
            uses[name] += 1
        yield layer, nodes
