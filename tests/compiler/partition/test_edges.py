"""Work at a model's edges is about as fast as the faster of the host and the accelerator."""

import numpy as np
import pytest

import tilewright as tw
from support import tflite_layers as layers
from support.networks import Network, cramped_config
from support.plans import assert_right_bits
from support.tflite_graphs import reshape, resized
from support.tflite_models import Model, run_litert
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite import import_tflite
from tilewright.compiler.ops import movement as ops
from tilewright.compiler.partition.placement import SOONER_ON_HOST


def report_of(build, config=None):
    model = Model()
    data = model.to_bytes(build(model))
    graph = import_tflite(data, "model")
    inputs = {port.name: sample for port, sample in zip(graph.inputs, model.samples, strict=True)}
    result = tw.compile(graph, config).run(inputs)
    np.testing.assert_equal(list(result.outputs.values()), run_litert(data, model.samples))
    return result.report


def reasons(report):
    return [layer.reason for layer in report.layers if layer.device == "host"]


def sliced(model, x, starts, steps):
    ends = [n if step > 0 else -n - 1 for n, step in zip(x.shape, steps, strict=True)]
    shape = [len(range(n)[s::d]) for n, s, d in zip(x.shape, starts, steps, strict=True)]
    return model.op("STRIDED_SLICE", [x, starts, ends, steps], model.like(x, shape), "StridedSlice")


def joined(model, *parts):
    shape = resized(parts[0].shape, 3, sum(part.shape[3] for part in parts))
    return model.op("CONCATENATION", parts, model.like(parts[0], shape), "Concatenation", axis=3)


def reversed_input(model):
    return layers.dense(model, sliced(model, model.input((1, 4001)), [0, 4000], [1, -1]), 16)


def resized_input(model):
    x = model.input((1, 120, 160, 3))
    small = model.like(x, (1, 56, 56, 3))
    model.op("RESIZE_BILINEAR", [x, [56, 56]], small, "ResizeBilinear", halfPixelCenters=True)
    return layers.conv(model, small, 16)


def narrow_softmax(model):
    x = reshape(model, layers.conv(model, model.input((1, 60, 80, 16)), 2), (1, 4800, 2))
    result = model.result(None, x.shape, scale=1 / 256, zero=-128)
    return model.op("SOFTMAX", [x], result, "Softmax", beta=1.0)


def arg_max(model):
    logits = layers.conv(model, model.input((1, 48, 48, 8)), 3)
    return model.op("ARG_MAX", [logits, 3], model.result("int32"), "ArgMax", outputType=2)


def two_planes(model):
    a = model.input((1, 160, 160, 1))
    b = model.input(a.shape, scale=a.scale, zero=a.zero)
    return layers.conv(model, joined(model, a, b), 8)


@pytest.mark.parametrize(
    ("build", "config"),
    [
        (reversed_input, "default"),
        (resized_input, "default"),
        (arg_max, "default"),
        (two_planes, "tiny"),
    ],
)
def test_work_that_would_hold_up_the_run_is_left_to_the_host(build, config):
    report = report_of(build, config)
    assert reasons(report) == [SOONER_ON_HOST] and report.launches == 1


@pytest.mark.parametrize("build", [two_planes, narrow_softmax])
def test_work_that_is_only_a_little_slower_stays_on_the_accelerator(build):
    assert reasons(report_of(build)) == []


@pytest.mark.parametrize(("side", "channels", "block"), [(160, 3, 2), (320, 3, 2), (96, 2, 3)])
def test_slices_that_make_a_space_to_depth_take_about_a_cycle_a_pixel(side, channels, block):
    def focus(model):
        x, starts = model.input((1, side, side, channels)), range(block)
        parts = [
            sliced(model, x, [0, y, at, 0], [1, block, block, 1]) for at in starts for y in starts
        ]
        return layers.conv(model, joined(model, *parts), 64)

    moves, _ = report_of(focus).layers
    assert moves.device == "accel" and moves.cycles <= 1.2 * side * side


