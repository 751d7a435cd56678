"""Filling the array when a convolution's groups are small.

Neighbouring groups are also one larger group, whose weights are zeros off the diagonal:

    A 0
    0 B
"""

from collections.abc import Iterator

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.timing import ceil_div
from tilewright.compiler.loops.expr import Load
from tilewright.compiler.loops.index import Var
from tilewright.compiler.partition.rewrites.sliding import Form, Sliding

_COUNTS_TO_PRICE = 3


def merge_groups(conv: Sliding, config: Config) -> Iterator[Form]:
    if conv.weights is None:
        return
    groups, depth, (_, kx) = conv.weights.groups, conv.weights.k.extent, conv.taps
    width = conv.loops[-1].extent // groups
    if depth == width == 1:  # It is depthwise.
        return

    def steps(count: int) -> int:
        """For a row of a window. With one group left, that is a single run of bytes."""
        runs, run = (1, kx.extent * depth) if count == groups else (kx.extent, depth)
        reads = runs * ceil_div(count * run, config.gemm.block_in)
        return int(groups // count * ceil_div(count * width, config.gemm.block_out) * reads)

    counts = [n for n in range(2, groups + 1) if groups % n == 0 and steps(n) <= steps(1)]
    for count in sorted(counts, key=lambda n: (steps(n), -n))[:_COUNTS_TO_PRICE]:
        yield _merged(conv, count)


def _merged(conv: Sliding, count: int) -> Form:
    assert conv.weights is not None
    c, depth = conv.loops[-1], conv.weights.k.extent
    width = c.extent // conv.weights.groups
    k = Var(conv.weights.k.name, count * depth, reduces=True)
    own_group = np.arange(c.extent) // width % count
    is_own = own_group[:, None, None, None] == np.arange(k.extent) // depth
    narrow = conv.weight_values()
    weights = np.where(is_own, np.tile(narrow, count), narrow.dtype.type(conv.weights.zero))
    channel = c // (count * width) * k.extent + k
    read = Load(conv.read.buffer, (*conv.read.indices[:-1], channel))
    return Form((conv.with_window(conv.padded(read, conv.guards), (*conv.taps, k), weights),))
