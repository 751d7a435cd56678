"""The weight and parameter scratchpads: filled beat by beat, read a whole row at a time."""

import math
from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory as Ram
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.memories import Memory, row_bytes, row_count
from tilewright.hw_rtl.design.bus_layouts import read_beats


def beat_bytes(memory: Memory, config: Config) -> int:
    """Beats are narrowed until none straddles two rows."""
    return math.gcd(row_bytes(memory, config), config.dram.bytes_per_cycle)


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
    def __init__(self, memory: Memory, config: Config) -> None:
        self._rows, self._beat_bytes = row_count(memory, config), beat_bytes(memory, config)
        self._pieces = row_bytes(memory, config) // self._beat_bytes
        self._lanes = config.dram.bytes_per_cycle // self._beat_bytes
        super().__init__({"fill": In(read_beats(config)), "read": In(row_port(memory, config))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat, beat_bits = self.fill.payload, 8 * self._beat_bytes
        m.submodules.ram = ram = Ram(shape=len(self.read.data), depth=self._rows, init=[])
        read, write = ram.read_port(), ram.write_port(granularity=beat_bits)

        next_row, row = Signal(range(self._rows)), Signal(range(self._rows))
        next_lane, lane = Signal(range(self._lanes)), Signal(range(self._lanes))
        # Transfers fill whole rows, so each one finds `piece` at zero.
        piece = Signal(range(self._pieces))
        m.d.comb += [
            row.eq(Mux(beat.opens, beat.address, next_row)),
            lane.eq(Mux(beat.opens, beat.offset[exact_log2(self._beat_bytes) :], next_lane)),
        ]
        with m.If(self.fill.valid):
            ends_row = piece == self._pieces - 1
            m.d.sync += [
                piece.eq(Mux(ends_row, 0, piece + 1)),
                next_row.eq(row + ends_row),
                next_lane.eq(lane + 1),
            ]
        m.d.comb += [
            write.addr.eq(row),
            write.data.eq(beat.data.word_select(lane, beat_bits).replicate(self._pieces)),
            write.en.eq(self.fill.valid << piece),
            read.addr.eq(self.read.row),
            read.en.eq(self.read.enable),
            self.read.data.eq(read.data),
        ]
        return m
