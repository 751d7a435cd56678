"""ONNX's resizing, as one node for each axis that changes."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx.handlers import (
    OnnxEmitter,
    check_choice,
    handles,
    integers,
    known,
)
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Dequantize, Quantize
from tilewright.compiler.ops.resize import Resize

_LARGEST_DENOMINATOR = 1000
_ASPECT_POLICIES = ("stretch", "not_larger", "not_smaller")


def _resampled(emit: Emitter, x: Value, steps: Sequence[Resize]) -> Value:
    """QOperator models blend 8-bit values as they are stored."""
    keeps_shape = all(step.size == x.shape[step.axis] for step in steps)

    def is_skipped(step: Resize) -> bool:
        """A scale such as 1.1 may keep a size and yet shift the elements. onnxruntime does not
        shift them if the whole shape is kept, or if it antialiases."""
        extent = x.shape[step.axis]
        return step.size == extent and (keeps_shape or step.antialias) and not step.is_copy(extent)

    steps, dtype = [step for step in steps if step.scale != 1 and not is_skipped(step)], x.dtype
    blends = dtype in ("int8", "uint8") and any(step.method != "nearest" for step in steps)
    x = emit.apply(Dequantize(1.0), x) if blends else x
    for step in steps:
        x = emit.apply(step, x)
    return emit.apply(Quantize(1.0, 0, dtype), x) if blends else x


def _sizes_and_scales(extents: Sequence[int], stored: ArrayLike) -> list[tuple[int, float]]:
    """A float32 scale stands for the simple fraction that rounds to it. Taken at its word, 1/3
    would put every third position just short of the element that it means."""
    pairs = []
    for extent, scale in zip(extents, np.asarray(stored, np.float32), strict=True):
        simple = float(Fraction(float(scale)).limit_denominator(_LARGEST_DENOMINATOR))
        pairs.append((int(scale * extent), simple if np.float32(simple) == scale else float(scale)))
    return pairs


@handles("Upsample")
def _upsample(
    emit: Emitter,
    x: Value,
    given: Value | None = None,
    *,
    mode: str = "nearest",
    scales: Sequence[float] = (),
) -> Value:
    wanted = enumerate(_sizes_and_scales(x.shape, known(given) if given else scales))
    method = mode.removeprefix("bi")
    steps = [Resize(axis, size, method, scale=scale) for axis, (size, scale) in wanted]
    return _resampled(emit, x, [_rounded_as_before_opset_11(step, x) for step in steps])


def _rounded_as_before_opset_11(step: Resize, x: Value) -> Resize:
    """Along an axis that shrinks, the nearest position is the next one up."""
    extent, upwards = x.shape[step.axis], replace(step, nearest="ceil")
    shrinks = step.method == "nearest" and step.size < extent
    return upwards if shrinks and not step.picks_like(upwards, extent) else step


def _check_whole_region(roi: Value | None) -> None:
    """`tf_crop_and_resize` crops even where it keeps the size."""
    if roi is None or 0 in roi.shape:
        return
    starts, ends = known(roi).reshape(2, -1)
    if (starts != 0).any() or (ends != 1).any():
        raise TilewrightError(
            "cropping by tf_crop_and_resize is not supported; export a Slice and then a Resize"
        )


@handles("Resize")
def _resize(
    emit: OnnxEmitter,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if emit.opset < 11:
        return _upsample(emit, x, roi, mode=mode)
    check_choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, _ASPECT_POLICIES)
    along = axes or range(len(x.shape))
    extents = [x.shape[axis] for axis in along]
    if lengths := integers(sizes):
        factors = np.divide(lengths, extents)
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = (
                factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
            )
            lengths = np.floor(factors * extents + 0.5).astype(int).tolist()
        wanted = list(zip(lengths, factors.tolist(), strict=True))
    elif scales:
        wanted = _sizes_and_scales(extents, known(scales))
    else:
        raise TilewrightError("it has neither scales nor sizes")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        _check_whole_region(roi)
    steps = [
        Resize(
            axis, size, mode, coordinate_transformation_mode, nearest_mode, scale,
            cubic_coeff_a, bool(exclude_outside), bool(antialias),
        )
        for axis, (size, scale) in zip(along, wanted, strict=True)
    ]  # fmt: skip
    return _resampled(emit, x, steps)
