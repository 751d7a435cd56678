"""The ALU's own loop, inside all those of the sequencer."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import Storage
from tilewright.hw_rtl.design.compute.alu_fields import alu_step_layout
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.signals import named


class Pieces(wiring.Component):
    """One iteration of the sequencer takes a step for each piece of b, then for each piece of a,
    and at the end of a fold by lanes, for each halving. Any other instruction's takes one step."""

    def __init__(self, config: Config) -> None:
        self._lanes = config.lanes
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "setup": In(1),
                "advance": In(1),
                "last_term": In(1),
                "elements": In(range(config.lanes + 1)),
                "step": Out(alu_step_layout(config)),
                "of_b": Out(1),  # the piece is one of b
                "row_of_b": Out(1),  # so is any row that the step reads
                "combines": Out(1),  # the term is whole
                "continues": Out(1),  # with the outcome of the last one, even in a new block
                "last": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, own, step = self.op, self.op.arithmetic, self.step
        piece, halves = Signal.like(step.piece), Signal.like(step.halves)
        halving, whole = Signal(), Signal()  # `halves` is not empty; the piece is a term's last
        storage = named(m, Mux(self.of_b, own.b_in, own.a_in), "storage")
        a_follows = named(m, self.of_b & ~own.swapped, "a_follows")
        halves_follow = named(m, own.folds_lanes & self.last_term, "halves_follow")
        m.d.comb += [
            step.reads.eq(self.advance & op.alu & ~halving),
            step.storage.eq(storage),
            step.piece.eq(piece),
            step.halves.eq(halves),
            step.elements.eq(Mux(halving, self._lanes, self.elements)),
            step.passes.eq(a_follows),
            self.row_of_b.eq((own.b_in == Storage.ROWS) & (self.of_b | op.resume)),
            self.combines.eq(halving | whole),
            self.continues.eq(halving | own.b_is_term & ~own.swapped),
            self.last.eq(Mux(halving, halves[0], whole & ~a_follows & ~halves_follow)),
        ]
        b_is_next = named(m, own.b_is_term & (self.setup | ~a_follows), "b_is_next")
        with m.If(self.setup | self.advance & whole & ~halving):
            m.d.sync += [
                piece.eq(0),
                self.of_b.eq(b_is_next),
                whole.eq(Mux(b_is_next, own.b_last_piece == 0, own.a_last_piece == 0)),
            ]
        with m.Elif(self.advance & ~halving):
            last_piece = Mux(self.of_b, own.b_last_piece, own.a_last_piece)
            m.d.sync += [piece.eq(piece + 1), whole.eq(piece + 1 == last_piece)]
        with m.If(self.advance & halving):
            m.d.sync += [halves.eq(halves[1:]), halving.eq(~halves[0])]
        with m.Elif(self.advance & whole & halves_follow):
            m.d.sync += [halves.eq(self._lanes // 2), halving.eq(1)]
        return m
