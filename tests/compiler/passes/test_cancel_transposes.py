import numpy as np
import pytest

from support.graphs import evaluate_graph, labels
from support.onnx_models import assert_close, floats
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary
from tilewright.compiler.ops.movement import Concatenate, Pad, Reshape, Slice, Tile, Transpose
from tilewright.compiler.ops.nn import Conv2D, LayerNorm, MatMul, Softmax
from tilewright.compiler.ops.reductions import CumulativeSum, Reduce
from tilewright.compiler.ops.resize import Resize
from tilewright.compiler.passes.cancel_transposes import cancel_transposes

TO_NHWC, TO_NCHW = Transpose((0, 2, 3, 1)), Transpose((0, 3, 1, 2))


def conv(builder, x):
    weights = builder.constant(floats(8, 1, 1, x.shape[1]))
    return builder.apply(TO_NCHW, builder.apply(Conv2D(), builder.apply(TO_NHWC, x), weights))


def cancelled(builder, result):
    builder.output("y", result)
    graph = builder.build()
    better, x = cancel_transposes(graph), floats(*graph.inputs[0].value.shape)
    better.verify()
    assert_close(evaluate_graph(better, x), evaluate_graph(graph, x))
    return better


def test_only_the_input_of_a_channels_first_classifier_is_transposed():
    b = GraphBuilder("net")
    x = b.apply(Clip(0), conv(b, b.input("x", (1, 3, 4, 6), "float32")))
    gate = b.apply(Unary("sigmoid"), conv(b, b.apply(Reduce("mean", (2, 3), True), x)))
    y = b.apply(Binary("multiply"), x, gate)
    y = b.apply(Binary("add"), y, b.constant(floats(8, 1, 1)))
    y = b.apply(Pad(((0, 0), (0, 0), (1, 0), (0, 2))), b.apply(Concatenate(1), y, x))
    y = b.apply(Reshape((1, -1)), conv(b, b.apply(Resize(2, 10), y)))
    graph = cancelled(b, b.apply(MatMul(), y, b.constant(floats(5, y.shape[1]))))
    assert labels(graph)[0] == "transpose"
    assert labels(graph).count("transpose") == labels(graph).count("reshape") == 1


def test_a_channel_shuffle_stays_one_transpose_of_channels():
    b = GraphBuilder("net")
    x = conv(b, b.apply(TO_NCHW, b.input("x", (1, 5, 5, 3), "float32")))
    x = b.apply(Transpose((0, 2, 1, 3, 4)), b.apply(Reshape((1, 2, 4, 5, 5)), x))
    graph = cancelled(b, b.apply(TO_NHWC, conv(b, b.apply(Reshape((1, 8, 5, 5)), x))))
    assert [n.output.shape for n in graph.nodes if isinstance(n.op, Transpose)] == [(25, 4, 2)]


def random_step(b, x, random):
    shape, rank = x.shape, len(x.shape)
    axis = int(random.integers(-rank, rank))
    broadcast = [n if random.random() < 0.5 else 1 for n in shape[random.integers(rank) :]]
    match random.integers(13):
        case 0 | 1 | 2:
            return b.apply(Transpose(tuple(random.permutation(rank).tolist())), x)
        case 3 | 4:
            extents, left = [], int(np.prod(shape))
            for _ in range(random.integers(4)):
                extents.append(int(random.choice([d for d in (1, 2, 3, 4) if left % d == 0])))
                left //= extents[-1]
            return b.apply(Reshape(tuple(random.permutation([*extents, left]).tolist())), x)
        case 5:
            return b.apply(Binary("subtract"), b.constant(floats(*broadcast)), x)
        case 6:
            return b.apply(Binary("add"), b.apply(Reduce("max", (axis,), True), x), x)
        case 7:
            return b.apply(Reduce("sum", (axis,), keep_dims=rank == 1), x)
        case 8:
            return b.apply(Concatenate(axis), x, b.constant(floats(*shape)))
        case 9:
            return b.apply(Slice(tuple(n // 2 for n in shape), tuple(n - n // 2 for n in shape)), x)
        case 10:
            return b.apply(MatMul(), x, b.constant(floats(3, shape[-1]))) if rank > 1 else x
        case 11:
            return b.apply(LayerNorm((axis,), 0.1), x, b.constant(floats(*broadcast)))
    repeats = tuple(2 if each == axis % rank else 1 for each in range(rank))
    return b.apply(random.choice([Softmax(axis), CumulativeSum(axis), Tile(repeats)]), x)


@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 2000), marks=pytest.mark.full)]
)
def test_random_chains_of_moves_keep_their_meaning(seeds):
    for seed in seeds:
        random, b = np.random.default_rng(seed), GraphBuilder(f"seed{seed}")
        x = b.input("x", random.choice([1, 2, 3, 4, 6], random.integers(2, 5)).tolist(), "float32")
        for _ in range(8):
            x = random_step(b, x, random)
        cancelled(b, x)


def test_a_long_chain_needs_no_recursion():
    b = GraphBuilder("chain")
    x = b.input("x", (1, 2, 3, 4), "float32")
    for _ in range(1500):
        x = b.apply(TO_NCHW, b.apply(Clip(0), b.apply(TO_NHWC, x)))
    b.output("y", x)
    assert labels(cancel_transposes(b.build())) == ["relu"] * 1500
