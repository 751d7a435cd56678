"""Inputs that the user makes constants, so that what depends on them is settled at compile time."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.errors import TilewrightError, did_you_mean

Fixed: TypeAlias = Mapping[str, ArrayLike]
"""By the input's name: a number for all its elements, or the elements in row-major order."""


def as_plain_data(fixed: Fixed) -> dict[str, list[float]]:
    """As a graph records them."""
    return {name: np.ravel(values).tolist() for name, values in fixed.items()}


def check_fixed_names(fixed: Fixed, inputs: Collection[str]) -> None:
    for name in fixed:
        if name not in inputs:
            listed = ", ".join(f"'{known}'" for known in inputs)
            raise TilewrightError(
                f"--fix: there is no input '{name}'; the inputs are {listed}."
                + did_you_mean(name, inputs)
            )


def fixed_array(name: str, given: ArrayLike, shape: Sequence[int], dtype: str) -> NDArray[Any]:
    """The stored values of a fixed input. With a batch, each sample gets the same ones."""
    array, count = np.asarray(given), math.prod(shape)
    if array.dtype.kind not in "biuf":
        raise TilewrightError(f"--fix: '{name}' must be given numbers")
    is_one_sample = array.size > 0 and not count % array.size and len(shape) > 0
    if array.size != 1 and not (is_one_sample and not array.size % math.prod(shape[1:])):
        raise TilewrightError(
            f"--fix: '{name}' has shape {list(shape)}, so it takes one number or {count}, "
            f"not {array.size}"
        )
    with np.errstate(all="ignore"):
        stored = array.astype(dtype)
    is_held = np.isfinite(stored) == np.isfinite(array) if "float" in dtype else stored == array
    if not is_held.all():
        raise TilewrightError(f"--fix: '{name}' is {dtype}, which cannot hold {array[~is_held][0]}")
    return np.resize(stored, shape)
