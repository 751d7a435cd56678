"""ONNX's convolutions, pools, matmuls and normalisations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import channels_first
from tilewright.compiler.frontends.common.einsum import einsum
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx import windows
from tilewright.compiler.frontends.onnx.handlers import (
    HANDLERS,
    OnnxEmitter,
    check_choice,
    handles,
    integers,
    refuse,
)
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import resolve_axis
from tilewright.compiler.ops.nn import AveragePool, Conv2D, LayerNorm, Softmax
from tilewright.compiler.ops.shapes import Window


@handles("Conv")
def conv(
    emit: Emitter, x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **window: Any
) -> Value:
    x, sliding = windows.convolution_window(emit, x, w, **window)
    return channels_first.convolve(emit, Conv2D(sliding.window, group), x, w, bias)


@handles("ConvTranspose")
def _conv_transpose(
    emit: Emitter, x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **window: Any
) -> Value:
    sliding = windows.transposed_window(x, w, **window)
    return channels_first.convolve_transposed(emit, sliding, group, x, w, bias)


@handles("MaxPool")
def _max_pool(
    emit: Emitter, x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **window: Any
) -> Value:
    x, sliding = windows.pool_window(emit, x, **window)
    return channels_first.max_pool(emit, sliding, x, bool(ceil_mode))


@handles("AveragePool")
def _average_pool(
    emit: Emitter, x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Value:
    x, sliding = windows.pool_window(emit, x, **window)
    return channels_first.average_pool(emit, sliding, x, bool(ceil_mode), bool(count_include_pad))


@handles("GlobalAveragePool")
def global_average_pool(emit: Emitter, x: Value) -> Value:
    return emit.reduce("mean", x, range(2, len(x.shape)), keep_dims=True)


@handles("GlobalMaxPool")
def _global_max_pool(emit: Emitter, x: Value) -> Value:
    if len(x.shape) in (3, 4):
        return _max_pool(emit, x, kernel_shape=x.shape[2:])
    return emit.reduce("max", x, range(2, len(x.shape)), keep_dims=True)


HANDLERS["MatMul"] = Emitter.matmul


@handles("Gemm")
def gemm(
    emit: Emitter,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = emit.linear(emit.swap_axes(a) if transA else a, b if transB else emit.swap_axes(b))
    product = emit.scaled(product, alpha)
    return emit.binary("add", product, emit.scaled(c, beta)) if c and beta else product


@handles("Einsum")
def _einsum(emit: Emitter, *operands: Value, equation: str) -> Value:
    return einsum(emit, equation, operands)


def softmax(emit: Emitter, x: Value, opset: int, axis: int | None, log: bool = False) -> Value:
    if opset >= 13:
        return emit.apply(Softmax(-1 if axis is None else axis, log=log), x)
    # Older opsets take every axis from the chosen one onwards together.
    first = resolve_axis(1 if axis is None else axis, len(x.shape))
    rows = emit.reshape(x, (*x.shape[:first], -1))
    return emit.reshape(emit.apply(Softmax(log=log), rows), x.shape)


@handles("Softmax")
def _softmax(emit: OnnxEmitter, x: Value, *, axis: int | None = None) -> Value:
    return softmax(emit, x, emit.opset, axis)


@handles("LogSoftmax")
def _log_softmax(emit: OnnxEmitter, x: Value, *, axis: int | None = None) -> Value:
    return softmax(emit, x, emit.opset, axis, log=True)


@handles("BatchNormalization")
def _batch_normalization(
    emit: OnnxEmitter,
    x: Value,
    gain: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if emit.opset < 14 and emit.output_count > 1:  # how these opsets ask for training
        training_mode = 1
    if training_mode and x.data is not None and x.shape[0] == 1:  # it standardises weights
        return channels_first.group_norm(emit, x, x.shape[1], gain, bias, epsilon)
    refuse(training_mode=training_mode)
    return channels_first.batch_norm(emit, x, gain, bias, mean, variance, epsilon)


@handles("InstanceNormalization", "GroupNormalization")
def _group_normalization(
    emit: Emitter,
    x: Value,
    gain: Value,
    bias: Value,
    *,
    epsilon: float = 1e-5,
    num_groups: int = 0,
    stash_type: int = 1,
) -> Value:
    groups = num_groups or x.shape[1]
    # Before opset 21 the gain and the bias were per group.
    gain, bias = (
        emit.reshape(emit.expand(emit.reshape(v, (groups, -1)), (1, x.shape[1] // groups)), [-1])
        for v in (gain, bias)
    )
    return channels_first.group_norm(emit, x, groups, gain, bias, epsilon)


@handles("LayerNormalization")
def _layer_normalization(
    emit: OnnxEmitter,
    x: Value,
    gain: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Sequence[Value]:
    axes = tuple(range(resolve_axis(axis, len(x.shape)), len(x.shape)))
    result = emit.apply(LayerNorm(axes, epsilon), x, gain, *([bias] if bias else []))
    if emit.output_count == 1:
        return [result]
    mean = emit.reduce("mean", x, axes, keep_dims=True)
    squares = emit.unary("square", emit.binary("subtract", x, mean))
    variance = emit.reduce("mean", squares, axes, keep_dims=True)
    return result, mean, emit.unary("rsqrt", emit.binary("add", variance, epsilon))


@handles("LpNormalization")
def _lp_normalization(emit: Emitter, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    check_choice("p", p, (1, 2))
    total = emit.reduce("sum", emit.unary("abs" if p == 1 else "square", x), [axis], True)
    norm = total if p == 1 else emit.unary("sqrt", total)
    return emit.where(emit.binary("equal", norm, 0), 0, emit.binary("divide", x, norm))


@handles("LRN")
def _lrn(
    emit: Emitter,
    x: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    padding = ((size - 1) // 2, 0, size // 2, 0)
    squares = emit.reshape(emit.unary("square", x), (*x.shape[:2], 1, -1))
    means = emit.apply(AveragePool((size, 1), Window(padding=padding), padding), squares)
    base = emit.binary("add", emit.scaled(emit.reshape(means, x.shape), alpha), bias)
    return emit.binary("divide", x, emit.power(base, beta))


@handles("STFT")
def _stft(
    emit: Emitter,
    signal: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """A convolution with the windowed Fourier basis."""
    if signal.shape[2:] not in ((), (1,)):
        raise TilewrightError("complex signals are not supported")
    size = window.shape[0] if window else integers(length)[0] if length else signal.shape[1]
    if length and integers(length) != [size]:
        raise TilewrightError(f"its frame_length must be the length of its window, {size}")
    bins = size // 2 + 1 if onesided else size
    limits.check_tensor(emit.scope, (bins, 2, size), "float64")
    angles = -2 * math.pi / size * np.outer(np.arange(bins), np.arange(size))
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(-1, 1, size)
    basis = emit.constant(waves.astype(signal.dtype))
    basis = emit.binary("multiply", basis, window) if window else basis
    frames = conv(
        emit, emit.reshape(signal, (signal.shape[0], 1, -1)), basis, strides=integers(step)
    )
    return emit.reshape(emit.swap_axes(frames), (signal.shape[0], -1, bins, 2))
