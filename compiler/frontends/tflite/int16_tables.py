"""Functions of one int16 value as segments, with the corners that TFLite's reference kernels give
them. `ops/tflite_int16.py` says how a segment is stored."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.frontends.tflite.tables import Quantization
from tilewright.compiler.loops.functions import FUNCTIONS
from tilewright.compiler.ops.tflite_int16 import HIGHEST, LOWEST, SEGMENTS

_SPAN = HIGHEST - LOWEST
_round_away = FUNCTIONS["round_away"].evaluate


def _packed(starts: NDArray[Any], rises: NDArray[Any]) -> NDArray[np.int32]:
    return np.asarray(starts.astype(np.int32) << 16 | rises.astype(np.int32) & 0xFFFF)


def of_real(
    source: Quantization,
    output_scale: float,
    function: Callable[[Any], Any],
    real: Any = np.float32,
) -> NDArray[np.int32]:
    """Each corner is moved by half the error at the middle of its segment. `real` is the type that
    all of it is computed in."""
    least, most = (real(source.scale) * real(end - source.zero) for end in (LOWEST, HIGHEST))
    step = (most - least) / SEGMENTS
    gain = real(_SPAN + 1) / (real(output_scale) * HIGHEST - real(output_scale) * LOWEST)
    places = least + np.arange(SEGMENTS + 1, dtype=real) * step
    heights = function(places) * gain
    starts, middles = (
        _round_away(heights[:-1]),
        _round_away(function(places[:-1] + step / 2) * gain),
    )
    errors = _round_away((heights[1:] + starts) / 2) - middles
    end = _round_away(function(np.array([most])) * gain)
    # Where a function overflows, TFLite's comparisons with what is not a number leave a 0.
    corners = np.nan_to_num(np.concatenate([starts - _round_away(errors / 2), end]))
    corners = np.clip(corners, LOWEST, HIGHEST)
    return _packed(corners[:-1], np.diff(corners))


def softmax_exponential() -> NDArray[np.int32]:
    return of_real(Quantization(10 / _SPAN, HIGHEST), 2 / _SPAN, np.exp, np.float64)


def softmax_reciprocal() -> NDArray[np.int32]:
    return of_real(Quantization(1 / _SPAN, LOWEST), 2 / _SPAN, lambda x: 1 / (1 + x), np.float64)


def sigmoid(is_tanh: bool) -> NDArray[np.int32]:
    """The logistic function less a half, in steps of 1/24. The last segment is level."""

    def curve(steps: Any) -> Any:
        return 65536 / (1 + np.exp(-steps / 24)) + LOWEST

    steps = np.arange(256)
    errors = (curve(steps) + curve(steps + 1)) / 2 - curve(steps + 0.5)
    starts = _round_away(curve(steps) - errors / 2)
    starts[-1] = HIGHEST
    rises = np.diff(starts, append=HIGHEST)
    starts[-1] -= not is_tanh  # The logistic function would round up past the largest result.
    return _packed(starts, rises)


def exponent_of(scale: float) -> int | None:
    """If the scale is a power of two, or as near to one as TFLite asks."""
    exponent = round(math.log2(scale))
    return exponent if abs(math.log2(scale) - exponent) < 1e-3 else None
