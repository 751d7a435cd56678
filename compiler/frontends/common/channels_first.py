"""Layers on NCL and NCHW tensors, as NHWC operators between transposes that later cancel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.common.transposed_conv import transposed_conv
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.ops.movement import Pad
from tilewright.compiler.ops.nn import AveragePool, Conv2D, LayerNorm, MaxPool
from tilewright.compiler.ops.shapes import Window


@dataclass(frozen=True)
class Sliding:
    """A window over one or two axes, with an entry for each."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]

    def __post_init__(self) -> None:
        if len(self.kernel) not in (1, 2):
            raise TilewrightError(f"windows over {len(self.kernel)} axes are not supported")
        if {len(self.stride), len(self.dilation), len(self.before), len(self.after)} != {
            len(self.kernel)
        }:
            raise TilewrightError(f"strides, dilations and pads must cover {len(self.kernel)} axes")
        if min(*self.kernel, *self.stride, *self.dilation) < 1:
            raise TilewrightError("strides, dilations and kernel sides must be at least 1")

    @property
    def reach(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]

    @property
    def window(self) -> Window:
        padding = (*_pair(self.before, 0), *_pair(self.after, 0))
        return Window(_pair(self.stride, 1), _pair(self.dilation, 1), padding)

    def rounded_up(self, sizes: Sequence[int]) -> "Sliding":
        """With the padding that lets a last, partial window in, if it starts within the input."""
        after = []
        for axis, size in enumerate(sizes):
            stride, reach, before = self.stride[axis], self.reach[axis], self.before[axis]
            last = -(-(size + before + self.after[axis] - reach) // stride)
            last -= last * stride >= size + before
            after.append(max(last * stride + reach - size - before, 0))
        return replace(self, after=after)


def _pair(entries: Sequence[int], first: int) -> tuple[int, int]:
    return entries[0] if len(entries) == 2 else first, entries[-1]


def _channels_last(emit: Emitter, value: Value) -> Value:
    if len(value.shape) not in (3, 4):
        raise TilewrightError(f"{list(value.shape)} is neither NCL nor NCHW")
    image = emit.unsqueeze(value, [2]) if len(value.shape) == 3 else value
    return emit.transpose(image, (0, 2, 3, 1))


def _in_channels_last(emit: Emitter, image: Value, layer: Callable[[Value], Value]) -> Value:
    result = emit.transpose(layer(_channels_last(emit, image)), (0, 3, 1, 2))
    return emit.squeeze(result, [2]) if len(image.shape) == 3 else result


def convolve(
    emit: Emitter, op: Operator, image: Value, weights: Value, bias: Value | None
) -> Value:
    """With weights [out, in / groups, *kernel]."""
    biases = [bias] if bias else []
    return convolve_with(emit, lambda *both: emit.apply(op, *both, *biases), image, weights)


def convolve_with(
    emit: Emitter, layer: Callable[[Value, Value], Value], image: Value, weights: Value
) -> Value:
    """The same for a `layer` that is a function of the image and the weights, channels last."""
    if len(weights.shape) != len(image.shape):
        raise TilewrightError(f"weights {list(weights.shape)} do not fit {list(image.shape)}")
    kernel = _channels_last(emit, weights)
    return _in_channels_last(emit, image, lambda nhwc: layer(nhwc, kernel))


def convolve_transposed(
    emit: Emitter, sliding: Sliding, groups: int, image: Value, weights: Value, bias: Value | None
) -> Value:
    """With weights [in, out / groups, *kernel]. `before` and `after` are cut from the full result;
    a negative `after` extends it."""
    window, kernel = sliding.window, _channels_last(emit, weights)
    inputs, rows, columns, outputs = kernel.shape
    factored, shape = (groups, -1, rows, columns, outputs), (-1, rows, columns, inputs // groups)
    kernel = rearrange.regroup(emit, kernel, factored, (0, 4, 2, 3, 1), shape)
    for axis, dilation in enumerate(window.dilation, 1):
        kernel = _spread(emit, kernel, axis, dilation) if dilation > 1 else kernel

    def phase(seen: Value, taps: Value, padded: Window) -> Value:
        return emit.apply(Conv2D(padded, groups), seen, taps, *([bias] if bias else []))

    def layer(nhwc: Value) -> Value:
        cut = window.padding[0] + window.padding[2], window.padding[1] + window.padding[3]
        height, width = (
            (nhwc.shape[axis + 1] - 1) * window.stride[axis] + kernel.shape[axis + 1] - cut[axis]
            for axis in (0, 1)
        )
        dense = replace(window, dilation=(1, 1))
        return transposed_conv(emit, nhwc, kernel, dense, (height, width), phase, emit.scope)

    return _in_channels_last(emit, image, layer)


def _spread(emit: Emitter, kernel: Value, axis: int, dilation: int) -> Value:
    """A kernel with zeros between its taps along an axis."""
    padding = tuple((0, dilation - 1 if each == axis + 1 else 0) for each in range(5))
    spaced = emit.apply(Pad(padding), emit.unsqueeze(kernel, [axis + 1]))
    merged = emit.reshape(spaced, (*kernel.shape[:axis], -1, *kernel.shape[axis + 1 :]))
    return emit.slice(merged, {axis: slice(1 - dilation)})


def max_pool(emit: Emitter, sliding: Sliding, image: Value, round_up: bool) -> Value:
    used = sliding.rounded_up(image.shape[2:]) if round_up else sliding
    op = MaxPool(_pair(sliding.kernel, 1), used.window)
    return _in_channels_last(emit, image, lambda nhwc: emit.apply(op, nhwc))


def average_pool(
    emit: Emitter, sliding: Sliding, image: Value, round_up: bool, count_padding: bool
) -> Value:
    used = sliding.rounded_up(image.shape[2:]) if round_up else sliding
    counted = sliding.window.padding if count_padding else (0, 0, 0, 0)
    op = AveragePool(_pair(sliding.kernel, 1), used.window, counted)
    return _in_channels_last(emit, image, lambda nhwc: emit.apply(op, nhwc))


def per_channel(emit: Emitter, vector: Value, image: Value) -> Value:
    """A vector of channels, shaped to broadcast against the image."""
    return emit.reshape(vector, vector.shape + (1,) * (len(image.shape) - 1 - len(vector.shape)))


def _affine(emit: Emitter, image: Value, gain: Value | None, bias: Value | None) -> Value:
    for function, operand in ("multiply", gain), ("add", bias):
        if operand:
            image = emit.binary(function, image, per_channel(emit, operand, image))
    return image


def batch_norm(
    emit: Emitter,
    image: Value,
    gain: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    epsilon: float,
) -> Value:
    deviation = emit.unary("sqrt", emit.binary("add", variance, epsilon))
    factor = emit.binary("divide", gain or 1, deviation)
    offset = emit.binary("subtract", bias or 0, emit.binary("multiply", mean, factor))
    return _affine(emit, image, factor, offset)


def group_norm(
    emit: Emitter, image: Value, groups: int, gain: Value | None, bias: Value | None, epsilon: float
) -> Value:
    grouped = emit.reshape(image, (image.shape[0], groups, -1, math.prod(image.shape[2:])))
    normal = emit.apply(LayerNorm((2, 3), epsilon), grouped)
    return _affine(emit, emit.reshape(normal, image.shape), gain, bias)
