import dataclasses
import json
import subprocess

import numpy as np
import pytest

import tilewright as tw
from support import caches
from support.eda import require_tool
from support.networks import Network
from support.shared import model_file
from tilewright.cli import main
from tilewright.compiler.frontends.seeded import SeededNetwork
from tilewright.compiler.ops.elementwise import Dequantize, Quantize
from tilewright.compiler.ops.shapes import Window
from tilewright.hardware.rtl_export import build_image
from tilewright.hw_rtl.bench import Bench
from tilewright.hw_rtl.export import export

SAMPLE = np.random.default_rng(1).integers(-128, 128, (1, 4, 4, 3), np.int8)


@pytest.fixture(scope="module")
def module():
    """Convolutions, a change of scale in float on the host, and a dense layer."""
    net, window = SeededNetwork("small"), Window.same((4, 4), (2, 2), (1, 1))
    x = net.conv("conv", net.input("image", SAMPLE.shape), 6, (2, 2), window, relu=True)
    x = net.add("add", x, net.conv("depthwise", x, 6, (2, 2), window, groups=6))
    x = net.global_average("average", x)
    net.output("features", x)
    real = net._builder.apply(Dequantize(1 / 16), x.value)
    scaled = net._builder.apply(Quantize(1 / 8, -64), real, name="scaled")
    x = x._replace(value=scaled, zero=-64)
    net.output("scores", net.dense("dense", x, 5))
    return tw.compile(net.build(), "tiny")


def test_the_image_replays_host_layers_and_expects_the_models_outputs(module):
    image = build_image(module, SAMPLE)
    first, second = image.steps
    assert [(span.name, span.data) for span in first.patches] == [("image", SAMPLE.tobytes())]
    assert [span.name for span in second.patches] == ["scaled:output0"]
    on_host = tw.compile(module.source.graph, device="host").run(SAMPLE).outputs
    expected = {span.name: span.data for step in image.steps for span in step.expected}
    assert expected == {name: values.tobytes() for name, values in on_host.items()}

    dram = np.frombuffer(image.dram, np.uint8).copy()
    with Bench(module.config) as bench:
        for step in image.steps:
            for span in step.patches:
                dram.data[span.offset : span.offset + len(span.data)] = span.data
            bench.run(dram, step.entry)
            for span in step.expected:
                assert dram[span.offset :][: len(span.data)].tobytes() == span.data


def test_the_image_of_a_cache_holds_the_position_of_its_sample():
    module = tw.compile(caches.cached(1, "product"), "tiny")
    sample = {name: rows[2:3] for name, rows in caches.steps(1).items()}
    image = build_image(module, sample)
    dram, (step,) = np.frombuffer(image.dram, np.uint8).copy(), image.steps
    for span in step.patches:
        dram.data[span.offset : span.offset + len(span.data)] = span.data
    with Bench(module.config) as bench:
        bench.run(dram, step.entry)
    (y,) = (span for span in step.expected if span.name == "y")
    expected = caches.by_numpy(sample, "product").tobytes()
    assert dram[y.offset :][: len(y.data)].tobytes() == y.data == expected


def test_an_image_owes_nothing_to_earlier_runs(module):
    before = build_image(module)
    module.run(SAMPLE)
    assert build_image(module) == before


def test_a_model_with_nothing_on_the_accelerator_is_refused():
    with pytest.raises(tw.TilewrightError, match="no layer runs on the accelerator"):
        build_image(tw.compile("matmul:2x2x2", device="host"))


def test_the_verilog_runs_a_model_against_an_axi_peer_from_elsewhere(module, tmp_path):
    from cocotb_tools.runner import get_results, get_runner

    require_tool("iverilog")
    image = build_image(module, SAMPLE)
    export(module.config, tmp_path, image)
    (tmp_path / "image.json").write_text(json.dumps(dataclasses.asdict(image), default=bytes.hex))
    runner, place = get_runner("icarus"), {"hdl_toplevel": "tilewright", "build_dir": tmp_path}
    runner.build(sources=[tmp_path / "tilewright.v"], timescale=("1ns", "1ps"), **place)
    environment = {
        "TILEWRIGHT_TEST_IMAGE": str(tmp_path / "image.json"),
        "COCOTB_LOG_LEVEL": "WARNING",
        # Lanes without a strobe may carry scratchpad bytes that were never written.
        "COCOTB_RESOLVE_X": "random",
    }
    results = runner.test(test_module="support.cocotb_axi", extra_env=environment, **place)
    assert get_results(results) == (1, 0)


def run_command(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(["rtl", *map(str, arguments)])
    return caught.value.code


def test_the_command_exports_a_design_with_or_without_a_model(module, tmp_path):
    assert run_command("-o", tmp_path / "bare", "--config", "tiny") == 0
    assert not (tmp_path / "bare/testbench.v").exists()
    module.save(tmp_path / "small.twm")
    np.save(tmp_path / "x.npy", SAMPLE)
    assert run_command(tmp_path / "small.twm", "-o", tmp_path, "--input", tmp_path / "x.npy") == 0
    assert (tmp_path / "patches.bin").read_bytes().startswith(SAMPLE.tobytes())
    assert (tmp_path / "tilewright.v").read_bytes() == (tmp_path / "bare/tilewright.v").read_bytes()


def test_an_input_without_a_model_is_refused(tmp_path, capsys):
    assert run_command("-o", tmp_path, "--input", "x.npy") == 2
    assert "no MODEL" in capsys.readouterr().err


@pytest.mark.full
def test_a_real_model_passes_its_exported_bench_in_the_reported_cycles(tmp_path):
    require_tool("verilator")
    assert run_command(model_file("kws"), "-o", tmp_path) == 0
    output = subprocess.check_output(["make"], cwd=tmp_path, text=True)
    cycles = tw.compile(model_file("kws")).report().total_cycles
    assert f"PASS: 12 bytes are right after {cycles} cycles" in output


@pytest.mark.full
@pytest.mark.parametrize("keys", [{"gemm.dataflow": "systolic"}, {"gemm.sparsity": "2:4"}])
def test_the_other_arrays_let_no_unknown_bit_reach_a_result(keys, tmp_path):
    """Icarus has such bits, wherever a memory was never written."""
    require_tool("iverilog")
    net = Network((1, 3, 3, 3))
    filtered = net.conv(net.conv(net.input, 10, (2, 2)), 10, (1, 3), groups=10)
    config = tw.Config.load("tiny").override(keys | {"gemm.block_in": 4, "vector.lanes": 4})
    module = tw.compile(net.build(net.conv(filtered, 9)), config, prune="2:4")
    export(config, tmp_path, build_image(module, net.sample()))
    done = subprocess.run(["make", "icarus"], cwd=tmp_path, capture_output=True, text=True)
    assert "PASS" in done.stdout, done.stdout + done.stderr
