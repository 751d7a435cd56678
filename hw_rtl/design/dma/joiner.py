"""Lets the narrowest bus fill rows as one of twice its width would."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.hw_rtl.design.bus_layouts import read_beats


class Joiner(wiring.Component):
    """Gives each pair of beats as one, in the cycle of the second. Transfers are whole pairs."""

    def __init__(self, narrow: Config, wide: Config) -> None:
        super().__init__({"narrow": In(read_beats(narrow)), "wide": Out(read_beats(wide))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat, joined = self.narrow.payload, self.wide.payload
        earlier, is_second = Signal.like(beat, name="earlier", reset_less=True), Signal()
        with m.If(self.narrow.valid):
            m.d.sync += [earlier.eq(beat), is_second.eq(~is_second)]
        m.d.comb += [
            self.wide.valid.eq(self.narrow.valid & is_second),
            joined.address.eq(earlier.address),
            joined.packed.eq(earlier.packed),
            joined.sparse.eq(earlier.sparse),
            joined.opens.eq(earlier.opens),
            joined.closes.eq(beat.closes),
            joined.data.eq(Cat(earlier.data, beat.data)),
        ]
        return m
