"""SCALE-Sim topology files as workloads with seeded weights.

A row is a convolution or an M,N,K product. Layers are independent, so each has an input and an
output of its own.
"""

import codecs
import re
from collections import defaultdict

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.seeded import SeededNetwork
from tilewright.compiler.frontends.topology_file import PRODUCT, SPARSITY, read_rows
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.loops.names import Names
from tilewright.compiler.ops.shapes import Window


def is_text(head: bytes) -> bool:
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return is_wide or not re.search(rb"[\x00-\x08]", head)


def import_topology(data: bytes, name: str, *, batch: int = 1) -> Graph:
    net, names = SeededNetwork(name), Names()
    unread: defaultdict[str, list[int]] = defaultdict(list)
    for row in read_rows(data, name):
        try:
            _add_layer(net, names.fresh(row.name or f"layer_{row.line}"), row.sizes, batch)
        except TilewrightError as error:
            raise TilewrightError(f"{name}, line {row.line}: {error}") from None
        if row.assumed:
            order = ", ".join(row.assumed)
            net.note(f"The titles are not SCALE-Sim's, so the columns are read as {order}.")
        for subject in row.unread:
            unread[subject].append(row.line)
    for subject, (first, *others) in unread.items():
        where = f"line {first}" + (f" and {len(others)} more" if others else "")
        outcome = ": every layer runs dense" if subject == SPARSITY else ""
        net.note(f"{subject} ({where}) is ignored{outcome}.")
    return net.build()


def _add_layer(net: SeededNetwork, name: str, sizes: list[int], batch: int) -> None:
    if len(sizes) == len(PRODUCT):
        rows, columns, depth = sizes
        net.output(
            name, net.dense(name, net.input(f"{name}/input", (batch * rows, depth)), columns)
        )
        return
    height, width, filter_height, filter_width, channels, filters, *strides = sizes
    if filter_height > height or filter_width > width:
        raise TilewrightError(
            f"the {filter_height}x{filter_width} filter is larger than the {height}x{width} input; "
            "layers are not padded, so add the padding to the input's size"
        )
    # A last window that hangs over the edge still counts, as in SCALE-Sim.
    stride = strides[0], strides[-1]
    overhang = (filter_height - height) % stride[0], (filter_width - width) % stride[1]
    window = Window(stride, padding=(0, 0, *overhang))
    groups = channels if "DP" in name else 1  # then Num Filter counts the filters of each channel
    image = net.input(f"{name}/input", (batch, height, width, channels))
    kernel = filter_height, filter_width
    net.output(name, net.conv(name, image, filters * groups, kernel, window, groups=groups))
