from itertools import product

import pytest

from support.circuits import SMALL, simulate, word_of
from tilewright.accel.isa import Load, LoadParameters
from tilewright.accel.timing import FIRST_BURST_LATENCY
from tilewright.hw_rtl.design.bus_layouts import Target
from tilewright.hw_rtl.design.dma.beats import BeatWalker
from tilewright.hw_rtl.design.dma.bus import Bus
from tilewright.hw_rtl.design.engine import Engine


def bursts_of(op, config=SMALL):
    unit, found = Engine(config, op.engine.name.lower()), []

    async def testbench(ctx):
        ctx.set(unit.instructions.payload.as_value(), word_of(op, config))
        ctx.set(unit.instructions.valid, 1)
        ctx.set(unit.bus.bursts.ready, 1)
        await ctx.tick().repeat(FIRST_BURST_LATENCY)
        while ctx.get(unit.bus.bursts.valid):
            found.append(ctx.get(unit.bus.bursts.payload))
            await ctx.tick()

    simulate(unit, testbench)
    return found


@pytest.mark.parametrize("length", [1, 4, 63, 64, 201])
def test_bursts_obey_axi_and_their_beats_move_exactly_the_named_bytes(length):
    in_dram = {"dram": 4001, "dram_row_stride": 45, "dram_plane_stride": 4099}
    on_chip = {"address": 6, "row_stride": 301, "plane_stride": 1000}
    bursts = bursts_of(Load(length=length, rows=3, planes=2, **in_dram, **on_chip))
    unit, moved = BeatWalker(SMALL), []

    async def testbench(ctx):
        ctx.set(unit.beats.ready, 1)
        for burst in bursts:
            assert burst.dram % 4096 + 4 * (burst.tag.last_beat + 1) <= 4096
            ctx.set(unit.tags.payload, burst.tag)
            ctx.set(unit.tags.valid, 1)
            await ctx.tick()
            ctx.set(unit.tags.valid, 0)
            for index in range(burst.tag.last_beat + 1):
                beat = ctx.get(unit.beats.payload)
                lanes = [lane for lane in range(4) if beat.mask >> lane & 1]
                moved.extend((burst.dram + 4 * index + n, beat.address + n) for n in lanes)
                await ctx.tick()

    simulate(unit, testbench)
    assert moved == [
        (4001 + 4099 * plane + 45 * row + byte, 6 + 1000 * plane + 301 * row + byte)
        for plane, row, byte in product(range(2), range(3), range(length))
    ]
    assert [burst.tag.closes for burst in bursts] == [0] * (len(bursts) - 1) + [1]


def test_a_row_load_narrows_its_beats_until_they_divide_a_row():
    op = LoadParameters(dram=4096 - 32, rows=7)
    bursts = bursts_of(op, SMALL.override({"dram.bytes_per_cycle": 64}))
    assert [(burst.dram, 1 << burst.size, burst.tag.last_beat + 1) for burst in bursts] == [
        (4064, 32, 1),
        (4096, 32, 16),
        (4608, 32, 4),
    ]


def test_the_bus_serves_fetch_then_load_then_store_then_weights():
    unit = Bus(SMALL)
    clients = [unit.fetch, unit.load, unit.store, unit.weights]

    async def testbench(ctx):
        ctx.set(unit.base, 0x7000)
        ctx.set(unit.axi.arready, 1)
        ctx.set(unit.axi.awready, 1)
        for rank, client in enumerate(clients):
            ctx.set(client.payload, {"dram": 64 * rank})
            ctx.set(client.valid, 1)
        for rank, client in enumerate(clients):
            await ctx.tick()
            ctx.set(client.valid, 0)
            assert ctx.get(unit.axi.awvalid) == (client is unit.store) != ctx.get(unit.axi.arvalid)
            assert ctx.get(unit.axi.araddr) == 0x7000 + 64 * rank

    simulate(unit, testbench)


def test_write_data_does_not_wait_for_its_address_to_be_taken():
    unit = Bus(SMALL)
    tag = {"target": Target.ACTIVATION, "last_beat": 1, "last_byte": 3}

    async def testbench(ctx):
        ctx.set(unit.store.payload, {"tag": tag})
        ctx.set(unit.store.valid, 1)
        await ctx.tick().repeat(2)
        # Standing in for the scratchpad, which answers with the mask that it was given.
        ctx.set(unit.scratchpad.data_mask, ctx.get(unit.scratchpad.mask))
        await ctx.tick()
        assert ctx.get(unit.axi.awvalid) and ctx.get(unit.axi.wvalid)
        assert ctx.get(unit.axi.wstrb) == 0b1111

    simulate(unit, testbench)
