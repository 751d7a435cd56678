"""The operators that PT2E quantisation puts around float ones. They are imported as a QDQ model's
are, so that one lowering makes the integer operators for both."""

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.torch.handlers import PT2E, Operand, handles
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Clip, Dequantize, DequantizeChannels, Quantize
from tilewright.compiler.ops.movement import resolve_axis


def _number(operand: Operand, role: str) -> float:
    if not isinstance(operand, Value):
        return operand
    if operand.data is None:
        raise TilewrightError(f"its {role} depends on an input; quantise the model statically")
    return float(operand.data.item())


def _grid(scale: Operand, zero_point: Operand) -> tuple[float, int]:
    step = float(np.float32(_number(scale, "scale")))
    if not 0 < step < np.inf:
        raise TilewrightError(f"its scale is {step}; it must be positive")
    return step, int(_number(zero_point, "zero point"))


def _along(emit: Emitter, parameter: Value, x: Value, axis: int, dtype: str) -> Value:
    after = len(x.shape) - 1 - resolve_axis(axis, len(x.shape))
    return emit.reshape(emit.cast(parameter, dtype), [-1] + [1] * after)


def _real(emit: Emitter, x: Value, scales: Value, zeros: Value) -> Value:
    """Weights are not folded, since the lowering needs their integers."""
    is_weights = x.data is not None and x.dtype in ("int8", "uint8") and x.data.size > 1
    return (emit.defer if is_weights else emit.apply)(DequantizeChannels(), x, scales, zeros)


@handles(PT2E + "quantize_per_tensor")
def _quantize(
    emit: Emitter,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    quant_min: Operand,
    quant_max: Operand,
    dtype: str,
) -> Value:
    (step, zero), bounds = _grid(scale, zero_point), np.iinfo(dtype)
    low, high = _number(quant_min, "least value"), _number(quant_max, "greatest value")
    if (low, high) != (bounds.min, bounds.max):
        x = emit.apply(Clip((low - zero) * step, (high - zero) * step), x)
    return emit.apply(Quantize(step, zero, dtype), x)


@handles(PT2E + "dequantize_per_tensor")
def _dequantize(
    emit: Emitter,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    quant_min: Operand,
    quant_max: Operand,
    dtype: str,
    out_dtype: str | None = None,
) -> Value:
    step, zero = _grid(scale, zero_point)
    if x.data is None:
        return emit.apply(Dequantize(step, zero), x)
    return _real(emit, x, emit.like(step, "float32"), emit.like(zero, x.dtype))


@handles(PT2E + "quantize_per_channel")
def _quantize_channels(
    emit: Emitter,
    x: Value,
    scales: Value,
    zero_points: Value,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: str,
) -> Value:
    steps, zeros = (_along(emit, each, x, axis, "float32") for each in (scales, zero_points))
    rounded = emit.unary("round_even", emit.binary("multiply", x, emit.binary("divide", 1, steps)))
    stored = emit.apply(Clip(quant_min, quant_max), emit.binary("add", rounded, zeros))
    return emit.cast(stored, dtype)


@handles(PT2E + "dequantize_per_channel")
def _dequantize_channels(
    emit: Emitter,
    x: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: str,
    out_dtype: str | None = None,
) -> Value:
    zeros = _along(emit, zero_points, x, axis, x.dtype) if zero_points else emit.like(0, x.dtype)
    return _real(emit, x, _along(emit, scales, x, axis, "float32"), zeros)
