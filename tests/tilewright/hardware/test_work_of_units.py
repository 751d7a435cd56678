"""What the move unit and the ALU add to a report's breakdown and energy."""

import pytest

import tilewright as tw
from support.tflite_models import Model
from tilewright.accel.assembly import parse
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory

TINY = tw.Config.load("tiny")
BYTES, ROWS = Memory.ACTIVATION, Memory.ACCUMULATOR
FREE_MEMORIES = {"energy.sram_pj_per_byte": 0, "energy.dram_pj_per_byte": 0}


@pytest.mark.parametrize(
    ("text", "steps", "read", "written", "rescales"),
    [
        ("move channels=20 input_step=3", 7, {BYTES: 20}, {BYTES: 20}, 0),
        ("transpose width=9 channels=8", 2 * 8 + 9, {BYTES: 72}, {BYTES: 72}, 0),
        ("alu channels=16 a_in=int16 b_in=int8 output_in=rows", 6, {BYTES: 48}, {ROWS: 64}, 16),
        ("alu fold=lanes depth=24 output_in=int32", 3 + 3, {BYTES: 24}, {BYTES: 4}, 1),
        (
            "alu op=gather channels=8 depth=500 a_in=rows b_in=int16",
            *(8, {ROWS: 32, BYTES: 16}, {BYTES: 8}, 8),
        ),
    ],
)
def test_an_instruction_counts_its_steps_and_bytes(text, steps, read, written, rescales):
    op = parse(text)[0]
    work = machine_of(TINY).unit_of[type(op)].work(op, TINY)
    assert work[:3] == (steps, read, written)
    assert work.rescales == rescales


def test_their_steps_are_vector_work_and_their_results_take_energy(tmp_path):
    model = Model()
    x = model.input((1, 8, 8))
    swapped = model.op("TRANSPOSE", [x, [0, 2, 1]], model.like(x))
    path = tmp_path / "model.tflite"
    path.write_bytes(model.to_bytes(model.op("MAXIMUM", [x, swapped], model.like(x))))
    module = tw.compile(path, TINY.override(FREE_MEMORIES))
    (segment,) = module.program.segments
    assert {"transpose", "alu"} <= {op.mnemonic for op in segment.instructions}
    report = module.report()
    # Eight lines in and eight columns out; then two operands for each of eight blocks.
    assert sum(layer.breakdown.vector for layer in report.layers) == 16 + 16
    assert report.energy_joules_estimate * 1e12 == pytest.approx(64 * TINY.energy.vector_pj)
