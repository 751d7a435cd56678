import numpy as np

import tilewright as tw
from support.kernels import assert_computes, matmul, product, refused
from tilewright import te
from tilewright.compiler.search.results import are_equal
from tilewright.compiler.search.stopwatch import Stopwatch


def test_a_tuned_kernel_computes_the_product_and_comes_back_from_the_database(tmp_path):
    tuned = tw.tune_kernel(matmul(20, 24, 16, "float32").kernel, trials=3, db=tmp_path / "t.db")
    assert_computes(tuned, product)
    again = tw.tune_kernel(matmul(20, 24, 16, "float32").kernel, trials=0, db=tmp_path / "t.db")
    assert again.trace == tuned.trace
    with refused("the database has none"):
        tw.tune_kernel(tuned.original, trials=0, db=tmp_path / "t.db", threads=2)


def test_a_users_space_on_the_accelerator_is_scored_by_the_simulator():
    a, b = te.placeholder((64, 16), "int8", "A"), te.placeholder((64, 16), "int8", "B")
    copy = te.compute(a.shape, lambda i, j: a[i, j], "C")
    kernel = te.kernel([a, b], copy)
    load, store = (te.accelerator_intrinsic(name) for name in ("load", "store"))

    def in_tiles(s, rows):
        tile, row = s.split("i", rows)
        fill = s.cache_read("C", "A", "activation", at=tile, slots=2)
        s.tensorize(s.own_loops(fill)[0], load)
        s.tensorize(row, store)
        return s

    def cycles(s):
        return tw.build(s, device="sim").report.total_cycles

    options = [1, 4, 16, 64]
    tuned = tw.tune_kernel(kernel, lambda s: in_tiles(s, s.sample_choice(options)), device="sim")
    each = [cycles(in_tiles(te.Schedule(kernel), rows)) for rows in options]
    assert cycles(tuned) == min(each) < max(each)


def test_a_schedule_of_another_computation_is_not_correct():
    kernel = matmul().kernel
    stopwatch = Stopwatch(kernel, (), 1, must_beat_default=True)
    assert stopwatch.is_correct(matmul())
    assert not stopwatch.is_correct(matmul(relu=True))


def test_integers_must_be_equal_and_floats_close():
    floats, integers = np.array([100, 0, np.nan], "float32"), np.array([10**6, 0])
    assert are_equal([floats], [floats + 1e-3])
    assert not are_equal([floats], [floats + 0.1])
    assert not are_equal([integers], [integers + 1])


def test_a_space_with_no_legal_point_says_why():
    with refused("no schedule of 'matmul' was found: cannot parallelize loop 'k'"):
        tw.tune_kernel(matmul().kernel, lambda s: s.parallel("k"), trials=2)
    with refused("the generic space is for the host"):
        tw.tune_kernel(matmul().kernel, device="sim")
