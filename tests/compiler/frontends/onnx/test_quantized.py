"""QDQ and QOperator layers: each becomes int8 and is within one step of onnxruntime."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph, labels
from support.onnx_models import assert_close, floats, int8_share, make_model, node, oracle, saved
from tilewright.compiler.frontends.onnx import import_onnx

IMAGE = (1, 4, 6, 6)


def stored(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def parameters(dtype):
    shift = 128 * (dtype == np.uint8)
    scales = {"xs": 0.02, "us": 0.03, "ws": 0.002, "ys": 0.025}
    zeros = {"xz": -9, "uz": 20, "wz": 3, "yz": -30}
    return {n: np.float32(s) for n, s in scales.items()} | {
        n: dtype(z + shift) for n, z in zeros.items()
    }


def checked(folder, nodes, dtype, constants=None, shape=IMAGE):
    inputs = {"x": stored(dtype, *shape), "u": stored(dtype, *shape)[..., ::-1].copy()}
    model = make_model(nodes, inputs, parameters(dtype) | (constants or {}))
    graph = import_onnx(saved(model, folder))
    graph.verify()
    (got,), (wanted,) = evaluate_graph(graph, *inputs.values()), oracle(model).run(None, inputs)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    assert np.abs(got.astype(float) - wanted).max() <= 1
    assert len(np.unique(wanted)) > 2
    return graph


def qdq(*nodes):
    """The nodes read the reals `a` and `b`, and give `r`."""
    inputs = [node("DequantizeLinear", "x xs xz", "a"), node("DequantizeLinear", "u us uz", "b")]
    return [*inputs, *nodes, node("QuantizeLinear", "r ys yz", "y")]


def arithmetic_of(graph):
    return [n.op.name for n in graph.nodes if n.op.name not in ("reshape", "transpose", "recenter")]


POOL = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
FLOAT_CONSTANTS = {
    "low": np.float32(-0.3),
    "high": np.float32(1),
    "pads": np.int64([0, 0, 1, 1] * 2),
}
QDQ_CASES = {
    "add and relu": ([node("Add", "a b", "s"), node("Relu", "s", "r")], ["quantized_add"]),
    "subtract": ([node("Sub", "a b", "r")], ["quantized_add"]),
    "multiply and clip": ([node("Mul", "a b", "s"), node("Clip", "s low high", "r")],
                          ["quantized_multiply"]),
    "two activations": ([node("MatMul", "a b", "r")], ["quantized_matmul"]),
    "unary chain": ([node("Add", "a high", "s"), node("Tanh", "s", "t"), node("Mul", "a t", "r")],
                    ["lookup"]),
    "max pool": ([node("MaxPool", "a", "r", **POOL)], ["quantized_max_pool", "lookup"]),
    "average pool": ([node("AveragePool", "a", "r", count_include_pad=1, **POOL)],
                     ["quantized_sum_pool"]),
    "uneven pool": ([node("AveragePool", "a", "r", **POOL)],
                    ["dequantize", "average_pool", "quantize"]),
    "global pool": ([node("GlobalAveragePool", "a", "r")], ["quantized_sum_pool"]),
    "concat": ([node("Concat", "a b", "r", axis=1)], ["lookup", "lookup", "concatenate"]),
    "pad": ([node("Pad", "a pads low", "r")], ["lookup", "pad"]),
    "falling table": ([node("Neg", "a", "n"), node("MaxPool", "n", "r", **POOL)],
                      ["dequantize", "unary", "max_pool", "quantize"]),
}  # fmt: skip


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("case", QDQ_CASES)
def test_a_qdq_pattern_becomes_the_operators_listed(case, dtype, tmp_path):
    nodes, expected = QDQ_CASES[case]
    assert arithmetic_of(checked(tmp_path, qdq(*nodes), dtype, FLOAT_CONSTANTS)) == expected


def quantised(name, real):
    """A constant behind its own pair of nodes, as a QDQ tool leaves it."""
    return [
        node("QuantizeLinear", f"{real} us uz", f"{name}q"),
        node("DequantizeLinear", f"{name}q us uz", name),
    ]


LINEAR = {"mode": "linear"}
SHARES = {"ys": np.float32(1 / 255), "yz": -128}
MORE_CONSTANTS = FLOAT_CONSTANTS | {
    "slopes": floats(4, 1, 1) / 3, "steep": np.float32([1e-3, 0.1, -0.4, 300]).reshape(4, 1, 1),
    "row": floats(6), "offsets": floats(6, seed=1) / 2, "twice": np.float32([1, 1, 2, 2]),
    "odd": np.int64([1, 4, 13, 4]), "wider": np.float32([1, 1, 1, 1.5]),
    "apart": np.int64([1, 3]), "last": np.int64([-1]),
}  # fmt: skip
INTEGER_CASES = {
    "softmax": ([node("Softmax", "a", "r")], SHARES),
    "channel softmax": ([node("Softmax", "a", "r", axis=1)], SHARES | {"xs": np.float32(0.2)}),
    "softmax to fine steps": ([node("Softmax", "a", "r")], SHARES | {"ys": np.float32(2e-4)}),
    "prelu": ([*quantised("k", "slopes"), node("PRelu", "a k", "r")], {}),
    "prelu with float slopes": ([node("PRelu", "a slopes", "r")], {}),
    "prelu with steep slopes": ([node("PRelu", "a steep", "r")], {}),
    "maximum": ([node("Max", "a b", "r")], {}),
    "minimum with a constant": ([node("Min", "a row", "r")], {}),
    "bilinear": ([node("Resize", "a _ twice", "r", **LINEAR)], {}),
    "bilinear to odd sizes": ([node("Resize", "a _ _ odd", "r", **LINEAR,
                                    coordinate_transformation_mode="align_corners")], {}),
    "linear": ([node("Resize", "a _ wider", "r", **LINEAR)], {}),
    "sum": ([node("ReduceSum", "a apart", "r")], {"ys": np.float32(0.1)}),
    "mean of rows": ([node("ReduceMean", "a", "r", axes=[-1], keepdims=0)], {}),
    "largest": ([node("ReduceMax", "a", "r", axes=[1])], {}),
    "least": ([node("ReduceMin", "a", "r", axes=[2])], {}),
    "layer norm": ([node("LayerNormalization", "a row offsets", "r")], {}),
    "norm over two axes": ([node("LayerNormalization", "a row", "r", axis=2, epsilon=0.5)], {}),
    "float constants": ([node("Sub", "row a", "s"), node("Mul", "s slopes", "t"),
                         node("Add", "t b", "u2"), node("Div", "u2 low", "r")], {}),
}  # fmt: skip


def checked_on_the_accelerator(folder, nodes, dtype, changes, shape=IMAGE):
    shift = 128 * (dtype == np.uint8)
    changes = {n: dtype(v + shift) if n.endswith("z") else v for n, v in changes.items()}
    graph = checked(folder, nodes, dtype, MORE_CONSTANTS | changes, shape)
    assert not [n.name for n in graph.nodes if "float" in n.output.dtype]
    inputs = {port.name: stored(dtype, *shape) for port in graph.inputs}
    result = tw.compile(graph).run(inputs)
    np.testing.assert_array_equal(result.outputs["y"], evaluate_graph(graph, *inputs.values())[0])
    assert result.report.launches <= 1
    assert not [x.reason for x in result.report.layers if x.reason and "launch" not in x.reason]


@pytest.mark.parametrize("case", INTEGER_CASES)
def test_an_operator_between_int8_tensors_is_integer(case, tmp_path):
    nodes, changes = INTEGER_CASES[case]
    checked_on_the_accelerator(tmp_path, qdq(*nodes), np.int8, changes)


def test_a_long_softmax_counts_its_many_small_terms(tmp_path):
    x = np.full((4, 1000), -128, np.int8)
    x[:, 0] = [-110, -80, -65, -55]
    constants = parameters(np.int8) | SHARES | {"xs": np.float32(0.1), "yz": np.int8(-128)}
    model = make_model(qdq(node("Softmax", "a", "r")), {"x": x, "u": x}, constants)
    graph = import_onnx(saved(model, tmp_path))
    (got,), (wanted,) = evaluate_graph(graph, x, x), oracle(model).run(None, {"x": x, "u": x})
    assert labels(graph) == ["fixed_point_softmax"]
    assert np.abs(got.astype(int) - wanted).max() <= 1


def test_arg_max_reads_the_stored_values(tmp_path):
    nodes = [node("DequantizeLinear", "x xs xz", "a"), node("ArgMax", "a", "y", axis=1)]
    assert arithmetic_of(checked(tmp_path, nodes, np.uint8)) == ["arg_max"]


def test_a_blend_that_is_wanted_on_a_finer_grid_stays_in_float(tmp_path):
    nodes, constants = qdq(node("Resize", "a _ twice", "r", **LINEAR)), {"ys": np.float32(0.004)}
    assert "resize" in labels(checked(tmp_path, nodes, np.int8, MORE_CONSTANTS | constants))


@pytest.mark.parametrize("zeros", [(0, 0), (-900, 700)], ids=["symmetric", "asymmetric"])
@pytest.mark.parametrize("kind", ["Conv", "Add", "Mul", "Tanh", "GlobalAveragePool"])
def test_int16_layers_are_integer(kind, zeros, tmp_path):
    x = stored(np.int16, *IMAGE)
    constants = {"xs": np.float32(6e-5), "ys": np.float32(1e-4), "ws": np.float32(0.004)}
    constants |= {
        "xz": np.int16(zeros[0]),
        "yz": np.int16(zeros[1]),
        "w": stored(np.int8, 3, 4, 1, 1),
    }
    operands = {"Conv": "a k", "Add": "a k0", "Mul": "a a"}.get(kind, "a")
    nodes = [
        node("DequantizeLinear", "x xs xz", "a"),
        node("DequantizeLinear", "w ws", "k"),
        node("Transpose", "a", "k0", perm=[0, 1, 3, 2]),
        node(kind, operands, "r"),
        node("QuantizeLinear", "r ys yz", "y"),
    ]
    model = make_model(nodes, {"x": x}, constants, opset=21)
    graph, (wanted,) = import_onnx(saved(model, tmp_path)), oracle(model).run(None, {"x": x})
    result = tw.compile(graph).run(x)
    assert not [n.name for n in graph.nodes if "float" in n.output.dtype]
    assert not [x.reason for x in result.report.layers if x.reason and "launch" not in x.reason]
    assert np.abs(result.outputs["y"].astype(int) - wanted).max() <= 1


@pytest.mark.parametrize(
    ("kind", "shape", "axis", "attributes"),
    [
        ("Conv", (6, 2, 3, 3), 0, {"group": 2, "pads": [1, 1, 1, 1]}),
        ("ConvTranspose", (4, 6, 3, 3), 1, {"strides": [2, 2]}),
        ("ConvTranspose", (4, 6, 1, 2), 1, {"strides": [2, 2], "dilations": [1, 2]}),
        ("MatMul", (6, 6), 1, {}),
    ],
)
def test_weights_keep_their_scales_per_channel(kind, shape, axis, attributes, tmp_path):
    constants = {"w": stored(np.int8, *shape), "scales": np.linspace(1e-3, 4e-3, 6, dtype="f")}
    constants["bias"] = floats(6)
    nodes = [node("DequantizeLinear", "w scales", "k", axis=axis)]
    if kind == "MatMul":
        nodes += [node(kind, "a k", "p"), node("Add", "p bias", "r")]
    else:
        nodes.append(node(kind, "a k bias", "r", **attributes))
    graph = checked(tmp_path, qdq(*nodes), np.int8, constants)
    assert int8_share(graph) == 1
    assert "quantize" not in labels(graph)


def test_float_weights_behind_their_own_quantise_node_are_int8(tmp_path):
    constants = {
        "w": floats(3, 4, 1, 1) / 3,
        "scales": np.float32([0.01] * 3),
        "z": np.int8([0] * 3),
    }
    nodes = qdq(
        node("QuantizeLinear", "w scales z", "q", axis=0),
        node("DequantizeLinear", "q scales z", "k", axis=0),
        node("Conv", "a k", "r"),
    )
    assert arithmetic_of(checked(tmp_path, nodes, np.int8, constants)) == ["quantized_conv2d"]


def test_a_bias_beyond_int32_steps_is_held_by_coarsening_its_channel(tmp_path):
    constants = {"w": stored(np.int8, 3, 4, 3, 3), "scales": np.float32([1e-3, 1e-12, 1e-9])}
    constants["bias"] = np.float32([0.1, 1.5, -(2**31) * 0.02 * 1e-9])
    nodes = qdq(node("DequantizeLinear", "w scales", "k", axis=0), node("Conv", "a k bias", "r"))
    assert arithmetic_of(checked(tmp_path, nodes, np.int8, constants)) == ["quantized_conv2d"]


def test_a_sum_that_could_overflow_stays_in_float_and_says_so(tmp_path):
    constants = {"w": np.full((130_000, 3), 127, np.int8), "scales": np.float32([1e-8, 3e-8, 5e-8])}
    nodes = qdq(node("DequantizeLinear", "w scales", "k", axis=1), node("MatMul", "a k", "r"))
    graph = checked(tmp_path, nodes, np.int8, constants, shape=(1, 130_000))
    assert int8_share(graph) == 0
    assert graph.notes == ("'r' stays in float: its sums may overflow int32",)


def test_a_layer_with_a_float_result_keeps_its_sums_wide(tmp_path):
    inputs, constants = {"x": stored(np.int8, 5, 8)}, {"w": stored(np.int8, 3, 8), "c": floats(3)}
    nodes = [
        node("DequantizeLinear", "x xs xz", "a"),
        node("DequantizeLinear", "w ws wz", "k"),
        node("Gemm", "a k c", "y", transB=1),
    ]
    model = make_model(nodes, inputs, parameters(np.int8) | constants)
    graph = import_onnx(saved(model, tmp_path))
    assert (graph.nodes[0].op.name, graph.nodes[0].output.dtype) == ("quantized_matmul", "int32")
    assert_close(evaluate_graph(graph, inputs["x"]), oracle(model).run(None, inputs), 1e-6)


ONE, TWO = "x xs xz ys yz", "x xs xz u us uz ys yz"
QOPERATORS = [
    node("QLinearConv", "x xs xz w ws wz ys yz bias", "y", strides=[2, 1]),
    node("QLinearMatMul", TWO, "y"),
    node("com.microsoft.QLinearAdd", TWO, "y"),
    node("com.microsoft.QLinearMul", TWO, "y"),
    node("com.microsoft.QLinearConcat", "ys yz x xs xz u us uz", "y", axis=2),
    node("com.microsoft.QLinearSigmoid", ONE, "y"),
    node("com.microsoft.QLinearLeakyRelu", ONE, "y", alpha=0.2),
    node("com.microsoft.QLinearAveragePool", ONE, "y", kernel_shape=[2, 2], strides=[2, 2]),
    node("com.microsoft.QLinearGlobalAveragePool", ONE, "y", channels_last=0),
]


@pytest.mark.parametrize("layer", QOPERATORS, ids=lambda layer: layer.op_type)
def test_a_qoperator_never_leaves_int8(layer, tmp_path):
    constants = {"w": stored(np.uint8, 3, 4, 3, 3), "bias": np.int32([9000, -7000, 5])}
    graph = checked(tmp_path, [layer], np.uint8, constants)
    assert {node.output.dtype for node in graph.nodes} == {"int8", "uint8"}


def test_qgemm_and_qlinear_softmax(tmp_path):
    constants = {"w": stored(np.uint8, 5, 8), "bias": np.int32([9000, -7000, 5, 0, 0])}
    constants |= {"ps": np.float32(1 / 256), "pz": np.uint8(0)}
    gemm = node("com.microsoft.QGemm", "x xs xz w ws wz bias ys yz", "y", transB=1)
    assert int8_share(checked(tmp_path, [gemm], np.uint8, constants, (3, 8))) == 1
    softmax = node("com.microsoft.QLinearSoftmax", "x xs xz ps pz", "y", axis=-1, opset=13)
    checked(tmp_path, [softmax], np.uint8, constants)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_stored_values_are_resized_and_selected(dtype, tmp_path):
    constants = {"scales": np.float32([1, 1, 2, 1.5]), "mask": floats(*IMAGE) > 0}
    checked(tmp_path, [node("Resize", "x _ scales", "y", mode="linear")], dtype, constants)
    checked(tmp_path, [node("com.microsoft.QLinearWhere", f"mask {TWO}", "y")], dtype, constants)


def test_dynamically_quantised_matmuls_are_int8(tmp_path):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("MatMulInteger", "q w zero wz", "y"),
    ]
    model = make_model(nodes, {"x": (2, 5, 8)}, {"w": stored(np.uint8, 8, 3), "wz": np.uint8(100)})
    graph, x = import_onnx(saved(model, tmp_path)), floats(2, 5, 8)
    assert int8_share(graph) == 1
    assert_close(evaluate_graph(graph, x), oracle(model).run(None, {"x": x}), 0)
