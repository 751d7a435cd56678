"""What `tilewright run` leaves out when nobody asks for values."""

import gc
import json
import subprocess
import sys

import numpy as np

import tilewright as tw
from support.kernels import refused
from support.shared import shared
from tilewright.runtime.executor import Executor

_LIST_IMPORTS = """
import json, sys
from tilewright.cli import main
try:
    main(sys.argv[1:])
finally:
    print(json.dumps(list(sys.modules)), file=sys.stderr)
"""
_ONLY_FOR_VALUES = {"llvmlite", "tilewright.runtime.executor", "tilewright.tensorize_intrins.cpu"}
_FOR_OTHER_WORK = {"amaranth", "jinja2", "onnx", "plotly", "PIL", "sqlite3", "tflite", "torch"}
_FOR_OTHER_WORK |= {"tilewright.cli.commands.explore", "tilewright.compiler.serialize"}


def imported_by(*arguments):
    command = [sys.executable, "-c", _LIST_IMPORTS, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(json.loads(done.stderr.splitlines()[-1]))


def test_a_run_with_a_host_layer_imports_a_back_end_only_to_write_outputs(tmp_path):
    model = shared("models/kws/model.tflite")
    assert imported_by("run", model) & (_ONLY_FOR_VALUES | _FOR_OTHER_WORK) == set()
    assert imported_by("run", model, "--output", tmp_path / "y.npz") >= _ONLY_FOR_VALUES


def test_values_are_computed_only_on_request_and_change_no_figure(cli, tmp_path, monkeypatch):
    runs, real = [], Executor.run
    monkeypatch.setattr(Executor, "run", lambda *given: runs.append(given) or real(*given))
    reports = tmp_path / "without.json", tmp_path / "with.json"
    assert cli("run", "matmul:8x8x8", "--json", reports[0])[0] == 0
    assert not runs
    assert cli("run", "matmul:8x8x8", "--json", reports[1], "--output", tmp_path / "y.npz")[0] == 0
    assert len(runs) == 1 and [a.shape for a in np.load(tmp_path / "y.npz").values()] == [(8, 8)]
    without, with_values = (json.loads(path.read_text()) for path in reports)
    assert "random sample" in with_values["notes"].pop()
    assert without == with_values


def test_compiling_leaves_the_collectors_pace_as_it_was():
    before = gc.get_threshold()
    tw.compile("matmul:8x8x8").report()
    with refused("there is no such file"):
        tw.compile("missing.tflite")
    assert gc.get_threshold() == before
