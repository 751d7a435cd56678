"""Layers that share their weights, as the steps of a loop do, load them only while they must."""

import numpy as np
import pytest

from support.networks import Network, cramped_config
from support.plans import assert_right_bits
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.ops.quantized import QuantizedMatMul

STEPS = 6


def cycling(width, count, config="default", weight_zeros=(0,)):
    """The report of dense layers that take turns with so many sets of weights."""
    random, builder = np.random.default_rng(0), GraphBuilder("loop")
    x = builder.input("x", (1, width), "int8")
    records = [builder.constant(np.full(width, n, np.int32)) for n in (5, 1 << 30, 40)]
    sets = [
        builder.constant(random.integers(-128, 128, (width, width), np.int8)) for _ in range(count)
    ]
    for step in range(STEPS):
        op = QuantizedMatMul(weight_zero=weight_zeros[step % len(weight_zeros)])
        x = builder.apply(op, x, sets[step % count], *records)
    builder.output("y", x)
    return assert_right_bits(builder.build(), Network((1, width)).sample(), config).report()


@pytest.mark.parametrize("count", [1, 2])
def test_weights_that_the_scratchpad_still_holds_are_not_loaded_again(count):
    once = cycling(128, STEPS).dram_read_bytes / STEPS
    # The first and the last layer have schedules of their own, as they meet DRAM.
    assert cycling(128, count).dram_read_bytes < (count + 2.5) * once


def test_weights_that_others_have_overwritten_are_loaded_again():
    assert cycling(256, 3).dram_read_bytes > STEPS * 256 * 256


def test_weights_that_are_padded_with_another_zero_point_are_not_taken_for_the_same():
    cycling(70, 1, weight_zeros=(0, 9))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 12))]
)
def test_shared_weights_give_the_right_bits_on_a_cramped_design(seed):
    random = np.random.default_rng(seed)
    cycling(int(random.integers(10, 100)), 1 + seed % 3, cramped_config(random))
