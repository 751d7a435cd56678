"""ONNX's resizing, as one node for each axis that changes."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.onnx.handlers import (
    OnnxEmitter,
    handles,
    integers,
    known,
)
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.elementwise import Dequantize, Quantize
from tilewright.compiler.ops.resize import Resize

_LARGEST_DENOMINATOR = 1000


def _resampled(emit: Emitter, x: Value, steps: Sequence[Resize]) -> Value:
    """QOperator models blend 8-bit values as they are stored."""
    steps, dtype = [step for step in steps if step.scale != 1], x.dtype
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
    return _resampled(emit, x, [Resize(axis, n, method, scale=s) for axis, (n, s) in wanted])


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
    steps = [
        Resize(
            axis, size, mode, coordinate_transformation_mode, nearest_mode, scale,
            cubic_coeff_a, bool(exclude_outside), bool(antialias),
        )
        for axis, (size, scale) in zip(along, wanted, strict=True)
    ]  # fmt: skip
    return _resampled(emit, x, steps)
