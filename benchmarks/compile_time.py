"""How long compiling takes: beside the first release, and on a wide graph beside a narrow one."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.released import COMMIT, released_sources
from benchmarks.speed import compile_sources
from benchmarks.tables import ROOT, markdown
from tilewright.compiler.frontends.seeded import SeededNetwork
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.ops.shapes import Window

ROUNDS = 5
_MODEL_FILES = ("mobilenet_v2", "yolov8n")
_FEW_BRANCHES, _MANY_BRANCHES = 20, 200

# Each prints the fields of a `_Timing`. The first must also run on the first release.
_COMPILE_AND_REPORT = """
import json, sys, time
start = time.perf_counter()
from tilewright import compile
imported = time.perf_counter()
report = compile(sys.argv[1]).report()
end = time.perf_counter()
print(json.dumps([end - imported, end - start, report.total_cycles, compile.__code__.co_filename]))
"""
_COMPILE_BRANCHES = """
import json, sys, time
start = time.perf_counter()
from tilewright import compile
from benchmarks.compile_time import parallel_convolutions
graph = parallel_convolutions(int(sys.argv[1]))
built = time.perf_counter()
module = compile(graph)
end = time.perf_counter()
cycles = module.report().total_cycles
print(json.dumps([end - built, end - start, cycles, compile.__code__.co_filename]))
"""


class _Timing(NamedTuple):
    seconds: float
    seconds_with_imports: float
    cycles: int
    source_file: str


def release_table(models: Path) -> str:
    compile_sources()
    paths = {name: models / name / "model.tflite" for name in _MODEL_FILES}
    workloads = {name: str(path) for name, path in paths.items() if path.exists()}
    workloads["resnet18 (built-in)"] = "resnet18"
    rows = []
    with released_sources() as released:
        for label, model in workloads.items():
            ours, theirs = _best_in_turns(_COMPILE_AND_REPORT, (model, None), (model, released))
            if not Path(theirs.source_file).is_relative_to(released):
                sys.exit(f"{theirs.source_file} was imported in place of commit {COMMIT}")
            times = f"{ours.seconds:.2f} s", f"{theirs.seconds:.2f} s"
            speed_up = theirs.seconds / ours.seconds
            with_imports = theirs.seconds_with_imports / ours.seconds_with_imports
            ratios = f"{speed_up:.1f}×", f"{with_imports:.1f}×"
            rows.append((label, *times, *ratios, f"{ours.cycles / theirs.cycles:.3f}"))
    headings = ("Model", "Time", f"At {COMMIT}", "Speed-up", "With imports", "Cycles ÷ its")
    return markdown(headings, rows)


def width_table() -> str:
    compile_sources()
    counts = _FEW_BRANCHES, _MANY_BRANCHES
    few, many = _best_in_turns(_COMPILE_BRANCHES, *((str(count), ROOT) for count in counts))
    times = f"{few.seconds:.2f} s", f"{many.seconds:.2f} s"
    row = ("a sum of parallel convolutions", *times, f"{many.seconds / few.seconds:.1f}")
    return markdown(("Workload", *(f"Of {count}" for count in counts), "Ratio"), [row])


def parallel_convolutions(count: int) -> Graph:
    """All read one input, and all come before the first addition, so their results are all live."""
    network = SeededNetwork("parallel")
    x = network.input("x", (1, 8, 8, 16))
    total, *others = (network.conv(f"conv{n}", x, 16, (1, 1), Window()) for n in range(count))
    for number, branch in enumerate(others):
        total = network.add(f"add{number}", total, branch)
    network.output("y", total)
    return network.build()


def _best_in_turns(script: str, *sides: tuple[str, Path | None]) -> list[_Timing]:
    """A side is the script's argument, and a folder to put first on Python's path, if any."""
    rounds = [[_timed(script, *side) for side in sides] for _ in range(ROUNDS)]
    return [min(timings) for timings in zip(*rounds, strict=True)]


def _timed(script: str, argument: str, first_on_path: Path | None) -> _Timing:
    """In a new process, with cold caches."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"TILEWRIGHT_CACHE": folder}
        if first_on_path:
            environment["PYTHONPATH"] = str(first_on_path)
        command = [sys.executable, "-c", script, argument]
        printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return _Timing(*json.loads(printed))
