"""Instruction prefetch."""

from typing import Any

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.codec import WORD_BITS
from tilewright.accel.config import Config
from tilewright.accel.timing import WORD_BYTES, fetch_beat_bytes, fetch_bursts
from tilewright.hw_rtl.design.axi import DRAM_ADDRESS_BITS
from tilewright.hw_rtl.design.bus_layouts import Target, burst_layout, read_beats
from tilewright.hw_rtl.design.signals import Fifo

FETCHED = data.StructLayout({"word": WORD_BITS, "bus_error": 1})


class Fetch(wiring.Component):
    """Keeps `queues.fetch` words requested or buffered, so a beat always has a place."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "entry": In(DRAM_ADDRESS_BITS),
                "bursts": Out(stream.Signature(burst_layout(config))),
                "beats": In(read_beats(config)),
                "words": Out(stream.Signature(FETCHED)),
                "settled": Out(1),  # the buffer is full, so no read is in flight
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.buffer = buffer = Fifo(FETCHED, self._config.queues.fetch)
        wiring.connect(m, buffer.pop, wiring.flipped(self.words))
        m.d.comb += self.settled.eq(~buffer.push.ready)
        self._request(m)

        beat, fetched = self.beats.payload, buffer.push.payload
        word, bus_error = Signal(WORD_BITS, reset_less=True), Signal()
        # A narrow beat travels on its natural lanes.
        beat_bytes = fetch_beat_bytes(self._config)
        own = beat.data.word_select(beat.offset[exact_log2(beat_bytes) :], 8 * beat_bytes)
        m.d.sync += buffer.push.valid.eq(self.beats.valid & beat.closes)
        with m.If(self.beats.valid):
            m.d.sync += word.eq(Cat(word[len(own) :], own))
            m.d.sync += bus_error.eq(beat.error | bus_error & ~beat.opens)
        m.d.comb += [fetched.word.eq(word), fetched.bus_error.eq(bus_error)]
        return m

    def _request(self, m: Module) -> None:
        config, burst = self._config, self.bursts.payload
        word_bits, beats = exact_log2(WORD_BYTES), fetch_bursts(config)
        requested = Signal(DRAM_ADDRESS_BITS - word_bits)
        part = Signal(range(len(beats)))  # which of the word's bursts is next
        ahead = Signal(range(config.queues.fetch + 1))
        granted, closes = self.bursts.valid & self.bursts.ready, part == len(beats) - 1
        taken = self.words.valid & self.words.ready
        address = Cat(Const(0, word_bits - len(part)), part, self.entry[word_bits:] + requested)
        m.d.comb += [
            self.bursts.valid.eq(ahead != config.queues.fetch),
            burst.dram.eq(address),
            burst.size.eq(exact_log2(fetch_beat_bytes(config))),
            burst.tag.target.eq(Target.FETCH),
            burst.tag.last_beat.eq(beats[0] - 1),
            burst.tag.offset.eq(address),
            burst.tag.opens.eq(part == 0),
            burst.tag.closes.eq(closes),
        ]
        m.d.sync += ahead.eq(ahead + (granted & closes) - taken)
        with m.If(granted):
            m.d.sync += [part.eq(part + 1), requested.eq(requested + closes)]
