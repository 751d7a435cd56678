"""Models from onnxruntime's dynamic quantiser, and the integer products that they are made of."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import tilewright as tw
from support.graphs import evaluate_graph
from support.onnx_models import (
    assert_close,
    floats,
    int8_share,
    make_model,
    node,
    oracle,
    saved,
    unsaturating,
)
from support.shared import shared
from tilewright.compiler.frontends.onnx import import_onnx


def stored(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def relative_error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def advises_quantizing(report):
    return any("add --quantize" in note for note in report.notes)


# The input's shape, the nodes, the constants' shapes, and the launches that the layers need.
NETWORKS = {
    "image": (
        (1, 8, 9, 9),
        [
            node("Conv", "x w1 b1", "a", pads=[1, 1, 1, 1]), node("Relu", "a", "r"),
            node("Conv", "r w2", "d", group=16, strides=[2, 2], pads=[0, 1, 2, 1]),
            node("Conv", "d w3 b1", "g", group=2), node("Add", "g d", "s"),
            node("Flatten", "s", "f"), node("Gemm", "f w4 b4", "y", transB=1),
        ],
        {"w1": (16, 8, 3, 3), "b1": (16,), "w2": (16, 1, 3, 3), "w3": (16, 8, 1, 1),
         "w4": (10, 400), "b4": (10,)},
        4,
    ),
    "signal": (
        (1, 8, 20),
        [
            node("Conv", "x w1", "a", pads=[4, 0], dilations=[2]),
            node("Conv", "x w2", "b", auto_pad="SAME_UPPER"), node("Add", "a b", "s"),
            node("Conv", "s w3", "y", strides=[2]),
        ],
        {"w1": (12, 8, 3), "w2": (12, 8, 4), "w3": (6, 12, 2)},
        2,
    ),
    "attention": (
        (1, 6, 32),
        [
            node("MatMul", "x w1", "q"), node("MatMul", "x w2", "k"),
            node("Transpose", "k", "t", perm=[0, 2, 1]), node("MatMul", "q t", "y"),
        ],
        {"w1": (32, 16), "w2": (32, 16)},
        2,
    ),
}  # fmt: skip


def quantized(case, folder, weights=QuantType.QUInt8, per_channel=False):
    shape, nodes, shapes, _ = NETWORKS[case]
    constants = {name: floats(*each, seed=i) / 8 for i, (name, each) in enumerate(shapes.items())}
    model = make_model(nodes, {"x": shape}, constants)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    path, options = folder / "dynamic.onnx", {"MatMulConstBOnly": False}
    quantize_dynamic(
        saved(model, folder),
        path,
        per_channel=per_channel,
        weight_type=weights,
        extra_options=options,
    )
    return path, oracle(unsaturating(path)), floats(*shape) + np.float32(0.5)


@pytest.mark.parametrize(
    ("case", "weights", "per_channel"),
    [
        ("image", QuantType.QUInt8, True),
        ("image", QuantType.QInt8, False),
        ("signal", QuantType.QUInt8, False),
        ("attention", QuantType.QInt8, True),
    ],
)
def test_the_accelerator_multiplies_and_the_bits_are_onnxruntime_s(
    case, weights, per_channel, tmp_path
):
    path, session, x = quantized(case, tmp_path, weights, per_channel)
    module = tw.compile(path)
    for sample in x, np.abs(x), 0 * x:
        (result,) = module.run(sample).outputs.values()
        np.testing.assert_array_equal(result, *session.run(None, {"x": sample}), strict=True)
    report = module.report()
    assert not any(layer.macs for layer in report.layers if layer.device == "host")
    assert report.launches == NETWORKS[case][-1] and advises_quantizing(report)


@pytest.mark.parametrize("case", NETWORKS)
def test_quantize_makes_the_model_what_it_makes_the_float_one(case, tmp_path):
    path, session, x = quantized(case, tmp_path, per_channel=True)
    run, original = (tw.compile(p, quantize=x).run(x) for p in (path, tmp_path / "model.onnx"))
    assert relative_error(*run.outputs.values(), *session.run(None, {"x": x})) < 0.04
    assert (run.report.launches, run.report.macs) == (1, original.report.macs)
    assert len(run.report.layers) == len(original.report.layers)
    assert not advises_quantizing(run.report)


def test_each_sample_of_a_batch_has_scales_of_its_own(tmp_path):
    path, session, x = quantized("signal", tmp_path)
    samples = np.concatenate([x, 9 * x - 3])
    expected = np.concatenate([session.run(None, {"x": each[None]})[0] for each in samples])
    np.testing.assert_array_equal(*evaluate_graph(import_onnx(path, batch=2), samples), expected)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("MatMulInteger", "q w z", "y")],
        [node("MatMulInteger", "q w", "i"), node("Cast", "i", "f", to=1), node("Mul", "f s", "y")],
        [
            node("MatMulInteger", "q w z", "i"),
            node("Cast", "i", "f", to=1),
            node("Add", "f s", "y"),
        ],
    ],
    ids=["raw sums", "no zero point", "no scaling"],
)
def test_quantize_leaves_integers_that_stand_for_no_float_layer(nodes, tmp_path):
    nodes, x = [node("DynamicQuantizeLinear", "x", "q s z"), *nodes], floats(3, 16)
    model = make_model(nodes, {"x": x}, {"w": stored(np.uint8, 16, 4)})
    run = tw.compile(saved(model, tmp_path), quantize=x).run(x)
    assert_close(list(run.outputs.values()), oracle(model).run(None, {"x": x}), 0)
    assert not advises_quantizing(run.report)


@pytest.mark.parametrize(("groups", "channels"), [(1, 3), (2, 6), (4, 4)])
@pytest.mark.parametrize("is_known", [True, False], ids=["constant", "input"])
def test_a_convolution_takes_a_zero_point_for_each_channel(groups, channels, is_known, tmp_path):
    x, w = stored(np.uint8, 2, 4, 5, 5), stored(np.uint8, channels, 4 // groups, 3, 3)
    zero, weight_zeros = np.array(77, np.uint8), stored(np.uint8, channels)
    window = {"group": groups, "pads": [1, 0, 1, 2]}
    inputs = {"x": x} if is_known else {"x": x, "z": zero}
    constants = {"w": w, "wz": weight_zeros} | ({"z": zero} if is_known else {})
    model = make_model([node("ConvInteger", "x w z wz", "y", **window)], inputs, constants)
    run = tw.compile(saved(model, tmp_path)).run(inputs)
    reals = {"x": np.float32(x) - 77, "w": np.float32(w) - weight_zeros[:, None, None, None]}
    exact = oracle(make_model([node("Conv", "x w", "y", **window)], reals)).run(None, reals)
    assert_close(list(run.outputs.values()), exact, 0)
    assert not any(layer.macs for layer in run.report.layers if layer.device == "host")


@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((2, 3, 8), (2, 8, 5), (2, 3, 1), (2, 1, 5)),
        ((8,), (8, 5), (), (5,)),
        ((3, 8), (8,), (), ()),
    ],
)
def test_a_matmul_takes_vectors_and_zero_points_for_rows_and_columns(
    a, b, a_zero, b_zero, tmp_path
):
    feeds = {"a": stored(np.uint8, *a), "b": stored(np.int8, *b)}
    feeds |= {"p": stored(np.uint8, *a_zero), "q": stored(np.int8, *b_zero)}
    model = make_model([node("MatMulInteger", "a b p q", "y")], feeds)
    graph = import_onnx(saved(model, tmp_path))
    expected = (np.int32(feeds["a"]) - feeds["p"]) @ (np.int32(feeds["b"]) - feeds["q"])
    np.testing.assert_array_equal(*evaluate_graph(graph, *feeds.values()), expected, strict=True)
    assert int8_share(graph) == 1


@pytest.mark.parametrize(
    "nodes",
    [
        [node("com.microsoft.DynamicQuantizeMatMul", "x w ws wz b", "y")],
        [
            node("DynamicQuantizeLinear", "x", "q s z"),
            node("com.microsoft.MatMulIntegerToFloat", "q w s ws z wz b", "y"),
        ],
    ],
    ids=["DynamicQuantizeMatMul", "MatMulIntegerToFloat"],
)
def test_onnxruntime_s_fused_products_run_as_their_parts(nodes, tmp_path):
    constants = {"w": stored(np.uint8, 16, 4), "wz": stored(np.uint8, 4), "b": floats(4)}
    constants["ws"], x = np.float32([0.01, 0.02, 0.03, 0.04]), floats(2, 3, 16)
    model = make_model(nodes, {"x": x}, constants)
    graph, expected = import_onnx(saved(model, tmp_path)), oracle(model).run(None, {"x": x})
    assert_close(evaluate_graph(graph, x), expected, 1e-6)
    assert int8_share(graph) == 1
    run = tw.compile(saved(model, tmp_path), quantize=x).run(x)
    assert relative_error(*run.outputs.values(), *expected) < 0.02
    assert not any("dynamic" in op for layer in run.report.layers for op in layer.ops)


def test_a_file_with_conv_integer_gives_its_expected_outputs():
    folder = shared("cases/conv_integer")
    run = tw.compile(folder / "model.onnx").run(np.load(folder / "input.npy"))
    with np.load(folder / "expected.npz") as expected:
        assert_close(list(run.outputs.values()), list(expected.values()), 0)
    assert run.report.macs == 16 * 16 * 16 * 16 * 3 * 3
