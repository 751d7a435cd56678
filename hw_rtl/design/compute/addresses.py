"""Where each step of a compute instruction reads and writes."""

from enum import IntEnum
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from tilewright.accel.config import Config
from tilewright.accel.isa import Alu, Result
from tilewright.accel.memories import vector_bytes
from tilewright.accel.timing import TABLE_FILL_BYTES, TABLE_FILL_STEPS
from tilewright.hw_rtl.design.activations import address_bits
from tilewright.hw_rtl.design.compute.operation import (
    is_running,
    operation_layout,
    streams_positions,
)
from tilewright.hw_rtl.design.compute.step import step_layout
from tilewright.hw_rtl.design.nest import Nest
from tilewright.hw_rtl.design.signals import is_less, low_ones, named, registered


class Loop(IntEnum):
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


_Strides = dict[Loop, Value | int]


class Addresses(wiring.Component):
    """A cycle after `counted`, `step` is the same with its places, and has `address` and `mask`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "counted": In(step_layout(config)),
                "advances": In(len(Loop)),  # from `counted` to the next step
                "elements": In(range(vector_bytes(config) + 1)),
                "entry": In(range(TABLE_FILL_STEPS)),  # of a step that fills the table
                "row_of_other": In(1),  # any row that the ALU reads is of its second operand
                "step": Out(step_layout(config)),
                "address": Out(address_bits(config)),
                "mask": Out(vector_bytes(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, counted, nest = self.op, self.counted, Nest(m, len(Loop))
        m.d.comb += nest.advances.eq(self.advances)
        m.d.sync += self.step.eq(counted)
        self._walk_rows(m, nest)
        self._count_partial_sums(m)
        row, column = self._walk_window(m, nest)
        origin = nest.walk(
            "origin", op.input.shape(), op.input, {Loop.BLOCK: op.input_block_stride}
        )
        first = named(m, (origin + row + column)[: len(origin)], "input")
        strides = self._by_position(op.other_x_stride, op.other_y_stride, op.other_block_stride)
        other = nest.walk("other", op.input.shape(), op.other, strides)
        wanted = low_ones(Mux(counted.repeats, 1, self.elements), len(self.mask))
        m.d.sync += [
            self.step.other.eq(other),
            self.address.eq(Mux(counted.of_other, other, first)),
            self.mask.eq(Mux(counted.valid, wanted & self._in_image(m, row, column), 0)),
        ]
        with m.If(is_running(op, Alu, self._config)):
            m.d.sync += self.step.accumulator.eq(Mux(self.row_of_other, other, first))
        with m.If(counted.fills_table):
            m.d.sync += [
                self.address.eq(op.table + self.entry * TABLE_FILL_BYTES),
                self.mask.eq((1 << TABLE_FILL_BYTES) - 1),
            ]
        return m

    def _along_x(self, stride: Value) -> _Strides:
        streamed = [Loop.STREAMED_X] if self._config.gemm.is_systolic else []
        return dict.fromkeys([*streamed, Loop.X], stride)

    def _along_y(self, stride: Value) -> _Strides:
        streamed = [Loop.STREAMED_Y] if self._config.gemm.is_systolic else []
        return dict.fromkeys([*streamed, Loop.Y], stride)

    def _by_position(self, x_stride: Value, y_stride: Value, block_stride: Value) -> _Strides:
        return {**self._along_x(x_stride), **self._along_y(y_stride), Loop.BLOCK: block_stride}

    def _walk_rows(self, m: Module, nest: Nest) -> None:
        op, step = self.op, self.step
        walks: dict[str, tuple[Value, _Strides]] = {
            "output": (
                op.output,
                self._by_position(op.output_x_stride, op.output_y_stride, op.output_block_stride),
            ),
            "tile": (
                op.weights,
                {
                    Loop.K: 1,
                    Loop.KY: op.weights_ky_stride,
                    Loop.KX: op.weights_kx_stride,
                    Loop.BLOCK: op.weights_block_stride,
                },
            ),
            "parameters": (op.parameters, {Loop.BLOCK: 1}),
        }
        for name, (first, strides) in walks.items():
            m.d.sync += step[name].eq(nest.walk(name, step[name].shape(), first, strides))

    def _count_partial_sums(self, m: Module) -> None:
        op, advances, counted = self.op, self.advances, self.counted
        row, setup = Signal.like(counted.accumulator, reset_less=True), advances[Loop.SETUP]
        with m.If(setup | counted.closes | counted.valid & streams_positions(op, self._config)):
            m.d.sync += row.eq(Mux(setup, op.accumulator, row + 1))
        m.d.sync += self.step.accumulator.eq(row)
        if self._config.gemm.is_systolic:
            # Each pass goes over its block's rows again, and only partial sums take new ones.
            first_row = Signal.like(row, name="first_row")
            has_own_rows = op.resume | (op.result == Result.PARTIAL)
            with m.If(setup):
                m.d.sync += first_row.eq(op.accumulator)
            with m.Elif(advances[Loop.BLOCK] & has_own_rows):
                m.d.sync += first_row.eq(row + 1)
            with m.Elif(advances[Loop.K : Loop.SETUP].any() & op.gemm):
                m.d.sync += row.eq(first_row)

    def _walk_window(self, m: Module, nest: Nest) -> tuple[Signal, Signal]:
        """The row and the column of a tap."""
        op, advances = self.op, self.advances
        # Wide enough never to wrap, however far into the padding a window reaches.
        position = signed(len(op.y_stride) + len(op.height) + 2)
        top, left = (registered(m, -op[name], f"less_{name}") for name in ("top", "left"))
        row_advances = named(m, advances | advances[Loop.LINE] << Loop.Y, "row_advances")
        row_strides = {Loop.KY: op.ky_stride, **self._along_y(op.y_stride)}
        # To a sliding window, the next result is only more columns.
        slides = op.slides & advances[Loop.X]
        column_advances = Signal.like(advances)
        m.d.comb += [
            column_advances.eq(advances),
            column_advances[Loop.KX].eq(advances[Loop.KX] | slides),
            column_advances[Loop.X].eq(advances[Loop.X] & ~slides),
        ]
        column_strides = {Loop.K: op.k_stride, Loop.KX: op.kx_stride, **self._along_x(op.x_stride)}
        return (
            nest.walk("row", position, top, row_strides, row_advances),
            nest.walk("column", position, left, column_strides, column_advances),
        )

    def _in_image(self, m: Module, row: Value, column: Value) -> Value:
        """A bit for each byte that is no padding. A gemm's bytes are successive columns, and the
        channels of other taps share one. Only an edge that is near needs its exact distance, so
        no wide test waits for another."""
        op, size = self.op, len(self.mask)
        bits = ceil_log2(size)
        is_near_start = op.gemm & column[bits:].all()
        from_start = Cat(column[:bits] >= (1 << bits) - byte for byte in range(size))
        after_start = Mux(column[-1], Mux(is_near_start, from_start, 0), -1)
        near_end = registered(m, op.column_limit - (1 << bits), "near_end")
        is_near_end = op.gemm & is_less(near_end, column)
        to_end = low_ones((op.column_limit[:bits] - column[:bits])[:bits], size)
        is_inside = ~row[-1] & is_less(row, op.row_limit) & is_less(column, op.column_limit)
        inside = Mux(is_inside, after_start & Mux(is_near_end, to_end, -1), 0)
        return named(m, inside[:size], "in_image")
