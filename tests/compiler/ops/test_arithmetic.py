import numpy as np

from support.kernels import refused
from tilewright.accel.fixed_point import to_fixed_point
from tilewright.compiler.ops.arithmetic import nearest_multipliers


def test_multipliers_of_many_scales_are_those_of_each_scale():
    powers = 2.0 ** np.arange(-40, 40)
    anywhere = 2.0 ** np.random.default_rng(0).uniform(-40, 40, 1000)
    scales = np.concatenate([[0.0, 5e-324], powers, np.nextafter(powers, 0), anywhere])
    assert list(zip(*nearest_multipliers(scales), strict=True)) == list(map(to_fixed_point, scales))
    with refused("a scale is not finite"):
        nearest_multipliers(np.array([1, np.inf]))
