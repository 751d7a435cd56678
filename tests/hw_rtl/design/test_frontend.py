import pytest

from support.circuits import SMALL, simulate, word_of
from tilewright.accel.codec import WORD_BITS, bit_fields
from tilewright.accel.isa import (
    EXTENSION_OPCODE,
    INSTRUCTIONS,
    OPCODE_BITS,
    End,
    Engine,
    Gemm,
    Load,
)
from tilewright.hw_rtl.design.frontend.dispatch import Dispatch
from tilewright.hw_rtl.design.frontend.fetch import Fetch
from tilewright.hw_rtl.design.frontend.queue import EngineQueue
from tilewright.hw_rtl.registers import Fault

LEGAL_OPCODES = {*INSTRUCTIONS, EXTENSION_OPCODE}


def illegal_words():
    yield from (opcode for opcode in range(1 << OPCODE_BITS) if opcode not in LEGAL_OPCODES)
    for cls in INSTRUCTIONS.values():
        for field in bit_fields(cls, SMALL):
            ones = (1 << field.width) - 1
            if field.low == 1:
                yield word_of(cls()) & ~(ones << field.offset)
            if field.kind.enum and field.high < ones:
                yield word_of(cls()) | ones << field.offset


def test_fetch_runs_a_bounded_way_ahead():
    unit = Fetch(SMALL)

    async def testbench(ctx):
        ctx.set(unit.entry, 4032)
        ctx.set(unit.bursts.ready, 1)
        addresses = []
        for _ in range(20):
            if ctx.get(unit.bursts.valid):
                addresses.append(ctx.get(unit.bursts.payload.dram))
            await ctx.tick()
        assert addresses == [4032 + 64 * index for index in range(SMALL.queues.fetch)]

    simulate(unit, testbench)


def test_every_illegal_opcode_enum_and_count_becomes_an_end_with_a_fault():
    unit = Dispatch(SMALL)

    async def testbench(ctx):
        ctx.set(unit.fetched.valid, 1)
        ctx.set(unit.fetch_settled, 1)
        for word in illegal_words():
            if beyond := word >> WORD_BITS:
                ctx.set(unit.fetched.payload.word, beyond << OPCODE_BITS | EXTENSION_OPCODE)
                await ctx.tick()
            ctx.set(unit.fetched.payload.word, word)
            await ctx.tick()
            assert ctx.get(unit.fault) == Fault.ILLEGAL_INSTRUCTION, hex(word)
            assert ctx.get(unit.to_store.valid) and not ctx.get(unit.to_compute.valid)
            assert ctx.get(unit.to_store.payload.word.opcode) == End.opcode
            ctx.set(unit.fetched.payload.word, word_of(End()))
            await ctx.tick()
            assert ctx.get(unit.fault) == Fault.NONE

    simulate(unit, testbench)


@pytest.mark.parametrize(("distance", "target"), [(0, 0), (1, 3), (3, 1), (4, 0), (255, -251)])
def test_a_wait_distance_becomes_a_count_of_retirements(distance, target):
    unit = Dispatch(SMALL)

    async def testbench(ctx):
        ctx.set(unit.fetched.valid, 1)
        ctx.set(unit.to_load.ready, 1)
        ctx.set(unit.fetched.payload.word, word_of(Load()))
        await ctx.tick().repeat(3)
        ctx.set(unit.fetched.payload.word, word_of(Gemm(waits=(distance, 0, 0, 0))))
        assert ctx.get(unit.to_compute.valid)
        assert ctx.get(unit.to_compute.payload.targets[Engine.LOAD]) == target

    simulate(unit, testbench)


@pytest.mark.parametrize("awaited", Engine)
def test_an_instruction_stays_queued_until_its_wait_is_met(awaited):
    unit = EngineQueue(SMALL, "compute")

    async def testbench(ctx):
        assert ctx.get(unit.status.stall) and ctx.get(unit.status.cause) == len(Engine)
        ctx.set(unit.entries.payload.targets[awaited], 5)
        ctx.set(unit.entries.valid, 1)
        await ctx.tick()
        for retired, met in ((0, False), (4, False), (5, True), (1 << 26, True)):
            ctx.set(unit.all_retired[awaited], retired)
            assert ctx.get(unit.instructions.valid) == met
            assert met or ctx.get(unit.status.cause) == awaited

    simulate(unit, testbench)
