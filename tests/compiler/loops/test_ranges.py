import numpy as np
import pytest

from tilewright.accel.isa import Rounding
from tilewright.compiler.loops import te
from tilewright.compiler.loops.evaluate import evaluate
from tilewright.compiler.loops.ranges import Ranges
from tilewright.compiler.ops.arithmetic import rescale

K = te.reduce_axis(3)
FACTORS = te.constant(np.int32([-2, 0, 5]))


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (lambda x: x + 1, (-128, 127)),  # it wraps
        (lambda x: 3 - x.astype("int32"), (-124, 131)),
        (lambda x: te.clamp(x.astype("int32") << 4, 0, 9999), (0, 2032)),
        (lambda x: te.sum(x.astype("int32") * FACTORS[K], K), (-1920, 1905)),
        (lambda x: rescale(x, 2**30, 33, Rounding.DOUBLE), (-16, 16)),
        (lambda x: (x.astype("float32") * 9).astype("int16"), (-32768, 32767)),
    ],
)
def test_a_range_holds_every_value_that_int8_inputs_give(element, expected):
    a = te.placeholder((256,), "int8")
    kernel = te.kernel([a], te.compute((256,), lambda i: element(a[i])))
    (values,) = evaluate(kernel, [np.arange(-128, 128, dtype=np.int8)])
    assert Ranges(kernel)[kernel.outputs[0]] == expected
    assert expected[0] <= values.min() and values.max() <= expected[1]
