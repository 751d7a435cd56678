"""The words and colours that every view shares."""

import math
import re
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tilewright.accel.timing import ceil_div
from tilewright.report.model import (
    UNIT_CATEGORY,
    BankReport,
    Cause,
    LayerReport,
    ReportData,
    SiliconEstimate,
    WhatIf,
)
from tilewright.report.units import (
    bytes_text,
    count_text,
    joules_text,
    number_text,
    percent_text,
    seconds_text,
    watts_text,
)

ENERGY_NOTE = (
    "Energy is an estimate: access counts times the configuration's energy.* costs, whose defaults "
    "are 45 nm figures from Horowitz (ISSCC 2014). It leaves out leakage, clocks and the host."
)


class Part(NamedTuple):
    label: str
    color: str


_UNIT_COLORS = ("#5aa13c", "#12707f", "#7a9a1e", "#5b4bb0", "#3cb4c8", "#1e7a45")
_T = TypeVar("_T")


class _WithUnits(dict[str, _T]):
    """A table that also has an entry for any plug-in unit, which is made from the unit's name."""

    def __init__(self, of_unit: Callable[[str], _T], entries: dict[str, _T]) -> None:
        super().__init__(entries)
        self._of_unit = of_unit

    def __missing__(self, category: str) -> _T:
        if not (unit := UNIT_CATEGORY.match(category)):
            raise KeyError(category)
        return self._of_unit(unit[1])


def _unit_part(name: str) -> Part:
    return Part(f"{name} unit", _UNIT_COLORS[zlib.crc32(name.encode()) % len(_UNIT_COLORS)])


# Cool colours for a busy engine and warm ones for a waiting one.
_BUILT_IN_PARTS = {
    "useful": Part("useful work", "#1f5fa8"),
    "padding": Part("padding waste", "#8dbbe6"),
    "depthwise": Part("depthwise under-use", "#9a8fd0"),
    "vector": Part("vector work", "#2a9d8f"),
    "pipeline": Part("pipeline fill", "#aab2bd"),
    "waiting_for_weights": Part("waiting for weights", "#d1495b"),
    "waiting_for_activations": Part("waiting for activations", "#f08a3c"),
    "waiting_for_stores": Part("waiting for stores", "#f2c94c"),
    "waiting_for_instructions": Part("waiting for instructions", "#7a4b3a"),
}
PARTS = _WithUnits(_unit_part, _BUILT_IN_PARTS)
HOST = Part("host layers", "#4a5462")
LAUNCH = Part("launches", "#c2569e")

STALLS = {
    "load": PARTS["waiting_for_activations"].label,
    "weights": PARTS["waiting_for_weights"].label,
    "compute": "waiting for the compute engine",
    "store": PARTS["waiting_for_stores"].label,
    "fetch": PARTS["waiting_for_instructions"].label,
}


class Words(NamedTuple):
    label: str
    phrase: str
    remedy: str


def _unit_words(name: str) -> Words:
    return Words(f"{name} unit", f"the {name} unit", "make its instructions take fewer cycles")


_BUILT_IN_CAUSES: dict[Cause, Words] = {
    "compute": Words("compute", "the array itself", "raise gemm.block_in or gemm.block_out"),
    "padding": Words(
        "padding",
        "padding of channels to the array's size",
        "choose gemm.block_in and gemm.block_out to divide the channel counts",
    ),
    "depthwise": Words(
        "depthwise", "depthwise under-use of the array", "raise gemm.block_out and vector.lanes"
    ),
    "vector": Words(
        "vector unit", "the vector unit", "raise vector.lanes, and gemm.block_out if they are equal"
    ),
    "pipeline": Words(
        "pipeline fill",
        "pipeline fill between short instructions",
        "make instructions longer, with --batch or larger scratchpads",
    ),
    "bandwidth": Words(
        "DRAM bandwidth",
        "DRAM bandwidth",
        "raise dram.bytes_per_cycle, or share weights by --batch",
    ),
    "latency": Words("DRAM latency", "DRAM latency", "lower dram.latency"),
    "activation_sram": Words(
        "activation SRAM",
        "the activation scratchpad, whose size forces spills and reloads",
        "raise sram.activation_kib",
    ),
    "weight_sram": Words(
        "weight SRAM", "the weight scratchpad, whose size forces reloads", "raise sram.weight_kib"
    ),
    "host": Words("host", "the host", "see why they are there, or raise host.clock_mhz"),
}
CAUSES = _WithUnits(_unit_words, _BUILT_IN_CAUSES)

