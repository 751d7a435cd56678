"""Seeded models with odd shapes, on seeded configurations, against LiteRT."""

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support.memory_systems import random_bus_keys, random_dram_keys
from support.networks import cramped_config
from support.tflite_models import SAME, VALID, Model, run_litert
from tilewright.accel.dram_standards import STANDARDS
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.partition.placement import SOONER_ON_HOST

KEYS = {
    "gemm.block_in": (4, 8, 16, 32, 64),
    "gemm.block_out": (4, 8, 16, 32, 64),
    "vector.lanes": (4, 8, 16, 32, 64),
    "sram.activation_kib": (16, 16, 32, 256, 4096),
    "sram.weight_kib": (16, 16, 32, 128, 4096),
    "sram.activation_banks": (4, 8, 16),
    "sram.accumulator_kib": (4, 8, 32),
    "dram.bytes_per_cycle": (4, 8, 16, 32, 64),
    "dram.latency": (1, 32, 1000),
}
FREE_OR_AT_THE_EDGES = {"reshape", "recenter"}


def pick(model, *choices):
    return choices[model.random.integers(len(choices))]


def channels(model):
    return pick(model, 1, 2, 3, 5, 8, 13, 16, 17, 31, 40, 64, 67, 130)


def activation(model):
    return pick(model, 0, 0, 1, 3)


def window(model, x, dilated=True):
    kernel = [pick(model, 1, 1, 2, 3, 3, 3, 4, 5, 7) for _ in "yx"]
    stride = [pick(model, 1, 1, 1, 2, 2, 3) for _ in "yx"]
    dilation = [pick(model, 1, 1, 1, 2, 3) if dilated else 1 for _ in "yx"]
    fits = all((k - 1) * d < n for k, d, n in zip(kernel, dilation, x.shape[1:3], strict=True))
    return kernel, stride, dilation, pick(model, SAME, VALID) if fits else SAME


