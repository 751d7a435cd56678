"""From the pieces that the ALU's steps read to an int32 term in each lane."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tilewright.accel.config import Config
from tilewright.accel.isa import Storage
from tilewright.hw_rtl.design.activations import READ_LATENCY, address_bits
from tilewright.hw_rtl.design.compute.alu_fields import WORD, is_bytes, item_shift
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.compute.step import ACCUMULATE_STAGE, step_layout
from tilewright.hw_rtl.design.signals import at_most, low_ones, named, pick, registered, stages

ARRIVAL_STAGE = ACCUMULATE_STAGE - 1
_REQUEST_STAGE = ARRIVAL_STAGE - READ_LATENCY
"""The ALU skips the array's stages, and spends them first: a gather has to fetch its address."""
_ROW_STAGE = 1
"""Of a gather, whose row is read at stage 0. Any other row comes at the `ARRIVAL_STAGE`."""


class Terms(wiring.Component):
    """`terms` holds a step's term at the `ACCUMULATE_STAGE`."""

    def __init__(self, config: Config) -> None:
        self._lanes = lanes = config.lanes
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "steps": In(step_layout(config)).array(ACCUMULATE_STAGE),  # by stage
                "start": In(address_bits(config)),  # of the term's first piece, at stage 0
                "address": Out(address_bits(config)),
                "mask": Out(lanes),
                "bytes": In(8 * lanes),  # a repeated element fills them all
                "row": In(WORD).array(lanes),
                "terms": Out(WORD).array(lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._request(m)
        for lane in range(self._lanes):
            self._assemble(m, lane)
        return m

    def _request(self, m: Module) -> None:
        op, lanes, step = self.op, self._lanes, self.steps[_REQUEST_STAGE - 1]
        gathers, own = op.arithmetic.gathers, step.alu
        shift = named(m, item_shift(own.storage), "item_shift")
        start = registered(m, Mux(gathers, op.other, self.start), "start")
        start = stages(m, start, _REQUEST_STAGE - 2, "start")[-1]
        skipped = named(m, own.piece[:2].shift_left(exact_log2(lanes)), "skipped")
        left = named(m, (own.elements << shift) - skipped, "left")
        size = Mux(step.repeats, 1 << shift, Mux(left < 0, 0, at_most(left.as_unsigned(), lanes)))
        size = registered(m, Mux(own.reads & is_bytes(own.storage), size, 0), "size")
        m.d.sync += self.address.eq(start + Mux(gathers, self._entry(m) << shift, skipped))
        m.d.comb += self.mask.eq(low_ones(size, lanes))

    def _entry(self, m: Module) -> Value:
        """The index in the lane that a gather is at, held within the table."""
        index = registered(m, pick(list(self.row), self.steps[_ROW_STAGE].alu.piece), "index")
        last = registered(m, (self.op.depth - 1)[: len(self.op.depth)], "last_entry")
        low = index[: len(last)]
        beyond = index[len(last) :].any() | (low > last)
        return named(m, Mux(index[-1], 0, Mux(beyond, last, low)), "entry")

    def _assemble(self, m: Module, lane: int) -> None:
        """A piece of int16 fills half of the lanes, and one of int32 a quarter."""
        step = self.steps[ARRIVAL_STAGE]
        own, lanes = step.alu, self._lanes
        term, is_reached = Signal(WORD, name=f"piece_{lane}"), Signal(init=1, name=f"fills_{lane}")
        with m.Switch(own.storage):
            for storage, size in (Storage.INT16, 2), (Storage.INT32, 4):
                piece, place = divmod(lane, lanes // size)
                with m.Case(storage):
                    m.d.comb += term.eq(self.bytes.word_select(place, 8 * size).as_signed())
                    m.d.comb += is_reached.eq(step.repeats | (own.piece[:2] == piece))
            with m.Case(Storage.ROWS):
                m.d.comb += term.eq(self.row[lane])
            with m.Default():
                byte = self.bytes.word_select(lane, 8)
                m.d.comb += term.eq(Cat(byte, byte[-1] & (own.storage == Storage.INT8)).as_signed())
        kept = Signal(WORD, name=f"term_{lane}", reset_less=True)
        with m.If(own.reads & Mux(self.op.arithmetic.gathers, own.piece == lane, is_reached)):
            m.d.sync += kept.eq(term)
        m.d.comb += self.terms[lane].eq(kept)
