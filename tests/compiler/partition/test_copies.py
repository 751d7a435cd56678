"""Data movement on the accelerator, against NumPy."""

import math

import numpy as np
import pytest

import tilewright as tw
from support.graphs import evaluate_graph
from support.networks import Network, cramped_config, same
from tilewright.accel.isa import Move, Transpose
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.ops import movement as ops
from tilewright.compiler.ops.elementwise import Dequantize, Quantize
from tilewright.compiler.ops.shapes import Window
from tilewright.compiler.partition.placement import SOONER_ON_HOST
from tilewright.hardware.verification import verify


def run(graph, sample, config=None):
    module = tw.compile(graph, config)
    outputs = module.run(sample).outputs.values()
    for actual, expected in zip(outputs, evaluate_graph(graph, sample), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    return module


def on_host(module):
    return [(x.ops, x.reason) for x in module.program.layers if x.device == "host"]


def instructions(module):
    return [op for segment in module.program.segments for op in segment.instructions]


def take(net, x, axis, picks):
    return net.builder.apply(ops.Gather(axis), x, net.builder.constant(np.int32(picks)))


def cut(net, x, axis, *bounds):
    return rearrange.take_slices(net.builder, x, {axis: slice(*bounds)})


def join(net, axis, *parts):
    return net.builder.apply(ops.Concatenate(axis), *parts)


def shuffled(net, x, groups):
    factored = (*x.shape[:3], groups, -1)
    return rearrange.regroup(net.builder, x, factored, (0, 1, 2, 4, 3), x.shape)


def through_nchw(net, x):
    first = rearrange.transpose(net.builder, x, (0, 3, 1, 2))
    return rearrange.transpose(net.builder, cut(net, first, 1, 8, 24), (0, 2, 3, 1))


def around_a_convolution(net, x):
    padded = net.conv(x, 32)
    dealt = rearrange.regroup(
        net.builder, padded, (1, 6, 2, 4, 3, 32), (2, 4, 0, 1, 3, 5), (6, 6, 4, 32)
    )
    result = net.conv(dealt, 16, (3, 3), Window())
    return rearrange.regroup(
        net.builder, result, (2, 3, 1, 4, 2, 16), (2, 3, 0, 4, 1, 5), (1, 8, 6, 16)
    )


FREE = {
    "a slice of channels": lambda n, x: cut(n, x, 3, 5, 21),
    "a crop": lambda n, x: cut(n, cut(n, x, 1, 2, 9), 2, 1, None, 2),
    "a concatenation of channels": lambda n, x: join(n, 3, n.conv(x, 16), n.lookup(x)),
    "a concatenation of rows": lambda n, x: join(n, 1, n.conv(x, 32), n.conv(x, 32, (3, 3))),
    "nested concatenations": lambda n, x: join(
        n, 2, join(n, 3, n.conv(x, 16), n.conv(x, 16)), n.lookup(x)
    ),
    "transposes that cancel": through_nchw,
    "rows and columns swapped": lambda n, x: rearrange.transpose(n.builder, x, (0, 2, 1, 3)),
    "the phases of a transposed convolution": lambda n, x: rearrange.depth_to_space(
        n.builder, join(n, 3, *(n.conv(x, 16) for _ in range(4))), (2, 2)
    ),
    "space to batch around a convolution": around_a_convolution,
    "channels in any order": lambda n, x: take(n, x, 3, n.random.permutation(32)),
    "channels reversed": lambda n, x: cut(n, x, 3, None, None, -1),
}


@pytest.mark.parametrize("case", FREE)
def test_it_takes_no_copy_between_two_convolutions(case):
    net = Network((1, 12, 12, 8))
    graph = net.build(net.conv(FREE[case](net, net.conv(net.input, 32)), 8, (3, 3)))
    module = run(graph, net.sample())
    assert on_host(module) == [] and len(module.program.segments) == 1
    assert not any(isinstance(op, Move | Transpose) for op in instructions(module))


@pytest.mark.parametrize(
    ("move", "bytes_per_cycle"),
    [
        (lambda n, x: shuffled(n, x, 2), 7),
        (lambda n, x: cut(n, x, 3, 1, None, 2), 7),
        (lambda n, x: rearrange.transpose(n.builder, x, (0, 3, 1, 2)), 7),
        (lambda n, x: take(n, x, 2, np.arange(32) // 2), 15),
        (lambda n, x: rearrange.depth_to_space(n.builder, x, (2, 2)), 15),
    ],
)
def test_a_copy_keeps_the_lanes_busy(move, bytes_per_cycle):
    net = Network((1, 16, 16, 8))
    moved = move(net, net.conv(net.input, 64))
    module = run(net.build(net.conv(moved, 8, (3, 3))), net.sample())
    (copy,) = (x for x in module.report().layers if x.macs == 0)
    assert copy.cycles <= moved.size_bytes / bytes_per_cycle


@pytest.mark.parametrize("parts", [2, 4])
def test_a_split_that_is_joined_again_leaves_only_the_smallest_part_to_copy(parts):
    net, size = Network((1, 16, 16, 8)), 64 // parts
    whole = net.conv(net.input, 64)
    pieces = [cut(net, whole, 3, start, start + size) for start in range(0, 64, size)]
    branch = net.conv(pieces[-1], 16, (3, 3))
    module = run(net.build(net.conv(join(net, 3, *pieces, branch), 8)), net.sample())
    moves = (op for op in instructions(module) if isinstance(op, Move))
    assert sum(op.height * op.width * op.channels for op in moves) == branch.size_bytes


def random_move(random, builder, x, others):
    def pick(*options):
        return options[random.integers(len(options))]

    rank = len(x.shape)
    axis = int(random.integers(rank))
    extent, is_small = x.shape[axis], math.prod(x.shape) < 20_000
    growing = ("pad", "join", "join", "take", "repeat", "tile") if is_small else ()
    match pick("slice", "slice", "transpose", "transpose", "shuffle", *growing):
        case "slice":
            start = int(random.integers(extent))
            stop = pick(None, int(random.integers(start, extent)) + 1)
            chosen = pick(slice(start, stop, pick(1, 1, 2, 3, 7)), slice(start, None, -1))
            return rearrange.take_slices(builder, x, {axis: chosen})
        case "transpose":
            return rearrange.transpose(builder, x, random.permutation(rank))
        case "shuffle":
            groups = pick(*(n for n in range(1, 9) if extent % n == 0))
            factored = (*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])
            order = (*range(axis), axis + 1, axis, *range(axis + 2, rank + 1))
            return rearrange.regroup(builder, x, factored, order, x.shape)
        case "pad":
            mode, axes = pick(*ops.PadMode, ops.PadMode.CONSTANT), (axis, random.integers(rank))
            sides = [(pick(0, 1, 3), pick(0, 2)) if a in axes else (0, 0) for a in range(rank)]
            return builder.apply(ops.Pad(tuple(sides), pick(0, 1), mode), x)
        case "join":

            def but_for_axis(value):
                return len(value.shape), value.shape[:axis], value.shape[axis + 1 :]

            alike = [value for value in others if but_for_axis(value) == but_for_axis(x)]
            ones = builder.constant(random.integers(0, 2, x.shape).astype(x.dtype))
            parts = [x, *(pick(*alike, *alike, ones) for _ in range(pick(1, 2)))]
            return builder.apply(ops.Concatenate(axis), *parts[:: pick(1, -1)])
        case "take":
            picks = random.integers(-extent, extent, pick(1, 3, 9))
        case "repeat":
            size = int(extent * pick(2, 2, 3, 1.5, 0.7)) + 1 - pick(0, 1, 1)
            picks = np.arange(max(size, 1)) * extent // max(size, 1)
        case _:
            return builder.apply(ops.Tile(tuple(1 + (a == axis) for a in range(rank))), x)
    return builder.apply(ops.Gather(axis), x, builder.constant(picks))


def seeds(quick, total):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.full) for s in range(quick, total))]


