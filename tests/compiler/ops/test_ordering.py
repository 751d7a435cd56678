"""Sorts, scans and sampling, as expressions and as algorithms, against NumPy."""

import numpy as np
import pytest

import tilewright as tw
from support.cross import run_standalone
from support.graphs import evaluate_operator
from support.host import on_each_cpu, run_compiled, skip_unless_runnable
from support.opencl import require_opencl
from tilewright.compiler.loops.functions import DTYPES
from tilewright.compiler.passes.dispatch_algorithms import dispatch_algorithms
from tilewright.graph import GraphBuilder, op

SPECIAL_FLOATS = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1e-45]


def awkward(shape, dtype):
    """With many ties, and the extremes of the dtype."""
    rng = np.random.default_rng(0)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if "float" in dtype:
        spread, special = rng.standard_normal(shape), SPECIAL_FLOATS
    else:
        limits = np.iinfo(dtype)
        spread = rng.integers(limits.min, limits.max, shape, dtype)
        special = [limits.min, limits.max, 0, 1]
    repeated = rng.choice(np.array(special, dtype), shape)
    return np.where(rng.random(shape) < 0.3, repeated, spread).astype(dtype)


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def graph_of(operators, *arrays):
    builder = GraphBuilder("test")
    inputs = [builder.input(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)]
    for number, each in enumerate(operators):
        builder.output(f"y{number}", builder.apply(each, *inputs))
    return builder.build()


def run(operators, *arrays, **options):
    module = tw.compile(graph_of(operators, *arrays), **options)
    return list(module.run({f"x{i}": a for i, a in enumerate(arrays)}).outputs.values())


