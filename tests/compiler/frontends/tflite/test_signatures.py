"""Choosing a model's entry point, and giving its inputs by the names that it has for them."""

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support.exploring import scheduler  # noqa: F401
from support.tflite_models import Model, run_signature
from tilewright.compiler.frontends import load_graph
from tilewright.compiler.serialize import graph_to_bytes
from tilewright.explore import explore

RANDOM = np.random.default_rng(0)
INPUTS = {name: RANDOM.integers(-128, 128, (1, 8), np.int8) for name in ("left", "right")}
LEFT, RIGHT = INPUTS.values()


@pytest.fixture
def write(tmp_path):
    def write(*keys, dtype="int8", names=tuple(INPUTS)):
        """Each signature has weights of its own, and lists its inputs in another order than its
        subgraph does."""
        model, path = Model(dtype=dtype), tmp_path / "model.tflite"
        for key in keys:
            right, left = model.input((1, 8)), model.input((1, 8))
            y = layers.dense(model, layers.arithmetic(model, "SUB", left, right), 6)
            model.signature(key, dict(zip(names, (left, right), strict=True)), y)
        path.write_bytes(model.to_bytes())
        return path

    return write


def assert_runs(module, path, key, inputs=INPUTS):
    outputs = list(module.run(inputs).outputs.values())
    np.testing.assert_equal(outputs, run_signature(path.read_bytes(), key, INPUTS))


@pytest.mark.parametrize(
    ("keys", "signature", "runs"),
    [
        (("decode", "serving_default"), None, "serving_default"),
        (("serving_default", "decode"), "decode", "decode"),
        (("decode",), None, "decode"),
    ],
)
def test_the_chosen_signature_runs(write, keys, signature, runs):
    path = write(*keys)
    assert_runs(tw.compile(path, signature=signature), path, runs)


def test_the_tensors_keep_their_names(write):
    path = write("serving_default")
    module = tw.compile(path)
    assert_runs(module, path, "serving_default", {"t1": LEFT, "t0": RIGHT})
    assert_runs(module, path, "serving_default", {"left": LEFT, "t0": RIGHT})
    assert list(module.run().outputs) == ["t5"]


def test_a_tensors_name_is_never_another_inputs_alias(write):
    assert load_graph(write("serving_default", names=("t0", "right"))).aliases == {"right": "t0"}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (INPUTS | {"t1": LEFT}, "'left' and 't1' are the same input"),
        ({"left": LEFT}, r"are 't0' \(or 'right'\), 't1' \(or 'left'\) and it was given 'left'"),
    ],
)
def test_an_input_given_twice_or_not_at_all_is_named(write, inputs, message):
    with pytest.raises(tw.TilewrightError, match=message):
        tw.compile(write("serving_default")).run(inputs)


def test_the_commands_take_a_signature_and_a_saved_module_keeps_its_names(write, cli, tmp_path):
    path, saved = write("encode", "decode"), tmp_path / "model.twm"
    np.savez(tmp_path / "x.npz", **INPUTS)
    assert cli("compile", path, "--signature", "decode", "-o", saved)[0] == 0
    assert cli("run", saved, "--input", tmp_path / "x.npz", "--output", tmp_path / "y.npz")[0] == 0
    expected = run_signature(path.read_bytes(), "decode", INPUTS)
    np.testing.assert_equal(list(np.load(tmp_path / "y.npz").values()), expected)
    tw.load(saved).save(tmp_path / "again.twm")
    assert (tmp_path / "again.twm").read_bytes() == saved.read_bytes()


def test_shapes_take_the_signatures_names(write):
    graph = load_graph(write("serving_default"), shapes={"left": (3, 8)})
    assert [port.value.shape for port in graph.inputs] == [(1, 8), (3, 8)]


def test_calibration_takes_the_signatures_names_and_the_quantised_model_keeps_them(write):
    path = write("serving_default", dtype="float32")
    samples = {"left": LEFT / np.float32(16), "right": RIGHT / np.float32(64)}
    (result,) = tw.compile(path, quantize=samples).run(samples).outputs.values()
    (expected,) = run_signature(path.read_bytes(), "serving_default", samples)
    np.testing.assert_allclose(result, expected, atol=0.03 * np.abs(expected).max())


def test_the_signatures_names_are_no_part_of_what_a_study_knows_a_model_by(write):
    graph = load_graph(write("serving_default"))
    assert graph.aliases
    assert graph_to_bytes(graph) == graph_to_bytes(graph.with_aliases({}))


def test_tuning_and_exploring_take_a_signature(write, tmp_path, scheduler):  # noqa: F811
    path, space = write("encode", "decode"), {"space": {"gemm.block_in": [8]}}
    assert tw.tune(path, db=tmp_path / "tuning.db", trials=1, signature="decode")
    result = explore(path, space, tmp_path / "study", scheduler=scheduler, signature="decode")
    module = tw.compile(path, result.config(result.points[0]), signature="decode")
    assert result.points[0].total_cycles == module.report().total_cycles


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.tflite"], "signatures 'encode', 'decode', and none is 'serving_default'; choose"),
        (["model.tflite", "--signature", "decoder"], "'encode', 'decode'. Did you mean 'decode'"),
        (["plain.tflite", "--signature", "decode"], "it has no signatures"),
        (["matmul:4x4x4", "--signature", "decode"], "matmul:4x4x4 is not a TFLite file"),
        (["layers.csv", "--signature", "decode"], "layers.csv is not a TFLite file"),
        (["model.twm", "--signature", "decode"], "give --signature with the original model"),
    ],
)
def test_a_signature_that_cannot_be_chosen_gets_one_message(
    write, cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    tw.compile(write("encode", "decode"), signature="decode").save("model.twm")
    plain = Model()
    (tmp_path / "plain.tflite").write_bytes(plain.to_bytes(plain.op("RELU", [plain.input((4,))])))
    (tmp_path / "layers.csv").write_text("Layer,M,N,K\nfirst,2,3,4\n")
    status, _, error = cli("run", *arguments)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error


def test_a_graph_has_no_signature_to_choose():
    with pytest.raises(tw.TilewrightError, match="only those have signatures"):
        tw.compile(load_graph("matmul:4x4x4"), signature="decode")
