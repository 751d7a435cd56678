"""A run's whole time in words: its parts, its bottleneck and its largest losses."""

import math
from collections import defaultdict
from typing import NamedTuple

from tilewright.accel.timing import BURST_BEATS
from tilewright.report.analysis.causes import LANES_TO_SPARE, bottleneck_of, largest_loss, with_host
from tilewright.report.model import Cause, ReportData
from tilewright.report.units import percent_text, seconds_text
from tilewright.report.views.wording import (
    CAUSES,
    HOST,
    LAUNCH,
    PARTS,
    counted,
    is_device_slower,
    printable,
)

_NOTABLE_SHARE = 0.02
_LISTED_LOSSES = 3
_NAMED_OPERATORS = 3
_WITH_A_CACHE = {
    "bandwidth": "raise dram.bytes_per_cycle, or give the weights fewer bits",
    "pipeline": "make instructions longer, with larger scratchpads",
}
"""A decoder's cache is for one sequence, so it takes no batch."""
_FASTER_DEVICE = "choose a faster dram.standard, or raise dram.data_bits"
_BANKED_LATENCY = "raise dram.outstanding_bursts, or choose a faster dram.standard"
_SPARSE_PADDING = "make the channel counts multiples of twice gemm.block_in, and of gemm.block_out"
_ACCUMULATORS = "sram.accumulator_kib"
_FEWER_ROWS = "give each tile more positions, or trade gemm.block_in for gemm.block_out"
_MORE_CHANNELS = "give that layer more channels and fewer positions"


class TimePart(NamedTuple):
    """A row of where the time went. The rows inside a part add up to it."""

    label: str
    seconds: float
    color: str
    cycles: int | None = None
    is_inside: bool = False


def time_parts(report: ReportData, most_operators: int | None = None) -> list[TimePart]:
    rows = []
    if report.total_cycles:
        rows.append(TimePart("accelerator", report.seconds, "", report.total_cycles))
    for part, cycles in report.breakdown:
        if cycles:
            label, color = PARTS[part]
            rows.append(TimePart(label, report.seconds_of(cycles), color, cycles, is_inside=True))
    if operators := host_operators(report):
        rows.append(TimePart(f"{HOST.label} (estimate)", report.host_seconds_estimate, ""))
    if most_operators and len(operators) > most_operators:
        others = operators[most_operators - 1 :]
        operators[most_operators - 1 :] = [(f"{len(others)} others", sum(s for _, s in others))]
    rows += [TimePart(name, seconds, HOST.color, is_inside=True) for name, seconds in operators]
    if report.launch_seconds_estimate:
        label = f"{_launches(report)} (estimate)"
        rows.append(TimePart(label, report.launch_seconds_estimate, LAUNCH.color))
    return rows


def host_operators(report: ReportData) -> list[tuple[str, float]]:
    """The host's seconds by operator of the model, the costliest first."""
    totals: defaultdict[str, float] = defaultdict(float)
    for layer in report.layers:
        if layer.device == "host":
            whole = {" + ".join(layer.ops): layer.host_seconds_estimate}
            for operator, seconds in (layer.host_seconds_by_operator or whole).items():
                totals[printable(operator)] += seconds
    return sorted(totals.items(), key=lambda pair: -pair[1])


def lead(report: ReportData) -> str:
    model, host = printable(report.model), seconds_text(report.host_seconds_estimate)
    if not report.total_cycles:
        return f"{model} runs wholly on the host, in an estimated {host}."
    estimates = []
    if report.host_seconds_estimate:
        estimates.append(f"{host} in host layers")
    if report.launch_seconds_estimate:
        estimates.append(f"{seconds_text(report.launch_seconds_estimate)} for {_launches(report)}")
    parts = (
        f"{seconds_text(report.seconds)} on the accelerator ({report.total_cycles:,} cycles at "
        f"{percent_text(report.utilization)} utilisation)"
    )
    if estimates:
        parts += f", plus an estimated {' and '.join(estimates)}"
    causes = _causes(report)
    bottleneck, loss = bottleneck_of(causes), largest_loss(causes)
    verdict = _phrase(report, bottleneck)
    if bottleneck == "compute" and loss:
        verdict += f", and the largest loss is {_phrase(report, loss)}"
    total = seconds_text(report.end_to_end_seconds)
    return f"{model} takes {total} end to end: {parts}; the bottleneck is {verdict}."


