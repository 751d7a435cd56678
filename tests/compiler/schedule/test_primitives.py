import numpy as np
import pytest

from support.kernels import assert_computes, matmul, product, refused, relu_of_product
from support.random_schedules import gemv
from tilewright import te


def test_a_factor_that_does_not_divide_leaves_a_guarded_tail():
    s = matmul()
    s.split("j", 4)
    assert "if 4*j_outer + j_inner < 10:" in str(s)
    assert_computes(s, product)


def test_padded_splits_leave_no_tail_and_copy_each_tensor_once():
    s = matmul()
    for loop in "ijk":
        s.split(loop, 4, pad=True)
    assert not s.block("C").guards
    assert len(s.blocks()) == 4
    assert_computes(s, product)


def test_the_copy_out_of_a_padded_result_can_be_padded_itself():
    a = te.placeholder((7,), "int32", "A")
    b = te.compute((7,), lambda i: a[i] * 3, "B")
    s = te.Schedule(te.kernel([a], te.compute((7,), lambda i: b[i] + 1, "C")))
    s.split(s.loops("B")[0], 3, pad=True)
    _, inner = s.split(s.loops("B_unpadded")[0], 5, pad=True)
    assert inner.extent == 5
    assert_computes(s, lambda a: a * 3 + 1)


def reduction(term, fold=te.sum):
    a, k = te.placeholder((3, 7), "int8", "A"), te.reduce_axis(7, "k")
    return te.Schedule(te.kernel([a], te.compute((3,), lambda i: fold(term(a[i, k]), k), "C")))


def test_padding_is_the_zero_point_or_the_identity_of_the_reduction():
    s = reduction(lambda a: a.astype("int32") - 5)
    s.split("k", 4, pad=True)
    assert_computes(s, lambda a: (a.astype("int32") - 5).sum(1))
    s = reduction(lambda a: a, te.min)
    s.split("k", 4, pad=True)
    assert_computes(s, lambda a: a.min(1))


def test_padding_that_would_add_to_a_sum_is_refused():
    with refused("no padding of its operands leaves the reduction of 'C' as it is"):
        reduction(lambda a: a.astype("int32") + 1).split("k", 4, pad=True)


def test_a_producer_under_a_parallel_loop_has_a_window_for_each_thread():
    s = matmul(rows=64, columns=40, relu=True)
    s.parallel("y")
    s.compute_at("C", "y")
    assert "window [1, 40] at [y, 0]" in str(s)
    assert_computes(s, relu_of_product, threads=2)


def test_a_consumer_in_its_producers_tiles_needs_storage_for_one_tile():
    s = matmul(relu=True)
    j_outer, _ = s.split("j", 4)
    s.reverse_compute_at("D", j_outer)
    assert "allocate C: int32[6, 10] window [1, 4] at [i, 4*j_outer]" in str(s)
    assert_computes(s, relu_of_product)


def test_a_decomposed_reduction_resets_in_a_block_that_has_its_own_schedule():
    s = matmul()
    s.reorder("k", "j")
    reset = s.decompose_reduction("C", "k")
    s.vectorize(s.own_loops(reset)[0])
    assert "C[i, j] += sum(" in str(s)
    assert_computes(s, product)


def test_a_decomposed_reduction_is_tensorized_with_the_update_form():
    s = matmul(columns=3, depth=4)
    s.decompose_reduction("C", "i")
    s.tensorize("j", gemv(flexible=False))
    assert_computes(s, product)


def test_loops_around_a_tensorized_nest_can_still_be_scheduled():
    s = matmul(columns=9, depth=4)
    j_outer, j_inner = s.split("j", 3)
    s.tensorize(j_inner, gemv(flexible=False))
    outer, _ = s.split(s.fuse("i", j_outer), 4)
    s.parallel(outer)
    s.cache_read("C", "B", "global", outer)
    assert_computes(s, product, threads=2)


def test_a_tensor_still_names_its_block_after_a_copy_stores_it():
    s = matmul()
    s.cache_write("C", "local")
    assert s.block(s.kernel.outputs[0]).name == "C"


REFUSALS = {
    "its iterations add into the same elements": lambda s: s.parallel("k"),
    "only one is a reduction loop": lambda s: s.fuse("j", "k"),
    "they must nest directly": lambda s: s.reorder("y", "i"),
    "cannot inline 'C': it is a reduction": lambda s: s.compute_inline("C"),
    "it is an output, so all of it must be stored": lambda s: s.compute_at("D", "i"),
    "'D' reads it outside that loop": lambda s: s.compute_at("C", "i"),
    "its sums are unfinished until loop 'k' ends": lambda s: s.reverse_compute_at("D", "k"),
    "it reads nothing that the loop computes": lambda s: s.reverse_compute_at("C", "y"),
    "unfinished until loop 'k' ends": lambda s: s.cache_write("C", "local", "k"),
    "cannot decompose 'D' at loop 'y': it is not a": lambda s: s.decompose_reduction("D", "y"),
    "factor must be a positive integer, not 2.5": lambda s: s.split("i", 2.5),
    "slots must be a positive integer, not 0": lambda s: s.cache_read("C", "A", "local", "i", 0),
    "has no loop 'q'": lambda s: s.unroll("q"),
    "'C' does not read 'Z'": lambda s: s.cache_read("C", "Z", "local"),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_refused_step_says_why_and_changes_nothing(reason):
    s = matmul(relu=True)
    with refused(reason):
        REFUSALS[reason](s)
    assert s.kernel is s.original
    assert not s.trace


def test_a_buffer_cannot_be_cached_ahead_of_the_loop_that_computes_it():
    a = te.placeholder((4, 5), "int32", "A")
    c = te.compute(a.shape, lambda i, j: a[i, j] + 1, "C")
    d = te.compute(a.shape, lambda y, x: c[y, x] * 2, "D")
    s = te.Schedule(te.kernel([a], [c, d]))
    s.reverse_compute_at("D", "j")
    with refused("it is still being computed, inside loop 'j'"):
        s.cache_read("D", "C", "local", "i")
    with refused("'D' reads it inside loop 'j'"):
        s.cache_write("C", "local", "i")


def test_a_consumer_that_reads_neighbours_cannot_follow_its_producer():
    a = te.placeholder((8,), "int32", "A")
    c = te.compute((8,), lambda i: a[i] + 1, "C")
    s = te.Schedule(te.kernel([a], te.compute((7,), lambda x: c[x] + c[x + 1], "D")))
    with refused("an element needs more than one iteration writes"):
        s.reverse_compute_at("D", "i")
    s.compute_at("C", "x")
    assert_computes(s, lambda a: np.convolve(a + 1, [1, 1], "valid"))


def test_an_epilogue_whose_operand_is_cached_inside_a_sum_with_a_tail_still_runs():
    a, k = te.placeholder((4, 5), "int32", "A"), te.reduce_axis(5, "k")
    bias = te.placeholder((4,), "int32", "bias")
    c = te.compute((4,), lambda i: te.sum(a[i, k], k) + bias[i], "C")
    s = te.Schedule(te.kernel([a, bias], c))
    s.cache_read("C", bias, "local", "k")
    s.split("k", 4)
    assert_computes(s, lambda a, bias: a.sum(1) + bias)


def test_a_reset_inside_the_reduction_is_refused():
    s = matmul()
    s.reorder("k", "j")
    with refused("each iteration of 'k' would reset its sums"):
        s.decompose_reduction("C", "j")
