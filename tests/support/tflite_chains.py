"""Seeded TFLite models that are a chain of layers with odd shapes.

Each drawing function adds a layer to an image, and returns an image.
"""

import numpy as np

import tilewright as tw
from support import tflite_layers as layers
from support.tflite_graphs import pick
from support.tflite_models import SAME, VALID, Model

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
INT16_LAYERS = (*LAYERS, leaky_relu, softmax, norm)
WITH_NORMS = conv, dense, add, softmax, norm, norm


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
