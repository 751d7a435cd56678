"""PReLU, and operands that are broadcast across the channels, in the elementwise unit."""

import pytest

import tilewright as tw
from support.tflite_models import Model, assert_agrees
from tilewright.accel.isa import Engine
from tilewright.accel.machine import machine_of
from tilewright.accel.timing import TABLE_FILL_STEPS

TINY = tw.Config.load("tiny")
IMAGE = (1, 5, 6, 16)


def check(model, result, tmp_path):
    """The compute steps of a model that gives LiteRT's bits in one launch, without the ALU."""
    data, path = model.to_bytes(result), tmp_path / "model.tflite"
    path.write_bytes(data)
    module = tw.compile(path, TINY.override({"units.alu": False}))
    inputs = {f"t{index}": sample for index, sample in enumerate(model.samples)}
    assert_agrees(list(module.run(inputs).outputs.values()), data, model.samples)
    (segment,) = module.program.segments
    unit_of, ops = machine_of(TINY).unit_of, segment.instructions
    return sum(unit_of[type(op)].steps(op, TINY) for op in ops if op.engine == Engine.COMPUTE)


FULL_RATE = 2 * 5 * 6 * 16 // TINY.lanes


@pytest.mark.parametrize("slopes", [(16,), (6, 1), (5, 1, 1), (5, 6, 16)], ids=str)
@pytest.mark.parametrize("output_scale", [0.04, 1e-4, 3.0])
def test_a_prelu_runs_at_the_full_rate_with_any_slopes_and_scales(slopes, output_scale, tmp_path):
    model = Model()
    inputs = [model.input(IMAGE), model.constant(model.values(slopes))]
    result = model.op("PRELU", inputs, model.result(shape=IMAGE, scale=output_scale))
    held_slopes = (5 * 6 + 1) * 16 // TINY.lanes
    assert check(model, result, tmp_path) == (held_slopes if slopes == (16,) else FULL_RATE)


def test_a_prelu_with_one_slope_is_a_table(tmp_path):
    model = Model()
    result = model.op("PRELU", [model.input(IMAGE), model.constant(model.values((1,)))])
    assert check(model, result, tmp_path) == TABLE_FILL_STEPS + FULL_RATE // 2


def test_a_prelu_tells_its_input_from_slopes_of_the_same_shape_and_zero_point(tmp_path):
    model = Model()
    result = model.op("PRELU", [model.input(IMAGE, zero=0), model.input(IMAGE, zero=0)])
    assert check(model, result, tmp_path) == FULL_RATE


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize(
    "shapes", [(IMAGE, (1, 5, 6, 1)), ((1, 5, 1, 1), IMAGE), ((1, 5, 1, 16), (1, 1, 6, 1))], ids=str
)
def test_either_side_is_broadcast_across_the_channels_at_the_full_rate(kind, shapes, tmp_path):
    model = Model()
    result = model.op(kind, [model.input(shape) for shape in shapes], model.result(scale=0.2))
    assert check(model, result, tmp_path) == FULL_RATE


@pytest.mark.parametrize("shapes", [(IMAGE, (1, 1, 1, 16)), ((1, 1, 1, 16), IMAGE)], ids=str)
def test_a_factor_for_each_channel_is_read_once_on_either_side(shapes, tmp_path):
    model = Model()
    inputs = [model.input(shape, zero=zero) for shape, zero in zip(shapes, (9, -4), strict=True)]
    result = model.op("MUL", inputs, model.result(scale=0.2))
    assert check(model, result, tmp_path) == (5 * 6 + 1) * 16 // TINY.lanes
