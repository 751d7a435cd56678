"""The lossless format that `load_packed` reads. `docs/isa.md` describes it."""

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.isa import IllegalInstruction
from tilewright.accel.memories import Memory, row_beat_bytes
from tilewright.accel.timing import ceil_div

PLANES_PER_BEAT = 4
"""Also the least width of a group, so that a beat never completes two groups."""

CODE_BITS = 3
"""A group's code is how many of a byte's 8 bits it does without."""

_BYTE_BITS = 8


def beat_bytes(config: Config) -> int:
    return row_beat_bytes(Memory.WEIGHT, config)


def group_size(config: Config) -> int:
    """The weights that share a width. A plane has one bit of each."""
    return _BYTE_BITS * beat_bytes(config) // PLANES_PER_BEAT


def can_pack(config: Config) -> bool:
    return config.multipliers % group_size(config) == 0


def codes_per_beat(config: Config) -> int:
    return _BYTE_BITS * beat_bytes(config) // CODE_BITS


def packed_bytes(weights: NDArray[np.int8], offset: int, config: Config) -> int:
    """The length of what `pack` gives, which is far quicker to tell."""
    widths = _widths(_groups(weights, offset, config))
    headers = ceil_div(len(widths), codes_per_beat(config))
    return int(1 + headers + ceil_div(widths.sum(), PLANES_PER_BEAT)) * beat_bytes(config)


def pack(weights: NDArray[np.int8], offset: int, config: Config) -> NDArray[np.uint8]:
    """The stream is short if the weights are near `offset`."""
    groups, beat_bits = _groups(weights, offset, config), _BYTE_BITS * beat_bytes(config)
    widths, per_beat = _widths(groups), codes_per_beat(config)
    planes = np.unpackbits(groups.view(np.uint8)[:, None], axis=1, bitorder="little")
    data = _in_rows(planes[np.arange(_BYTE_BITS) < widths[:, None]], beat_bits)

    codes = (_BYTE_BITS - widths).astype(np.uint8)[:, None]
    code_bits = np.unpackbits(codes, axis=1, count=CODE_BITS, bitorder="little")
    headers = _in_rows(code_bits, per_beat * CODE_BITS)
    headers = np.pad(headers, ((0, 0), (0, beat_bits - headers.shape[1])))
    planes_before = (widths.cumsum() - widths)[::per_beat]
    beats = np.insert(data, ceil_div(planes_before, PLANES_PER_BEAT), headers, axis=0)

    opening = np.zeros(beat_bytes(config), np.uint8)
    opening[0] = offset % 256
    return np.concatenate([opening, np.packbits(beats, bitorder="little")])


def unpack(stream: NDArray[np.uint8], count: int, config: Config) -> NDArray[np.int8]:
    """Raises `IllegalInstruction` unless the stream ends with the last of `count` weights."""
    size, per_beat = group_size(config), codes_per_beat(config)
    beats = np.unpackbits(stream.reshape(-1, beat_bytes(config)), axis=1, bitorder="little")[1:]
    as_codes = beats[:, : per_beat * CODE_BITS].reshape(len(beats), per_beat, CODE_BITS)
    as_widths = _BYTE_BITS - np.packbits(as_codes, axis=2, bitorder="little")[..., 0].astype(int)

    headers: list[int] = []
    place = planes = 0
    for left in range(count // size, 0, -per_beat):
        if place >= len(beats) or as_widths[place, :left].min() < PLANES_PER_BEAT:
            raise IllegalInstruction("its stream is too short, or has a group of under 4 bits")
        headers.append(place)
        planes += as_widths[place, :left].sum()
        place = len(headers) + ceil_div(planes, PLANES_PER_BEAT)
    if place != len(beats):
        raise IllegalInstruction(f"its stream has {len(beats) + 1} beats and needs {place + 1}")

    widths = as_widths[headers].ravel()[: count // size, None]
    starts = widths.cumsum(axis=0) - widths
    # A group's last plane holds its signs, and stands for every higher bit.
    sources = starts + np.minimum(np.arange(_BYTE_BITS), widths - 1)
    bits = np.delete(beats, headers, axis=0).reshape(-1, size)[sources]
    weights: NDArray[np.uint8] = np.packbits(bits, axis=1, bitorder="little").ravel() + stream[0]
    return weights.view(np.int8)


def _groups(weights: NDArray[np.int8], offset: int, config: Config) -> NDArray[np.int8]:
    return (weights - np.int8(offset)).reshape(-1, group_size(config))


def _widths(groups: NDArray[np.int8]) -> NDArray[np.int64]:
    magnitudes = np.bitwise_or.reduce(groups ^ groups >> _BYTE_BITS - 1, axis=1)
    limits = 1 << np.arange(PLANES_PER_BEAT - 1, _BYTE_BITS - 1)
    return PLANES_PER_BEAT + np.digitize(magnitudes, limits)


def _in_rows(bits: NDArray[np.uint8], length: int) -> NDArray[np.uint8]:
    """The last row is filled up with zeros."""
    return np.pad(bits.ravel(), (0, -bits.size % length)).reshape(-1, length)
