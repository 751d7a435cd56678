"""The data side of stores: from the activation scratchpad to the W channel."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.hw_rtl.design.activations import READ_LATENCY, read_port
from tilewright.hw_rtl.design.bus_layouts import tag_layout
from tilewright.hw_rtl.design.dma.beats import BeatWalker
from tilewright.hw_rtl.design.signals import (
    Fifo,
    count_up_and_down,
    delayed,
    registered,
    signed_bytes,
)

_BUFFER_BEATS = 8
"""Covers the round trip from a scratchpad read to its freed slot, so that a burst has no gap."""


class Writer(wiring.Component):
    """It reads ahead as soon as a burst is granted, without waiting for the address to be taken."""

    def __init__(self, config: Config) -> None:
        self._config = config
        bus_bytes = config.dram.bytes_per_cycle
        self._beat = data.StructLayout({"data": 8 * bus_bytes, "strobe": bus_bytes, "last": 1})
        super().__init__(
            {
                "tags": In(stream.Signature(tag_layout(config))),
                "scratchpad": Out(read_port(config, bus_bytes)),
                "beats": Out(stream.Signature(self._beat)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.walker = walker = BeatWalker(self._config)
        m.submodules.buffer = buffer = Fifo(self._beat, _BUFFER_BEATS)
        wiring.connect(m, wiring.flipped(self.tags), walker.tags)
        wiring.connect(m, buffer.pop, wiring.flipped(self.beats))

        port, beat = self.scratchpad, walker.beats.payload
        reserved = Signal(range(_BUFFER_BEATS + 1))
        reads = Signal()
        count_up_and_down(m, reserved, reads, self.beats.valid & self.beats.ready)
        m.d.sync += port.mask.eq(Mux(reads, beat.mask, 0))
        wanted = zip(port.data_mask, signed_bytes(port.data), strict=True)
        m.d.comb += [
            walker.beats.ready.eq(reserved != _BUFFER_BEATS),
            reads.eq(walker.beats.valid & walker.beats.ready),
            port.address.eq(registered(m, beat.address, "address")),
            buffer.push.valid.eq(port.data_mask.any()),
            buffer.push.payload.data.eq(Cat(Mux(on, byte, 0)[:8] for on, byte in wanted)),
            buffer.push.payload.strobe.eq(port.data_mask),
            buffer.push.payload.last.eq(delayed(m, beat.ends_burst, 1 + READ_LATENCY)),
        ]
        return m
