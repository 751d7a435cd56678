"""Operators on int8 tensors. Images are NHWC.

A real scale is a 31-bit `multiplier` over `2**shift`; `accel.fixed_point.to_fixed_point` makes one.
"""

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import ADD_HEADROOM_BITS, Rounding
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.arithmetic import Requantization, centered, rescale, saturate
from tilewright.compiler.ops.shapes import (
    Window,
    broadcast_element,
    broadcast_shape,
    convolution,
    expect,
    matrix_product,
    tap_axes,
)


def _finish(
    total: Expr, channel: Var, output: Requantization | None, records: tuple[Tensor | None, ...]
) -> Expr:
    """Add the channel's bias and requantise by its multiplier and shift, or leave the sum raw."""
    given = [tensor for tensor in records if tensor is not None]
    if len(given) != (3 if output else 0):
        raise TilewrightError("an int8 result takes bias, multiplier and shift; int32 takes none")
    if output is None:
        return total
    for tensor in given:
        expect(tensor, "int32")
        if tensor.shape != (channel.extent,):
            raise TilewrightError(f"'{tensor.name}' must have {channel.extent} channels")
    bias, multiplier, shift = (tensor[channel] for tensor in given)
    return output.apply(total.astype("int64") + bias.astype("int64"), multiplier, shift)


@operator("quantized_conv2d", OpKind.REDUCTION)
class QuantizedConv2D(Operator):
    """Convolution with weights [out, kh, kw, in / groups]; depthwise has a group per channel.
    Without `output` the result is the raw int32 sum."""

    window: Window = Window()
    groups: int = 1
    input_zero: int = 0
    weight_zero: int = 0
    output: Requantization | None = Requantization()

    def compute(
        self,
        image: Tensor,
        weights: Tensor,
        bias: Tensor | None = None,
        multiplier: Tensor | None = None,
        shift: Tensor | None = None,
    ) -> Tensor:
        expect(image, "int8", rank=4)
        expect(weights, "int8", rank=4)
        return convolution(
            image, weights, self.window, self.groups, fill=self.input_zero,
            product=lambda x, w: centered(x, self.input_zero) * centered(w, self.weight_zero),
            finish=lambda total, c: _finish(total, c, self.output, (bias, multiplier, shift)),
        )  # fmt: skip


@operator("quantized_matmul", OpKind.REDUCTION)
class QuantizedMatMul(Operator):
    """`a[..., M, K]` times the transpose of `b[..., N, K]`; leading axes broadcast.
    Without `output` the result is the raw int32 sum."""

    input_zero: int = 0
    weight_zero: int = 0
    output: Requantization | None = Requantization()

    def compute(
        self,
        a: Tensor,
        b: Tensor,
        bias: Tensor | None = None,
        multiplier: Tensor | None = None,
        shift: Tensor | None = None,
    ) -> Tensor:
        expect(a, "int8")
        expect(b, "int8")
        return matrix_product(
            a,
            b,
            lambda x, w: centered(x, self.input_zero) * centered(w, self.weight_zero),
            lambda total, c: _finish(total, c, self.output, (bias, multiplier, shift)),
        )


class _Pool(Operator):
    kernel: tuple[int, int]
    window: Window

    def output_shape(self, image: Tensor) -> tuple[int, ...]:
        expect(image, "int8", rank=4)
        return (image.shape[0], *self.window.output_size(image, self.kernel), image.shape[3])


@operator("quantized_max_pool", OpKind.REDUCTION)
class QuantizedMaxPool(_Pool):
    """The largest value under the window, clamped."""

    kernel: tuple[int, int]
    window: Window = Window()
    low: int = -128
    high: int = 127

    def compute(self, image: Tensor) -> Tensor:
        taps = tap_axes(self.kernel)

        def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
            tap = self.window.tap(image, (n, y, x, c), taps, fill=-128)
            return te.clamp(te.max(tap, taps), self.low, self.high)

        return te.compute(self.output_shape(image), element, "pool")


