"""The compute pipeline: it wires the stages together and runs one instruction at a time."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring

from tilewright.accel.isa import Alu, Elementwise
from tilewright.hw_rtl.design.compute.accumulators import PREFETCH_STAGES, Accumulators
from tilewright.hw_rtl.design.compute.alu.terms import ARRIVAL_STAGE, Terms
from tilewright.hw_rtl.design.compute.alu_fields import item_shift
from tilewright.hw_rtl.design.compute.array import MultiplierArray
from tilewright.hw_rtl.design.compute.operation import Decoder, is_running
from tilewright.hw_rtl.design.compute.requantizer import Requantizer
from tilewright.hw_rtl.design.compute.sequencer import Sequencer
from tilewright.hw_rtl.design.compute.step import ACCUMULATE_STAGE, INPUT_STAGE
from tilewright.hw_rtl.design.compute.vector import VectorLanes
from tilewright.hw_rtl.design.signals import named, pick, signed_bytes, stages
from tilewright.hw_rtl.design.unit import UnitComponent


class Pipeline(UnitComponent):
    """Whichever of the array, pool, elementwise, lookup and ALU units the design has.

    Nothing in it stalls, and it drains between instructions, so every stage reads the one register
    of operands.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.config
        m.submodules.sequencer = sequencer = Sequencer(config)
        m.submodules.array = array = MultiplierArray(config)
        m.submodules.accumulators = accumulators = Accumulators(config)
        m.submodules.requantizer = requantizer = Requantizer(config)
        op = self._hold_instruction(m, sequencer.setup)
        m.d.comb += [unit.op.eq(op) for unit in (sequencer, accumulators, requantizer)]
        steps = stages(m, sequencer.step, ACCUMULATE_STAGE, "step")

        arriving, before = steps[INPUT_STAGE], steps[INPUT_STAGE - 1]
        second = is_running(op, Elementwise, config) & arriving.closes
        data, mask = self._repeat(m, op, steps)
        centred = _centre(m, data, mask, Mux(second, op.other_zero, op.input_zero))
        tap_bits = len(array.taps)
        m.d.sync += array.taps.eq(op.kernel_height[:tap_bits] * op.kernel_width[:tap_bits])
        m.d.comb += [
            self.stepping.eq(sequencer.stepping),
            self.inputs.address.eq(sequencer.address),
            self.inputs.mask.eq(sequencer.mask),
            self.weights.enable.eq(before.valid & op.weighted),
            self.weights.row.eq(before.tile),
            array.clear.eq(sequencer.setup),
            array.broadcast.eq(arriving.valid & op.gemm),
            array.slide.eq(arriving.valid & op.depthwise),
            array.tile.eq(self.weights.data),
            array.weight_zero.eq(op.weight_zero),
            accumulators.coming.eq(steps[ACCUMULATE_STAGE - PREFETCH_STAGES]),
            accumulators.step.eq(steps[ACCUMULATE_STAGE]),
            requantizer.step.eq(steps[ACCUMULATE_STAGE]),
            self.retire.eq(requantizer.retire),
        ]
        m.d.comb += [port.eq(centred[lane]) for lane, port in enumerate(array.inputs)]
        terms = array.sums
        if config.units.pool or config.units.elementwise or config.units.lookup:
            m.submodules.vector = vector = VectorLanes(config)
            m.d.comb += [vector.op.eq(op), vector.step.eq(arriving)]
            m.d.comb += [port.eq(centred[lane]) for lane, port in enumerate(vector.inputs)]
            terms = [Mux(op.weighted, *pair) for pair in zip(terms, vector.terms, strict=True)]
            m.d.comb += requantizer.sloped.eq(vector.sloped)
        if config.units.alu:
            m.submodules.alu = alu = Terms(config)
            m.d.comb += [alu.op.eq(op), alu.start.eq(sequencer.address), alu.bytes.eq(data)]
            m.d.comb += [port.eq(steps[stage]) for stage, port in enumerate(alu.steps)]
            self._connect_alu(m, alu, accumulators, requantizer)
            lanes = [Mux(op.alu, *pair) for pair in zip(alu.terms, terms, strict=False)]
            terms = lanes + list(terms)[config.lanes :]
        for j, term in enumerate(terms):
            m.d.comb += accumulators.terms[j].eq(term)
            m.d.comb += requantizer.totals[j].eq(accumulators.totals[j])
        wiring.connect(m, requantizer.parameters, wiring.flipped(self.parameters))
        wiring.connect(m, requantizer.results, wiring.flipped(self.results))
        return m

    def _hold_instruction(self, m: Module, setup: Signal) -> Any:
        m.submodules.decoder = decoder = Decoder(self.config)
        op = Signal.like(decoder.op, name="op")
        m.d.comb += decoder.word.eq(self.word)
        m.d.sync += setup.eq(self.start)
        with m.If(self.start):
            m.d.sync += op.eq(decoder.op)
        return op

    def _connect_alu(
        self, m: Module, alu: Terms, accumulators: Accumulators, requantizer: Requantizer
    ) -> None:
        with m.If(alu.op.alu):
            m.d.comb += [self.inputs.address.eq(alu.address), self.inputs.mask.eq(alu.mask)]
        with m.If(alu.op.arithmetic.gathers):
            m.d.comb += accumulators.coming.eq(alu.steps[0])
        m.d.comb += [
            Cat(alu.row).eq(Cat(accumulators.row)),
            Cat(requantizer.scales).eq(Cat(accumulators.scales)),
        ]
        wiring.connect(m, requantizer.rows, accumulators.results)

    def _repeat(self, m: Module, op: Any, steps: list[Any]) -> tuple[Value, Value]:
        """The bytes that arrive, and their mask. An element that repeats fills all the lanes."""
        config, data, mask = self.config, self.inputs.data, self.inputs.data_mask
        is_alu, late = is_running(op, Alu, config), steps[ARRIVAL_STAGE]
        repeats = is_running(op, Elementwise, config) & steps[INPUT_STAGE].repeats
        repeats = named(m, repeats | is_alu & late.repeats, "repeats")
        words = [data[:bits].replicate(32 // bits) for bits in (8, 16, 32, 32)]
        word = named(m, pick(words, Mux(is_alu, item_shift(late.alu.storage), 0)), "repeated")
        lanes = config.lanes
        filled = Mux(repeats, word.replicate(lanes // 4), data[: 8 * lanes])
        return (
            named(m, Cat(filled, data[8 * lanes :]), "input_data"),
            named(m, mask | repeats.replicate(lanes), "input_mask"),
        )


def _centre(m: Module, data: Value, mask: Value, zero: Value) -> list[Value]:
    """Inputs less their zero point. What was not read, padding included, becomes 0."""
    return [
        named(m, Mux(wanted, byte - zero, 0), f"centred_{lane}")
        for lane, (wanted, byte) in enumerate(zip(mask, signed_bytes(data), strict=True))
    ]
