"""Work that is no loop nest, since each step depends on what the earlier ones found.

These say what is to be done and roughly what it costs. `host/codegen/` writes their code.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

_LEAST_CAPACITY = 32
"""A sort of fewer candidates would cost more to start than to do."""

_DIGIT_BITS = range(4, 9)
"""With wider digits, the places that a pass writes to no longer fit in the level 1 cache."""

# Rough counts of loads, stores and arithmetic, for estimates of time.
_MOVE_OPERATIONS = 3
_PAIR_OPERATIONS = 4
_DIGIT_OPERATIONS = 10
_BUCKET_OPERATIONS = 4
_SEARCH_STEP_OPERATIONS = 6
_OVERLAP_OPERATIONS = 20
_USUAL_CANDIDATES = 100
"""How many boxes of a class are taken to pass a threshold on scores. Only the data can tell."""


class Rows(NamedTuple):
    """A tensor as [outer, length, inner], whose rows run along the middle axis."""

    outer: int
    length: int
    inner: int

    @classmethod
    def along(cls, shape: Sequence[int], axis: int) -> Self:
        return cls(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


def digit_bits(length: int, key_bits: int) -> int:
    """The width of digit with which a radix sort of this many keys does the least work."""
    return min(_DIGIT_BITS, key=lambda bits: _radix_operations(length, key_bits, bits))


def _radix_operations(length: int, key_bits: int, bits: int) -> int:
    return math.ceil(key_bits / bits) * (_DIGIT_OPERATIONS * length + (_BUCKET_OPERATIONS << bits))


def _sort_operations(length: int, key_bits: int) -> int:
    by_digits = _radix_operations(length, key_bits, digit_bits(length, key_bits))
    return min(by_digits, _PAIR_OPERATIONS * length**2)


@dataclass(frozen=True)
class Sorting:
    """The first `count` of each row in order, or their positions in the row. NaN is above every
    number, -0.0 equals 0.0, and equals keep their order."""

    rows: Rows
    count: int
    key_bits: int
    descending: bool
    gives_positions: bool

    @property
    def capacity(self) -> int:
        """How many candidates are gathered before they are sorted and cut down to `count`."""
        return min(max(2 * self.count, _LEAST_CAPACITY), self.rows.length)

    @property
    def operations(self) -> int:
        outer, length, inner = self.rows
        # In a row of random order, each round gets about twice as far as the last.
        rounds = 1 + math.ceil(math.log2(length / self.capacity))
        sorting = rounds * _sort_operations(self.capacity, self.key_bits)
        return outer * inner * (_MOVE_OPERATIONS * (length + self.count) + sorting)


@dataclass(frozen=True)
class Scan:
    """Running sums, which add one element at a time in the order of the row."""

    rows: Rows
    exclusive: bool
    reverse: bool

    @property
    def operations(self) -> int:
        return _MOVE_OPERATIONS * math.prod(self.rows)


@dataclass(frozen=True)
class Sampling:
    """A scan of each row's weights, then a binary search for each draw."""

    rows: int
    length: int
    draws: int

    @property
    def operations(self) -> int:
        search = _SEARCH_STEP_OPERATIONS * self.length.bit_length()
        return self.rows * (2 * _MOVE_OPERATIONS * self.length + self.draws * search)


@dataclass(frozen=True)
class Suppression:
    """Greedy non-maximum suppression: a sort by score, then each box against those kept so far."""

    batch: int
    classes: int
    boxes: int
    count: int
    centred: bool
    has_min_score: bool

    @property
    def rows(self) -> int:
        """Of its output, which has one even where nothing may be chosen."""
        return max(self.batch * self.classes * self.count, 1)

    @property
    def operations(self) -> int:
        candidates = min(self.boxes, _USUAL_CANDIDATES) if self.has_min_score else self.boxes
        pairs = min(candidates, self.count) ** 2 // 2
        choosing = _sort_operations(candidates, key_bits=32) + _OVERLAP_OPERATIONS * pairs
        return self.batch * self.classes * (_MOVE_OPERATIONS * (self.boxes + self.count) + choosing)


Algorithm: TypeAlias = Sorting | Scan | Sampling | Suppression
