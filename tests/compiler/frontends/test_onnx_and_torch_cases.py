"""Small ONNX and PyTorch files from outside the project, each with one kind of trap."""

import numpy as np
import pytest

import tilewright as tw
from support.onnx_models import assert_close
from support.shared import shared


@pytest.mark.parametrize("case", ["onnx_function_default", "onnx_same_pad_negative"])
def test_a_case_gives_onnxruntimes_result(case):
    folder = shared(f"cases/{case}")
    outputs = tw.compile(folder / "model.onnx").run(dict(np.load(folder / "input.npz"))).outputs
    assert_close([*outputs.values()], [*np.load(folder / "expected.npz").values()], 1e-6)


@pytest.mark.parametrize(
    ("file", "shapes", "message"),
    [
        ("pt2/static.pt2", {"x": (1, 16)}, "fixed size 4, and cannot be 16"),
        ("pt2/state.pt2", None, "the buffer at 'h': each run changes it"),
        ("non_max_suppression/model.onnx", None, "Export the detector without"),
        ("qonnx_quant/model.onnx", None, "export_onnx_qcdq"),
        ("if_on_input/model.onnx", None, "If the input 'rate' is the same in every run"),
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
