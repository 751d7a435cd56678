"""Draws the plots of the three questions in docs/exploration.md, and prints their points.

Run it as `python -m benchmarks.questions [dataflow] [sparsity] [banks]`.
"""

import sys
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import tilewright as tw
from benchmarks.dram import DDR3, LPDDR4
from benchmarks.plots import save
from benchmarks.tables import ROOT
from tilewright.accel.dram_timing import latency_cycles

CNN, DECODER = "resnet18", "decoder:smollm2-135m"
TITLES = {CNN: "ResNet-18", "mobilenet_v2": "MobileNetV2", DECODER: "A token of SmolLM2-135M"}
SIDES = (8, 16, 32, 64)
COLOURS = ("#2563a8", "#f08a3c")


def square(config: tw.Config, side: int) -> tw.Config:
    return config.override({"gemm.block_in": side, "gemm.block_out": side, "vector.lanes": side})


def report_of(model: str, config: tw.Config, prune: str | None = None) -> tw.Report:
    return tw.compile(model, config, prune=prune).report()


def dataflow() -> Figure:
    figure = Figure(figsize=(8.5, 5.2), layout="constrained")
    columns = figure.subplots(2, 2, sharex=True).T
    for model, (time, energy) in zip((CNN, DECODER), columns, strict=True):
        time.set(title=TITLES[model], ylabel="time, ms", yscale="log")
        energy.set(ylabel="energy, mJ")
        for flow, colour in zip(("broadcast", "systolic"), COLOURS, strict=True):
            base = tw.Config.load("large").override(
                {"gemm.dataflow": flow, "dram.bytes_per_cycle": 32}
            )
            reports = [report_of(model, square(base, side)) for side in SIDES]
            _line(time, SIDES, [1e3 * each.seconds for each in reports], flow, colour)
            _line(
                energy, SIDES, [1e3 * each.energy_joules_estimate for each in reports], flow, colour
            )
        _label_sides(energy)
        _plain_ticks(time)
        energy.set_ylim(0, 1.1 * energy.get_ylim()[1])
    columns[0][0].legend(frameon=False)
    return figure


def sparsity() -> Figure:
    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    speed, density = figure.subplots(1, 2)
    speed.set(xlabel="area at 45 nm, mm² (estimate)", ylabel="images a second")
    density.set(ylabel="images a second for each mm²")
    for name, colour, nudge in zip(("none", "2:4"), COLOURS, ((6, -10), (-14, 4)), strict=True):
        base = tw.Config().override({"gemm.sparsity": name, "dram.bytes_per_cycle": 16})
        label = f"gemm.sparsity = {name}"
        reports = [report_of(CNN, square(base, side), prune="2:4") for side in SIDES]
        areas = [each.silicon_estimate.area_mm2 for each in reports]
        rates = [1 / each.seconds for each in reports]
        _line(speed, areas, rates, label, colour)
        _line(density, SIDES, [r / a for r, a in zip(rates, areas, strict=True)], label, colour)
        for side, place in zip(SIDES, zip(areas, rates, strict=True), strict=True):
            speed.annotate(str(side), place, nudge, textcoords="offset points", color=colour)
    _label_sides(density)
    speed.margins(0.1)
    density.legend(frameon=False)
    return figure


def banks() -> Figure:
    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    by_side, by_room = figure.subplots(1, 2, sharey=True)
    by_side.set(title="With 256 KiB for activations", ylabel="cycles that banks add, %")
    by_room.set(title="With a 32×32 array", xlabel="activation scratchpad, KiB", xscale="log")
    sizes = (16, 64, 256, 1024)
    for model, colour in zip((CNN, "mobilenet_v2"), COLOURS, strict=True):
        for system, style in ((DDR3, "--"), (LPDDR4, "-")):
            label = f"{TITLES[model]}, {system.dram.standard}"
            added = [_added_by_banks(model, square(system, side)) for side in SIDES]
            _line(by_side, SIDES, added, label, colour, style)
            rooms = (square(system, 32).override({"sram.activation_kib": kib}) for kib in sizes)
            added = [_added_by_banks(model, config) for config in rooms]
            _line(by_room, sizes, added, label, colour, style)
    _label_sides(by_side)
    by_room.set_xticks(sizes, map(str, sizes))
    by_room.minorticks_off()
    by_side.legend(frameon=False)
    return figure


def _added_by_banks(model: str, config: tw.Config) -> float:
    """In percent, over a DRAM with the same bus and the latency of opening one row."""
    ideal = config.override({"dram.standard": "fixed", "dram.latency": latency_cycles(config)})
    return 100 * (report_of(model, config).total_cycles / report_of(model, ideal).total_cycles - 1)


def _line(
    axes: Axes, xs: Sequence[float], ys: Sequence[float], label: str, colour: str, style: str = "-"
) -> None:
    axes.plot(xs, ys, f"o{style}", label=label, color=colour)
    axes.spines[["top", "right"]].set_visible(False)
    points = ", ".join(f"{x:.4g}: {y:.4g}" for x, y in zip(xs, ys, strict=True))
    print(f"{axes.get_title()} {axes.get_ylabel()} ({label}) {points}", flush=True)


def _label_sides(axes: Axes) -> None:
    axes.set(xscale="log", xlabel="array")
    axes.set_xticks(SIDES, [f"{side}×{side}" for side in SIDES])
    axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)


def _plain_ticks(axes: Axes) -> None:
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


PLOTS = {plot.__name__: plot for plot in (dataflow, sparsity, banks)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PLOTS:
        save(PLOTS[name](), ROOT / "docs" / "images" / f"{name}.svg")
