"""The grids that the quantiser gives to weights."""

import numpy as np
import pytest

from tilewright.compiler.quantize.constants import int8_scales

RANDOM = np.random.default_rng(0)
SCALES = RANDOM.uniform(0.001, 3, (6, 1)).astype(np.float32)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-2, 1), (-8, 7), (0, 15), (-128, 127)])
def test_weights_on_a_grid_stay_exact_and_take_no_more_bits(low, high):
    integers = np.random.default_rng(high).integers(low, high + 1, (6, 300))
    integers[0], integers[1, :100] = 0, 0
    weights = np.float32(integers) * SCALES
    steps = weights / int8_scales(weights, 0)
    np.testing.assert_allclose(steps, np.rint(steps), 0, 1e-4)
    assert min(low, -7) <= np.rint(steps).min() and np.rint(steps).max() <= max(high, 7)


@pytest.mark.parametrize(
    "weights",
    [RANDOM.normal(size=(6, 40)), np.ones((6, 1)), np.tile(np.arange(129), (6, 1))],
    ids=["no grid", "one weight a channel", "a grid that int8 cannot hold"],
)
def test_other_weights_take_all_of_int8(weights):
    weights = np.float32(weights) * SCALES
    np.testing.assert_allclose(np.abs(weights / int8_scales(weights, 0)).max(1), 127, 1e-6)
