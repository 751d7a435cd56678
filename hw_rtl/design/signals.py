"""Small pieces of logic that many units use."""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import Any

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

PICKED_AT_ONCE = 4
"""The choices that one 6-input LUT can pick among."""
_FEW_BITS = 6
"""Up to this width, plain logic compares two numbers sooner than a carry chain does."""


def registered(m: Module, value: Value, name: str, shape: Shape | None = None) -> Signal:
    """A pipeline register for data. It has no reset: a valid flag travels beside it."""
    register = Signal(shape or value.shape(), name=name, reset_less=True)
    m.d.sync += register.eq(value)
    return register


def named(m: Module, value: Value, name: str, shape: Shape | None = None) -> Signal:
    wire = Signal(shape or value.shape(), name=name)
    m.d.comb += wire.eq(value)
    return wire


def stages(m: Module, first: Any, last_stage: int, name: str) -> list[Any]:
    """A signal, and copies of it that are 1 to `last_stage` cycles old."""
    copies = [first]
    for stage in range(1, last_stage + 1):
        copies.append(Signal.like(first, name=f"{name}_{stage}"))
        m.d.sync += copies[-1].eq(copies[-2])
    return copies


def delayed(m: Module, value: Value, cycles: int) -> Signal:
    """What a value was this many cycles ago."""
    return stages(m, named(m, Value.cast(value), "delayed"), cycles, "delayed")[-1]


def history(m: Module, value: Value, cycles: int, name: str) -> list[Value]:
    """A value, and what it was 1 to `cycles` cycles ago. It has no reset, so that an FPGA can use
    its shift registers."""
    values = [value]
    for age in range(1, cycles + 1):
        values.append(registered(m, values[-1], f"{name}_{age}"))
    return values


def first_of(conditions: Sequence[Value], values: Sequence[Any]) -> Any:
    """The value at the first condition that holds. The last value needs none."""
    chosen = values[-1]
    for condition, value in reversed(list(zip(conditions, values[:-1], strict=False))):
        chosen = Mux(condition, value, chosen)
    return chosen


def one_hot(index: Value, count: int) -> Value:
    return Cat(index == place for place in range(count))


def one_of(conditions: Sequence[Value], values: Sequence[Any]) -> Value:
    """The value whose condition holds, or 0. No two may hold, so none waits for another."""
    return reduce(or_, (Mux(*pair, 0) for pair in zip(conditions, values, strict=True)))


def at_most(value: Value, limit: int) -> Value:
    """An unsigned value, saturated and narrowed."""
    return Mux(value > limit, limit, value[: limit.bit_length()])


def is_less(left: Value, right: Value) -> Value:
    """`left < right`, for which Yosys may build a test for equality as well as a carry chain."""
    if max(len(left), len(right)) > _FEW_BITS or left.shape().signed or right.shape().signed:
        return (left - right)[-1]
    less: Value = Const(0)
    for own, other in zip_longest(left, right, fillvalue=Const(0)):
        less = Mux(own ^ other, other, less)
    return less


def low_ones(count: Value, width: int) -> Value:
    """A mask of the first `count` bits, or of all. The count has no more bits than `width` has."""
    return ~(Const((1 << width) - 1, width) << count[: width.bit_length()])[:width]


def pick(choices: Sequence[Value], index: Value) -> Value:
    """One of some choices, by the low bits of `index`. Yosys fits four of them into one 6-input LUT
    if they are gated and joined, and seldom if they are a tree of pairs."""
    if len(choices) <= 2:
        return Mux(index[0], choices[1], choices[0]) if len(choices) == 2 else choices[0]
    gated = [Mux(index[:2] == place % 4, choice, 0) for place, choice in enumerate(choices)]
    joined = [reduce(or_, gated[first : first + 4]) for first in range(0, len(gated), 4)]
    return pick(joined, index[2:])


def add_with_carry(left: Value, right: Value, carry: Value) -> Value:
    """Of two signed values, in one adder. Yosys builds two for `left + right + carry`."""
    return (Cat(carry, left).as_signed() + Cat(carry, right).as_signed()).shift_right(1)


def bytes_of(vector: Value) -> list[Value]:
    return [vector[bit : bit + 8] for bit in range(0, len(vector), 8)]


def bytes_from(m: Module, word: Value, offset: Value, count: int, byte_bits: int = 8) -> Value:
    """`count` bytes, from byte `offset` of a word that goes round. The longest shifts come first,
    so that each level is only as wide as the later ones need. A mask's bytes have one bit."""
    for level in reversed(range(0, len(offset), 2)):
        digit, stride = offset[level : level + 2], byte_bits << level
        width = min(byte_bits * (count - 1) + stride, len(word))
        word = named(m, word, f"level_{level}")
        word = pick([word.rotate_right(n * stride)[:width] for n in range(1 << len(digit))], digit)
    return word[: byte_bits * count]


def signed_bytes(vector: Value) -> list[Value]:
    return [byte.as_signed() for byte in bytes_of(vector)]


def count_up_and_down(m: Module, count: Signal, up: Value, down: Value) -> None:
    """`up` and `down` only choose among the results, so they may come late in the cycle."""
    with m.If(up & ~down):
        m.d.sync += count.eq(count + 1)
    with m.Elif(down & ~up):
        m.d.sync += count.eq(count - 1)


class Fifo(wiring.Component):
    """A queue of structures. What is pushed in one cycle can be popped in the next.

    Unlike Amaranth's, its `ready` and `valid` are registers, and it writes the next free place
    whether or not anything is pushed. No handshake then has to reach every bit of a wide queue.
    """

    def __init__(self, layout: data.Layout, depth: int) -> None:
        self._bits, self._depth = layout.size, depth
        super().__init__(
            {"push": In(stream.Signature(layout)), "pop": Out(stream.Signature(layout))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.storage = storage = Memory(shape=self._bits, depth=self._depth, init=[])
        write, read = storage.write_port(), storage.read_port(domain="comb")
        tail, head = (Signal(range(self._depth), name=name) for name in ("tail", "head"))
        level, has_room = Signal(range(self._depth + 1)), Signal(init=1)
        pushes, pops = self.push.valid & has_room, self.pop.valid & self.pop.ready
        m.d.comb += [
            self.push.ready.eq(has_room),
            write.en.eq(has_room),
            write.addr.eq(tail),
            write.data.eq(self.push.payload),
            read.addr.eq(head),
            self.pop.payload.eq(read.data),
        ]
        for place, advances in ((tail, pushes), (head, pops)):
            with m.If(advances):
                m.d.sync += place.eq(Mux(place == self._depth - 1, 0, place + 1))
        count_up_and_down(m, level, pushes, pops)
        with m.If(pushes & ~pops):
            m.d.sync += [self.pop.valid.eq(1), has_room.eq(level != self._depth - 1)]
        with m.Elif(pops & ~pushes):
            m.d.sync += [self.pop.valid.eq(level != 1), has_room.eq(1)]
        return m
