"""Making inputs constants."""

import re

import numpy as np
import pytest

import tilewright as tw
from support.onnx_models import floats, make_model, node, saved

X = floats(2, 3)


@pytest.fixture
def path(tmp_path):
    nodes = [node("Mul", "x gain", "scaled"), node("Where", "on scaled x", "chosen")]
    inputs = {"x": ["n", 3], "gain": [3], "on": np.array(True), "shift": np.int8([0])}
    nodes += [node("Cast", "shift", "real", to=1), node("Add", "chosen real", "y")]
    return saved(make_model(nodes, inputs), tmp_path)


def test_a_fixed_input_takes_one_number_or_all_of_them(cli, path, tmp_path):
    np.save(tmp_path / "x.npy", X)
    flags = "--fix", "gain=.5,-2,1e1", "--fix", "on=True", "--fix", "shift=-3"
    assert cli("compile", path, "-o", tmp_path / "m.twm", *flags)[0] == 0
    outputs = tw.load(tmp_path / "m.twm").run(X).outputs
    np.testing.assert_allclose(outputs["y"], X * [0.5, -2, 10] - 3, rtol=1e-6)
    module = tw.compile(
        path, fix={"gain": np.float32(2), "on": 1, "shift": 0}, shapes={"x": ("1:4", 3)}
    )
    module.save(tmp_path / "m.twm")
    np.testing.assert_array_equal(tw.load(tmp_path / "m.twm").run(X).outputs["y"], 2 * X)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("gian=1", "no input 'gian'.*Did you mean 'gain'"),
        ("gain=1,2", r"'gain' has shape \[3\], so it takes one number or 3, not 2"),
        ("shift=300", "'shift' is int8, which cannot hold 300"),
        ("shift=1.5", "'shift' is int8, which cannot hold 1.5"),
        ("on=2", "'on' is bool, which cannot hold 2"),
        ("gain=1e60", "'gain' is float32, which cannot hold 1e"),
        ("gain=high", "--fix takes numbers between commas, not 'high'"),
        ("16000", "--fix takes a name and a value"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(flag, cause, cli, path):
    status, _, error = cli("run", path, "--fix", flag)
    assert status == 2 and re.search(cause, " ".join(error.split()))


def test_only_a_model_file_has_inputs_to_fix(path, tmp_path):
    tw.compile(path).save(tmp_path / "m.twm")
    with pytest.raises(tw.TilewrightError, match="give --fix with the original model"):
        tw.compile(tmp_path / "m.twm", fix={"on": True})
    with pytest.raises(tw.TilewrightError, match="leave out --fix"):
        tw.compile("resnet8", fix={"input": 0})


def test_samples_may_repeat_a_fixed_input_and_not_change_it(path, tmp_path):
    tw.compile(path, fix={"gain": [1, 2, 0.1], "on": True, "shift": 1}).save(tmp_path / "m.twm")
    module, gains = tw.load(tmp_path / "m.twm"), np.float32([[1, 2, 0.1]] * 2)
    outputs = module.run({"x": X, "gain": gains, "on": True}).outputs
    np.testing.assert_allclose(outputs["y"], X * gains + 1, rtol=1e-6)
    with pytest.raises(tw.TilewrightError, match="input 'on' is fixed, and was given other values"):
        module.run({"x": X, "on": False})
