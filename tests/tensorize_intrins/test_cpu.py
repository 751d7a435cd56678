import numpy as np
import pytest

from support.host import run_compiled
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.loops import te
from tilewright.compiler.schedule import Schedule
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

PORTABLE = Cpu(Cpu.native().triple)
INTRINSICS = {i.name: i for cpu in (PORTABLE, Cpu.native()) for i in cpu_intrinsics(cpu)}


@pytest.mark.parametrize("name", INTRINSICS)
@pytest.mark.parametrize("short_by", [0, 3])
def test_each_micro_kernel_is_exact_on_the_largest_values(name, short_by):
    intrinsic = INTRINSICS[name]
    rows, columns = intrinsic.description.shape
    operand, total = intrinsic.tensors[0].dtype, intrinsic.description.dtype
    depth = 10 - short_by
    a = te.placeholder((max(rows - short_by, 1), 3, depth), operand)
    b = te.placeholder((columns - short_by, 3, depth), operand)
    r, k = te.reduce_axis(3, "r"), te.reduce_axis(depth, "k")

    def element(m, n):
        return te.sum(a[m, r, k].astype(total) * b[n, r, k].astype(total), (r, k))

    schedule = Schedule(te.kernel([a, b], te.compute((a.shape[0], b.shape[0]), element)))
    axes = {axis: axis for axis in "mnrk"}
    schedule.pack("m", intrinsic, axes)
    schedule.tensorize("m", intrinsic, axes)
    rng = np.random.default_rng(0)
    inputs = [rng.choice([-255, 255, 254, -1], t.shape).astype(operand) for t in (a, b)]
    expected = np.einsum("mrk,nrk->mn", *(array.astype(np.int64) for array in inputs))
    np.testing.assert_array_equal(run_compiled(schedule.kernel, inputs)[0], expected)
