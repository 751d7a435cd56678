"""The compute pipeline: it wires the stages together and runs one instruction at a time."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring

from tilewright.accel.isa import Alu, Elementwise, Scan
from tilewright.accel.timing import TABLE_LATENCY
from tilewright.accel.units.systolic import crossing_latency, preload_latency
from tilewright.hw_rtl.design.compute.accumulators import SUM, Accumulators
from tilewright.hw_rtl.design.compute.alu.terms import Terms
from tilewright.hw_rtl.design.compute.alu_fields import item_shift
from tilewright.hw_rtl.design.compute.array import OPERAND, MultiplierArray
from tilewright.hw_rtl.design.compute.combiner import Combiner
from tilewright.hw_rtl.design.compute.line_buffers import LineBuffers
from tilewright.hw_rtl.design.compute.multipliers import lut_product
from tilewright.hw_rtl.design.compute.operation import Decoder, is_running
from tilewright.hw_rtl.design.compute.requantizer import Requantizer
from tilewright.hw_rtl.design.compute.sequencer import Sequencer
from tilewright.hw_rtl.design.compute.step import (
    CENTRED_STAGE,
    INPUT_STAGE,
    TERM_STAGE,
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

        data, mask = self._repeat(m, op, steps)
        centred = self._centre(m, op, steps[INPUT_STAGE - 1], data, mask)
        m.d.comb += [
            self.stepping.eq(sequencer.stepping),
            accumulators.reading.eq(steps[TERM_STAGE - 1]),
            accumulators.coming.eq(steps[TERM_STAGE]),
            requantizer.coming.eq(steps[TERM_STAGE]),
            Cat(requantizer.totals).eq(Cat(accumulators.totals)),
        ]
        add_array = self._add_systolic if config.gemm.is_systolic else self._add_broadcast
        m.submodules.array = array = add_array(m, op, sequencer, steps, centred)
        m.d.comb += array.tile.eq(self.weights.data)
        m.d.sync += array.weight_zero.eq(op.weight_zero)
        m.d.comb += [port.eq(centred[lane]) for lane, port in enumerate(array.inputs)]
        looked_up = self._write_results(m, op, requantizer, steps[INPUT_STAGE])
        terms = list(array.sums)
        if config.units.pool or config.units.elementwise or config.units.lookup:
            vector = self._add_vector(m, op, steps[CENTRED_STAGE - 1], centred)
            weighted = registered(m, op.weighted, "weighted")
            terms = [Mux(weighted, *pair) for pair in zip(terms, vector.terms, strict=True)]
            if config.units.elementwise:
                self._add_combiner(m, vector, requantizer, looked_up)
        kept = [Signal(SUM, name=f"term_{j}", reset_less=True) for j in range(len(terms))]
        m.d.sync += [register.eq(term) for register, term in zip(kept, terms, strict=True)]
        m.d.comb += Cat(accumulators.terms).eq(Cat(kept))
        if config.units.alu:
            m.submodules.alu = alu = Terms(config)
            m.d.comb += [alu.op.eq(op), alu.start.eq(sequencer.address), alu.bytes.eq(data)]
            m.d.comb += [port.eq(steps[stage]) for stage, port in enumerate(alu.steps)]
            self._connect_alu(m, alu, kept, accumulators, requantizer)
        wiring.connect(m, requantizer.parameters, wiring.flipped(self.parameters))
        return m

    def _hold_instruction(self, m: Module, setup: Signal) -> Any:
        """Until an instruction starts, `op` takes every word, so that `start` has few loads. It
        is only steps that make anything happen."""
        m.submodules.decoder = decoder = Decoder(self.config)
        op, busy = Signal.like(decoder.op, name="op", reset_less=True), Signal()
        m.d.comb += decoder.word.eq(self.word)
        m.d.sync += [setup.eq(self.start), busy.eq(self.start | busy & ~self.retire)]
        with m.If(~busy):
            m.d.sync += op.eq(decoder.op)
        return op

    def _take_steps(self, m: Module, op: Any, sequencer: Sequencer) -> list[Any]:
        """Read each step's inputs, and return the step at every stage. Those for a systolic array
        wait twice: for their tile to shift in, and while their inputs cross the array."""
        config, step, address, mask = self.config, sequencer.step, sequencer.address, sequencer.mask
        if not config.gemm.is_systolic:
            m.d.comb += [self.inputs.address.eq(address), self.inputs.mask.eq(mask)]
            return stages(m, step, TERM_STAGE, "step")
        holds, cycles = op.weighted, preload_latency(config)
        m.d.comb += [
            self.inputs.address.eq(Mux(holds, history(m, address, cycles, "address")[-1], address)),
            self.inputs.mask.eq(Mux(holds, delayed(m, Mux(holds, mask, 0), cycles), mask)),
        ]
        read = held_back(m, step, cycles, holds, "read")
        *early, last = stages(m, read, CENTRED_STAGE + 1, "step")
        crossed = held_back(m, last, crossing_latency(config), holds, "crossed")
        return early + stages(m, crossed, TERM_STAGE - CENTRED_STAGE - 1, "crossed")

    def _add_broadcast(
        self, m: Module, op: Any, sequencer: Sequencer, steps: list[Any], inputs: list[Value]
    ) -> Any:
        array, before = MultiplierArray(self.config), steps[CENTRED_STAGE - 1]
        m.d.comb += [
            self.weights.enable.eq(before.valid & op.weighted),
            self.weights.row.eq(before.tile),
        ]
        m.d.sync += [array.clear.eq(sequencer.setup), array.broadcast.eq(before.valid & op.gemm)]
        if self.config.gemm.is_sparse:
            m.d.comb += [array.skips.eq(op.sparse_gemm), array.indices.eq(self.weights.indices)]
        self._slide_window(m, op, array, steps, inputs[: self.config.gemm.block_out])
        return array

    def _add_systolic(
        self, m: Module, op: Any, sequencer: Sequencer, steps: list[Any], inputs: list[Value]
    ) -> Any:
        array = SystolicArray(self.config)
        m.d.comb += [
            self.weights.enable.eq(sequencer.step.loads_tile),
            self.weights.row.eq(sequencer.step.tile),
            array.load.eq(sequencer.step.loads_tile),
            array.slides.eq(op.convolves),
            array.valid.eq(steps[CENTRED_STAGE].valid & op.weighted),
        ]
        m.d.sync += array.taps.eq(_taps(m, op, len(array.taps)))
        return array

    def _slide_window(
        self, m: Module, op: Any, array: MultiplierArray, steps: list[Any], inputs: list[Value]
    ) -> None:
        """To the array, the window of a `depthwise` is one long line."""
        scans, bits = is_running(op, Scan, self.config), len(array.line_taps)
        coming = steps[CENTRED_STAGE - 1]
        m.d.sync += [
            array.lines.eq(Mux(scans, op.kernel_height, op.convolves)),
            array.line_taps.eq(Mux(scans, op.kernel_width, _taps(m, op, bits))),
            array.slide.eq(coming.valid & op.convolves),
            array.restart.eq(coming.opens_line),
        ]
        if not self.config.units.line_buffers:
            m.d.comb += Cat(array.newest[0]).eq(
                Mux(op.convolves, Cat(value[: OPERAND.width] for value in inputs), 0)
            )
            return
        m.submodules.line_buffers = buffers = LineBuffers(self.config)
        m.d.comb += [
            buffers.lines.eq(array.lines),
            buffers.coming.eq(coming),
            buffers.step.eq(steps[CENTRED_STAGE]),
        ]
        m.d.comb += [port.eq(inputs[column]) for column, port in enumerate(buffers.inputs)]
        m.d.comb += [Cat(a).eq(Cat(b)) for a, b in zip(array.newest, buffers.newest, strict=True)]

    def _add_vector(self, m: Module, op: Any, coming: Any, inputs: list[Value]) -> VectorLanes:
        m.submodules.vector = vector = VectorLanes(self.config)
        is_other = is_running(op, Elementwise, self.config) & coming.of_other & coming.valid
        m.d.comb += [vector.op.eq(op), vector.other_is_next.eq(is_other)]
        m.d.comb += [port.eq(inputs[lane]) for lane, port in enumerate(vector.inputs)]
        return vector

    def _write_results(self, m: Module, op: Any, requantizer: Requantizer, arriving: Any) -> Value:
        """Through the tables, if it asks for them. Returns the lanes' bytes a cycle later, looked
        up or not."""
        direct, port = requantizer.results, self.results
        m.d.sync += [
            port.address.eq(direct.address),
            port.mask.eq(direct.mask),
            port.data.eq(direct.data),
            self.retire.eq(requantizer.finishing),
        ]
        later: Value = registered(m, requantizer.bytes, "results")
        if not self.config.units.lookup:
            return later
        m.submodules.tables = tables = Tables(self.config)
        m.d.comb += [
            tables.fills.eq(arriving.fills_table),
            tables.word.eq(self.inputs.data),
            tables.keys.eq(requantizer.bytes),
        ]
        is_late = registered(m, op.looks_up & ~op.combines, "is_late")
        address, mask, finishing = (
            delayed(m, value, TABLE_LATENCY)
            for value in (direct.address, direct.mask, requantizer.finishing)
        )
        with m.If(is_late):
            m.d.sync += [
                port.address.eq(address),
                port.mask.eq(mask),
                port.data.eq(tables.entries),
                self.retire.eq(finishing),
            ]
        return Mux(registered(m, op.looks_up, "looks_up"), tables.entries, later)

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
            combiner.results.eq(registered(m, results, "first_results")),
            Cat(combiner.terms).eq(Cat(vector.terms[:lanes])),
            Cat(requantizer.totals_again).eq(Cat(combiner.totals)),
        ]
        combines = registered(m, op.combines, "combines")
        with m.If(combines):
            m.d.comb += vector.other_is_next.eq(combiner.other_is_next)
            m.d.comb += Cat(vector.inputs[:lanes]).eq(Cat(combiner.inputs))
        with m.If(combiner.has_terms | ~combines):
            m.d.sync += requantizer.sloped.eq(vector.sloped)

    def _connect_alu(
        self,
        m: Module,
        alu: Terms,
        terms: list[Signal],
        accumulators: Accumulators,
        requantizer: Requantizer,
    ) -> None:
        is_alu = registered(m, alu.op.alu, "is_alu")
        with m.If(is_alu & ~alu.steps[0].fills_table):
            m.d.comb += [self.inputs.address.eq(alu.address), self.inputs.mask.eq(alu.mask)]
        with m.If(registered(m, alu.op.arithmetic.gathers, "gathers")):
            m.d.comb += accumulators.reading.eq(alu.steps[0])
        with m.If(is_alu):
            for term, fills, piece in zip(terms, alu.fills, alu.pieces, strict=False):
                m.d.sync += term.eq(Mux(fills, piece, term))
        m.d.comb += [
            Cat(alu.row).eq(Cat(accumulators.row)),
            Cat(requantizer.scales).eq(Cat(accumulators.scales)),
        ]
        wiring.connect(m, requantizer.rows, accumulators.results)

    def _repeat(self, m: Module, op: Any, steps: list[Any]) -> tuple[Value, Value]:
        """The bytes that arrive, and their mask. An element that repeats fills all the lanes."""
        config, data, mask = self.config, self.inputs.data, self.inputs.data_mask
        is_alu, late = is_running(op, Alu, config), steps[TERM_STAGE - 1]
        repeats = is_running(op, Elementwise, config) & steps[INPUT_STAGE - 1].repeats
        repeats = registered(m, repeats | is_alu & late.repeats, "repeats")
        size = registered(m, Mux(is_alu, item_shift(late.alu.storage), 0), "repeated_size")
        words = [data[:bits].replicate(32 // bits) for bits in (8, 16, 32, 32)]
        word, lanes = named(m, pick(words, size), "repeated"), config.lanes
        filled = Mux(repeats, word.replicate(lanes // 4), data[: 8 * lanes])
        return (
            named(m, Cat(filled, data[8 * lanes :]), "input_data"),
            named(m, mask | repeats.replicate(lanes), "input_mask"),
        )

    def _centre(self, m: Module, op: Any, coming: Any, data: Value, mask: Value) -> list[Value]:
        """Inputs less their zero point, a cycle later. What was not read, padding included,
        becomes 0."""
        of_other = is_running(op, Elementwise, self.config) & coming.of_other
        zero = registered(m, Mux(of_other, op.other_zero, op.input_zero), "input_zero")
        signs = Cat(Const(0, 7), op.unsigned).replicate(len(mask))
        return [
            registered(m, Mux(mask[lane], byte - zero, 0), f"centred_{lane}")
            for lane, byte in enumerate(signed_bytes(data ^ signs))
        ]


def _taps(m: Module, op: Any, bits: int) -> Value:
    """Of a window that the array can hold."""
    return lut_product(m, op.kernel_height[:bits], op.kernel_width[:bits])
