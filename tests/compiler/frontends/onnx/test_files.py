"""Shapes, external data, refusals and damage."""

import numpy as np
import onnx
import pytest

from support.damage import damaged
from support.graphs import evaluate_graph
from support.onnx_models import assert_close, floats, make_model, node, saved
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import import_onnx


def linear(shape=(1, 3)):
    return make_model([node("MatMul", "x w", "y")], {"x": shape}, {"w": floats(3, 2)})


def test_a_dynamic_batch_defaults_to_one(tmp_path):
    path = saved(linear(("N", 3)), tmp_path)
    assert import_onnx(path).outputs[0].value.shape == (1, 2)
    assert import_onnx(path, batch=4).outputs[0].value.shape == (4, 2)


def test_other_dynamic_dimensions_ask_for_a_shape_once(tmp_path):
    shape = ("N", "tokens", 3)
    path = saved(make_model([node("Add", "x u", "y")], {"x": shape, "u": shape}), tmp_path)
    with pytest.raises(TilewrightError, match="--shape x=1,tokens,3 --shape u=1,tokens,3"):
        import_onnx(path)
    assert import_onnx(path, shapes={"x": (2, 7, 3)}).inputs[1].value.shape == (2, 7, 3)
    with pytest.raises(TilewrightError, match=r"no input 'xx'.*Did you mean 'x'"):
        import_onnx(path, shapes={"xx": (1, 7, 3)})


def test_a_batch_is_refused_if_the_model_mixes_samples(tmp_path):
    model = make_model([node("Reshape", "x s", "y")], {"x": (1, 3)}, {"s": np.int64([1, -1])})
    with pytest.raises(TilewrightError, match="'y' does not keep samples apart"):
        import_onnx(saved(model, tmp_path), batch=2)


def test_float16_models_are_computed_in_float32(tmp_path):
    x, w = floats(2, 3).astype(np.float16), floats(3, 2).astype(np.float16)
    graph = import_onnx(
        saved(make_model([node("MatMul", "x w", "y")], {"x": x}, {"w": w}), tmp_path)
    )
    assert_close(evaluate_graph(graph, x.astype("f")), [x.astype("f") @ w.astype("f")])
    assert "float32" in graph.notes[0]


def test_one_message_lists_everything_that_is_unsupported(tmp_path):
    nodes = [
        node("NonZero", "x", "first"),
        node("NonZero", "first", "second"),
        node("acme.Magic", "second", "third"),
        node("Cast", "x", "text", to=onnx.TensorProto.STRING),
        node("MaxPool", "x", "pooled", kernel_shape=[1, 1, 1]),
        node("Reshape", "x wide", "shaped"),
        node("Det", "x", "unused"),
    ]
    inputs = {"x": (1, 1, 2, 2, 2), "wide": np.int64([8]), "huge": np.uint64([1])}
    model = make_model(nodes, inputs, outputs=["third", "text", "pooled", "shaped"])
    with pytest.raises(TilewrightError) as refusal:
        import_onnx(saved(model, tmp_path))
    assert str(refusal.value).splitlines()[1:-1] == [
        "  the input at 'huge': the type uint64 is not supported",
        "  NonZero at 'first', 'second': this operator is not supported",
        "  acme.Magic at 'third': this operator is not supported",
        "  Cast at 'text': the type string is not supported",
        "  MaxPool at 'pooled': windows over 3 axes are not supported",
        "  Reshape at 'shaped': 'wide' must be known at compile time, and depends on an input",
    ]


def test_an_unknown_attribute_is_refused_and_not_ignored(tmp_path):
    model = make_model([node("com.microsoft.Gelu", "x", "y", sharpness=2)], {"x": (3,)})
    with pytest.raises(TilewrightError, match="the attribute 'sharpness' is not supported"):
        import_onnx(saved(model, tmp_path))