@operator("quantized_average_pool", OpKind.REDUCTION)
class QuantizedAveragePool(_Pool):
    """The sum of the stored values inside the image over their count, ties away, clamped."""

    kernel: tuple[int, int]
    window: Window = Window()
    low: int = -128
    high: int = 127

    def compute(self, image: Tensor) -> Tensor:
        shape, taps = self.output_shape(image), tap_axes(self.kernel)
        counts = te.constant(self.window.tap_counts(image, self.kernel).astype(np.int32), "counts")

        def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
            total = te.sum(self.window.tap(image, (n, y, x, c), taps, 0).astype("int32"), taps)
            return saturate(call("divide_rounded", total, counts[y, x]), self.low, self.high)

        return te.compute(shape, element, "pool")


@operator("quantized_sum_pool", OpKind.REDUCTION)
class QuantizedSumPool(_Pool):
    """The sum under the window, rescaled; it gives means with a change of scale."""

    kernel: tuple[int, int]
    multiplier: int
    shift: int
    window: Window = Window()
    input_zero: int = 0
    output: Requantization = Requantization()

    def compute(self, image: Tensor) -> Tensor:
        taps = tap_axes(self.kernel)

        def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
            tap = self.window.tap(image, (n, y, x, c), taps, fill=self.input_zero)
            total = te.sum(centered(tap, self.input_zero), taps)
            return self.output.apply(total, self.multiplier, self.shift)

        return te.compute(self.output_shape(image), element, "pool")


@operator("quantized_add", OpKind.BROADCAST)
class QuantizedAdd(Operator):
    """`a + b` or `a - b`. Each side is shifted left by 20 bits and brought to a common scale by
    its own (multiplier, shift); then the sum is rescaled."""

    a_zero: int
    a_scale: tuple[int, int]
    b_zero: int
    b_scale: tuple[int, int]
    multiplier: int
    shift: int
    output: Requantization = Requantization()
    subtract: bool = False

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        def side(tensor: Tensor, zero: int, scale: tuple[int, int], at: tuple[Var, ...]) -> Expr:
            expect(tensor, "int8")
            widened = centered(broadcast_element(tensor, at), zero) << ADD_HEADROOM_BITS
            return rescale(widened, *scale, Rounding.DOUBLE)

        def element(*at: Var) -> Expr:
            left = side(a, self.a_zero, self.a_scale, at)
            right = side(b, self.b_zero, self.b_scale, at)
            total = left - right if self.subtract else left + right
            return self.output.apply(total, self.multiplier, self.shift)

        return te.compute(broadcast_shape(a.shape, b.shape), element, "add")


@operator("quantized_multiply", OpKind.BROADCAST)
class QuantizedMultiply(Operator):
    """The product of two tensors less their zero points, rescaled."""

    a_zero: int
    b_zero: int
    multiplier: int
    shift: int
    output: Requantization = Requantization()

    def compute(self, a: Tensor, b: Tensor) -> Tensor:
        expect(a, "int8")
        expect(b, "int8")

        def element(*at: Var) -> Expr:
            left = centered(broadcast_element(a, at), self.a_zero)
            right = centered(broadcast_element(b, at), self.b_zero)
            return self.output.apply(left * right, self.multiplier, self.shift)

        return te.compute(broadcast_shape(a.shape, b.shape), element, "multiply")


@operator("lookup", OpKind.ELEMENTWISE)
class Lookup(Operator):
    """Any unary function of int8, as a table of its 256 results from -128 up."""

    function: str = "lookup"  # what the table holds, for reports

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.function,)

    def compute(self, values: Tensor, table: Tensor) -> Tensor:
        expect(values, "int8")
        if table.shape != (256,):
            raise TilewrightError(f"the table has shape {list(table.shape)} and must be [256]")
        return te.compute(values.shape, lambda *at: table[values[at].astype("int32") + 128], "map")
