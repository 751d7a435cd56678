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
from tilewright.hw_rtl.design.compute.step import TERM_STAGE, step_layout
from tilewright.hw_rtl.design.signals import (
    delayed,
    history,
    is_less,
    low_ones,
    named,
    one_hot,
    one_of,
    pick,
    registered,
)

_REQUEST_STAGE = TERM_STAGE - READ_LATENCY
"""The ALU skips the array's stages, and spends them first: a gather has to fetch its address."""
_ROW_STAGE = 1
"""Of a gather, whose row is read at stage 0. Any other row comes at the `TERM_STAGE`."""
_SOURCES = (Storage.INT8, Storage.INT16, Storage.INT32, Storage.ROWS)
"""The ways to make a term. Unsigned bytes go with the signed ones."""


class Terms(wiring.Component):
    """At the `TERM_STAGE`, a step `fills` some lanes of the term with their `pieces`."""

    def __init__(self, config: Config) -> None:
        self._lanes = lanes = config.lanes
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "steps": In(step_layout(config)).array(TERM_STAGE),  # by stage
                "start": In(address_bits(config)),  # of the term's first piece, at stage 0
                "address": Out(address_bits(config)),
                "mask": Out(lanes),
                "bytes": In(8 * lanes),  # a repeated element fills them all
                "row": In(WORD).array(lanes),
                "pieces": Out(WORD).array(lanes),
                "fills": Out(lanes),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._request(m)
        self._assemble(m)
        return m

    def _request(self, m: Module) -> None:
        op, lanes, step = self.op, self._lanes, self.steps[_REQUEST_STAGE - 2]
        gathers, own = op.arithmetic.gathers, step.alu
        shift = named(m, item_shift(own.storage), "item_shift")
        size = registered(m, Mux(step.repeats, 1, own.elements) << shift, "size")
        reads = delayed(m, own.reads & is_bytes(own.storage), 1)
        piece = registered(m, Mux(gathers, 0, own.piece[:2]), "piece")
        whole_pieces, rest = size[exact_log2(lanes) :], size[: exact_log2(lanes)]
        last_piece = Mux(whole_pieces == piece, low_ones(rest, lanes), 0)
        m.d.sync += self.mask.eq(Mux(reads, Mux(is_less(piece, whole_pieces), -1, last_piece), 0))

        start = history(m, Mux(gathers, op.other, self.start), _REQUEST_STAGE - 1, "start")[-1]
        entry = self._entry(m) << registered(m, shift, "entry_shift")
        m.d.sync += self.address.eq(start + (entry | piece.shift_left(exact_log2(lanes))))

    def _entry(self, m: Module) -> Value:
        """The index in the lane that a gather is at, held within the table; or else 0."""
        lane = registered(m, one_hot(self.steps[_ROW_STAGE - 1].alu.piece, self._lanes), "lane")
        index = registered(m, one_of(list(lane), self.row), "index")
        last = registered(m, (self.op.depth - 1)[: len(self.op.depth)], "last_entry")
        low = index[: len(last)]
        beyond = index[len(last) :].any() | is_less(last, low)
        is_first = index[-1] | ~self.op.arithmetic.gathers
        return registered(m, Mux(is_first, 0, Mux(beyond, last, low)), "entry")

    def _assemble(self, m: Module) -> None:
        """A piece of int16 fills half of the lanes, and one of int32 a quarter."""
        step, lanes = self.steps[TERM_STAGE - 1], self._lanes
        own, source = step.alu, Signal(range(len(_SOURCES)), reset_less=True)
        is_signed = registered(m, own.storage == Storage.INT8, "is_signed")
        m.d.sync += source.eq(0)
        for number, storage in enumerate(_SOURCES):
            with m.If(own.storage == storage):
                m.d.sync += source.eq(number)
        for lane, term in enumerate(self.pieces):
            byte, is_reached = self.bytes.word_select(lane, 8), Signal(init=1, name=f"fills_{lane}")
            choices = [Cat(byte, byte[-1] & is_signed).as_signed()]
            for storage, size in (Storage.INT16, 2), (Storage.INT32, 4):
                piece, place = divmod(lane, lanes // size)
                choices.append(self.bytes.word_select(place, 8 * size).as_signed())
                with m.If(own.storage == storage):
                    m.d.comb += is_reached.eq(step.repeats | (own.piece[:2] == piece))
            m.d.comb += term.eq(pick([*choices, self.row[lane]], source))
            fills = Mux(self.op.arithmetic.gathers, own.piece == lane, is_reached)
            m.d.sync += self.fills[lane].eq(own.reads & fills)
