"""`--batch`, and `--shape` on dimensions that a model fixes."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.onnx_models import assert_close, floats, int8_share, make_model, node, oracle, saved
from support.shared import model_file
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import import_onnx

SAMPLE, BATCH = (1, 4, 6), 3
CONSTANTS = {
    "zero": np.int64(0), "one": np.int64(1), "first": np.int64([0]), "second": np.int64([1]),
    "rows": np.int64([-1, 6]), "back": np.int64([-1, 4, 6]), "flat": np.int64([1, -1]),
    "turned": np.int64([4, -1, 6]), "w": floats(6, 6), "k": floats(4, 4, 3), "six": np.float32(6),
    "token": floats(1, 1, 6), "ones": np.int64([1, 1]), "order": np.int64([2, 0]),
    "twice": np.float32([1, 1, 2]), "size": np.int64([1, 4, 12]), "last": np.int64([-1]),
}  # fmt: skip
BATCH_SIZE = [node("Shape", "x", "shape"), node("Gather", "shape zero", "n")]

APART = {
    "convolution": [node("Conv", "x k", "c", pads=[1, 1]), node("Softmax", "c", "y", axis=1)],
    "merged with the rows": [
        node("Reshape", "x rows", "r"), node("MatMul", "r w", "p"), node("Reshape", "p back", "y"),
    ],
    "second in order": [
        node("Transpose", "x", "t", perm=[1, 0, 2]), node("Reshape", "t rows", "r"),
        node("MatMul", "r w", "p"), node("Reshape", "p turned", "u"), node("CumSum", "u zero", "s"),
        node("Transpose", "s", "y", perm=[1, 0, 2]),
    ],
    "a token for each sample": [
        node("Shape", "x", "n", end=1), node("Concat", "n ones", "wide", axis=0),
        node("Expand", "token wide", "tokens"), node("Concat", "tokens x", "y", axis=1),
    ],
    "gathered by its own number": [
        *BATCH_SIZE, node("Range", "zero n one", "each"), node("Gather", "x each", "y"),
    ],
    "joined and split": [
        node("Neg", "x", "m"), node("Concat", "x m", "both", axis=0), node("Exp", "both", "e"),
        node("Split", "e", "a b"), node("Sub", "a b", "y"),
    ],
}  # fmt: skip
MIXING = {
    "softmax": [node("Softmax", "x", "y", axis=0)],
    "running sum": [node("CumSum", "x zero", "y")],
    "centred": [node("ReduceMean", "x", "m", axes=[0]), node("Add", "x m", "y")],
    "the first sample": [node("Gather", "x zero", "f"), node("Add", "x f", "y")],
    "a fixed first size": [
        node("Reshape", "x flat", "r"), node("Softmax", "r", "s"), node("Reshape", "s back", "y"),
    ],
    "a reshape for a transpose": [
        node("Reshape", "x turned", "r"), node("Transpose", "r", "y", perm=[1, 0, 2]),
    ],
    "divided by the batch": [*BATCH_SIZE, node("CastLike", "n x", "f"), node("Div", "x f", "y")],
    "indexed by the batch": [*BATCH_SIZE, node("Gather", "x n", "y", axis=2)],
    "one range for the batch": [
        node("DynamicQuantizeLinear", "x", "q s z"), node("DequantizeLinear", "q s z", "y"),
    ],
}  # fmt: skip


@pytest.mark.parametrize("case", APART | MIXING)
def test_each_sample_of_a_batch_gets_what_its_own_run_gives(case, tmp_path):
    model = make_model((APART | MIXING)[case], {"x": SAMPLE}, CONSTANTS)
    graph = import_onnx(saved(model, tmp_path), batch=BATCH)
    graph.verify()
    x, session = floats(BATCH, *SAMPLE[1:]), oracle(model)
    expected = np.concatenate([session.run(None, {"x": sample[None]})[0] for sample in x])
    assert_close(evaluate_graph(graph, x), [expected])
    assert any("a copy of its own" in note for note in graph.notes) == (case in MIXING)


def test_copies_are_accelerated_and_fill_a_last_batch(tmp_path):
    nodes = [
        node("DequantizeLinear", "x s", "a"), node("DequantizeLinear", "k s", "w"),
        node("MatMul", "a w", "p"), node("QuantizeLinear", "p s z", "q"),
        node("DequantizeLinear", "q s z", "d"), node("CumSum", "d zero", "y"),
    ]  # fmt: skip
    x, k = (floats(5, 8) * 9).astype(np.int8), (floats(8, 8) * 3).astype(np.int8)
    constants = {"k": k, "s": np.float32(0.1), "z": np.int8(0), "zero": np.int64(0)}
    path = saved(make_model(nodes, {"x": x[:1]}, constants), tmp_path)
    assert int8_share(import_onnx(path, batch=3)) == 1
    np.testing.assert_equal(*(tw.compile(path, batch=n).run(x).outputs for n in (3, 1)))


def test_a_batch_is_refused_if_all_samples_would_share_a_scalar_result(tmp_path):
    model = make_model([node("ReduceSum", "x", "y", keepdims=0)], {"x": SAMPLE})
    with pytest.raises(TilewrightError, match="'y' does not keep samples apart"):
        import_onnx(saved(model, tmp_path), batch=2)


def test_a_whole_shape_lets_a_model_mix_its_samples(tmp_path):
    model, x = make_model(MIXING["softmax"], {"x": ("N", 4, 6)}), floats(BATCH, 4, 6)
    graph = import_onnx(saved(model, tmp_path), shapes={"x": x.shape})
    assert_close(evaluate_graph(graph, x), oracle(model).run(None, {"x": x}))


@pytest.mark.parametrize("name", ["resnet8_qdq_onnx", "ultraface_onnx"])
def test_a_real_model_takes_a_batch_without_copies(name):
    single, whole = (import_onnx(model_file(name), batch=n) for n in (1, 2))
    assert whole.notes == single.notes


BUILT_IN = {
    "ReduceSum": [node("ReduceSum", "x last", "s"), node("Div", "s six", "y")],
    "Div": [node("Div", "x six", "y")],
    "AveragePool": [node("AveragePool", "x", "y", kernel_shape=[6])],
    "Reshape": [node("Reshape", "x rows", "y")],
    "Resize": [node("Resize", "x _ _ size", "y")],
    "MatMul": [node("MatMul", "x w", "y")],
}


@pytest.mark.parametrize("kind", BUILT_IN)
def test_a_fixed_size_that_is_built_into_a_node_cannot_be_changed(kind, tmp_path):
    path = saved(make_model(BUILT_IN[kind], {"x": SAMPLE}, CONSTANTS), tmp_path)
    with pytest.raises(TilewrightError, match=rf"'x' is fixed at \[1, 4, 6\], and {kind} at"):
        import_onnx(path, shapes={"x": (1, 4, 12)})


@pytest.mark.parametrize("shape", [(1, 4, 12), (5, 4, 6)])
def test_a_fully_convolutional_model_takes_other_sizes_than_it_declares(shape, tmp_path):
    nodes = [
        node("Conv", "x k", "c"),
        node("MaxPool", "c", "m", kernel_shape=[2]),
        node("Resize", "m _ twice", "r"),
        node("GlobalAveragePool", "r", "g"),
        node("Flatten", "g", "y"),
    ]
    graph = import_onnx(
        saved(make_model(nodes, {"x": SAMPLE}, CONSTANTS), tmp_path), shapes={"x": shape}
    )
    expected = oracle(make_model(nodes, {"x": shape}, CONSTANTS)).run(None, {"x": floats(*shape)})
    assert_close(evaluate_graph(graph, floats(*shape)), expected)
