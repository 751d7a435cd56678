"""Code for a stable sort of integer keys, whose number may be known only at run time."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tilewright.compiler.host.codegen.builder import INDEX, Function, Value, bit_width
from tilewright.compiler.host.codegen.frames import Array, Frame
from tilewright.compiler.host.codegen.functions import cast
from tilewright.compiler.loops.algorithms import digit_bits

_MOST_RANKED_VECTORS = 12
"""Up to this many vectors of keys, comparing all pairs beats the passes of a radix sort."""


class _Entries(NamedTuple):
    keys: Array
    positions: Array | None

    def copy(self, index: Value, target: "_Entries", place: Value) -> None:
        for own, other in zip(self, target, strict=True):
            if own and other:
                other[place] = own[index]


class Sorter:
    """A list of up to `capacity` keys, each with the position that it came from if those are kept.
    A sort moves the entries between two sets of arrays."""

    def __init__(self, frame: Frame, key_dtype: str, capacity: int, keeps_positions: bool) -> None:
        self._frame, self._function = frame, frame.function
        self._key_dtype, self._capacity = key_dtype, capacity
        self.length = frame.function.variable(0)
        dtypes = [key_dtype, "int32"] if keeps_positions else [key_dtype]
        room = capacity + frame.lanes  # Ranking reads whole vectors.
        self._held, self._spare = (
            [frame.function.variable(frame.scratch(dtype, room).start) for dtype in dtypes]
            for _ in range(2)
        )

    @property
    def keys(self) -> Array:
        return self._sides()[0].keys

    @property
    def positions(self) -> Array:
        positions = self._sides()[0].positions
        assert positions
        return positions

    def append(self, key: Value, position: Value) -> None:
        """One key, or a vector of those from `position` on."""
        (keys, positions), end = self._sides()[0], self.length.get()
        keys[end] = key
        if positions:
            positions[end] = self._positions_from(position, key.lanes)
        self.length.set(end + key.lanes)

    def sort(self) -> None:
        most_ranked = _MOST_RANKED_VECTORS * self._frame.lanes
        if self._capacity <= most_ranked:
            self._by_ranks()
        else:
            self._function.branch(self.length.get() <= most_ranked, self._by_ranks, self._by_digits)

    def _by_ranks(self) -> None:
        """A key's place is the number of those that go before it, counted for a vector of keys at
        a time. No branch depends on the data."""
        function, length, (held, spare) = self._function, self.length.get(), self._sides()
        lanes = min(self._frame.lanes, 1 << (self._capacity - 1).bit_length())
        ranks = self._frame.scratch("int32", _MOST_RANKED_VECTORS * self._frame.lanes)
        with function.counting(length, step=lanes) as first:
            own, places = held.keys.vector(first, lanes), self._positions_from(first, lanes)
            rank = function.variable(function.constant(0, "int32").broadcast(lanes))
            with function.counting(length) as index:
                other, is_earlier = held.keys[index], cast(index, "int32") < places
                goes_before = (other < own) | (other.equals(own) & is_earlier)
                rank.set(rank.get() + cast(goes_before, "int32"))
            ranks[first] = rank.get()
        with function.counting(length) as index:
            held.copy(index, spare, cast(ranks[index], INDEX))
        self._swap_sides()

    def _by_digits(self) -> None:
        """A radix sort, from the least significant digit. One read counts the digits of all."""
        function, length, key_bits = self._function, self.length.get(), bit_width(self._key_dtype)
        bits = digit_bits(self._capacity, key_bits)
        passes, buckets = math.ceil(key_bits / bits), 1 << bits
        counts = self._frame.scratch("int32", passes * buckets)

        def digit(key: Value, number: Value) -> Value:
            unsigned = cast(key, INDEX) + (1 << key_bits - 1)
            return unsigned.binary("lshr", number * bits) & buckets - 1

        with function.counting(passes * buckets) as index:
            counts[index] = function.constant(0, "int32")
        with function.counting(length) as index:
            key = self.keys[index]
            for each in range(passes):
                counts.after(each * buckets)[digit(key, function.constant(each, INDEX))] += 1
        with function.counting(passes) as number:
            own = counts.after(number * buckets)
            # A digit that all the keys share moves nothing, as in small integers of a wide type.
            with function.when(cast(own[digit(self.keys[0], number)], INDEX) < length):
                _counts_to_starts(function, own, buckets)
                self._scatter(own, lambda key: digit(key, number))

    def _scatter(self, starts: Array, digit_of: Callable[[Value], Value]) -> None:
        held, spare = self._sides()
        with self._function.counting(self.length.get()) as index:
            digit = digit_of(held.keys[index])
            place = starts[digit]
            held.copy(index, spare, cast(place, INDEX))
            starts[digit] = place + 1
        self._swap_sides()

    def _positions_from(self, first: Value, lanes: int) -> Value:
        return self._function.lane_numbers(lanes, "int32") + cast(first, "int32")

    def _sides(self) -> list[_Entries]:
        """The arrays that hold the entries now, and the spare ones."""
        return [
            _Entries(
                Array(keys.get(), self._key_dtype),
                Array(positions[0].get(), "int32") if positions else None,
            )
            for keys, *positions in (self._held, self._spare)
        ]

    def _swap_sides(self) -> None:
        for held, spare in zip(self._held, self._spare, strict=True):
            was_held = held.get()
            held.set(spare.get())
            spare.set(was_held)


def _counts_to_starts(function: Function, counts: Array, buckets: int) -> None:
    total = function.variable(function.constant(0, "int32"))
    with function.counting(buckets) as bucket:
        count = counts[bucket]
        counts[bucket] = total.get()
        total.set(total.get() + count)
