"""A dilated window over a long signal, as a plain one down the columns of an image.

A tile of the signal needs everything between its first tap and its last, which may be far more than
the tile itself. With the signal folded into rows as long as the dilation, a tile of columns needs
nothing beyond its own. With a dilation of 3:

                       a b c
    a b c d e f g  ->  d e f
                       g

Columns that differ in their length or their padding are a part each.
"""

import itertools
from collections.abc import Iterator

from tilewright.accel.config import Config
from tilewright.accel.memories import bank_bytes
from tilewright.accel.timing import ceil_div
from tilewright.compiler.loops.expr import Buffer, Load
from tilewright.compiler.loops.index import Guard, Var, as_index, needed
from tilewright.compiler.partition.boxes import strided_buffer
from tilewright.compiler.partition.rewrites.sliding import Form, Sliding, View


def fold_signal(layer: Sliding, config: Config) -> Iterator[Form]:
    image, result = layer.read.buffer, layer.block.buffer
    axis, other = (2, 1) if image.shape[1] == 1 else (1, 2)
    along, tap, position = layer.loops[axis], layer.taps[axis - 1], layer.read.indices[axis]
    if max(image.shape[other], result.shape[other], layer.taps[other - 1].extent) > 1:
        return
    dilation, padding = position.coefficient(tap), -position.constant
    if position != along + dilation * tap - padding or not 1 < dilation < along.extent:
        return
    if dilation * (tap.extent - 1) * image.shape[-1] < bank_bytes(config):
        return

    (n, _, _, c), parts, views = layer.loops, [], {}
    edges = {edge % dilation for edge in (0, padding, along.extent, image.shape[axis] + padding)}
    for start, stop in itertools.pairwise([*sorted(edges), dilation]):
        first_row, first_column = divmod(start - padding, dilation)
        if first_column >= image.shape[axis]:
            return
        source = _columns(image, first_column, stop - start, dilation)
        target = _columns(result, start, stop - start, dilation)
        views[source] = View(image, first_column * image.shape[-1])
        views[target] = View(result, start * result.shape[-1])

        y, x = Var("y", target.shape[1]), Var("x", target.shape[2])
        row = y + tap + first_row
        read = Load(source, (as_index(n), row, as_index(x), layer.read.indices[-1]))
        padded = layer.padded(read, needed([Guard(row, source.shape[1])]))
        value = layer.value_with(padded, layer.fold.axes)
        parts.append(layer.kernel_of(target, (n, y, x, c), value, layer.block.name))
    yield Form(tuple(parts), views=views)


def _columns(signal: Buffer, first: int, count: int, row_length: int) -> Buffer:
    samples, height, width, channels = signal.shape
    shape = samples, int(ceil_div(height * width - first, row_length)), count, channels
    strides = height * width * channels, row_length * channels, channels, 1
    return strided_buffer(Buffer(signal.name, shape, signal.dtype), strides)
