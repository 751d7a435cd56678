"""Where `auto_pad` puts the windows, against onnxruntime."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.onnx_models import (
    assert_matches_oracle,
    floats,
    int8_share,
    make_model,
    node,
    oracle,
    saved,
)
from tilewright.compiler.frontends.onnx import import_onnx

same = pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
SIZES = [(7, 8), (9, 10), (11, 12)]
"""With a stride of 6 and a kernel of 2, from one element of padding to four spare."""
WINDOW = {"kernel_shape": [2, 2], "strides": [6, 6]}
SCALES = {"s": np.float32(0.1), "z": np.uint8(7), "out": np.float32(0.7)}


def bytes_of(*shape):
    return np.random.default_rng(0).integers(0, 40, shape, np.uint8)


@same
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("Conv", {}),
        ("ConvTranspose", {}),
        ("ConvTranspose", {"output_padding": [1, 0]}),
        # onnxruntime's other float kernel for MaxPool rejects negative padding.
        ("MaxPool", {"storage_order": 1}),
        ("AveragePool", {"count_include_pad": 1}),
        ("AveragePool", {"ceil_mode": 1}),
    ],
)
def test_a_kernel_smaller_than_its_stride(kind, attributes, auto_pad, tmp_path):
    layer = node(
        kind, "x w" if "Conv" in kind else "x", "y", auto_pad=auto_pad, **WINDOW | attributes
    )
    for size in SIZES:
        model = make_model([layer], {"x": (1, 2, *size)}, {"w": floats(2, 2, 2, 2)}, opset=19)
        assert_matches_oracle(model, tmp_path, x=floats(1, 2, *size))


@same
@pytest.mark.parametrize(
    ("kind", "inputs", "steps"),
    [
        ("ConvInteger", "x w z z", 0),
        ("QLinearConv", "x s z w s z out z", 1),
        ("MaxPool", "x", 0),
        ("com.microsoft.QLinearAveragePool", "x s z s z", 1),
    ],
)
def test_a_quantised_kernel_smaller_than_its_stride(kind, inputs, steps, auto_pad, tmp_path):
    layer = node(kind, inputs, "y", auto_pad=auto_pad, **WINDOW)
    for x in (bytes_of(1, 2, *size) for size in SIZES):
        model = make_model([layer], {"x": x}, SCALES | {"w": bytes_of(2, 2, 2, 2)})
        (actual,) = evaluate_graph(import_onnx(saved(model, tmp_path)), x)
        np.testing.assert_allclose(actual, oracle(model).run(None, {"x": x})[0], rtol=0, atol=steps)


def test_a_convolution_that_skips_the_start_of_its_input_is_still_accelerated(tmp_path):
    x = bytes_of(1, 8, 12, 12)
    layer = node("QLinearConv", "x s z w s z out z", "y", auto_pad="SAME_UPPER", **WINDOW)
    model = make_model([layer], {"x": x}, SCALES | {"w": bytes_of(8, 8, 2, 2)})
    assert int8_share(import_onnx(saved(model, tmp_path))) == 1
    result = tw.compile(saved(model, tmp_path)).run(x)
    assert result.report.macs == 8 * 2 * 2 * (8 * 2 * 2)
    np.testing.assert_allclose(result.outputs["y"], oracle(model).run(None, {"x": x})[0], atol=1)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_valid_overrides_a_pools_pads(kind, tmp_path):
    layer = node(kind, "x", "y", kernel_shape=[3], auto_pad="VALID", pads=[1, 1])
    assert_matches_oracle(make_model([layer], {"x": (1, 2, 9)}), tmp_path, x=floats(1, 2, 9))


def test_a_quantised_average_counts_all_of_a_partial_window(tmp_path):
    x, window = bytes_of(1, 2, 5, 5) + 100, {"kernel_shape": [2, 2], "strides": [2, 2]}
    kind = "com.microsoft.QLinearAveragePool"
    layer = node(kind, "x s z s z", "y", ceil_mode=1, count_include_pad=1, **window)
    model = make_model([layer], {"x": x}, SCALES)
    (actual,) = evaluate_graph(import_onnx(saved(model, tmp_path)), x)
    np.testing.assert_allclose(actual, oracle(model).run(None, {"x": x})[0], rtol=0, atol=1)
