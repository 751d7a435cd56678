"""Each example checks its own results against NumPy; these check what it says it shows."""

import re
import runpy
import shutil
import sys

import pytest

from support.registries import scratch_registries
from support.shared import ROOT

EXAMPLES = ROOT / "examples"
needs_c = pytest.mark.skipif(not shutil.which("cc"), reason="the example compiles a C function")


@pytest.fixture
def run(capsys, monkeypatch):
    def output_of(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        with scratch_registries():
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return output_of


@needs_c
def test_a_product_is_tensorized_with_c_code_and_then_runs_on_the_rtl(run):
    output = run("tensorize_gemv.py", "--device", "rtl", "--config", "tiny")
    for intrinsic in ("gemv_16x64", "gemv_16x32", "gemm_int32"):
        assert f"tensorize {intrinsic}:" in output
    assert int(re.search(r"rtl: (\d+) cycles", output)[1]) > 1024 * 512 * 64 / 64


@needs_c
@pytest.mark.full
def test_that_product_takes_the_same_cycles_on_both_devices_of_the_default_preset(run):
    simulated, real = (run("tensorize_gemv.py", "--device", device) for device in ("sim", "rtl"))
    assert simulated.replace("sim:", "rtl:") == real


def test_three_elementwise_operators_become_one_parallel_vector_loop_both_ways(run):
    nest = (
        r"kernel .*\n  parallel for .*\n    vectorized for \w+ < 16:\n      .* = maximum\(exp\(.*\n"
    )
    assert re.fullmatch(nest * 2, run("fuse_elementwise.py"))


def test_a_pool_and_a_convolution_become_two_kernels(run):
    assert run("fuse_by_kind.py").endswith("2 kernels give (1, 32, 29, 29)\n")


def test_an_mlp_calls_a_library_and_a_loop_function_under_a_users_pipeline(run):
    assert run("custom_pipeline.py").endswith("hidden: blas_linear_relu\nscores: linear_loops\n")


def test_a_users_operator_and_intrinsic_show_in_the_report(run):
    assert run("custom_operator.py").startswith("saturating_square on accel by vector_square")
