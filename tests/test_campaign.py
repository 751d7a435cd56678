"""The campaign finds a planted fault, shrinks it, and carries on where it stopped."""

from contextlib import closing

import pytest

import tilewright as tw
from campaign.__main__ import main
from campaign.cases import Case, rtl_case, rtl_machine, simulator_case
from campaign.worker import HUNG, NO_ORACLE, Worker
from support import onnx_graphs
from support import tflite_layers as layers
from support.eda import require_compiler
from support.tflite_models import Model
from tilewright.accel.dram_standards import STANDARDS
from tilewright.hw_rtl.netlist import design_key

full = pytest.mark.full

POOLS_WRONGLY = """
from tilewright.accel.units import pool

gather_taps = pool.gather_taps
pool.gather_taps = lambda op, state: gather_taps(op, state) // 2
"""
CRASHES_ON_A_POOL = """
import os
from tilewright.accel.units import pool

pool.gather_taps = lambda op, state: os._exit(7)
"""
LOSES_STORES_UNDER_BACK_PRESSURE = """
from tilewright.hw_rtl.bench import Bench

start = Bench.__init__

def start_badly(self, config, **options):
    start(self, config, **options)
    if options.get("back_pressure_seed") is not None:
        self.run = lambda dram, entry: None

Bench.__init__ = start_badly
"""


@pytest.fixture
def campaign(tmp_path, capsys):
    def run(arguments, fault=""):
        (tmp_path / "fault.py").write_text(fault)
        given = [*arguments.split(), "--folder", tmp_path, "--preload", tmp_path / "fault.py"]
        return main(list(map(str, given))), capsys.readouterr().out

    return run


@pytest.fixture
def pool_between_convolutions(monkeypatch):
    model = Model()
    x = layers.conv(model, model.input((1, 6, 6, 3)), 8)
    x = layers.conv(model, layers.pool(model, "MAX_POOL_2D", x, (2, 2), (1, 1)), 5)
    config = tw.Config.load("tiny").override({"dram.standard": "sdr-100"})
    case = Case(model.to_bytes(x), model.samples, config.to_dict())
    monkeypatch.setattr("campaign.__main__.simulator_case", lambda *_: case)


def operators(case):
    return case.files.operators(case.model)


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        pytest.param(POOLS_WRONGLY, "AssertionError in the simulator's outputs", id="wrong"),
        pytest.param(CRASHES_ON_A_POOL, "the process ended with status 7", id="crash", marks=full),
    ],
)
def test_a_failure_shrinks_to_its_operator_on_the_default_machine(
    fault, failure, campaign, pool_between_convolutions, tmp_path
):
    status, printed = campaign("--graphs 1 --rtl 0", fault)
    saved = tmp_path / "failures" / "sim-0"
    assert status == 1 and f"{saved}: {failure}" in printed
    small, whole = Case.load(saved), Case.load(saved / "whole")
    assert (operators(small), small.config) == (["MAX_POOL_2D"], tw.Config())
    assert operators(whole) == ["CONV_2D", "MAX_POOL_2D", "CONV_2D"]


@full
def test_an_onnx_failure_shrinks_to_its_layer(campaign, monkeypatch, tmp_path):
    drawing = onnx_graphs.Drawing(seed=0, longest=8)
    x = drawing.op("MaxPool", onnx_graphs.twin(drawing, drawing.input), kernel_shape=[2, 2])
    model, samples = onnx_graphs.quantized(drawing, [onnx_graphs.twin(drawing, x).name])
    case = Case(model, samples, tw.Config.load("tiny").to_dict(), format="onnx")
    monkeypatch.setattr("campaign.__main__.simulator_case", lambda *_: case)
    assert campaign("--graphs 1 --rtl 0", POOLS_WRONGLY)[0] == 1
    saved = tmp_path / "failures" / "sim-0"
    layer = [kind for kind in operators(Case.load(saved)) if "uantizeLinear" not in kind]
    assert layer == ["MaxPool"] and campaign(f"--replay {saved}") == (0, "It passes.\n")


@full
def test_a_saved_failure_replays_until_it_is_mended(
    campaign, pool_between_convolutions, tmp_path, cli, monkeypatch
):
    campaign("--graphs 1 --rtl 0", POOLS_WRONGLY)
    monkeypatch.chdir(tmp_path / "failures" / "sim-0")
    assert campaign("--replay .", POOLS_WRONGLY)[0] == 1
    assert campaign("--replay .") == (0, "It passes.\n")
    assert cli("run", "model.tflite", "--config", "config.toml", "--input", "inputs.npz")[0] == 0
    assert campaign("--graphs 1 --rtl 0")[0] == 1
    assert campaign("--graphs 1 --rtl 0 --retry")[0] == 0


@full
def test_parts_and_later_runs_add_up_to_the_whole(campaign, tmp_path):
    assert "0 passed, 0 failed" in campaign("--graphs 4 --rtl 0 --minutes -1")[1]
    assert "2 passed, 0 failed" in campaign("--graphs 4 --rtl 0 --part 2/2")[1]
    done = {path: path.stat().st_ino for path in (tmp_path / "results").iterdir()}
    status, printed = campaign("--graphs 6 --rtl 0")
    assert status == 0 and "simulator: 6 passed, 0 failed, 0 that the oracle" in printed
    assert {path: path.stat().st_ino for path in done} == done
    with pytest.raises(SystemExit, match="holds a campaign with"):
        campaign("--seed 1")


@full
def test_the_rtl_is_checked_under_back_pressure(campaign):
    require_compiler()
    arguments = "--graphs 1 --rtl 1 --machines 1"
    status, printed = campaign(arguments, LOSES_STORES_UNDER_BACK_PRESSURE)
    assert status == 1 and "the RTL's outputs under back-pressure" in printed
    status, printed = campaign(f"{arguments} --retry")
    assert status == 0 and "RTL too: 1 passed" in printed


@full
def test_a_hang_is_a_failure_and_a_model_that_litert_refuses_is_not(tmp_path):
    (tmp_path / "fault.py").write_text(
        "import threading, tilewright\ntilewright.compile = lambda *_: threading.Event().wait()"
    )
    with closing(Worker(10, [tmp_path / "fault.py"])) as worker:
        assert worker.outcome(simulator_case(0, 0)).failure == HUNG
        assert worker.outcome(Case(b"no model", [], {})).failure == NO_ORACLE


def test_cases_follow_from_the_seed_and_share_their_machines_builds():
    assert simulator_case(3, 1).model == simulator_case(3, 1).model != simulator_case(4, 1).model
    as_onnx = simulator_case(3, 5)
    assert as_onnx.format == "onnx" and as_onnx.model == simulator_case(3, 5).model
    configs = [rtl_case(0, number, machines=2).config for number in range(1, 32, 2)]
    assert set(map(design_key, configs)) == {design_key(rtl_machine(0, 1))}
    assert {config.dram.standard for config in configs} == {"fixed", *STANDARDS}
