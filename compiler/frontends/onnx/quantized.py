"""ONNX's quantised operators. Each QOperator is imported as its QDQ form, so that one lowering
makes the int8 operators for both."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import channels_first
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx import dynamic, layers, windows  # noqa: F401
from tilewright.compiler.frontends.onnx.files import HALF_TYPES, dtype_of
from tilewright.compiler.frontends.onnx.handlers import (
    HANDLERS,
    handles,
    known,
    refuse,
)
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Clip, Dequantize, DequantizeChannels, Quantize
from tilewright.compiler.ops.movement import resolve_axis


def _per_tensor(scale: Value, zero: Value | None) -> tuple[float, int] | None:
    if scale.data is None or scale.data.size > 1 or (zero and zero.data is None):
        return None
    if not 0 < scale.data.item() < np.inf:
        raise TilewrightError(
            f"the scale '{scale.name}' is {scale.data.item()}; it must be positive"
        )
    return scale.data.item(), int(known(zero).item()) if zero else 0


def _along(emit: Emitter, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter.shape in ((), (1,)):
        return emit.reshape(parameter, ())
    if len(parameter.shape) > 1:
        return parameter
    return emit.reshape(
        parameter, [-1] + [1] * (len(x.shape) - 1 - resolve_axis(axis, len(x.shape)))
    )


@handles("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(
    emit: Emitter,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    # Dividing in 16 bits would round some values to another step.
    refuse(block_size=block_size, precision=precision in HALF_TYPES and precision)
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else "uint8"
    x, bounds = emit.cast(x, "float32"), np.iinfo(dtype)
    if parameters := _per_tensor(scale, zero):
        return emit.apply(Quantize(*parameters, dtype), x)
    steps = emit.unary("round_even", emit.binary("divide", x, _along(emit, scale, x, axis)))
    if zero:
        steps = emit.binary("add", steps, emit.cast(_along(emit, zero, x, axis), "float32"))
    return emit.cast(emit.apply(Clip(bounds.min, bounds.max), steps), dtype)


@handles("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(
    emit: Emitter,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    refuse(block_size=block_size)
    if x.data is None and (parameters := _per_tensor(scale, zero)):
        return emit.apply(Dequantize(*parameters), x)
    operands = [_along(emit, each, x, axis) for each in (scale, zero or emit.like(0, x.dtype))]
    is_weights = x.data is not None and x.dtype in ("int8", "uint8") and x.shape not in ((), (1,))
    return (emit.defer if is_weights else emit.apply)(DequantizeChannels(), x, *operands)


def _annotated(
    emit: Emitter,
    layer: Callable[..., Value],
    inputs: list[Any],
    scale: Value | None,
    zero: Value | None,
) -> Value:
    """A layer between its inputs' dequantisation and its result's quantisation. Each input is
    (value, scale, zero point, axis)."""
    name = emit.scope
    emit.scope = f"{name}/input"
    reals = [_dequantize(emit, x, *parameters, axis=axis) for x, *parameters, axis in inputs]
    emit.scope = name
    result = layer(*reals)
    emit.scope = f"{name}/output"
    if scale is None:
        return result
    return _quantize(emit, result, scale, zero or emit.like(0, inputs[0][0].dtype))


def _real_bias(emit: Emitter, bias: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
    if bias is None:
        return None
    name, emit.scope = emit.scope, f"{emit.scope}/bias"
    unit = emit.binary("multiply", x_scale, w_scale)
    real, emit.scope = emit.binary("multiply", emit.cast(bias, "float32"), unit), name
    return real


@handles("QLinearConv")
def _conv(emit: Emitter, *inputs: Any, **attributes: Any) -> Value:
    bias = _real_bias(emit, inputs[8] if inputs[8:] else None, inputs[1], inputs[4])
    layer = partial(layers.conv, emit, bias=bias, **attributes)
    return _annotated(emit, layer, [(*inputs[:3], 1), (*inputs[3:6], 0)], *inputs[6:8])


@handles("QLinearMatMul")
def _matmul(emit: Emitter, *inputs: Any) -> Value:
    return _annotated(emit, emit.matmul, [(*inputs[:3], -2), (*inputs[3:6], -1)], *inputs[6:8])


@handles("com.microsoft.QGemm")
def _gemm(
    emit: Emitter, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    bias, scale, zero = (*inputs[6:], None, None, None)[:3]
    bias = _real_bias(emit, bias, inputs[1], inputs[4])
    layer = partial(
        layers.gemm, emit, c=bias, alpha=alpha, beta=alpha, transA=transA, transB=transB
    )
    return _annotated(
        emit, layer, [(*inputs[:3], 0), (*inputs[3:6], 0 if transB else 1)], scale, zero
    )


def _binary(function: str, emit: Emitter, /, *inputs: Any) -> Value:
    operands, layer = [(*inputs[:3], 0), (*inputs[3:6], 0)], partial(emit.binary, function)
    return _annotated(emit, layer, operands, *(*inputs[6:], None)[:2])


def _unary(layer: Callable[..., Value], emit: Emitter, /, *inputs: Any, **attributes: Any) -> Value:
    refuse(channels_last=attributes.pop("channels_last", 0))
    bound = partial(layer, emit, **attributes)
    return _annotated(emit, bound, [(*inputs[:3], 0)], *(*inputs[3:], None)[:2])


def _average_pool(
    emit: Emitter, x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> Value:
    """Unlike AveragePool, it also counts what a last, partial window has beyond the padding."""
    x, sliding = windows.pool_window(emit, x, **window)
    if ceil_mode and count_include_pad:
        needed = sliding.rounded_up(x.shape[2:]).after
        sliding = replace(sliding, after=list(map(max, sliding.after, needed)))
    return channels_first.average_pool(emit, sliding, x, bool(ceil_mode), bool(count_include_pad))


def _softmax(emit: Emitter, x: Value, *, opset: int, axis: int = -1) -> Value:
    return layers.softmax(emit, x, opset, axis)


HANDLERS.update(
    {
        "com.microsoft.QLinearAdd": partial(_binary, "add"),
        "com.microsoft.QLinearMul": partial(_binary, "multiply"),
        "com.microsoft.QLinearAveragePool": partial(_unary, _average_pool),
        "com.microsoft.QLinearGlobalAveragePool": partial(_unary, layers.global_average_pool),
        "com.microsoft.QLinearLeakyRelu": partial(
            _unary, lambda emit, x, alpha=0.01: emit.unary("leaky_relu", x, alpha)
        ),
        "com.microsoft.QLinearSigmoid": partial(_unary, lambda emit, x: emit.unary("sigmoid", x)),
        "com.microsoft.QLinearSoftmax": partial(_unary, _softmax),
    }
)


@handles("com.microsoft.QLinearConcat")
def _concat(emit: Emitter, scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    parts = [(*inputs[start : start + 3], 0) for start in range(0, len(inputs), 3)]
    return _annotated(emit, lambda *reals: emit.concatenate(reals, axis), parts, scale, zero)


@handles("com.microsoft.QLinearWhere")
def _where(emit: Emitter, condition: Value, *inputs: Any) -> Value:
    sides = [(*inputs[:3], 0), (*inputs[3:6], 0)]
    return _annotated(emit, partial(emit.where, condition), sides, *inputs[6:8])
