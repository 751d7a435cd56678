"""`tilewright soc`. CI runs the tests of the small system besides the quick ones."""

import json
import os
import shlex
import shutil
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from litex.tools import litex_term
from litex_boards.platforms import radiona_ulx3s
from onnx import helper, numpy_helper

import tilewright as tw
from support import caches
from support.shared import ROOT, model_file, shared
from support.systems import require_system_tools
from tilewright.accel.boards import BOARDS
from tilewright.cli.commands.soc import _config_on
from tilewright.cli.options import Hardware
from tilewright.hardware import on_board
from tilewright.hw_rtl.soc.bitstream import synthesize_system
from tilewright.hw_rtl.soc.measure import Cycles, Run, run_to_the_end
from tilewright.hw_rtl.soc.memory_map import DRAM_BASE
from tilewright.hw_rtl.soc.simulator import Simulator, library_file
from tilewright.hw_rtl.synthesis.parts import PARTS
from tilewright.soc import Accelerator

FULL = pytest.mark.full
MATMUL = "matmul:4x20x40"
SMALL = ROOT / "examples/small.toml"
SMALL_SYSTEM = "--board", "ulx3s", "--config", SMALL
MLPERF_TINY = "kws", "vww", "ad01", "resnet8"


def silent(*_):
    pass


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def simulate(cli, tmp_path):
    """Gives the outputs and the figures."""
    require_system_tools(simulator=True)

    def run(model, *options, inputs=None):
        if inputs is not None:
            np.savez("in.npz", **inputs)
            options += "--input", "in.npz"
        results = "--output", "out.npz", "--json", "out.json"
        status, out, err = cli("soc", model, "--simulate", *options, *results)
        assert status == 0, err
        figures = json.loads((tmp_path / "out.json").read_text())
        for side in ("predicted", "measured"):
            assert all(f"{cycles:,}" in out for cycles in figures[side].values())
        with np.load("out.npz") as outputs:
            return dict(outputs), figures

    return run


def assert_predicted(figures, end_to_end=0.1):
    for key, share in {"accelerator_cycles": 0.05, "end_to_end_cycles": end_to_end}.items():
        assert figures["predicted"][key] == pytest.approx(figures["measured"][key], rel=share)


@FULL
def test_the_small_system_runs_float_layers_around_a_product(simulate):
    random = np.random.default_rng(0)
    weights = random.integers(-128, 128, (300, 24), np.int8)
    x = random.normal(size=(3, 8, 24)).astype(np.float32)
    builder = tw.graph.GraphBuilder("mixed")
    given = builder.input("x", x[0].shape, "float32")
    steps = builder.apply(tw.graph.op("quantize", scale=2**-5), given)
    product = tw.graph.op("quantized_matmul", output=None)
    sums = builder.apply(product, steps, builder.constant(weights))
    builder.output("y", sums)
    builder.output("z", builder.apply(tw.graph.op("dequantize", scale=0.5), steps))
    tw.compile(builder.build()).save("mixed.twm")

    outputs, figures = simulate("mixed.twm", *SMALL_SYSTEM, inputs={"x": x})
    rounded = np.clip(np.rint(x * 32), -128, 127).reshape(-1, 24)
    np.testing.assert_array_equal(outputs["y"], rounded.astype(np.int32) @ weights.T)
    np.testing.assert_array_equal(outputs["z"], rounded / 2)
    assert len(figures["runs"]) == len(x) + 1
    assert_predicted(figures, end_to_end=0.25)


@FULL
def test_the_small_system_keeps_state_between_runs(simulate):
    tw.compile(caches.cached(1, "product")).save("cached.twm")
    steps = caches.steps(1)
    outputs, _ = simulate("cached.twm", *SMALL_SYSTEM, inputs=steps)
    np.testing.assert_array_equal(outputs["y"], caches.by_numpy(steps, "product"))


@FULL
def test_the_small_system_gives_only_the_rows_that_count(simulate):
    arrays = {"count": np.int64([4]), "overlap": np.float32([0.5])}
    graph = helper.make_graph(
        [helper.make_node("NonMaxSuppression", ["boxes", "scores", *arrays], ["chosen"])],
        "suppression",
        [
            helper.make_tensor_value_info("boxes", onnx.TensorProto.FLOAT, (1, 4, 4)),
            helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, (1, 1, 4)),
        ],
        [helper.make_tensor_value_info("chosen", onnx.TensorProto.INT64, (None, 3))],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "boxes.onnx")
    here, there = [0, 0, 1, 1], [5, 5, 6, 6]
    inputs = {"boxes": np.float32([[here, here, there, there]]), "scores": [[[0.1, 0.9, 0.5, 0.3]]]}
    outputs, figures = simulate("boxes.onnx", *SMALL_SYSTEM, inputs=inputs)
    assert outputs["chosen"].tolist() == [[0, 0, 1], [0, 0, 2]]
    assert figures["measured"]["accelerator_cycles"] == 0


