"""The weight and parameter scratchpads: filled beat by beat, read a whole row at a time."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory, row_beat_bytes, row_bytes, row_count
from tilewright.accel.sparse_weights import index_row_bytes
from tilewright.hw_rtl.design.bus_layouts import read_beats
from tilewright.hw_rtl.design.scratchpad_ram import ScratchpadRam
from tilewright.hw_rtl.design.signals import named, registered
from tilewright.hw_rtl.design.unpackers import MOST_PIECES, unpacker_for


def row_port(memory: Memory, config: Config) -> wiring.Signature:
    """`data` follows a cycle later, and holds until the next read. So do a sparse tile's
    `indices`, in a design that has them."""
    members = {
        "enable": Out(1),
        "row": Out(range(row_count(memory, config))),
        "data": In(8 * row_bytes(memory, config)),
    }
    if index_bytes := _index_bytes(memory, config):
        members["indices"] = In(8 * index_bytes)
    return wiring.Signature(members)


def _index_bytes(memory: Memory, config: Config) -> int:
    return index_row_bytes(config) if memory == Memory.WEIGHT else 0


class RowMemory(wiring.Component):
    """A beat is written a cycle after it arrives, which is before anything may read it."""

    def __init__(self, memory: Memory, config: Config) -> None:
        self._memory, self._config = memory, config
        self._rows, self._beat_bytes = row_count(memory, config), row_beat_bytes(memory, config)
        self._pieces = row_bytes(memory, config) // self._beat_bytes
        self._index_pieces = _index_bytes(memory, config) // self._beat_bytes
        super().__init__({"fill": In(read_beats(config)), "read": In(row_port(memory, config))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fill, beat = self.fill, self.fill.payload
        data = self._own_bytes(m)
        most_pieces = self._pieces + self._index_pieces
        row, piece = Signal(range(self._rows)), Signal(range(most_pieces))
        valid, pieces, enables = Signal(), Signal(range(MOST_PIECES + 1)), Signal(most_pieces)
        plain = registered(m, data, "beat")
        written: Value = plain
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

        row_pieces: Value | int = self._pieces
        if self._index_pieces:
            is_sparse = Signal()
            with m.If(fill.valid):
                m.d.sync += is_sparse.eq(beat.sparse)
            row_pieces = Mux(is_sparse, most_pieces, self._pieces)
            self._add_ram(m, "indices", self.read.indices, row, plain, enables[self._pieces :])
        ends_row = piece + pieces == row_pieces
        m.d.sync += [piece.eq(Mux(ends_row, 0, piece + pieces)), row.eq(row + ends_row)]
        with m.If(fill.valid & beat.opens):
            m.d.sync += [piece.eq(0), row.eq(beat.address)]

        self._add_ram(m, "ram", self.read.data, row, written, enables[: self._pieces])
        return m

    def _add_ram(
        self, m: Module, name: str, output: Value, row: Value, written: Value, enables: Value
    ) -> None:
        role = self._memory if name == "ram" else name
        m.submodules[name] = ram = ScratchpadRam(role, bits=len(output), words=self._rows)
        read, write = ram.read_port(), ram.write_port(granularity=8 * self._beat_bytes)
        m.d.comb += [
            write.addr.eq(row),
            write.data.eq(written.replicate(len(output) // len(written))),
            write.en.eq(enables),
            read.addr.eq(self.read.row),
            read.en.eq(self.read.enable),
            output.eq(read.data),
        ]

    def _own_bytes(self, m: Module) -> Value:
        """Of the bus word. A narrow beat travels on its natural lanes."""
        beat, lanes = self.fill.payload, self._config.dram.bytes_per_cycle // self._beat_bytes
        next_lane, lane = Signal(range(lanes)), Signal(range(lanes))
        first_lane = beat.offset[exact_log2(self._beat_bytes) :]
        m.d.comb += lane.eq(Mux(beat.opens, first_lane, next_lane))
        with m.If(self.fill.valid):
            m.d.sync += next_lane.eq(lane + 1)
        return named(m, beat.data.word_select(lane, 8 * self._beat_bytes), "own_bytes")
