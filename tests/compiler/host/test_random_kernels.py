"""Seeded kernels of odd shapes, under the default schedule and under random ones."""

import contextlib
import random

import numpy as np
import pytest

from support.host import assert_keeps_meaning, assert_same, random_inputs
from support.opencl import run_on_opencl
from tilewright.compiler.graph.fused import fuse_nodes
from tilewright.compiler.graph.ir import Node, Value
from tilewright.compiler.host import execution, schedules
from tilewright.compiler.host.schedules import products, schedule_for_host, vectors
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.loops.stmt import blocks
from tilewright.compiler.ops.elementwise import Binary, Cast, Clip
from tilewright.compiler.ops.movement import Concatenate, Pad, PadMode, Reshape, Tile, Transpose
from tilewright.compiler.ops.nn import Conv2D, MatMul, MaxPool
from tilewright.compiler.ops.quantized import QuantizedConv2D, QuantizedMatMul
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.ops.shapes import Window
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.tree import ScheduleError
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

SEEDS = [*range(20), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(20, 400))]


def random_kernel(rng):
    """A reduction, with perhaps an operator on either side."""
    dtype, nodes = rng.choice(["int8", "float32"]), []
    sides = [1, 2, 3, 5, 8, 17]

    def operand(shape, dtype):
        data = np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)
        return Value.constant("w", data) if rng.random() < 0.6 else Value("w", tuple(shape), dtype)

    def apply(op, *inputs):
        nodes.append(Node.apply(op.name, op, inputs))
        return nodes[-1].output

    def light(x):
        rank = len(x.shape)
        padding = tuple((rng.randint(0, 1), rng.randint(0, 1)) for _ in x.shape)
        op, *others = rng.choice(
            [
                (Clip(0),),
                (Cast(x.dtype),),
                (Binary("maximum"), operand([rng.choice([1, n]) for n in x.shape], x.dtype)),
                (Binary("subtract"), x),
                (Transpose(tuple(rng.sample(range(rank), rank))),),
                (Reshape(tuple(rng.sample(x.shape, rank))),),
                (Pad(padding, 1, rng.choice(list(PadMode))),),
                (Tile((*[1] * (rank - 1), 2)),),
                (Concatenate(rng.randrange(rank)), operand(x.shape, x.dtype)),
            ]
        )
        return apply(op, x, *others)

    x = light(Value("x", (rng.randint(1, 2), *rng.choices(sides, k=3)), dtype))
    taps = rng.randint(1, 3), rng.randint(1, 3)
    stride, dilation = ((rng.randint(1, 2), rng.randint(1, 2)) for _ in range(2))
    before = [(taps[axis] - 1) * dilation[axis] for axis in (0, 1)]
    window = Window(stride, dilation, (*before, rng.randint(0, 1), 0))
    depth, columns = x.shape[3], rng.choice([1, 4, 7, 16, 35, 70])
    groups = rng.choice([1, 1, depth, 2 - depth % 2])
    is_float = dtype == "float32"
    conv = Conv2D(window, groups) if is_float else QuantizedConv2D(window, groups, 3, -2, None)
    matmul = MatMul() if is_float else QuantizedMatMul(-128, 1, None)
    op, *others = rng.choice(
        [
            *[(conv, operand((groups * columns, *taps, depth // groups), dtype))] * 3,
            (matmul, operand((rng.choice([1, x.shape[1]]), columns, depth), dtype)),
            (matmul, x),
            (MaxPool(taps, window),),
            (Reduce("max", tuple(rng.sample(range(4), 2))),),
        ]
    )
    light(apply(op, x, *others))
    return fuse_nodes(nodes).kernel()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_default_schedule_never_changes_a_result(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(schedules, "_OPERATIONS_WORTH_SCHEDULING", 0)
    monkeypatch.setattr(vectors, "_ITERATIONS_WORTH_THREADS", 0)
    monkeypatch.setattr(products, "_MACS_WORTH_THREADS", 0)
    monkeypatch.setattr(products, "_PANEL_BYTES", rng.choice([1 << 10, 1 << 18]))
    monkeypatch.setattr(execution, "_OPERATIONS_WORTH_OPTIMIZING", rng.choice([0, 1 << 40]))
    kernel = random_kernel(rng)
    assert_keeps_meaning(kernel, schedule_for_host(kernel, cpu_intrinsics(), 2), threads=2)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_accepted_steps_compile_to_the_same_result(seed):
    rng = random.Random(-seed)
    kernel = random_kernel(rng)
    s = Schedule(kernel)
    steps = [
        lambda block, loop: s.split(loop, rng.choice([2, 3, 4, 16])),
        lambda block, loop: s.reorder(loop, rng.choice(s.loops(block.name))),
        lambda block, loop: s.fuse(loop, rng.choice(s.loops(block.name))),
        lambda block, loop: s.vectorize(loop),
        lambda block, loop: s.parallel(loop),
        lambda block, loop: loop.extent < 6 and s.unroll(loop),
        lambda block, loop: s.compute_at(rng.choice(block.inputs), loop),
        lambda block, loop: s.compute_inline(block.name),
        lambda block, loop: s.cache_read(block.name, rng.choice(block.inputs), "local", loop),
        lambda block, loop: s.cache_write(block.name, "local", loop),
        lambda block, loop: s.cache_operand(block.name, rng.choice(block.inputs)),
        lambda block, loop: s.split_epilogue(block.name, loop),
        lambda block, loop: s.reverse_compute_inline(block.name, rng.choice(block.inputs)),
    ]
    for _ in range(14):
        block = rng.choice(blocks(s.kernel.body))
        with contextlib.suppress(ScheduleError):
            rng.choice(steps)(block, rng.choice(s.loops(block.name)))
    assert_keeps_meaning(kernel, s.kernel, threads=2)


@pytest.mark.parametrize("seed", [*SEEDS[:4], *SEEDS[20:40]])
def test_the_default_schedule_for_opencl_never_changes_a_result(seed):
    kernel = random_kernel(random.Random(seed))
    inputs = random_inputs(kernel)
    assert_same(run_on_opencl(kernel, inputs), evaluate(kernel, inputs))