def serial_frame(command, address, data=b""):
    frame = litex_term.SFLFrame()
    frame.cmd, frame.payload = command, address.to_bytes(4, "big") + data
    return frame.encode()


@FULL
def test_the_small_system_boots_a_projects_firmware_from_its_rom(cli, tmp_path):
    """The board's own ROM and firmware, loaded over the serial port as `litex_term` does it."""
    require_system_tools(simulator=True)
    assert cli("soc", MATMUL, *SMALL_SYSTEM)[0] == 0
    project, board = tmp_path / "soc-ulx3s", BOARDS["ulx3s"]
    words = [int(word, 16) for word in (project / "gateware/system_rom.init").read_text().split()]
    firmware = (project / "firmware/firmware.bin").read_bytes()
    typed = litex_term.sfl_magic_ack
    for start in range(0, len(firmware), 128):
        typed += serial_frame(litex_term.sfl_cmd_load, DRAM_BASE + start, firmware[start:][:128])
    typed += serial_frame(litex_term.sfl_cmd_jump, DRAM_BASE)

    library = library_file(board, tw.Config.load(project / "config.toml"), silent)
    with Simulator(library, board, struct.pack(f"<{len(words)}I", *words)) as system:
        booting = b""
        for _ in range(50):
            if litex_term.sfl_magic_req not in booting:
                booting += system.run(100_000)
        assert b"Memtest OK" in booting and litex_term.sfl_magic_req in booting
        system.run(0, typed)
        printed = run_to_the_end(system, 2, 1_000_000, silent)
    assert printed.count("; 0 bytes differ") == 2


@FULL
@pytest.mark.parametrize("name", [*MLPERF_TINY, "ds_cnn_float_io"])
@pytest.mark.parametrize("board", ["ulx3s", "ecpix5"])
def test_firmware_gives_litert_s_bits_twice_in_the_predicted_cycles(simulate, cli, board, name):
    folder, count = shared(f"models/{name}"), 2
    (port,) = tw.compile(model_file(name), "tiny").source.graph.arguments
    samples = np.load(folder / "input.npy")[:count]
    inputs = {port.name: np.concatenate([samples, samples])}
    outputs, figures = simulate(model_file(name), "--board", board, inputs=inputs)
    with np.load(folder / "expected.npz") as expected:
        for found, wanted in zip(outputs.values(), expected.values(), strict=True):
            np.testing.assert_array_equal(found, np.concatenate([wanted[:count]] * 2))
    assert_predicted(figures, end_to_end=0.1 if name in MLPERF_TINY else 0.25)

    report = tw.compile(model_file(name), board).report()
    end_to_end = round(report.end_to_end_seconds * report.config["clock_mhz"] * 1e6)
    assert list(figures["predicted"].values()) == [report.total_cycles, end_to_end]


@FULL
@pytest.mark.parametrize(
    ("board", "bus_bytes", "clock_mhz"), [("ulx3s", 8, 75), ("arty-a7-100", 32, 100)]
)
def test_the_prediction_follows_the_clock_and_the_bus(simulate, board, bus_bytes, clock_mhz):
    changes = "--set", f"dram.bytes_per_cycle={bus_bytes}", "--set", f"clock_mhz={clock_mhz}"
    _, figures = simulate("matmul:200x40x200", "--board", board, "--config", SMALL, *changes)
    assert figures["config"]["host.clock_mhz"] == clock_mhz
    assert_predicted(figures)


@FULL
@pytest.mark.parametrize("name", BOARDS)
def test_a_boards_preset_fits_with_its_system(cli, tmp_path, name):
    require_system_tools()
    assert cli("soc", MATMUL, "--board", name, "-o", "project")[0] == 0
    board = BOARDS[name]
    used = synthesize_system(board, tw.Config.load(name), tmp_path / "project/gateware")
    assert used.luts > 10_000 and PARTS[board.part].shortfalls(used) == []


