from support.circuits import SMALL, simulate
from tilewright.hw_rtl.design.control import ControlPort
from tilewright.hw_rtl.registers import FAULT_SHIFT, REGISTERS, Control, Fault, Status


async def write(ctx, unit, name, value, strobes=0b1111):
    port = unit.axil
    ctx.set(port.awaddr, REGISTERS[name].offset)
    ctx.set(port.awvalid, 1)
    await ctx.tick().repeat(2)
    ctx.set(port.wdata, value)
    ctx.set(port.wstrb, strobes)
    ctx.set(port.wvalid, 1)
    await ctx.tick().until(port.awready & port.wready)
    ctx.set(port.awvalid, 0)
    ctx.set(port.wvalid, 0)
    await ctx.tick().repeat(2)
    assert ctx.get(port.bvalid)
    ctx.set(port.bready, 1)
    await ctx.tick()
    ctx.set(port.bready, 0)


async def read(ctx, unit, name):
    port = unit.axil
    ctx.set(port.araddr, REGISTERS[name].offset)
    ctx.set(port.arvalid, 1)
    await ctx.tick().until(port.arready)
    ctx.set(port.arvalid, 0)
    ctx.set(port.rready, 1)
    (value,) = await ctx.tick().sample(port.rdata).until(port.rvalid)
    return value


async def finish(ctx, unit, fault):
    ctx.set(unit.fault, fault)
    ctx.set(unit.finished, 1)
    await ctx.tick()
    ctx.set(unit.finished, 0)


def test_addresses_honour_strobes_and_alignment_and_hold_while_busy():
    unit = ControlPort(SMALL)

    async def testbench(ctx):
        await write(ctx, unit, "dram_base", 0x1234_5678)
        await write(ctx, unit, "dram_base", 0xFFFF_FFFF, strobes=0b0100)
        await write(ctx, unit, "entry", 0x1FF)
        await write(ctx, unit, "control", Control.START)
        await write(ctx, unit, "entry", 0)
        assert await read(ctx, unit, "dram_base") == 0x12FF_5000
        assert await read(ctx, unit, "entry") == 0x1C0

    simulate(unit, testbench)


def test_the_interrupt_is_high_while_enabled_and_done():
    unit = ControlPort(SMALL)

    async def testbench(ctx):
        await write(ctx, unit, "control", Control.START)
        assert await read(ctx, unit, "status") == Status.BUSY
        await finish(ctx, unit, Fault.NONE)
        assert await read(ctx, unit, "status") == Status.DONE
        assert not ctx.get(unit.irq)
        await write(ctx, unit, "interrupt_enable", 1)
        assert ctx.get(unit.irq)
        await write(ctx, unit, "control", Control.CLEAR)
        assert not ctx.get(unit.irq)

    simulate(unit, testbench)


def test_an_error_blocks_the_next_start_until_it_is_cleared():
    unit = ControlPort(SMALL)

    async def testbench(ctx):
        await write(ctx, unit, "control", Control.START)
        await finish(ctx, unit, Fault.BUS_ERROR)
        await write(ctx, unit, "control", Control.START)
        assert await read(ctx, unit, "status") == Status.ERROR | Fault.BUS_ERROR << FAULT_SHIFT
        await write(ctx, unit, "control", Control.START | Control.CLEAR)
        assert await read(ctx, unit, "status") == Status.BUSY

    simulate(unit, testbench)
