"""Storing what a dense layer adds to an int16 stream as int8, with a scale for each channel.

The array rescales each channel to int8 at no cost, where int16 takes 32-bit sums through memory and
a pass of the ALU. The sum that reads the result multiplies each channel's scale back in.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.ops.elementwise import Binary
from tilewright.compiler.quantize.calibration import Spread, is_dense
from tilewright.compiler.quantize.grids import NEGLIGIBLE_SCALE

_HEADROOM = 1.25
"""One channel shows the calibration fewer of its extremes than a whole tensor does."""
_LEAST_SHARE = 0.5
"""No channel's range is less than this, beside the median. One that was quiet may not stay so."""
_COARSE_STEP = 1 / 16
"""The median step, over the mean magnitude of the sum. Rounding to it adds under 2% of noise."""
_COARSE_RMS_STEP = 1 / 4
"""The same for the RMS of the steps. A few huge channels decide it, and those matter less."""


def channel_steps(
    layer: Node, readers: Sequence[Node], spreads: Mapping[Value, Spread]
) -> NDArray[Any] | None:
    """An int8 step for each channel, if only a sum reads the result and those are fine enough."""
    if not is_dense(layer) or [reader.op for reader in readers] != [Binary("add")]:
        return None
    bounds = spreads[layer.output].channels
    if bounds is None:
        return None
    sizes = np.abs(bounds).max(axis=0)
    sizes = np.maximum(sizes, max(_LEAST_SHARE * np.median(sizes), NEGLIGIBLE_SCALE))
    steps = np.asarray(sizes * _HEADROOM / np.iinfo(np.int8).max, np.float32)
    typical, rms = spreads[readers[0].output].typical, np.sqrt(np.square(steps, dtype=float).mean())
    is_fine = np.median(steps) <= _COARSE_STEP * typical and rms <= _COARSE_RMS_STEP * typical
    return steps if is_fine else None
