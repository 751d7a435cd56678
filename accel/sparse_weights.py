"""2:4 sparsity: the pattern, how to impose it, and the form in which `load_sparse` reads it.

Weights have the pattern along an axis if at most two of each four neighbours differ from their zero
point. A last group may be short.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.memories import Memory, row_beat_bytes

GROUP, KEPT = 4, 2
PATTERN = f"{KEPT}:{GROUP}"
WEIGHTS_PER_VALUE = GROUP // KEPT
"""A sparse tile stands for this many times as many weights as it holds."""

INDEX_BITS = 2
_INDICES_PER_BYTE = 8 // INDEX_BITS
_INDEX_SHIFTS = np.arange(0, 8, INDEX_BITS, dtype=np.uint8)

SPARSE_SCOPE = "sparse_weight"
"""To a schedule, the weight scratchpad when it holds sparse tiles. A buffer in this scope has an
element for every weight, zeros included, and takes half as many bytes."""

ZERO_SCALAR = "weight_zero"
"""The scalar of an intrinsic that is the zero point of its operand in that scope."""

PRUNED_NOTE = f"Pruned to {PATTERN}"
"""How a graph's note begins if its weights were given the pattern."""

_KEPT_PLACES = np.array(
    [sorted(range(GROUP), key=lambda n: not mask >> n & 1)[:KEPT] for mask in range(1 << GROUP)],
    np.uint8,
)
"""By a bit for each weight of a group that is not zero: the first two of those, or else zeros."""


def index_row_bytes(config: Config) -> int:
    """What a sparse design keeps beside each tile of the weight scratchpad, in whole beats."""
    if not config.gemm.is_sparse:
        return 0
    beat_bytes = row_beat_bytes(Memory.WEIGHT, config)
    return -(-config.multipliers // (_INDICES_PER_BYTE * beat_bytes)) * beat_bytes


def sparse_tile_bytes(config: Config) -> int:
    """In DRAM: its values, and then their indices."""
    return config.multipliers + index_row_bytes(config)


def bytes_in_dram(weights: Any, config: Config) -> Any:
    """Of so many weights, zeros included, in whole tiles."""
    return weights // (WEIGHTS_PER_VALUE * config.multipliers) * sparse_tile_bytes(config)


def has_pattern(weights: NDArray[Any], axis: int, zero: int) -> bool:
    marks = _in_groups(weights != zero, axis).view(np.uint8)
    return not np.any(sum(marks[..., place] for place in range(GROUP)) > KEPT)


def pruned(weights: NDArray[Any], axis: int, zero: int = 0) -> NDArray[Any]:
    """The two of each group that are furthest from zero stay; of equals, the earlier."""
    wide = weights.astype(np.result_type(weights, np.int16))
    sizes = np.moveaxis(_in_groups(np.abs(wide - zero), axis), -1, 0).copy()
    larger = np.zeros(sizes.shape, np.uint8)
    for first, second in zip(*np.triu_indices(GROUP, 1), strict=True):
        first_wins = sizes[first] >= sizes[second]
        larger[second] += first_wins
        larger[first] += ~first_wins
    stays = np.moveaxis(larger < KEPT, 0, -1)
    stays = stays.reshape(*stays.shape[:-2], -1)[..., : weights.shape[axis]]
    return np.where(np.moveaxis(stays, -1, axis), weights, weights.dtype.type(zero))


def encode(weights: NDArray[np.int8], zero: int, config: Config) -> NDArray[np.uint8]:
    """From tiles of int8[2 * block_in][block_out] to sparse tiles. The bytes of 0 that fill a tile
    up meet no input, so they may be dropped whatever the zero point is."""
    groups = weights.reshape(-1, GROUP, config.gemm.block_out)
    is_marked = (groups != zero).view(np.uint8)
    if (is_marked & (groups != 0)).sum(axis=1, dtype=np.uint8).max() > KEPT:
        raise TilewrightError(f"weights in the scope '{SPARSE_SCOPE}' lack the pattern {PATTERN}")
    masks = sum(is_marked[:, place] << place for place in range(GROUP))
    places = np.stack([_KEPT_PLACES[:, n].take(masks) for n in range(KEPT)], axis=1)
    values = np.take_along_axis(groups, places, axis=1).reshape(-1, config.multipliers)
    fours = places.reshape(len(values), -1, _INDICES_PER_BYTE)
    tiles = np.zeros((len(values), sparse_tile_bytes(config)), np.uint8)
    tiles[:, : config.multipliers] = values.view(np.uint8)
    for n, shift in enumerate(_INDEX_SHIFTS):
        tiles[:, config.multipliers :][:, : fours.shape[1]] |= fours[..., n] << shift
    return tiles.reshape(-1)


def expand(
    values: NDArray[np.int8], indices: NDArray[np.uint8], zero: int, config: Config
) -> NDArray[np.int16]:
    """From the rows of the scratchpad to tiles of [2 * block_in][block_out], less the zero point.
    Two values with one index add up."""
    shape = (-1, KEPT, config.gemm.block_out)
    used = indices[:, : config.multipliers // _INDICES_PER_BYTE, None]
    places = (used >> _INDEX_SHIFTS & GROUP - 1).reshape(shape)
    centred = values.reshape(shape).astype(np.int16) - zero
    parts = [(centred * (places == place)).sum(axis=1, dtype=np.int16) for place in range(GROUP)]
    return np.stack(parts, axis=1).reshape(len(values), -1)


def _in_groups(array: NDArray[Any], axis: int) -> NDArray[Any]:
    """With the axis last and cut into groups, filled up with zeros."""
    array = np.moveaxis(array, axis, -1)
    if missing := -array.shape[-1] % GROUP:
        array = np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, missing)])
    return array.reshape(*array.shape[:-1], -1, GROUP)