_DEVICES = {"sim": "the simulator", "rtl": "the RTL"}
_UNCOUNTED_LAUNCHES = (
    "An earlier release saved this report: launches cost nothing in it, and its estimate of host "
    "layers may be higher."
)


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def title(report: ReportData) -> str:
    return printable(report.file or report.model)


def age(report: ReportData) -> list[str]:
    """A remark, if its times cannot be set beside today's."""
    return [] if "host.launch_cycles" in report.config else [_UNCOUNTED_LAUNCHES]


def silicon(chip: SiliconEstimate) -> str:
    return (
        f"{number_text(chip.area_mm2)} mm2{uncounted(chip.uncounted_units)}, "
        f"{number_text(chip.tops_per_watt)} TOPS/W, leaks {watts_text(chip.leakage_watts)} "
        f"({chip.node_nm} nm estimate: Yosys, CACTI)"
    )


def uncounted(units: Sequence[str]) -> str:
    """What follows an area that leaves some units out."""
    return f" without {', '.join(map(printable, units))}" if units else ""


def notes(report: ReportData) -> list[str]:
    return [*map(printable, report.notes), *age(report)]


def ranges(numbers: Sequence[int], most: int | None = None) -> str:
    """As in '0-3, 7', or with `most` ranges '0-3 and 1 more'."""
    present = set(numbers)
    firsts = [number for number in numbers if number - 1 not in present]
    lasts = [number for number in numbers if number + 1 not in present]
    shown = list(zip(firsts, lasts, strict=True))[:most]
    text = ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in shown)
    hidden = len(numbers) - sum(b - a + 1 for a, b in shown)
    return f"{text} and {hidden} more" if hidden else text


def hardware(report: ReportData) -> str:
    config = report.config
    sram_kib = sum(
        value
        for key, value in config.items()
        if key.startswith("sram.") and key.endswith("_kib") and isinstance(value, int)
        if 0 < value < 1 << 32
    )
    return (
        f"{config['gemm.block_in']}x{config['gemm.block_out']} {_array(report)} at "
        f"{config['clock_mhz']:g} MHz, {bytes_text(sram_kib * 1024)} SRAM, "
        f"DRAM {config['dram.bytes_per_cycle']} B/cycle, {_dram(report)}{_units(report)}"
    )


def _array(report: ReportData) -> str:
    if report.config.get("gemm.dataflow") == "systolic":
        return "systolic array"
    return "2:4 sparse array" if report.config.get("gemm.sparsity") == "2:4" else "array"


def macs(part: ReportData | LayerReport, unit: str = "") -> str:
    skipped = f" ({count_text(part.skipped_macs)} skipped)" if part.skipped_macs else ""
    return f"{count_text(part.macs)}{unit}{skipped}"


def weight_reads(report: ReportData) -> int:
    """The bytes that the array reads from the weight scratchpad."""
    return sum(layer.sram_read_bytes.get("weight", 0) for layer in report.layers)


def _dram(report: ReportData) -> str:
    if not report.dram_banks:
        return f"latency {report.config['dram.latency']}"
    standard, peak = printable(str(report.config.get("dram.standard"))), report.peak_bytes_per_cycle
    return f"{standard}, which gives {peak:.3g}" if is_device_slower(report) else standard


def is_device_slower(report: ReportData) -> bool:
    """Than the bus, which then does not set the bandwidth."""
    return bool(report.peak_bytes_per_cycle < report.config["dram.bytes_per_cycle"])


def bank_losses(banks: BankReport) -> dict[str, int]:
    return {
        "row conflicts": banks.conflict_cycles,
        "closed rows": banks.activation_cycles,
        "turnaround": banks.turnaround_cycles,
        "refresh": banks.refresh_cycles,
    }


