"""Reports as CSV, with a row for each layer."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from tilewright.report.model import Breakdown, ReportData
from tilewright.report.views.differences import Differences
from tilewright.report.views.wording import printable

_LAYER_COLUMNS = (
    *("name", "ops", "device", "macs", "cycles", "utilization", "bottleneck"),
    *Breakdown.model_fields,
    *("roofline_bound", "roofline_cycles", "instructions"),
    *("dram_read_bytes", "dram_write_bytes", "reloaded_bytes", "spilled_bytes"),
    *("sram_read_bytes", "sram_write_bytes", "energy_joules_estimate", "tiling"),
    *("reason", "handover_bytes", "host_seconds_estimate", "launch_seconds_estimate"),
)
_COMPARISON_COLUMNS = (
    *("name", "cycles_a", "cycles_b", "ratio", "bottleneck_a", "bottleneck_b"),
    *("cycles_change", "seconds_a", "seconds_b"),
)


def report_csv(report: ReportData) -> str:
    of_units = dict.fromkeys(report.breakdown.model_extra or (), 0)
    rows = (
        dict(layer)
        | of_units
        | dict(layer.breakdown)
        | {
            "ops": " + ".join(layer.ops),
            "sram_read_bytes": sum(layer.sram_read_bytes.values()),
            "sram_write_bytes": sum(layer.sram_write_bytes.values()),
        }
        for layer in report.layers
    )
    return csv_text((*_LAYER_COLUMNS, *of_units), rows)


def comparison_csv(comparison: Differences) -> str:
    rows = (
        {
            "name": name,
            "cycles_a": a.cycles,
            "cycles_b": b.cycles,
            "ratio": b.cycles / a.cycles if a.cycles and b.cycles is not None else None,
            "bottleneck_a": a.bottleneck,
            "bottleneck_b": b.bottleneck,
            "cycles_change": None if a.cycles is None or b.cycles is None else b.cycles - a.cycles,
            "seconds_a": a.seconds if a.layers else None,
            "seconds_b": b.seconds if b.layers else None,
        }
        for name, a, b in comparison.rows
    )
    return csv_text(_COMPARISON_COLUMNS, rows)


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
