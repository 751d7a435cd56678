"""Instruction prefetch."""

from typing import Any

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.codec import WORD_BITS
from tilewright.accel.config import Config
from tilewright.accel.timing import WORD_BYTES, fetch_beat_bytes, fetch_bursts
from tilewright.hw_rtl.design.axi import DRAM_ADDRESS_BITS
from tilewright.hw_rtl.design.bus_layouts import Target, burst_layout, read_beats
from tilewright.hw_rtl.design.frontend.decode import FETCHED
from tilewright.hw_rtl.design.signals import count_up_and_down


class Fetch(wiring.Component):
    """Keeps `queues.fetch` words requested or buffered, so a beat always has a place."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "entry": In(DRAM_ADDRESS_BITS),
                "bursts": Out(stream.Signature(burst_layout(config))),
                "beats": In(read_beats(config)),
                "words": Out(stream.Signature(FETCHED, always_ready=True)),
                "freed": In(1),  # a word has left dispatch's buffer
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._request(m)

        beat, fetched = self.beats.payload, self.words.payload
        word, bus_error = Signal(WORD_BITS, reset_less=True), Signal()
        # A narrow beat travels on its natural lanes.
        beat_bytes = fetch_beat_bytes(self._config)
        own = beat.data.word_select(beat.offset[exact_log2(beat_bytes) :], 8 * beat_bytes)
        m.d.sync += self.words.valid.eq(self.beats.valid & beat.closes)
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
        count_up_and_down(m, ahead, granted & closes, self.freed)
        with m.If(granted):
            m.d.sync += [part.eq(part + 1), requested.eq(requested + closes)]
