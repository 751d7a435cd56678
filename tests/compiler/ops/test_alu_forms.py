"""Operators that reach the ALU, in their own form or in one for the accelerator, against NumPy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.integer_kernels import random_integer_kernel, random_values
from tilewright.compiler.frontends.tflite.tables import softmax_powers
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.operator import Operator, OpKind
from tilewright.compiler.loops.expr import Load, rewrite
from tilewright.compiler.ops.elementwise import Binary, Cast, Where
from tilewright.compiler.ops.quantized import QuantizedSumPool
from tilewright.compiler.ops.reductions import ArgMax, Reduce
from tilewright.compiler.ops.tflite_kernels import QuantizedSquaredDifference
from tilewright.compiler.ops.tflite_softmax import QuantizedSoftmax

RNG = np.random.default_rng(0)


def graph_of(op, arrays, constants=()):
    builder = GraphBuilder("one")
    inputs = [builder.input(f"x{n}", a.shape, a.dtype.name) for n, a in enumerate(arrays)]
    builder.output("y", builder.apply(op, *inputs, *(builder.constant(c, "c") for c in constants)))
    return builder.build()


def run(op, *arrays, constants=(), config=None, expected=None):
    """By default, what is expected is NumPy's evaluation of the operator's `compute`."""
    graph = graph_of(op, arrays, constants)
    result = tw.compile(graph, config).run({f"x{n}": array for n, array in enumerate(arrays)})
    expected = evaluate_graph(graph, *arrays)[0] if expected is None else expected
    np.testing.assert_array_equal(result.outputs["y"], expected, strict=True)
    return result.report


def on_chip(*arguments, **options):
    report = run(*arguments, **options)
    assert [(x.name, x.reason) for x in report.layers if x.device == "host"] == []
    return report.total_cycles


@pytest.mark.parametrize(
    ("shape", "scale"), [((300, 16), 0.1), ((1, 1001), 0.06), ((2, 40, 1), 1.0), ((4, 9000), 0.02)]
)
def test_softmax_has_the_same_bits_for_any_row(shape, scale):
    logits = RNG.integers(-128, 128, shape).astype(np.int8)
    logits[0] = 5  # In the longest row, the total of these overflows a lane.
    logits[-1, ..., 1:] >>= 2
    on_chip(QuantizedSoftmax(), logits, constants=[softmax_powers(scale)])


def test_softmax_without_the_alu_names_the_key():
    logits, config = np.zeros((300, 16), np.int8), tw.Config().override({"units.alu": False})
    report = run(QuantizedSoftmax(), logits, constants=[softmax_powers(0.1)], config=config)
    assert "units.alu=true" in report.layers[0].reason


ARG_MAXES = list(
    itertools.product(
        ("int8", "int32", "uint8", "int16", "bool"), (-1, 0), (False, True), (False, True)
    )
)


@pytest.mark.parametrize(
    ("seed", "case"),
    [pytest.param(n, c, marks=[pytest.mark.full] * bool(n % 5)) for n, c in enumerate(ARG_MAXES)],
)
def test_arg_max_finds_numpys_position(seed, case):
    (dtype, axis, smallest, last), rng = case, np.random.default_rng(seed)
    values = random_values(rng, (21, 3, 300) if seed % 3 else (300, 3, 21), dtype)
    op = ArgMax(axis, bool(seed % 2), "int64" if seed % 4 else "int32", smallest, last)
    find = np.argmin if smallest else np.argmax
    found = find(np.flip(values, axis) if last else values, axis, keepdims=op.keep_dims)
    expected = (values.shape[axis] - 1 - found if last else found).astype(op.dtype)
    on_chip(op, values, expected=expected, config="tiny" if seed % 2 else None)


def test_arg_max_over_21_classes_takes_under_12_cycles_a_pixel():
    values = random_values(RNG, (1, 100, 100, 21), "int8")
    assert on_chip(ArgMax(), values, expected=values.argmax(-1)) < 12 * 100 * 100


@pytest.mark.parametrize(
    ("function", "dtype", "axes"),
    [
        ("max", "int8", (-1,)),
        ("min", "int16", (0, 2)),
        ("sum", "int32", (1, 3)),
        ("max", "bool", (0,)),
    ],
)
def test_reductions_run_over_any_axes(function, dtype, axes):
    values = random_values(RNG, (5, 7, 6, 19), dtype)
    expected = getattr(np, function)(values, axes).astype(dtype)
    on_chip(Reduce(function, axes), values, expected=expected)


def test_a_quantised_mean_of_the_last_axis_uses_the_lanes():
    values = random_values(RNG, (64, 384, 1, 1), "int8")
    assert on_chip(QuantizedSumPool((384, 1), 1 << 30, 38), values) < values.size / 4


def test_elementwise_operators_broadcast_along_any_axis():
    a, b = random_values(RNG, (6, 1, 50), "int8"), random_values(RNG, (9, 1), "int8")
    on_chip(Binary("minimum"), a, b, expected=np.minimum(a, b))
    on_chip(Binary("greater_equal"), a, b, expected=a >= b)
    on_chip(Where(), a > b, a, b, expected=np.maximum(a, b))
    on_chip(Cast("int32"), a, expected=a.astype(np.int32))
    on_chip(QuantizedSquaredDifference(3, (1 << 30, 31), -7, (1 << 30, 32), 1 << 30, 48), a, b)


class Drawn(Operator):
    """A kernel of one block, as a node."""

    name, kind = "drawn", OpKind.OPAQUE

    def __init__(self, kernel):
        self.kernel = kernel

    def compute(self, *inputs):
        given, (result,) = dict(zip(self.kernel.inputs, inputs, strict=True)), self.kernel.outputs

        def rule(node):
            is_input = isinstance(node, Load) and node.buffer in given
            return Load(given[node.buffer], node.indices) if is_input else node

        return replace(result, body=rewrite(result.body, rule))


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(s, marks=pytest.mark.full) for s in range(3, 150))]
)
def test_layers_that_differ_only_in_their_constants_each_get_their_own_bits(seed):
    builder, rng, samples = GraphBuilder("alike"), np.random.default_rng(seed), {}
    for numbers in range(4):
        kernel, inputs = random_integer_kernel(seed, numbers), []
        for tensor in kernel.inputs:
            samples[name := f"{tensor.name}_{numbers}"] = random_values(
                rng, tensor.shape, tensor.dtype
            )
            inputs.append(builder.input(name, tensor.shape, tensor.dtype))
        builder.output(f"y{numbers}", builder.apply(Drawn(kernel), *inputs))
    graph = builder.build()
    outputs = tw.compile(graph, "tiny").run(samples).outputs.values()
    for actual, expected in zip(outputs, evaluate_graph(graph, *samples.values()), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
