import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.host import assert_keeps_meaning, run_compiled, with_kinds
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.host.codegen.kernels import emit_kernel
from tilewright.compiler.host.codegen.modules import kernel_module
from tilewright.compiler.host.cost import operation_count
from tilewright.compiler.host.execution import jit
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.index import Guard, Var, as_index
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Allocate, Block, For, LoopKind, nest

VECTORIZED, PARALLEL = LoopKind.VECTORIZED, LoopKind.PARALLEL


def guarded_matmul(order):
    """The loops overshoot the shapes, so guards drop both elements and terms."""
    a, b = Buffer("a", (5, 19), "int32"), Buffer("b", (19, 21), "int32")
    c = Buffer("c", (5, 21), "int32")
    loops = {"i": Var("i", 5), "j": Var("j", 23), "k": Var("k", 20, reduces=True)}
    i, j, k = loops.values()
    value = te.maximum(te.sum(a[i, k] * b[k, j], k) + b[0, j], 0)
    guards = Guard(as_index(j), 21), Guard(as_index(k), 19)
    block = Block("c", c, (as_index(i), as_index(j)), value, guards)
    return Kernel("matmul", (a, b), (c,), (nest([loops[name] for name in order], block),))


@pytest.mark.parametrize("order", ["ijk", "ikj", "kji", "jki"])
@pytest.mark.parametrize("kind", list(LoopKind))
def test_a_reduction_may_have_its_loops_anywhere_and_of_any_kind(order, kind):
    for name in "ijk":
        assert_keeps_meaning(with_kinds(guarded_matmul(order), **{name: kind}), threads=2)


@pytest.mark.parametrize("kind", list(LoopKind))
def test_an_epilogue_may_read_a_window_that_is_filled_inside_the_reduction(kind):
    a, out = Buffer("a", (6, 9), "float32"), Buffer("out", (6,), "float32")
    twice = Buffer("twice", (6,), "float32")
    i, k = Var("i", 6), Var("k", 9, reduces=True)
    at = (as_index(i),)
    body = (
        Allocate(twice, at, (1,)),
        Block("twice", twice, at, a[i, 0] * 2),
        Block("out", out, at, te.max(a[i, k], k) - twice[i]),
    )
    kernel = Kernel("kernel", (a,), (out,), (For(k, (For(i, body, kind),)),))
    assert_keeps_meaning(kernel, threads=2)


