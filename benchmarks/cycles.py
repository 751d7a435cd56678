"""Cycles on the RTL with the host's layers, beside the Ethos-U85's and VTA's."""

from pathlib import Path
from typing import NamedTuple

import tilewright as tw
from benchmarks.peers import Peers
from benchmarks.plots import save
from benchmarks.tables import ROOT, markdown

MLPERF_TINY = ("resnet8", "kws", "vww", "ad01")
OTHER_FILES = ("mobilenet_v1_uint8", "mobilenet_v2", "ssd_mobilenet_v3")
WHOLE_MODELS = ("yolov8n", "fastestdet", "palm_detection", "deeplab", "ds_cnn_int16")
BUILT_IN = ("resnet18", "matmul:1024x512x64")
VTA_INNER_CONVOLUTIONS = 7_729_601
_ROOM_FOR_A_LABEL = 0.24
_HEADINGS = (
    *("Model", "MACs", "Launches", "RTL cycles", "Utilisation", "End to end"),
    *("Peer", "Its cycles", "Ours ÷ its"),
)


class Row(NamedTuple):
    name: str
    macs: int
    launches: int
    cycles: int
    host_cycles: int = 0
    peer: str = ""
    peer_cycles: int = 0

    @property
    def end_to_end(self) -> int:
        return self.cycles + self.host_cycles


def _row(name: str, report: tw.Report) -> Row:
    host_cycles = round(report.host_seconds_estimate * tw.Config().clock_mhz * 1e6)
    return Row(name, report.macs, report.launches, report.total_cycles, host_cycles)


def measure(models: Path, peers: Peers) -> list[Row]:
    rows = []
    for name in (*MLPERF_TINY, *OTHER_FILES, *WHOLE_MODELS):
        if (path := models / name / "model.tflite").exists():
            row = _row(name, tw.compile(path).run(device="rtl").report)
            rows.append(row._replace(peer="Ethos-U85", peer_cycles=peers.vela(path, "u85")[0]))
    for name in BUILT_IN:
        report = tw.compile(name).run(device="rtl").report
        rows.append(_row(f"{name} (built-in)", report))
        if name == "resnet18":
            _, *inner = (x for x in report.layers if x.macs and "quantized_conv2d" in x.ops)
            macs, cycles = sum(x.macs for x in inner), sum(x.cycles for x in inner)
            row = Row("resnet18, 19 inner convs", macs, report.launches, cycles)
            rows.append(row._replace(peer="VTA", peer_cycles=VTA_INNER_CONVOLUTIONS))
    return rows


def table(models: Path, peers: Peers) -> str:
    rows, multipliers = measure(models, peers), tw.Config().multipliers
    draw([row for row in rows if row.peer], ROOT / "docs" / "images" / "cycles.svg")
    lines = []
    for row in rows:
        utilization = f"{row.macs / multipliers / row.cycles:.0%}"
        beside: tuple[object, ...] = ("", "", "")
        if row.peer:
            beside = (row.peer, row.peer_cycles, f"{row.end_to_end / row.peer_cycles:.2f}")
        own = (row.name, row.macs, row.launches, row.cycles, utilization, row.end_to_end)
        lines.append((*own, *beside))
    return markdown(_HEADINGS, lines)


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 0.36 * len(rows) + 1.1), layout="constrained")
    axes = figure.subplots()
    names = [row.name for row in rows]
    shares = [row.end_to_end / row.peer_cycles for row in rows]
    axes.barh(names, 1, color="#dde2e8", label="Peer (the U85's are its compiler's estimates)")
    axes.barh(names, shares, color="#2563a8", label="Tilewright: its RTL, plus host layers")
    for place, row in enumerate(rows):
        is_inside = shares[place] > _ROOM_FOR_A_LABEL
        start, color = (0, "white") if is_inside else (shares[place], "black")
        axes.text(start + 0.01, place, f"{row.end_to_end:,}", color=color, va="center", fontsize=9)
        theirs = f"{row.peer} {row.peer_cycles:,}"
        axes.text(max(shares[place], 1) + 0.01, place, theirs, va="center", fontsize=9)
    axes.axvline(1, color="#8a94a0", linewidth=0.8)
    axes.set(xlim=(0, max(*shares, 1) + 0.45), xticks=[0, 0.5, 1], ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Cycles at 256 MACs per cycle, as a share of the peer's (lower is better)")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    save(figure, path)
