import numpy as np
import pytest

from support.graphs import evaluate_graph, labels
from support.onnx_models import floats, int8_share, make_model, node, oracle, saved
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import import_onnx
from tilewright.compiler.quantize.post_training import quantize

IMAGE = (1, 4, 8, 8)


def quantised(folder, nodes, constants, shape=IMAGE):
    """The int8 graph, its reported errors, and its true error against onnxruntime's floats."""
    model = make_model(nodes, {"x": shape}, constants, opset=20)
    samples = [{"x": floats(*shape, seed=seed)} for seed in range(4)]
    graph, errors = quantize(import_onnx(saved(model, folder)), samples)
    graph.verify()
    assert {port.value.dtype for port in (*graph.inputs, *graph.outputs)} == {"float32"}
    assert int8_share(graph) == 1
    session = oracle(model)
    wanted = np.array([session.run(None, sample)[0] for sample in samples])
    got = np.array([evaluate_graph(graph, sample["x"])[0] for sample in samples])
    return graph, errors, np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def test_a_mobile_network_is_int8_between_its_first_and_last_layers(tmp_path):
    nodes = [
        node("Conv", "x w3", "stem", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "stem b b b v", "normal"),
        node("Relu", "normal", "active"),
        node("Pad", "active pads", "padded"),
        node("Conv", "padded depthwise", "deep", group=4),
        node("HardSwish", "deep", "swish"),
        node("GlobalAveragePool", "swish", "squeezed"),
        node("Conv", "squeezed w1 b", "excited"),
        node("Sigmoid", "excited", "gate"),
        node("Mul", "swish gate", "gated"),
        node("Add", "gated active", "sum"),
        node("AveragePool", "sum", "smooth", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        node("Conv", "sum w1", "side"),
        node("Concat", "smooth side sum", "joined", axis=1),
        node("MaxPool", "joined", "pooled", kernel_shape=[4, 4], strides=[4, 4]),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat dense", "y"),
    ]
    constants = {
        "w3": floats(4, 4, 3, 3) / 6, "depthwise": floats(4, 1, 3, 3) / 3, "w1": floats(4, 4, 1, 1),
        "b": floats(4), "v": np.float32([1, 2, 3, 4]), "dense": floats(48, 10),
        "pads": np.int64([0, 0, 1, 1] * 2),
    }  # fmt: skip
    graph, errors, error = quantised(tmp_path, nodes, constants)
    assert [n.op.name for n in graph.nodes if n.output.dtype == "float32"] == [
        "dequantize_channels"
    ]
    assert not {"relu", "clip", "pad"} & set(labels(graph))
    names = " ".join(each.name for each in errors)
    assert names == "stem deep squeezed excited gated sum smooth side y"
    assert [each.result_dtype for each in errors] == [*["int8"] * 8, "int32"]
    assert error < 0.03
    assert errors[-1].relative_error == pytest.approx(error, rel=1e-3)


def test_an_encoder_block_is_integer_up_to_its_last_sum(tmp_path):
    def head(name, order):
        return [
            node("MatMul", f"x w{name}", name),
            node("Reshape", f"{name} split", f"{name}4"),
            node("Transpose", f"{name}4", f"{name}h", perm=order),
        ]

    nodes = [
        *head("q", [0, 2, 1, 3]),
        *head("k", [0, 2, 3, 1]),
        *head("v", [0, 2, 1, 3]),
        node("MatMul", "qh kh", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares vh", "context"),
        node("Transpose", "context", "tokens", perm=[0, 2, 1, 3]),
        node("Reshape", "tokens merge", "merged"),
        node("MatMul", "merged wq", "mixed"),
        node("Add", "mixed x", "residual"),
        node("LayerNormalization", "residual gain", "normal"),
        node("MatMul", "normal wk", "up"),
        node("Gelu", "up", "active"),
        node("MatMul", "active wv", "down"),
        node("Add", "down normal", "y"),
    ]
    constants = {f"w{name}": floats(16, 16, seed=i) / 5 for i, name in enumerate("qkv")}
    constants |= {
        "split": np.int64([1, 6, 2, 8]),
        "merge": np.int64([1, 6, 16]),
        "gain": floats(16),
    }
    graph, errors, error = quantised(tmp_path, nodes, constants, (1, 6, 16))
    wide = [each.name for each in errors if each.result_dtype == "int32"]
    assert wide == ["down"]
    assert {"fixed_point_softmax", "fixed_point_layer_norm", "gelu"} <= set(labels(graph))
    assert error < 0.03


def test_channels_of_very_different_sizes_each_keep_their_precision(tmp_path):
    gains = np.float32([1, 1e-3, 1e3, 0])
    constants = {
        "w": floats(4, 4, 1, 1) * gains[:, None, None, None],
        "b": np.float32([0, 0, 0, 2]),
    }
    constants["undo"] = 1 / np.maximum(gains, gains == 0)[:, None, None]
    nodes = [node("Conv", "x w b", "c"), node("Abs", "c", "a"), node("Mul", "a undo", "y")]
    assert quantised(tmp_path, nodes, constants)[2] < 0.02


def test_a_channel_that_is_only_bias_and_a_dead_layer_survive(tmp_path):
    constants = {
        "w": floats(4, 4, 1, 1),
        "b": np.float32([0, 3, 0, 0]),
        "low": np.full(4, -99, "f"),
    }
    constants["w"][1] = 0
    nodes = [
        node("Conv", "x w b", "c"),
        node("Conv", "c w low", "negative"),
        node("Relu", "negative", "dead"),
        node("Add", "c dead", "sum"),
        node("Conv", "sum w", "y"),
    ]
    assert quantised(tmp_path, nodes, constants)[2] < 0.03


def test_a_decoder_with_upsampling_stays_int8(tmp_path):
    nodes = [
        node("Conv", "x w", "skip"),
        node("Conv", "skip w", "down", strides=[2, 2]),
        node("ConvTranspose", "down t", "up", strides=[2, 2]),
        node("Resize", "down _ twice", "near"),
        node("Concat", "up near skip", "joined", axis=1),
        node("Conv", "joined last", "y"),
    ]
    constants = {
        "w": floats(4, 4, 1, 1) / 2,
        "t": floats(4, 4, 2, 2) / 2,
        "last": floats(2, 12, 1, 1),
    }
    graph, _, error = quantised(tmp_path, nodes, constants | {"twice": np.float32([1, 1, 2, 2])})
    assert labels(graph).count("quantize") == labels(graph).count("dequantize") == 1
    assert error < 0.04


def test_a_batch_norm_before_its_convolution_stays_int8(tmp_path):
    nodes = [
        node("Conv", "x w", "stream"),
        node("BatchNormalization", "stream b b b v", "normal"),
        node("Relu", "normal", "active"),
        node("Conv", "active w", "branch"),
        node("Add", "stream branch", "sum"),
        node("Conv", "sum w", "y"),
    ]
    constants = {"w": floats(4, 4, 1, 1) / 2, "b": floats(4), "v": np.float32([1, 2, 3, 4])}
    graph, _, error = quantised(tmp_path, nodes, constants)
    assert labels(graph).count("quantize") == labels(graph).count("dequantize") == 1
    assert error < 0.03


def test_weights_that_are_not_finite_are_refused(tmp_path):
    with pytest.raises(
        TilewrightError, match="cannot quantise 'y': its weights are not all finite"
    ):
        quantised(tmp_path, [node("Conv", "x w", "y")], {"w": np.full((1, 4, 1, 1), np.nan, "f")})