@pytest.mark.parametrize("kind", list(LoopKind))
def test_padding_strides_and_floor_division_are_right_in_every_kind_of_loop(kind):
    a = te.placeholder((7, 37), "int8")
    table = te.constant(np.arange(50, dtype=np.int8))

    def element(y, x):
        shifted = a.padded(y - 1, 2 * x - 3, fill=5) + a[(x - 9) % 7, (x - 20) // 3 + 7]
        return shifted + a.padded(y, x - 2, fill=a[y, 0]) + table[x] + a[y, 36 - x]

    kernel = te.kernel([a], te.compute((7, 37), element))
    for name in "yx":
        assert_keeps_meaning(with_kinds(kernel, **{name: kind}), threads=3)


def test_each_thread_has_its_own_copy_of_a_window_larger_than_any_stack():
    size = 3_000_000
    a, out = Buffer("a", (4,), "int32"), Buffer("out", (4,), "int32")
    ramp = Buffer("ramp", (4, size), "int32")
    i, j, k = Var("i", 4), Var("j", size), Var("k", size, reduces=True)
    body = (
        Allocate(ramp, (as_index(i), as_index(0)), (1, size)),
        For(j, (Block("ramp", ramp, (as_index(i), as_index(j)), a[i] + te.index_value(j)),)),
        For(k, (Block("out", out, (as_index(i),), te.sum(ramp[i, k], k)),)),
    )
    kernel = Kernel("kernel", (a,), (out,), (For(i, body, PARALLEL),))
    values = np.array([1, -2, 30, 400], np.int32)
    expected = (values.astype(np.int64) * size + size * (size - 1) // 2).astype(np.int32)
    np.testing.assert_array_equal(run_compiled(kernel, [values], threads=2)[0], expected)


@pytest.mark.parametrize("kind", list(LoopKind))
def test_a_gather_outside_its_table_is_an_error(kind):
    table, at = te.placeholder((5, 3), name="table"), te.placeholder((20,), "int64")
    kernel = te.kernel([table, at], te.compute((20, 3), lambda i, j: table[at[i], j]))
    function = jit([with_kinds(kernel, i=kind)], threads=2)[0]
    values, out = np.arange(15, dtype=np.float32).reshape(5, 3), np.empty((20, 3), np.float32)
    indices = np.arange(20) % 5
    function(values, indices, out)
    np.testing.assert_array_equal(out, values[indices])
    for bad, place in itertools.product((-1, 5, 2**40), (0, 19)):
        with pytest.raises(TilewrightError, match="an index into 'table' is outside 0 to 4"):
            function(values, np.where(np.arange(20) == place, bad, indices), out)


@pytest.mark.parametrize("kind", list(LoopKind))
def test_a_read_far_outside_an_input_takes_the_nearest_element(kind):
    a = te.placeholder((20,))
    kernel = te.kernel([a], te.compute((20,), lambda i: a[(i - 9) * 10**12] + a[i - 1]))
    assert_keeps_meaning(with_kinds(kernel, i=kind), threads=2)


def scaled_by(weights):
    a, w = te.placeholder((40,)), te.constant(np.float32(weights))
    return te.kernel([a], te.compute((40,), lambda i: te.exp(a[i]) * w[i]))


def test_kernels_that_differ_only_in_constants_share_their_code():
    kernels = [scaled_by(np.full(40, factor)) for factor in (2, 3)]
    assert len(set(kernel_module([emit_kernel(kernel, 16) for kernel in kernels]).symbols)) == 1
    for function, factor in zip(jit(kernels), (2, 3), strict=True):
        out = np.empty(40, np.float32)
        function(np.zeros(40, np.float32), out)
        assert (out == factor).all()


def test_a_vectorized_loop_is_vector_code_that_needs_only_element_alignment():
    kernel = with_kinds(scaled_by(np.ones(40)), i=VECTORIZED)
    assert "fmul <16 x float>" in emit_kernel(kernel, 16).text
    memory = np.linspace(-1, 1, 90, dtype=np.float32)
    jit([kernel])[0](memory[1:41], memory[43:83])
    np.testing.assert_allclose(memory[43:83], np.exp(memory[1:41]), rtol=1e-6)


def test_a_parallel_kernel_may_be_called_from_several_threads():
    function = jit([with_kinds(scaled_by(np.ones(40)), i=PARALLEL)], threads=2)[0]

    def run(value):
        out = np.empty(40, np.float32)
        function(np.full(40, value, np.float32), out)
        return out

    values = np.linspace(0, 1, 200)
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(run, values))
    np.testing.assert_allclose(results, np.exp(values)[:, None] * np.ones(40), rtol=1e-6)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([np.zeros(40, np.float32)], "takes arrays for input, output; it got 1"),
        ([np.zeros(40), np.zeros(40, np.float32)], r"must be float32\[40\], not float64\[40\]"),
        ([np.zeros(40, np.float32), np.zeros(39, np.float32)], r"not float32\[39\]"),
        ([np.zeros(80, np.float32)[::2], np.zeros(40, np.float32)], "must be C-contiguous"),
        ([np.zeros(40, np.float32), np.frombuffer(bytes(160), np.float32)], "is read-only"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays, message):
    with pytest.raises(TilewrightError, match=message):
        jit([scaled_by(np.ones(40))])[0](*arrays)


def test_operations_are_counted_per_term_and_per_element():
    a, b, k = te.placeholder((4, 8)), te.placeholder((8,)), te.reduce_axis(8)
    kernel = te.kernel([a, b], te.compute((4,), lambda i: te.sum(a[i, k] * b[k], k) + 1))
    two_loads_multiply_add, add_store = 4, 2
    assert operation_count(kernel) == 32 * two_loads_multiply_add + 4 * add_store
