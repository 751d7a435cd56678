"""A refusal's advice fits the file, and following it works."""

import ast
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.onnx_models import assert_matches_oracle, floats, make_model, node, saved
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import import_onnx


def advice_for(model, folder, **options):
    with pytest.raises(TilewrightError) as refusal:
        import_onnx(saved(model, folder), **options)
    return "\n".join(line for line in str(refusal.value).splitlines()[1:] if line[0] != " ")


def test_a_detector_is_cut_before_its_suppression(tmp_path):
    nodes = [
        node("Relu", "x", "boxes"),
        node("Sigmoid", "u", "scores"),
        node("NonMaxSuppression", "boxes scores most", "y"),
    ]
    model = make_model(nodes, {"x": (1, 5, 4), "u": (1, 1, 5)}, {"most": np.int64([2])})
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", onnx.TensorProto.INT64, ["n", 3])
    )
    advice = advice_for(model, tmp_path)
    assert "without NonMaxSuppression" in advice
    inputs, outputs = ast.literal_eval(re.search(r"'cut.onnx', (.*)\)", advice)[1])
    assert outputs == ["boxes", "scores"]
    onnx.utils.extract_model(tmp_path / "model.onnx", tmp_path / "cut.onnx", inputs, outputs)
    cut = onnx.load(tmp_path / "cut.onnx")
    assert_matches_oracle(cut, tmp_path, x=floats(1, 5, 4), u=floats(1, 1, 5))


@pytest.mark.parametrize(
    ("kind", "way_out"),
    [
        ("NonMaxSuppression", "in your own code"),
        ("qonnx.custom_op.general.Quant", "export_onnx_qcdq"),
        ("com.microsoft.FusedConv", "from before they ran"),
        ("Loop", "unrolls"),
        ("acme.Magic", "Export the model without them"),
    ],
)
def test_cutting_is_not_advised_where_nothing_would_be_left(kind, way_out, tmp_path):
    advice = advice_for(make_model([node(kind, "x", "y")], {"x": (4,)}), tmp_path)
    assert way_out in advice
    assert "extract_model" not in advice


def test_the_form_that_qonnx_users_are_sent_to_is_read(tmp_path):
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("Clip", "q low high", "narrow"),
        node("DequantizeLinear", "narrow s z", "y"),
    ]
    constants = {"s": np.float32(0.1), "z": np.int8(0), "low": np.int8(-7), "high": np.int8(7)}
    assert_matches_oracle(make_model(nodes, {"x": (9,)}, constants), tmp_path, x=floats(9))


def branching(*condition):
    def branch(kind):
        return helper.make_graph(
            [node(kind, "x", kind)], kind, [], [onnx.ValueInfoProto(name=kind)]
        )

    choice = node("If", "c", "y", then_branch=branch("Tanh"), else_branch=branch("Sigmoid"))
    inputs = {"x": (4, 8), "rate": np.array(0, np.int64)}
    return make_model([*condition, choice], inputs, {"usual": np.int64(16000)})


def test_a_condition_on_a_setting_is_met_by_storing_the_setting(tmp_path):
    model = branching(node("Equal", "rate usual", "c"))
    assert advice_for(model, tmp_path).endswith("numpy.full([], VALUE, 'int64'), 'rate'))")
    model.graph.initializer.append(numpy_helper.from_array(np.full([], 16000, "int64"), "rate"))
    assert_matches_oracle(model, tmp_path, x=floats(4, 8))


def test_nobody_is_told_to_store_the_models_data(tmp_path):
    model = branching(node("ReduceMax", "x", "peak", keepdims=0), node("IsNaN", "peak", "c"))
    assert "initializer" not in advice_for(model, tmp_path)


def test_a_part_that_only_fails_in_a_batch_is_blamed_on_the_batch(tmp_path):
    nodes = [node("Neg", "x", "a"), node("Neg", "a", "b"), node("Reshape", "b s", "y")]
    model = make_model(nodes, {"x": (1, 4)}, {"s": np.int64([1, 2, 2])})
    with pytest.raises(TilewrightError, match=r"batch of 2.*\n  Reshape.*leave the batch at 1$"):
        import_onnx(saved(model, tmp_path), batch=2)