@FULL
def test_a_bitstream_meets_its_clock(cli, tmp_path):
    require_system_tools()
    options = "--board", "ecpix5", "--config", SMALL, "--bitstream", "--json", "out.json"
    assert cli("soc", MATMUL, *options)[0] == 0
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["bitstream"]["fmax_mhz"] >= figures["config"]["clock_mhz"]
    preamble = bytes.fromhex("ffffbdb3")
    assert preamble in (tmp_path / "soc-ecpix5/gateware/system.bit").read_bytes()[:200]


@FULL
def test_a_project_can_be_moved_built_again_and_replaced(cli, tmp_path):
    require_system_tools()
    options = "soc", MATMUL, "--board", "arty-a7-100", "--config", SMALL, "-o"
    assert cli(*options, "first place")[0] == 0
    project = (tmp_path / "first place").rename(tmp_path / "moved")
    firmware = project / "firmware/firmware.bin"
    before = firmware.read_bytes()
    firmware.unlink()
    subprocess.run(["sh", project / "firmware/build.sh"], check=True)
    assert firmware.read_bytes() == before
    script = (project / "gateware/system.tcl").read_text()
    assert "read_verilog {tilewright.v}" in script and "tilewright-" not in script

    (project / "gateware/system.bit").touch()
    (project / "notes.txt").touch()
    assert cli("soc", "matmul:8x8x8", *options[2:], project)[0] == 0
    assert (project / "gateware/system.bit").exists() and firmware.read_bytes() != before
    assert cli(*options, project, "--set", "sram.weight_kib=32")[0] == 0
    assert (project / "notes.txt").exists() and not (project / "gateware/system.bit").exists()


@FULL
def test_a_project_says_what_it_runs_and_that_floats_miss_the_accelerator(cli, tmp_path):
    require_system_tools()
    builder = tw.graph.GraphBuilder("dense")
    x, weights = builder.input("x", (1, 8), "float32"), builder.constant(np.ones((4, 8), "f"))
    builder.output("y", builder.apply(tw.graph.op("matmul"), x, weights))
    tw.compile(builder.build()).save("dense.twm")
    status, out, err = cli("soc", "dense.twm", *SMALL_SYSTEM, "--json", "out.json")
    assert status == 0 and "note: Float layers run on the host" in err and "--quantize" in err
    figures = json.loads((tmp_path / "out.json").read_text())
    microseconds = figures["predicted"]["end_to_end_cycles"] / figures["config"]["clock_mhz"]
    assert f"A run should take {microseconds:.3g} us." in out
    readme = (tmp_path / "soc-ulx3s/README.md").read_text()
    assert "firmware that runs dense." in readme and "holds 1 sample:" in readme


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MATMUL, "--board pynq-z1", "unknown board 'pynq-z1'"),
        (MATMUL, "--board ulx3s --output y.npz", "add --simulate"),
        (MATMUL, "--board ulx3s --set clock_mhz=500", "clock_mhz = 500: on ulx3s"),
        (MATMUL, "--board arty-a7-100 --bitstream", "give the project to Vivado"),
        (MATMUL, "--board ecpix5 --config large", "DSPs of 156: lower gemm.block_in"),
        (MATMUL, "--board ulx3s --set sram.weight_kib=1024", "block RAMs of 208: lower sram."),
        ("matmul:40000x1000x8", "--board ulx3s", "and ulx3s has 31.5 MiB of DRAM free"),
    ],
)
def test_what_cannot_work_is_refused_before_any_build(cli, tmp_path, model, options, message):
    require_system_tools()
    status, _, err = cli("soc", model, *options.split())
    assert status == 2 and message in err
    assert list(tmp_path.iterdir()) == []


@FULL
def test_a_clock_that_the_pll_cannot_make_is_refused(cli):
    require_system_tools()
    options = "--board", "arty-a7-100", "--config", SMALL, "--set", "clock_mhz=73"
    status, _, err = cli("soc", MATMUL, *options)
    assert status == 2 and "clock_mhz = 73: the PLL of arty-a7-100 cannot make" in err


def test_the_board_decides_dram_and_says_so(cli):
    options = "--board", "ulx3s", "--config", "large", "--set", "dram.latency=5"
    _, _, err = cli("soc", MATMUL, *options)
    assert "note: the board and its clock decide dram.latency," in err


