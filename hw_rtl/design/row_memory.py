"""The weight and parameter scratchpads: filled beat by beat, read a whole row at a time."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.memory import Memory as Ram
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory, row_beat_bytes, row_bytes, row_count
from tilewright.hw_rtl.design.bus_layouts import read_beats
from tilewright.hw_rtl.design.signals import named, registered
from tilewright.hw_rtl.design.unpackers import MOST_PIECES, unpacker_for


def row_port(memory: Memory, config: Config) -> wiring.Signature:
    """`data` follows a cycle later, and holds until the next read."""
    return wiring.Signature(
        {
            "enable": Out(1),
            "row": Out(range(row_count(memory, config))),
            "data": In(8 * row_bytes(memory, config)),
        }
    )


class RowMemory(wiring.Component):
    """A beat is written a cycle after it arrives, which is before anything may read it."""

    def __init__(self, memory: Memory, config: Config) -> None:
        self._memory, self._config = memory, config
        self._rows, self._beat_bytes = row_count(memory, config), row_beat_bytes(memory, config)
        self._pieces = row_bytes(memory, config) // self._beat_bytes
        super().__init__({"fill": In(read_beats(config)), "read": In(row_port(memory, config))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fill, beat = self.fill, self.fill.payload
        data = self._own_bytes(m)
        row, piece = Signal(range(self._rows)), Signal(range(self._pieces))
        valid, pieces, enables = Signal(), Signal(range(MOST_PIECES + 1)), Signal(self._pieces)
        written: Value = registered(m, data, "beat")
        m.d.sync += valid.eq(fill.valid)
        m.d.comb += [pieces.eq(valid), enables.eq(valid << piece)]
        if unpacker := unpacker_for(self._memory, self._config):
            m.submodules.unpacker = unpacker
            m.d.comb += [
                unpacker.valid.eq(fill.valid & beat.packed),
                unpacker.opens.eq(beat.opens),
                unpacker.beat.eq(data),
            ]
            is_packed, count = registered(m, beat.packed, "packed"), unpacker.pieces
            written = named(m, Mux(is_packed, unpacker.data, written.replicate(count)), "written")
            firsts = (unpacker.gives & (piece == n) for n in range(0, self._pieces, count))
            with m.If(is_packed):
                m.d.comb += pieces.eq(Mux(unpacker.gives, count, 0))
                m.d.comb += enables.eq(Cat(first.replicate(count) for first in firsts))

        ends_row = piece + pieces == self._pieces
        m.d.sync += [piece.eq(Mux(ends_row, 0, piece + pieces)), row.eq(row + ends_row)]
        with m.If(fill.valid & beat.opens):
            m.d.sync += [piece.eq(0), row.eq(beat.address)]

        m.submodules.ram = ram = Ram(shape=len(self.read.data), depth=self._rows, init=[])
        read, write = ram.read_port(), ram.write_port(granularity=len(data))
        m.d.comb += [
            write.addr.eq(row),
            write.data.eq(written.replicate(len(self.read.data) // len(written))),
            write.en.eq(enables),
            read.addr.eq(self.read.row),
            read.en.eq(self.read.enable),
            self.read.data.eq(read.data),
        ]
        return m

    def _own_bytes(self, m: Module) -> Value:
        """Of the bus word. A narrow beat travels on its natural lanes."""
        beat, lanes = self.fill.payload, self._config.dram.bytes_per_cycle // self._beat_bytes
        next_lane, lane = Signal(range(lanes)), Signal(range(lanes))
        first_lane = beat.offset[exact_log2(self._beat_bytes) :]
        m.d.comb += lane.eq(Mux(beat.opens, first_lane, next_lane))
        with m.If(self.fill.valid):
            m.d.sync += next_lane.eq(lane + 1)
        return named(m, beat.data.word_select(lane, 8 * self._beat_bytes), "own_bytes")
