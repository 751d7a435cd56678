"""The loop nest of a compute instruction, one step a cycle."""

from enum import IntEnum
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import Alu, Elementwise, Result, Scan
from tilewright.accel.memories import vector_bytes
from tilewright.accel.sparse_weights import WEIGHTS_PER_VALUE
from tilewright.accel.timing import TABLE_FILL_BYTES, TABLE_FILL_STEPS
from tilewright.hw_rtl.design.activations import address_bits
from tilewright.hw_rtl.design.compute.alu.pieces import Pieces
from tilewright.hw_rtl.design.compute.operation import (
    is_running,
    operation_layout,
    streams_positions,
)
from tilewright.hw_rtl.design.compute.step import step_layout
from tilewright.hw_rtl.design.nest import Nest
from tilewright.hw_rtl.design.signals import at_most, low_ones, named, registered


class _Loop(IntEnum):
    """Innermost first. `ky` is inside `kx` because a depthwise window fills column by column.
    A gemm on the systolic array has the first two loops in place of `x` and `y`."""

    STREAMED_X = 0
    STREAMED_Y = 1
    K = 2
    KY = 3
    KX = 4
    X = 5
    LINE = 6  # of a scan: the lines that a row of results waits for
    Y = 7
    BLOCK = 8
    SETUP = 9  # advances once, before the first step


