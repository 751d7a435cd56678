import numpy as np
import pytest

from support.host import CPUS, assert_keeps_meaning, on_each_cpu, skip_unless_runnable
from tilewright.accel.isa import Rounding
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.host.schedules import products, schedule_for_host
from tilewright.compiler.loops.stmt import Allocate, LoopKind, blocks
from tilewright.compiler.ops.arithmetic import Requantization
from tilewright.compiler.ops.elementwise import Binary, Clip, Unary
from tilewright.compiler.ops.movement import Concatenate, Pad, Reshape, Transpose
from tilewright.compiler.ops.nn import Conv2D, LayerNorm, MatMul, MaxPool, Softmax
from tilewright.compiler.ops.quantized import QuantizedAdd, QuantizedConv2D, QuantizedMatMul
from tilewright.compiler.ops.shapes import Window
from tilewright.compiler.passes.fuse_ops import fuse_ops
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

RNG = np.random.default_rng(0)
SAME = Window(padding=(1, 1, 1, 1))


def fused(shape, *steps, dtype="float32"):
    """A chain's one kernel. A step's further inputs are arrays, or the shapes of new inputs."""
    builder = GraphBuilder("chain")
    value = builder.input("x", shape, dtype)
    for number, (op, *others) in enumerate(steps):
        inputs = [
            builder.input(f"x{number}_{n}", other, dtype)
            if isinstance(other, tuple)
            else builder.constant(other)
            for n, other in enumerate(others)
        ]
        value = builder.apply(op, value, *inputs)
    builder.output("y", value)
    (node,) = fuse_ops(builder.build()).nodes
    return node.kernel()


def floats(*shape):
    return RNG.standard_normal(shape, np.float32) / 4


def quantized(op, shape, weights, bias=5000, shifts=(39, 43)):
    channels = weights[0] if len(weights) == 4 else weights[-2]
    ranges = (-bias, bias), (2**30, 2**31), shifts
    records = (RNG.integers(*limits, channels).astype(np.int32) for limits in ranges)
    return fused(shape, (op, RNG.integers(-128, 128, weights, np.int8), *records), dtype="int8")


def rounding(mode):
    return QuantizedMatMul(5, -7, Requantization(3, rounding=mode))


PRODUCTS = {
    "matmul with tails": lambda: fused((61, 50), (MatMul(), (83, 50))),
    "batched matmul": lambda: fused((3, 9, 33), (MatMul(), (3, 17, 33))),
    "one row": lambda: fused((1, 300), (MatMul(), floats(21, 300), floats(21))),
    "conv, add, relu": lambda: fused(
        (2, 9, 17, 5),
        (Conv2D(SAME), floats(40, 3, 3, 5), floats(40)),
        (Binary("add"), (2, 9, 17, 40)),
        (Clip(0),),
    ),
    "dilated grouped conv": lambda: fused(
        (1, 12, 11, 8), (Conv2D(Window((2, 1), (2, 2), (2, 1, 0, 3)), 2), floats(12, 3, 2, 4))
    ),
    "conv between transposes": lambda: fused(
        (1, 6, 8, 8),
        (Transpose((0, 2, 3, 1)),),
        (Conv2D(), floats(16, 3, 3, 6)),
        (Transpose((0, 3, 1, 2)),),
    ),
    "int8 conv of odd depth": lambda: quantized(
        QuantizedConv2D(Window((2, 2), padding=(0, 0, 1, 1)), input_zero=-128),
        (1, 20, 22, 3),
        (17, 3, 3, 3),
    ),
    "int8 pointwise conv": lambda: quantized(
        QuantizedConv2D(input_zero=127, weight_zero=-128), (1, 11, 13, 24), (72, 1, 1, 24)
    ),
    "int8 raw product of two inputs": lambda: fused(
        (19, 71), (QuantizedMatMul(output=None), (35, 71)), dtype="int8"
    ),
    "int8 biases near the limit": lambda: quantized(
        rounding(Rounding.DOUBLE), (9, 40), (32, 40), bias=2**31, shifts=(54, 63)
    ),
    "int8 scales above one": lambda: quantized(
        rounding(Rounding.DOUBLE), (99, 2), (32, 2), shifts=(29, 40)
    ),
    **{
        f"int8 rounding {mode.name}": lambda mode=mode: quantized(rounding(mode), (9, 40), (32, 40))
        for mode in Rounding
    },
}

