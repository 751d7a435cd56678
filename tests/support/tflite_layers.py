"""Layers with weights for `tflite_models.Model`, scaled so that their outputs stay varied."""

import math

import numpy as np

from support.tflite_models import NONE, SAME, schema


def parameters(model, x, shape, terms, axis=0, per_channel=True):
    """Weights, a bias, and the quantisation of the output."""
    channels, values = shape[axis], model.values(shape, x.dtype.replace("16", "8"))
    if x.dtype == "float32":
        return model.constant(values / terms**0.5), model.constant(model.values(channels)), {}
    around = 0.01 / math.sqrt(terms)
    if x.dtype != "uint8":
        count = channels if per_channel else 1
        scales = np.array([model.scale(around) for _ in range(count)])
        values = _maybe_sparse(model, np.maximum(values, -127), zero=0)
        weights = model.constant(values, scale=scales, zero=0, axis=axis)
    else:
        scales = model.scale(around)
        zero = model.zero("uint8")
        weights = model.constant(_maybe_sparse(model, values, zero), scale=scales, zero=zero)
    spread = 1500 * terms**0.5 * (256 if x.dtype == "int16" else 1)
    offsets = model.random.normal(0, spread, channels).astype(model.bias_dtype)
    return weights, model.constant(offsets, scale=scales * x.scale), {"scale": model.scale(x.scale)}


def _maybe_sparse(model, values, zero):
    """Two or fewer of every four stay, in any places."""
    if not model.sparse_share or model.random.random() >= model.sparse_share:
        return values
    *outer, depth = values.shape
    ranks = model.random.random((*outer, -(-depth // 4), 4)).argsort(axis=-1)
    stays = ranks < model.random.choice([2, 2, 2, 1, 0], (*ranks.shape[:-1], 1))
    return np.where(stays.reshape(*outer, -1)[..., :depth], values, values.dtype.type(zero))


def _bias_type(model):
    """An int16 model with int32 biases may say so."""
    is_stated = model.dtype == "int16" and model.bias_dtype == "int32" and model.random.integers(2)
    return {"quantizedBiasType": schema.TensorType.INT32} if is_stated else {}


def _sides(x, kernel, stride, dilation, padding):
    reach = [
        1 if padding == SAME else (k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)
    ]
    return [(n - r) // s + 1 for n, r, s in zip(x.shape[1:3], reach, stride, strict=True)]


def conv(
    model,
    x,
    channels,
    kernel=(3, 3),
    stride=(1, 1),
    dilation=(1, 1),
    padding=SAME,
    activation=NONE,
    *,
    groups=1,
    depthwise=False,
):
    fields = {
        "padding": padding,
        "strideH": stride[0],
        "strideW": stride[1],
        "dilationHFactor": dilation[0],
        "dilationWFactor": dilation[1],
        "fusedActivationFunction": activation,
    }
    if depthwise:
        kind, options, shape, axis = (
            "DEPTHWISE_CONV_2D",
            "DepthwiseConv2D",
            (1, *kernel, channels),
            3,
        )
        fields["depthMultiplier"] = channels // x.shape[3]
    else:
        kind, options, shape, axis = (
            "CONV_2D",
            "Conv2D",
            (channels, *kernel, x.shape[3] // groups),
            0,
        )
        fields |= _bias_type(model)
    weights, bias, output = parameters(model, x, shape, math.prod(shape) // channels, axis)
    size = (x.shape[0], *_sides(x, kernel, stride, dilation, padding), channels)
    return model.op(kind, [x, weights, bias], model.result(shape=size, **output), options, **fields)


def transposed_conv(model, x, channels, kernel, stride, padding):
    sides = [
        n * s if padding == SAME else (n - 1) * s + k
        for n, s, k in zip(x.shape[1:3], stride, kernel, strict=True)
    ]
    shape = [x.shape[0], *sides, channels]
    weights, bias, output = parameters(model, x, (channels, *kernel, x.shape[3]), x.shape[3] * 2)
    fields = {"padding": padding, "strideH": stride[0], "strideW": stride[1]} | _bias_type(model)
    result = model.result(shape=shape, **output)
    return model.op("TRANSPOSE_CONV", [shape, weights, x, bias], result, "TransposeConv", **fields)


def dense(model, x, channels, activation=NONE, *, depth=None, per_channel=False, keep=False):
    depth = depth or math.prod(x.shape[1:])
    weights, bias, output = parameters(model, x, (channels, depth), depth, per_channel=per_channel)
    result = model.result(shape=(math.prod(x.shape) // depth, channels), **output)
    fields = {"fusedActivationFunction": activation, "keepNumDims": keep} | _bias_type(model)
    return model.op("FULLY_CONNECTED", [x, weights, bias], result, "FullyConnected", **fields)


def pool(model, kind, x, kernel, stride, padding=SAME, activation=NONE):
    shape = (x.shape[0], *_sides(x, kernel, stride, (1, 1), padding), x.shape[3])
    fields = {"filterHeight": kernel[0], "filterWidth": kernel[1], "padding": padding}
    fields |= {"strideH": stride[0], "strideW": stride[1], "fusedActivationFunction": activation}
    return model.op(kind, [x], model.like(x, shape), "Pool2D", **fields)


def arithmetic(model, kind, a, b, activation=NONE):
    shape, options = np.broadcast_shapes(a.shape, b.shape), kind.capitalize()
    typical = 1 << 14 if a.dtype == "int16" else 64
    output = (
        {"scale": model.scale(a.scale * (b.scale * typical if kind == "MUL" else 2))}
        if a.scale
        else {}
    )
    result = model.result(a.dtype, shape, **output)
    return model.op(kind, [a, b], result, options, fusedActivationFunction=activation)
