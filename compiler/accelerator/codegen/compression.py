"""Loading a layer's constants in fewer bytes, where the bus is what it would wait for, or where
its weights have few bits.

The shorter form of a load's bytes takes their place in DRAM, so no address changes.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel import packed_weights
from tilewright.accel.config import Config
from tilewright.accel.dram_timing import peak_bytes_per_cycle
from tilewright.accel.isa import (
    Instruction,
    LoadBiases,
    LoadPacked,
    LoadParameters,
    LoadWeights,
    Weighted,
)
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import row_bytes
from tilewright.accel.units.base import BusUnit
from tilewright.accel.units.unpacker import biases_offset

Maker = Callable[[], NDArray[Any]]
_Load = LoadWeights | LoadParameters

_LEAST_BUS_SHARE = 0.7
"""Of a layer's arithmetic. Weights that take less of the bus's time are hidden behind it, and are
not worth the compiler's time to look at."""

_LOW_BIT_REACH = 32
"""Weights this near their zero point have six bits or fewer. Packing them saves DRAM's energy even
where it saves no cycles."""

_LEAST_SAVING = 0.02
"""Of a load's bytes."""


class _Shorter(NamedTuple):
    op: Instruction
    stream: Callable[[NDArray[np.uint8]], NDArray[np.uint8]]
    """From the bytes that the longer load would read."""


def compressed(
    layer: Sequence[Instruction],
    constants: Mapping[int, Maker],
    config: Config,
    sources: Sequence[NDArray[Any]] = (),
) -> tuple[list[Instruction], dict[int, Maker]]:
    """`constants` are those that only this layer reads, by address, and `sources` the arrays that
    they will be made from. Gives its instructions, and what the constants that change become."""
    loads = dict.fromkeys(op for op in layer if isinstance(op, _Load))
    if not (config.units.unpacker and loads):
        return list(layer), {}
    zero = next((op.weight_zero for op in layer if isinstance(op, Weighted)), 0)
    if not (_has_low_bit_weights(sources, zero) or _waits_for_weights(layer, config)):
        return list(layer), {}
    replaced: dict[Instruction, Instruction] = {}
    changed: dict[int, Maker] = {}
    for start, make in constants.items():
        data = make().reshape(-1).view(np.uint8)
        own = [op for op in loads if start <= op.dram < start + data.size]
        if not own or _overlap(own, config):
            continue
        found = dict(_shorter_loads(own, data, start, zero, config))
        replaced |= {op: shorter.op for op, shorter in found.items()}
        changed[start] = partial(_with_streams, make, start, found, config)
    return [replaced.get(op, op) if isinstance(op, _Load) else op for op in layer], changed


def _size(op: _Load, config: Config) -> int:
    return op.rows * row_bytes(op.memory, config)


def _has_low_bit_weights(sources: Sequence[NDArray[Any]], zero: int) -> bool:
    weights = max((each for each in sources if each.dtype == np.int8), key=np.size, default=None)
    if weights is None:
        return False
    return (
        zero - _LOW_BIT_REACH <= int(weights.min()) and int(weights.max()) <= zero + _LOW_BIT_REACH
    )


def _waits_for_weights(layer: Sequence[Instruction], config: Config) -> bool:
    unit_of = machine_of(config).unit_of
    bus_cycles = sum(
        _size(op, config) for op in layer if isinstance(op, _Load)
    ) / peak_bytes_per_cycle(config)
    on_chip = (op for op in layer if not isinstance(unit_of[type(op)], BusUnit))
    cycles = sum(unit_of[type(op)].checked_cycles(op, config) for op in on_chip)
    return bus_cycles >= _LEAST_BUS_SHARE * cycles


def _overlap(loads: Sequence[_Load], config: Config) -> bool:
    """Whether some read only a part of what others do, as a user's own schedule may."""
    spans = sorted({(op.dram, op.dram + _size(op, config)) for op in loads})
    return any(earlier[1] > later[0] for earlier, later in itertools.pairwise(spans))


def _shorter_loads(
    loads: Sequence[_Load], data: NDArray[np.uint8], start: int, zero: int, config: Config
) -> Iterator[tuple[_Load, _Shorter]]:
    for op in loads:
        own = data[op.dram - start :][: _size(op, config)]
        if isinstance(op, LoadParameters):
            shorter = _biases_alone(op, own.view("<i4").reshape(-1, 3), config)
        else:
            shorter = _packed(op, own.view(np.int8), zero, config)
        if shorter:
            yield op, shorter


def _packed(
    op: LoadWeights, weights: NDArray[np.int8], zero: int, config: Config
) -> _Shorter | None:
    if not packed_weights.can_pack(config):
        return None
    # A signed range has its middle half a step below zero.
    offsets = dict.fromkeys([zero, min(round(weights.mean() + 0.5), np.iinfo(np.int8).max)])
    length, offset = min((packed_weights.packed_bytes(weights, n, config), n) for n in offsets)
    if length > (1 - _LEAST_SAVING) * weights.size:
        return None
    shorter = LoadPacked(dram=op.dram, rows=op.rows, row=op.row, length=length)
    return _Shorter(shorter, lambda own: packed_weights.pack(own.view(np.int8), offset, config))


def _biases_alone(
    op: LoadParameters, records: NDArray[np.int32], config: Config
) -> _Shorter | None:
    """Records that only fill a row up are all zeros, and no result depends on them."""
    used = records[: np.flatnonzero(records.any(axis=1)).max(initial=0) + 1]
    opening = np.zeros(biases_offset(config) // records.itemsize, records.dtype)
    opening[:2] = records[0, 1:]
    stream = np.concatenate([opening, records[:, 0]]).view(np.uint8)
    if (used[:, 1:] != opening[:2]).any() or stream.size >= records.nbytes:
        return None
    return _Shorter(LoadBiases(dram=op.dram, rows=op.rows, row=op.row), lambda _: stream)


def _with_streams(
    make: Maker, start: int, loads: Mapping[_Load, _Shorter], config: Config
) -> NDArray[np.uint8]:
    data = make().reshape(-1).view(np.uint8)
    # Weights that are loaded again, into other rows, share one stream.
    for op, shorter in {op.dram: (op, shorter) for op, shorter in loads.items()}.values():
        own = data[op.dram - start :][: _size(op, config)]
        stream = shorter.stream(own)
        own[: stream.size] = stream
    return data
