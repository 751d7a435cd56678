"""The operators of dynamic quantisation: products of integers, and what finds their scales."""

from typing import Any

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import channels_first
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.common.integer_products import (
    Integers,
    integer_conv,
    integer_matmul,
    quantize_dynamically,
)
from tilewright.compiler.frontends.onnx import windows
from tilewright.compiler.frontends.onnx.handlers import handles
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.tflite_kernels import Recenter


def _recentered(emit: Emitter, value: Value) -> Value:
    return emit.apply(Recenter(), value, name=f"{emit.scope}/recenter")


def _signed(emit: Emitter, stored: Value, zero: Value | None, shape: tuple[int, ...]) -> Integers:
    """An operand as int8. A vector of zero points is given the `shape`."""
    zero = zero or emit.like(0, stored.dtype)
    if stored.dtype not in ("int8", "uint8") or zero.dtype != stored.dtype:
        raise TilewrightError(
            f"'{stored.name}' is {stored.dtype} and its zero point is {zero.dtype}; "
            "they must both be int8 or both be uint8"
        )
    if stored.dtype == "uint8":
        stored, zero = _recentered(emit, stored), _recentered(emit, zero)
    if len(zero.shape) == 1:
        zero = emit.reshape(zero, () if zero.shape == (1,) else shape)
    return Integers(stored, zero)


@handles("DynamicQuantizeLinear")
def _dynamic_quantize(emit: Emitter, x: Value) -> list[Value]:
    (stored, zero), scale = quantize_dynamically(emit, x, "onnx", None, emit.scope)
    assert zero, "the rule has a zero point"
    return [_recentered(emit, stored), scale, _recentered(emit, zero)]


@handles("ConvInteger")
def _conv_integer(
    emit: Emitter,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int = 1,
    **window: Any,
) -> Value:
    image, weights = _signed(emit, x, x_zero, (-1,)), _signed(emit, w, w_zero, (-1,))
    if image.zero and image.zero.shape:
        raise TilewrightError(f"x_zero_point is {list(image.zero.shape)} and must be one number")
    # Where the window starts within the image, this cuts the image.
    seen, sliding = windows.convolution_window(emit, image.stored, w, **window)

    def layer(nhwc: Value, kernel: Value) -> Value:
        operands = Integers(nhwc, image.zero), Integers(kernel, weights.zero)
        return integer_conv(emit, *operands, sliding.window, group, emit.scope)

    return channels_first.convolve_with(emit, layer, seen, weights.stored)


@handles("MatMulInteger")
def _matmul_integer(
    emit: Emitter, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    left, right = _signed(emit, a, a_zero, (-1, 1)), _signed(emit, b, b_zero, (-1,))
    rows = emit.unsqueeze(left.stored, [0]) if len(a.shape) == 1 else left.stored
    columns = (
        emit.unsqueeze(right.stored, [0]) if len(b.shape) == 1 else emit.swap_axes(right.stored)
    )
    sums = integer_matmul(
        emit, Integers(rows, left.zero), Integers(columns, right.zero), emit.scope
    )
    return emit.squeeze(sums, [axis for axis, v in ((-2, a), (-1, b)) if len(v.shape) == 1])


@handles("com.microsoft.MatMulIntegerToFloat")
def _matmul_integer_to_float(
    emit: Emitter,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = emit.cast(_matmul_integer(emit, a, b, a_zero, b_zero), "float32")
    real = emit.binary("multiply", sums, emit.binary("multiply", a_scale, b_scale))
    return emit.binary("add", real, bias) if bias else real


@handles("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    emit: Emitter,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    stored, scale, zero = _dynamic_quantize(emit, a)
    return _matmul_integer_to_float(emit, stored, b, scale, b_scale, zero, b_zero, bias)
