"""One running int32 per output channel, and the scratchpad of partial sums."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import Alu, Result
from tilewright.accel.memories import Memory, row_count
from tilewright.hw_rtl.design.compute.alu.lanes import Lanes
from tilewright.hw_rtl.design.compute.array import OPERAND
from tilewright.hw_rtl.design.compute.operation import (
    is_running,
    operation_layout,
    streams_positions,
)
from tilewright.hw_rtl.design.compute.step import step_layout
from tilewright.hw_rtl.design.scratchpad_ram import ScratchpadRam
from tilewright.hw_rtl.design.signals import is_less, low_ones, named, registered, stages

SUM = signed(32)


def row_write_port(config: Config) -> wiring.Signature:
    """Writes a row unless `mask` is empty. The columns outside `mask` become 0."""
    rows = range(row_count(Memory.ACCUMULATOR, config))
    return wiring.Signature(
        {"row": Out(rows), "mask": Out(config.lanes), "data": Out(SUM).array(config.lanes)}
    )


class Accumulators(wiring.Component):
    """`totals` holds a block of results from the cycle after it closes until the next one does.

    The first columns are also the ALU's lanes, and the scratchpad holds its rows.
    """

    def __init__(self, config: Config) -> None:
        self._config, columns = config, config.gemm.block_out
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "reading": In(step_layout(config)),  # a cycle before `coming`
                "coming": In(step_layout(config)),  # a cycle before its terms
                "terms": In(SUM).array(columns),
                "totals": Out(SUM).array(columns),
                # Only the ALU uses the rest.
                "row": Out(SUM).array(config.lanes),  # a cycle after `reading`
                "scales": Out(SUM).array(config.lanes),  # each total's multiplier or shift
                "results": In(row_write_port(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, coming, config = self.op, self.coming, self._config
        step = stages(m, coming, 1, "step")[-1]
        after = [Signal(SUM, name=f"after_{j}") for j in range(len(self.terms))]
        row, streams = self._add_scratchpad(m, step, after), streams_positions(op, config)
        # The last term of a depthwise window, or of a product, is already the whole of it.
        is_whole = op.convolves | op.elementwise & op.multiply
        restarts = named(m, coming.opens | registered(m, is_whole | streams, "always"), "restarts")
        has_row = registered(m, op.resume | streams & ~self.reading.opens, "has_row")
        lanes = config.lanes if config.units.alu else 0
        if lanes:
            self._add_alu(m, restarts, has_row, after[:lanes])
        maximum = registered(m, op.maximum & config.units.pool, "maximum")
        for j, term in list(enumerate(self.terms))[lanes:]:
            before = Signal(SUM, name=f"before_{j}", reset_less=True)
            # Only pooling takes a maximum, and its terms are narrow.
            larger = Mux(is_less(before, term[: OPERAND.width].as_signed()), term, before)
            m.d.comb += after[j].eq(Mux(maximum, larger, before + term))
            with m.If(restarts | step.valid):
                m.d.sync += before.eq(Mux(restarts, Mux(has_row, row[j], 0), after[j]))

        real = registered(m, low_ones(coming.channels, len(row)), "real")
        with m.If(step.closes):
            m.d.sync += [total.eq(Mux(real[j], after[j], 0)) for j, total in enumerate(self.totals)]
        return m

    def _add_scratchpad(self, m: Module, step: Any, after: list[Signal]) -> list[Value]:
        """Returns the row that it reads."""
        op, config, reading, columns = self.op, self._config, self.reading, len(self.totals)
        depth = row_count(Memory.ACCUMULATOR, config)
        ram = ScratchpadRam(Memory.ACCUMULATOR, bits=SUM.width * columns, words=depth)
        m.submodules.partial_sums = ram
        read, write = ram.read_port(), ram.write_port()
        is_alu, keeps = is_running(op, Alu, config), Signal()
        m.d.sync += keeps.eq(step.closes & (op.result == Result.PARTIAL))
        m.d.comb += [
            read.en.eq(reading.valid & op.resume | is_alu & reading.alu.reads),
            read.addr.eq(reading.accumulator),
            write.en.eq(keeps),
            write.addr.eq(registered(m, step.accumulator, "written_row")),
            write.data.eq(Cat(self.totals)),
        ]
        if config.gemm.is_systolic:
            # A sum of several tiles goes back to its row at every step.
            closed, running = (
                registered(m, step.closes, "closed"),
                registered(m, Cat(after), "sums"),
            )
            with m.If(op.gemm & step.valid & ~(step.opens & step.closes)):
                m.d.sync += keeps.eq(1)
            with m.If(op.gemm & reading.valid & ~reading.opens):
                m.d.comb += read.en.eq(1)
            m.d.comb += write.data.eq(Mux(closed, Cat(self.totals), running))
        row = [read.data.word_select(j, SUM.width).as_signed() for j in range(columns)]
        if config.units.alu:
            results = self.results
            kept = [Mux(*pair, 0) for pair in zip(results.mask, results.data, strict=True)]
            with m.If(results.mask[0]):
                m.d.comb += [write.en.eq(1), write.addr.eq(results.row), write.data.eq(Cat(kept))]
            m.d.comb += [port.eq(row[lane]) for lane, port in enumerate(self.row)]
        return row

    def _add_alu(self, m: Module, restarts: Value, has_row: Value, after: list[Signal]) -> None:
        m.submodules.alu = alu = Lanes(self._config)
        m.d.comb += [
            alu.op.eq(self.op),
            alu.coming.eq(self.coming),
            alu.restarts.eq(restarts),
            alu.has_row.eq(has_row),
            Cat(alu.row).eq(Cat(self.row)),
            Cat(alu.terms).eq(Cat(self.terms)),
            Cat(after).eq(Cat(alu.after)),
            Cat(self.scales).eq(Cat(alu.scales)),
        ]
