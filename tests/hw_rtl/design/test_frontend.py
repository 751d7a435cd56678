import pytest
from amaranth import ResetInserter, Signal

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


async def fetch(ctx, unit, *words):
    ctx.set(unit.fetched.valid, 1)
    for word in words:
        if beyond := word >> WORD_BITS:
            ctx.set(unit.fetched.payload.word, beyond << OPCODE_BITS | EXTENSION_OPCODE)
            await ctx.tick()
        ctx.set(unit.fetched.payload.word, word)
        await ctx.tick()
    ctx.set(unit.fetched.valid, 0)


def test_every_illegal_opcode_enum_and_count_becomes_an_end_with_a_fault():
    unit, reset = Dispatch(SMALL), Signal()
    cases = {word_of(End()): Fault.NONE} | dict.fromkeys(illegal_words(), Fault.ILLEGAL_INSTRUCTION)

    async def testbench(ctx):
        for word, fault in cases.items():
            await fetch(ctx, unit, word, *[word_of(Load())] * (SMALL.queues.fetch - 1))
            await ctx.tick()
            assert ctx.get(unit.fault) == fault, hex(word)
            assert ctx.get(unit.to_store.valid) and not ctx.get(unit.to_compute.valid)
            assert ctx.get(unit.to_store.payload.opcode) == End.opcode
            ctx.set(reset, 1)
            await ctx.tick()
            ctx.set(reset, 0)

    simulate(ResetInserter(reset)(unit), testbench)


@pytest.mark.parametrize(
    ("distance", "awaited"), [(1, 2), (3, 0), (4, -1), (255, -252), (0, 3 - (1 << 26))]
)
def test_a_wait_distance_becomes_the_number_of_an_instruction(distance, awaited):
    unit = Dispatch(SMALL)

    async def testbench(ctx):
        ctx.set(unit.to_load.ready, 1)
        await fetch(ctx, unit, *[word_of(Load())] * 3, word_of(Gemm(waits=(distance, 0, 0, 0))))
        assert ctx.get(unit.to_compute.valid)
        assert ctx.get(unit.to_compute.payload.awaited[Engine.LOAD]) == awaited

    simulate(unit, testbench)


@pytest.mark.parametrize("awaited", Engine)
def test_an_instruction_stays_queued_until_its_wait_is_met(awaited):
    unit = EngineQueue(SMALL, "compute")

    async def testbench(ctx):
        assert ctx.get(unit.status.stall) and ctx.get(unit.status.cause) == len(Engine)
        ctx.set(unit.entries.payload.awaited, [4 if e == awaited else -1 for e in Engine])
        ctx.set(unit.entries.valid, 1)
        await ctx.tick()
        cases = (0, 1, False), (3, 1, False), (4, 0, False), (4, 1, True), (5, 0, True)
        for retired, retires, met in (*cases, ((1 << 26) - 1, 0, True)):
            ctx.set(unit.all_progress[awaited], {"retired": retired, "retires": retires})
            await ctx.tick()
            assert ctx.get(unit.instructions.valid) == met
            assert met or ctx.get(unit.status.cause) == awaited

    simulate(unit, testbench)