def with_external_weights(folder, location):
    model = linear()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=4)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_from_beside_the_model(tmp_path):
    path, x = with_external_weights(tmp_path / "net", "weights.bin"), floats(1, 3)
    with pytest.raises(TilewrightError, match=r"'weights\.bin', which is missing"):
        import_onnx(path)
    (path.parent / "weights.bin").write_bytes(b"skip" + floats(3, 2).tobytes()[:-4])
    with pytest.raises(TilewrightError, match="the data of 'w' is damaged"):
        import_onnx(path)
    (path.parent / "weights.bin").write_bytes(b"skip" + floats(3, 2).tobytes())
    assert_close(evaluate_graph(import_onnx(path), x), [x @ floats(3, 2)])


@pytest.mark.parametrize("location", ["../outside.bin", "{folder}/outside.bin", "link.bin"])
def test_external_data_outside_the_folder_is_refused(location, tmp_path):
    (tmp_path / "outside.bin").write_bytes(bytes(28))
    path = with_external_weights(tmp_path / "net", location.format(folder=tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(TilewrightError, match="outside the model's folder"):
        import_onnx(path)


@pytest.mark.parametrize(
    "layer",
    [
        node("ConstantOfShape", "s", "y"),
        node("Resize", "x _ _ s", "y"),
        node("AveragePool", "x", "y", kernel_shape=[1 << 40], pads=[1 << 40, 0]),
    ],
    ids=lambda layer: layer.op_type,
)
def test_a_tensor_past_the_limit_is_refused_before_it_is_made(layer, tmp_path):
    model = make_model([layer], {"x": (1, 1, 2)}, {"s": np.int64([1, 1, 1 << 40])})
    with pytest.raises(TilewrightError, match="above the limit"):
        import_onnx(saved(model, tmp_path))


def test_a_node_that_reads_its_own_result_is_refused(tmp_path):
    with pytest.raises(TilewrightError, match="nothing computes the output 'y'"):
        import_onnx(saved(make_model([node("Add", "x y", "y")], {"x": (1,)}), tmp_path))


def varied_model():
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("DequantizeLinear", "q s z", "a"),
        node("DequantizeLinear", "w ws", "k", axis=0),
        node("Conv", "a k b", "c", pads=[1, 1, 1, 1], strides=[1, 2]),
        node("Relu", "c", "r"),
        node("MaxPool", "r", "m", kernel_shape=[2, 2]),
        node("QuantizeLinear", "m s z", "q2"),
        node("DequantizeLinear", "q2 s z", "d"),
        node("Resize", "d _ scales", "big", mode="linear"),
        node("ConvTranspose", "big t", "up", strides=[2, 1]),
        node("Slice", "up one many one", "cut"),
        node("Pad", "cut pads", "wide", mode="edge"),
        node("Gather", "wide one", "row", axis=2),
        node("Reshape", "row shape", "flat"),
        node("Einsum", "flat flat", "gram", equation="ab,cb->ac"),
        node("Softmax", "gram", "y", axis=1),
    ]
    constants = {
        "s": np.float32(0.1), "z": np.int8(3), "w": np.ones((2, 1, 3, 3), np.int8),
        "ws": np.float32([0.1, 0.2]), "b": floats(2), "scales": np.float32([1, 1, 2, 2]),
        "t": floats(2, 2, 2, 1), "one": np.int64([1]), "many": np.int64([9]),
        "pads": np.int64([0, 0, 1, 1] * 2), "shape": np.int64([2, -1]),
    }  # fmt: skip
    return make_model(nodes, {"x": (1, 1, 4, 6)}, constants)


@pytest.mark.parametrize("count", [600, pytest.param(20_000, marks=pytest.mark.full)])
def test_a_damaged_file_gives_a_sound_graph_or_a_clear_error(count, tmp_path):
    path, imported = tmp_path / "model.onnx", 0
    for data in damaged(varied_model().SerializeToString(), count):
        path.write_bytes(data)
        try:
            graph = import_onnx(path)
        except TilewrightError:
            continue
        graph.verify()
        imported += 1
    assert 0 < imported < count
