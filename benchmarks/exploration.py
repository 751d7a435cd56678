"""One ResNet-18 design point beside ZigZag's, and a sweep on two workers beside one."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cycles import MLPERF_TINY
from benchmarks.peers import Peers
from benchmarks.tables import ROOT, markdown

LEAST_LEAD_OVER_ZIGZAG = 20
LEAST_GAIN_FROM_TWO_WORKERS = 1.6

# Both run in a fresh process and start the clock after their imports. Both search for a mapping
# of each layer onto a 32×32 array, and return cycles and energy.
OURS = """
import time
from tilewright import Config, compile
from tilewright.compiler.frontends import load_graph
from tilewright.hw_rtl.synthesis.area_model import estimate
start = time.perf_counter()
config = Config.load("large")
compile(load_graph("resnet18"), config).report(), estimate(config)
print(time.perf_counter() - start)
"""
ZIGZAG = """
import importlib.metadata, importlib.resources, time
from zigzag.api import get_hardware_performance_zigzag
inputs = importlib.resources.files("zigzag") / "inputs"
files = ("workload/resnet18.onnx", "hardware/tpu_like.yaml", "mapping/tpu_like.yaml")
start = time.perf_counter()
get_hardware_performance_zigzag(*(str(inputs / f) for f in files), loma_show_progress_bar=False)
print(importlib.metadata.version("zigzag-dse"), time.perf_counter() - start)
"""


def printed_by(*command: str | Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return finished.stdout.split()


def sweep_seconds(models: Path, workers: int) -> float:
    """The whole command, from starting Python to the last file."""
    files = [models.absolute() / name / "model.tflite" for name in MLPERF_TINY]
    options = ("--space", ROOT / "examples/space.toml", "--study", "study", f"--workers={workers}")
    start = time.perf_counter()
    printed_by(sys.executable, "-m", "tilewright", "explore", *files, *options)
    return time.perf_counter() - start


def row(what: str, ours: float, peer: str, theirs: float, target: float) -> tuple[str, ...]:
    verdict = f"{target}×, {'met' if theirs / ours >= target else 'MISSED'}"
    return what, f"{ours:.1f} s", peer, f"{theirs:.1f} s", f"{theirs / ours:.1f}×", verdict


def table(models: Path, peers: Peers) -> str:
    ours = float(printed_by(sys.executable, "-c", OURS)[-1])
    *_, version, theirs = printed_by(peers.python, "-c", ZIGZAG)
    one, two = sweep_seconds(models, 1), sweep_seconds(models, 2)
    point, sweep = "One ResNet-18 design point", "examples/space.toml over MLPerf Tiny, two workers"
    rows = (
        row(point, ours, f"ZigZag {version}", float(theirs), LEAST_LEAD_OVER_ZIGZAG),
        row(sweep, two, "one worker", one, LEAST_GAIN_FROM_TWO_WORKERS),
    )
    return markdown(("Work", "Time", "Beside", "Its time", "Speed-up", "Target"), rows)
