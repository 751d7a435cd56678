"""Which bytes a compute instruction reads, and how long it takes."""

from itertools import product

from support.circuits import SMALL, decoded, simulate, word_of
from tilewright.accel.codec import field_limit
from tilewright.accel.isa import Depthwise, Elementwise, Gemm, Lookup, Pool, Result
from tilewright.accel.machine import machine_of
from tilewright.hw_rtl.design.compute.sequencer import Sequencer
from tilewright.hw_rtl.design.engine import Engine

UNIT_OF = machine_of(SMALL).unit_of


def bytes_read(op):
    unit, fields, found = Sequencer(SMALL), decoded(op), []

    async def testbench(ctx):
        ctx.set(unit.op, fields)
        ctx.set(unit.setup, 1)
        for _ in range(UNIT_OF[type(op)].steps(op, SMALL) + 4):
            await ctx.tick()
            ctx.set(unit.setup, 0)
            address, mask = ctx.get(unit.address), ctx.get(unit.mask)
            found.extend(address + lane for lane in range(len(unit.mask)) if mask >> lane & 1)

    simulate(unit, testbench)
    return found


def test_a_gemm_reads_no_padding_even_within_a_vector():
    window = {"kernel_height": 2, "ky_stride": 20, "top": 20, "left": 3}
    op = Gemm(width=3, x_stride=3, depth=9, input=500, row_limit=1, column_limit=10, **window)
    columns = [3 * x + k - 3 for x, k in product(range(3), range(9))]
    assert bytes_read(op) == [500 + column for column in columns if 0 <= column < 10]


def test_a_window_far_into_the_padding_does_not_wrap_back_into_the_image():
    stride = (field_limit(Pool, "y_stride", SMALL) + 1) // 2
    assert bytes_read(Pool(height=70, y_stride=stride, input=7)) == [7]
    assert bytes_read(Pool(width=70, x_stride=stride, input=7)) == [7]


def test_a_sliding_window_reads_each_column_once():
    window = {"kernel_width": 3, "kx_stride": 10, "x_stride": 10, "column_limit": 100}
    assert bytes_read(Depthwise(width=4, **window)) == [0, 10, 20, 30, 40, 50]


def test_the_engine_takes_the_cycles_that_the_timing_contract_states():
    unit = Engine(SMALL, "compute")
    program = [
        *(Gemm(width=2, depth=depth, result=r) for r in Result for depth in (1, 40)),
        Depthwise(height=2, width=3, channels=9, kernel_height=2, kernel_width=2),
        Pool(kernel_width=3),
        Elementwise(channels=9),
        Lookup(channels=5),
    ]

    async def testbench(ctx):
        ctx.set(unit.instructions.valid, 1)
        for op in program:
            ctx.set(unit.instructions.payload.as_value(), word_of(op))
            cycles = fed = 0
            while not (cycles and ctx.get(unit.instructions.ready)):
                await ctx.tick()
                cycles, fed = cycles + 1, fed + ctx.get(unit.stepping)
            stated = UNIT_OF[type(op)]
            assert (cycles, fed) == (stated.cycles(op, SMALL), stated.steps(op, SMALL)), op

    simulate(unit, testbench)
