"""From a block of int32 totals to bytes in the activation scratchpad."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import Alu, AluOp, Result
from tilewright.accel.memories import Memory
from tilewright.hw_rtl.design.activations import write_port
from tilewright.hw_rtl.design.compute.accumulators import SUM, row_write_port
from tilewright.hw_rtl.design.compute.operation import is_running, operation_layout
from tilewright.hw_rtl.design.compute.rounding import PRODUCT_BITS, RoundingShift
from tilewright.hw_rtl.design.compute.step import step_layout
from tilewright.hw_rtl.design.row_memory import row_port
from tilewright.hw_rtl.design.signals import (
    add_with_carry,
    at_most,
    delayed,
    low_ones,
    named,
    pick,
    registered,
    signed_bytes,
)

_RECORD = data.StructLayout({"bias": SUM, "multiplier": 31, "_1": 1, "shift": 6, "_2": 26})
_LANE_LATENCY = 4
"""Bias, partial products, product and shift; the clamp ends in the write request."""
_SPLIT_BITS = 16
"""The multiplier is taken in halves, each narrow enough for an FPGA's 18-bit multipliers."""


class Requantizer(wiring.Component):
    """The lanes take a block in turns, one a cycle, from the cycle after `step` closes it. A turn
    writes a byte for each lane, so results of 2 or 4 bytes take that many times the turns.

    The ALU widens the lanes' results to 32 bits. Without it they are bytes, and a raw int32 goes
    through them a byte at a time.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._lanes, self._is_wide = config, config.lanes, config.units.alu
        super().__init__(
            {
                "op": In(operation_layout(config)),
                "step": In(step_layout(config)),
                "totals": In(SUM).array(config.gemm.block_out),
                "scales": In(SUM).array(config.lanes),  # the ALU's operand b
                "sloped": In(config.lanes),  # the lanes that take a PReLU's second scale
                "parameters": Out(row_port(Memory.PARAMETER, config)),
                "results": Out(write_port(config, config.lanes)),
                "rows": Out(row_write_port(config)),
                "retire": Out(1),  # the instruction's last write is requested in the next cycle
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, lanes = self.op, self._lanes
        m.d.comb += [
            self.parameters.enable.eq(self.step.closes & op.per_channel),
            self.parameters.row.eq(self.step.parameters),
        ]
        turn = self._take_turns(m)
        column = named(m, turn >> op.output_item_shift, "column") if self._is_wide else turn
        raw_bytes = [byte for total in self.totals for byte in signed_bytes(total)]
        records = [
            self.parameters.data.word_select(j, _RECORD.size) for j in range(len(self.totals))
        ]
        quotients = []
        for lane in range(lanes):
            record = Signal(_RECORD, name=f"record_{lane}")
            m.d.comb += record.eq(pick(records[lane::lanes], column))
            total = pick(self.totals[lane::lanes], column)
            if not self._is_wide:
                total = Mux(op.result == Result.INT32, pick(raw_bytes[lane::lanes], turn), total)
            biased = total + Mux(op.per_channel, record.bias, 0)
            quotients.append(self._rescale(m, lane, biased, *self._scale(m, lane, record)))
        results = self._clamp(m, quotients)
        if self._is_wide:
            m.d.comb += [port.eq(results[lane]) for lane, port in enumerate(self.rows.data)]
            self._write_pieces(m, results, delayed(m, turn[:2], _LANE_LATENCY + 1))
        else:
            m.d.comb += self.results.data.eq(Cat(results))
        return m

    def _take_turns(self, m: Module) -> Signal:
        op, step, lanes = self.op, self.step, self._lanes
        turn, active, final = Signal.like(op.last_turn), Signal(), Signal()
        address = Signal.like(step.output)
        bytes_left = Signal(range(4 * len(self.totals) + 1))
        with m.If(step.closes):
            size = Mux(op.result == Result.PARTIAL, 0, step.channels << op.output_item_shift)
            m.d.sync += [turn.eq(0), active.eq(1), final.eq(step.final)]
            m.d.sync += [address.eq(step.output), bytes_left.eq(size)]
        with m.Elif(active):
            m.d.sync += [
                turn.eq(turn + 1),
                active.eq(turn != op.last_turn),
                address.eq(address + lanes),
                bytes_left.eq(Mux(bytes_left > lanes, bytes_left - lanes, 0)),
            ]
        mask = delayed(m, low_ones(at_most(bytes_left, lanes), lanes), _LANE_LATENCY)
        address = delayed(m, address, _LANE_LATENCY + 1)
        writes_rows = is_running(op, Alu, self._config) & op.arithmetic.writes_rows
        m.d.sync += [
            self.results.mask.eq(Mux(writes_rows, 0, mask)),
            self.rows.mask.eq(Mux(writes_rows, mask, 0)),
        ]
        m.d.comb += [
            self.results.address.eq(address),
            self.rows.row.eq(address),
            self.retire.eq(delayed(m, active & final & (turn == op.last_turn), _LANE_LATENCY)),
        ]
        return turn

    def _scale(self, m: Module, lane: int, record: Any) -> tuple[Signal, Signal]:
        """A lane's multiplier and shift."""
        op, function = self.op, self.op.arithmetic.function
        multiplier = Signal.like(op.multiplier, name=f"chosen_multiplier_{lane}")
        shift = Signal.like(op.shift, name=f"shift_{lane}")
        m.d.comb += [multiplier.eq(op.multiplier), shift.eq(op.shift)]
        with m.If(op.per_channel):
            m.d.comb += [multiplier.eq(record.multiplier), shift.eq(record.shift)]
        if self._config.units.elementwise:
            with m.If(self.sloped[lane]):
                m.d.comb += [multiplier.eq(op.other_multiplier), shift.eq(op.other_shift)]
        if self._config.units.alu:
            with m.If(function == AluOp.MULTIPLY):
                m.d.comb += multiplier.eq(self.scales[lane])
            with m.If(function == AluOp.SHIFT):
                m.d.comb += shift.eq(self.scales[lane])
        return multiplier, shift

    def _rescale(
        self, m: Module, lane: int, value: Value, multiplier: Value, shift: Value
    ) -> RoundingShift:
        value = registered(m, value, f"biased_{lane}")
        multiplier = registered(m, multiplier, f"multiplier_{lane}")
        low = registered(m, value * multiplier[:_SPLIT_BITS], f"low_product_{lane}")
        high = registered(m, value * multiplier.shift_right(_SPLIT_BITS), f"high_product_{lane}")
        upper = (high + low.shift_right(_SPLIT_BITS))[: PRODUCT_BITS - _SPLIT_BITS]
        product = registered(m, Cat(low[:_SPLIT_BITS], upper), f"product_{lane}")
        # A quotient that needs two bits more than the bounds is outside them, at any zero point.
        small_bits = len(self.op.high) + 1
        rounding = RoundingShift(SUM.width if self._is_wide else small_bits, small_bits)
        m.submodules[f"rounding_{lane}"] = rounding
        m.d.comb += [
            rounding.product.eq(product),
            rounding.shift.eq(delayed(m, shift, _LANE_LATENCY - 1)),
            rounding.rounding.eq(self.op.rounding),
        ]
        return rounding

    def _clamp(self, m: Module, quotients: list[RoundingShift]) -> list[Signal]:
        """The floor is compared beside the adder, not after it. Rounding up can only take a floor
        from below a bound to that bound, where it makes no odds whether it is clamped."""
        op = self.op
        lowest = registered(m, Mux(op.low > op.high, op.high, op.low), "lowest")
        least = registered(m, lowest - op.output_zero, "least")
        most = registered(m, op.high - op.output_zero, "most")
        clamps = op.clamps if self._is_wide else 1
        results = []
        for lane, quotient in enumerate(quotients):
            floor = quotient.floor[: len(most)].as_signed()
            above = clamps & Mux(quotient.too_large, ~quotient.negative, floor >= most)
            below = clamps & (quotient.too_large | (floor < least))
            value = add_with_carry(quotient.floor, op.output_zero, quotient.up)
            result = Mux(above, op.high, Mux(below, lowest, value))
            width = SUM.width if self._is_wide else 8
            results.append(registered(m, result[:width], f"result_{lane}"))
        return results

    def _write_pieces(self, m: Module, results: list[Signal], piece: Value) -> None:
        """Every turn of a block makes all its results, and writes another piece of their bytes."""
        with m.Switch(self.op.output_item_shift):
            for shift in range(3):
                whole = Cat(result[: 8 << shift] for result in results)
                pieces = [whole.word_select(n, 8 * self._lanes) for n in range(1 << shift)]
                with m.Case(shift) if shift < 2 else m.Default():
                    m.d.comb += self.results.data.eq(pick(pieces, piece))
