"""Real TFLite models, compiled and run, against their stored outputs and LiteRT's every layer."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.shared import model_file, shared
from support.tflite_models import invoke, litert
from tilewright.compiler.frontends import load_graph
from tilewright.compiler.frontends.tflite.importer import convert_model
from tilewright.compiler.frontends.tflite.model_file import read_model

SMALL = [
    *("resnet8", "kws", "vww", "ad01", "micro_speech", "ds_cnn_float_io", "mobilenet_v1_uint8"),
    *("magic_wand_float", "resnet8_float"),
]
LARGE = ["mobilenet_v2", "mobilenet_v2_nchw", "ssd_mobilenet_v3", "ds_cnn_int16"]


def full(names):
    return [pytest.param(name, marks=pytest.mark.full) for name in names]


def assert_matches(result, expected, name):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), name
    bound = 1e-4 * np.abs(expected).max() if expected.dtype == np.float32 else 0
    np.testing.assert_allclose(result.astype(float), expected, 0, bound, err_msg=name)


@pytest.mark.parametrize("name", [*SMALL[4:], *full(SMALL[:4] + LARGE)])
def test_a_model_gives_its_expected_outputs(name):
    path = model_file(name)
    result = tw.compile(path).run(np.load(path.with_name("input.npy")))
    with np.load(path.with_name("expected.npz")) as expected:
        assert list(result.outputs) == list(expected)
        for key, array in result.outputs.items():
            assert_matches(array, expected[key], key)
    if name not in ("magic_wand_float", "resnet8_float"):
        assert result.report.macs == sum(node.macs for node in load_graph(path).nodes)


@pytest.mark.parametrize("name", [*SMALL[:7], *full(SMALL[7:] + LARGE)])
def test_every_layer_agrees_with_litert(name):
    path = model_file(name)
    data, sample = path.read_bytes(), np.load(path.with_name("input.npy"))[:1]
    model = read_model(data)
    tapped = replace(model, outputs=tuple(t for op in model.operators for t in op.outputs))
    outputs = tw.compile(convert_model(tapped, name, {}, 1)).run(sample).outputs
    interpreter = litert(data, keep_all=True)
    invoke(interpreter, [sample])
    indices = {tensor["name"]: tensor["index"] for tensor in interpreter.get_tensor_details()}
    assert len(outputs) == len(model.operators)
    for key, array in outputs.items():
        assert_matches(array, interpreter.get_tensor(indices[key]), key)


def test_a_stray_channel_axis_on_biases_is_ignored():
    result = tw.compile(model_file("person_detect")).run()
    (shares,) = result.outputs.values()
    assert abs((shares.astype(int) + 128).sum() - 256) <= 1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("opcode_in_new_field", []),
        ("dynamic_size", ["--shape", "image=1,16,16,3"]),
        ("two_signatures", []),
        ("two_signatures", ["--signature", "serving_default"]),
        ("hybrid_uint8_weights", []),
    ],
)
def test_a_file_with_an_unusual_field_gives_its_expected_outputs(cli, tmp_path, name, options):
    folder = shared(f"cases/{name}")
    (given,) = folder.glob("input.*")
    files = "--input", given, "--output", tmp_path / "out.npz"
    assert cli("run", folder / "model.tflite", *files, *options)[0] == 0
    with np.load(folder / "expected.npz") as stored, np.load(tmp_path / "out.npz") as outputs:
        (expected,), (result,) = stored.values(), outputs.values()
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("config", ["tiny", *full(["default", "large"])])
def test_a_dilation_too_long_for_an_instruction_gives_its_expected_outputs(config):
    folder = shared("cases/dilation_on_tiny")
    with np.load(folder / "input.npz") as given, np.load(folder / "expected.npz") as expected:
        outputs = tw.compile(folder / "model.tflite", config).run(dict(given)).outputs
        for key, array in expected.items():
            assert_matches(outputs[key], array, key)


@pytest.mark.parametrize("name", ["streaming_state", "counted_while", "sparse_weights"])
def test_state_loops_and_sparse_weights_give_their_expected_outputs(name):
    run_all_steps(shared(f"cases/{name}") / "model.tflite")


def run_all_steps(path, *config, through=lambda module: module, **options):
    module = through(tw.compile(path, *config, **options))
    result = module.run(np.load(path.with_name("input.npy")))
    with np.load(path.with_name("expected.npz")) as expected:
        for key, array in expected.items():
            assert_matches(result.outputs[key], array, key)
    return result.report


STREAMING = ["wake_word_streaming", "dtln_lstm", "lstm"]


@pytest.mark.parametrize("config", ["default", *full(["tiny", "large"])])
@pytest.mark.parametrize("name", STREAMING)
def test_a_model_with_state_runs_each_step_in_one_launch(name, config, tmp_path):
    def saved(module):
        module.save(tmp_path / "model.twm")
        return tw.load(tmp_path / "model.twm")

    report = run_all_steps(model_file(name), config, through=saved)
    on_host = {op for layer in report.layers if layer.device == "host" for op in layer.ops}
    assert report.launches == 1
    assert on_host <= {"quantized_softmax", "recenter"}
    assert report.macs == sum(node.macs for node in load_graph(model_file(name)).nodes)


@pytest.mark.full
@pytest.mark.parametrize("name", STREAMING)
def test_a_model_with_state_gives_the_same_bits_and_cycles_on_the_rtl(name):
    on_rtl, simulated = (run_all_steps(model_file(name), device=each) for each in ("rtl", "sim"))
    assert on_rtl.total_cycles == simulated.total_cycles