def _units(report: ReportData) -> str:
    """The plug-in units that the design has, and any units that it leaves out."""
    names = {key: unit[1] for key in report.config if (unit := UNIT_CATEGORY.match(key))}
    groups = {
        "with": [names[key] for key in names if key in dict(report.breakdown)],
        "without": [names[key] for key in names if not report.config[key]],
    }
    return "".join(f", {word} {' + '.join(units)}" for word, units in groups.items() if units)


def typeset(text: str) -> str:
    """The terminal's ASCII units, with the proper prefix."""
    return re.sub(r"(?<=\d )u(?=[sJ]\b)", "µ", text)


def counted_by(report: ReportData) -> str:
    return _DEVICES.get(report.device, printable(report.device))


def change(ratio: float, fewer: str = "fewer", more: str = "more") -> str:
    """As in '31% fewer'."""
    if abs(ratio - 1) < 0.0005:
        return "the same"
    return f"{percent_text(abs(ratio - 1))} {fewer if ratio < 1 else more}"


def outcome(trial: WhatIf) -> str:
    changes = [
        f"{change(trial.cycle_ratio)} cycles",
        f"{change(trial.energy_ratio, 'less')} energy",
    ]
    if trial.time_ratio is not None:
        changes.insert(0, f"{change(trial.time_ratio, 'less')} time")
    return ", ".join(changes)


def settings(trial: WhatIf) -> str:
    return printable(" ".join(f"--set {key}={value}" for key, value in trial.changes.items()))


def layer_seconds(report: ReportData, layer: LayerReport) -> float:
    """Without the launch that it may begin."""
    return report.seconds_of(layer.cycles) + layer.host_seconds_estimate


def layer_facts(report: ReportData, layer: LayerReport) -> list[tuple[str, str]]:
    """What a table of layers has no room for."""
    facts = [("Operators", " + ".join(layer.ops)), ("MACs", macs(layer))]
    if layer.device == "host":
        shares = (f"{seconds_text(s)} {op}" for op, s in layer.host_seconds_by_operator.items())
        whole = seconds_text(layer.host_seconds_estimate)
        facts += [
            ("On the host", layer.reason or ""),
            ("Handed over", bytes_text(layer.handover_bytes)),
            ("Time", f"{', '.join(shares) or whole} (estimate)"),
        ]
    else:
        if layer.launch_seconds_estimate:
            launch = seconds_text(layer.launch_seconds_estimate)
            facts.append(("Launch", f"{launch} (estimate), before it"))
        parts = (f"{n:,} {PARTS[part].label}" for part, n in layer.breakdown if n)
        dram = {"read": layer.dram_read_bytes, "written": layer.dram_write_bytes}
        dram |= {"reloaded": layer.reloaded_bytes, "spilled": layer.spilled_bytes}
        facts += [
            ("Cycles", ", ".join(parts)),
            ("Bound by", CAUSES[layer.bottleneck].label),
            ("Largest loss", layer.explanation),
            ("Roofline", _roofline(report, layer)),
            ("Tiling", layer.tiling),
            ("Instructions", count_text(layer.instructions)),
            ("DRAM", _sizes(dram)),
            ("SRAM reads", _sizes(layer.sram_read_bytes)),
            ("SRAM writes", _sizes(layer.sram_write_bytes)),
            ("Energy", f"{joules_text(layer.energy_joules_estimate)} (estimate)"),
        ]
    return [(label, printable(text)) for label, text in facts if text]


def _roofline(report: ReportData, layer: LayerReport) -> str:
    """Only the measured bottleneck is ever said to bind a layer. These are two needs of it."""
    array = ceil_div(layer.made_macs, report.multipliers)
    bus = math.ceil(layer.dram_bytes / report.peak_bytes_per_cycle)
    text = f"its MACs need {array:,} cycles of the array, and its bytes {bus:,} of the bus"
    if layer.roofline_bound == "memory" and layer.bottleneck == "compute":
        text += ", which mostly overlap other work"
    return text


def _sizes(sizes: dict[str, int]) -> str:
    return ", ".join(f"{bytes_text(size)} {what}" for what, size in sizes.items() if size)
