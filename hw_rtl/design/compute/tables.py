"""The lookup unit: a table for each lane, behind the requantiser."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory as Ram
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.timing import TABLE_ENTRIES, TABLE_FILL_BYTES, TABLE_FILL_STEPS
from tilewright.hw_rtl.design.signals import bytes_of, one_hot, one_of, registered


class Tables(wiring.Component):
    """`entries` follows a cycle after `keys`. A cycle that `fills` brings the next word."""

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "fills": In(1),
                "word": In(8 * TABLE_FILL_BYTES),
                "keys": In(8 * config.lanes),
                "entries": Out(8 * config.lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        filled, within_bits = Signal(range(TABLE_FILL_STEPS)), exact_log2(TABLE_FILL_BYTES)
        m.d.sync += filled.eq(filled + self.fills)
        entries = []
        for lane, key in enumerate(bytes_of(self.keys)):
            table = Ram(shape=len(self.word), depth=TABLE_FILL_STEPS, init=[])
            m.submodules[f"table_{lane}"] = table
            read, write, index = table.read_port(), table.write_port(), key ^ TABLE_ENTRIES // 2
            m.d.comb += [
                write.en.eq(self.fills),
                write.addr.eq(filled),
                write.data.eq(self.word),
                read.en.eq(~self.fills),
                read.addr.eq(index[within_bits:]),
            ]
            within = registered(m, one_hot(index[:within_bits], TABLE_FILL_BYTES), f"within_{lane}")
            entries.append(one_of(list(within), bytes_of(read.data)))
        m.d.comb += self.entries.eq(Cat(entries))
        return m
