"""The units of the compute pipeline that do arithmetic."""

import itertools
import random

import numpy as np
import pytest
from amaranth import Cat, Module, Signal, signed

from support.circuits import SMALL, decoded, simulate
from support.rounding import exact_rescale
from tilewright.accel.isa import (
    AluRounding,
    Elementwise,
    ElementwiseOp,
    Gemm,
    Pool,
    PoolOp,
    Result,
    Rounding,
)
from tilewright.hw_rtl.design.compute.accumulators import Accumulators
from tilewright.hw_rtl.design.compute.array import MultiplierArray
from tilewright.hw_rtl.design.compute.multipliers import lut_product
from tilewright.hw_rtl.design.compute.requantizer import Requantizer
from tilewright.hw_rtl.design.compute.rounding import RoundingShift
from tilewright.hw_rtl.design.compute.vector import VectorLanes

ROWS, COLUMNS, LANES = SMALL.gemm.block_in, SMALL.gemm.block_out, SMALL.lanes


def set_all(ctx, ports, values):
    for port, value in zip(ports, values, strict=True):
        ctx.set(port, int(value))


@pytest.mark.parametrize("rounding", AluRounding)
def test_every_shift_rounds_exactly_at_and_around_ties(rounding):
    unit = RoundingShift(floor_bits=32, small_bits=10)
    nudges = [sign * step + by for sign in (-1, 1) for step in (0, 1 << 30) for by in (-1, 0, 1)]

    async def testbench(ctx):
        ctx.set(unit.rounding, rounding)
        for shift in range(64):
            ctx.set(unit.shift, shift)
            ties = [halves << shift >> 1 for halves in (-1025, -3, -1, 1, 3, 1023, 2049)]
            for product in {tie + nudge for tie in ties for nudge in nudges}:
                if abs(product) >= 1 << 63:
                    continue
                ctx.set(unit.product, product)
                await ctx.tick()
                expected = exact_rescale(product, 1, shift, rounding)
                assert ctx.get(unit.too_large) == (product >> shift not in range(-512, 512))
                assert ctx.get(unit.negative) == (product < 0)
                error = ctx.get(unit.floor) + ctx.get(unit.up) - expected
                assert error % (1 << 32) == 0, (product, shift)

    simulate(unit, testbench)


@pytest.mark.parametrize("mode", ["broadcast", "slide"])
def test_the_array_multiplies_a_vector_or_a_sliding_window_by_a_tile(mode):
    unit, taps, zero = MultiplierArray(SMALL.override({"fpga.array_dsps": 22})), 3, 127
    draw = np.random.default_rng(0)
    tile = draw.choice([-128, -3, 50, 127], (ROWS, COLUMNS))
    vectors = draw.choice([-255, -1, 7, 255], (12, COLUMNS))

    async def testbench(ctx):
        ctx.set(unit.tile, int.from_bytes(tile.astype(np.int8).tobytes(), "little"))
        ports = unit.weight_zero, unit.line_taps, unit.lines, getattr(unit, mode)
        set_all(ctx, ports, (zero, taps, mode == "slide", 1))
        await ctx.tick()
        sums = []
        for vector in vectors:
            set_all(ctx, unit.inputs, vector[:ROWS])
            set_all(ctx, unit.newest[0], vector * (mode == "slide"))
            await ctx.tick()
            sums.append([ctx.get(total) for total in unit.sums])
        for step in range(taps - 1, len(vectors) - 2):
            if mode == "broadcast":
                expected = vectors[step, :ROWS] @ (tile - zero)
            else:
                expected = (vectors[step + 1 - taps : step + 1] * (tile[:taps] - zero)).sum(axis=0)
            assert sums[step + 2] == expected.tolist()

    simulate(unit, testbench)


@pytest.mark.parametrize("shift", [31, 32, 33, 34, 47, 59, 63])
def test_each_input_of_a_subtraction_gets_its_own_rescale(shift):
    scales = ((1 << 31) - 1, shift), (0x5555_5555, 94 - shift)
    op = Elementwise(
        op=ElementwiseOp.SUBTRACT,
        input_multiplier=scales[0][0],
        input_shift=scales[0][1],
        other_multiplier=scales[1][0],
        other_shift=scales[1][1],
    )
    unit, fields, inputs = VectorLanes(SMALL), decoded(op), [-255, -128, 1, 255]

    async def testbench(ctx):
        ctx.set(unit.op, fields)
        set_all(ctx, unit.inputs[:LANES], inputs)
        for second, sign in enumerate((1, -1)):
            ctx.set(unit.other_is_next, second)
            await ctx.tick().repeat(6)
            assert [ctx.get(term) for term in unit.terms[:LANES]] == [
                sign * exact_rescale(x << 20, *scales[second], Rounding.DOUBLE) for x in inputs
            ]

    simulate(unit, testbench)


