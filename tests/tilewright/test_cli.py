import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from PIL import Image

import tilewright as tw
from support.shared import ROOT, model_file
from tilewright.accel import assembly
from tilewright.accel.isa import Gemm

SMALL = "matmul:4x20x40"


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tilewright", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported and "verify" in done.stdout
    assert not imported & {"numpy", "llvmlite", "amaranth", "simpy", "onnx", "pydantic", "torch"}


def test_run_writes_outputs_and_a_report(cli, tmp_path):
    folder = tmp_path / "résultats 1"
    folder.mkdir()
    x = np.random.default_rng(0).integers(-128, 128, (4, 40), np.int8)
    np.save(folder / "x.npy", x)
    status, out, err = cli(
        *("run", SMALL, "--config", "tiny", "--set", "dram.latency=100"),
        *("--input", folder / "x.npy", "--output", folder / "y.npz", "--json", folder / "r.json"),
    )
    expected = tw.compile(SMALL, tw.Config.load("tiny").override({"dram.latency": 100})).run(x)
    assert (status, err) == (0, "")
    assert f"{expected.report.total_cycles:,} cycles" in out and "random sample" not in out
    np.testing.assert_equal(dict(np.load(folder / "y.npz")), expected.outputs)
    report = json.loads((folder / "r.json").read_text())
    assert (report["macs"], report["config"]["dram.latency"]) == (4 * 20 * 40, 100)


def test_config_prints_a_file_that_loads_back(cli, tmp_path):
    (tmp_path / "a.toml").write_text(cli("config", "large", "--set", "clock_mhz=62.5")[1])
    assert tw.Config.load(tmp_path / "a.toml") == tw.Config.load("large").override(
        {"clock_mhz": 62.5}
    )


def test_compile_dumps_each_stage_and_its_module_is_a_model(cli, tmp_path):
    module = tmp_path / "m.twm"
    assert (
        cli("compile", SMALL, "--config", "tiny", "-o", module, "--dump", tmp_path / "ir")[0] == 0
    )
    stages = [path.read_text() for path in sorted((tmp_path / "ir").iterdir())]
    assert "quantized_matmul" in stages[0] and "tensorize gemm" in stages[-2]
    assert Gemm in map(type, assembly.parse(stages[-1]))
    assert cli("run", module)[1] == cli("run", SMALL, "--config", "tiny")[1]
    assert "8x4 array" in cli("run", module, "--set", "gemm.block_out=4")[1]


def test_inspect_gives_placement_reasons_and_assembly(cli):
    out = " ".join(cli("inspect", SMALL, "--device", "host")[1].split())
    assert "int8[4, 40]" in out and "compiled for the host alone" in out
    listed = assembly.parse(cli("inspect", SMALL, "--asm")[1])
    assert tuple(listed) == tw.compile(SMALL).program.segments[0].instructions


def test_an_image_is_classified(cli, tmp_path):
    path = model_file("resnet8")
    pixels = (np.load(path.with_name("input.npy"))[0].astype(int) + 128).astype(np.uint8)
    Image.fromarray(pixels).resize((64, 64), Image.Resampling.NEAREST).save(tmp_path / "a.png")
    label = np.load(path.with_name("labels.npy"))[0]
    for scaling in ([], ["--mean", "0", "--std", "1,1,1"]):
        assert (
            f"Top classes: {label} ("
            in cli("run", path, "--input", tmp_path / "a.png", *scaling)[1]
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.tflite"], "missing.tflite: there is no such file"),
        (["empty.tflite"], "empty.tflite is empty"),
        (["cut.tflite"], "cut.tflite"),
        ([SMALL, "--set", "gemm.blok_in=8"], "Did you mean 'gemm.block_in'?"),
        ([SMALL, "--set", "dram.latency=0"], "dram.latency"),
        ([SMALL, "--set", "dram.latency"], "--set takes a name and a value"),
        ([SMALL, "--config", "huge"], "'huge' is neither a file nor a preset"),
        ([SMALL, "--device", "tpu"], "unknown device 'tpu'"),
        ([SMALL, "--batch", "0"], "batch must be at least 1"),
        ([SMALL, "--input", "wrong.npy"], "has shape [4, 40] and was given [3, 3]"),
        ([SMALL, "--input", "cut.npy"], "cut.npy is damaged"),
        ([SMALL, "--input", "objects.npy"], "objects.npy is damaged, or holds no plain arrays"),
        ([SMALL, "--input", "missing.npy"], "cannot read missing.npy"),
        (["resnet8", "--input", "empty.tflite"], "is not a .npy, .npz or image file"),
        ([SMALL, "--waves", "w.vcd"], "only the RTL has waveforms"),
        ([SMALL, "--json", "nowhere/r.json"], "its folder does not exist"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(
    cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    np.save("wrong.npy", np.zeros((3, 3), np.int8))
    np.save("objects.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "wrong.npy").read_bytes()[:-4])
    (tmp_path / "cut.tflite").write_bytes(b"\x1c\0\0\0TFL3\0\0")
    (tmp_path / "empty.tflite").touch()
    (tmp_path / "y.npz").write_text("earlier")
    status, out, err = cli("run", *arguments, "--output", "y.npz")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: ") and message in err
    assert (tmp_path / "y.npz").read_text() == "earlier"


def test_threads_change_no_value(cli, tmp_path):
    for threads in (1, 2):
        options = "--device", "host", "--threads", threads, "--output", tmp_path / f"{threads}.npz"
        assert cli("run", "matmul:256x64x64", *options)[0] == 0
    np.testing.assert_equal(dict(np.load(tmp_path / "1.npz")), dict(np.load(tmp_path / "2.npz")))


def test_the_version_is_the_projects(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert cli("--version") == (0, f"tilewright {project['version']}\n", "")


@pytest.mark.parametrize("module", ["typer", "numpy", "simpy"])
@pytest.mark.parametrize("disguise", ["", "ImportError"])
def test_ctrl_c_in_the_middle_of_an_import_is_a_quiet_exit(module, disguise):
    script = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise {disguise}

sys.addaudithook(interrupt)
runpy.run_module("tilewright", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script, "run", SMALL], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_a_librarys_warning_is_hidden_and_our_own_is_a_note(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import numpy\nfrom tilewright import te\nnumpy.float32(1e300)\nte.where(False, 1, 2)\n"
    )
    command = [sys.executable, "-m", "tilewright", "run", SMALL, "--plugin", tmp_path / "plugin.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.startswith("note: the condition of `where`") and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f():\n    return 1 / 0\n\nf()\n", "mine.py, line 2: ZeroDivisionError"),
        ("import json\njson.loads('')\n", "mine.py, line 2: JSONDecodeError"),
        ("x = 1\ndef (\n", "mine.py: SyntaxError: invalid syntax (mine.py, line 2)"),
        ("import tilewright\ntilewright.Config.load('tinny')\n", "mine.py, line 2: "),
    ],
)
def test_a_mistake_in_a_plug_in_is_one_error_with_its_line(cli, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    status, _, err = cli("config", "--plugin", tmp_path / "mine.py")
    assert status == 2 and message in err
