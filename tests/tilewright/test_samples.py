"""Arrays as people give them."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.ops.movement import Gather, Reshape

X = np.arange(-12, 12, dtype=np.int8).reshape(4, 2, 3)


def echo(shape, dtype="int8", scale=None, zero_point=0):
    builder = GraphBuilder("echo")
    x = builder.input("x", shape, dtype, scale, zero_point)
    builder.output("y", builder.apply(Reshape(shape), x))
    return tw.compile(builder.build())


@pytest.mark.parametrize(
    "given",
    [X, np.asfortranarray(X), X.astype(">i2"), X.tolist(), X[:, None], {"x": X}, {"arr_0": X}],
)
def test_the_first_axis_counts_samples_however_the_array_is_stored(given):
    (y,) = echo((1, 2, 3)).run(given).outputs.values()
    assert y.dtype == np.int8
    np.testing.assert_array_equal(y, X)


def test_the_batch_axis_may_be_missing():
    np.testing.assert_array_equal(echo((1, 2, 3)).run(X[0]).outputs["y"], X[:1])


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", "<f2"])
def test_floats_are_quantised_and_saturate(dtype):
    given = np.array([[0, 0.25, -0.25, 1.1, 1000, -np.inf]], dtype)
    result = echo((1, 6), scale=0.5, zero_point=3).run(given)
    assert result.outputs["y"].tolist() == [[3, 4, 2, 5, 127, -128]]


def test_a_last_batch_that_is_not_full_gives_only_its_own_samples():
    x = np.random.default_rng(0).integers(-128, 128, (5, 32, 32, 3), np.int8)
    batched, single = (tw.compile("resnet8", batch=n).run(x).outputs for n in (3, 1))
    np.testing.assert_equal(batched, single)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (X.transpose(0, 2, 1), r"'x' has shape \[1, 2, 3\] and was given \[4, 3, 2\]"),
        (X[:0], r"was given \[0, 2, 3\]"),
        (X.view(np.uint8), "is int8, and the uint8 array it was given has other values"),
        (X * np.nan, "holds NaN"),
        (X.astype(str), "must hold numbers"),
        ({"x": X, "z": X}, "the model's inputs are 'x' and it was given 'x', 'z'"),
    ],
)
def test_a_wrong_input_is_named(given, message):
    with pytest.raises(tw.TilewrightError, match=message):
        echo((1, 2, 3), scale=1.0).run(given)


def test_random_indices_are_within_bounds():
    builder = GraphBuilder("embedding")
    table = builder.constant(np.arange(5, dtype=np.float32))
    builder.output("y", builder.apply(Gather(0), table, builder.input("ids", (1, 99), "int64")))
    result = tw.compile(builder.build()).run()
    assert set(result.outputs["y"].ravel()) == {0, 1, 2, 3, 4}
    assert any("random" in note for note in result.report.notes)


def test_a_value_too_large_for_a_float_input_is_refused_and_not_made_infinite():
    builder = tw.graph.GraphBuilder("floats")
    builder.output("y", builder.input("x", (2,), "float32"))
    with pytest.raises(tw.TilewrightError, match="input 'x' has values too large for float32"):
        tw.compile(builder.build()).run(np.array([1, 1e300]))
