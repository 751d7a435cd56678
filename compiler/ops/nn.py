"""Neural-network layers on plain numbers. Images are NHWC."""

import math

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.functions import identity
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.reductions import fold
from tilewright.compiler.ops.shapes import (
    Window,
    broadcast_element,
    broadcast_shape,
    convolution,
    expect,
    matrix_product,
    tap_axes,
)


def _biased(total: Expr, bias: Tensor | None, channel: Var) -> Expr:
    if bias is None:
        return total
    if bias.shape != (channel.extent,):
        raise TilewrightError(f"the bias is {list(bias.shape)} and must be [{channel.extent}]")
    return total + bias[channel]


@operator("conv2d", OpKind.REDUCTION)
class Conv2D(Operator):
    """Convolution with weights [out, kh, kw, in / groups]; depthwise has a group per channel."""

    window: Window = Window()
    groups: int = 1

    def compute(self, image: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        expect(image, rank=4)
        expect(weights, image.dtype, rank=4)
        return convolution(
            image, weights, self.window, self.groups, fill=0,
            product=lambda tap, weight: tap * weight,
            finish=lambda total, c: _biased(total, bias, c),
        )  # fmt: skip


@operator("matmul", OpKind.REDUCTION)
class MatMul(Operator):
    """`a[..., M, K]` times the transpose of `b[..., N, K]`; leading axes broadcast."""

    def compute(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        return matrix_product(a, b, Expr.__mul__, lambda total, c: _biased(total, bias, c))


def _pooled_shape(image: Tensor, kernel: tuple[int, int], window: Window) -> tuple[int, ...]:
    expect(image, rank=4)
    return (image.shape[0], *window.output_size(image, kernel), image.shape[3])


@operator("max_pool", OpKind.REDUCTION)
class MaxPool(Operator):
    """The largest value under the window."""

    kernel: tuple[int, int]
    window: Window = Window()

    def compute(self, image: Tensor) -> Tensor:
        taps, lowest = tap_axes(self.kernel), identity("maximum", image.dtype)

        def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
            return te.max(self.window.tap(image, (n, y, x, c), taps, lowest), taps)

        return te.compute(_pooled_shape(image, self.kernel, self.window), element, "pool")


@operator("average_pool", OpKind.REDUCTION)
class AveragePool(Operator):
    """The mean of the values under the window. Of the window's padding, only `counted_padding`
    (top, left, bottom, right) adds to the divisor."""

    kernel: tuple[int, int]
    window: Window = Window()
    counted_padding: tuple[int, int, int, int] = (0, 0, 0, 0)

    def compute(self, image: Tensor) -> Tensor:
        shape, taps = _pooled_shape(image, self.kernel, self.window), tap_axes(self.kernel)
        inside = self.window.tap_counts(image, self.kernel, self.counted_padding)
        counts = te.constant(inside.astype(image.dtype), "counts")

        def element(n: Var, y: Var, x: Var, c: Var) -> Expr:
            return te.sum(self.window.tap(image, (n, y, x, c), taps, 0), taps) / counts[y, x]

        return te.compute(shape, element, "pool")


def _log1p(x: Expr) -> Expr:
    rounded = 1 + x
    return te.where(call("equal", rounded, 1), x, call("log", rounded) * x / (rounded - 1))


@operator("softmax", OpKind.OPAQUE)
class Softmax(Operator):
    """The softmax of `beta * x + mask` along an axis, or its logarithm. The mask broadcasts."""

    axis: int = -1
    beta: float = 1.0
    log: bool = False

    def compute(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None:
            masked = te.compute(
                logits.shape,
                lambda *at: logits[at] * self.beta + broadcast_element(mask, at),
                "masked",
            )
            return Softmax(self.axis, log=self.log).compute(masked)
        peak = fold("maximum", logits, (self.axis,), name="peak")

        def shifted(at: tuple[Var, ...]) -> Expr:
            difference = logits[at] - broadcast_element(peak, at)
            return difference if self.beta == 1 else difference * self.beta

        powers = te.compute(logits.shape, lambda *at: te.exp(shifted(at)), "powers")
        if not self.log:
            total = fold("add", powers, (self.axis,), name="total")
            return te.compute(
                logits.shape, lambda *at: powers[at] / broadcast_element(total, at), "softmax"
            )
        # The peak's own term, 1, is summed apart, or it would swallow the small ones.
        ones = fold("add", powers, (self.axis,), term=lambda p: call("floor", p), name="ones")
        rest = fold("add", powers, (self.axis,), term=lambda p: p - call("floor", p), name="rest")
        logs = te.compute(ones.shape, lambda *at: _log1p(ones[at] - 1 + rest[at]), "logs")
        return te.compute(
            logits.shape, lambda *at: shifted(at) - broadcast_element(logs, at), "softmax"
        )


@operator("layer_norm", OpKind.OPAQUE)
class LayerNorm(Operator):
    """Zero mean and unit variance over `axes`, then a gain and a bias that broadcast. If it is not
    `centred` it is RMS norm, which leaves the mean in."""

    axes: tuple[int, ...] = (-1,)
    epsilon: float = 1e-5
    centred: bool = True

    @property
    def labels(self) -> tuple[str, ...]:
        return ("layer_norm" if self.centred else "rms_norm",)

    def compute(
        self, values: Tensor, gain: Tensor | None = None, bias: Tensor | None = None
    ) -> Tensor:
        total = fold("add", values, self.axes, name="total")
        count = math.prod(values.shape) // math.prod(total.shape)
        mean = te.compute(total.shape, lambda *at: total[at] / count, "mean")
        centred = te.compute(
            values.shape, lambda *at: values[at] - broadcast_element(mean, at), "centred"
        )
        centred = centred if self.centred else values
        squares = fold("add", centred, self.axes, term=lambda x: x * x, name="squares")
        factor = te.compute(
            total.shape, lambda *at: 1 / call("sqrt", squares[at] / count + self.epsilon), "factor"
        )
        for tensor in (gain, bias):
            if tensor and broadcast_shape(tensor.shape, values.shape) != values.shape:
                raise TilewrightError(f"'{tensor.name}' is larger than the input")

        def element(*at: Var) -> Expr:
            result = centred[at] * broadcast_element(factor, at)
            result = result * broadcast_element(gain, at) if gain else result
            return result + broadcast_element(bias, at) if bias else result

        return te.compute(values.shape, element, "norm")