def test_a_lane_rounds_every_shift_of_a_sum_as_gemmlowp_does():
    """Multipliers with few bits put products at ties of both roundings, and next to them."""
    unit, inputs = VectorLanes(SMALL), [-255, -1, 1, 192]
    added = decoded(Elementwise(op=ElementwiseOp.ADD))

    async def testbench(ctx):
        ctx.set(unit.op, added)
        ctx.set(unit.other_is_next, 1)
        set_all(ctx, unit.inputs[:LANES], inputs)
        for shift, subtracts in itertools.product(range(31, 64), (0, 1)):
            half = 1 << min(shift - 21, 30)
            for multiplier in {
                half + by for by in (-1025, -1024, -1023, -1, 0, 1024) if by >= -half
            }:
                fields = unit.op.other_multiplier, unit.op.other_shift, unit.op.subtract
                set_all(ctx, fields, (multiplier, shift, subtracts))
                await ctx.tick().repeat(6)
                terms = [exact_rescale(x << 20, multiplier, shift, Rounding.DOUBLE) for x in inputs]
                found = [ctx.get(term) for term in unit.terms[:LANES]]
                assert found == [-term if subtracts else term for term in terms], (
                    multiplier,
                    shift,
                )

    simulate(unit, testbench)


@pytest.mark.parametrize("shapes", [(signed(9), signed(3)), (signed(4), signed(6)), (3, 4), (4, 3)])
def test_a_product_from_luts_is_exact(shapes):
    m, (left, right) = Module(), (Signal(shape) for shape in shapes)
    found = lut_product(m, left, right)

    async def testbench(ctx):
        for bits in range(1 << len(left) + len(right)):
            ctx.set(Cat(left, right), bits)
            assert ctx.get(found) == ctx.get(left) * ctx.get(right)

    simulate(m, testbench)


def test_accumulators_wrap_resume_and_zero_the_unused_channels():
    unit = Accumulators(SMALL)
    passes = [
        (Gemm(result=Result.PARTIAL), [(1 << 31) - 1, 2], -(1 << 31) + 1),
        (Gemm(result=Result.PARTIAL, resume=1), [10], -(1 << 31) + 11),
        (Pool(op=PoolOp.MAX, resume=1), [-9, -4, -7], -4),
        (Pool(op=PoolOp.MAX), [-9], 0),
    ]
    fields = [decoded(op) for op, _, _ in passes]

    async def testbench(ctx):
        for op, (_, terms, total) in zip(fields, passes, strict=True):
            ctx.set(unit.op, op)
            ctx.set(unit.reading, {"valid": 1, "accumulator": 5})
            await ctx.tick().repeat(3)
            for index, term in enumerate(terms):
                ends = {"opens": index == 0, "closes": index == len(terms) - 1}
                ctx.set(unit.coming, {"valid": 1, "channels": 3, "accumulator": 5, **ends})
                await ctx.tick()
                set_all(ctx, unit.terms, [term] * COLUMNS)
            ctx.set(unit.coming, {})
            await ctx.tick().repeat(2)
            assert [ctx.get(lane) for lane in unit.totals] == [total] * 3 + [0] * (COLUMNS - 3)

    simulate(unit, testbench)


@pytest.mark.parametrize("rounding", Rounding)
def test_the_lanes_requantise_any_int32_in_turns(rounding):
    op = Gemm(rounding=rounding, output_zero=-5, low=-120, high=110)
    unit, fields, draw = Requantizer(SMALL), decoded(op), random.Random(0)

    def int32():
        return draw.choice([-(1 << 31), (1 << 31) - 1, draw.randrange(-(1 << 31), 1 << 31)])

    async def testbench(ctx):
        ctx.set(unit.op, fields)
        for _ in range(25):
            totals = [int32() for _ in range(COLUMNS)]
            records = [(int32(), int32() % (1 << 31), draw.randrange(53, 64)) for _ in totals]
            set_all(ctx, unit.totals, totals)
            row = np.array(records, "<i4").tobytes()
            ctx.set(unit.parameters.data, int.from_bytes(row, "little"))
            ctx.set(unit.coming, {"closes": 1, "channels": COLUMNS - 1, "output": 101})
            written = {}
            for _ in range(9):
                await ctx.tick()
                ctx.set(unit.coming, {})
                data = ctx.get(unit.results.data).to_bytes(LANES, "little")
                for lane, byte in enumerate(np.frombuffer(data, np.int8)):
                    if ctx.get(unit.results.mask[lane]):
                        written[ctx.get(unit.results.address) + lane] = byte
            expected = [
                min(max(exact_rescale(total + bias, *scale, rounding) - 5, -120), 110)
                for total, (bias, *scale) in zip(totals, records, strict=True)
            ]
            assert written == dict(enumerate(expected[:-1], start=101))

    simulate(unit, testbench)