def test_a_files_clock_is_used_with_a_note_if_it_is_fast(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(cli("config", "large")[1])
    _, _, err = cli("soc", MATMUL, "--board", "ulx3s", "--config", "mine.toml")
    assert "note: clock_mhz = 100 is above ulx3s's usual 40" in err and "are not used" not in err


def test_a_module_for_a_board_keeps_its_clock():
    tw.compile(MATMUL, tw.Config.load("ulx3s").override({"clock_mhz": 30})).save("slow.twm")
    config = _config_on(BOARDS["ulx3s"], Hardware(), "slow.twm")
    assert config.clock_mhz == config.host.clock_mhz == 30


@pytest.mark.parametrize(
    ("dtype", "error", "passes"),
    [
        ("float32", 1e-3, True),
        ("float32", 9, False),
        ("float32", np.nan, False),
        ("int32", 1, False),
    ],
)
def test_only_the_rounding_of_floats_may_differ(monkeypatch, dtype, error, passes):
    builder, x = tw.graph.GraphBuilder("twice"), np.arange(50, dtype=dtype)
    given = builder.input("x", x.shape, dtype)
    builder.output("y", builder.apply(tw.graph.op("add"), given, given))
    run = Run(cycles=Cycles(0, 1), outputs=[(2 * x + error).tobytes()])
    monkeypatch.setattr(on_board, "measure", lambda *_: [run, run])
    system = on_board.OnBoard(tw.compile(builder.build(), "ulx3s"), BOARDS["ulx3s"], x, silent)
    if passes:
        assert system.simulate(silent).largest_difference == pytest.approx(error, rel=0.01)
    else:
        with pytest.raises(tw.TilewrightError, match="outputs differ from the simulator's"):
            system.simulate(silent)


def test_one_fpga_takes_accelerators_of_one_design():
    platform = radiona_ulx3s.Platform()
    for design in ("tiny", tw.Config.load("tiny")):
        Accelerator(platform, design)
    with pytest.raises(tw.TilewrightError, match="must all have one design"):
        Accelerator(platform, "ulx3s")


def test_a_users_files_are_not_overwritten(cli, tmp_path):
    require_system_tools()
    (tmp_path / "firmware").mkdir()
    status, _, err = cli("soc", MATMUL, "--board", "ulx3s", "-o", ".")
    assert status == 2 and "firmware is not from an earlier `tilewright soc`" in err


@pytest.mark.parametrize(
    ("present", "remedy"),
    [
        ((), "apt install gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf"),
        (("riscv64-unknown-elf-gcc",), "apt install verilator"),
    ],
)
def test_a_missing_tool_says_what_to_install(cli, tmp_path, monkeypatch, present, remedy):
    require_system_tools()
    for name in present:
        script = tmp_path / name
        script.write_text(f'#!/bin/sh\nexec "{shutil.which(name)}" "$@"\n')
        script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, err = cli("soc", MATMUL, "--board", "ulx3s", "--simulate")
    assert status == 2 and remedy in err


def test_without_litex_it_names_the_extra(tmp_path):
    script = f"""
import importlib.metadata, sys
from tilewright.cli import main

def version(name, found=importlib.metadata.version):
    if name.startswith("lite"):
        raise importlib.metadata.PackageNotFoundError(name)
    return found(name)

importlib.metadata.version = version
sys.modules.update(dict.fromkeys(["litex", "litedram", "migen"]))
main(["soc", "{MATMUL}", "--board", "ulx3s"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    hint = f"Run: {shlex.quote(sys.executable)} -m pip install 'tilewright[soc]'\n"
    assert done.returncode == 2 and done.stderr.endswith(hint)


@FULL
def test_a_killed_build_and_two_at_once_leave_the_cache_sound(tmp_path):
    require_system_tools(simulator=True)
    command = [sys.executable, "-m", "tilewright", "soc", MATMUL, *SMALL_SYSTEM, "--simulate"]
    variables = os.environ | {"TILEWRIGHT_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    first = subprocess.Popen(command, env=variables, process_group=0)
    while not list(tmp_path.glob("tilewright-*/gateware/unit0.cpp")):
        with pytest.raises(subprocess.TimeoutExpired):
            first.wait(0.2)
    os.killpg(first.pid, 9)
    first.wait()
    both = [subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) for _ in range(2)]
    for process in both:
        assert b"Its outputs equal the simulator's" in process.communicate()[0]
    assert len(list(tmp_path.glob("cache/rtl-*/*.so"))) == 1
