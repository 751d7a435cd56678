"""Loop and Scan, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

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

TYPES = {"i": TensorProto.INT64, "c": TensorProto.BOOL}
CONSTANTS = {"yes": np.True_, "no": np.False_, "one": np.int64(1), "zero": np.int64(0)}
X = floats(4, 4)


def body(nodes, inputs, outputs, **weights):
    """A name's first letter gives its type: `i` for integers, `c` for conditions."""
    inputs, outputs = (
        [
            helper.make_tensor_value_info(
                n, TYPES.get(n[0], TensorProto.FLOAT), [] if n[0] in TYPES else None
            )
            for n in names.split()
        ]
        for names in (inputs, outputs)
    )
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    return helper.make_graph(nodes, "body", inputs, outputs, stored)


def looping(head, *condition, inputs=None, outputs=("y", "all"), **constants):
    """It carries a matrix and a counter, and collects a row of each step."""
    nodes = [
        node("MatMul", "h w", "product"),
        node("Tanh", "product", "h_next"),
        node("Add", "i_count one", "i_next"),
        node("Gather", "x i", "row"),
        *(condition or [node("Identity", "c", "c_next")]),
    ]
    steps = body(nodes, "i c h i_count", "c_next h_next i_next row", w=floats(4, 4, seed=1))
    loop = node("Loop", f"{head} x zero", "y total all", body=steps)
    constants = CONSTANTS | {name: np.int64(number) for name, number in constants.items()}
    return make_model([loop], {"x": X, **(inputs or {})}, constants, outputs)


BELOW = node("Less", "i_next bound", "c_next")


@pytest.mark.parametrize(
    "model",
    [
        looping("n _", n=3),
        looping("n yes", n=1),
        looping("_ yes", BELOW, bound=4),
        looping("n yes", BELOW, n=2**63 - 1, bound=3),
        looping("n yes", BELOW, n=2, bound=4),
        looping("n yes", node("Less", "i one", "c_next"), n=4),
        looping("n no", n=3, outputs=["y"]),
    ],
    ids=["for", "once", "while", "no limit", "limit first", "by number", "never"],
)
def test_a_loop_whose_steps_are_known_unrolls(model, tmp_path):
    assert_matches_oracle(model, tmp_path, x=X)


def test_the_steps_share_their_weights(tmp_path):
    steps = body([node("Mul", "h w", "h_next")], "i c h", "c h_next", w=floats(4))
    model = make_model([node("Loop", "n _ x", "y", body=steps)], {"x": X}, {"n": np.int64(5)})
    first, *others = assert_matches_oracle(model, tmp_path, x=X).nodes
    assert [each.inputs[1] for each in others] == [first.inputs[1]] * 4


def test_a_count_that_is_an_input_can_be_fixed(tmp_path):
    model = looping("n yes", inputs={"n": np.array(0)})
    with pytest.raises(TilewrightError, match=r"(?s)number of steps must be known.*--fix n=VALUE"):
        import_onnx(saved(model, tmp_path))
    graph = import_onnx(saved(model, tmp_path), fixed={"n": 3})
    assert_close(evaluate_graph(graph, X), oracle(model).run(None, {"x": X, "n": np.array(3)}))


UNTIL_NAN = node("ReduceMax", "h", "peak", keepdims=0), node("IsNaN", "peak", "c_next")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (looping("n yes", *UNTIL_NAN, n=4), "'c_next' depends on an input"),
        (looping("_ yes"), "it never ends"),
        (looping("n yes", n=2**63 - 1), "more than 100,000 nodes"),
        (looping("_ yes", BELOW, bound=10**9), "still holds after 2,048 steps"),
    ],
)
def test_a_loop_that_cannot_unroll_is_refused_with_its_cause(model, cause, tmp_path):
    with pytest.raises(
        TilewrightError, match=f"Loop at 'y': .*{cause}.* in your own code"
    ) as error:
        import_onnx(saved(model, tmp_path))
    assert "--fix" not in str(error.value)


def nested(count):
    inner = body([node("Sin", "g", "g_next")], "i2 c2 g", "c2 g_next")
    outer = body([node("Loop", "n _ h", "h_next", body=inner)], "i c h", "c h_next")
    return make_model([node("Loop", "n _ x", "y", body=outer)], {"x": X}, {"n": np.int64(count)})


def test_the_steps_of_nested_loops_multiply(tmp_path):
    assert len(assert_matches_oracle(nested(3), tmp_path, x=X).nodes) == 9
    with pytest.raises(TilewrightError, match="1,000,000 steps"):
        import_onnx(saved(nested(1000), tmp_path))


def test_a_refused_part_of_a_body_is_named_once(tmp_path):
    steps = body([node("Det", "h", "h_next")], "i c h", "c h_next")
    model = make_model([node("Loop", "n _ x", "y", body=steps)], {"x": X}, {"n": np.int64(5)})
    with pytest.raises(TilewrightError, match="imported:\n  Det at 'h_next': this operator"):
        import_onnx(saved(model, tmp_path))


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]},
        {"scan_output_directions": [1]},
    ],
    ids=str,
)
def test_a_scan_unrolls(attributes, tmp_path):
    nodes = [node("Sub", "row h", "h_next"), node("Tanh", "h_next", "squashed")]
    steps = body(nodes, "h row", "h_next squashed")
    scan = node("Scan", "start x", "y all", body=steps, num_scan_inputs=1, **attributes)
    model = make_model([scan], {"x": X}, {"start": floats(4)}, outputs=("y", "all"))
    assert_matches_oracle(model, tmp_path, x=X)
