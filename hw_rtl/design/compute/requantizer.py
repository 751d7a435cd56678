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
from tilewright.hw_rtl.design.compute.multipliers import wide_product
from tilewright.hw_rtl.design.compute.operation import is_running, operation_layout
from tilewright.hw_rtl.design.compute.rounding import PRODUCT_BITS, RoundingShift
from tilewright.hw_rtl.design.compute.step import step_layout, turn_layout
from tilewright.hw_rtl.design.row_memory import row_port
from tilewright.hw_rtl.design.signals import (
    add_with_carry,
    at_most,
    delayed,
    history,
    is_less,
    low_ones,
    named,
    pick,
    registered,
    signed_bytes,
)

_RECORD = data.StructLayout({"bias": SUM, "multiplier": 31, "_1": 1, "shift": 6, "_2": 26})
# In cycles after a turn enters the lanes, in which its bias is added.
_SHIFT_STAGE = 3
_COMPARE_STAGE = 4
_RESULT_STAGE = 5


class Requantizer(wiring.Component):
    """The lanes take a block in turns, one a cycle, from two cycles after `coming` closes it. A
    turn gives a byte for each lane, so results of 2 or 4 bytes take that many times the turns.
    `results` and `bytes` are ready for a register.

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
                "coming": In(step_layout(config)),  # a cycle before the accumulators take it
                "totals": In(SUM).array(config.gemm.block_out),
                "scales": In(SUM).array(config.lanes),  # the ALU's operand b
                "sloped": In(config.lanes),  # the lanes that take a PReLU's second scale
                "turn": Out(turn_layout(config)),
                "other": Out(PLACE.bits(config)),
                "again": In(stream.Signature(turn_layout(config))),
                "totals_again": In(SUM).array(config.lanes),
                "parameters": Out(row_port(Memory.PARAMETER, config)),
                "results": Out(write_port(config, config.lanes)),
                "bytes": Out(8 * config.lanes),  # the lowest of each lane's result
                "rows": Out(row_write_port(config)),
                "finishing": Out(1),  # the instruction's last results come in the next cycle
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        op, lanes = self.op, self._lanes
        combines = op.combines if self._config.units.elementwise else Const(0)
        m.d.comb += [
            self.parameters.enable.eq(self.coming.closes & op.per_channel),
            self.parameters.row.eq(self.coming.parameters),
        ]
        # The parameters are chosen a cycle ahead of the totals.
        next_turn, is_first_pass = self._take_turns(m, combines)
        next_is_again = named(m, combines & ~is_first_pass, "next_is_again")
        takes_record = named(m, op.per_channel & ~next_is_again, "takes_record")
        next_column = next_turn >> op.output_item_shift if self._is_wide else next_turn
        next_column = named(m, next_column >> combines, "next_column")
        is_again, turn = delayed(m, next_is_again, 1), registered(m, next_turn, "turn")
        column = registered(m, next_column, "column")
        per_channel = registered(m, takes_record, "per_channel")
        m.d.comb += self.again.ready.eq(is_again)
        self._request_writes(m, combines, is_again)

        raw_bytes = [byte for total in self.totals for byte in signed_bytes(total)]
        is_raw = registered(m, op.result == Result.INT32, "is_raw")
        records = [
            self.parameters.data.word_select(j, _RECORD.size) for j in range(len(self.totals))
        ]
        mode = self._output_field(m, "rounding", is_again, _SHIFT_STAGE)
        quotients = []
        for lane in range(lanes):
            record = Signal(_RECORD, name=f"record_{lane}", reset_less=True)
            m.d.sync += record.eq(Mux(takes_record, pick(records[lane::lanes], next_column), 0))
            total = pick(self.totals[lane::lanes], column)
            if not self._is_wide:
                total = Mux(is_raw, pick(raw_bytes[lane::lanes], turn), total)
            biased = record.bias + Mux(is_again, self.totals_again[lane], total)
            scale = self._scale(m, lane, record, per_channel)
            quotients.append(self._rescale(m, lane, biased, *scale, mode))
        results = self._clamp(m, quotients, is_again)
        m.d.comb += self.bytes.eq(Cat(result[:8] for result in results))
        if self._is_wide:
            m.d.sync += [port.eq(results[lane]) for lane, port in enumerate(self.rows.data)]
            self._write_pieces(m, results, turn)
        else:
            m.d.comb += self.results.data.eq(self.bytes)
        return m

    def _take_turns(self, m: Module, combines: Value) -> tuple[Signal, Value]:
        """The number of the next cycle's turn, and whether there is one."""
        op, step, lanes = self.op, self.coming, self._lanes
        turn, active, final = Signal.like(op.last_turn), Signal(), Signal()
        valid = named(m, active & ~(combines & turn[0]), "valid")
        bytes_left = Signal(range(4 * len(self.totals) + 1))
        with m.If(step.closes):
            size = Mux(op.result == Result.PARTIAL, 0, step.channels << op.output_item_shift)
            m.d.sync += [turn.eq(0), active.eq(1), final.eq(step.final), bytes_left.eq(size)]
        with m.Elif(active):
            m.d.sync += [turn.eq(turn + 1), active.eq(turn != op.last_turn)]
            with m.If(valid):
                m.d.sync += bytes_left.eq(Mux(bytes_left > lanes, bytes_left - lanes, 0))
        for name, port in (("output", self.turn.output), ("other", self.other)):
            address = Signal.like(step[name], name=name)
            with m.If(step.closes | valid):
                m.d.sync += address.eq(Mux(step.closes, step[name], address + lanes))
            m.d.sync += port.eq(address)
        m.d.sync += [
            self.turn.valid.eq(valid),
            self.turn.final.eq(final & ((turn | combines) == op.last_turn)),
            self.turn.bytes.eq(at_most(bytes_left, lanes)),
        ]
        return turn, valid

    def _request_writes(self, m: Module, combines: Value, is_again: Value) -> None:
        op, written = self.op, Signal.like(self.turn, name="written")
        m.d.comb += written.eq(self.turn)
        with m.If(combines):
            m.d.comb += [
                written.eq(self.again.payload),
                written.valid.eq(self.again.valid & is_again),
            ]
        mask = Mux(written.valid, low_ones(written.bytes, self._lanes), 0)
        mask = delayed(m, mask, _RESULT_STAGE - 1)
        address = delayed(m, written.output, _RESULT_STAGE)
        writes_rows = is_running(op, Alu, self._config) & op.arithmetic.writes_rows
        m.d.sync += [self.results.mask.eq(Mux(writes_rows, 0, mask)), self.rows.row.eq(address)]
        m.d.comb += [
            self.results.address.eq(address),
            self.rows.mask.eq(delayed(m, Mux(writes_rows, mask, 0), 2)),
            self.finishing.eq(delayed(m, written.valid & written.final, _RESULT_STAGE - 1)),
        ]

    def _output_field(self, m: Module, name: str, is_again: Value, stage: int) -> Signal:
        """The one for the results that are at a stage."""
        is_final = history(m, is_again, stage - 1, "is_again")[-1]
        return registered(m, Mux(is_final, self.op[FINAL_PREFIX + name], self.op[name]), name)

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
            with m.If(registered(m, function.matches(AluOp.MULTIPLY, AluOp.SQUARE), "multiplies")):
                m.d.comb += multiplier.eq(self.scales[lane])
            with m.If(registered(m, function == AluOp.SHIFT, "shifts")):
                m.d.comb += shift.eq(self.scales[lane])
        return multiplier, shift

    def _rescale(
        self, m: Module, lane: int, value: Value, multiplier: Value, shift: Value, mode: Value
    ) -> RoundingShift:
        value = registered(m, value, f"biased_{lane}")
        multiplier = registered(m, multiplier, f"multiplier_{lane}", SUM)
        product = wide_product(m, value, multiplier, f"product_{lane}")
        # A quotient that needs two bits more than the bounds is outside them, at any zero point.
        small_bits = len(self.op.high) + 1
        rounding = RoundingShift(SUM.width if self._is_wide else small_bits, small_bits)
        m.submodules[f"rounding_{lane}"] = rounding
        m.d.comb += [
            rounding.product.eq(registered(m, product[:PRODUCT_BITS], f"product_{lane}")),
            rounding.shift.eq(delayed(m, shift, _SHIFT_STAGE)),
            rounding.rounding.eq(mode),
        ]
        return rounding

    def _clamp(self, m: Module, quotients: list[RoundingShift], is_again: Value) -> list[Signal]:
        """The floor is compared before the adder, not after it. Rounding up can only take a floor
        from below a bound to that bound, where it makes no odds whether it is clamped."""
        low, high, zero = (
            self._output_field(m, name, is_again, _COMPARE_STAGE - 2)
            for name in ("low", "high", "output_zero")
        )
        lows = history(m, Mux(is_less(high, low), high, low), 3, "lowest")
        highs, zeros = history(m, high, 3, "highest"), history(m, zero, 3, "zero")
        least = registered(m, lows[1] - zeros[1], "least")
        most = registered(m, highs[1] - zeros[1], "most")
        clamps = registered(m, self.op.clamps, "clamps") if self._is_wide else 1
        results = []
        for lane, quotient in enumerate(quotients):
            small = quotient.floor[: len(most)].as_signed()
            is_above = Mux(quotient.too_large, ~quotient.negative, ~is_less(small, most))
            is_outside = clamps & (quotient.too_large | is_above | is_less(small, least))
            above = registered(m, is_above, f"above_{lane}")
            outside = registered(m, is_outside, f"outside_{lane}")
            floor = registered(m, quotient.floor, f"floor_{lane}")
            value = add_with_carry(floor, zeros[-1], registered(m, quotient.up, f"up_{lane}"))
            result = Mux(outside, Mux(above, highs[-1], lows[-1]), value)
            results.append(named(m, result[: SUM.width if self._is_wide else 8], f"result_{lane}"))
        return results

    def _write_pieces(self, m: Module, results: list[Signal], turn: Value) -> None:
        """Every turn of a block makes all its results, and writes another piece of their bytes."""
        size = registered(m, self.op.output_item_shift, "item_shift")
        piece = delayed(m, turn[:2], _RESULT_STAGE)
        choices = []
        for shift in range(3):
            whole = Cat(result[: 8 << shift] for result in results)
            pieces = [whole.word_select(n, 8 * self._lanes) for n in range(1 << shift)]
            choices.append(pick(pieces, piece))
        m.d.comb += self.results.data.eq(Mux(size[1], choices[2], pick(choices[:2], size)))
