"""An epilogue's elementwise operation, on the vector lanes that a gemm leaves idle."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import PLACE
from tilewright.accel.timing import COMBINE_LATENCY
from tilewright.hw_rtl.design.activations import READ_LATENCY, read_port
from tilewright.hw_rtl.design.compute.accumulators import SUM
from tilewright.hw_rtl.design.compute.array import OPERAND
from tilewright.hw_rtl.design.compute.operation import operation_layout
from tilewright.hw_rtl.design.compute.step import turn_layout
from tilewright.hw_rtl.design.compute.vector import TERM, TERM_LATENCY
from tilewright.hw_rtl.design.signals import low_ones, named, registered, signed_bytes, stages

# In cycles after a turn first enters the requantiser.
_TERM_STAGE = COMBINE_LATENCY - 1
_RESULT_STAGE = _TERM_STAGE - TERM_LATENCY - 1
_OTHER_STAGE = _RESULT_STAGE - 1
_REQUEST_STAGE = _OTHER_STAGE - READ_LATENCY


class Combiner(wiring.Component):
    """It feeds the lanes a turn's second input and then its results, and offers their total to the
    requantiser again. First passes are two cycles apart, so no total waits longer than one."""

    def __init__(self, config: Config) -> None:
        lanes = config.lanes
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "turn": In(turn_layout(config)),
                "other": In(PLACE.bits(config)),  # the address of that turn's second input
                "others": Out(read_port(config, lanes)),
                "results": In(8 * lanes),  # of the first pass, two cycles after the requantiser's
                "other_is_next": Out(1),
                "inputs": Out(OPERAND).array(lanes),
                "terms": In(TERM).array(lanes),
                "again": Out(stream.Signature(turn_layout(config))),
                "totals": Out(SUM).array(lanes),
                "has_terms": Out(1),  # those of the results, from the last cycle
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, first = self.op, Signal.like(self.turn)
        m.d.comb += [first.eq(self.turn), first.valid.eq(self.turn.valid & op.combines)]
        turns = stages(m, first, _TERM_STAGE, "turn")
        coming, arrived = turns[_REQUEST_STAGE - 1], turns[_TERM_STAGE]
        mask = Mux(coming.valid, low_ones(coming.bytes, len(self.inputs)), 0)
        m.d.sync += self.others.mask.eq(mask)
        m.d.comb += [
            self.others.address.eq(stages(m, self.other, _REQUEST_STAGE, "other")[-1]),
            self.other_is_next.eq(turns[_OTHER_STAGE - 1].valid),
            self.has_terms.eq(arrived.valid),
        ]
        values = named(m, Mux(turns[_OTHER_STAGE].valid, self.others.data, self.results), "values")
        zero = registered(m, Mux(self.other_is_next, op.other_zero, op.final_input_zero), "zero")
        multiplies = registered(m, op.multiply, "multiplies")
        for lane, value in enumerate(signed_bytes(values)):
            m.d.comb += self.inputs[lane].eq(value - zero)
            term = registered(m, self.terms[lane], f"term_{lane}")
            of_other = registered(m, Mux(multiplies, 0, term), f"term_of_other_{lane}")
            with m.If(arrived.valid):
                m.d.sync += self.totals[lane].eq(of_other + term)

        with m.If(arrived.valid):
            m.d.sync += [self.again.valid.eq(1), self.again.payload.eq(arrived)]
        with m.Elif(self.again.ready):
            m.d.sync += self.again.valid.eq(0)
        return m
