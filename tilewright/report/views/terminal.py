"""Reports as lines of text. They are ASCII, and colour only repeats what the words say."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import set_cell_size
from rich.text import Text

from tilewright.report.model import LayerReport, ReportData
from tilewright.report.units import bytes_text, joules_text, percent_text, seconds_text
from tilewright.report.views import wording
from tilewright.report.views.lines import Lines
from tilewright.report.views.losses import lead, losses, time_parts
from tilewright.report.views.names import short_names
from tilewright.report.views.wording import CAUSES, printable

if TYPE_CHECKING:
    from tilewright.report.views.differences import Differences

MOST_LINES = 60
"""What a report keeps to, unless `per_layer` asks for everything."""
_LEAST_ROWS = 6
_TABLE_FRAME_LINES = 3
"""A blank line, the heading, and the line that says what is left out."""
_MOST_OPERATORS = 5
_MOST_REASONS = 2
_MOST_RANGES = 3
_LABEL_CELLS = 26
_BAR_CELLS = 30


def _costliest(costs: Sequence[float], free_lines: int) -> list[int]:
    """The rows of a table that has so many lines: all in their order, or else the costliest."""
    most_rows = max(free_lines - _TABLE_FRAME_LINES, _LEAST_ROWS)
    if len(costs) <= most_rows + 1:
        return list(range(len(costs)))
    return sorted(range(len(costs)), key=lambda row: -costs[row])[:most_rows]


def report_text(
    report: ReportData, width: int = 80, *, per_layer: bool = False, most_lines: int = MOST_LINES
) -> Text:
    """`per_layer` shows every layer, and everything that is known of each."""
    out, below = Lines(width), Lines(width)
    out.paragraph(lead(report), style="bold")
    if report.total_cycles:
        _totals(out, report)
    _time_parts(out, report, per_layer)
    _host_reasons(below, report, per_layer)
    if per_layer:
        _layer_facts(below, report)
    _losses(below, report)
    notes = Lines(width)
    for note in wording.notes(report):
        notes.paragraph(note)
    if notes.lines:
        notes.lines.insert(0, Text())
    free_lines = most_lines - len(out.lines) - len(below.lines) - len(notes.lines)
    _layers(out, report, sys.maxsize if per_layer else free_lines)
    _what_if(below, report)  # It was asked for, so it does not take the layers' room.
    out.lines += below.lines + notes.lines
    return out.text()


def _totals(out: Lines, report: ReportData) -> None:
    out.lines.append(Text())
    read, written = bytes_text(report.dram_read_bytes), bytes_text(report.dram_write_bytes)
    out.paragraph(wording.hardware(report), "Hardware  ")
    work = f"{wording.macs(report, ' MACs')}, {read} read from DRAM, {written} written"
    if weights := wording.weight_reads(report):
        work += f"; {bytes_text(weights)} read from the weight scratchpad"
    out.paragraph(work, "Work      ")
    if banks := report.dram_banks:
        lost = ", ".join(f"{n:,} to {cause}" for cause, n in wording.bank_losses(banks).items())
        hits = percent_text(banks.row_hit_rate)
        out.paragraph(f"{hits} row hit rate; bus cycles lost: {lost}", "DRAM      ")
    shares = (
        f"{name.upper() if name.endswith('ram') else name} "
        + percent_text(joules, report.energy_joules_estimate)
        for name, joules in sorted(report.energy, key=lambda part: -part[1])
    )
    energy = joules_text(report.energy_joules_estimate)
    out.paragraph(f"{energy} (estimate): {', '.join(shares)}", "Energy    ")
    if chip := report.silicon_estimate:
        out.paragraph(wording.silicon(chip), "Silicon   ")


def _time_parts(out: Lines, report: ReportData, per_layer: bool) -> None:
    parts = time_parts(report, None if per_layer else _MOST_OPERATORS)
    if parts:
        counter = f", with cycles from {wording.counted_by(report)}" if report.total_cycles else ""
        out.heading(f"Where the time went{counter}")
    digits, total = len(f"{report.total_cycles:,}"), report.end_to_end_seconds
    for part in parts:
        indent = "    " if part.is_inside else "  "
        (label,) = short_names([part.label], _LABEL_CELLS + 2 - len(indent))
        cycles = "" if part.cycles is None else f"{part.cycles:,}"
        line = Text(set_cell_size(indent + label, _LABEL_CELLS + 2))
        line.append(f" {cycles:>{digits}} {seconds_text(part.seconds):>8}")
        line.append(f" {percent_text(part.seconds, total):>5}")
        room = min(_BAR_CELLS, out.width - line.cell_len - 1)
        if part.color and total and (cells := round(room * min(part.seconds / total, 1))) > 0:
            line.append(" " + "#" * cells, part.color)
        out.lines.append(line)


def _layers(out: Lines, report: ReportData, free_lines: int) -> None:
    def figures(layer: LayerReport) -> list[str]:
        if layer.device == "host":
            return ["-", "-", "-"]
        return [f"{layer.cycles:,}", percent_text(layer.utilization), bytes_text(layer.dram_bytes)]

    seconds = [wording.layer_seconds(report, layer) for layer in report.layers]
    rows = [
        [str(n), x.name, seconds_text(seconds[n]), *figures(x), CAUSES[x.bottleneck].label]
        for n, x in enumerate(report.layers)
    ]
    shown = _costliest(seconds, free_lines)
    out.table(["#", "Layer", "Time", "Cycles", "Util", "DRAM", "Bound by"], rows, ">*>>??<", shown)
    if len(shown) < len(rows):
        share = percent_text(sum(seconds[n] for n in shown), report.end_to_end_seconds)
        out.paragraph(
            f"The costliest {len(shown)} of {len(rows):,} layers ({share}); --per-layer has all."
        )


def _layer_facts(out: Lines, report: ReportData) -> None:
    for number, layer in enumerate(report.layers):
        out.lines.append(Text())
        out.paragraph(layer.name or "-", f"{number} ", "bold")
        for label, fact in wording.layer_facts(report, layer):
            out.paragraph(fact, f"  {label:<14}")


def _host_reasons(out: Lines, report: ReportData, per_layer: bool) -> None:
    by_reason: dict[str, list[int]] = {}
    for number, layer in enumerate(report.layers):
        if layer.device == "host":
            by_reason.setdefault(layer.reason or "", []).append(number)

    def seconds(reason: str) -> float:
        return sum(report.layers[number].host_seconds_estimate for number in by_reason[reason])

    shown = sorted(by_reason, key=seconds, reverse=True)[: None if per_layer else _MOST_REASONS]
    if shown:
        part = f": the costliest {len(shown)} of {len(by_reason)} reasons"
        out.heading("On the host" + (part if len(shown) < len(by_reason) else ""))
    for reason in shown:
        numbers = by_reason[reason]
        listed = wording.ranges(numbers, None if per_layer else _MOST_RANGES)
        handed = bytes_text(sum(report.layers[number].handover_bytes for number in numbers))
        out.paragraph(
            f"{'Layer' if len(numbers) == 1 else 'Layers'} {listed} ({handed} handed over, "
            f"{seconds_text(seconds(reason))}): {reason}.",
            "  ",
        )


def _losses(out: Lines, report: ReportData) -> None:
    if largest := losses(report):
        out.heading("Largest losses")
    for loss in largest:
        share = percent_text(loss.seconds, report.end_to_end_seconds)
        out.paragraph(loss.advice, f"{share:>6} {loss.label:<16}")


def _what_if(out: Lines, report: ReportData) -> None:
    if report.what_if:
        out.heading("What if (each one compiled and simulated)")
    for trial in report.what_if:
        out.paragraph(f"{trial.description}: {wording.outcome(trial)}", "  ")
        out.paragraph(wording.settings(trial), "      ", "dim")


def comparison_text(comparison: Differences, width: int = 80, *, per_layer: bool = False) -> Text:
    out = Lines(width)
    out.paragraph(comparison.summary, style="bold")
    out.lines.append(Text())
    for letter, label, report in zip("AB", comparison.labels, comparison.reports, strict=True):
        out.paragraph(" ".join([f"{label}: {lead(report)}", *wording.age(report)]), f"{letter}  ")
    if changed := comparison.changed_keys:
        out.table(["Configuration", "A", "B"], [list(map(printable, x)) for x in changed], "<>>")
    else:
        out.lines += [Text(), Text("The configurations are the same.")]
    out.table(["Total", "A", "B", "Change", ""], comparison.totals, "<>>>>")
    rows = []
    for row in comparison.rows:
        *figures, before, after = row.cells
        rows.append([row.name, *figures, before if before == after else f"{before} > {after}"])
    free_lines = sys.maxsize if per_layer else MOST_LINES - len(out.lines)
    shown = _costliest([abs(row.gain_seconds) for row in comparison.rows], free_lines)
    out.table(["Layer", "A", "B", "Change", "", "Bound by"], rows, "*>>>?~", shown)
    if len(shown) < len(rows):
        out.paragraph(f"The {len(shown)} of {len(rows):,} that change most. --per-layer has all.")
    return out.text()
