"""What each optional unit costs in area and gains in time, from `explore`."""

import tempfile
import tomllib
from pathlib import Path

from benchmarks.tables import ROOT, markdown
from tilewright import Config
from tilewright.explore import Point, explore

MODELS = ("kws", "ad01", "fastestdet", "yolov8n", "palm_detection")


def _point_without(keys: list[str], files: list[Path]) -> Point:
    """One design of examples/units.toml, whose whole grid would take hours."""
    config = Config().override(dict.fromkeys(keys, False))
    space = {"space": {"clock_mhz": [config.clock_mhz]}}
    with tempfile.TemporaryDirectory() as study:
        return explore(files, space, study, config=config, workers=1).front[0]


def table(models: Path) -> str:
    names = [name for name in MODELS if (models / name / "model.tflite").exists()]
    files = [models / name / "model.tflite" for name in names]
    keys = list(tomllib.loads((ROOT / "examples/units.toml").read_text())["space"])
    choices = {"Nothing": [], **{f"`{key}`": [key] for key in keys}, "All of them": keys}
    points = {label: _point_without(absent, files) for label, absent in choices.items()}
    rows = []
    for label, point in points.items():
        resources = (point.resources[kind] for kind in ("luts", "dsps", "brams"))
        area = f"{point.area / points['Nothing'].area - 1:+.1%}"
        times = (f"{model.end_to_end_seconds * 1e3:.2f} ms" for model in point.models.values())
        rows.append((label, *resources, area, *times))
    return markdown(("Left out", "LUTs", "DSPs", "Block RAMs", "Area", *names), rows)
