"""The data side of the unpacker: what a beat of `load_packed` or `load_biases` stands for."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel import packed_weights
from tilewright.accel.config import Config
from tilewright.accel.memories import Memory, row_beat_bytes
from tilewright.accel.packed_weights import CODE_BITS, PLANES_PER_BEAT
from tilewright.accel.units.unpacker import SCALE_BYTES, biases_offset
from tilewright.hw_rtl.design.signals import named, pick, registered

MOST_PIECES = 3
_BYTE_BITS, _WORD_BITS = 8, 32


class Unpacker(wiring.Component):
    """It never holds a beat up. If it `gives` anything for one, `data` has it a cycle later."""

    pieces: int
    """How many beats long that is."""

    def __init__(self, config: Config, memory: Memory) -> None:
        self._config, beat_bits = config, 8 * row_beat_bytes(memory, config)
        super().__init__(
            {
                "valid": In(1),
                "opens": In(1),
                "beat": In(beat_bits),
                "gives": Out(1),
                "data": Out(self.pieces * beat_bits),
            }
        )


def unpacker_for(memory: Memory, config: Config) -> Unpacker | None:
    if config.units.unpacker and memory == Memory.PARAMETER:
        return BiasUnpacker(config, memory)
    if config.units.unpacker and packed_weights.can_pack(config):
        return WeightUnpacker(config, memory)
    return None


class WeightUnpacker(Unpacker):
    """A group's planes are among the latest, so it takes the 8 that end with its signs, and shifts
    those of the group before it out."""

    pieces = 2

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        size = packed_weights.group_size(self._config)
        per_header = packed_weights.codes_per_beat(self._config)
        offset = Signal(_BYTE_BITS, reset_less=True)
        codes = Signal(CODE_BITS * per_header, reset_less=True)
        codes_left = Signal(range(per_header + 1))
        earlier = Signal(size * (_BYTE_BITS - 1), reset_less=True)
        pending = Signal(range(_BYTE_BITS))  # of the earlier planes, those of the next group

        latest, code = Cat(earlier, self.beat), codes[:CODE_BITS]
        spare = named(m, pending + code + PLANES_PER_BEAT - _BYTE_BITS, "spare")
        m.d.sync += self.gives.eq(0)
        with m.If(self.valid & self.opens):
            m.d.sync += [offset.eq(self.beat), codes_left.eq(0), pending.eq(0)]
        with m.Elif(self.valid & (codes_left == 0)):
            m.d.sync += [codes.eq(self.beat), codes_left.eq(per_header)]
        with m.Elif(self.valid):
            m.d.sync += [
                earlier.eq(latest[len(self.beat) :]),
                pending.eq(pending + PLANES_PER_BEAT),
            ]
            with m.If(spare >= 0):
                m.d.sync += [self.gives.eq(1), pending.eq(spare)]
                m.d.sync += [codes.eq(codes[CODE_BITS:]), codes_left.eq(codes_left - 1)]

        ends = range(len(latest), len(latest) - len(self.beat), -size)
        planes = pick([latest[end - _BYTE_BITS * size : end] for end in ends], spare)
        planes, unused = registered(m, planes, "planes"), registered(m, code, "unused")
        m.d.comb += self.data.eq(Cat(_weight(planes[n::size], unused, offset) for n in range(size)))
        return m


def _weight(bits: Value, unused: Value, offset: Value) -> Value:
    return ((bits.as_signed() >> unused) + offset)[:_BYTE_BITS]


class BiasUnpacker(Unpacker):
    """Each bias is followed by the multiplier and the shift that the transfer began with."""

    pieces = 3

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        opening = Signal(8 * biases_offset(self._config), reset_less=True)
        opening_beats = len(opening) // len(self.beat)
        beats_left = Signal(range(opening_beats))
        is_opening = named(m, self.opens | (beats_left != 0), "is_opening")
        m.d.sync += self.gives.eq(self.valid & ~is_opening)
        with m.If(self.valid & is_opening):
            m.d.sync += opening.eq(Cat(opening[len(self.beat) :], self.beat))
            m.d.sync += beats_left.eq(beats_left - 1)
            with m.If(self.opens):
                m.d.sync += beats_left.eq(opening_beats - 1)

        biases, scale = registered(m, self.beat, "biases"), opening[: 8 * SCALE_BYTES]
        words = range(len(biases) // _WORD_BITS)
        m.d.comb += self.data.eq(Cat(Cat(biases.word_select(n, _WORD_BITS), scale) for n in words))
        return m
