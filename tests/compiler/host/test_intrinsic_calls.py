import shutil
import subprocess

import numpy as np
import pytest

from support.host import assert_keeps_meaning, run_compiled
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.host.codegen.implementations import ExternalCall, LlvmCode
from tilewright.compiler.host.execution import jit
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Scalar
from tilewright.compiler.loops.intrinsic import Flexible, Intrinsic, Operand
from tilewright.compiler.schedule import Schedule

# The functions add 1000 to the first output, so that a test can tell where they ran.
GEMV_SOURCE = """
#include <stdint.h>
void gemv_reset(const float *x, const float *w, float *y, int64_t w_stride) {
  for (int j = 0; j < 4; j++) y[j] = 0;
}
void gemv_update(const float *x, const float *w, float *y, int64_t w_stride) {
  for (int j = 0; j < 4; j++)
    for (int k = 0; k < 8; k++) y[j] += x[k] * w[j * w_stride + k];
  y[0] += 1000;
}
void gemv(const float *x, const float *w, float *y, int64_t w_stride) {
  gemv_reset(x, w, y, w_stride);
  gemv_update(x, w, y, w_stride);
}
"""

SCALE_SOURCE = """
define void @scale(ptr %x, ptr %y, i64 %count, float %factor) {
start:
  br label %next
next:
  %i = phi i64 [0, %start], [%j, %next]
  %from = getelementptr float, ptr %x, i64 %i
  %to = getelementptr float, ptr %y, i64 %i
  %value = load float, ptr %from
  %scaled = fmul float %value, %factor
  store float %scaled, ptr %to
  %j = add i64 %i, 1
  %more = icmp ult i64 %j, %count
  br i1 %more, label %next, label %done
done:
  ret void
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    path = tmp_path_factory.mktemp("gemv") / "gemv.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=GEMV_SOURCE, text=True, check=True)
    return path


def tensorized_matmul(columns, depth, implementation, **operands):
    x, w, k = te.placeholder((8,), name="x"), te.placeholder((4, 8), name="w"), te.reduce_axis(8)
    described = te.compute((4,), lambda j: te.sum(x[k] * w[j, k], k), "y")
    a, b, k = te.placeholder((2, depth)), te.placeholder((columns, depth)), te.reduce_axis(depth)
    product = te.compute((2, columns), lambda i, j: te.sum(a[i, k] * b[j, k], k))
    schedule = Schedule(te.kernel([a, b], product))
    (j_outer, j_inner), (k_outer, k_inner) = schedule.split("j", 4), schedule.split("k", 8)
    schedule.reorder(j_outer, k_outer, j_inner, k_inner)
    schedule.tensorize(j_inner, Intrinsic("gemv", described, implementation, operands))
    return schedule.kernel


def calls_per_column(kernel, misalign=0):
    shapes = [buffer.shape for buffer in kernel.inputs]
    memory = np.random.default_rng(0).integers(-3, 4, 1000).astype(np.float32)
    start = -memory.ctypes.data % 32 // 4 + misalign
    a, b = (memory[start:][: np.prod(shape)].reshape(shape) for shape in shapes)
    first, second = (run_compiled(kernel, [a, b])[0] - a @ b.T) / 1000
    assert first.tolist() == second.tolist()
    return first.tolist()


@pytest.mark.parametrize(
    "forms",
    [
        {"body": "gemv", "update": "gemv_update"},
        {"reset": "gemv_reset", "update": "gemv_update"},
        {"update": "gemv_update"},
    ],
    ids="+".join,
)
@pytest.mark.parametrize(
    ("columns", "depth", "calls"),
    [(8, 8, [1, 0, 0, 0, 1, 0, 0, 0]), (4, 24, [3, 0, 0, 0]), (6, 20, [2, 0, 0, 0, 0, 0])],
)
def test_full_tiles_call_the_library_and_tails_run_as_loops(library, forms, columns, depth, calls):
    kernel = tensorized_matmul(columns, depth, ExternalCall(**forms, library=library))
    assert calls_per_column(kernel) == calls


def test_an_array_that_breaks_the_declared_alignment_is_not_passed(library):
    implementation = ExternalCall("gemv", library=library)
    kernel = tensorized_matmul(4, 8, implementation, x=Operand(alignment_bytes=32))
    assert calls_per_column(kernel) == [1, 0, 0, 0]
    assert calls_per_column(kernel, misalign=1) == [0, 0, 0, 0]


def tensorized_scaling(source):
    x, factor = te.placeholder((16,), name="x"), Scalar("factor", "float32")
    described = te.compute((16,), lambda n: x[n] * factor, "y")
    scale = Intrinsic("scale", described, LlvmCode("scale", source=source), {}, {"n": Flexible()})
    a = te.placeholder((37,))
    schedule = Schedule(te.kernel([a], te.compute((37,), lambda i: a[i] * 2.5)))
    schedule.tensorize(schedule.split("i", 16)[1], scale)
    return schedule.kernel


def test_llvm_code_gets_its_scalars_and_the_extent_of_a_short_tile():
    assert_keeps_meaning(tensorized_scaling(SCALE_SOURCE))
    altered = tensorized_scaling(SCALE_SOURCE.replace("fmul", "fadd"))
    assert (run_compiled(altered, [np.ones(37, np.float32)])[0] == 3.5).all()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("define nonsense", "LLVM rejects the code of an intrinsic"),
        ("define void @other() { ret void }", "cannot find the external function 'scale'"),
        ("define void @scale(ptr %x) { ret void }", r"calls it as void \(ptr, ptr, i64, float\)"),
    ],
)
def test_llvm_code_that_does_not_fit_is_an_error(source, message):
    with pytest.raises(TilewrightError, match=message):
        jit([tensorized_scaling(source)])


def test_missing_libraries_symbols_and_forms_are_errors(library, tmp_path):
    for implementation, message in [
        (ExternalCall("gemv", update="gemv", library=tmp_path / "no.so"), "cannot load 'gemv'"),
        (ExternalCall(update="absent", library=library), "cannot load 'absent'"),
        (ExternalCall(update="absent"), "cannot find the external function 'absent'"),
        (ExternalCall("gemv", library=library), "gemv needs its 'update' form"),
    ]:
        with pytest.raises(TilewrightError, match=message):
            jit([tensorized_matmul(4, 16, implementation)])
