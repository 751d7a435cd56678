"""A refusal's advice fits the file, and following it works."""

import ast
import re
import shlex

import numpy as np
import onnx
import pytest
from onnx import helper

from support.graphs import evaluate_graph
from support.onnx_models import (
    assert_close,
    assert_matches_oracle,
    floats,
    make_model,
    node,
    oracle,
    saved,
)
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import import_onnx


def advice_for(model, folder, **options):
    with pytest.raises(TilewrightError) as refusal:
        import_onnx(saved(model, folder), **options)
    return "\n".join(line for line in str(refusal.value).splitlines()[1:] if line[0] != " ")


def test_a_model_is_cut_before_its_unsupported_end(tmp_path):
    nodes = [
        node("Relu", "x", "boxes"),
        node("Sigmoid", "u", "scores"),
        node("acme.Choose", "boxes scores", "y"),
    ]
    model = make_model(nodes, {"x": (1, 5, 4), "u": (1, 1, 5)})
    model.opset_import.append(helper.make_opsetid("acme", 1))
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", onnx.TensorProto.INT64, ["n", 3])
    )
    advice = advice_for(model, tmp_path)
    inputs, outputs = ast.literal_eval(re.search(r"'cut.onnx', (.*)\)", advice)[1])
    assert outputs == ["boxes", "scores"]
    onnx.utils.extract_model(tmp_path / "model.onnx", tmp_path / "cut.onnx", inputs, outputs)
    cut = onnx.load(tmp_path / "cut.onnx")
    assert_matches_oracle(cut, tmp_path, x=floats(1, 5, 4), u=floats(1, 1, 5))


@pytest.mark.parametrize(
    ("kind", "way_out"),
    [
        ("com.microsoft.FusedConv", "from before they ran"),
        ("acme.Magic", "Export the model without them"),
    ],
)
def test_cutting_is_not_advised_where_nothing_would_be_left(kind, way_out, tmp_path):
    advice = advice_for(make_model([node(kind, "x", "y")], {"x": (4,)}), tmp_path)
    assert way_out in advice
    assert "extract_model" not in advice


def test_a_clip_between_quantize_and_dequantize_is_read(tmp_path):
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


@pytest.mark.parametrize("rate", [8000, 16000])
def test_a_condition_on_a_setting_is_met_by_fixing_the_setting(rate, tmp_path):
    model, x = branching(node("Equal", "rate usual", "c")), floats(4, 8)
    assert advice_for(model, tmp_path).endswith("--fix rate=VALUE")
    graph = import_onnx(saved(model, tmp_path), fixed={"rate": rate})
    assert [port.name for port in graph.inputs] == ["x"]
    expected = oracle(model).run(None, {"x": x, "rate": np.array(rate)})
    assert_close(evaluate_graph(graph, x), expected)


def test_the_advice_to_fix_an_input_can_be_pasted_into_a_shell(tmp_path):
    model = make_model(
        [node("Reshape", "x new;shape", "y")], {"x": (4,), "new;shape": np.int64([2, 2])}
    )
    assert shlex.split(advice_for(model, tmp_path).partition("with ")[2]) == [
        "--fix",
        "new;shape=VALUE",
    ]


def test_the_samples_of_a_batch_share_a_fixed_list(tmp_path):
    model = make_model([node("Reshape", "x s", "y")], {"x": (1, 4), "s": np.int64([0, 0, 0])})
    graph, x = import_onnx(saved(model, tmp_path), batch=3, fixed={"s": [-1, 2, 2]}), floats(3, 4)
    assert_close(evaluate_graph(graph, x), [x.reshape(3, 2, 2)])


@pytest.mark.parametrize(
    ("fixed", "message"),
    [({"rte": 1}, "Did you mean 'rate'"), ({"rate": 0.5}, "onnx: --fix: .* cannot hold 0.5$")],
)
def test_a_wrong_fix_is_the_only_thing_reported(fixed, message, tmp_path):
    with pytest.raises(TilewrightError, match=message):
        import_onnx(saved(branching(node("Equal", "rate usual", "c")), tmp_path), fixed=fixed)


def test_nobody_is_told_to_fix_the_models_data(tmp_path):
    model = branching(node("ReduceMax", "x", "peak", keepdims=0), node("IsNaN", "peak", "c"))
    assert "--fix" not in advice_for(model, tmp_path)


def test_a_part_that_only_fails_in_a_batch_is_blamed_on_the_batch(tmp_path):
    nodes = [node("Neg", "x", "a"), node("Neg", "a", "b"), node("Reshape", "b s", "y")]
    model = make_model(nodes, {"x": (1, 4)}, {"s": np.int64([1, 2, 2])})
    with pytest.raises(TilewrightError, match=r"batch of 2.*\n  Reshape.*leave the batch at 1$"):
        import_onnx(saved(model, tmp_path), batch=2)
