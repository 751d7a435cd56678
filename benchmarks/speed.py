"""The toolkit's own time and memory, as whole processes."""

import compileall
import sys
import tempfile
from pathlib import Path

import tilewright as tw
from benchmarks.cycles import MLPERF_TINY
from benchmarks.peers import Convolution, Peers
from benchmarks.processes import Usage, measure
from benchmarks.tables import ROOT, markdown
from tilewright.compiler.frontends.seeded import SeededNetwork
from tilewright.compiler.ops.shapes import Window

ROUNDS = 10
_WITH_VALUES = ("--output", "outputs.npz")


def run(*arguments: str | Path) -> Usage:
    return measure(sys.executable, "-m", "tilewright", "run", *arguments)


def compile_sources() -> None:
    """As pip does on installing, and did for the peers."""
    for folder in ("accel", "compiler", "hw_rtl", "sim", "tensorize_intrins", "tilewright"):
        compileall.compile_dir(ROOT / folder, quiet=1)


def start_up_table(models: Path, peers: Peers) -> str:
    compile_sources()
    rows = []
    for name in MLPERF_TINY:
        path = models / name / "model.tflite"
        rounds = [(run(path).seconds, peers.vela(path, "u65")[1].seconds) for _ in range(ROUNDS)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        rows.append((name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.1f}"))
    return markdown(("Model", "`tilewright run`", "Vela, compiling only", "Ours ÷ Vela's"), rows)


def throughput_table(peers: Peers) -> str:
    compile_sources()
    ours = min(run("resnet18", *_WITH_VALUES) for _ in range(3))
    _, theirs = peers.scale_sim(Convolution(side=29, kernel=3, channels=128, filters=256, stride=2))
    work = {
        "Tilewright: compile and simulate ResNet-18, with values": (
            tw.compile("resnet18").report().macs,
            ours,
        ),
        "SCALE-Sim: time its first 256-channel layer": (14 * 14 * 3 * 3 * 128 * 256, theirs),
    }
    rows, their_rate = [], min(macs for macs, _ in work.values()) / theirs.seconds
    for label, (macs, usage) in work.items():
        costs = f"{usage.seconds:.1f} s", f"{usage.peak_bytes >> 20} MiB"
        rows.append((label, macs, *costs, f"{macs / usage.seconds / their_rate:.0f}×"))
    return markdown(("Work", "MACs", "Time", "Memory", "MACs per second"), rows)


def scaling_table() -> str:
    compile_sources()
    with tempfile.TemporaryDirectory() as folder:
        pairs: dict[str, list[tuple[str | Path, ...]]] = {
            "matmul:2048x1024x1024, ten times the rows": [
                (f"matmul:{rows}x1024x1024",) for rows in (2048, 20480)
            ],
            "resnet18, batch 1 and 10": [("resnet18", "--batch", n) for n in ("1", "10")],
            "a chain of 500 and 5,000 convolutions": [
                (_chain(Path(folder), layers), "--device", "sim") for layers in (500, 5000)
            ],
        }
        rows = []
        for label, commands in pairs.items():
            small, large = (run(*command, *_WITH_VALUES) for command in commands)
            times = f"{small.seconds:.1f} s", f"{large.seconds / small.seconds:.1f}×"
            memory = f"{small.peak_bytes >> 20} MiB", f"{large.peak_bytes / small.peak_bytes:.1f}×"
            rows.append((label, *times, *memory))
    return markdown(("Workload", "Time", "Ten times larger", "Memory", "Ten times larger"), rows)


def _chain(folder: Path, layers: int) -> Path:
    network = SeededNetwork("chain")
    x = network.input("x", (1, 8, 8, 16))
    for number in range(layers):
        x = network.conv(f"conv{number}", x, 16, (1, 1), Window())
    network.output("y", x)
    tw.compile(network.build(), device="host").save(folder / f"{layers}.twm")
    return folder / f"{layers}.twm"
