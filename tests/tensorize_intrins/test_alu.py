"""Integer blocks on the ALU, against NumPy's evaluation of their loops."""

import numpy as np
import pytest

import tilewright as tw
from support.integer_kernels import inputs_for, random_integer_kernel, random_values
from support.kernels import refused
from support.networks import cramped_config
from tilewright.accel.isa import Rounding
from tilewright.compiler.loops import te
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.loops.expr import call
from tilewright.compiler.ops.arithmetic import rescale
from tilewright.modules.compilation import make_target

DEFAULT = tw.Config.load("default")
SMALLEST = tw.Config.load("tiny").override(
    {"vector.lanes": 4, "sram.accumulator_kib": 1, "sram.activation_kib": 16}
)
REASONS = ("alu does not fit: ", "does not fit the scratchpads")


def check(kernel, config=DEFAULT, device="sim", seed=0):
    function, inputs = tw.build(kernel, config=config, device=device), inputs_for(kernel, seed)
    results = function(*inputs)
    results = results if isinstance(results, tuple | list) else [results]
    for actual, expected in zip(results, evaluate(kernel, inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    return function


def runs_or_says_why_not(kernel, config, device, seed):
    try:
        check(kernel, config, device, seed)
    except tw.TilewrightError as error:
        none_came_close = str(error) == f"no accelerator intrinsic computes '{kernel.name}'"
        assert none_came_close or any(reason in str(error) for reason in REASONS), error
        return False
    return True


def batches(quick, total):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.full) for n in range(quick, total))]


@pytest.mark.parametrize("batch", batches(1, 40))
def test_random_expressions_give_numpys_bits_on_random_designs(batch):
    ran = [
        runs_or_says_why_not(
            random_integer_kernel(seed), cramped_config(np.random.default_rng(seed)), "sim", seed
        )
        for seed in range(12 * batch, 12 * batch + 12)
    ]
    assert sum(ran) >= 7


@pytest.mark.parametrize("batch", batches(1, 10))
def test_random_expressions_give_numpys_bits_on_the_rtl(batch):
    seeds, tiny = range(5000 + 5 * batch, 5005 + 5 * batch), tw.Config.load("tiny")
    assert sum(runs_or_says_why_not(random_integer_kernel(s), tiny, "rtl", s) for s in seeds) >= 3


def single(shape, element, *dtypes):
    inputs = [te.placeholder(shape, dtype, f"input{n}") for n, dtype in enumerate(dtypes)]
    return te.kernel(inputs, te.compute(shape, lambda *at: element(*(t[at] for t in inputs))))


def templates_of(*kernels):
    templates = make_target(DEFAULT, "sim").partitioner.templates
    return [templates.of(kernel) for kernel in kernels]


def halved(offset):
    return single((50,), lambda x: (x.astype("int64") + offset >> 1).astype("int16"), "int16")


def scaled(factors):
    x, table = te.placeholder((3,), "int16"), te.constant(np.int32(factors))

    def element(c):
        return te.maximum(x[c].astype("int64") * table[c].astype("int64"), 7).astype("int8")

    return te.kernel([x, table], te.compute((3,), element))


def test_blocks_share_a_template_only_while_its_proof_holds_for_their_constants():
    first, alike, too_wide, after = templates_of(*map(halved, (5, 1 << 30, 1 << 40, 9)))
    assert first is alike is after and "32 bits of a lane" in too_wide.reason
    first, larger, too_wide = templates_of(*map(scaled, ([1, 2, 3], [9, -2, 300], [1, 2, 1 << 20])))
    assert first is larger and "32 bits of a lane" in too_wide.reason


def test_a_constant_that_was_uniform_in_the_first_block_is_not_assumed_of_the_next():
    uniform, varied = templates_of(scaled([4, 4, 4]), scaled([4, 5, 4]))
    assert uniform.options and varied.options and uniform is not varied


def instructions(function):
    return [line for line in function.assembly.splitlines() if line.startswith("alu")]


def test_an_operation_and_its_whole_requantisation_are_one_instruction():
    def element(a, b):
        total = rescale(a.astype("int32") - b.astype("int32"), 1 << 30, 33, Rounding.EVEN)
        return te.clamp(total + 5, -300, 300).astype("int16")

    assert len(instructions(check(single((7, 40), element, "int16", "uint8")))) == 1


def test_few_channels_still_fill_the_lanes():
    kernel = single((50, 16, 3), lambda x: (x ^ 128).astype("int8"), "uint8")
    lines = instructions(check(kernel))
    assert sum(int(line.split("channels=")[1].split()[0]) for line in lines) == 50 * 16 * 3


