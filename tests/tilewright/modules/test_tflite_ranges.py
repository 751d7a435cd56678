"""Ranges of sizes on TFLite models, with state and with a signature's names."""

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support.tflite_models import Model, run_litert
from support.tflite_recurrent import lstm

DEPTH = 7
SOUND = np.random.default_rng(0).normal(0, 2, (1, 90, DEPTH)).astype(np.float32)


def recurrent_model(steps, dynamic=()):
    model = Model(0, "float32")
    return model.to_bytes(lstm(model, model.input(SOUND[:, :steps], dynamic=dynamic), 12))


@pytest.mark.parametrize("calibrated_steps", [1, 3])
def test_quantised_state_carries_on_from_one_size_to_another(calibrated_steps, tmp_path):
    path, samples = tmp_path / "model.tflite", SOUND.reshape(-1, calibrated_steps, DEPTH)
    path.write_bytes(recurrent_model(1, dynamic=(1,)))
    tw.compile(path, shapes={"t0": (1, "1:3", DEPTH)}, quantize=samples).save(tmp_path / "m.twm")
    module, sound = tw.load(tmp_path / "m.twm"), SOUND[:, :12]
    results = [module.run(part) for part in np.split(sound, [1, 4, 6, 9, 10], axis=1)]
    joined = np.concatenate([y for result in results for y in result.outputs.values()], axis=1)
    (expected,) = run_litert(recurrent_model(12), [sound])
    assert np.linalg.norm(joined - expected) < 0.04 * np.linalg.norm(expected)
    assert {result.report.launches for result in results} == {1}
    assert {result.report.model for result in results} == {"model.tflite"}


@pytest.fixture
def amplifier(tmp_path):
    """Its inputs are the tensors t0 and t1."""
    model = Model(0, "float32")
    audio, gain = model.input(SOUND, dynamic=(1,)), model.input((1,))
    louder = layers.arithmetic(model, "MUL", audio, gain)
    model.signature("serving_default", {"audio": audio, "gain": gain}, louder)
    (tmp_path / "model.tflite").write_bytes(model.to_bytes())
    return tmp_path / "model.tflite"


@pytest.mark.parametrize("fixed", ["gain", "t1"])
def test_samples_may_hold_a_fixed_input_under_either_name(fixed, amplifier, tmp_path):
    tw.compile(amplifier, shapes={"audio": (1, "1:6", DEPTH)}, fix={fixed: 2}).save(tmp_path / "m")
    module, audio = tw.load(tmp_path / "m"), SOUND[:, :3]
    for name in ("gain", "t1"):
        (louder,) = module.run({"audio": audio, name: 2}).outputs.values()
        np.testing.assert_array_equal(louder, 2 * audio)
        with pytest.raises(tw.TilewrightError, match=f"'{name}' is fixed, and was given other"):
            module.run({"audio": audio, name: 3})
    with pytest.raises(tw.TilewrightError, match="'gain' and 't1' are the same input"):
        tw.compile(amplifier, shapes={"audio": audio.shape}, fix={"gain": 2, "t1": 3})


def test_narrowing_a_module_names_an_input_that_it_lacks(amplifier, tmp_path):
    tw.compile(amplifier, shapes={"audio": (1, "1:6", DEPTH)}).save(tmp_path / "m.twm")
    with pytest.raises(tw.TilewrightError, match="there is no input 'adio'; the inputs are 't0'"):
        tw.compile(tmp_path / "m.twm", shapes={"adio": (1, 2, DEPTH)})