def conv(model, x):
    groups = pick(
        model, 1, 1, 1, *(g for g in (2, 5) if x.shape[3] % g == 0 and x.dtype != "uint8")
    )
    count = -(-channels(model) // groups) * groups
    return layers.conv(model, x, count, *window(model, x), activation(model), groups=groups)


def depthwise(model, x):
    count = x.shape[3] * (pick(model, 1, 1, 1, 2, 3, 8) if x.shape[3] < 20 else 1)
    return layers.conv(model, x, count, *window(model, x), activation(model), depthwise=True)


def dense(model, x):
    depth, count = pick(model, x.shape[3], int(np.prod(x.shape[1:]))), channels(model)
    y = layers.dense(model, x, count, activation(model), depth=depth, per_channel=pick(model, 0, 1))
    shape = (x.shape[0], *(x.shape[1:3] if depth == x.shape[3] else (1, 1)), count)
    return model.op("RESHAPE", [y, shape], model.like(y, shape))


def pool(model, x):
    kernel, stride, _, padding = window(model, x, dilated=False)
    kind = pick(model, "MAX_POOL_2D", "AVERAGE_POOL_2D")
    if (kind, x.dtype) == ("AVERAGE_POOL_2D", "uint8"):  # with padding, it is the host's
        kernel, padding = np.minimum(kernel, x.shape[1:3]).tolist(), VALID
    return layers.pool(model, kind, x, kernel, stride, padding, activation(model))


def mean(model, x):
    result = model.result(shape=(x.shape[0], 1, 1, x.shape[3]), scale=model.scale(x.scale))
    return model.op("MEAN", [x, [1, 2]], result, "Reducer", keepDims=True)


def residual(model, x):
    y = layers.conv(model, x, x.shape[3], pick(model, (1, 1), (3, 3)), depthwise=pick(model, 0, 1))
    kind, pair = pick(model, "ADD", "ADD", "SUB"), pick(model, (x, y), (y, x))
    return layers.arithmetic(model, kind, *pair, activation(model))


def add(model, x):
    shape = pick(model, x.shape, x.shape, x.shape[3:])
    other = model.input(shape) if pick(model, 0, 1) else model.constant(model.values(shape))
    return layers.arithmetic(model, pick(model, "ADD", "MUL"), x, other, activation(model))


def fractions(model, x):
    scale = 1 / 32768 if x.dtype == "int16" else 1 / 256
    return model.result(None, x.shape, scale=scale, zero=-128 if x.dtype == "int8" else 0)


def gate(model, x):
    squeezed = mean(model, x)
    shares = model.op("LOGISTIC", [squeezed], fractions(model, squeezed))
    return layers.arithmetic(model, "MUL", x, shares)


def hard_swish(model, x):
    return model.op("HARD_SWISH", [x], model.result(shape=x.shape, scale=model.scale(x.scale)))


def leaky_relu(model, x):
    result = model.result(shape=x.shape, scale=model.scale(x.scale))
    return model.op("LEAKY_RELU", [x], result, "LeakyRelu", alpha=0.1)


def softmax(model, x):
    return model.op("SOFTMAX", [x], fractions(model, x), "Softmax", beta=1.0)


def norm(model, x):
    """A layer norm or an RMS norm, as TFLite's converter takes it apart."""

    def mean_of(values):
        result = model.result(shape=(*x.shape[:3], 1), scale=values.scale, zero=values.zero)
        return model.op("MEAN", [values, [-1]], result, "Reducer", keepDims=True)

    def unsigned(shape, largest):
        steps, zero = (32767, 0) if x.dtype == "int16" else (255, -128)
        return model.result(shape=shape, scale=model.scale(largest / steps), zero=zero)

    spread = x.scale * (32768 if x.dtype == "int16" else 128)
    centred, squares = x, unsigned(x.shape, spread**2)
    if pick(model, 0, 1):
        centred = layers.arithmetic(model, "SUB", x, centre := mean_of(x))
    if centred is not x and x.dtype == "int8":
        model.op("SQUARED_DIFFERENCE", [x, centre], squares)
    else:
        model.op("MUL", [centred, centred], squares, "Mul")
    variance = mean_of(squares)
    inverse = model.op("RSQRT", [variance], unsigned(variance.shape, 8 / spread))
    normal = layers.arithmetic(model, "MUL", centred, inverse)
    return layers.arithmetic(model, "MUL", normal, model.constant(model.values(x.shape[3:])))


LAYERS = conv, conv, conv, depthwise, depthwise, dense, pool, pool, residual, add, gate


def random_model(seed, dtype=None, kinds=(*LAYERS, hard_swish), longest=40, sparse_share=0):
    model = Model(seed, dtype or ("uint8" if seed % 5 == 4 else "int8"))
    model.sparse_share = sparse_share
    sides = [min(pick(model, 1, 2, 5, 7, 9, 12, 17, 23, 40), longest) for _ in "yx"]
    tensors = [model.input((pick(model, 1, 1, 1, 2, 3), *sides, channels(model)))]
    for _ in range(pick(model, 1, 2, 3, 4, 5)):
        tensors.append(pick(model, *kinds)(model, tensors[-1]))
    config = tw.Config.load().override({key: pick(model, *KEYS[key]) for key in KEYS})
    outputs = list(
        dict.fromkeys([tensors[-1], pick(model, tensors[-1], pick(model, *tensors[1:]))])
    )
    return model.to_bytes(outputs), model.samples, config


def run(data, samples, config, device):
    graph = import_tflite(data, "model")
    inputs = {port.name: sample for port, sample in zip(graph.inputs, samples, strict=True)}
    result = tw.compile(graph, config, device=device).run(inputs)
    for found, expected in zip(result.outputs.values(), run_litert(data, samples), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    return result.report


def seeds(quick, total):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.full) for s in range(quick, total))]


@pytest.mark.parametrize("seed", seeds(40, 400))
def test_the_accelerator_runs_every_layer_and_agrees_with_litert(seed):
    report = run(*random_model(seed), "sim")
    on_host = [layer for layer in report.layers if layer.device == "host"]
    assert [(x.ops, x.reason) for x in on_host if set(x.ops) - FREE_OR_AT_THE_EDGES] == []


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_the_systolic_array_runs_every_layer_and_agrees_with_litert(seed):
    data, samples, config = random_model(seed)
    report = run(data, samples, config.override({"gemm.dataflow": "systolic"}), "sim")
    on_host = [layer for layer in report.layers if layer.device == "host"]
    assert [(x.ops, x.reason) for x in on_host if set(x.ops) - FREE_OR_AT_THE_EDGES] == []


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_the_sparse_array_runs_every_layer_and_agrees_with_litert(seed):
    data, samples, config = random_model(seed, sparse_share=0.75)
    report = run(data, samples, config.override({"gemm.sparsity": "2:4"}), "sim")
    on_host = [layer for layer in report.layers if layer.device == "host"]
    assert [(x.ops, x.reason) for x in on_host if set(x.ops) - FREE_OR_AT_THE_EDGES] == []


