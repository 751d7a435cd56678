"""A depth multiplier, as a plain depthwise layer over an image whose channels are repeated.

The array repeats them, by a matrix of ones and zeros, at a vector of results a step. Every byte is
repeated alike, so one small matrix serves for each piece of a row, whatever the channels are.
"""

from collections.abc import Iterator

import numpy as np

from tilewright.accel.config import Config
from tilewright.accel.timing import ceil_div
from tilewright.compiler.loops.expr import Buffer, Load
from tilewright.compiler.loops.index import Var, as_index
from tilewright.compiler.ops.picking import ones_at, pick
from tilewright.compiler.partition.rewrites.sliding import Form, Sliding, View


def repeat_channels(conv: Sliding, config: Config) -> Iterator[Form]:
    c, image = conv.loops[-1], conv.read.buffer
    if conv.weights is None or conv.weights.k.extent > 1 or c.extent == conv.weights.groups:
        return
    samples, height, width, channels = image.shape
    multiplier, row_bytes = c.extent // channels, width * channels

    def steps(piece: int) -> int:
        return int(row_bytes // piece * ceil_div(piece * multiplier, config.gemm.block_out))

    piece = min((n for n in range(1, config.gemm.block_in + 1) if row_bytes % n == 0), key=steps)
    ones = ones_at(np.arange(piece * multiplier) // multiplier, piece)
    rows = Buffer(image.name, (samples, height, row_bytes), image.dtype)
    wide = Buffer("repeated", (samples, height, row_bytes * multiplier), image.dtype)
    n, y, at = loops = tuple(map(Var, ("n", "y", "at"), wide.shape))
    start = at // (piece * multiplier) * piece
    repeated = pick(
        ones, at % (piece * multiplier), lambda k: Load(rows, (as_index(n), as_index(y), start + k))
    )

    sample, row, column, _ = conv.read.indices
    tap = conv.padded(Load(wide, (sample, row, column * c.extent + c)), conv.guards)
    first = conv.kernel_of(wide, loops, repeated, wide.name)
    yield Form((conv.with_window(tap, conv.fold.axes),), first, {rows: View(image)})