@pytest.mark.parametrize("seed", seeds(20, 300))
def test_any_moves_of_any_integers(seed):
    random, builder = np.random.default_rng(seed), GraphBuilder("moves")
    dtype = random.choice(["int8", "int8", "uint8", "bool", "int16", "int32", "int64"]).item()
    shape = random.choice([1, 2, 3, 6, 8, 12, 17], random.integers(1, 6)).tolist()
    values = [builder.input("x", shape, dtype)]
    while len(values) < 2 + seed % 4:
        values.append(random_move(random, builder, values[-1], values))
    for number, value in enumerate(values[-1 - seed % 2 :]):
        builder.output(f"y{number}", value)
    sample = random.integers(0, 2 if dtype == "bool" else 1 << 62, shape).astype(dtype)
    assert on_host(run(builder.build(), sample, cramped_config(random))) == []


def moving_network(seed):
    """Moves among layers, with branches."""
    random = np.random.default_rng(seed)
    net = Network((1, *random.choice([1, 4, 6, 13], 2).tolist(), 12), seed)
    values = [net.conv(net.input, int(random.choice([6, 16, 24, 40])))]
    for _ in range(random.integers(3, 10)):
        x = values[-1] if random.random() < 0.7 else values[random.integers(len(values))]
        twins = [value for value in values if value.shape == x.shape]
        match random.choice(["move"] * 6 + ["conv", "depthwise", "pool", "lookup", "add", "gram"]):
            case "conv":
                y = net.conv(x, x.shape[3], (3, 3))
            case "depthwise":
                y = net.conv(x, x.shape[3], (3, 3), groups=x.shape[3])
            case "pool":
                y = net.pool(x, "max", (2, 3), same((2, 3)))
            case "lookup":
                y = net.lookup(x)
            case "add":
                y = net.add(x, twins[random.integers(len(twins))])
            case "gram":
                y = net.gram(x)
            case _:
                y = random_move(random, net.builder, x, values)
        values.append(y)
    read = {value for node in net.builder._nodes for value in node.inputs}
    ends = [value for value in dict.fromkeys(values) if value not in read]
    return net.build(*(net.conv(end, 5, (2, 2)) for end in ends[::2]), *ends[1::2]), net.sample()


