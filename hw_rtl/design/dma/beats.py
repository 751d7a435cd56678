"""The data side's view of the bursts in flight."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.timing import BURST_BEATS, tag_depth
from tilewright.hw_rtl.design.bus_layouts import Target, beat_layout, tag_layout
from tilewright.hw_rtl.design.signals import Fifo


class BeatWalker(wiring.Component):
    """Queues the tags of granted bursts, and says where on chip each of their beats belongs."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "tags": In(stream.Signature(tag_layout(config))),
                "beats": Out(stream.Signature(beat_layout(config))),
                "target": Out(Target),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.queue = queue = Fifo(tag_layout(self._config), tag_depth(self._config))
        wiring.connect(m, wiring.flipped(self.tags), queue.push)
        tag, beat = queue.pop.payload, self.beats.payload
        index = Signal(range(BURST_BEATS))
        first, last = index == 0, index == tag.last_beat
        every_byte = ~Const(0, len(beat.mask))
        from_offset = Mux(first, (every_byte << tag.offset)[: len(beat.mask)], every_byte)
        to_last_byte = Mux(last, every_byte >> ~tag.last_byte, every_byte)
        lane_zero = Cat(Const(0, len(tag.offset)), index) - tag.offset
        m.d.comb += [
            self.beats.valid.eq(queue.pop.valid),
            self.target.eq(tag.target),
            beat.address.eq(tag.address + Mux(tag.target == Target.ACTIVATION, lane_zero, 0)),
            beat.mask.eq(from_offset & to_last_byte),
            beat.offset.eq(tag.offset),
            beat.packed.eq(tag.packed),
            beat.sparse.eq(tag.sparse),
            beat.opens.eq(tag.opens & first),
            beat.closes.eq(tag.closes & last),
            beat.ends_burst.eq(last),
        ]
        with m.If(self.beats.valid & self.beats.ready):
            m.d.comb += queue.pop.ready.eq(last)
            m.d.sync += index.eq(Mux(last, 0, index + 1))
        return m
