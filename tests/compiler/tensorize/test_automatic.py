"""Intrinsics that are declared and never scheduled by hand."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.host import CPUS, on_each_cpu
from support.kernels import assert_computes, matmul, product, refused
from support.random_schedules import gemv
from tilewright import graph, te
from tilewright.accel.isa import Elementwise, ElementwiseOp
from tilewright.compiler.host.schedules import schedule_for_host
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

TINY = tw.Config.load("tiny")


@pytest.mark.parametrize("flexible", [False, True])
def test_the_split_order_and_padding_are_found(flexible):
    s = matmul(5, 10, 7)
    te.auto_tensorize(s, "C", gemv(flexible))
    assert ("pad" in [step.primitive for step in s.trace]) != flexible
    assert_computes(s, product)


def test_a_convolution_with_padding_and_a_bias_is_staged_to_fit():
    b = graph.GraphBuilder("conv")
    image = b.input("image", (1, 5, 5, 6), "int32")
    weights, bias = b.input("weights", (7, 3, 3, 6), "int32"), b.input("bias", (7,), "int32")
    b.output("y", b.apply(graph.op("conv2d", window={"padding": (1,) * 4}), image, weights, bias))
    s = te.Schedule(b.build().nodes[0].kernel())
    te.auto_tensorize(s, "conv", gemv(flexible=False))

    def convolved(image, weights, bias):
        padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        return np.einsum("nyxkhw,chwk->nyxc", windows, weights) + bias

    assert_computes(s, convolved)


@on_each_cpu
def test_the_default_host_schedule_prefers_a_users_intrinsic(cpu):
    kernel = schedule_for_host(matmul().kernel, [gemv(flexible=False), *cpu_intrinsics(cpu)])
    assert "tensorize gemv:" in str(kernel)


def test_a_block_that_is_something_else_is_refused_with_the_reason():
    with refused("cannot tensorize 'D' with gemv: it has 'maximum' where the intrinsic has a red"):
        te.auto_tensorize(matmul(relu=True), "D", gemv(flexible=False))


def test_long_sums_need_an_update_form():
    body_only = replace(gemv(False), implementation=te.ExternalCall(body="gemv"))
    with refused("its sums take several calls, over 'k_outer', and the intrinsic cannot update"):
        te.auto_tensorize(matmul(depth=8), "C", body_only)


def int8_product(weights=None):
    a = te.placeholder((19, 70), "int8", "A")
    b = te.placeholder((21, 70), "int8", "B") if weights is None else te.constant(weights, "B")
    k = te.reduce_axis(70)
    c = te.compute(
        (19, 21), lambda i, j: te.sum(a[i, k].astype("int32") * b[j, k].astype("int32"), k), "C"
    )
    return te.kernel([a, b][: 1 + (weights is None)], c)


def test_an_accelerator_intrinsic_gets_its_tiles_packing_and_copies():
    weights = np.random.default_rng(0).integers(-128, 128, (21, 70), "int8")
    s = te.Schedule(int8_product(weights))
    te.auto_tensorize(s, "C", te.accelerator_intrinsic("gemm_int32", TINY), TINY)
    assert_computes(s, lambda a: a.astype("int32") @ weights.T, device="sim", config=TINY)


@pytest.mark.parametrize(("moves", "packer"), [(True, "accel"), (False, "host")])
def test_a_plain_kernel_builds_for_the_accelerator_and_its_packing_is_reported(moves, packer):
    function = tw.build(int8_product(), device="sim", config=TINY.override({"units.move": moves}))
    a, b = (np.random.default_rng(1).integers(-128, 128, (n, 70), "int8") for n in (19, 21))
    np.testing.assert_array_equal(function(a, b), a.astype("int32") @ b.T)
    assert [layer.device for layer in function.report.layers] == [packer, "accel"]
    assert function.report.macs == 19 * 21 * 70


def squared(x):
    return te.clamp(x.astype("int32") * x.astype("int32"), -128, 127).astype("int8")


def fixed_square(op=ElementwiseOp.MULTIPLY):
    def emit(call):
        x, y = (call.operands[name].address for name in "xy")
        yield Elementwise(op=op, channels=16, input=x, other=x, output=y)

    x, on_chip = te.placeholder((16,), "int8", "x"), te.Operand("activation")
    y = te.compute((16,), lambda i: squared(x[i]), "y")
    return te.Intrinsic("square_16", y, te.Instructions(emit), {"x": on_chip, "y": on_chip})


@graph.operator("test_square", graph.OpKind.ELEMENTWISE)
class Square(graph.Operator):
    def compute(self, x):
        return te.compute(x.shape, lambda *at: squared(x[at]))


@pytest.mark.parametrize(
    ("width", "moves", "devices"),
    [(32, True, ["accel"]), (21, True, ["accel"] * 3), (21, False, ["host", "accel", "host"])],
)
def test_an_accelerator_intrinsic_of_fixed_extent_is_padded_if_need_be(width, moves, devices):
    b = graph.GraphBuilder("square")
    b.output("y", b.apply(Square(), b.input("x", (3, width), "int8")))
    x = np.random.default_rng(0).integers(-15, 15, (3, width), "int8")
    config = TINY.override({"units.move": moves})
    result = tw.compile(b.build(), config, intrinsics=[fixed_square()]).run(x)
    np.testing.assert_array_equal(result.outputs["y"], np.minimum(x.astype("int32") ** 2, 127))
    assert [layer.device for layer in result.report.layers] == devices


@pytest.mark.parametrize(
    "intrinsic",
    [gemv(True), gemv(False), *cpu_intrinsics(CPUS["portable"])[:2]],
    ids=lambda i: i.name,
)
def test_host_intrinsics_pass_their_check(intrinsic):
    assert all("tensorize" in str(kernel) for kernel in te.check_intrinsic(intrinsic))


def test_the_check_catches_the_wrong_instruction():
    te.check_intrinsic(fixed_square(), config=TINY)
    with refused("square_16 differs from its description in one call (i=16): "):
        te.check_intrinsic(fixed_square(ElementwiseOp.ADD), config=TINY)


@pytest.mark.parametrize(
    ("right", "wrong", "case"),
    [
        ("mul i64 %i, %stride", "mul i64 %i, 4", "in one call"),
        ("[%start, %row]", "[0, %row]", "when it updates a sum"),
    ],
)
def test_the_check_catches_an_ignored_stride_and_an_update_that_overwrites(right, wrong, case):
    how = gemv(False).implementation
    broken = replace(how, source=how.source.replace(right, wrong))
    with refused(f"gemv differs from its description {case}"):
        te.check_intrinsic(replace(gemv(False), implementation=broken))
