"""Built functions and hand-written programs, as users call them."""

import operator
from fractions import Fraction

import numpy as np
import pytest

import tilewright as tw
from support.host import random_inputs
from support.kernels import matmul, refused
from tilewright import te

TINY = tw.Config.load("tiny")


def test_outputs_may_be_given_and_arrays_need_not_be_contiguous():
    s = matmul()
    (a, b), c = random_inputs(s.kernel), np.zeros((10, 6), "int32")
    tw.build(s)(np.asfortranarray(a), b, c.T)
    np.testing.assert_array_equal(c, b @ a.T)


def test_wrong_arrays_are_named():
    function, a = tw.build(matmul(7, 7, 7)), np.ones((7, 7), "int32")
    with refused("matmul: 'B' must be an array of int32[7, 7], not int32[49]"):
        function(a, a.ravel())
    with refused("matmul takes arrays for A, B"):
        function(a)
    with refused("the output 'C' is read-only or shares memory"):
        function(a, a, a)


def test_the_accelerator_takes_only_what_is_tensorized_for_it():
    with refused("no loop of 'matmul' is tensorized with an accelerator intrinsic"):
        tw.build(matmul(), device="sim")
    with refused("no accelerator intrinsic computes 'matmul'"):
        tw.build(matmul(dtype="float32").kernel, device="sim")


def test_a_refusal_says_once_that_no_intrinsic_computes_it():
    kernel = te.kernel([], te.compute((8,), lambda i: te.index_value(i), "C"), "count")
    with pytest.raises(tw.TilewrightError, match=r"^no accelerator intrinsic computes 'count'$"):
        tw.build(kernel, device="sim")


def test_a_copy_that_is_not_tensorized_is_named():
    a = te.placeholder((4, 8), "int8", "A")
    s = te.Schedule(te.kernel([a], te.compute(a.shape, lambda i, j: a[i, j], "C")))
    s.cache_read("C", "A", "activation")
    s.tensorize("i", te.accelerator_intrinsic("store"))
    with refused("block 'A_activation' is not tensorized"):
        tw.build(s, device="sim")


SQUARE = """
load dram=0 address=0 length=24
elementwise op=multiply channels=24 input=0 other=0 output=4096 wait=load:1
store dram=64 address=4096 length=24 wait=compute:1
end
"""


def test_a_hand_written_program_gives_the_same_bytes_and_cycles_on_both_devices():
    x, program = np.arange(-12, 12, dtype="int8"), tw.assemble(SQUARE, TINY)
    simulated, real = (program.run({0: x}, device=device) for device in ("sim", "rtl"))
    np.testing.assert_array_equal(real.read(64, 24), np.minimum(x.astype(int) ** 2, 127))
    np.testing.assert_array_equal(simulated.dram, real.dram)
    assert simulated.total_cycles == real.total_cycles


def test_a_missing_wait_is_refused_or_derived():
    racy = SQUARE.replace(" wait=load:1", "")
    with refused("elementwise"):
        tw.assemble(racy, TINY)
    assert tw.assemble(racy, TINY, derive_waits=True) == tw.assemble(SQUARE, TINY)


def test_a_listing_assembles_to_the_same_program():
    program = tw.assemble(SQUARE, TINY)
    assert tw.assemble(str(program), TINY) == program


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({0: np.zeros(8, "int32"), 16: np.zeros(1, "int8")}, "the array at 16 overlaps"),
        ({-1: np.zeros(1, "int8")}, "-1 is not a DRAM address"),
        ({0: [1, 2]}, "must be a NumPy array"),
    ],
)
def test_bad_dram_contents_are_refused(contents, message):
    with refused(message):
        tw.assemble(SQUARE, TINY).run(contents)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("name", ["floordiv", "mod", "xor", "and_", "or_"])
def test_integer_operators_are_numpys(name, dtype):
    apply, values = getattr(operator, name), np.arange(-9, 10).astype(dtype)
    x = te.placeholder(values.shape, dtype)
    table = te.compute((19, 19), lambda i, j: apply(x[i], x[j]))
    reflected = te.compute((19,), lambda i: ~apply(7, x[i]), "reflected")
    with np.errstate(divide="ignore"):
        expected = apply(values[:, None], values), ~apply(7, values)
    np.testing.assert_equal(tw.build(te.kernel([x], [table, reflected]))(values), expected)


