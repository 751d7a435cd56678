"""The compiler's decisions for a graph, as data."""

import numpy as np

import tilewright as tw
from support.graphs import evaluate_graph
from tilewright.compiler.lower import plan_graph
from tilewright.modules.compilation import make_target


def target_for(**keys):
    """The default design, with keys such as `sram__activation_kib=32` changed."""
    changes = {key.replace("__", "."): value for key, value in keys.items()}
    return make_target(tw.Config().override(changes), "sim")


def plan_of(graph, **keys):
    return plan_graph(graph, target_for(**keys))


def assert_right_bits(graph, sample, config=None, **options):
    module = tw.compile(graph, config, **options)
    outputs = module.run(sample).outputs.values()
    for actual, expected in zip(outputs, evaluate_graph(graph, sample), strict=True):
        np.testing.assert_array_equal(actual, expected)
    return module
