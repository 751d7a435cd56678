"""The unit that rearranges bytes on chip."""

from enum import IntEnum
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.memory import Memory as Ram
from amaranth.utils import exact_log2

from tilewright.accel.isa import MAX_BYTE_STEP, Move, Transpose
from tilewright.accel.timing import move_channels
from tilewright.hw_rtl.design.activations import READ_LATENCY
from tilewright.hw_rtl.design.nest import Nest
from tilewright.hw_rtl.design.signals import (
    at_most,
    bytes_of,
    low_ones,
    named,
    stages,
)
from tilewright.hw_rtl.design.unit import UnitComponent

_LONG_STEPS = range(2, MAX_BYTE_STEP + 1)


class _Loop(IntEnum):
    """Innermost first. A transpose takes `C` and `X` in square blocks of `lanes` lines."""

    LINE = 0
    C = 1
    X = 2
    Y = 3
    SETUP = 4


class Mover(UnitComponent):
    """Each step of a move reads a vector and writes it. A transpose reads the lines of a block into
    a buffer, and then writes the buffer's columns."""

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op = self.hold(m, Move)  # The fields of a transpose are the first of these.
        transposes = Signal()
        with m.If(self.start):
            m.d.sync += transposes.eq(self.word.opcode == Transpose.opcode)
            with m.If(self.word.opcode == Transpose.opcode):
                m.d.sync += [op.input_step.eq(1), op.output_step.eq(1)]
        step = stages(m, self._walk(m, op, transposes), READ_LATENCY, "step")[-1]

        lanes = self.config.lanes
        vector = _restrided(m, op, bytes_of(self.inputs.data)[:lanes])
        m.d.sync += [
            self.results.address.eq(step.target),
            self.results.mask.eq(_mask(m, step.writes, op.output_step, lanes, "written")),
            self.results.data.eq(self._transposed(m, transposes, step, vector)),
        ]
        m.d.comb += self.retire.eq(step.final)
        return m

    def _walk(self, m: Module, op: Any, transposes: Value) -> Any:
        """Drives the read port, and returns the step that it is at."""
        lanes, nest = self.config.lanes, Nest(m, len(_Loop))
        block, source_bytes, target_bytes = self._block(m, op)
        columns = named(m, Mux(transposes, lanes, 1), "columns")
        channels_left = nest.walk(
            "channels_left", op.channels.shape(), op.channels, {_Loop.C: -block}
        )
        width_left = nest.walk("width_left", op.width.shape(), op.width, {_Loop.X: -columns})
        y = nest.walk("y", op.height.shape(), 1, {_Loop.Y: 1})
        at_end = Signal(_Loop.SETUP)
        channels = named(m, Mux(at_end[_Loop.C], channels_left[: len(block)], block), "channels")
        width = named(m, at_most(width_left, lanes), "width")

        setup, draining, line = Signal(), Signal(), Signal(range(lanes))
        is_filled = named(m, line.all() | (line + 1 == channels_left), "is_filled")
        is_drained = named(m, line.all() | (line + 1 == width_left), "is_drained")
        is_last_line = named(m, Mux(draining, is_drained, is_filled), "is_last_line")
        reads = named(m, self.stepping & ~draining, "reads")
        writes = named(m, self.stepping & (draining | ~transposes), "writes")
        m.d.comb += [
            at_end[_Loop.LINE].eq(~transposes | draining & is_drained),
            at_end[_Loop.C].eq(channels_left <= block),
            at_end[_Loop.X].eq(width_left <= columns),
            at_end[_Loop.Y].eq(y == op.height),
            nest.advances[_Loop.SETUP].eq(setup),
        ]
        for loop in range(_Loop.SETUP):
            m.d.comb += nest.advances[loop].eq(writes & at_end[:loop].all() & ~at_end[loop])
        final = named(m, self.stepping & at_end.all(), "final")
        m.d.sync += [setup.eq(self.start), self.stepping.eq(setup | self.stepping & ~final)]
        with m.If(self.stepping & transposes):
            m.d.sync += [
                line.eq(Mux(is_last_line, 0, line + 1)),
                draining.eq(draining ^ is_last_line),
            ]

        # The lines of one block of channels follow those of the last, so each read moves on.
        source_advances = named(m, Cat(0, reads, nest.advances[_Loop.X :]), "source_advances")
        source_strides = {
            _Loop.C: Mux(transposes, op.x_stride, source_bytes),
            _Loop.X: Mux(transposes, lanes, op.x_stride),
            _Loop.Y: op.y_stride,
        }
        target_strides = {
            _Loop.LINE: op.output_x_stride,
            _Loop.C: target_bytes,
            _Loop.X: Mux(
                transposes, op.output_x_stride.shift_left(exact_log2(lanes)), op.output_x_stride
            ),
            _Loop.Y: op.output_y_stride,
        }
        address = op.input.shape()
        source = nest.walk("source", address, op.input, source_strides, source_advances)
        layout = {"writes": len(block), "line": len(line), "target": address, "final": 1}
        step, read = Signal(data.StructLayout(layout)), Signal.like(block)
        m.d.sync += [
            self.inputs.address.eq(source),
            read.eq(Mux(reads, Mux(transposes, width, channels), 0)),
            step.writes.eq(Mux(writes, channels, 0)),
            step.line.eq(line),
            step.target.eq(nest.walk("target", address, op.output, target_strides)),
            step.final.eq(final),
        ]
        m.d.comb += self.inputs.mask.eq(_mask(m, read, op.input_step, lanes, "read"))
        return step

    def _block(self, m: Module, op: Any) -> list[Signal]:
        """The channels of a whole step, and how far it moves the source and the target."""
        lanes = self.config.lanes
        block = Signal(range(lanes + 1))
        source, target = (Signal(range(lanes + MAX_BYTE_STEP), name=n) for n in ("read", "written"))
        m.d.sync += [block.eq(lanes), target.eq(lanes), source.eq(Mux(op.input_step, lanes, 0))]
        for size in _LONG_STEPS:
            channels = move_channels(self.config, size)
            with m.If(op.input_step == size):
                m.d.sync += [block.eq(channels), source.eq(channels * size), target.eq(channels)]
            with m.If(op.output_step == size):
                m.d.sync += [block.eq(channels), source.eq(channels), target.eq(channels * size)]
        return [block, source, target]

    def _transposed(self, m: Module, transposes: Value, step: Any, vector: list[Value]) -> Value:
        """Byte x of line c is kept in memory `(x + c) % lanes`, so that a column, too, has one byte
        in each memory. One rotator serves both ways, and passes a move's vector as it is."""
        lanes = self.config.lanes
        drains = named(m, transposes & step.writes.any(), "drains")
        rotated = Signal(8 * lanes)
        for lane in range(lanes):
            m.submodules[f"lines_{lane}"] = ram = Ram(shape=8, depth=lanes, init=[])
            read, write = ram.read_port(domain="comb"), ram.write_port()
            m.d.comb += [
                write.en.eq(self.inputs.data_mask[0]),
                write.addr.eq(step.line),
                write.data.eq(rotated.word_select(lane, 8)),
                read.addr.eq(lane - step.line),
            ]
            vector[lane] = Mux(drains, read.data, vector[lane])
        word = named(m, Cat(vector), "unrotated")
        for level, bit in enumerate(named(m, Mux(drains, step.line, (-step.line)[:-1]), "turn")):
            word = named(m, Mux(bit, word.rotate_right(8 << level), word), f"rotated_{level}")
        m.d.comb += rotated.eq(word)
        return rotated


