"""NonMaxSuppression and the steps that follow it, against onnxruntime."""

import ast
import re

import numpy as np
import onnx
import pytest

import tilewright as tw
from support.cross import run_standalone
from support.onnx_models import make_model, node, oracle, saved
from support.opencl import require_opencl
from support.shared import shared

NO_LIMIT = 2**63 - 1
CONSTANTS = {
    **{name: np.int64([n]) for n, name in enumerate(["zero", "one", "two", "three"])},
    **{f"at{n}": np.int64(n) for n in range(3)},
    "any": np.int64([-1]),
    "end": np.int64([NO_LIMIT]),
    "places": np.int64(30),
    "image_and_box": np.int64([0, 2]),
    "by_four": np.int64([-1, 4]),
    "matrix": np.float32(np.arange(16).reshape(4, 4)),
    "for_each_row": np.arange(2 * 3 * 4),
}


def detections(batch=2, classes=3, count=30, seed=0):
    """Many of the boxes have flipped corners, some are empty, and scores tie."""
    rng = np.random.default_rng(seed)
    corners = rng.random((batch, count, 2)) * count**0.25
    sizes = rng.normal(0.5, 0.7, corners.shape).round(1)
    scores = rng.normal(0.3, 0.3, (batch, classes, count)).round(2)
    boxes = np.concatenate([corners, corners + sizes], -1)
    return {"boxes": np.float32(boxes), "scores": np.float32(scores)}


def detector(feeds, *after, outputs="rows", most=4, overlap=0.3, least=0.7, **attributes):
    given = {"most": most, "overlap": overlap, "least": least}
    settings = {
        name: np.array([number], "int64" if name == "most" else "float32")
        for name, number in given.items()
        if number is not None
    }
    names = " ".join(name if name in settings or name in feeds else "_" for name in given)
    choice = node("NonMaxSuppression", f"boxes scores {names}", "rows", **attributes)
    return make_model([choice, *after], feeds, CONSTANTS | settings, outputs.split())


def assert_gives_onnxruntimes(module, model, feeds):
    outputs, expected = module.run(feeds).outputs, oracle(model).run(None, feeds)
    assert list(outputs) == [each.name for each in model.graph.output]
    for got, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-5, strict=True)
    return expected


def test_the_shared_case_gives_its_expected_rows():
    folder = shared("cases/non_max_suppression")
    outputs = tw.compile(folder / "model.onnx").run(dict(np.load(folder / "input.npz"))).outputs
    np.testing.assert_equal(outputs, dict(np.load(folder / "expected.npz")))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"center_point_box": 1, "most": 20, "least": 0.1},
        {"most": NO_LIMIT, "least": None},
        {"most": 50, "overlap": None, "least": None},
        {"overlap": 1, "least": 0.3, "most": 50},
        {"least": 9},
        {"most": -3},
        {"most": None, "overlap": None, "least": None},
    ],
    ids=str,
)
def test_the_same_boxes_are_chosen_as_in_onnxruntime(settings, tmp_path):
    model = detector(detections(), **settings)
    module = tw.compile(saved(model, tmp_path))
    for seed in range(5):
        assert_gives_onnxruntimes(module, model, detections(seed=seed))


@pytest.mark.parametrize("classes", [2, pytest.param(80, marks=pytest.mark.full)])
def test_a_detector_of_real_size_needs_no_limit(classes, tmp_path):
    feeds = detections(1, classes, 8400)
    model = detector(feeds, most=NO_LIMIT, least=0.5)
    (rows,) = assert_gives_onnxruntimes(tw.compile(saved(model, tmp_path)), model, feeds)
    assert len(rows) > 500 * classes


def test_the_thresholds_may_be_inputs(tmp_path):
    feeds = detections() | {"overlap": np.float32([0.1]), "least": np.float32([0.4])}
    model = detector(feeds, overlap=None, least=None, most=30)
    assert_gives_onnxruntimes(tw.compile(saved(model, tmp_path)), model, feeds)


