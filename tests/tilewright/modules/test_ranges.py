"""One module for a range of sizes."""

import json
import pickle

import numpy as np
import onnx
import pytest

import tilewright as tw
from support.onnx_models import assert_close, floats, make_model, node, oracle, saved

WIDTH, LONGEST = 16, 12
RANGE = {"x": (1, f"1:{LONGEST}", WIDTH)}
SAMPLES = floats(16, LONGEST, WIDTH)


def attention():
    """Two heads, a residual norm, and a mean over the tokens."""
    nodes = [
        *(node("MatMul", f"x w{part}", f"{part}0") for part in "qkv"),
        *(node("Reshape", f"{part}0 split", f"{part}1") for part in "qkv"),
        *(node("Transpose", f"{part}1", part, perm=[0, 2, 1, 3]) for part in "qv"),
        node("Transpose", "k1", "k", perm=[0, 2, 3, 1]),
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares v", "heads"),
        node("Transpose", "heads", "tokens", perm=[0, 2, 1, 3]),
        node("Reshape", "tokens merge", "mixed"),
        node("Add", "x mixed", "stream"),
        node("LayerNormalization", "stream gain", "normal"),
        node("ReduceMean", "normal", "pooled", axes=[1]),
        node("MatMul", "pooled wo", "y"),
    ]
    constants = {f"w{part}": floats(WIDTH, WIDTH, seed=n) / 8 for n, part in enumerate("qkvo")}
    constants |= {
        "split": [1, -1, 2, WIDTH // 2],
        "merge": [1, -1, WIDTH],
        "gain": 1 + floats(WIDTH) / 8,
    }
    return make_model(nodes, {"x": [1, "tokens", WIDTH]}, constants)


def tokens(count):
    return floats(3, count, WIDTH, seed=1)


def by_onnxruntime(model, samples):
    return np.concatenate([oracle(model).run(None, {"x": x[None]})[0] for x in samples])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(attention(), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def stored(path):
    tw.compile(path, shapes=RANGE, quantize=SAMPLES).save(path.with_suffix(".twm"))
    return path.with_suffix(".twm")


@pytest.mark.parametrize("count", [1, 5, LONGEST])
def test_each_size_gives_the_bits_and_cycles_of_a_static_compile(count, path, stored):
    shapes, x = {"x": (1, count, WIDTH)}, tokens(count)
    static, module = tw.compile(path, shapes=shapes, quantize=SAMPLES).run(x), tw.load(stored)
    for result in (module.run(x), tw.compile(stored, shapes=shapes).run(x)):
        np.testing.assert_array_equal(result.outputs["y"], static.outputs["y"])
        assert result.report.total_cycles == static.report.total_cycles > 0
    assert module.report().total_cycles == static.report.total_cycles
    assert f"the figures are for x=1,{count},{WIDTH}." in " ".join(module.report().notes)
    assert_close([static.outputs["y"]], [by_onnxruntime(attention(), x)], tolerance=0.08)


@pytest.mark.full
def test_every_size_of_a_saved_module_is_pruned(path, tmp_path):
    options = {"quantize": SAMPLES, "prune": "2:4"}
    tw.compile(path, shapes=RANGE, **options).save(tmp_path / "pruned.twm")
    static = tw.compile(path, shapes={"x": (1, 5, WIDTH)}, **options).run(tokens(5))
    result = tw.load(tmp_path / "pruned.twm").run(tokens(5))
    np.testing.assert_array_equal(result.outputs["y"], static.outputs["y"])
    assert "On the calibration's samples" in " ".join(result.report.notes)


def test_scales_from_shorter_samples_serve_the_longest(path):
    module, x = tw.compile(path, shapes=RANGE, quantize=floats(64, 4, WIDTH)), tokens(LONGEST)
    assert_close([module.run(x).outputs["y"]], [by_onnxruntime(attention(), x)], tolerance=0.15)


def test_it_needs_its_files_no_more(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(attention(), path, save_as_external_data=True, location="weights", size_threshold=99)
    module = tw.compile(path, shapes=RANGE)
    path.unlink(), (tmp_path / "weights").unlink()
    for each in (module, pickle.loads(pickle.dumps(module))):
        assert_close([each.run(tokens(3)).outputs["y"]], [by_onnxruntime(attention(), tokens(3))])


def test_a_workload_takes_ranges_on_two_axes():
    x = np.random.default_rng(0).integers(-128, 128, (1, 9, 12, 3)).astype(np.int8)
    result = tw.compile("resnet8", shapes={"input": (1, "8:16", "8:16", 3)}).run(x)
    static = tw.compile("resnet8", shapes={"input": x.shape}).run(x)
    np.testing.assert_array_equal(result.outputs["logits"], static.outputs["logits"])


def test_an_unrolled_layer_takes_a_range_of_steps(tmp_path):
    constants = {"w": floats(1, 24, 4) / 2, "r": floats(1, 24, 8) / 4}
    model = make_model([node("GRU", "x w r", "y", hidden_size=8)], {"x": ["t", 1, 4]}, constants)
    shapes, samples = {"x": ("1:4", 1, 4)}, floats(32, 4, 1, 4)
    module, x = tw.compile(saved(model, tmp_path), shapes=shapes, quantize=samples), samples[0, :2]
    assert_close([module.run(x).outputs["y"]], oracle(model).run(None, {"x": x}), tolerance=0.05)


def test_the_command_line_runs_and_reports_the_size_of_its_input(cli, stored, tmp_path):
    np.save(tmp_path / "x.npy", tokens(5))
    files = "--input", tmp_path / "x.npy", "--json", tmp_path / "report.json"
    assert cli("run", stored, *files)[0] == 0
    static = tw.compile(stored, shapes={"x": (1, 5, WIDTH)}).report()
    assert json.loads((tmp_path / "report.json").read_text())["macs"] == static.macs


def test_a_size_outside_the_range_has_advice_that_works(cli, path, stored, tmp_path):
    np.save(tmp_path / "x.npy", tokens(20))
    status, _, error = cli("run", stored, "--input", tmp_path / "x.npy")
    assert status == 2 and "the module is for x=1,1:12,16" in " ".join(error.split())
    assert error.split()[-2:] == ["--shape", "x=1,1:20,16"]
    assert cli("run", path, "--input", tmp_path / "x.npy", *error.split()[-2:])[0] == 0


def test_an_object_file_needs_one_size(cli, stored, tmp_path):
    command = "compile", stored, "-o", tmp_path / "net.o", "--triple", "riscv64-linux-gnu"
    status, _, error = cli(*command)
    assert status == 2 and error.split()[-2:] == ["--shape", "x=1,12,16"]
    assert cli(*command, *error.split()[-2:])[0] == 0


@pytest.mark.parametrize("extent", ["8:4", "0:4", ":4", "4:", "1:2:3", "a:b", "-1:4"])
def test_a_range_that_makes_no_sense_is_refused(extent, path):
    with pytest.raises(tw.TilewrightError, match="a range is its least size, from 1 up"):
        tw.compile(path, shapes={"x": (1, extent, WIDTH)})


def test_a_range_that_the_model_cannot_take_is_refused_at_once(path):
    with pytest.raises(tw.TilewrightError, match=r"at x=1,4,8: model\.onnx: "):
        tw.compile(path, shapes={"x": (1, 4, f"8:{WIDTH}")})
