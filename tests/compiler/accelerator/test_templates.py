"""Layers of one shape are matched and scheduled once, and keep their own constants."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network
from support.plans import assert_right_bits, plan_of
from tilewright import te
from tilewright.compiler.accelerator import lowering
from tilewright.compiler.linking import constants
from tilewright.compiler.loops.expr import Scalar, rewrite
from tilewright.compiler.ops.arithmetic import Requantization
from tilewright.compiler.ops.quantized import QuantizedMultiply


class EqualRounding(Network):
    """The rounding is part of a layer's shape."""

    def _output(self):
        return Requantization(self._zero(), -125, 126)


def inverted_residuals(shape, count):
    net = EqualRounding(shape)
    x = net.input
    for _ in range(count):
        filtered = net.conv(net.lookup(net.conv(x, 48)), 48, (3, 3), groups=48)
        x = net.add(x, net.conv(filtered, shape[-1]))
    return net.build(x), net.sample()


@pytest.mark.parametrize("shape", [(1, 6, 6, 16), (1, 60, 40, 16)], ids=["tiles", "bands"])
def test_repeated_layers_are_scheduled_once_and_give_their_own_bits(shape, monkeypatch):
    made = []
    for name in ("schedule_tiles", "schedule_bands"):
        recipe = getattr(lowering, name)
        monkeypatch.setattr(lowering, name, lambda *a, r=recipe: made.append(r) or r(*a))
    graph, sample = inverted_residuals(shape, 12)
    module = assert_right_bits(graph, sample)
    assert len(made) <= len(module.program.layers) / 2
    stages = [stage for group in plan_of(graph).groups for stage in group.stages]
    # The last convolution has an add for its epilogue, or a subtract after it.
    assert len({stage.template for stage in stages}) == 5


@pytest.mark.parametrize("zeros", [(0, 3), (3, 0)])
def test_an_intrinsic_for_one_zero_point_takes_just_the_layers_that_have_it(zeros):
    def only_zero(node):
        is_zero_point = isinstance(node, Scalar) and node.name == "input_zero"
        return replace(node, bounds=(0, 0)) if is_zero_point else node

    general = te.accelerator_intrinsic("vector_multiply")
    # `rewrite` keeps the first of each choice of roundings, which is the one used here.
    description = replace(general.description, body=rewrite(general.body, only_zero))
    special = replace(general, name="symmetric", description=description)
    net = Network((4, 16))
    x = net.input
    for zero in zeros:
        x = net.builder.apply(QuantizedMultiply(zero, 5, 1 << 30, 36), x, net.input)
    module = assert_right_bits(net.build(x), net.sample(), intrinsics=[special])
    used = [layer.tiling.split(":")[0] for layer in module.report().layers]
    assert used == ["vector_multiply" if zero else "symmetric" for zero in zeros]


def test_timing_alone_packs_no_weights_that_arithmetic_hides(monkeypatch):
    packed, pack = [], constants.run_statements
    monkeypatch.setattr(constants, "run_statements", lambda *a: packed.append(a) or pack(*a))
    module = tw.compile("matmul:80x32x32")
    module.report()
    assert not packed
    module.run()
    module.run()
    assert len(packed) == 1


def test_weights_are_those_that_the_array_held_when_it_was_built():
    weights, x = np.ones((16, 32), "int8"), te.placeholder((4, 32), "int8")
    w, k = te.constant(weights), te.reduce_axis(32)

    def element(i, j):
        return te.sum(x[i, k].astype("int32") * w[j, k].astype("int32"), k)

    function = tw.build(te.kernel([x], te.compute((4, 16), element)), device="sim")
    weights[...] = 2
    np.testing.assert_array_equal(function(np.ones(x.shape, "int8")), np.full((4, 16), 32))
