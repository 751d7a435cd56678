"""The loop nest of a compute instruction, one step a cycle."""

from typing import Any

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import Alu, Elementwise, Scan
from tilewright.accel.memories import vector_bytes
from tilewright.accel.timing import TABLE_FILL_STEPS
from tilewright.hw_rtl.design.activations import address_bits
from tilewright.hw_rtl.design.compute.addresses import Addresses, Loop
from tilewright.hw_rtl.design.compute.alu.pieces import Pieces
from tilewright.hw_rtl.design.compute.operation import (
    is_running,
    operation_layout,
    streams_positions,
)
from tilewright.hw_rtl.design.compute.step import step_layout
from tilewright.hw_rtl.design.nest import Loops
from tilewright.hw_rtl.design.signals import named


class Sequencer(wiring.Component):
    """`op` holds from the cycle of `setup` on. The loops reach the first step a cycle later, and
    its addresses are worked out in the next. It is at stage 0 three cycles after `setup`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "setup": In(1),
                "stepping": Out(1),
                "step": Out(step_layout(config)),
                "address": Out(address_bits(config)),
                "mask": Out(vector_bytes(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, config = self.op, self._config
        m.submodules.addresses = addresses = Addresses(config)
        loops = Loops(m, Loop.SETUP, self.setup)
        at_end, at_start, step = loops.at_end, loops.at_start, addresses.counted
        channels, terms = self._count(loops)
        # The ALU may take several steps, or pieces, for one iteration of the loops.
        last_piece = Signal(init=1)
        is_last_term = at_end[Loop.K : Loop.X].all() & at_end[Loop.LINE]
        closes = named(m, last_piece & is_last_term, "closes")
        fires, fills_table, entry = self._pace(m, closes, at_end, step.loads_tile)
        m.d.comb += loops.iterates.eq(fires & last_piece)

        opens, scans = Signal(), is_running(op, Scan, config)
        with m.If(self.setup | loops.iterates & at_end[: Loop.K].all()):
            m.d.sync += opens.eq(self.setup | closes)
        folds_lanes = is_running(op, Alu, config) & op.arithmetic.folds_lanes
        elements = named(m, Mux(op.gemm | folds_lanes, terms, channels), "elements")
        second = Signal()  # the step reads the second input
        m.d.comb += second.eq(is_running(op, Elementwise, config) & ~at_end[Loop.KY])
        m.d.sync += [
            step.valid.eq(fires),
            step.fills_table.eq(fills_table),
            step.opens.eq(opens),
            step.closes.eq(fires & closes),
            step.final.eq(at_end.all()),
            step.channels.eq(channels),
            step.opens_line.eq(scans & at_start[Loop.X] & at_start[Loop.KX]),
            step.first_line.eq(at_start[Loop.Y] & at_start[Loop.LINE]),
            step.repeats.eq(Mux(second, op.other_repeats, op.input_repeats)),
            step.of_other.eq(second),
            addresses.advances.eq(loops.advances),
            addresses.elements.eq(elements),
            addresses.entry.eq(entry),
        ]
        if config.units.alu:
            pieces = self._add_pieces(m, fires, at_end[Loop.K], elements)
            m.d.sync += [step.alu.eq(pieces.step), addresses.row_of_other.eq(pieces.row_of_b)]
            m.d.comb += last_piece.eq(pieces.last)
            with m.If(op.alu):
                m.d.comb += second.eq(pieces.of_b)
            m.d.sync += [
                step.valid.eq(fires & pieces.combines),
                step.opens.eq(opens & ~pieces.continues),
            ]
        m.d.comb += [
            addresses.op.eq(op),
            self.step.eq(addresses.step),
            self.address.eq(addresses.address),
            self.mask.eq(addresses.mask),
        ]
        return m

    def _count(self, loops: Loops) -> tuple[Value, Value]:
        """Returns the channels of this iteration's block, and its terms of `depth`."""
        op, config = self.op, self._config
        scans, streams = is_running(op, Scan, config), streams_positions(op, config)
        if config.gemm.is_systolic:
            loops.count(Loop.STREAMED_X, "streamed_x", op.width, once=~streams)
            loops.count(Loop.STREAMED_Y, "streamed_y", op.height, once=~streams)
        has_no_terms = is_running(op, Alu, config) & ~op.arithmetic.folds
        depth_left = loops.count(Loop.K, "depth", op.depth, op.k_step, once=has_no_terms)
        new_row, new_block = loops.restarts(Loop.X), loops.restarts(Loop.Y)
        is_held = op.holds_other & ~(new_row & new_block)
        loops.count(Loop.KY, "ky", op.kernel_height, once=scans | is_held)
        loops.count(Loop.KX, "kx", Mux(new_row, op.first_width, op.advance))
        loops.count(Loop.X, "x", op.width, once=streams)
        if config.has_line_buffers:
            loops.count(Loop.LINE, "lines", Mux(new_block, op.first_height, op.y_advance))
        loops.count(Loop.Y, "y", op.height, once=streams)
        channels_left = loops.count(Loop.BLOCK, "channels", op.channels, op.block)
        return (
            loops.taken(Loop.BLOCK, channels_left, op.block),
            loops.taken(Loop.K, depth_left, op.k_step),
        )

    def _add_pieces(self, m: Module, fires: Value, last_term: Value, elements: Value) -> Pieces:
        m.submodules.alu = pieces = Pieces(self._config)
        m.d.comb += [
            pieces.op.eq(self.op),
            pieces.setup.eq(self.setup),
            pieces.advance.eq(fires),
            pieces.last_term.eq(last_term),
            pieces.elements.eq(elements),
        ]
        return pieces

    def _pace(
        self, m: Module, closes: Value, at_end: Value, loads_tile: Value
    ) -> tuple[Signal, Signal, Signal]:
        """Whether a step is taken; whether table entries are read instead, and which."""
        op, config = self.op, self._config
        fires, fills_table, entry = Signal(), Signal(), Signal(range(TABLE_FILL_STEPS))
        # The lanes need `last_turn + 1` cycles for a block, so blocks may not close more often.
        turns_left, may_close = Signal.like(op.last_turn), Signal()
        is_held_up = fills_table | self._wait_for_tiles(m, fills_table, fires, at_end, loads_tile)
        m.d.comb += fires.eq(self.stepping & ~is_held_up & (~closes | may_close))
        with m.If(self.setup | fires & (closes | streams_positions(op, config))):
            m.d.sync += [turns_left.eq(op.last_turn), may_close.eq(op.last_turn == 0)]
        with m.Elif(~may_close & ~is_held_up):
            m.d.sync += [turns_left.eq(turns_left - 1), may_close.eq(turns_left == 1)]
        with m.If(self.setup):
            m.d.sync += [self.stepping.eq(1), fills_table.eq(op.looks_up & config.units.lookup)]
        with m.Elif(fills_table):
            m.d.sync += [entry.eq(entry + 1), fills_table.eq(~entry.all())]
        with m.Elif(fires & closes & at_end.all()):
            m.d.sync += self.stepping.eq(0)
        return fires, fills_table, entry

    def _wait_for_tiles(
        self, m: Module, fills_table: Value, fires: Value, at_end: Value, loads_tile: Value
    ) -> Value:
        """Whether a pass of the systolic array is due while the last one's tile still shifts in."""
        if not self._config.gemm.is_systolic:
            return Const(0)
        op, rows = self.op, self._config.gemm.block_in
        is_due, rows_left = Signal(), Signal(range(rows))
        begins = named(m, self.stepping & ~fills_table & is_due & (rows_left == 0), "begins")
        ends = fires & Mux(op.gemm, at_end[: Loop.K].all(), at_end[: Loop.BLOCK].all())
        m.d.sync += loads_tile.eq(begins)
        with m.If(begins):
            m.d.sync += [is_due.eq(0), rows_left.eq(rows - 1)]
        with m.Elif(rows_left != 0):
            m.d.sync += rows_left.eq(rows_left - 1)
        with m.If(self.setup | ends):
            m.d.sync += is_due.eq(op.weighted)
        return named(m, is_due & (rows_left != 0), "waits_for_tile")