@pytest.mark.parametrize("seed", seeds(2, 100))
def test_any_array_size_and_memory_system_together_agree_with_litert(seed):
    data, samples, _ = random_model(seed, sparse_share=0.75, longest=17)
    report = run(data, samples, cramped_config(np.random.default_rng(seed)), "sim")
    on_host = [layer for layer in report.layers if layer.device == "host"]
    assert [(x.ops, x.reason) for x in on_host if set(x.ops) - FREE_OR_AT_THE_EDGES] == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("array", "rows", "columns", "bus", "left_out"),
    [
        ({"dataflow": "systolic"}, 12, 4, 2, ()),
        ({"dataflow": "systolic"}, 4, 20, 128, ("alu", "unpacker")),
        ({"sparsity": "2:4"}, 12, 12, 32, ("alu", "line_buffers", "pool")),
        ({"sparsity": "2:4"}, 4, 12, 128, ("alu", "elementwise", "move")),
        ({}, 20, 4, 16, ("alu", "lookup")),
    ],
)
def test_the_rtl_of_a_mixed_design_agrees_with_litert_and_the_simulator(
    array, rows, columns, bus, left_out
):
    """Each design is one build, which then runs with every kind of DRAM."""
    draw = np.random.default_rng(rows * columns + bus)
    keys = {
        "gemm": array | {"block_in": rows, "block_out": columns},
        "vector.lanes": 4,
        "units": dict.fromkeys(left_out, False),
        "sram.activation_banks": int(draw.choice([4, 8, 16])),
        "sram.activation_kib": int(draw.integers(17, 32)),
        "sram.weight_kib": int(draw.integers(17, 32)),
        "sram.accumulator_kib": int(draw.choice([1, 3])),
        "sram.parameter_kib": int(draw.choice([3, 5])),
    }
    design = tw.Config().override(random_bus_keys(draw) | keys | {"dram.bytes_per_cycle": bus})
    for standard in ["fixed", *STANDARDS] * 3:
        seed = int(draw.integers(1000))
        data, samples, _ = random_model(seed, sparse_share=0.75, longest=9)
        config = design.override(random_dram_keys(draw, standard))
        sim, rtl = (run(data, samples, config, device) for device in ("sim", "rtl"))
        assert (rtl.total_cycles, rtl.dram_banks) == (sim.total_cycles, sim.dram_banks), seed


def assert_only_cheap_work_is_on_the_host(report):
    reasons = {layer.reason for layer in report.layers if layer.device == "host"}
    assert reasons <= {SOONER_ON_HOST}


@pytest.mark.parametrize("seed", seeds(2, 150))
def test_int16_models_agree_with_litert(seed):
    drawn = random_model(seed, "int16", (*LAYERS, leaky_relu, softmax, norm), longest=12)
    assert_only_cheap_work_is_on_the_host(run(*drawn, "sim"))


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_norms_and_softmax_between_other_layers_agree_with_litert(seed):
    drawn = random_model(seed, "int8", (conv, dense, add, softmax, norm, norm), longest=12)
    assert_only_cheap_work_is_on_the_host(run(*drawn, "sim"))


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_the_host_agrees_with_litert(seed):
    assert run(*random_model(seed), "host").total_cycles == 0


def test_a_softmax_that_wants_more_accumulator_rows_says_so():
    model = Model()
    y = dense(model, softmax(model, model.input((1, 2, 3, 64))))
    config = tw.Config().override({"gemm.block_out": 124, "sram.accumulator_kib": 2})
    report = run(model.to_bytes(y), model.samples, config, "sim")
    assert report.layers[0].reason.endswith("the design has 4; raise sram.accumulator_kib")


def test_a_dense_layer_with_one_output_keeps_its_weights_as_the_weights():
    model = Model()
    y = layers.dense(model, model.input((98, 17)), 1)
    report = run(model.to_bytes(y), model.samples, None, "sim")
    assert [layer.device for layer in report.layers] == ["accel"]
