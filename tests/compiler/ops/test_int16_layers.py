"""Layers on int16, against TFLite's arithmetic written out in Python's unbounded integers."""

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.loops import te
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.ops.arithmetic import nearest_multipliers
from tilewright.compiler.ops.int16_layers import (
    QuantizedConv2D16x8,
    QuantizedMatMul16x8,
    short_multipliers,
)
from tilewright.compiler.ops.shapes import Window

CHANNELS = 6
# The shapes of the activations and of one channel's weights, the groups, and the padding.
LAYERS = {
    "matmul": ((3, 40), (40,), None, 0),
    "deep_matmul": ((4, 2500), (2500,), None, 0),
    "pointwise": ((1, 3, 2, 20), (1, 1, 20), 1, 0),
    "padded": ((2, 4, 3, 5), (3, 3, 5), 1, 1),
    "depthwise": ((1, 5, 4, CHANNELS), (3, 3, 1), CHANNELS, 1),
    "grouped": ((1, 4, 4, 8), (2, 2, 4), 2, 0),
}


def exact_sums(x, weights, groups, padding):
    x, weights = x.astype(np.int64), weights.astype(np.int64)
    if groups is None:
        return x @ weights.T
    x = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[1:3], axis=(1, 2))
    parts = zip(np.split(windows, groups, axis=3), np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("nyxkij,cijk->nyxc", *part) for part in parts], axis=-1)


def rounded_once(total, multiplier, shift):
    return (total * multiplier + (1 << shift - 1)) >> shift


def rounded_twice(total, multiplier, shift):
    total = (total + 2**31) % 2**32 - 2**31
    high, right = rounded_once(total << max(31 - shift, 0), multiplier, 31), shift - 31
    return high if right <= 0 else np.sign(high) * rounded_once(abs(high), 1, right)


def draw(layer, bias_dtype, source, result, spread, seed=0):
    """A graph of one layer, an input, and the right answer. The first channel's weights and the
    first activations are extreme, and the scales of the channels differ by `2**spread`."""
    rng = np.random.default_rng(seed)
    shape, taps, groups, padding = LAYERS[layer]
    limits, zero = np.iinfo(source), -77 * (source == "int8" or seed % 2)
    x = rng.integers(limits.min, limits.max + 1, shape).astype(source)
    x.reshape(-1, shape[-1])[:2] = [[limits.max], [limits.min]]
    weights = rng.integers(-128, 128, (CHANNELS, *taps)).astype(np.int8)
    weights[0] = -128
    sums = exact_sums(x.astype(np.int64) - zero, weights, groups, padding)
    most = np.iinfo(result).max
    scales = most / np.abs(sums).max() * 2 ** np.linspace(-spread / 2, spread / 2, CHANNELS)
    bias = np.rint(rng.uniform(-0.3, 0.3, CHANNELS) * most / scales).astype(np.int64)
    bias, records = bias.astype(bias_dtype), nearest_multipliers(scales)
    records = short_multipliers(records) if bias_dtype == "int64" else records
    rounded = np.frompyfunc(rounded_once if bias_dtype == "int64" else rounded_twice, 3, 1)
    wanted = rounded((sums + bias).astype(object), *records.astype(object))

    common = {"input_zero": zero, "dtype": result, "output_zero": -3, "low": 9 - most}
    op = QuantizedMatMul16x8(**common)
    if groups:
        op = QuantizedConv2D16x8(Window(padding=(padding,) * 4), groups, **common)
    builder = GraphBuilder(layer)
    constants = map(builder.constant, (weights, bias, *records))
    builder.output("y", builder.apply(op, builder.input("x", shape, source), *constants))
    return builder.build(), x, np.clip(wanted - 3, 9 - most, most).astype(result)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("bias_dtype", ["int32", "int64"])
def test_both_forms_give_the_exact_result(layer, bias_dtype):
    types = ("int16", "int16"), ("int16", "int8"), ("int8", "int16")
    for seed, ((source, result), spread) in enumerate((t, s) for t in types for s in (0, 3, 18)):
        graph, x, wanted = draw(layer, bias_dtype, source, result, spread, seed)
        np.testing.assert_array_equal(evaluate_graph(graph, x)[0], wanted)
        (node,) = graph.nodes
        inputs = node.tensors()
        kernel = te.kernel(inputs, node.op.for_accelerator(*inputs))
        (got,) = evaluate(kernel, [x, *(value.data for value in node.inputs[1:])])
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("layer", "bias_dtype"), [("deep_matmul", "int64"), ("depthwise", "int32")]
)
def test_the_host_gives_the_exact_result(layer, bias_dtype):
    graph, x, wanted = draw(layer, bias_dtype, "int16", "int16", 3)
    np.testing.assert_array_equal(tw.compile(graph, device="host").run(x).outputs["y"], wanted)


@pytest.mark.parametrize(
    ("layer", "bias_dtype", "source", "spread"),
    [
        ("deep_matmul", "int64", "int16", 18),
        ("matmul", "int32", "int16", 18),
        ("pointwise", "int64", "int16", 3),
        ("depthwise", "int64", "int16", 3),
        ("grouped", "int32", "int16", 0),
        ("padded", "int64", "int8", 3),
    ],
)
def test_the_accelerator_gives_the_exact_result_alone(layer, bias_dtype, source, spread):
    graph, x, wanted = draw(layer, bias_dtype, source, "int16", spread)
    result = tw.compile(graph).run(x)
    assert {layer.device for layer in result.report.layers} == {"accel"}
    assert result.report.macs == wanted.size * np.prod(LAYERS[layer][1])
    np.testing.assert_array_equal(result.outputs["y"], wanted)