def _restrided(m: Module, op: Any, read: list[Value]) -> list[Value]:
    """The bytes that were read, where they are to be written. The gaps hold anything."""
    placed = [Signal(8, name=f"placed_{lane}") for lane in range(len(read))]
    m.d.comb += Cat(placed).eq(Cat(read))
    with m.If(op.input_step == 0):
        m.d.comb += [byte.eq(read[0]) for byte in placed]
    for size in _LONG_STEPS:
        with m.If(op.input_step == size):
            m.d.comb += [to.eq(byte) for to, byte in zip(placed, read[::size], strict=False)]
        with m.If(op.output_step == size):
            m.d.comb += [to.eq(byte) for to, byte in zip(placed[::size], read, strict=False)]
    return list(placed)


def _mask(m: Module, channels: Value, byte_step: Value, lanes: int, name: str) -> Signal:
    """A bit for each of some channels that lie `byte_step` apart."""
    real, mask = named(m, low_ones(channels, lanes), f"{name}_real"), Signal(lanes, name=name)
    with m.Switch(byte_step):
        with m.Case(0):
            m.d.comb += mask.eq(real[0])
        for size in _LONG_STEPS:
            with m.Case(size):
                m.d.comb += mask.eq(Cat(Cat(bit, Const(0, size - 1)) for bit in real))
        with m.Default():
            m.d.comb += mask.eq(real)
    return mask
