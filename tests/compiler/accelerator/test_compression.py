"""Weights are packed only where the array would wait for them, and give the same bits."""

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network, cramped_config
from support.plans import assert_right_bits
from tilewright.accel.isa import LoadBiases, LoadPacked, LoadParameters, LoadWeights


class Narrow(Network):
    """Weights of 5 bits around 40, with one scale for all channels."""

    def _weights(self, shape, wide):
        weights = self.random.integers(24, 56, shape, np.int8)
        records = self.random.integers(-999, 999, shape[0]), [1 << 30] * shape[0], [44] * shape[0]
        return [self.builder.constant(array) for array in (weights, *np.int32(records))]


def product(kind, rows, config="default", channels=200):
    net = kind((rows, 512))
    module = assert_right_bits(net.build(net.dense(net.input, channels)), net.sample(), config)
    return module.report(), {type(op) for op in module.program.segments[0].instructions}


def test_a_layer_that_waits_for_its_weights_loads_fewer_bytes():
    without = tw.Config().override({"units.unpacker": False})
    report, kinds = product(Narrow, 1, channels=192)
    whole, plain_kinds = product(Narrow, 1, without, channels=192)
    assert {LoadPacked, LoadBiases} <= kinds and {LoadWeights, LoadParameters} <= plain_kinds
    assert not {LoadPacked, LoadBiases} & plain_kinds
    assert report.total_cycles < 0.72 * whole.total_cycles
    assert report.dram_read_bytes < 0.72 * whole.dram_read_bytes


@pytest.mark.parametrize(("kind", "rows"), [(Narrow, 100), (Network, 1)], ids=["hidden", "noise"])
def test_nothing_is_packed_where_that_would_not_pay(kind, rows):
    assert not {LoadPacked, LoadBiases} & product(kind, rows)[1]


@pytest.mark.parametrize("seed", range(6))
def test_packed_weights_give_the_same_bits_on_any_design(seed):
    product(Narrow, 1, cramped_config(np.random.default_rng(seed)))


def test_weights_that_are_loaded_again_into_other_rows_are_packed_once():
    keys = {"gemm.block_out": 64, "sram.weight_kib": 16, "sram.activation_kib": 16}
    net = Narrow((1, 12, 12, 80))
    graph = net.build(net.conv(net.input, 128, (3, 3)))
    module = assert_right_bits(graph, net.sample(), tw.Config().override(keys))
    loads = {op for op in module.program.segments[0].instructions if isinstance(op, LoadPacked)}
    assert len({(op.dram, op.row) for op in loads}) > len({op.dram for op in loads})
