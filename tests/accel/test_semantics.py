import dataclasses
from collections import defaultdict

import numpy as np
import pytest

from support.loop_machine import LoopMachine
from support.programs import random_program
from tilewright.accel.assembly import parse, to_text
from tilewright.accel.config import Config
from tilewright.accel.isa import INSTRUCTIONS, IllegalInstruction, Requantizing, Result
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory
from tilewright.sim.function import execute_program

TINY = Config.load("tiny")
CONFIGS = {
    "tiny": TINY,
    "4x16": TINY.override({"gemm.block_in": 4, "gemm.block_out": 16}),
    "16x4": TINY.override({"gemm.block_in": 16, "gemm.block_out": 4}),
}


def assert_agrees_with_loops(program, config, dram):
    oracle = LoopMachine(config, dram)
    for op in program:
        oracle.run(op)
        declared = machine_of(config).accesses(op)
        for memory, address, writes in oracle.touched:
            assert any(
                a.memory == memory and a.start <= address < a.stop and a.writes >= writes
                for a in declared
            ), f"{to_text(op)} touches {memory} {address}"
    execute_program(program, config, dram)
    assert dram.tobytes() == oracle.memories[Memory.DRAM]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", CONFIGS)
def test_random_programs_agree_with_plain_loops_and_declare_what_they_touch(name, seed):
    program, dram, _ = random_program(CONFIGS[name], seed)
    assert_agrees_with_loops(program, CONFIGS[name], dram)


def run(text, *inputs):
    """The int8 DRAM after a program, given its first bytes."""
    dram = np.zeros(4096, np.int8)
    content = np.concatenate(inputs)
    dram[: content.size] = content
    execute_program(parse(text), TINY, dram.view(np.uint8))
    return dram


def test_padding_reads_as_the_zero_point():
    text = """load length=2
        pool width=2 x_stride=1 kernel_width=3 kx_stride=1 left=2 column_limit=2 input_zero=7 \
            output=64 output_x_stride=1
        store address=64 dram=100 length=2"""
    assert run(text, [10, 27])[100:102].tolist() == [3, 23]


@pytest.mark.parametrize("taps", [1, 4, 5, 520])
def test_long_sums_are_exact_and_wrap_at_32_bits(taps):
    height = 4 if taps > 255 else 1
    text = f"""load length=64
        load_weights rows=8
        gemm depth=64 column_limit=64 kernel_height={height} kernel_width={taps // height} \
            input_zero=127 weight_zero=127 result=int32 output=64
        store address=64 dram=1024 length=4"""
    total = run(text, np.full(512, -128))[1024:1028].view("<u4")
    assert total.tolist() == [taps * 64 * 255 * 255 % (1 << 32)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("load_weights dram=2", "not a multiple of 4"),
        ("depthwise kernel_height=3 kernel_width=3 advance=3", "9 taps and holds 8"),
        ("depthwise kernel_width=3 kx_stride=8 x_stride=16 advance=1", "do not slide"),
        ("depthwise kernel_width=2 advance=3", "do not slide"),
        ("elementwise input_shift=30", "at least 31"),
        ("move input_step=2 output_step=2", "must be 1"),
        ("move input_step=5", "at most 4"),
        ("alu a_in=number", "only b can be a number"),
        ("alu fold=steps op=xor", "add, minimum or maximum"),
        ("alu fold=steps b_in=int8", "takes no b"),
        ("alu fold=lanes channels=2", "one channel"),
        ("alu op=gather b_in=int8", "takes a from rows"),
        ("alu op=leading_zeros b_in=rows", "takes no b"),
    ],
)
def test_fields_that_contradict_each_other_are_refused(text, message):
    with pytest.raises(IllegalInstruction, match=message):
        machine_of(TINY).accesses(parse(text)[0])


def test_random_programs_vary_every_field_and_seldom_saturate():
    seen, saturated = defaultdict(set), []

    def observe(index, machine):
        op = program[index]
        for name, value in vars(op).items():
            seen[type(op), name].add(value)
        if isinstance(op, Requantizing) and getattr(op, "result", Result.INT8) == Result.INT8:
            shape = op.height, op.width, op.channels
            strides = op.output_y_stride, op.output_x_stride, 1
            values = machine.view(Memory.ACTIVATION, op.output, shape, strides)
            saturated.append(np.mean((values <= op.low) | (values >= op.high)))

    for seed in range(24):
        program, dram, _ = random_program(TINY, seed)
        execute_program(program, TINY, dram, on_step=observe)
    for cls in INSTRUCTIONS.values():
        for field in dataclasses.fields(cls):
            enum = field.metadata["kind"].enum if field.metadata else None
            legal = len(enum) - (field.name in ("a_in", "output_in")) if enum else 2  # no number
            assert len(seen[cls, field.name]) >= legal, (cls, field.name)
    assert np.mean(saturated) < 0.25
