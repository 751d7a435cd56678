"""Writes one file of each stored format with today's code, as a release's fixtures:

    PYTHONPATH=tests python -m support.stored_files tests/fixtures/N

They use the keys and features that the first release lacked. `test_stored_formats.py` opens them.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

import tilewright as tw
from support.language_models import saved_model
from support.onnx_models import floats, make_model, node, saved
from support.registries import scratch_registries
from support.shared import ROOT
from support.units import load_example
from tilewright import graph, te
from tilewright.explore import explore

FIXTURES = ROOT / "tests" / "fixtures"

WORKLOAD = "matmul:300x100x200"
"""What the report, the tuning database and the study are of, on the configuration beside them."""

CONFIG = """format_version = 1
gemm = { block_in = 8, block_out = 8, dataflow = "systolic" }
vector = { lanes = 8 }
sram = { activation_kib = 48, weight_kib = 32 }
dram = { bytes_per_cycle = 4, latency = 50, outstanding_bursts = 4 }
queues = { load = 4 }
units = { line_buffers = false }
host = { launch_cycles = 500 }
"""
SPACE = """format_version = 1

[space]
"dram.standard" = ["fixed", "ddr3-800"]
"""


def write_all(folder):
    """The folder must be new, since a release's fixtures are never written again."""
    folder.mkdir()
    config = folder / "config.toml"
    config.write_text(CONFIG)
    (folder / "space.toml").write_text(SPACE)
    # The first release's sample, with its outputs, serves this module too.
    tw.compile(FIXTURES / "1" / "module.twm", config).save(folder / "module.twm")
    (folder / "report.json").write_text(tw.compile(WORKLOAD, config).report().to_json())
    tw.tune(WORKLOAD, config, db=folder / "tuning.db", trials=40)
    _write_trace(folder)
    _write_report_with_unit(folder)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        explore(WORKLOAD, folder / "space.toml", scratch / "study", config=config, workers=1)
        (folder / "study").mkdir()
        (folder / "study/study.sqlite").write_bytes((scratch / "study/study.sqlite").read_bytes())
        _write_with_sample(_with_state(), floats(6, 8), folder / "state")
        _write_with_sample(_with_ranges(scratch), floats(3, 5, 16), folder / "sizes_vary")
        _write_generation(folder, scratch)


def _write_trace(folder):
    x = te.placeholder((10,), name="x")
    schedule = te.Schedule(te.kernel([x], te.compute((10,), lambda i: x[i] + 1)))
    schedule.vectorize(schedule.split("i", 4)[1])
    te.save_trace(schedule.trace, folder / "trace.json")


def _write_report_with_unit(folder):
    with scratch_registries():
        builder = graph.GraphBuilder("ratios")
        inputs = [builder.input(name, (1, 4, 4, 16), "int8") for name in "ab"]
        builder.output("y", builder.apply(load_example()["Ratio"](), *inputs))
        report = tw.compile(builder.build(), "tiny").report()
    (folder / "report_with_unit.json").write_text(report.to_json())


def _with_state():
    """A layer over the last three steps."""
    builder = graph.GraphBuilder("streaming")
    x = builder.input("x", (1, 8), "float32")
    past = builder.state("past", np.zeros((1, 16), np.float32))
    window = builder.apply(graph.op("concatenate", axis=1), past, x)
    builder.update(past, builder.apply(graph.op("slice", start=(0, 8), size=(1, 16)), window))
    builder.output("y", builder.apply(graph.op("matmul"), window, builder.constant(floats(4, 24))))
    return tw.compile(builder.build(), quantize=floats(20, 8))


def _with_ranges(scratch):
    nodes = [
        node("MatMul", "x w", "hidden"),
        node("Softmax", "hidden", "shares"),
        node("Add", "x shares", "stream"),
        node("LayerNormalization", "stream gain", "normal"),
        node("ReduceMean", "normal", "y", axes=[1]),
    ]
    constants = {"w": floats(16, 16) / 4, "gain": 1 + floats(16) / 8}
    path = saved(make_model(nodes, {"x": [1, "tokens", 16]}, constants), scratch)
    return tw.compile(path, shapes={"x": (1, "1:12", 16)}, quantize=floats(16, 12, 16))


def _write_with_sample(module, x, stem):
    module.save(stem.with_suffix(".twm"))
    np.savez(stem.with_suffix(".npz"), x=x, y=module.run(x).outputs["y"])


def _write_generation(folder, scratch):
    saved_model("llama", scratch / "llama", num_hidden_layers=1)
    with contextlib.chdir(scratch):  # The reports hold the model's name as it is given.
        model = tw.language_model("llama", context=16)
    (folder / "generation.json").write_text(model.generate("ab", tokens=2).to_json())


if __name__ == "__main__":
    (target,) = sys.argv[1:]
    write_all(Path(target))
