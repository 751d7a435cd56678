import random

import pytest

from support.circuits import SMALL, simulate
from tilewright.accel.memories import Memory, bank_bytes, row_beat_bytes, row_bytes
from tilewright.hw_rtl.design.activations import READ_LATENCY, Activations
from tilewright.hw_rtl.design.row_memory import RowMemory

EDGE = bank_bytes(SMALL)


def offer(ctx, port, address, count, first=0):
    ctx.set(port.address, address - first)
    ctx.set(port.mask, (1 << count) - 1 << first)


def write(ctx, port, address, content, first=0):
    offer(ctx, port, address, len(content), first)
    ctx.set(port.data, int.from_bytes(bytes(first) + content, "little"))


def data_of(ctx, port):
    content = ctx.get(port.data).to_bytes(len(port.mask), "little")
    return bytes(byte for lane, byte in enumerate(content) if ctx.get(port.data_mask[lane]))


def test_a_vector_at_any_alignment_is_one_access_even_across_banks():
    unit, content = Activations(SMALL), random.Random(0).randbytes(48)

    async def testbench(ctx):
        for at in range(0, len(content), 3):
            write(ctx, unit.load, EDGE - 23 + at, content[at : at + 3])
            await ctx.tick()
        for at in range(len(content) - 8):
            offer(ctx, unit.compute_inputs, EDGE - 23 + at, 8)
            await ctx.tick()
            if (earlier := at + 1 - READ_LATENCY) >= 0:
                assert data_of(ctx, unit.compute_inputs) == content[earlier : earlier + 8]

    simulate(unit, testbench)


@pytest.mark.parametrize("transfer_below", [True, False])
def test_unwanted_bytes_of_a_beat_do_not_take_the_neighbouring_banks_port(transfer_below):
    unit = Activations(SMALL)
    below, above = (EDGE - 2, b"ab", 0), (EDGE, b"cd", 2)
    transfer, compute = (below, above) if transfer_below else (above, below)

    async def testbench(ctx):
        write(ctx, unit.load, *transfer)
        write(ctx, unit.compute_results, *compute)
        await ctx.tick()
        for port, (address, _, first) in ((unit.store, transfer), (unit.compute_inputs, compute)):
            offer(ctx, port, address, 2, first)
        await ctx.tick().repeat(READ_LATENCY)
        assert (data_of(ctx, unit.store), data_of(ctx, unit.compute_inputs)) == (
            transfer[1],
            compute[1],
        )

    simulate(unit, testbench)


@pytest.mark.parametrize("memory", [Memory.WEIGHT, Memory.PARAMETER])
@pytest.mark.parametrize("bus_bytes", [4, 64])
def test_rows_fill_from_whole_or_narrow_beats(memory, bus_bytes):
    config = SMALL.override({"dram.bytes_per_cycle": bus_bytes})
    unit, size, step = (
        RowMemory(memory, config),
        row_bytes(memory, config),
        row_beat_bytes(memory, config),
    )
    dram = random.Random(0).randbytes(512)

    async def testbench(ctx):
        ctx.set(unit.fill.valid, 1)
        for at in range(step, step + 3 * size, step):
            word = int.from_bytes(dram[at - at % bus_bytes :][:bus_bytes], "little")
            first = {"opens": 1, "address": 9, "offset": at % bus_bytes} if at == step else {}
            ctx.set(unit.fill.payload, {"data": word, **first})
            await ctx.tick()
        ctx.set(unit.fill.valid, 0)
        await ctx.tick()
        ctx.set(unit.read.enable, 1)
        for row in range(3):
            ctx.set(unit.read.row, 9 + row)
            await ctx.tick()
            assert (
                ctx.get(unit.read.data).to_bytes(size, "little") == dram[step + row * size :][:size]
            )

    simulate(unit, testbench)
