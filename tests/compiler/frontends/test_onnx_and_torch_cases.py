"""Small ONNX and PyTorch files from outside the project, each with one kind of trap."""

import numpy as np
import pytest

import tilewright as tw
from support.onnx_models import assert_close
from support.shared import shared
from tilewright.runtime.array_files import read_arrays


@pytest.mark.parametrize(
    ("case", "fix"),
    [
        ("onnx_function_default", None),
        ("onnx_same_pad_negative", None),
        ("non_max_suppression", None),
        ("qonnx_quant", None),
        ("conv_integer", None),
        ("if_on_input", {"rate": 16000}),
    ],
)
def test_a_case_gives_onnxruntimes_result(case, fix):
    folder = shared(f"cases/{case}")
    inputs = read_arrays(next(folder.glob("input.np?")))
    outputs = tw.compile(folder / "model.onnx", fix=fix).run(inputs).outputs
    assert_close([*outputs.values()], [*np.load(folder / "expected.npz").values()], 1e-6)


def test_a_mutated_buffer_carries_on():
    module = tw.compile(shared("cases/pt2/state.pt2"))
    assert [module.run(np.ones((1, 2))).outputs["output"].max() for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("file", "shapes", "message"),
    [
        ("pt2/static.pt2", {"x": (1, 16)}, "fixed size 4, and cannot be 16"),
        ("if_on_input/model.onnx", None, "--fix rate=VALUE"),
    ],
)
def test_a_case_is_refused_with_advice_of_its_own(file, shapes, message):
    with pytest.raises(tw.TilewrightError, match=message) as refusal:
        tw.compile(shared(f"cases/{file}"), shapes=shapes)
    assert "extract_model" not in str(refusal.value)


def test_a_static_program_still_takes_a_batch():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    outputs = tw.compile(shared("cases/pt2/static.pt2"), batch=3).run(x).outputs
    np.testing.assert_array_equal(outputs["output"], x.mean(1))
