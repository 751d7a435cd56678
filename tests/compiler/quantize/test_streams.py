"""The cheaper forms of a residual stream and its norms, against onnxruntime in float."""

import numpy as np
import pytest

from support.graphs import evaluate_graph
from support.onnx_models import assert_close, floats, make_model, node, oracle, saved
from tilewright.compiler.frontends.onnx import import_onnx
from tilewright.compiler.ops.fixed_point_rows import FixedPointNorm
from tilewright.compiler.quantize.norm_biases import move_norm_biases
from tilewright.compiler.quantize.post_training import quantize

SHAPE = (24, 64)
WIDTH = SHAPE[-1]
CONSTANTS = {
    "gain": 1 + floats(WIDTH) / 4,
    "uneven": np.float32([12] + [1] * (WIDTH - 1)),
    "bias": floats(WIDTH, seed=1),
    "wu": floats(WIDTH, WIDTH, seed=2) / 8,
    "wd": floats(WIDTH, WIDTH, seed=3) / 8,
    "bu": floats(WIDTH, seed=4),
}
MLP = [node("Gemm", "n wu bu", "up"), node("Relu", "up", "hidden"), node("Gemm", "hidden wd", "z")]


def imported(folder, nodes):
    model = make_model(nodes, {"x": SHAPE}, CONSTANTS, opset=20)
    return import_onnx(saved(model, folder)), oracle(model)


@pytest.mark.parametrize(
    ("ending", "moves"),
    [
        ([node("Identity", "z", "y")], True),
        ([node("Add", "n z", "y")], True),
        ([node("Mul", "n z", "y")], False),
        ([node("Add", "n z", "s"), node("Mul", "s z", "y")], False),
        ([node("Add", "n n", "s"), node("Add", "s z", "y")], False),
    ],
    ids=["dense", "residual", "product", "shared branch", "sum with itself"],
)
def test_a_norm_s_bias_moves_only_where_every_reader_can_take_it(ending, moves, tmp_path):
    graph, session = imported(
        tmp_path, [node("LayerNormalization", "x gain bias", "n"), *MLP, *ending]
    )
    moved, x = move_norm_biases(graph), floats(*SHAPE)
    assert len(moved.nodes[0].inputs) == (2 if moves else 3)
    assert_close(evaluate_graph(moved, x), session.run(None, {"x": x}))


def block(folder, gain):
    """Its quantised graph, the table of errors, and the error on new values."""
    graph, session = imported(
        folder,
        [
            node("LayerNormalization", f"x {gain} bias", "n"),
            *MLP,
            node("Add", "n z", "total"),
            node("LayerNormalization", "total gain", "y"),
        ],
    )
    integer, errors = quantize(graph, [{"x": floats(*SHAPE, seed=seed)} for seed in range(8)])
    x = floats(*SHAPE, seed=99)
    (actual,), (wanted,) = evaluate_graph(integer, x), session.run(None, {"x": x})
    rows = {each.name: each for each in errors}
    return integer, rows, np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("gain", ["gain", "uneven"])
def test_an_int8_branch_joins_an_int16_stream(gain, tmp_path):
    _, rows, error = block(tmp_path, gain)
    assert (rows["z"].result_dtype, rows["total"].result_dtype) == ("int8", "int16")
    assert error < 0.03


def test_a_norm_evens_its_channels_out_in_its_own_gain(tmp_path):
    integer, rows, _ = block(tmp_path, "uneven")
    assert rows["n"].result_dtype == "int8" and rows["n"].relative_error < 0.02
    assert not [each.name for each in integer.nodes if each.name.endswith("/equalize")]


def test_a_norm_of_a_fine_stream_sums_its_squares_in_one_pass(tmp_path):
    integer, _, _ = block(tmp_path, "gain")
    last = [each.op for each in integer.nodes if isinstance(each.op, FixedPointNorm)][-1]
    assert last.rounds_squares
