"""Where the windows of ONNX's convolutions and pools lie.

Where the kernel is smaller than the stride, SAME padding comes out negative. The standard does not
say what that means, so onnxruntime is followed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.common.channels_first import Sliding
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx.handlers import check_choice
from tilewright.compiler.graph.ir import Value

_EXPLICIT = ("NOTSET", "")
_SAME = ("SAME_UPPER", "SAME_LOWER")


def stated_window(
    kernel: Sequence[int],
    auto_pad: str,
    *,
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Sliding:
    """From the attributes that every window operator has. `kernel` is the weights', if any."""
    check_choice("auto_pad", auto_pad, (*_EXPLICIT, "VALID", *_SAME))
    if kernel and kernel_shape and list(kernel) != list(kernel_shape):
        raise TilewrightError(f"kernel_shape={kernel_shape}, but the weights' is {list(kernel)}")
    if min(pads, default=0) < 0:
        raise TilewrightError(f"pads={pads} must not be negative")
    kernel = kernel or kernel_shape
    axes = len(kernel)
    if not pads or auto_pad not in _EXPLICIT:
        pads = [0] * 2 * axes
    return Sliding(kernel, strides or [1] * axes, dilations or [1] * axes, pads[:axes], pads[axes:])


def convolution_window(
    emit: Emitter, image: Value, weights: Value, *, auto_pad: str = "NOTSET", **attributes: Any
) -> tuple[Value, Sliding]:
    """The part of the image that a convolution reads, and its window over that."""
    sliding = stated_window(weights.shape[2:], auto_pad, **attributes)
    if auto_pad not in _SAME:
        return image, sliding
    totals = _same_padding(image, sliding)
    # onnxruntime's convolutions start as its pools would with one spare element fewer.
    totals = [total + 1 if total < 0 else total for total in totals]
    return _padded_or_cut(emit, image, sliding, totals, auto_pad)


def pool_window(
    emit: Emitter, image: Value, *, auto_pad: str = "NOTSET", **attributes: Any
) -> tuple[Value, Sliding]:
    """The part of the image that a pool reads, and its window over that."""
    sliding = stated_window((), auto_pad, **attributes)
    if auto_pad not in _SAME:
        return image, sliding
    return _padded_or_cut(emit, image, sliding, _same_padding(image, sliding), auto_pad)


def transposed_window(
    image: Value,
    weights: Value,
    *,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **attributes: Any,
) -> Sliding:
    """The window of a transposed convolution, whose padding is cut from the full result."""
    sliding, sizes = stated_window(weights.shape[2:], auto_pad, **attributes), image.shape[2:]
    before, after = list(sliding.before), list(sliding.after)
    for axis, (size, stride) in enumerate(zip(sizes, sliding.stride, strict=True)):
        extra = output_padding[axis] if output_padding else 0
        full = (size - 1) * stride + sliding.reach[axis] + extra
        if output_shape or auto_pad in _SAME:
            # Only `output_shape` can ask for more than the full result.
            wanted = output_shape[axis - len(sizes)] if output_shape else min(size * stride, full)
            before[axis] = _share_before(max(full - wanted, 0), auto_pad)
            after[axis] = full - wanted - before[axis]
        after[axis] -= extra
    return replace(sliding, before=before, after=after)


def _same_padding(image: Value, sliding: Sliding) -> list[int]:
    """The padding of each axis that gives ceil(size / stride) windows. It is negative where the
    windows leave elements spare: two of 1 element, 5 apart, leave 3 of 9."""
    sides = zip(image.shape[2:], sliding.stride, sliding.reach, strict=True)
    totals = [(size - 1) // stride * stride + reach - size for size, stride, reach in sides]
    # onnxruntime is no guide to dilated windows: it refuses them, or fails the standard's tests.
    is_dilated = sliding.reach != list(sliding.kernel)
    return [max(total, 0) for total in totals] if is_dilated else totals


def _share_before(total: int, auto_pad: str) -> int:
    """Halves round towards zero, as in C, which matters for a negative total."""
    return int((total if auto_pad == "SAME_UPPER" else total + 1) / 2)


def _padded_or_cut(
    emit: Emitter, image: Value, sliding: Sliding, totals: Sequence[int], auto_pad: str
) -> tuple[Value, Sliding]:
    """Negative padding moves the first window into the image, so the image's start is cut off."""
    shares = [_share_before(total, auto_pad) for total in totals]
    cuts = {axis: slice(-share, None) for axis, share in enumerate(shares, 2) if share < 0}
    before = [max(share, 0) for share in shares]
    after = [max(total - share, 0) for total, share in zip(totals, shares, strict=True)]
    cut = rearrange.take_slices(emit, image, cuts, f"{emit.scope}/cut")
    return cut, replace(sliding, before=before, after=after)
