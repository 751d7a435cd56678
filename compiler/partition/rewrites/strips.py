"""Filling the array's depth when a convolution has few input channels.

The array reads each row of a window in steps of its own, however short the row is. So the image is
first copied into strips, one for each column of results and as wide as a window. A whole window is
then one run of bytes. With 2x2 windows:

    a b c        a b d e g h
    d e f   ->   b c e f h i
    g h i
"""

import math
from collections.abc import Iterator

from tilewright.accel.config import Config
from tilewright.accel.timing import ceil_div
from tilewright.compiler.loops.expr import Buffer, Load, substitute
from tilewright.compiler.loops.index import Var, as_index
from tilewright.compiler.partition.rewrites.sliding import Form, Sliding, View

_PROMISING_GAIN = 1.15
"""In steps, the copy's included. A smaller gain is lost in moving the strips."""


def in_strips(conv: Sliding, config: Config) -> Iterator[Form]:
    if conv.weights is None or conv.weights.groups > 1:
        return
    (n, y, x, c), (ky, kx, k), row = conv.loops, conv.fold.axes, conv.read.indices[1]
    stride = row.coefficient(y)
    if stride < 0 or row != y * stride + ky + row.constant:
        return
    height, row_bytes = (y.extent - 1) * stride + ky.extent, kx.extent * k.extent
    blocks, depth = y.extent * ceil_div(c.extent, config.gemm.block_out), config.gemm.block_in
    steps_by_rows = blocks * ky.extent * ceil_div(row_bytes, depth)
    steps = blocks * ceil_div(ky.extent * row_bytes, depth)
    if _PROMISING_GAIN * (steps + height * ceil_div(row_bytes, config.lanes)) > steps_by_rows:
        return

    line, across, channel = Var("line", height), Var("across", kx.extent), Var("channel", k.extent)
    loops = n, x, line, across, channel
    strips = Buffer("strips", tuple(loop.extent for loop in loops), conv.read.dtype)
    copied = substitute(conv.tap, {y: 0, ky: line, kx: across, k: channel})
    first = conv.kernel_of(strips, loops, copied, strips.name)

    runs = Buffer(strips.name, (*strips.shape[:2], math.prod(strips.shape[2:])), strips.dtype)
    term = Var(k.name, ky.extent * row_bytes, reduces=True)
    tap = Load(runs, (as_index(n), as_index(x), y * (stride * row_bytes) + term))
    last = conv.with_window(tap, [term], conv.weight_values().reshape(c.extent, term.extent))
    yield Form((last,), first, {runs: View(strips)})