OTHERS = {
    "depthwise": lambda: fused((1, 9, 9, 40), (Conv2D(SAME, 40), floats(40, 3, 3, 1)), (Clip(0),)),
    "int8 depthwise": lambda: quantized(
        QuantizedConv2D(SAME, 24, input_zero=9), (1, 19, 19, 24), (24, 3, 3, 1), shifts=(37, 41)
    ),
    "int8 depth multiplier": lambda: quantized(
        QuantizedConv2D(SAME, 8), (1, 9, 9, 8), (16, 3, 3, 1), shifts=(37, 41)
    ),
    "int8 add": lambda: fused(
        (300, 333),
        (QuantizedAdd(3, (2**30, 31), -9, (1518500250, 32), 1234567890, 50), (300, 333)),
        dtype="int8",
    ),
    "pool, exp": lambda: fused((1, 32, 32, 16), (MaxPool((2, 2)),), (Unary("exp"),)),
    "softmax": lambda: fused((70, 801), (Softmax(),)),
    "layer norm": lambda: fused((3, 20, 65), (LayerNorm(), floats(65), floats(65))),
    "moves": lambda: fused(
        (30, 50, 7),
        (Pad(((0, 0), (1, 2), (0, 1))),),
        (Reshape((53, 30, 8)),),
        (Concatenate(2), (53, 30, 3)),
        (Transpose((2, 0, 1)),),
    ),
}


@pytest.mark.parametrize("case", PRODUCTS)
def test_products_are_tensorized_and_keep_their_values(case):
    kernel = PRODUCTS[case]()
    for cpu in CPUS.values():
        assert "tensorize gemm_" in str(schedule_for_host(kernel, cpu_intrinsics(cpu), threads=2))
    scheduled = schedule_for_host(kernel, cpu_intrinsics(), threads=2)
    assert "tensorize gemm_" in str(scheduled)
    assert_keeps_meaning(kernel, scheduled, threads=2)


@pytest.mark.parametrize("case", OTHERS)
def test_other_kernels_are_vectorized_and_keep_their_values(case):
    kernel = OTHERS[case]()
    for cpu in CPUS.values():
        assert "vectorized for" in str(schedule_for_host(kernel, cpu_intrinsics(cpu), threads=2))
    scheduled = schedule_for_host(kernel, cpu_intrinsics(), threads=2)
    assert "vectorized for" in str(scheduled)
    assert_keeps_meaning(kernel, scheduled, threads=2)


@pytest.mark.parametrize("case", ["conv, add, relu", "int8 conv of odd depth"])
def test_without_intrinsics_products_give_the_same_values(case):
    kernel = PRODUCTS[case]()
    scheduled = schedule_for_host(kernel)
    assert "tensorize" not in str(scheduled)
    assert_keeps_meaning(kernel, scheduled)


@pytest.mark.parametrize(
    "case", ["matmul with tails", "conv, add, relu", "int8 raw product of two inputs"]
)
@on_each_cpu
def test_a_sum_too_long_for_the_cache_is_taken_in_chunks(case, cpu, monkeypatch):
    # Twelve float32 terms of a panel that is one vector wide; every case's sum is longer.
    monkeypatch.setattr(products, "_PANEL_BYTES", 12 * 4 * cpu.vector_lanes)
    monkeypatch.setattr(products, "_MACS_WORTH_THREADS", 0)
    kernel = PRODUCTS[case]()
    scheduled = schedule_for_host(kernel, cpu_intrinsics(cpu), threads=2)
    assert "k_outer" in str(scheduled) and "parallel for" in str(scheduled)
    skip_unless_runnable(cpu)
    assert_keeps_meaning(kernel, scheduled, threads=2, cpu=cpu)


@on_each_cpu
@pytest.mark.parametrize("case", ["conv, add, relu", "int8 conv of odd depth"])
def test_processors_with_fewer_features_get_the_same_values(case, cpu):
    kernel = PRODUCTS[case]()
    scheduled = schedule_for_host(kernel, cpu_intrinsics(cpu))
    assert ("int16_pairs" in str(scheduled)) == ("int8" in case and "sse2" in cpu.features)
    skip_unless_runnable(cpu)
    assert_keeps_meaning(kernel, scheduled, cpu=cpu)


def test_an_elementwise_chain_is_one_parallel_vector_loop():
    shape = (256, 1000)
    kernel = fused(shape, (Binary("add"), shape), (Unary("exp"),), (Binary("maximum"), shape))
    scheduled = schedule_for_host(kernel, threads=2)
    (outer,) = scheduled.body
    assert (outer.kind, outer.body[0].kind) == (LoopKind.PARALLEL, LoopKind.VECTORIZED)
    assert_keeps_meaning(kernel, scheduled, threads=2)


def test_a_chain_that_reads_each_value_twice_inlines_without_growing():
    kernel = fused((100, 100), *[(Unary("softsign"),)] * 16)
    scheduled = schedule_for_host(kernel)
    assert len(blocks(scheduled.body)) == 1
    assert not any(isinstance(stmt, Allocate) for stmt in scheduled.body)
    assert_keeps_meaning(kernel, scheduled)


@pytest.mark.parametrize("axis", range(3))
def test_each_piece_of_a_concatenation_is_copied_by_loops_of_its_own(axis):
    shapes = [(*(20, 9, 17)[:axis], n, *(20, 9, 17)[axis + 1 :]) for n in (7, 1, 30, 2, 16)]
    kernel = fused(shapes[0], (Concatenate(axis), *shapes[1:]), (Unary("exp"),))
    scheduled = schedule_for_host(kernel, threads=2)
    assert [len(block.inputs) for block in blocks(scheduled.body)] == [1] * 6
    assert_keeps_meaning(kernel, scheduled, threads=2)