COLUMNS = [node("Gather", f"rows at{n}", name, axis=1) for n, name in enumerate(["i", "c", "k"])]
ENDINGS = {
    "torchvision": [
        node("Gather", "rows two", "column", axis=1),
        node("Squeeze", "column one", "keep"),
        node("Slice", "keep zero three zero", "best"),
        node("Gather", "boxes at0", "first"),
        node("Gather", "first best", "y"),
        node("Cast", "keep", "z", to=onnx.TensorProto.FLOAT),
    ],
    "indexing as PyTorch exports it": [
        *COLUMNS,
        node("Mul", "i places", "start"),
        node("Add", "start k", "index"),
        node("Flatten", "boxes", "flat", axis=2),
        node("Gather", "flat index", "picked"),
        node("Shape", "index", "count"),
        node("Reshape", "picked by_four", "same"),
        node("Concat", "count two two", "shape", axis=0),
        node("Reshape", "same shape", "corners"),
        node("Flatten", "corners", "sides"),
        node("ConstantOfShape", "count", "zeros"),
        node("Unsqueeze", "zeros any", "column"),
        node("Concat", "column sides", "y", axis=1),
        node("Expand", "three count", "z"),
    ],
    "gather_nd": [
        node("Gather", "rows image_and_box", "where", axis=1),
        node("GatherND", "boxes where", "picked"),
        node("MatMul", "picked matrix", "converted"),
        node("Transpose", "converted", "turned"),
        node("ReduceMax", "turned", "z", axes=[0], keepdims=0),
        node("GatherND", "scores rows", "score"),
        node("Unsqueeze", "score one", "column"),
        node("Split", "picked", "low high", axis=1),
        node("Sub", "high low", "size"),
        node("Mul", "size column", "y"),
    ],
    "an index that is wild only in the padding": [
        *COLUMNS,
        node("Mul", "k places", "far"),
        node("Min", "far at1", "low"),
        node("Gather", "matrix low", "y"),
        node("Shape", "y", "shape"),
        node("Gather", "shape one", "width"),
        node("Add", "k width", "z"),
    ],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_steps_that_take_a_row_at_a_time_may_follow(ending, tmp_path):
    model = detector(detections(), *ENDINGS[ending], outputs="y z rows")
    module, counts = tw.compile(saved(model, tmp_path)), set()
    for gain in (1, 0.7, 0, 9):
        feeds = detections()
        feeds["scores"] *= gain
        counts.add(len(assert_gives_onnxruntimes(module, model, feeds)[-1]))
    assert len(counts) == 4 and {0, 24} < counts


SIZE = node("Shape", "k", "size")
SEEING_THE_PADDING = {
    "their number": [SIZE, node("Add", "size one", "y")],
    "their number as an output": [node("Shape", "rows", "y")],
    "their number as an index": [SIZE, node("Gather", "for_each_row size", "y")],
    "their number as a float": [SIZE, node("Cast", "size", "y", to=onnx.TensorProto.FLOAT)],
    "a square of them": [
        SIZE,
        node("Concat", "size size", "square", axis=0),
        node("ConstantOfShape", "square", "y"),
    ],
    "size": [node("Size", "rows", "y")],
    "a sum": [node("ReduceSum", "rows zero", "y")],
    "a maximum of all": [node("ReduceMax", "rows", "y")],
    "the last rows": [node("Slice", "rows any end zero", "y")],
    "all but the last": [node("Slice", "rows zero any zero", "y")],
    "one row": [node("Gather", "rows at1", "y")],
    "a join": [node("Concat", "rows rows", "y", axis=0)],
    "merged axes": [node("Reshape", "rows any", "y")],
    "a fixed number": [node("Add", "k for_each_row", "y")],
    "an outer product": [node("Unsqueeze", "k one", "column"), node("Mul", "k column", "y")],
    "two lengths": [node("Slice", "k zero one", "first"), node("Add", "k first", "y")],
    "any axis of one": [node("Squeeze", "rows", "y")],
    "the best": [node("TopK", "k one", "y at")],
    "another axis of an output": [node("Transpose", "rows", "y")],
}


@pytest.mark.parametrize("ending", SEEING_THE_PADDING)
def test_what_would_see_the_padding_is_refused(ending, tmp_path):
    model = detector(detections(), *COLUMNS, *SEEING_THE_PADDING[ending], outputs="y")
    with pytest.raises(tw.TilewrightError, match="boxes that NonMaxSuppression chooses"):
        tw.compile(saved(model, tmp_path))


def test_the_advised_cut_runs(tmp_path):
    feeds = detections()
    ending = COLUMNS[2], node("ReduceMax", "k", "y")
    model = onnx.shape_inference.infer_shapes(detector(feeds, *ending, outputs="y"))
    with pytest.raises(tw.TilewrightError, match="ReduceMax at 'y'") as refusal:
        tw.compile(saved(model, tmp_path))
    inputs, outputs = ast.literal_eval(re.search(r"'cut.onnx', (.*)\)", str(refusal.value))[1])
    onnx.utils.extract_model(tmp_path / "model.onnx", tmp_path / "cut.onnx", inputs, outputs)
    cut = tmp_path / "cut.onnx"
    assert_gives_onnxruntimes(tw.compile(cut), onnx.load(cut), feeds)


def test_several_images_are_asked_for_by_shape_and_not_by_batch(tmp_path):
    path, feeds = saved(detector(detections(batch=1)), tmp_path), detections(batch=2)
    with pytest.raises(tw.TilewrightError, match="with --shape instead"):
        tw.compile(path, batch=2)
    module = tw.compile(path, shapes={name: array.shape for name, array in feeds.items()})
    assert_gives_onnxruntimes(module, detector(feeds), feeds)


def test_a_threshold_out_of_range_is_refused(tmp_path):
    with pytest.raises(tw.TilewrightError, match=r"iou_threshold is 1\.5"):
        tw.compile(saved(detector(detections(), overlap=1.5), tmp_path))


@pytest.mark.parametrize("options", [{"pipeline": "zero"}, {"device": "opencl"}], ids=str)
def test_other_pipelines_and_devices_choose_the_same(options, tmp_path):
    if "device" in options:
        require_opencl()
    model = detector(feeds := detections())
    assert_gives_onnxruntimes(tw.compile(saved(model, tmp_path), **options), model, feeds)


def test_a_saved_module_still_cuts_its_outputs(tmp_path):
    model = detector(feeds := detections(), *ENDINGS["torchvision"], outputs="y z")
    tw.compile(saved(model, tmp_path)).save(tmp_path / "model.twm")
    assert_gives_onnxruntimes(tw.load(tmp_path / "model.twm"), model, feeds)


@pytest.mark.parametrize("architecture", ["riscv64", "aarch64"])
def test_a_standalone_object_gives_the_rows_and_their_number(architecture, tmp_path):
    model = detector(feeds := detections(count=200), most=200, least=0.2)
    module = tw.compile(saved(model, tmp_path), device="host")
    rows, count = run_standalone(module, architecture, tmp_path, *feeds.values())
    np.testing.assert_array_equal(rows[:count], oracle(model).run(None, feeds)[0])
    assert "how many rows of output0 count" in (tmp_path / "net.h").read_text()