def bottleneck(report: ReportData) -> Cause:
    """Over the whole run. A report that an earlier release saved names the accelerator's."""
    return bottleneck_of(_causes(report)) if report.total_cycles else "host"


def _causes(report: ReportData) -> dict[Cause, float]:
    host_seconds = report.host_seconds_estimate + report.launch_seconds_estimate
    return with_host(report.causes, report.cycles_of(host_seconds))


def _phrase(report: ReportData, cause: Cause) -> str:
    if cause == "compute":
        return CAUSES[cause].phrase
    share = percent_text(report.seconds_of(_causes(report)[cause]), report.end_to_end_seconds)
    if cause == "host" and not report.host_seconds_estimate:
        return f"launching the accelerator ({share} of the time)"
    return f"{CAUSES[cause].phrase} ({share} of the time)"


def _launches(report: ReportData) -> str:
    return counted(report.launches, "launch", "launches")


class Loss(NamedTuple):
    label: str
    seconds: float
    advice: str


def losses(report: ReportData) -> list[Loss]:
    """The largest over the whole run, leaving out those that are not worth an architect's time."""
    if not report.total_cycles:
        return []
    found = [
        Loss(CAUSES[cause].label, report.seconds_of(cycles), _hardware_advice(report, cause))
        for cause, cycles in report.causes.items()
        if cause != "compute"
    ]
    found.append(Loss(HOST.label, report.host_seconds_estimate, _host_advice(report)))
    found.append(Loss(LAUNCH.label, report.launch_seconds_estimate, _launch_advice(report)))
    notable = [x for x in found if x.seconds > _NOTABLE_SHARE * report.end_to_end_seconds]
    return sorted(notable, key=lambda loss: -loss.seconds)[:_LISTED_LOSSES]


def _hardware_advice(report: ReportData, cause: Cause) -> str:
    worst, layer = max(enumerate(report.layers), key=lambda pair: pair[1].causes.get(cause, 0))
    because = f": {layer.explanation}" if largest_loss(layer.causes) == cause else ""
    remedy = _MORE_CHANNELS if because.endswith(LANES_TO_SPARE) else CAUSES[cause].remedy
    if any("update_rows" in layer.ops for layer in report.layers):
        remedy = _WITH_A_CACHE.get(cause, remedy)
    if cause == "bandwidth" and is_device_slower(report):
        remedy = _FASTER_DEVICE
    if cause == "padding" and layer.skipped_macs:
        remedy = _SPARSE_PADDING
    if cause == "latency" and report.dram_banks:
        remedy = _BANKED_LATENCY
    elif cause == "latency" and _has_too_few_bursts(report):
        remedy = f"raise dram.outstanding_bursts, or {remedy}"
    if cause == "pipeline" and report.config.get("gemm.dataflow") == "systolic":
        remedy = f"raise {_ACCUMULATORS}" if _ACCUMULATORS in because else _FEWER_ROWS
    return printable(f"Most in layer {worst}{because}. To help, {remedy}.")


def _has_too_few_bursts(report: ReportData) -> bool:
    """To fill the bus, however long they are. An earlier release's report has no such key."""
    bursts = report.config.get("dram.outstanding_bursts", math.inf)
    return bool((bursts - 1) * BURST_BEATS < report.config["dram.latency"])


def _host_advice(report: ReportData) -> str:
    costliest = ", ".join(name for name, _ in host_operators(report)[:_NAMED_OPERATORS])
    return f"Most in {costliest}. To help, {CAUSES['host'].remedy}."


def _launch_advice(report: ReportData) -> str:
    if report.launches > 1:
        cause, remedy = "Each stretch of host layers ends a launch", "have fewer of those"
    else:
        cause, remedy = "The accelerator's work is short", "share a launch by --batch"
    return f"{cause}. To help, {remedy}, or lower host.launch_cycles."
