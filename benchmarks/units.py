"""What each optional unit costs in area and gains in time, from a sweep of examples/units.toml."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.exploration import printed_by
from benchmarks.tables import ROOT, markdown

MODELS = ("kws", "fastestdet", "yolov8n", "palm_detection")


def sweep(files: list[Path]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "points.json")
        options = ("--space", ROOT / "examples/units.toml", "--study", "study", "--json", results)
        printed_by(sys.executable, "-m", "tilewright", "explore", *files, *options)
        points: list[dict[str, Any]] = json.loads(results.read_text())["points"]
    return points


def table(models: Path) -> str:
    names = [name for name in MODELS if (models / name / "model.tflite").exists()]
    points = {
        tuple(key for key, is_built in point["overrides"].items() if not is_built): point
        for point in sweep([models / name / "model.tflite" for name in names])
    }
    whole, rows = points[()], []
    for absent, point in sorted(points.items(), key=lambda item: (len(item[0]), item[0])):
        if 1 < len(absent) < len(whole["overrides"]):
            continue
        label = {0: "Nothing", 1: f"`{''.join(absent)}`"}.get(len(absent), "All of them")
        resources = (point["resources"][kind] for kind in ("luts", "dsps", "brams"))
        times = (
            f"{model['end_to_end_seconds'] * 1e3:.2f} ms" for model in point["models"].values()
        )
        rows.append((label, *resources, f"{point['area'] / whole['area'] - 1:+.1%}", *times))
    return markdown(("Left out", "LUTs", "DSPs", "Block RAMs", "Area", *names), rows)
