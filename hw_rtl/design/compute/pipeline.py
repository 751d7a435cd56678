"""The compute pipeline: it wires the stages together and runs one instruction at a time."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring

from tilewright.accel.isa import Alu, Elementwise, Scan
from tilewright.accel.timing import TABLE_LATENCY
from tilewright.accel.units.systolic import crossing_latency, preload_latency
from tilewright.hw_rtl.design.compute.accumulators import PREFETCH_STAGES, Accumulators
from tilewright.hw_rtl.design.compute.alu.terms import ARRIVAL_STAGE, Terms
from tilewright.hw_rtl.design.compute.alu_fields import item_shift
from tilewright.hw_rtl.design.compute.array import OPERAND, MultiplierArray
from tilewright.hw_rtl.design.compute.combiner import Combiner
from tilewright.hw_rtl.design.compute.line_buffers import LineBuffers
from tilewright.hw_rtl.design.compute.operation import Decoder, is_running
from tilewright.hw_rtl.design.compute.requantizer import Requantizer
from tilewright.hw_rtl.design.compute.sequencer import Sequencer
from tilewright.hw_rtl.design.compute.step import (
    ACCUMULATE_STAGE,
    INPUT_STAGE,
    OPERAND_STAGE,
    held_back,
)
from tilewright.hw_rtl.design.compute.systolic import SystolicArray
from tilewright.hw_rtl.design.compute.tables import Tables
from tilewright.hw_rtl.design.compute.vector import VectorLanes
from tilewright.hw_rtl.design.signals import (
    delayed,
    history,
    named,
    pick,
    registered,
    signed_bytes,
    stages,
)
from tilewright.hw_rtl.design.unit import UnitComponent


class Pipeline(UnitComponent):
    """Whichever of the units that do arithmetic the design has.

    Nothing in it stalls, and it drains between instructions, so every stage reads the one register
    of operands.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.config
        m.submodules.sequencer = sequencer = Sequencer(config)
        m.submodules.accumulators = accumulators = Accumulators(config)
        m.submodules.requantizer = requantizer = Requantizer(config)
        op = self._hold_instruction(m, sequencer.setup)
        m.d.comb += [unit.op.eq(op) for unit in (sequencer, accumulators, requantizer)]
        steps = self._take_steps(m, op, sequencer)

        arriving = steps[INPUT_STAGE]
        of_other = is_running(op, Elementwise, config) & arriving.of_other
        data, mask = self._repeat(m, op, steps)
        signs = Cat(Const(0, 7), op.unsigned).replicate(len(mask))
        centred = _centre(m, data ^ signs, mask, Mux(of_other, op.other_zero, op.input_zero))
        m.d.comb += [
            self.stepping.eq(sequencer.stepping),
            accumulators.coming.eq(steps[ACCUMULATE_STAGE - PREFETCH_STAGES]),
            accumulators.step.eq(steps[ACCUMULATE_STAGE]),
            requantizer.step.eq(steps[ACCUMULATE_STAGE]),
        ]
        add_array = self._add_systolic if config.gemm.is_systolic else self._add_broadcast
        m.submodules.array = array = add_array(m, op, sequencer, steps, centred)
        m.d.comb += [array.tile.eq(self.weights.data), array.weight_zero.eq(op.weight_zero)]
        m.d.comb += [port.eq(centred[lane]) for lane, port in enumerate(array.inputs)]
        looked_up = self._write_results(m, op, requantizer, arriving)
        terms = array.sums
        if config.units.pool or config.units.elementwise or config.units.lookup:
            m.submodules.vector = vector = VectorLanes(config)
            m.d.comb += [vector.op.eq(op), vector.of_other.eq(of_other & arriving.valid)]
            m.d.comb += [port.eq(centred[lane]) for lane, port in enumerate(vector.inputs)]
            terms = [Mux(op.weighted, *pair) for pair in zip(terms, vector.terms, strict=True)]
            if config.units.elementwise:
                self._add_combiner(m, vector, requantizer, looked_up)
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
        return m

    def _hold_instruction(self, m: Module, setup: Signal) -> Any:
        m.submodules.decoder = decoder = Decoder(self.config)
        op = Signal.like(decoder.op, name="op")
        m.d.comb += decoder.word.eq(self.word)
        m.d.sync += setup.eq(self.start)
        with m.If(self.start):
            m.d.sync += op.eq(decoder.op)
        return op

    def _take_steps(self, m: Module, op: Any, sequencer: Sequencer) -> list[Any]:
        """Read each step's inputs, and return the step at every stage. Those for a systolic array
        wait twice: for their tile to shift in, and while their inputs cross the array."""
        config, step, address, mask = self.config, sequencer.step, sequencer.address, sequencer.mask
        if not config.gemm.is_systolic:
            m.d.comb += [self.inputs.address.eq(address), self.inputs.mask.eq(mask)]
            return stages(m, step, ACCUMULATE_STAGE, "step")
        holds, cycles = op.weighted, preload_latency(config)
        m.d.comb += [
            self.inputs.address.eq(Mux(holds, history(m, address, cycles, "address")[-1], address)),
            self.inputs.mask.eq(Mux(holds, delayed(m, Mux(holds, mask, 0), cycles), mask)),
        ]
        *early, last = stages(m, held_back(m, step, cycles, holds, "read"), OPERAND_STAGE, "step")
        crossed = held_back(m, last, crossing_latency(config), holds, "crossed")
        return early + stages(m, crossed, ACCUMULATE_STAGE - OPERAND_STAGE, "crossed")

    def _add_broadcast(
        self, m: Module, op: Any, sequencer: Sequencer, steps: list[Any], inputs: list[Value]
    ) -> Any:
        array, before = MultiplierArray(self.config), steps[INPUT_STAGE - 1]
        m.d.comb += [
            self.weights.enable.eq(before.valid & op.weighted),
            self.weights.row.eq(before.tile),
            array.clear.eq(sequencer.setup),
            array.broadcast.eq(steps[INPUT_STAGE].valid & op.gemm),
        ]
        if self.config.gemm.is_sparse:
            m.d.comb += [array.skips.eq(op.sparse_gemm), array.indices.eq(self.weights.indices)]
        self._slide_window(m, op, array, steps, inputs[: self.config.gemm.block_out])
        return array

    def _add_systolic(
        self, m: Module, op: Any, sequencer: Sequencer, steps: list[Any], inputs: list[Value]
    ) -> Any:
        array = SystolicArray(self.config)
        bits = len(array.taps)
        m.d.comb += [
            self.weights.enable.eq(sequencer.step.loads_tile),
            self.weights.row.eq(sequencer.step.tile),
            array.load.eq(sequencer.step.loads_tile),
            array.slides.eq(op.convolves),
            array.valid.eq(steps[INPUT_STAGE].valid & op.weighted),
        ]
        m.d.sync += array.taps.eq(op.kernel_height[:bits] * op.kernel_width[:bits])
        return array

    def _slide_window(
        self, m: Module, op: Any, array: MultiplierArray, steps: list[Any], inputs: list[Value]
    ) -> None:
        """To the array, the window of a `depthwise` is one long line."""
        scans, bits = is_running(op, Scan, self.config), len(array.line_taps)
        arriving = steps[INPUT_STAGE]
        taps = op.kernel_height[:bits] * op.kernel_width[:bits]
        m.d.sync += [
            array.lines.eq(Mux(scans, op.kernel_height, op.convolves)),
            array.line_taps.eq(Mux(scans, op.kernel_width, taps)),
        ]
        m.d.comb += [
            array.slide.eq(arriving.valid & op.convolves),
            array.restart.eq(scans & arriving.opens_line),
        ]
        if not self.config.units.line_buffers:
            m.d.comb += Cat(array.newest[0]).eq(
                Mux(op.convolves, Cat(value[: OPERAND.width] for value in inputs), 0)
            )
            return
        m.submodules.line_buffers = buffers = LineBuffers(self.config)
        m.d.comb += [
            buffers.lines.eq(array.lines),
            buffers.coming.eq(steps[INPUT_STAGE - 1]),
            buffers.step.eq(arriving),
        ]
        m.d.comb += [port.eq(inputs[column]) for column, port in enumerate(buffers.inputs)]
        m.d.comb += [Cat(a).eq(Cat(b)) for a, b in zip(array.newest, buffers.newest, strict=True)]

    def _write_results(self, m: Module, op: Any, requantizer: Requantizer, arriving: Any) -> Value:
        """Through the tables, if it asks for them. Returns the results a cycle later, looked up or
        not."""
        direct = requantizer.results
        wiring.connect(m, direct, wiring.flipped(self.results))
        m.d.comb += self.retire.eq(requantizer.retire)
        later: Value = registered(m, direct.data, "results")
        if not self.config.units.lookup:
            return later
        m.submodules.tables = tables = Tables(self.config)
        m.d.comb += [
            tables.fills.eq(arriving.fills_table),
            tables.word.eq(self.inputs.data),
            tables.keys.eq(direct.data),
        ]
        # The last write is requested a cycle into the next instruction, whose `op` comes after it.
        is_late = named(m, op.looks_up & ~op.combines, "is_late")
        address = delayed(m, direct.address, TABLE_LATENCY)
        mask = delayed(m, Mux(is_late, direct.mask, 0), TABLE_LATENCY)
        retire = delayed(m, requantizer.retire, TABLE_LATENCY)
        with m.If(is_late):
            m.d.comb += [
                self.results.address.eq(address),
                self.results.mask.eq(mask),
                self.results.data.eq(tables.entries),
                self.retire.eq(retire),
            ]
        return Mux(op.looks_up, tables.entries, later)

    def _add_combiner(
        self, m: Module, vector: VectorLanes, requantizer: Requantizer, results: Value
    ) -> None:
        m.submodules.combiner = combiner = Combiner(self.config)
        op, lanes = vector.op, self.config.lanes
        wiring.connect(m, combiner.others, wiring.flipped(self.others))
        wiring.connect(m, combiner.again, requantizer.again)
        m.d.comb += [
            combiner.op.eq(op),
            combiner.turn.eq(requantizer.turn),
            combiner.other.eq(requantizer.other),
            combiner.results.eq(results),
            Cat(combiner.terms).eq(Cat(vector.terms[:lanes])),
            Cat(requantizer.totals_again).eq(Cat(combiner.totals)),
        ]
        with m.If(op.combines):
            m.d.comb += vector.of_other.eq(combiner.of_other)
            m.d.comb += Cat(vector.inputs[:lanes]).eq(Cat(combiner.inputs))
        with m.If(combiner.has_terms | ~op.combines):
            m.d.sync += requantizer.sloped.eq(vector.sloped)

    def _connect_alu(
        self, m: Module, alu: Terms, accumulators: Accumulators, requantizer: Requantizer
    ) -> None:
        with m.If(alu.op.alu & ~alu.steps[0].fills_table):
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
