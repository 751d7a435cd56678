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
from tilewright.hw_rtl.design.nest import Loops, Nest
from tilewright.hw_rtl.design.signals import (
    bytes_from,
    bytes_of,
    delayed,
    low_ones,
    named,
    registered,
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
        op, transposes, block = self._hold_instruction(m)
        counted, advances = self._count(m, op, transposes, block)
        *_, arriving, step = stages(
            m, self._address(m, op, transposes, counted, advances), READ_LATENCY + 1, "step"
        )
        lanes = self.config.lanes
        vector = _restrided(m, op, bytes_of(self.inputs.data)[:lanes])
        vector = bytes_of(registered(m, Cat(vector), "vector"))
        m.d.sync += [
            self.results.address.eq(step.target),
            self.results.mask.eq(_mask(m, step.writes, op.output_step, lanes, "written")),
            self.results.data.eq(self._transposed(m, transposes, arriving, vector)),
        ]
        m.d.comb += self.retire.eq(step.final)
        return m

    def _hold_instruction(self, m: Module) -> tuple[Any, Signal, Signal]:
        """Its fields, whether it is a transpose, and the channels of a whole step. Until one starts
        they take every word, so that `start` has few loads."""
        given, lanes = self.word[Move.mnemonic], self.config.lanes
        op = Signal.like(given, name="op", reset_less=True)
        busy, transposes, block = Signal(), Signal(), Signal(range(lanes + 1))
        m.d.sync += busy.eq(self.start | busy & ~self.retire)
        with m.If(~busy):
            m.d.sync += [op.eq(given), transposes.eq(0), block.eq(lanes)]
            for size in _LONG_STEPS:
                with m.If((given.input_step == size) | (given.output_step == size)):
                    m.d.sync += block.eq(move_channels(self.config, size))
            with m.If(self.word.opcode == Transpose.opcode):  # It has the first of a move's fields.
                m.d.sync += [transposes.eq(1), block.eq(lanes)]
                m.d.sync += [op.input_step.eq(1), op.output_step.eq(1)]
        return op, transposes, block

    def _count(self, m: Module, op: Any, transposes: Value, block: Value) -> tuple[Any, Value]:
        """The step that the loops were at a cycle ago, and how they then advanced."""
        lanes, setup = self.config.lanes, delayed(m, self.start, 1)
        loops = Loops(m, _Loop.SETUP, setup)
        at_end, columns = loops.at_end, named(m, Mux(transposes, lanes, 1), "columns")
        channels_left = loops.count(_Loop.C, "channels", op.channels, block)
        width_left = loops.count(_Loop.X, "width", op.width, columns)
        loops.count(_Loop.Y, "y", op.height)

        draining, line = Signal(), Signal(range(lanes))
        lines = Signal(range(lanes), init=1)  # those so far, with this one; it wraps

        def is_last_of(loop: _Loop, left: Value) -> Value:
            return line.all() | loops.is_last[loop] & (lines == left[: len(lines)])

        is_drained = named(m, is_last_of(_Loop.X, width_left), "is_drained")
        is_last_line = Mux(draining, is_drained, is_last_of(_Loop.C, channels_left))
        reads = named(m, self.stepping & ~draining, "reads")
        m.d.comb += [
            loops.iterates.eq(self.stepping & (draining | ~transposes)),
            at_end[_Loop.LINE].eq(~transposes | is_drained),
        ]
        final = named(m, loops.iterates & at_end.all(), "final")
        m.d.sync += self.stepping.eq(setup | self.stepping & ~final)
        with m.If(self.stepping & transposes):
            m.d.sync += [line.eq(lines), lines.eq(lines + 1)]
            with m.If(is_last_line):
                m.d.sync += [line.eq(0), lines.eq(1), draining.eq(~draining)]

        channels = named(m, loops.taken(_Loop.C, channels_left, block), "channels")
        width = loops.taken(_Loop.X, width_left, lanes)
        step = Signal(self._step_layout(), name="counted")
        m.d.sync += [
            step.reads.eq(Mux(reads, Mux(transposes, width, channels), 0)),
            step.writes.eq(Mux(loops.iterates, channels, 0)),
            step.line.eq(line),
            step.final.eq(final),
        ]
        return step, delayed(m, loops.advances, 1)

    def _step_layout(self) -> data.StructLayout:
        count = range(self.config.lanes + 1)
        return data.StructLayout(
            {
                "reads": count,
                "writes": count,
                "line": range(self.config.lanes),
                "target": len(self.results.address),
                "final": 1,
            }
        )

    def _address(self, m: Module, op: Any, transposes: Value, counted: Any, advances: Value) -> Any:
        """Drives the read port, and returns the step that it is at."""
        lanes, nest = self.config.lanes, Nest(m, len(_Loop))
        m.d.comb += nest.advances.eq(advances)
        source_bytes, target_bytes = self._spans(m, op)
        # The lines of one block of channels follow those of the last, so each read moves on.
        outer = nest.advances[_Loop.X :]
        reads = counted.reads.any() & ~outer.any()
        source_advances = named(m, Cat(0, reads, outer), "source_advances")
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
        address, step = op.input.shape(), Signal.like(counted, name="step")
        source = nest.walk("source", address, op.input, source_strides, source_advances)
        m.d.sync += [
            self.inputs.address.eq(source),
            self.inputs.mask.eq(_mask(m, counted.reads, op.input_step, lanes, "read")),
            step.eq(counted),
            step.target.eq(nest.walk("target", address, op.output, target_strides)),
        ]
        return step

    def _spans(self, m: Module, op: Any) -> tuple[Signal, Signal]:
        """How far a whole step moves the source and the target."""
        lanes = self.config.lanes
        source, target = (Signal(range(lanes + MAX_BYTE_STEP), name=n) for n in ("read", "written"))
        m.d.sync += [target.eq(lanes), source.eq(Mux(op.input_step, lanes, 0))]
        for size in _LONG_STEPS:
            channels = move_channels(self.config, size)
            with m.If(op.input_step == size):
                m.d.sync += [source.eq(channels * size), target.eq(channels)]
            with m.If(op.output_step == size):
                m.d.sync += [source.eq(channels), target.eq(channels * size)]
        return source, target

    def _transposed(self, m: Module, transposes: Value, coming: Any, vector: list[Value]) -> Value:
        """Byte x of line c is kept in memory `(x + c) % lanes`, so that a column, too, has one byte
        in each memory. One rotator serves both ways, and passes a move's vector as it is."""
        lanes, line = self.config.lanes, registered(m, coming.line, "line")
        will_drain = named(m, transposes & coming.writes.any(), "will_drain")
        drains, fills = registered(m, will_drain, "drains"), delayed(m, coming.reads.any(), 1)
        turn = registered(m, Mux(will_drain, coming.line, -coming.line)[: len(line)], "turn")
        rotated = Signal(8 * lanes)
        for lane in range(lanes):
            m.submodules[f"lines_{lane}"] = ram = Ram(shape=8, depth=lanes, init=[])
            read, write = ram.read_port(domain="comb"), ram.write_port()
            m.d.comb += [
                write.en.eq(fills),
                write.addr.eq(line),
                write.data.eq(rotated.word_select(lane, 8)),
            ]
            m.d.sync += read.addr.eq(lane - coming.line)
            vector[lane] = Mux(drains, read.data, vector[lane])
        m.d.comb += rotated.eq(bytes_from(m, Cat(vector), turn, lanes))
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
