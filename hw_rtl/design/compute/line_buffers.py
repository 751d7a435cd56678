"""The earlier lines of a scan's window."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory as Ram
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.timing import LINE_COLUMNS, scanned_lines
from tilewright.hw_rtl.design.compute.array import OPERAND
from tilewright.hw_rtl.design.compute.step import step_layout
from tilewright.hw_rtl.design.signals import registered


class LineBuffers(wiring.Component):
    """`newest` is the window's next column. Its last line is `inputs`, and each line before that is
    what the next one was at this column a line ago, or padding. With no `lines`, all but the
    last are zeros."""

    def __init__(self, config: Config) -> None:
        lines, columns = scanned_lines(config), config.gemm.block_out
        super().__init__(
            {
                "lines": In(range(lines + 1)),
                "coming": In(step_layout(config)),  # a cycle before `step`
                "step": In(step_layout(config)),
                "inputs": In(OPERAND).array(columns),
                "newest": Out(OPERAND).array(lines, columns),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        column, next_column = Signal(range(LINE_COLUMNS)), Signal(range(LINE_COLUMNS))
        m.d.comb += column.eq(Mux(self.coming.opens_line, 0, next_column))
        with m.If(self.coming.valid):
            m.d.sync += next_column.eq(column + 1)
        written, inputs = registered(m, column, "written"), Cat(self.inputs)

        *buffered, last = (Cat(line) for line in self.newest)
        m.d.comb += last.eq(inputs)
        for number, line in enumerate(buffered):
            m.submodules[f"line_{number}"] = ram = Ram(shape=len(line), depth=LINE_COLUMNS, init=[])
            read, write = ram.read_port(), ram.write_port()
            kept = Mux(self.step.first_line | (self.lines == 0), 0, read.data)
            m.d.comb += [
                read.addr.eq(column),
                line.eq(Mux(self.lines == number + 1, inputs, kept)),
                write.en.eq(self.step.valid),
                write.addr.eq(written),
                write.data.eq(Cat(self.newest[number + 1])),
            ]
        return m
