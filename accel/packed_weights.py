"""The lossless format that `load_packed` reads. `docs/isa.md` describes it."""

from functools import reduce
from typing import Any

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
_TOO_SHORT = "its stream is too short, or has a group of under 4 bits"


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
    groups, size = _groups(weights, offset, config), beat_bytes(config)
    widths, per_beat = _widths(groups), codes_per_beat(config)
    # Each eight weights give a byte to each of their group's planes.
    eighths = _transposed(groups).reshape(len(groups), -1, _BYTE_BITS)
    planes = np.ascontiguousarray(eighths.transpose(0, 2, 1)).view(_plane_type(config))[..., 0]
    data = _in_rows(planes[np.arange(_BYTE_BITS) < widths[:, None]].view(np.uint8), size)

    codes = (_BYTE_BITS - widths).astype(np.uint8)[:, None]
    code_bits = np.unpackbits(codes, axis=1, count=CODE_BITS, bitorder="little")
    headers = np.zeros((ceil_div(len(codes), per_beat), size), np.uint8)
    packed_codes = np.packbits(_in_rows(code_bits, per_beat * CODE_BITS), axis=1, bitorder="little")
    headers[:, : packed_codes.shape[1]] = packed_codes
    planes_before = (widths.cumsum() - widths)[::per_beat]
    whole, places = f"V{size}", ceil_div(planes_before, PLANES_PER_BEAT)
    beats = np.insert(data.view(whole)[:, 0], places, headers.view(whole)[:, 0])

    opening = np.zeros(size, np.uint8)
    opening[0] = offset % 256
    return np.concatenate([opening, beats.view(np.uint8)])


def unpack(stream: NDArray[np.uint8], count: int, config: Config) -> NDArray[np.int8]:
    """Raises `IllegalInstruction` unless the stream ends with the last of `count` weights."""
    beats, groups = stream.reshape(-1, beat_bytes(config))[1:], count // group_size(config)
    headers, per_beat = _header_places(beats, groups, config), codes_per_beat(config)
    bits = np.unpackbits(beats[headers], axis=1, count=per_beat * CODE_BITS, bitorder="little")
    codes = bits.reshape(-1, CODE_BITS)[:groups] @ (1 << np.arange(CODE_BITS))
    widths = _BYTE_BITS - codes[:, None]
    if widths.min() < PLANES_PER_BEAT:
        raise IllegalInstruction(_TOO_SHORT)
    needed = 1 + len(headers) + ceil_div(widths.sum(), PLANES_PER_BEAT)
    if needed != len(beats) + 1:
        raise IllegalInstruction(f"its stream has {len(beats) + 1} beats and needs {needed}")

    # A group's last plane holds its signs, and stands for every higher bit.
    sources = widths.cumsum(axis=0) - widths + np.minimum(np.arange(_BYTE_BITS), widths - 1)
    data = np.delete(beats.view(f"V{beat_bytes(config)}")[:, 0], headers)
    planes = data.view(_plane_type(config)).take(sources).view(np.uint8)
    eighths = planes.reshape(groups, _BYTE_BITS, -1).transpose(0, 2, 1)
    weights: NDArray[np.uint8] = _transposed(eighths) + stream[0]
    return weights.view(np.int8)


def _header_places(beats: NDArray[np.uint8], groups: int, config: Config) -> list[int]:
    """Each header says how many beats lie between it and the next."""
    raw, size, per_beat = beats.tobytes(), beat_bytes(config), codes_per_beat(config)
    ones = sum(1 << CODE_BITS * code for code in range(per_beat))
    twos, fours, places = ones << 1, ones << 2, list[int]()
    place = planes = 0
    for count in range(1, ceil_div(groups, per_beat) + 1):
        places.append(place)
        codes = int.from_bytes(raw[place * size : (place + 1) * size], "little")
        planes += _BYTE_BITS * per_beat - (codes & ones).bit_count()
        planes -= 2 * (codes & twos).bit_count() + 4 * (codes & fours).bit_count()
        place = count - (-planes // PLANES_PER_BEAT)
    if places[-1] >= len(beats):
        raise IllegalInstruction(_TOO_SHORT)
    return places


def _plane_type(config: Config) -> str:
    size = group_size(config) // _BYTE_BITS
    return f"u{size}" if size <= _BYTE_BITS else f"V{size}"


def _transposed(data: NDArray[Any]) -> NDArray[np.uint8]:
    """Each eight bytes as a square of bits, mirrored: its blocks of 1, 2 and 4 swap in turn."""
    words = np.array(data, order="C").reshape(-1).view("<u8")
    for distance, mask in ((7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0xF0F0F0F0)):
        swapped = (words ^ words >> distance) & mask
        words ^= swapped ^ swapped << distance
    return words.view(np.uint8)


def _groups(weights: NDArray[np.int8], offset: int, config: Config) -> NDArray[np.int8]:
    return (weights - np.int8(offset)).reshape(-1, group_size(config))


def _widths(groups: NDArray[np.int8]) -> NDArray[np.int64]:
    # Eight weights at a time, since NumPy is slow along short rows.
    words = (groups ^ groups >> _BYTE_BITS - 1).view(np.uint64)
    merged = reduce(np.bitwise_or, words.T)
    for distance in (32, 16, 8):
        merged = merged | merged >> distance
    magnitudes = merged.astype(np.uint8)
    limits = 1 << np.arange(PLANES_PER_BEAT - 1, _BYTE_BITS - 1)
    return np.asarray(PLANES_PER_BEAT + np.digitize(magnitudes, limits))


def _in_rows(bits: NDArray[np.uint8], length: int) -> NDArray[np.uint8]:
    """The last row is filled up with zeros."""
    return np.pad(bits.ravel(), (0, -bits.size % length)).reshape(-1, length)