def test_a_sum_can_be_halved():
    x, k = te.placeholder((5, 8), "int32"), te.reduce_axis(8)
    values = np.arange(-21, 19, dtype="int32").reshape(5, 8) ** 3 // 5
    function = tw.build(te.kernel([x], te.compute((5,), lambda i: te.sum(x[i, k], k) // 2)))
    np.testing.assert_array_equal(function(values), values.sum(axis=1) // 2)


def test_floats_have_powers_and_are_told_how_to_divide_downwards():
    x, values = te.placeholder((4,)), np.array([-2, -0.5, 1, 3], "float32")
    function = tw.build(
        te.kernel([x], te.compute((4,), lambda i: abs(round(x[i])) ** 2 + 2 ** +x[i]))
    )
    np.testing.assert_allclose(function(values), abs(values.round()) ** 2 + 2**values, rtol=1e-6)
    with refused("// and % take integers, not float32; for floats, use call('floor', a / b)"):
        divmod(x[0], 2)


def test_comparing_expressions_as_objects_is_pointed_out():
    x = te.placeholder((4,))
    with pytest.warns(UserWarning, match="use call.'equal', a, b."):
        te.where(x[0] == 0, 1.0, x[0])


@pytest.mark.parametrize("per_channel", [False, True])
def test_requantize_gives_int8_results_from_the_array(per_channel):
    random = np.random.default_rng(0)
    a, weights = (random.integers(-128, 128, (n, 50), "int8") for n in (9, 20))
    multipliers = random.integers(2**30, 2**31, 20, "int32") if per_channel else np.full(20, 2**30)
    biases = random.integers(-999, 999, 20, "int32") * per_channel
    x, w, k = te.placeholder(a.shape, "int8"), te.constant(weights), te.reduce_axis(50)
    m, b = te.constant(multipliers, "m"), te.constant(biases, "b")

    def element(i, j):
        total = te.sum(x[i, k].astype("int32") * w[j, k].astype("int32"), k)
        if per_channel:
            return te.requantize(total, (m[j], 39), bias=b[j], zero_point=3, low=-100)
        return te.requantize(total, 2**-9, zero_point=3, low=-100)

    sums = (a.astype(int) @ weights.T + biases).tolist()
    exact = [
        [Fraction(s * int(n), 2**39) for s, n in zip(r, multipliers, strict=True)] for r in sums
    ]
    expected = np.clip(np.vectorize(round)(exact) + 3, -100, 127)
    kernel = te.kernel([x], te.compute((9, 20), element))
    function = tw.build(kernel, device="sim")
    np.testing.assert_array_equal(function(a), expected)
    np.testing.assert_array_equal(tw.build(kernel)(a), expected)
    assert [layer.tiling for layer in function.report.layers] == ["gemm"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scale": float("nan")}, "the scale is nan"),
        ({"scale": (1, 64)}, "the shift is 64"),
        ({"scale": (1, 2, 3)}, "a number, or a multiplier and a shift"),
        ({"scale": 0.5, "rounding": "up"}, "unknown rounding 'up'"),
        ({"scale": 0.5, "high": 255}, "high cannot be 255"),
        ({"scale": 0.5, "low": 1, "high": 0}, "a low of 1, above its high of 0"),
        ({"scale": 0.5, "bias": te.const(1, "float32")}, "works on integers"),
    ],
)
def test_requantize_names_a_wrong_argument(arguments, message):
    with refused(message):
        te.requantize(te.const(1, "int32"), **arguments)


def test_a_printed_intrinsic_shows_its_expression():
    text = str(te.accelerator_intrinsic("vector_multiply"))
    assert "other: int8 @activation" in text and "c < up to 65535" in text
    assert "{rescale_double or rescale_away or rescale_even}(int64((int32(input[y, x, c])" in text
