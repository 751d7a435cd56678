"""Operators on int16 activations against LiteRT's reference kernels, bit for bit."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support import tflite_recurrent as recurrent
from support.kernels import refused
from support.networks import cramped_config
from support.tflite_cases import CASES as CASES_OF_OTHER_TYPES
from support.tflite_cases import IMAGE, WINDOWS, joined, moved, top_k
from support.tflite_models import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Model,
    assert_agrees,
    first_run,
)
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.frontends.tflite.layer import INT16_CONVERTERS
from tilewright.compiler.frontends.tflite.model_file import read_model
from tilewright.compiler.serialize import graph_from_bytes, graph_to_bytes

FRACTIONS = 1 / 32768
CASES = {}


def unary(kind, options=None, source=1.0, output=1.0, least=-32768, **fields):
    """Over every value, or some. Scales are relative to usual ones, and None is in fractions."""

    def build(model):
        values = np.append(np.arange(least, 32767, model.every), 32767).astype(np.int16)
        x = model.input(values, scale=model.scale() / 256 * source)
        scale = FRACTIONS if output is None else model.scale() / 256 * output
        return model.op(kind, [x], model.result(scale=scale), options, **fields)

    return build


def with_int32_bias(build):
    def changed(model):
        model.bias_dtype = "int32"
        return build(model)

    return changed


def dense_with(scales, depth=24, bias_scale=1.0, extreme=False):
    """`scales` are those of the input, the weights and the output."""

    def build(model):
        weights, values = model.values((5, depth), "int8"), model.values((300, depth))
        if extreme:
            weights[:2], values[:2] = [[127], [-127]], [[32767], [-32768]]
        else:
            values >>= model.random.integers(0, 16, (300, 1)).astype(np.int16)
        x, w = (
            model.input(values, scale=scales[0]),
            model.constant(weights, scale=scales[1], zero=0),
        )
        offsets = (model.random.normal(0, 100, 5) * bias_scale).astype(np.int64)
        bias = model.constant(offsets, scale=scales[0] * scales[1])
        return model.op(
            "FULLY_CONNECTED", [x, w, bias], model.result(scale=scales[2]), "FullyConnected"
        )

    return build


def batch_matmul(output, second="int16", depth=37, **fields):
    def build(model):
        a = model.input((2, 1, 19, depth))
        shape = (3, 17, depth) if fields.get("adjY") else (3, depth, 17)
        b = model.input(shape, second, zero=0)
        result = model.result(scale=model.scale(a.scale * b.scale * output))
        return model.op("BATCH_MATMUL", [a, b], result, "BatchMatMul", **fields)

    return build


def pair(kind, scales, options=None, **fields):
    def build(model):
        a, b = (model.input((40, 50), scale=scale) for scale in scales[:2])
        return model.op(kind, [a, b], model.result(scale=scales[2]), options, **fields)

    return build


def converted(source, target):
    def build(model):
        x = model.input((4000,), source)
        scale = model.scale() / (256 if target == "int16" else 1)
        result = model.result(target, **({} if target == "float32" else {"scale": scale}))
        return model.op("DEQUANTIZE" if target == "float32" else "QUANTIZE", [x], result)

    return build


def softmax(classes, scale):
    def build(model):
        x = model.input((-(-9000 // classes), classes), scale=model.scale(scale))
        return model.op("SOFTMAX", [x], model.result(scale=FRACTIONS), "Softmax", beta=0.75)

    return build


PRODUCTS = {
    **{
        f"conv-{name}": lambda m, w=w: layers.conv(m, m.input(IMAGE), 5, **w)
        for name, w in WINDOWS.items()
    },
    "transposed": lambda m: layers.transposed_conv(m, m.input(IMAGE), 3, (3, 2), (2, 2), SAME),
    "dense": lambda m: layers.dense(m, m.input((40, 30)), 19, RELU),
    "dense-channels": lambda m: layers.dense(m, m.input((40, 30)), 19, per_channel=True),
}
CASES |= PRODUCTS | {f"{name}-int32": with_int32_bias(build) for name, build in PRODUCTS.items()}
CASES |= {
    "grouped": lambda m: layers.conv(m, m.input(IMAGE), 6, groups=2),
    "depthwise": lambda m: layers.conv(m, m.input(IMAGE), 4, depthwise=True, activation=RELU6),
    "depthwise-12": lambda m: layers.conv(m, m.input(IMAGE), 12, (4, 3), (2, 1), depthwise=True),
    "dense-ties": dense_with((0.5, 0.25, 8.0)),
    "dense-sixths": dense_with((1.0, 1.0, 6.0)),
    "dense-growing": dense_with((1.0, 0.75, 0.1)),
    "dense-long": dense_with((0.011, 0.013, 8.7), depth=900, bias_scale=1e7, extreme=True),
    "matmul": batch_matmul(2**17),
    "matmul-deep": batch_matmul(2**21, depth=700, adjY=True),
    "matmul-saturated": batch_matmul(2**13),
    "matmul-growing": batch_matmul(2.5, depth=1),
    "matmul-int8": batch_matmul(2**9, "int8"),
    "RELU": unary("RELU"),
    "RELU6": unary("RELU6", source=4, output=2),
    "ABS": unary("ABS"),
    "LEAKY_RELU": unary("LEAKY_RELU", "LeakyRelu", alpha=0.2),
    "LEAKY_RELU-negative": unary("LEAKY_RELU", "LeakyRelu", alpha=-1.5),
    "PRELU": lambda m: m.op(
        "PRELU", [m.input((70, 60)), m.input((60,), "int8", scale=m.scale(0.01))]
    ),
    "EXP": unary("EXP", output=30),
    "EXP-overflowing": unary("EXP", source=40),
    "GELU": unary("GELU", "Gelu"),
    "GELU-tanh": unary("GELU", "Gelu", approximate=True),
    "LOG": unary("LOG"),
    "RSQRT": unary("RSQRT", least=0),
    "ADD-shifted": pair("ADD", (2**-10, 2**-13, 2**-10), "Add"),
    "SUB-shifted": pair("SUB", (2**-12, 2**-10, 2**-10), "Sub", fusedActivationFunction=RELU),
    "ADD-not-shifted": pair("ADD", (2**-10, 2**-13, 2**-10), "Add", potScaleInt16=False),
    "MAXIMUM": joined("MAXIMUM", [IMAGE, (4,)]),
    "MINIMUM": joined("MINIMUM", [IMAGE, (6, 1)]),
    "REDUCE_MAX": moved("REDUCE_MAX", [0, -1], options="Reducer"),
    "REDUCE_MIN": moved("REDUCE_MIN", [1], options="Reducer"),
}
for kind, source in itertools.product(("LOGISTIC", "TANH"), (0.02, 1, 40)):
    CASES[f"{kind}-{source}"] = unary(kind, source=source, output=None)
for kind, exponent in itertools.product(("LOGISTIC", "TANH"), (-11, -12, -13)):
    CASES[f"{kind}-2**{exponent}"] = lambda m, k=kind, e=exponent: m.op(
        k, [m.input((3000,), scale=2.0**e * 1.0005)], m.result(scale=FRACTIONS)
    )
for kind in ("ADD", "SUB", "MUL"):
    CASES[kind] = lambda m, k=kind: layers.arithmetic(m, k, m.input((60, 50)), m.input((60, 50)))
    CASES[f"{kind}-broadcast"] = lambda m, k=kind: layers.arithmetic(
        m, k, m.input((60, 1)), m.constant(m.values((50,))), RELU_N1_TO_1
    )
for kind, (name, window) in itertools.product(
    ("AVERAGE_POOL_2D", "MAX_POOL_2D"),
    {"same": ((3, 4), (2, 1), SAME, RELU6), "valid": ((3, 2), (2, 2), VALID)}.items(),
):
    CASES[f"{kind}-{name}"] = lambda m, k=kind, w=window: layers.pool(
        m, k, m.input((2, 9, 8, 21)), *w
    )
for kind, axes in itertools.product(("MEAN", "SUM"), ([1, 2], [-1], [0, 2])):
    CASES[f"{kind}-{axes}"] = lambda m, k=kind, a=axes: m.op(
        k, [m.input((2, 7, 6, 40)), a], None, "Reducer", keepDims=len(a) == 1
    )
for classes, scale in (1, 1e-3), (2, 1e-5), (4, 1e-4), (12, 2e-4), (40, 0.02), (1001, 1e-4):
    CASES[f"SOFTMAX-{classes}"] = softmax(classes, scale)
for source, target in ("int16", "int16"), ("int16", "int8"), ("int8", "int16"):
    CASES[f"QUANTIZE-{source}-{target}"] = converted(source, target)
ON_THE_HOST = {
    "QUANTIZE": converted("float32", "int16"),
    "DEQUANTIZE": converted("int16", "float32"),
    "TOPK_V2": top_k,
    "CAST": lambda m: m.op("CAST", [m.input((50,))], m.result("float32")),
}


def in_a_loop(model):
    def doubled(x):
        return model.op("ADD", [x, x], model.like(x, x.shape), "Add")

    def step(i, x):
        is_first = recurrent.counter_op(model, "LESS", i, 1)
        return [recurrent.branch(model, is_first, x, doubled, lambda x: x)]

    return recurrent.repeat(model, 2, [model.input((2, 30))], step)


CASES["loop"] = in_a_loop
CASES["variable"] = lambda m: recurrent.with_history(m, m.input((1, 2, 3)), "past", 3)

MOVING = "BATCH_TO BROADCAST_TO CONCAT EXPAND GATHER MIRROR PACK PAD RESHAPE RESIZE REVERSE"
MOVING += " SELECT SLICE SPACE_TO_BATCH SPLIT SQUEEZE STRIDED TILE TRANSPOSE UNPACK"
MOVING += " DYNAMIC_UPDATE_SLICE"
for case in CASES_OF_OTHER_TYPES:
    if case.id.startswith(tuple(MOVING.split())) and case.id.endswith("-int8"):
        CASES[case.id.removesuffix("-int8")] = case.values[0]


def model_of(build, seed, every=1):
    model = Model(seed, "int16")
    model.every = every
    data = model.to_bytes(build(model))
    return import_tflite(data, "model"), data, model.samples


@pytest.mark.parametrize(("seeds", "every"), [(1, 7), pytest.param(8, 1, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", CASES | ON_THE_HOST)
def test_an_operator_agrees_with_litert(name, seeds, every):
    for seed in range(seeds):
        graph, data, samples = model_of((CASES | ON_THE_HOST)[name], seed, every)
        if seed == 0:  # which shows that every operator can be stored
            graph = graph_from_bytes(graph_to_bytes(graph))
        assert_agrees(first_run(graph, *samples), data, samples)


def run(name, seed, config, device="sim"):
    graph, data, samples = model_of(CASES[name], seed, every=37)
    inputs = {port.name: x for port, x in zip(graph.arguments, samples, strict=True)}
    result = tw.compile(graph, config, device=device).run(inputs)
    assert_agrees(result.outputs.values(), data, samples)
    return [(layer.name, layer.reason) for layer in result.report.layers if layer.device == "host"]


QUICK = {"dense-long", "dense-sixths", "matmul", "TANH-1", "SOFTMAX-12", "AVERAGE_POOL_2D-same"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name not in QUICK)) for name in CASES]
)
def test_the_accelerator_runs_all_of_an_operator_with_the_same_bits(name):
    assert run(name, 3, "default") == []


@pytest.mark.full
@pytest.mark.parametrize(("seed", "name"), list(enumerate(CASES)))
def test_small_designs_and_the_host_give_the_same_bits(seed, name):
    run(name, seed, cramped_config(np.random.default_rng(seed)))
    run(name, seed, None, "host")


def test_every_operator_with_arithmetic_of_its_own_has_a_case():
    tested = set()
    for build in (CASES | ON_THE_HOST).values():
        model = Model(0, "int16")
        model.every = 9999
        tested |= {op.kind for op in read_model(model.to_bytes(build(model))).all_operators()}
    only_of_shapes = {"FILL", "RANK", "SHAPE"}
    not_in_litert = {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}
    assert set(INT16_CONVERTERS) - tested == only_of_shapes | not_in_litert


def test_a_dense_layer_whose_ties_float64_rounds_both_ways_stays_on_the_host():
    graph, data, samples = model_of(dense_with((1.0, 1.0, 98.0)), 0)
    result = tw.compile(graph).run(samples[0])
    assert_agrees(result.outputs.values(), data, samples)
    assert "float64" in result.report.layers[0].reason


def with_other_bias(model):
    x, weights = model.input((3, 4)), model.constant(model.values((2, 4), "int8"), zero=0)
    return model.op(
        "FULLY_CONNECTED", [x, weights, [1, 2]], None, "FullyConnected", quantizedBiasType=4
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (unary("SQRT"), "the operator SQRT on int16, at 't1'"),
        (unary("TANH"), "its output must have the scale 1/32768"),
        (lambda m: m.op("RELU", [m.input((4,), zero=3)]), "must have the zero point 0"),
        (lambda m: m.op("PRELU", [m.input((4,))] * 2), "is int16 and must be int8"),
        (with_other_bias, "its bias is int32 and its quantized_bias_type is int64"),
    ],
)
def test_what_would_not_have_literts_bits_is_refused(build, message):
    with refused(message):
        model_of(build, 0)
