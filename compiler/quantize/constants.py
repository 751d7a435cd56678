"""The grids of constants."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.quantize.grids import NEGLIGIBLE_SCALE


def int8_scales(data: NDArray[Any], axis: int | None) -> NDArray[Any]:
    """A symmetric step for each index of `axis`, in a shape that broadcasts against the data."""
    others = tuple(each for each in range(data.ndim) if each != axis)
    return np.asarray(np.maximum(np.abs(data).max(others, keepdims=True) / 127, NEGLIGIBLE_SCALE))
