"""Instruction prefetch."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.codec import WORD_BITS
from tilewright.accel.config import Config
from tilewright.accel.timing import FETCH_AHEAD, WORD_BYTES
from tilewright.hw_rtl.design.axi import DRAM_ADDRESS_BITS
from tilewright.hw_rtl.design.bus_layouts import Target, burst_layout, read_beats
from tilewright.hw_rtl.design.signals import Fifo

FETCHED = data.StructLayout({"word": WORD_BITS, "bus_error": 1})


class Fetch(wiring.Component):
    """Keeps `FETCH_AHEAD` words requested or buffered, so a beat always has a place."""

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
        m.submodules.buffer = buffer = Fifo(FETCHED, FETCH_AHEAD)
        wiring.connect(m, buffer.pop, wiring.flipped(self.words))
        m.d.comb += self.settled.eq(~buffer.push.ready)
        self._request(m)

        beat, fetched = self.beats.payload, buffer.push.payload
        word, bus_error = Signal(WORD_BITS, reset_less=True), Signal()
        m.d.sync += buffer.push.valid.eq(self.beats.valid & beat.closes)
        with m.If(self.beats.valid):
            m.d.sync += word.eq(Cat(word[len(beat.data) :], beat.data))
            m.d.sync += bus_error.eq(beat.error | bus_error & ~beat.opens)
        m.d.comb += [fetched.word.eq(word), fetched.bus_error.eq(bus_error)]
        return m

    def _request(self, m: Module) -> None:
        bus_bytes, burst = self._config.dram.bytes_per_cycle, self.bursts.payload
        burst_bits = exact_log2(WORD_BYTES)
        requested = Signal(DRAM_ADDRESS_BITS - burst_bits)
        ahead = Signal(range(FETCH_AHEAD + 1))
        granted = self.bursts.valid & self.bursts.ready
        taken = self.words.valid & self.words.ready
        m.d.comb += [
            self.bursts.valid.eq(ahead != FETCH_AHEAD),
            burst.dram[burst_bits:].eq(self.entry[burst_bits:] + requested),
            burst.size.eq(exact_log2(bus_bytes)),
            burst.tag.target.eq(Target.FETCH),
            burst.tag.last_beat.eq(WORD_BYTES // bus_bytes - 1),
            burst.tag.opens.eq(1),
            burst.tag.closes.eq(1),
        ]
        m.d.sync += ahead.eq(ahead + granted - taken)
        with m.If(granted):
            m.d.sync += requested.eq(requested + 1)
