"""Resizing images. Positions are worked out in TFLite's own precision, since they decide ties."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.movement import Gather
from tilewright.compiler.ops.resize import Resize
from tilewright.compiler.ops.tflite_kernels import QuantizedBilinear

_MAX_SIDE = 1 << 20


def _sizes(layer: Layer) -> dict[int, int]:
    """The new extent of the row axis and of the column axis."""
    image, (height, width) = layer.input(), layer.integers(1)
    if len(image.shape) != 4 or not all(1 <= side <= _MAX_SIDE for side in (height, width)):
        raise TilewrightError(f"cannot resize {list(image.shape)} to {height} by {width}")
    limits.check_tensor(layer.name, (image.shape[0], height, width, image.shape[3]), image.dtype)
    return {1: height, 2: width}


def _spans(layer: Layer, extent: int, size: int) -> tuple[int, int]:
    """Two lengths that match: one in the input, and one in the output."""
    return (extent - 1, size - 1) if layer.option("AlignCorners") and size > 1 else (extent, size)


def _float_positions(layer: Layer, extent: int, size: int) -> NDArray[np.float32]:
    source, target = _spans(layer, extent, size)
    centres = np.arange(size, dtype=np.float32) + (0.5 if layer.option("HalfPixelCenters") else 0)
    return centres * (np.float32(source) / np.float32(target))


@converts("RESIZE_NEAREST_NEIGHBOR")
def _nearest(layer: Layer) -> Value:
    image = layer.input()
    for axis, size in reversed(_sizes(layer).items()):
        extent = image.shape[axis]
        positions = _float_positions(layer, extent, size).astype(np.float64)
        nearest = np.floor(positions + (0.5 if layer.option("AlignCorners") else 0))
        sources = layer.constant(np.minimum(nearest, extent - 1).astype(np.int32), "sources")
        image = layer.apply(Gather(axis), image, sources)
    return image


@converts("RESIZE_BILINEAR")
def _bilinear(layer: Layer) -> Value:
    image, sizes = layer.input(), _sizes(layer)
    if layer.option("AlignCorners") and layer.option("HalfPixelCenters"):
        raise TilewrightError("align_corners and half_pixel_centers are both set; export with one")
    if image.dtype in ("int8", "int16"):
        taps = (_taps(layer, image.shape[axis], size) for axis, size in sizes.items())
        constants = [layer.constant(array, "taps") for pair in taps for array in pair]
        return layer.apply(QuantizedBilinear(), image, *constants)
    coordinates = "half_pixel" if layer.option("HalfPixelCenters") else "asymmetric"
    coordinates = "align_corners" if layer.option("AlignCorners") else coordinates
    for axis, size in sizes.items():
        image = layer.apply(Resize(axis, size, "linear", coordinates), image)
    return image


def _taps(layer: Layer, extent: int, size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each output, its two sources and their shares."""
    half_pixel = bool(layer.option("HalfPixelCenters"))
    positions: NDArray[Any]
    if layer.tensor(0).dtype == "uint8":
        one, positions = 1, _float_positions(layer, extent, size) - 0.5 * half_pixel
    else:
        one, (source, target) = 1 << QuantizedBilinear.SHARE_BITS, _spans(layer, extent, size)
        step = (one * source + target // 2) // target
        positions = np.arange(size, dtype=np.int32) * step + (step // 2 - one // 2) * half_pixel
    sources = np.clip([positions // one, -(-positions // one)], 0, extent - 1)
    share = positions - sources[0] * one
    return sources.T.astype(np.int32), np.stack([one - share, share], axis=1)