# Seeds 74 and 99 have views that fit an intrinsic only as they lie, and not as tiles.
@pytest.mark.parametrize("seed", [74, 99, *seeds(13, 70), *seeds(0, 400)[100:]])
def test_moves_among_layers_take_one_launch(seed):
    config = cramped_config(np.random.default_rng(seed)) if seed % 3 else None
    module = run(*moving_network(seed), config)
    # Moves that end the model are left to the host on a design that would be far slower over them.
    assert {reason for _, reason in on_host(module)} <= {SOONER_ON_HOST}
    assert len(module.program.segments) == 1


@pytest.mark.parametrize("seed", seeds(2, 30))
def test_the_rtl_moves_the_same_bytes_in_the_same_cycles(seed):
    graph, sample = moving_network(1000 + seed)
    checked = verify(tw.compile(graph, "tiny"), sample)
    assert checked.problems == [] and checked.total.error == 0


def test_without_the_unit_the_host_moves_and_the_reason_names_its_key():
    net = Network((1, 6, 6, 8))
    x = net.conv(net.input, 16)
    graph = net.build(net.gram(shuffled(net, join(net, 3, x, net.lookup(x)), 2)))
    module = run(graph, net.sample(), tw.Config().override({"units.move": False}))
    reasons = dict(on_host(module))
    assert list(reasons) == [("concatenate", "reshape", "transpose"), ("pack",)]
    assert all("set units.move=true" in reason for reason in reasons.values())


def test_a_move_beside_the_hosts_own_work_is_fused_there():
    net = Network((1, 3, 8, 8))
    real = net.builder.apply(Dequantize(0.5), net.input)
    image = rearrange.transpose(net.builder, net.builder.apply(Quantize(0.7), real), (0, 2, 3, 1))
    module = run(net.build(net.conv(image, 16)), net.sample())
    assert [ops for ops, _ in on_host(module)] == [("dequantize", "quantize", "transpose")]


def test_host_work_on_a_side_branch_waits_for_the_launch_to_end():
    net = Network((1, 8, 8, 8))
    first = net.conv(net.input, 16)
    early = net.builder.apply(Dequantize(0.5), first)
    module = run(net.build(early, net.conv(first, 16)), net.sample())
    assert [layer.device for layer in module.program.layers] == ["accel", "accel", "host"]


def test_an_index_outside_its_axis_is_still_an_error():
    net = Network((1, 4, 4, 8))
    graph = net.build(net.conv(take(net, net.conv(net.input, 8), 1, [0, 4]), 8))
    with pytest.raises(tw.TilewrightError, match="outside"):
        tw.compile(graph).run(net.sample())


def test_a_little_work_between_two_host_layers_gets_no_launch_of_its_own():
    net = Network((1, 4, 4, 8))
    real = net.builder.apply(Dequantize(0.5), net.conv(net.input, 4))
    small = net.lookup(net.builder.apply(Quantize(0.7), real))
    module = run(net.build(net.builder.apply(Dequantize(0.5), net.add(small, small))), net.sample())
    assert [layer.device for layer in module.program.layers] == ["accel", "host"]