def test_what_does_not_vary_along_an_axis_is_computed_once():
    x, gains = te.placeholder((300, 16), "int8"), te.placeholder((16,), "int32", "gains")
    result = te.compute(
        x.shape,
        lambda i, c: (x[i, c].astype("int32") * call("leading_zeros", gains[c]) ^ 5).astype("int8"),
    )
    counting = [i for i in instructions(check(te.kernel([x, gains], result))) if "leading" in i]
    assert counting and not any("width=" in line or "height=" in line for line in counting)


def test_wide_gains_are_read_once_and_not_for_each_row():
    x, gains = te.placeholder((300, 64), "int8"), te.placeholder((64,), "int32", "gains")
    result = te.compute(x.shape, lambda i, c: (x[i, c].astype("int32") ^ gains[c]).astype("int8"))
    function = check(te.kernel([x, gains], result))
    assert any("=rows" in line for line in instructions(function))
    each_row_reading_them = (1 + 4) * 300 * 64 // DEFAULT.lanes
    assert function.report.total_cycles < each_row_reading_them


@pytest.mark.parametrize("reducer", ["add", "minimum"])
@pytest.mark.parametrize("shape", [(3, 9000, 1), (1, 700, 21)], ids=["side by side", "strided"])
def test_a_reduction_too_long_for_the_scratchpad_is_split(shape, reducer):
    x, k = te.placeholder(shape, "int16"), te.reduce_axis(shape[1])
    result = te.compute(
        shape[::2], lambda i, c: te.reduce(reducer, x[i, k, c].astype("int32") * 3, k) >> 2
    )
    check(te.kernel([x], result), SMALLEST)


def test_two_distant_parts_of_one_tensor_are_tiled_together():
    x = te.placeholder((40, 600), "int16")
    gated = te.compute((40, 300), lambda i, c: te.maximum(x[i, c], x[i, c + 300]))
    check(te.kernel([x], gated), SMALLEST)


def test_a_dot_product_stays_on_the_array_and_its_odd_epilogue_goes_to_the_alu():
    a, k = te.placeholder((20, 30), "int8"), te.reduce_axis(30)
    b = te.constant(random_values(np.random.default_rng(0), (24, 30), "int8"))

    def element(i, j):
        total = te.sum(a[i, k].astype("int32") * b[j, k].astype("int32"), k)
        # Only the range of the sums shows that this fits a lane.
        return (abs(total.astype("int64") * 100 + 1) >> 9).astype("int16")

    assembly = check(te.kernel([a], te.compute((20, 24), element))).assembly
    assert {"gemm", "alu"} <= {line.split()[0] for line in assembly.splitlines()}


def test_an_int64_result_keeps_its_sign():
    check(single((5, 9), lambda x: x.astype("int64") - 1000, "int16"))
    check(single((5, 9), lambda x: abs(x.astype("int64")), "int16"))


TABLE = te.constant(np.arange(100, dtype=np.int16))


def many_values(x):
    parts = [x.astype("int32") * x.astype("int32") ^ n for n in range(1, 9)]
    return sum(parts[1:], parts[0]) ^ sum((p & 77 for p in parts[1:]), parts[0])


@pytest.mark.parametrize(
    ("element", "dtype", "changes", "reason"),
    [
        (lambda x: x.astype("int64") * 3, "int32", {}, "result may need more than the 32 bits"),
        (lambda x: x.astype("int64") * 3 < 5, "int32", {}, "'less' may need more than the 32 bits"),
        (lambda x: x + 1, "int64", {}, "is int64, and a lane has 32 bits"),
        (lambda x: TABLE[x.astype("int32")], "uint8", {}, "index into its table may lie outside"),
        (lambda x: 100 / x, "int32", {}, "divides by something other than a positive constant"),
        (lambda x: 1 << x, "int32", {}, "a count that may lie outside 0 to 31"),
        (lambda x: x + 1, "int16", {"units.alu": False}, "set units.alu=true"),
        (many_values, "int8", {"gemm.block_out": 64, "sram.accumulator_kib": 1}, "accumulator_kib"),
    ],
)
def test_what_cannot_be_proved_or_held_stays_on_the_host_with_the_reason(
    element, dtype, changes, reason
):
    with refused(reason):
        tw.build(single((9,), element, dtype), config=DEFAULT.override(changes), device="sim")


def test_work_that_would_take_a_flood_of_short_instructions_stays_on_the_host():
    kernel = single((2000, 2000), lambda x: (x * x ^ x) * 3 + x, "int32")
    with refused("short instructions; raise sram.accumulator_kib"):
        tw.build(kernel, config=SMALLEST.override({"gemm.block_out": 64}), device="sim")
