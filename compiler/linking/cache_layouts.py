"""Where the elements of a cache lie, when each run replaces one slot of it in place.

The array takes a cache as weight tiles. If that is its only use, it is kept as those tiles, and a
run writes its new rows straight into them. Nothing is then packed again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.partition.boxes import Box

_Run = tuple[tuple[int, ...], int, tuple[int, ...], int | None, tuple[int, ...]]
"""A copy without its values: its shape, and the offset and strides of its target and its source.
A source that is a constant has no offset."""


@dataclass(frozen=True, eq=False)
class Layout:
    places: NDArray[Any]
    """In the cache's shape, the byte at which each element lies."""
    first_slot: NDArray[Any]
    """The same, of the first slot alone."""
    offsets: NDArray[Any]
    """For each position along the slots' axis, how far its slot lies from the first."""


def plain_layout(shape: tuple[int, ...], axis: int, rows: int) -> Layout:
    layout = _in_slots(np.arange(np.prod(shape)).reshape(shape), axis, rows)
    assert layout is not None
    return layout


def tiled_layout(
    packing: Sequence[Box], shape: tuple[int, ...], axis: int, rows: int
) -> Layout | None:
    """That which the copies give. There is none unless they take each element once, fill the rest
    with zeros, and lay every slot out alike."""
    if any(np.any(box.sources[0].value.data) for box in packing):
        return None
    runs = (
        (
            box.shape,
            *box.target[1:],
            source.offset if source.value.data is None else None,
            source.strides,
        )
        for box in packing
        for source in box.sources
    )
    return _tiled_layout(tuple(runs), shape, axis, rows)


@lru_cache(maxsize=8)
def _tiled_layout(
    runs: tuple[_Run, ...], shape: tuple[int, ...], axis: int, rows: int
) -> Layout | None:
    """Every layer of a model has the same."""
    places, count = np.full(np.prod(shape), -1, np.int32), 0
    for extents, target, target_strides, source, source_strides in runs:
        if source is not None:
            indices = np.indices(extents).reshape(len(extents), -1)
            places[source + np.dot(source_strides, indices)] = target + np.dot(
                target_strides, indices
            )
            count += indices.shape[1]
    is_whole = count == places.size and places.min() >= 0
    return _in_slots(places.reshape(shape), axis, rows) if is_whole else None


def _in_slots(places: NDArray[Any], axis: int, rows: int) -> Layout | None:
    slots = np.stack(np.split(places, places.shape[axis] // rows, axis))
    moves = (slots - slots[0]).reshape(len(slots), -1)
    is_even = (moves == moves[:, :1]).all()
    return Layout(places, slots[0].copy(), np.repeat(moves[:, 0], rows)) if is_even else None
