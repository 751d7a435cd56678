"""From a block of int32 totals to bytes in the activation scratchpad."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.config import Config
from tilewright.accel.isa import PLACE, Alu, AluOp, Result
from tilewright.accel.memories import Memory
from tilewright.accel.units.epilogue import FINAL_PREFIX
from tilewright.hw_rtl.design.activations import write_port
from tilewright.hw_rtl.design.compute.accumulators import SUM, row_write_port
from tilewright.hw_rtl.design.compute.operation import is_running, operation_layout
from tilewright.hw_rtl.design.compute.rounding import PRODUCT_BITS, RoundingShift
from tilewright.hw_rtl.design.compute.step import step_layout, turn_layout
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

    If the instruction combines, each turn is followed by a free cycle. Its results are not written:
    they come `again` with their second input, and pass through the lanes in some free cycle.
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
                "turn": Out(turn_layout(config)),
                "other": Out(PLACE.bits(config)),
                "again": In(stream.Signature(turn_layout(config))),
                "totals_again": In(SUM).array(config.lanes),
                "parameters": Out(row_port(Memory.PARAMETER, config)),
                "results": Out(write_port(config, config.lanes)),
                "rows": Out(row_write_port(config)),
                "retire": Out(1),  # the instruction's last write is requested in the next cycle
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, lanes = self.op, self._lanes
        combines = op.combines if self._config.units.elementwise else Const(0)
        is_again = named(m, combines & ~self.turn.valid, "is_again")
        m.d.comb += [
            self.parameters.enable.eq(self.step.closes & op.per_channel),
            self.parameters.row.eq(self.step.parameters),
            self.again.ready.eq(is_again),
        ]
        turn = self._take_turns(m, combines)
        self._request_writes(m, combines, is_again)
        column = turn >> op.output_item_shift if self._is_wide else turn
        column = named(m, column >> combines, "column")
        raw_bytes = [byte for total in self.totals for byte in signed_bytes(total)]
        records = [
            self.parameters.data.word_select(j, _RECORD.size) for j in range(len(self.totals))
        ]
        per_channel = named(m, op.per_channel & ~is_again, "per_channel")
        fields = self._output_fields(m, delayed(m, is_again, _LANE_LATENCY - 1))
        quotients = []
        for lane in range(lanes):
            record = Signal(_RECORD, name=f"record_{lane}")
            m.d.comb += record.eq(pick(records[lane::lanes], column))
            total = pick(self.totals[lane::lanes], column)
            if not self._is_wide:
                total = Mux(op.result == Result.INT32, pick(raw_bytes[lane::lanes], turn), total)
            total = Mux(is_again, self.totals_again[lane], total)
            biased = total + Mux(per_channel, record.bias, 0)
            scale = self._scale(m, lane, record, per_channel)
            quotients.append(self._rescale(m, lane, biased, *scale, fields["rounding"]))
        results = self._clamp(m, quotients, fields)
        if self._is_wide:
            m.d.comb += [port.eq(results[lane]) for lane, port in enumerate(self.rows.data)]
            self._write_pieces(m, results, delayed(m, turn[:2], _LANE_LATENCY + 1))
        else:
            m.d.comb += self.results.data.eq(Cat(results))
        return m

    def _take_turns(self, m: Module, combines: Value) -> Signal:
        op, step, lanes, current = self.op, self.step, self._lanes, self.turn
        turn, active, final = Signal.like(op.last_turn), Signal(), Signal()
        bytes_left = Signal(range(4 * len(self.totals) + 1))
        with m.If(step.closes):
            size = Mux(op.result == Result.PARTIAL, 0, step.channels << op.output_item_shift)
            m.d.sync += [turn.eq(0), active.eq(1), final.eq(step.final), bytes_left.eq(size)]
        with m.Elif(active):
            m.d.sync += [turn.eq(turn + 1), active.eq(turn != op.last_turn)]
            with m.If(current.valid):
                m.d.sync += bytes_left.eq(Mux(bytes_left > lanes, bytes_left - lanes, 0))
        for name, port in (("output", current.output), ("other", self.other)):
            address = Signal.like(step[name], name=name)
            with m.If(step.closes | current.valid):
                m.d.sync += address.eq(Mux(step.closes, step[name], address + lanes))
            m.d.comb += port.eq(address)
        m.d.comb += [
            current.valid.eq(active & ~(combines & turn[0])),
            current.final.eq(final & ((turn | combines) == op.last_turn)),
            current.bytes.eq(at_most(bytes_left, lanes)),
        ]
        return turn

    def _request_writes(self, m: Module, combines: Value, is_again: Value) -> None:
        op, written = self.op, Signal.like(self.turn, name="written")
        m.d.comb += written.eq(self.turn)
        with m.If(combines):
            m.d.comb += [
                written.eq(self.again.payload),
                written.valid.eq(self.again.valid & is_again),
            ]
        mask = delayed(
            m, Mux(written.valid, low_ones(written.bytes, self._lanes), 0), _LANE_LATENCY
        )
        address = delayed(m, written.output, _LANE_LATENCY + 1)
        writes_rows = is_running(op, Alu, self._config) & op.arithmetic.writes_rows
        m.d.sync += [
            self.results.mask.eq(Mux(writes_rows, 0, mask)),
            self.rows.mask.eq(Mux(writes_rows, mask, 0)),
        ]
        m.d.comb += [
            self.results.address.eq(address),
            self.rows.row.eq(address),
            self.retire.eq(delayed(m, written.valid & written.final, _LANE_LATENCY)),
        ]

    def _output_fields(self, m: Module, is_again: Value) -> dict[str, Value]:
        """Those for the results that are being rounded."""
        op, names = self.op, ("rounding", "output_zero", "low", "high")
        return {n: named(m, Mux(is_again, op[FINAL_PREFIX + n], op[n]), n) for n in names}

    def _scale(
        self, m: Module, lane: int, record: Any, per_channel: Value
    ) -> tuple[Signal, Signal]:
        """A lane's multiplier and shift."""
        op, function = self.op, self.op.arithmetic.function
        multiplier = Signal.like(op.multiplier, name=f"chosen_multiplier_{lane}")
        shift = Signal.like(op.shift, name=f"shift_{lane}")
        m.d.comb += [multiplier.eq(op.multiplier), shift.eq(op.shift)]
        if self._config.units.elementwise:
            with m.If(self.sloped[lane]):
                m.d.comb += [multiplier.eq(op.other_multiplier), shift.eq(op.other_shift)]
        with m.If(per_channel):
            m.d.comb += [multiplier.eq(record.multiplier), shift.eq(record.shift)]
        if self._config.units.alu:
            with m.If(function.matches(AluOp.MULTIPLY, AluOp.SQUARE)):
                m.d.comb += multiplier.eq(self.scales[lane])
            with m.If(function == AluOp.SHIFT):
                m.d.comb += shift.eq(self.scales[lane])
        return multiplier, shift

    def _rescale(
        self, m: Module, lane: int, value: Value, multiplier: Value, shift: Value, mode: Value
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
            rounding.rounding.eq(mode),
        ]
        return rounding

    def _clamp(
        self, m: Module, quotients: list[RoundingShift], fields: dict[str, Value]
    ) -> list[Signal]:
        """The floor is compared beside the adder, not after it. Rounding up can only take a floor
        from below a bound to that bound, where it makes no odds whether it is clamped."""
        low, high, zero = fields["low"], fields["high"], fields["output_zero"]
        low = named(m, Mux(low > high, high, low), "lower")
        least, most = registered(m, low - zero, "least"), registered(m, high - zero, "most")
        lowest, highest = registered(m, low, "lowest"), registered(m, high, "highest")
        zero = registered(m, zero, "zero")
        clamps = self.op.clamps if self._is_wide else 1
        results = []
        for lane, quotient in enumerate(quotients):
            floor = quotient.floor[: len(most)].as_signed()
            above = clamps & Mux(quotient.too_large, ~quotient.negative, floor >= most)
            below = clamps & (quotient.too_large | (floor < least))
            value = add_with_carry(quotient.floor, zero, quotient.up)
            result = Mux(above, highest, Mux(below, lowest, value))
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