@pytest.mark.parametrize(("channels", "sides"), [(3, [0, 1]), (1, [1, 2]), (5, [0, 3])])
def test_a_pad_of_few_channels_is_bound_by_the_bus(channels, sides):
    def padded(model):
        x = model.input((1, 128, 128, channels))
        wide = model.like(x, resized(x.shape, 3, channels + sum(sides)))
        return layers.conv(model, model.op("PAD", [x, [[0, 0]] * 3 + [sides]], wide), 16)

    pad, _ = report_of(padded).layers
    assert pad.device == "accel" and pad.macs == 0
    assert pad.cycles <= 1.2 * 128 * 128 * (2 * channels + sum(sides)) / 8


@pytest.mark.parametrize(("channels", "step"), [(1024, -1), (600, -1), (512, -2)])
def test_many_channels_are_reversed_a_block_at_a_time(channels, step):
    def backwards(model):
        x = layers.conv(model, model.input((1, 7, 7, 32)), channels, (1, 1))
        return layers.conv(model, sliced(model, x, [0, 0, 0, channels - 1], [1, 1, 1, step]), 32)

    _, reverse, _ = report_of(backwards).layers
    assert reverse.device == "accel" and reverse.cycles <= 7 * 7 * channels / 4


def gathered(axis, shape, count):
    net = Network(shape)
    picks = net.builder.constant(net.random.permutation(count))
    x = net.builder.apply(ops.Gather(axis), net.conv(net.input, count if axis == 3 else 8), picks)
    return assert_right_bits(net.build(net.conv(x, 8)), net.sample()).report()


def test_a_product_does_not_stand_in_for_copies_that_are_cheaper():
    weight_cycles = 1024 * 1024 / 8
    assert gathered(3, (1, 2, 2, 8), 1024).total_cycles < weight_cycles / 4


def test_a_gather_of_too_many_pieces_names_the_limit():
    (reason,) = reasons(gathered(1, (1, 2000, 1, 8), 2000))
    assert "more than 512 separate copies" in reason


@pytest.mark.parametrize(
    "seed", [*range(9), *(pytest.param(s, marks=pytest.mark.full) for s in range(9, 150))]
)
def test_any_such_move_on_any_design(seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    net = Network((pick(1, 2), pick(6, 12, 30), pick(6, 18, 42), 4), seed)
    if seed % 3 == 0:
        sides = ((0, 0),) * 3 + ((pick(0, 2, -1), pick(1, 3, 13)),)
        x = net.builder.apply(ops.Pad(sides, pick(0, -128, 9)), net.conv(net.input, pick(2, 3, 7)))
    elif seed % 3 == 1:
        backwards = slice(pick(None, -3), None, pick(-1, -1, -2, -5))
        x = net.conv(net.input, pick(80, 96, 131, 160))
        x = rearrange.take_slices(net.builder, x, {3: backwards})
    else:
        x, block = net.conv(net.input, pick(1, 2, 3, 5)), pick(2, 3)
        starts = [(y, at) for at in range(block) for y in range(block)][:: pick(1, 1, -1, 2)]
        cuts = [{1: slice(y, None, block), 2: slice(at, None, block)} for y, at in starts]
        parts = [rearrange.take_slices(net.builder, x, cut) for cut in cuts]
        x = net.builder.apply(ops.Concatenate(3), *parts)
    module = assert_right_bits(net.build(net.conv(x, 8)), net.sample(), cramped_config(random))
    assert reasons(module.report()) == []


@pytest.mark.parametrize(("channels", "helps"), [(3, False), (64, True)])
def test_more_lanes_are_advised_only_for_work_that_fills_them(channels, helps):
    def enlarged(model):
        x = layers.conv(model, model.input((1, 6, 6, 16)), channels, (1, 1))
        large = model.like(x, (1, 36, 36, channels))
        model.op("RESIZE_NEAREST_NEIGHBOR", [x, [36, 36]], large, "ResizeNearestNeighbor")
        return layers.conv(model, large, 4, (1, 1), stride=(6, 6))

    text = " ".join(str(report_of(enlarged)).split())
    assert ("raise vector.lanes" in text) == helps != ("more lanes would not help" in text)
