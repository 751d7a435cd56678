"""One running int32 per output channel, and the scratchpad of partial sums."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import SHIFT, Alu, AluOp, Result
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
from tilewright.hw_rtl.design.signals import low_ones, named, registered

SUM = signed(32)
PREFETCH_STAGES = 2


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
                "coming": In(step_layout(config)),  # PREFETCH_STAGES before `step`
                "step": In(step_layout(config)),
                "terms": In(SUM).array(columns),
                "totals": Out(SUM).array(columns),
                # Only the ALU uses the rest.
                "row": Out(SUM).array(config.lanes),  # a cycle after `coming`
                "scales": Out(SUM).array(config.lanes),  # each total's multiplier or shift
                "results": In(row_write_port(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, step, config = self.op, self.step, self._config
        running = [
            Signal(SUM, name=f"running_{j}", reset_less=True) for j in range(len(self.terms))
        ]
        row, streams = self._add_scratchpad(m, running), streams_positions(op, config)
        # The last term of a depthwise window, or of a product, is already the whole of it.
        is_whole = op.convolves | op.elementwise & op.multiply
        restarts = named(m, step.opens | is_whole | streams, "restarts")
        has_row = op.resume | streams & ~registered(m, self.coming.opens, "opens")
        lanes = config.lanes if config.units.alu else 0
        before = []
        for j, stored in enumerate(row):
            first = registered(m, Mux(has_row, stored, 0), f"earlier_{j}", SUM)
            if j < lanes:
                first = Mux(op.resume | streams, first, op.arithmetic.number)
            before.append(named(m, Mux(restarts, first, running[j]), f"before_{j}"))
        after = self._add_alu(m, before[:lanes], running) if lanes else []
        for j, term in list(enumerate(self.terms))[lanes:]:
            # Only pooling takes a maximum, and its terms are narrow.
            larger = Mux(term[: OPERAND.width].as_signed() > before[j], term, before[j])
            total = Mux(op.maximum & config.units.pool, larger, before[j] + term)
            after.append(named(m, total[: SUM.width], f"after_{j}"))

        real = named(m, low_ones(step.channels, len(row)), "real")
        for j, total in enumerate(self.totals):
            with m.If(step.valid):
                m.d.sync += running[j].eq(after[j])
            with m.If(step.closes):
                m.d.sync += total.eq(Mux(real[j], after[j], 0))
        return m

    def _add_scratchpad(self, m: Module, running: list[Signal]) -> list[Value]:
        """Returns the row that it reads."""
        op, config, columns = self.op, self._config, len(self.totals)
        depth = row_count(Memory.ACCUMULATOR, config)
        ram = ScratchpadRam(Memory.ACCUMULATOR, bits=SUM.width * columns, words=depth)
        m.submodules.partial_sums = ram
        read, write = ram.read_port(), ram.write_port()
        is_alu, keeps = is_running(op, Alu, config), Signal()
        m.d.sync += keeps.eq(self.step.closes & (op.result == Result.PARTIAL))
        m.d.comb += [
            read.en.eq(self.coming.valid & op.resume | is_alu & self.coming.alu.reads),
            read.addr.eq(self.coming.accumulator),
            write.en.eq(keeps),
            write.addr.eq(registered(m, self.step.accumulator, "written_row")),
            write.data.eq(Cat(self.totals)),
        ]
        if config.gemm.is_systolic:
            # A sum of several tiles goes back to its row at every step.
            step, closed = self.step, registered(m, self.step.closes, "closed")
            with m.If(op.gemm & step.valid & ~(step.opens & step.closes)):
                m.d.sync += keeps.eq(1)
            with m.If(op.gemm & self.coming.valid & ~self.coming.opens):
                m.d.comb += read.en.eq(1)
            m.d.comb += write.data.eq(Mux(closed, Cat(self.totals), Cat(running)))
        row = [read.data.word_select(j, SUM.width).as_signed() for j in range(columns)]
        if config.units.alu:
            results = self.results
            kept = [Mux(*pair, 0) for pair in zip(results.mask, results.data, strict=True)]
            with m.If(results.mask[0]):
                m.d.comb += [write.en.eq(1), write.addr.eq(results.row), write.data.eq(Cat(kept))]
            m.d.comb += [port.eq(row[lane]) for lane, port in enumerate(self.row)]
        return row

    def _add_alu(self, m: Module, before: list[Signal], running: list[Signal]) -> list[Value]:
        """Returns what its lanes make of their terms."""
        m.submodules.alu = alu = Lanes(self._config)
        own, shift_bits = self.op.arithmetic, SHIFT.bits(self._config)
        shifts_by_term = named(m, own.swapped & (own.function == AluOp.SHIFT), "shifts_by_term")
        squares = named(m, own.function == AluOp.SQUARE, "squares")
        scales_by_term = named(m, shifts_by_term | squares, "scales_by_term")
        m.d.comb += [alu.op.eq(self.op), alu.step.eq(self.step.alu)]
        for lane, scale in enumerate(self.scales):
            term = self.terms[lane]
            for level, halves in enumerate(self.step.alu.halves):
                if lane < 1 << level:
                    term = Mux(halves, running[lane + (1 << level)], term)
            m.d.comb += [alu.before[lane].eq(before[lane]), alu.terms[lane].eq(term)]
            shift = Mux(scales_by_term, self.terms[lane], before[lane])[:shift_bits]
            rest = Mux(squares, self.terms[lane], before[lane])[shift_bits:]
            with m.If(self.step.closes):
                m.d.sync += scale.eq(Cat(shift, rest))
        return list(alu.after)
