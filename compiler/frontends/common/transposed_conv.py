"""A transposed convolution as ordinary ones, so that no multiplier is spent on inserted zeros.

Outputs that lie a stride apart meet the same taps of the kernel. Each such phase is a convolution
with those taps reversed, and the phases are then interleaved.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import Concatenate, Pad
from tilewright.compiler.ops.shapes import Window

_MAX_PHASES = 1024


class _Phase(NamedTuple):
    """One phase along one axis."""

    taps: slice
    inputs: slice
    before: int
    after: int


def transposed_conv(
    builder: GraphBuilder,
    image: Value,
    weights: Value,
    window: Window,
    size: tuple[int, int],
    convolve: Callable[[Value, Value, Window], Value],
    name: str,
    weight_zero: int = 0,
) -> Value:
    """The transpose of a convolution whose input had `size` and which moved by `window`.

    The image is NHWC and the weights [out, kh, kw, in]. `convolve(image, weights, window)` adds one
    ordinary convolution, with its bias and activation.
    """
    if window.dilation != (1, 1) or window.stride[0] * window.stride[1] > _MAX_PHASES:
        raise TilewrightError(
            f"it must have no dilation, and strides whose product is at most {_MAX_PHASES}"
        )
    # A kernel shorter than its stride leaves phases with no tap; they get a zero one.
    missing = [max(s - k, 0) for s, k in zip(window.stride, weights.shape[1:3], strict=True)]
    if any(missing):
        padding = ((0, 0), (0, missing[0]), (0, missing[1]), (0, 0))
        weights = builder.apply(Pad(padding, weight_zero), weights, name=f"{name}/weights")
    along = [
        _phases(image.shape[i + 1], weights.shape[i + 1], window.stride[i], window.padding[i], n)
        for i, n in enumerate(size)
    ]
    parts = []
    for row, column in itertools.product(*along):
        taps = rearrange.take_slices(
            builder, weights, {1: row.taps, 2: column.taps}, f"{name}/taps"
        )
        seen = rearrange.take_slices(builder, image, {1: row.inputs, 2: column.inputs}, name)
        sides = row.before, column.before, row.after, column.after
        parts.append(convolve(seen, taps, Window(padding=sides)))
    whole = parts[0]
    if len(parts) > 1:
        stacked = builder.apply(Concatenate(3), *parts, name=f"{name}/phases")
        whole = rearrange.depth_to_space(builder, stacked, window.stride, f"{name}/interleave")
    return rearrange.take_slices(builder, whole, {1: slice(size[0]), 2: slice(size[1])}, name)


def _phases(extent: int, kernel: int, stride: int, padding: int, size: int) -> list[_Phase]:
    phases = []
    for phase in range(stride):
        last_input, first_tap = divmod(phase + padding, stride)
        taps = range(first_tap, kernel, stride)
        start, stop = last_input + 1 - len(taps), last_input + -(-size // stride)
        first = min(max(start, 0), extent - 1)
        inputs = slice(first, stop)
        before, after = first - start, max(stop - extent, 0)
        phases.append(_Phase(slice(taps[-1], None, -stride), inputs, before, after))
    return phases