class Sequencer(wiring.Component):
    """`op` holds from the cycle of `setup` on. The first step is at stage 0 two cycles later."""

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
        op, step, config = self.op, self.step, self._config
        nest, is_alu = Nest(m, len(_Loop)), is_running(op, Alu, config)
        folds_lanes = is_alu & op.arithmetic.folds_lanes
        k_step = Mux(is_alu, Mux(folds_lanes, config.lanes, 1), self._step_inputs())
        k_step = named(m, k_step, "k_step")
        depth_left = nest.walk("depth_left", op.depth.shape(), op.depth, {_Loop.K: -k_step})
        channels_left = nest.walk(
            "channels_left", op.channels.shape(), op.channels, {_Loop.BLOCK: -op.block}
        )
        ky = nest.walk("ky", op.kernel_height.shape(), 1, {_Loop.KY: 1})
        kx = nest.walk("kx", op.kernel_width.shape(), 1, {_Loop.KX: 1})
        x = nest.walk("x", op.width.shape(), 1, {_Loop.X: 1})
        line = nest.walk("line", op.first_height.shape(), 1, {_Loop.LINE: 1})
        y = nest.walk("y", op.height.shape(), 1, {_Loop.Y: 1})
        at_end, scans = Signal(_Loop.SETUP), is_running(op, Scan, config)
        is_held = op.holds_other & ((x != 1) | (y != 1))
        streams = streams_positions(op, config)
        m.d.comb += [
            at_end[: _Loop.K].eq(self._count_streamed(nest)),
            at_end[_Loop.K].eq((depth_left <= k_step) | is_alu & ~op.arithmetic.folds),
            at_end[_Loop.KY].eq((ky == op.kernel_height) | scans | is_held),
            at_end[_Loop.KX].eq(kx == Mux(x == 1, op.first_width, op.advance)),
            at_end[_Loop.X].eq((x == op.width) | streams),
            at_end[_Loop.LINE].eq(~scans | (line == Mux(y == 1, op.first_height, op.y_advance))),
            at_end[_Loop.Y].eq((y == op.height) | streams),
            at_end[_Loop.BLOCK].eq(channels_left <= op.block),
        ]
        # The ALU may take several steps, or pieces, for one iteration of the loops.
        last_piece = Signal(init=1)
        is_last_term = at_end[_Loop.K : _Loop.X].all() & at_end[_Loop.LINE]
        closes = named(m, last_piece & is_last_term, "closes")
        fires, fills_table, entry = self._pace(m, closes, at_end)
        iterates = named(m, fires & last_piece, "iterates")
        for loop in range(_Loop.SETUP):
            m.d.comb += nest.advances[loop].eq(iterates & at_end[:loop].all() & ~at_end[loop])
        m.d.comb += nest.advances[_Loop.SETUP].eq(self.setup)

        opens = Signal()
        with m.If(self.setup | iterates & at_end[: _Loop.K].all()):
            m.d.sync += opens.eq(self.setup | closes)
        channels = Mux(at_end[_Loop.BLOCK], channels_left[: len(op.block)], op.block)
        m.d.sync += [
            step.valid.eq(fires),
            step.fills_table.eq(fills_table),
            step.opens.eq(opens),
            step.closes.eq(fires & closes),
            step.final.eq(at_end.all()),
            step.channels.eq(channels),
            step.opens_line.eq(scans & (x == 1) & (kx == 1)),
            step.first_line.eq((y == 1) & (line == 1)),
        ]
        self._address_rows(m, nest, fires, closes)
        terms = Mux(at_end[_Loop.K], depth_left[: len(k_step)], k_step)
        elements = named(m, Mux(op.gemm | folds_lanes, terms, channels), "elements")
        second = Signal()  # the step reads the second input
        m.d.comb += second.eq(is_running(op, Elementwise, config) & ~closes)
        repeats = named(m, Mux(second, op.other_repeats, op.input_repeats), "repeats")
        m.d.sync += [step.repeats.eq(repeats), step.of_other.eq(second)]
        first_address, second_address = self._address_input(m, nest, Mux(repeats, 1, elements))
        m.d.sync += self.address.eq(Mux(second, second_address, first_address))
        m.d.sync += step.other.eq(second_address)
        if config.units.alu:
            pieces = self._add_pieces(m, fires, at_end[_Loop.K], elements)
            with m.If(op.alu):
                m.d.comb += [last_piece.eq(pieces.last), second.eq(pieces.of_b)]
                m.d.sync += [
                    step.valid.eq(fires & pieces.combines),
                    step.opens.eq(opens & ~pieces.continues),
                    step.accumulator.eq(Mux(pieces.row_of_b, second_address, first_address)),
                ]
        with m.If(fills_table):
            m.d.sync += self.address.eq(op.table + entry * TABLE_FILL_BYTES)
        with m.If(~step.valid):
            m.d.comb += self.mask.eq(step.fills_table.replicate(TABLE_FILL_BYTES))
        return m

    def _step_inputs(self) -> Value | int:
        """Those that one step of a gemm takes."""
        rows = self._config.gemm.block_in
        if not self._config.gemm.is_sparse:
            return rows
        return Mux(self.op.sparse_gemm, WEIGHTS_PER_VALUE * rows, rows)

    def _count_streamed(self, nest: Nest) -> Value:
        """Whether each of the two innermost loops is at its end."""
        op = self.op
        if not self._config.gemm.is_systolic:
            return Const(0b11)
        x = nest.walk("streamed_x", op.width.shape(), 1, {_Loop.STREAMED_X: 1})
        y = nest.walk("streamed_y", op.height.shape(), 1, {_Loop.STREAMED_Y: 1})
        return Cat((x == op.width) | ~op.gemm, (y == op.height) | ~op.gemm)

    def _along_x(self, stride: Value) -> dict[_Loop, Value | int]:
        streamed = [_Loop.STREAMED_X] if self._config.gemm.is_systolic else []
        return dict.fromkeys([*streamed, _Loop.X], stride)

    def _along_y(self, stride: Value) -> dict[_Loop, Value | int]:
        streamed = [_Loop.STREAMED_Y] if self._config.gemm.is_systolic else []
        return dict.fromkeys([*streamed, _Loop.Y], stride)

    def _add_pieces(self, m: Module, fires: Value, last_term: Value, elements: Value) -> Pieces:
        m.submodules.alu = pieces = Pieces(self._config)
        m.d.comb += [
            pieces.op.eq(self.op),
            pieces.setup.eq(self.setup),
            pieces.advance.eq(fires),
            pieces.last_term.eq(last_term),
            pieces.elements.eq(elements),
        ]
        m.d.sync += self.step.alu.eq(pieces.step)
        return pieces

    def _pace(self, m: Module, closes: Value, at_end: Value) -> tuple[Signal, Signal, Signal]:
        """Whether a step is taken; whether table entries are read instead, and which."""
        fires, fills_table, entry = Signal(), Signal(), Signal(range(TABLE_FILL_STEPS))
        # The lanes need `last_turn + 1` cycles for a block, so blocks may not close more often.
        turns_left = Signal.like(self.op.last_turn)
        is_held_up = fills_table | self._wait_for_tiles(m, fills_table, fires, at_end)
        m.d.comb += fires.eq(self.stepping & ~is_held_up & (~closes | (turns_left == 0)))
        with m.If(self.setup | fires & (closes | streams_positions(self.op, self._config))):
            m.d.sync += turns_left.eq(self.op.last_turn)
        with m.Elif((turns_left != 0) & ~is_held_up):
            m.d.sync += turns_left.eq(turns_left - 1)
        with m.If(self.setup):
            looks_up = self.op.looks_up & self._config.units.lookup
            m.d.sync += [self.stepping.eq(1), fills_table.eq(looks_up)]
        with m.Elif(fills_table):
            m.d.sync += [entry.eq(entry + 1), fills_table.eq(~entry.all())]
        with m.Elif(fires & closes & at_end.all()):
            m.d.sync += self.stepping.eq(0)
        return fires, fills_table, entry

    def _wait_for_tiles(self, m: Module, fills_table: Value, fires: Value, at_end: Value) -> Value:
        """Whether a pass of the systolic array is due while the last one's tile still shifts in."""
        if not self._config.gemm.is_systolic:
            return Const(0)
        op, rows = self.op, self._config.gemm.block_in
        is_due, rows_left = Signal(), Signal(range(rows))
        begins = named(m, self.stepping & ~fills_table & is_due & (rows_left == 0), "begins")
        ends = fires & Mux(op.gemm, at_end[: _Loop.K].all(), at_end[: _Loop.BLOCK].all())
        m.d.sync += self.step.loads_tile.eq(begins)
        with m.If(begins):
            m.d.sync += [is_due.eq(0), rows_left.eq(rows - 1)]
        with m.Elif(rows_left != 0):
            m.d.sync += rows_left.eq(rows_left - 1)
        with m.If(self.setup | ends):
            m.d.sync += is_due.eq(op.weighted)
        return named(m, is_due & (rows_left != 0), "waits_for_tile")

    def _address_rows(self, m: Module, nest: Nest, fires: Value, closes: Value) -> None:
        op, step = self.op, self.step
        walks: dict[str, tuple[Value, dict[_Loop, Value | int]]] = {
            "output": (
                op.output,
                {
                    **self._along_x(op.output_x_stride),
                    **self._along_y(op.output_y_stride),
                    _Loop.BLOCK: op.output_block_stride,
                },
            ),
            "tile": (
                op.weights,
                {
                    _Loop.K: 1,
                    _Loop.KY: op.weights_ky_stride,
                    _Loop.KX: op.weights_kx_stride,
                    _Loop.BLOCK: op.weights_block_stride,
                },
            ),
            "parameters": (op.parameters, {_Loop.BLOCK: 1}),
        }
        for name, (first, strides) in walks.items():
            m.d.sync += step[name].eq(nest.walk(name, step[name].shape(), first, strides))
        accumulator = Signal.like(step.accumulator, reset_less=True)
        with m.If(self.setup | fires & (closes | streams_positions(op, self._config))):
            m.d.sync += accumulator.eq(Mux(self.setup, op.accumulator, accumulator + 1))
        m.d.sync += step.accumulator.eq(accumulator)
        if self._config.gemm.is_systolic:
            # Each pass goes over its block's rows again, and only partial sums take new ones.
            first_row = Signal.like(accumulator, name="first_row")
            has_own_rows = op.resume | (op.result == Result.PARTIAL)
            with m.If(self.setup):
                m.d.sync += first_row.eq(op.accumulator)
            with m.Elif(nest.advances[_Loop.BLOCK] & has_own_rows):
                m.d.sync += first_row.eq(accumulator + 1)
            with m.Elif(nest.advances[_Loop.K : _Loop.SETUP].any() & op.gemm):
                m.d.sync += accumulator.eq(first_row)

    def _address_input(self, m: Module, nest: Nest, wanted: Value) -> tuple[Value, Value]:
        """Mask `wanted` bytes, less any that are padding. Returns the two inputs' addresses."""
        op, size, config = self.op, len(self.mask), self._config
        k_stride = Mux(is_running(op, Alu, config), op.arithmetic.k_stride, self._step_inputs())
        # Wide enough never to wrap, however far into the padding a window reaches.
        position = signed(len(op.y_stride) + len(op.height) + 2)
        row_advances = named(
            m, nest.advances | nest.advances[_Loop.LINE] << _Loop.Y, "row_advances"
        )
        row_strides = {_Loop.KY: op.ky_stride, **self._along_y(op.y_stride)}
        row = nest.walk("row", position, -op.top, row_strides, row_advances)
        # To a sliding window, the next result is only more columns.
        column_advances = Signal.like(nest.advances)
        m.d.comb += column_advances.eq(nest.advances)
        with m.If(op.slides & nest.advances[_Loop.X]):
            m.d.comb += column_advances.eq(1 << _Loop.KX)
        column_strides = {_Loop.K: k_stride, _Loop.KX: op.kx_stride, **self._along_x(op.x_stride)}
        column = nest.walk("column", position, -op.left, column_strides, column_advances)
        shape = op.input.shape()
        origin = nest.walk("origin", shape, op.input, {_Loop.BLOCK: op.input_block_stride})
        other_strides = {
            **self._along_x(op.other_x_stride),
            **self._along_y(op.other_y_stride),
            _Loop.BLOCK: op.other_block_stride,
        }
        other = nest.walk("other", shape, op.other, other_strides)

        # A gemm's bytes are successive columns; the channels of other taps share one.
        room = named(m, op.column_limit - column, "room")
        before = Mux(column < 0, Mux(op.gemm, at_most((-column).as_unsigned(), size), size), 0)
        within = Mux(op.gemm, at_most(room.as_unsigned(), size), size)
        inside = (row >= 0) & (row < op.row_limit) & (room > 0)
        bounds = {"wanted": wanted, "within": Mux(inside, within, 0), "before": before}
        masks = {name: low_ones(registered(m, n, name), size) for name, n in bounds.items()}
        m.d.comb += self.mask.eq(masks["wanted"] & masks["within"] & ~masks["before"])
        return named(m, (origin + row + column)[: shape.width], "input"), other
