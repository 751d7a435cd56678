"""What differs between two reports, in all and layer by layer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilewright.accel.config import Config
from tilewright.report.analysis.causes import bottleneck_of
from tilewright.report.model import Cause, LayerReport, ReportData
from tilewright.report.units import bytes_text, joules_text, number_text, percent_text, seconds_text
from tilewright.report.views.losses import bottleneck
from tilewright.report.views.wording import (
    CAUSES,
    PARTS,
    change,
    layer_seconds,
    printable,
    uncounted,
    weight_reads,
)

_Format = Callable[[float], str]


class Side(NamedTuple):
    """One report's share of a row."""

    layers: list[LayerReport]
    seconds: float
    has_same_clock: bool
    """As the other report. If not, cycles do not say which is faster."""

    @property
    def is_in_cycles(self) -> bool:
        return self.has_same_clock and {layer.device for layer in self.layers} == {"accel"}

    @property
    def text(self) -> str:
        """Its cycles, or its time if the host has a part in it or the clocks differ."""
        if self.is_in_cycles:
            return f"{self.cycles:,}"
        return seconds_text(self.seconds) if self.layers else "-"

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
    def sides(self) -> tuple[Side, Side]:
        return self.a, self.b

    @property
    def gain_seconds(self) -> float:
        return self.a.seconds - self.b.seconds

    @property
    def cells(self) -> list[str]:
        """Both costs, the change as an amount and as a share, and both bottlenecks."""
        a, b = self.sides
        if not (a.layers and b.layers):
            changes = ["-", "-"]
        elif a.is_in_cycles and b.is_in_cycles:
            changes = _changes(a.cycles or 0, b.cycles or 0, _count_text)
        else:
            changes = _changes(a.seconds, b.seconds, seconds_text)
        bounds = (CAUSES[side.bottleneck].label if side.bottleneck else "-" for side in (a, b))
        return [a.text, b.text, *changes, *bounds]


@dataclass(frozen=True)
class Differences:
    """Report `b` against report `a`."""

    a: ReportData
    b: ReportData
    labels: tuple[str, str] = ("A", "B")

    @property
    def reports(self) -> tuple[ReportData, ReportData]:
        return self.a, self.b

    @property
    def summary(self) -> str:
        a, b = (report.end_to_end_seconds for report in self.reports)
        times = f"{seconds_text(b)} against {seconds_text(a)}"
        if a == b:
            text = f"A and B both take {seconds_text(a)} end to end"
        elif a and b and change(b / a) != change(1):
            text = f"B takes {change(b / a, 'less')} time end to end than A ({times})"
        else:
            text = f"B takes {times} for A, end to end"
        a, b = self.a.total_cycles, self.b.total_cycles
        if a == b:
            text += f", with the same {a:,} cycles"
        else:
            text += f", with {abs(b - a):,} {'fewer' if b < a else 'more'} cycles"
            text += f" ({b:,} against {a:,})"
        before, after = (CAUSES[bottleneck(report)].label for report in self.reports)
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
    def totals(self) -> list[list[str]]:
        """A label, both values, and the change as an amount and as a share."""

        def row(label: str, value: Callable[[ReportData], float], text: _Format) -> list[str]:
            a, b = value(self.a), value(self.b)
            return [label, text(a), text(b), *_changes(a, b, text)]

        of_a, of_b = dict(self.a.breakdown), dict(self.b.breakdown)
        parts = [(part, of_a.get(part, 0), of_b.get(part, 0)) for part in of_a | of_b]
        return [
            row("end to end", lambda r: r.end_to_end_seconds, seconds_text),
            row("  accelerator", lambda r: r.seconds, seconds_text),
            row("  host layers (estimate)", lambda r: r.host_seconds_estimate, seconds_text),
            row("  launches (estimate)", lambda r: r.launch_seconds_estimate, seconds_text),
            row("cycles", lambda r: r.total_cycles, _count_text),
            *(
                [f"  {PARTS[part].label}", f"{a:,}", f"{b:,}", *_changes(a, b, _count_text)]
                for part, a, b in parts
                if a or b
            ),
            row("utilisation (%)", lambda r: 100 * r.utilization, number_text),
            row("DRAM traffic", lambda r: r.dram_read_bytes + r.dram_write_bytes, bytes_text),
            row("weight scratchpad reads", weight_reads, bytes_text),
            row("energy (estimate)", lambda r: r.energy_joules_estimate, joules_text),
            *self._silicon_rows(),
        ]

    def _silicon_rows(self) -> list[list[str]]:
        a, b = self.a.silicon_estimate, self.b.silicon_estimate
        if not (a and b):
            return []
        units = sorted({*a.uncounted_units, *b.uncounted_units})
        figures = {
            f"area (mm2, estimate){uncounted(units)}": (a.area_mm2, b.area_mm2),
            "TOPS/W (estimate)": (a.tops_per_watt, b.tops_per_watt),
        }
        return [
            [label, *map(number_text, pair), *_changes(*pair, number_text)]
            for label, pair in figures.items()
        ]

    @cached_property
    def rows(self) -> list[Row]:
        return list(_match(self.a, self.b))


def _count_text(count: float) -> str:
    return f"{count:,.0f}"


def _changes(a: float, b: float, text: _Format) -> list[str]:
    if a == b:
        return ["0", "0%"]
    sign = "+" if b > a else "-"
    if b >= 10 * a:
        share = f"{b / a:.0f}x" if b < 1e6 * a else "-"
    else:
        share = sign + percent_text(abs(b - a), a)
    return [sign + text(abs(b - a)), share]


_Node = tuple[str, int]
"""A name, and how many nodes of the same report had it before."""


def _match(*reports: ReportData) -> Iterator[Row]:
    entries = [(side, *entry) for side, r in enumerate(reports) for entry in _nodes(r.layers)]
    holders: dict[_Node, list[int]] = {}
    for index, (_, _, nodes) in enumerate(entries):
        for node in nodes:
            holders.setdefault(node, []).append(index)
    seen: set[int] = set()
    has_same_clock = len({report.config["clock_mhz"] for report in reports}) == 1
    for first in range(len(entries)):
        group, frontier = [], [first]
        while frontier:
            if (index := frontier.pop()) not in seen:
                seen.add(index)
                group.append(index)
                frontier += [other for node in entries[index][2] for other in holders[node]]
        if members := [entries[index] for index in sorted(group)]:
            nodes = list(dict.fromkeys(node for _, _, own in members for node in own))
            sides = []
            for which, report in enumerate(reports):
                layers = [layer for side, layer, _ in members if side == which]
                seconds = sum(layer_seconds(report, layer) for layer in layers)
                sides.append(Side(layers, seconds, has_same_clock))
            yield Row(printable(" + ".join(name for name, _ in nodes)), *sides)


def _nodes(layers: Sequence[LayerReport]) -> Iterator[tuple[LayerReport, list[_Node]]]:
    uses: Counter[str] = Counter()
    for layer in layers:
        nodes = []
        for name in layer.name.split(" + "):
            nodes.append((name, uses[name]))
            uses[name] += 1
        yield layer, nodes
