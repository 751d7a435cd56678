"""Small reports with awkward names."""

from functools import cache

import numpy as np

import tilewright as tw
from support.networks import Network
from tilewright.compiler.frontends.seeded import SeededNetwork
from tilewright.compiler.ops.movement import Concatenate, Transpose
from tilewright.compiler.ops.quantized import Lookup
from tilewright.compiler.ops.shapes import Window

MARKUP = '=1+1 </script><img src=x onerror="window.ran=1"><a href="x">[red]{{ 7*7 }}\x1b[2J'
SAME = Window(padding=(1, 1, 1, 1))


def convolutions(channels, side=16, names=None, model="convolutions"):
    """A chain of 3x3 convolutions through the given channel counts."""
    net = SeededNetwork(model)
    x = net.input("x", (1, side, side, channels[0]))
    for number, count in enumerate(channels[1:]):
        x = net.conv(names[number] if names else f"conv{number}", x, count, (3, 3), SAME)
    net.output("y", x)
    return net.build()


def with_host_layers(changes=None, **options):
    """A module with three launches. Layers 0, 1 and 3 are twins, 2 and 5 run on the host for
    want of the move unit, and 4 has no MACs."""
    net = Network((1, 24, 24, 16))
    x = net.conv(net.conv(net.input, 16, (3, 3)), 16, (3, 3))
    x = net.builder.apply(Transpose((0, 2, 1, 3)), x, name="turn")
    table = net.builder.constant(np.arange(256).astype(np.int8))
    x = net.builder.apply(Lookup(), net.conv(x, 16, (3, 3)), table, name="epilogue")
    x = net.lookup(x)
    x = net.builder.apply(Concatenate(3), x, x, name="join")
    config = tw.Config().override({"units.move": False} | (changes or {}))
    return tw.compile(net.build(net.conv(x, 16)), config, **options)


def report_of(model, changes=None):
    return tw.compile(model, tw.Config().override(changes or {})).report()


@cache
def awkward_report():
    names = [MARKUP, "卷积/é", "plain"]
    return report_of(convolutions([3, 16, 32, 16], names=names, model=MARKUP + "\udcff"))