def assert_same_bits(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert got.tobytes() == wanted.tobytes()


def orderings(x, axis, descending, counts=(1, 5)):
    """Operators, and what each must give."""
    order = stable_order(x, axis, descending)
    operators = [op(name, axis=axis, descending=descending) for name in ("sort", "argsort")]
    operators += [op("topk", count=n, axis=axis, smallest=not descending) for n in counts]
    firsts = [order.take(range(count), axis) for count in counts]
    return operators, [np.take_along_axis(x, order, axis), order, *firsts]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_ordered_stably_with_nan_above_all(dtype):
    for shape, axis, descending in [((2, 701), -1, True), ((2, 19, 3), 1, False)]:
        x = awkward(shape, dtype)
        operators, expected = orderings(x, axis, descending)
        assert_same_bits(run(operators, x, device="host"), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("descending", [False, True])
def test_the_expressions_mean_the_same_order(dtype, descending):
    x = awkward((2, 40, 3), dtype)
    operators, expected = orderings(x, 1, descending)
    assert_same_bits([evaluate_operator(each, x) for each in operators], expected)


@pytest.mark.full
@on_each_cpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_of_any_length_are_ordered_on_each_processor(dtype, cpu):
    skip_unless_runnable(cpu)
    for length in (1, 2, 13, 33, 48, 49, 97, 192, 193, 3000):
        x = awkward((3, length), dtype)
        operators, expected = orderings(x, -1, length % 2 == 0, {1, -(-length // 3), length})
        nodes = dispatch_algorithms(graph_of(operators, x)).nodes
        assert_same_bits([run_compiled(n.kernel(), [x], cpu=cpu)[0] for n in nodes], expected)


def test_a_million_floats_give_the_bits_of_numpy():
    x = np.random.default_rng(0).standard_normal(1_000_000, np.float32)
    operators, expected = orderings(x, -1, False, counts=[1000])
    assert_same_bits(run([*operators, op("cumsum")], x), [*expected, np.cumsum(x)])


def test_top_k_copes_with_a_row_that_keeps_improving():
    x = np.arange(5000, dtype=np.int32)
    assert_same_bits(run([op("topk", count=40)], x), [np.arange(4999, 4959, -1)])


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
@pytest.mark.parametrize("pipeline", ["default", "zero"])
def test_running_sums_round_and_wrap_as_numpys(dtype, pipeline):
    x = (np.random.default_rng(0).standard_normal((3, 9, 70)) * 40).astype(dtype)
    backwards = np.flip(np.cumsum(np.flip(x, 1), 1, dtype), 1)
    operators = [op("cumsum"), op("cumsum", axis=0), op("cumsum", axis=1, reverse=True)]
    operators.append(op("cumsum", axis=1, reverse=True, exclusive=True))
    expected = [np.cumsum(x, -1, dtype), np.cumsum(x, 0, dtype), backwards]
    expected.append(np.pad(backwards[:, 1:], [(0, 0), (0, 1), (0, 0)]))
    for got, wanted in zip(run(operators, x, pipeline=pipeline), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def draws(rows, length):
    """Unnormalised weights of which half are zero, uniform numbers, and the picks."""
    rng = np.random.default_rng(0)
    weights = (rng.random((rows, length)) * (rng.random((rows, length)) < 0.5)).astype(np.float32)
    weights[:, [0, -1]], weights[:, 1] = 0, 1
    uniform = rng.random((rows, 50), np.float32)
    uniform[:, :2] = 0, np.nextafter(np.float32(1), 0)
    sums = np.cumsum(weights, -1, np.float64)
    picks = [
        np.searchsorted(s, u * s[-1], side="right") for s, u in zip(sums, uniform, strict=True)
    ]
    return weights, uniform, np.array(picks)


@pytest.mark.parametrize(("pipeline", "length"), [("default", 200_000), ("zero", 37)])
def test_sampling_inverts_the_running_sum(pipeline, length):
    weights, uniform, expected = draws(3, length)
    (picks,) = run([op("sample")], weights, uniform, pipeline=pipeline)
    assert_same_bits([picks], [expected])
    assert (np.take_along_axis(weights, picks, -1) > 0).all()


@pytest.mark.parametrize("pipeline", ["default", "zero"])
def test_nothing_makes_sampling_pick_an_impossible_entry(pipeline):
    weights = np.float32([[0, np.nan, 2, -5, 2, 0], [0, 0, 0, 0, 0, 0]])
    uniform = np.float32([[-1, 0.49, 0.5, 1, 7, np.nan]] * 2)
    (picks,) = run([op("sample")], weights, uniform, pipeline=pipeline)
    assert picks.tolist() == [[2, 2, 4, 4, 4, 4], [-1] * 6]


@pytest.mark.parametrize("options", [{"pipeline": "zero"}, {"device": "opencl"}], ids=str)
def test_other_pipelines_and_devices_give_the_same_order(options):
    if "device" in options:
        require_opencl()
    x = awkward((3, 50), "float32")
    operators, expected = orderings(x, -1, True)
    assert_same_bits(run(operators, x, **options), expected)


@pytest.mark.parametrize("architecture", ["riscv64", "aarch64"])
def test_a_standalone_object_sorts_and_sums(architecture, tmp_path):
    x = np.random.default_rng(0).standard_normal((2, 500), np.float32)
    operators, expected = orderings(x, -1, True)
    module = tw.compile(graph_of([*operators, op("cumsum", axis=0)], x), device="host")
    assert_same_bits(run_standalone(module, architecture, tmp_path, x), [*expected, x.cumsum(0)])


def test_a_sort_of_constants_is_folded():
    builder, x = GraphBuilder("test"), awkward((30,), "float32")
    assert_same_bits(
        [builder.apply(op("sort"), builder.constant(x)).data], [np.sort(x, stable=True)]
    )


def test_a_saved_module_sorts_and_samples(tmp_path):
    weights, uniform, picks = draws(2, 300)
    builder = GraphBuilder("test")
    p, u = (
        builder.input("p", weights.shape, "float32"),
        builder.input("u", uniform.shape, "float32"),
    )
    builder.output("y", builder.apply(op("sort"), builder.apply(op("sample"), p, u)))
    tw.compile(builder.build()).save(tmp_path / "model.twm")
    outputs = tw.load(tmp_path / "model.twm").run({"p": weights, "u": uniform}).outputs
    assert_same_bits([outputs["y"]], [np.sort(picks)])


@pytest.mark.parametrize("each", [op("sort"), op("topk", count=5), op("cumsum")], ids=str)
def test_the_estimate_of_time_grows_about_as_the_row_does(each):
    short, long = (
        tw.compile(graph_of([each], np.empty(length, np.float32))).report().host_seconds_estimate
        for length in (10_000, 1_000_000)
    )
    assert 20 < long / short < 200


@pytest.mark.parametrize(
    ("each", "arrays", "message"),
    [
        (op("sort", axis=2), [np.zeros((2, 3))], "has no axis 2"),
        (op("topk", count=4), [np.zeros(3)], "cannot take 4 of 3"),
        (op("cumsum"), [np.zeros(3, bool)], "cast them to integers"),
        (op("sample"), [np.zeros((2, 3)), np.zeros((3, 1))], "differ only in the last axis"),
        (op("sample"), [np.zeros(3), np.zeros(1, np.int32)], "must be floats"),
    ],
)
def test_wrong_inputs_are_named(each, arrays, message):
    with pytest.raises(tw.TilewrightError, match=message):
        graph_of([each], *arrays)
