"""Cycles on the RTL, beside Vela's estimates and VTA's published figure."""

from pathlib import Path
from typing import NamedTuple

import tilewright as tw
from benchmarks.peers import Peers
from benchmarks.tables import ROOT, markdown

MLPERF_TINY = ("resnet8", "kws", "vww", "ad01")
OTHER_FILES = ("mobilenet_v1_uint8", "mobilenet_v2", "ssd_mobilenet_v3")
WHOLE_MODELS = ("yolov8n", "fastestdet", "palm_detection", "deeplab", "ds_cnn_int16")
BUILT_IN = ("mobilenet_v2", "resnet18", "matmul:1024x512x64")
VTA_INNER_CONVOLUTIONS = 7_729_601


class Row(NamedTuple):
    name: str
    macs: int
    cycles: int
    peer: str = ""
    peer_cycles: int = 0


def measure(models: Path, peers: Peers) -> list[Row]:
    rows = []
    for name in (*MLPERF_TINY, *OTHER_FILES):
        if (path := models / name / "model.tflite").exists():
            report = tw.compile(path).run(device="rtl").report
            rows.append(Row(name, report.macs, report.total_cycles, "Vela", peers.vela(path)[0]))
    for name in BUILT_IN:
        report = tw.compile(name).run(device="rtl").report
        rows.append(Row(f"{name} (built-in)", report.macs, report.total_cycles))
        if name == "resnet18":
            inner = [layer for layer in report.layers[1:] if "quantized_conv2d" in layer.ops]
            macs, cycles = sum(x.macs for x in inner), sum(x.cycles for x in inner)
            rows.append(
                Row("resnet18, 19 inner convs", macs, cycles, "VTA", VTA_INNER_CONVOLUTIONS)
            )
    return rows


def table(models: Path, peers: Peers) -> str:
    rows, multipliers = measure(models, peers), tw.Config().multipliers
    draw([row for row in rows if row.peer], ROOT / "docs" / "images" / "cycles.svg")
    lines = []
    for name, macs, cycles, peer, theirs in rows:
        beside = (peer, theirs, f"{cycles / theirs:.2f}") if peer else ("", "", "")
        lines.append((name, macs, cycles, f"{macs / multipliers / cycles:.0%}", *beside))
    return markdown(
        ("Model", "MACs", "RTL cycles", "Utilisation", "Peer", "Its cycles", "Ours ÷ its"), lines
    )


def whole_models_table(models: Path) -> str:
    """Where the time goes when nothing is left out of the count."""
    rows = []
    for name in WHOLE_MODELS:
        if (path := models / name / "model.tflite").exists():
            report = tw.compile(path).run(device="rtl").report
            seconds = report.end_to_end_seconds
            on_host = f"{report.host_seconds_estimate / seconds:.1%}"
            rows.append(
                (name, report.total_cycles, report.launches, on_host, f"{seconds * 1e3:.2f} ms")
            )
    return markdown(("Model", "RTL cycles", "Launches", "In host layers", "End to end"), rows)


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 0.36 * len(rows) + 1.1), layout="constrained")
    axes = figure.subplots()
    names, shares = [row.name for row in rows], [row.cycles / row.peer_cycles for row in rows]
    axes.barh(names, 1, color="#dde2e8", label="Peer (Vela's are compiler estimates)")
    axes.barh(names, shares, color="#2563a8", label="Tilewright, measured on its RTL")
    for place, row in enumerate(rows):
        axes.text(0.01, place, f"{row.cycles:,}", color="white", va="center", fontsize=9)
        axes.text(1.01, place, f"{row.peer} {row.peer_cycles:,}", va="center", fontsize=9)
    axes.set(xlim=(0, 1.25), xticks=[0, 0.25, 0.5, 0.75, 1], ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Cycles at 256 MACs per cycle, as a share of the peer's (lower is better)")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    path.parent.mkdir(exist_ok=True)
    with rc_context({"svg.hashsalt": "tilewright", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
