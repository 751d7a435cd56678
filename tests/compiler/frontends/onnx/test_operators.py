"""Small float models against onnxruntime: old opsets, and what the node cases leave out."""

import numpy as np
import onnx
import pytest

from support.graphs import labels
from support.onnx_models import assert_matches_oracle, floats, make_model, node, saved
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import import_onnx


def checked(folder, nodes, shape, constants=None, **options):
    model = make_model(nodes, {"x": shape}, constants, **options)
    return assert_matches_oracle(model, folder, x=floats(*shape))


def ints(*values):
    return np.array(values, np.int64)


IMAGE = (2, 4, 7, 6)
NONE = np.float32([])
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}
CASES = {
    "conv 1-D": ("Conv", (1, 4, 19), [floats(6, 2, 3), floats(6)], 17,
                 {"group": 2, "dilations": [2], "pads": [1, 3], "strides": [2]}),
    "conv same lower": ("Conv", IMAGE, [floats(8, 1, 2, 3)], 7,
                        {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    "transposed grouped": ("ConvTranspose", IMAGE, [floats(4, 3, 3, 4), floats(6)], 17,
                           {"group": 2, "strides": [2, 3], "pads": [1, 0, 1, 2],
                            "output_padding": [1, 1]}),
    "transposed dilated 1-D": ("ConvTranspose", (1, 2, 9), [floats(2, 3, 3)], 11,
                               {"strides": [4], "dilations": [2], "pads": [2, 1]}),
    "max pool ceil": ("MaxPool", IMAGE, [], 12,
                      {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    "average pool padded": ("AveragePool", IMAGE, [], 7,
                            {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0]}),
    "softmax flattens": ("Softmax", IMAGE, [], 11, {"axis": 2}),
    "clip attributes": ("Clip", IMAGE, [], 7, {"min": -0.5, "max": 0.25}),
    "slice attributes": ("Slice", IMAGE, [], 9,
                         {"starts": [1, -4], "ends": [99, -1], "axes": [1, 3]}),
    "slice backwards": ("Slice", IMAGE, [ints(-99, 5), ints(-100, 0), ints(1, 2), ints(-1, -2)], 13,
                        {}),
    "pad attributes": ("Pad", IMAGE, [], 10, {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
    "upsample": ("Upsample", IMAGE, [], 7, {"scales": [1.0, 1.0, 2.0, 3.0]}),
    "resize 10": ("Resize", IMAGE, [np.float32([1, 1, 2, 1.5])], 10, {"mode": "linear"}),
    "resize by 1/3": ("Resize", (1, 1, 20, 12), [np.float32([]), np.float32([1, 1, 1.7, 1 / 3])],
                          11, {"coordinate_transformation_mode": "asymmetric",
                               "nearest_mode": "floor"}),
    "resize 10 rounds sizes in float32": ("Resize", (1, 1, 10, 10), [np.float32([1, 1, 0.7, 1.3])],
                                          10, {"mode": "linear"}),
    "resize 10 shrinks": ("Resize", IMAGE, [np.float32([1, 1, 0.6, 0.75])], 10, {}),
    "resize keeps the shape": ("Resize", IMAGE, [NONE, np.float32([1, 1, 1.1, 1])], 13,
                               {"mode": "linear"}),
    "resize keeps one size": ("Resize", IMAGE, [NONE, np.float32([1, 1, 1.1, 2])], 13,
                              {"mode": "linear"}),
    "antialias keeps one size": ("Resize", IMAGE, [NONE, np.float32([1, 1, 1.1, 0.5])], 18,
                                 {"mode": "linear", "antialias": 1}),
    "crop of everything": ("Resize", IMAGE, [np.float32([0] * 4 + [1] * 4), NONE, ints(*IMAGE)], 13,
                           CROP),
    "celu with a negative alpha": ("Celu", IMAGE, [], 12, {"alpha": -2.0}),
    "batch norm per element": ("BatchNormalization", (2, 3, 4), [floats(3, 4) ** 2] * 4, 7,
                               {"spatial": 0}),
    "reduce attributes": ("ReduceL2", IMAGE, [], 11, {"axes": [1, -1], "keepdims": 0}),
    "einsum": ("Einsum", IMAGE, [floats(4, 6, 5)], 17, {"equation": "...hqd,hdk->...kq"}),
    "instance norm": ("InstanceNormalization", IMAGE, [floats(4), floats(4, seed=1)], 7, {}),
    "lstm": ("LSTM", (5, 2, 3), [floats(2, 16, 3), floats(2, 16, 4), floats(2, 32)], 14,
             {"hidden_size": 4, "direction": "bidirectional"}),
    "gru": ("GRU", (5, 2, 3), [floats(1, 12, 3), floats(1, 12, 4), floats(1, 24)], 14,
            {"hidden_size": 4, "direction": "reverse", "linear_before_reset": 1}),
    "top k": ("TopK", IMAGE, [], 9, {"k": 3, "axis": 2}),
    "microsoft gelu": ("com.microsoft.Gelu", IMAGE, [], 17, {}),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_an_operator_matches_onnxruntime(case, tmp_path):
    kind, shape, arrays, opset, attributes = CASES[case]
    constants = {f"c{index}": array for index, array in enumerate(arrays)}
    outputs = "y z" if kind in ("TopK", "LSTM", "GRU") else "y"
    nodes = [node(kind, " ".join(["x", *constants]), outputs, **attributes)]
    checked(tmp_path, nodes, shape, constants, opset=opset, outputs=outputs.split())


CORNER = np.float32([0, 0, 0, 0, 1, 1, 0.5, 0.5])
REFUSED = {
    "cropping by tf_crop_and_resize": ("Resize", [CORNER, NONE, ints(*IMAGE)], "y", 13, CROP),
    "keep_aspect_ratio_policy=fit": ("Resize", [NONE, NONE, ints(*IMAGE)], "y", 18,
                                     {"keep_aspect_ratio_policy": "fit"}),
    "training_mode": ("BatchNormalization", [floats(4) ** 2] * 4, "y a b c d", 9, {}),
    "optional output 'y'": ("Dropout", [], "kept y", 10, {}),
    "approximate=fast": ("Gelu", [], "y", 20, {"approximate": "fast"}),
    "mode=dcr": ("DepthToSpace", [], "y", 13, {"blocksize": 2, "mode": "dcr"}),
    "p=3": ("LpNormalization", [], "y", 13, {"p": 3}),
    "num_outputs=3": ("Split", [], "y z", 18, {"num_outputs": 3}),
    "precision=10": ("QuantizeLinear", [np.float32(1)], "y", 23, {"precision": 10}),
    "auto_pad=SAME ": ("MaxPool", [], "y", 13, {"kernel_shape": [2, 2], "auto_pad": "SAME"}),
    "must not be negative": ("Conv", [floats(1, 4, 1, 1)], "y", 13, {"pads": [-1, 0, 0, 0]}),
    "kernel_shape=": ("Conv", [floats(1, 4, 1, 1)], "y", 13, {"kernel_shape": [2, 2]}),
    "direction=reversed": ("GRU", [floats(1, 3, 6), floats(1, 3, 1)], "y", 13,
                           {"direction": "reversed"}),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSED)
def test_a_setting_that_is_not_followed_is_refused_by_name(cause, tmp_path):
    kind, arrays, outputs, opset, attributes = REFUSED[cause]
    constants = {f"c{index}": array for index, array in enumerate(arrays)}
    nodes = [node(kind, " ".join(["x", *constants]), outputs, **attributes)]
    with pytest.raises(TilewrightError, match=f"{kind} at .*{cause}"):
        import_onnx(saved(make_model(nodes, {"x": IMAGE}, constants, opset=opset), tmp_path))


def test_a_cast_to_16_bits_is_noted_since_it_does_not_round(tmp_path):
    model = make_model([node("Cast", "x", "y", to=onnx.TensorProto.FLOAT16)], {"x": (2,)})
    assert "widened" in import_onnx(saved(model, tmp_path)).notes[0]


@pytest.mark.parametrize("sides", [(9,), (5, 6)])
def test_batch_norm_folds_into_the_convolution(sides, tmp_path):
    nodes = [node("Conv", "x w", "c"), node("BatchNormalization", "c g b m v", "y")]
    constants = {name: floats(4, seed=index) for index, name in enumerate("gbm")}
    constants |= {"w": floats(4, 3, *[3] * len(sides)), "v": floats(4) ** 2}
    graph = checked(tmp_path, nodes, (1, 3, *sides), constants)
    assert set(labels(graph)) <= {"conv2d", "transpose", "reshape"}


def test_weights_that_a_batch_norm_standardises_are_constants(tmp_path):
    nodes = [
        node("BatchNormalization", "w g b m v", "flat mean variance", training_mode=1),
        node("Reshape", "flat shape", "k"),
        node("Conv", "x k", "y"),
    ]
    constants = {name: floats(3, seed=index) for index, name in enumerate("gbmv")}
    constants |= {"w": floats(1, 3, 8), "shape": ints(3, 4, 2, 1)}
    graph = checked(tmp_path, nodes, IMAGE, constants)
    assert labels(graph) == ["transpose", "conv2d", "transpose"]


def test_a_scatter_may_take_its_indices_from_the_input(tmp_path):
    nodes = [node("ArgMax", "x", "at", axis=1), node("ScatterND", "base at x", "y")]
    checked(tmp_path, nodes, (2, 5), {"base": floats(5, 5)})


def test_an_infinite_mask_does_not_become_a_bias(tmp_path):
    nodes = [node("MatMul", "x w", "p"), node("Add", "p mask", "q"), node("Softmax", "q", "y")]
    constants = {"w": floats(3, 3), "mask": np.float32([0, 0, -np.inf])}
    assert labels(checked(tmp_path, nodes, (2, 3), constants)) == ["matmul", "add", "softmax"]


def test_a_result_that_is_used_twice_is_not_rescaled_in_place(tmp_path):
    nodes = [node("MatMul", "x w", "p"), node("Mul", "p g", "q"), node("Add", "p q", "y")]
    checked(tmp_path, nodes, (2, 3), {"w": floats(3, 4), "g": floats(4)})


def test_shape_arithmetic_is_folded_away(tmp_path):
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape zero zero", "nothing"),
        node("Gather", "shape zero", "batch"),
        node("Concat", "nothing batch rest", "target", axis=0),
        node("Reshape", "x target", "y"),
    ]
    graph = checked(tmp_path, nodes, IMAGE, {"zero": ints(0), "rest": ints(-1)})
    assert labels(graph) == ["reshape"]


@pytest.mark.parametrize("second_axis", [-1, 0])
def test_a_spelt_out_layer_norm_and_gelu_are_recognised(second_axis, tmp_path):
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares", "variance", axes=[second_axis]),
        node("Add", "variance half", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "centred deviation", "normal"),
        node("Mul", "gain normal", "scaled"),
        node("Add", "scaled gain", "n"),
        node("Div", "n root", "argument"),
        node("Erf", "argument", "erf"),
        node("Add", "erf one", "gate"),
        node("Mul", "n gate", "gated"),
        node("Mul", "gated half", "y"),
    ]
    numbers = {"two": 2, "half": 0.5, "one": 1, "root": 2**0.5}
    constants = {name: np.float32(n) for name, n in numbers.items()} | {"gain": floats(8)}
    graph = checked(tmp_path, nodes, (3, 8), constants, opset=11)
    assert (labels(graph) == ["layer_norm", "gelu"]) == (second_axis == -1)
