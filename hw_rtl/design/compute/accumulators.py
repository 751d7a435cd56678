"""One running int32 per output channel, and the scratchpad of partial sums."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.memory import Memory as Ram
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import Result
from tilewright.accel.memories import Memory, row_count
from tilewright.hw_rtl.design.compute.array import OPERAND
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.compute.step import step_layout
from tilewright.hw_rtl.design.signals import low_ones, named, registered

SUM = signed(32)
PREFETCH_STAGES = 2


class Accumulators(wiring.Component):
    """`totals` holds a block of results from the cycle after it closes until the next one does."""

    def __init__(self, config: Config) -> None:
        self._pools = config.units.pool
        self._rows, lanes = row_count(Memory.ACCUMULATOR, config), config.gemm.block_out
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "coming": In(step_layout(config)),  # PREFETCH_STAGES before `step`
                "step": In(step_layout(config)),
                "terms": In(SUM).array(lanes),
                "totals": Out(SUM).array(lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, step, lanes = self.op, self.step, len(self.totals)
        m.submodules.partial_sums = ram = Ram(shape=SUM.width * lanes, depth=self._rows, init=[])
        read, write = ram.read_port(), ram.write_port()
        m.d.comb += [
            read.en.eq(self.coming.valid & op.resume),
            read.addr.eq(self.coming.accumulator),
            write.addr.eq(registered(m, step.accumulator, "written_row")),
            write.data.eq(Cat(self.totals)),
        ]
        m.d.sync += write.en.eq(step.closes & (op.result == Result.PARTIAL))

        # The last term of a depthwise window, or of a product, is already the whole of it.
        restarts = named(m, step.opens | op.depthwise | op.multiply, "restarts")
        real = named(m, low_ones(step.channels, lanes), "real")
        for j, (term, total) in enumerate(zip(self.terms, self.totals, strict=True)):
            earlier = Mux(op.resume, read.data.word_select(j, SUM.width), 0).as_signed()
            running = Signal(SUM, name=f"running_{j}", reset_less=True)
            before = Mux(restarts, registered(m, earlier, f"earlier_{j}"), running)
            after = Signal(SUM, name=f"after_{j}")
            # Only pooling takes a maximum, and its terms are narrow.
            larger = Mux(term[: OPERAND.width].as_signed() > before, term, before)
            m.d.comb += after.eq(Mux(op.maximum & self._pools, larger, before + term))
            with m.If(step.valid):
                m.d.sync += running.eq(after)
            with m.If(step.closes):
                m.d.sync += total.eq(Mux(real[j], after, 0))
        return m
