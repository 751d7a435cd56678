"""SCALE-Sim topology files as workloads with seeded weights.

A row is a convolution or an M,N,K product. Layers are independent, so each has an input and an
output of its own.
"""

import codecs
import re
from collections import defaultdict

from tilewright.accel.errors import TilewrightError
from tilewright.accel.sparse_weights import GROUP, KEPT, PATTERN, PRUNED_NOTE
from tilewright.compiler.frontends.seeded import SeededNetwork
from tilewright.compiler.frontends.topology_file import PRODUCT, read_rows
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.loops.names import Names
from tilewright.compiler.ops.shapes import Window


def is_text(head: bytes) -> bool:
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return is_wide or not re.search(rb"[\x00-\x08]", head)


def import_topology(data: bytes, name: str, *, batch: int = 1) -> Graph:
    net, names = SeededNetwork(name), Names()
    remarks: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for row in read_rows(data, name):
        layer = names.fresh(row.name or f"layer_{row.line}")
        try:
            _add_layer(net, layer, row.sizes, batch, sparse=_has_pattern(*row.sparsity))
        except TilewrightError as error:
            raise TilewrightError(f"{name}, line {row.line}: {error}") from None
        if row.assumed:
            order = ", ".join(row.assumed)
            net.note(f"The titles are not SCALE-Sim's, so the columns are read as {order}.")
        for subject in row.unread:
            remarks[subject, " is ignored"].append(row.line)
        if remark := _sparsity_remark(*row.sparsity, is_pruned=layer in net.pruned):
            remarks[remark].append(row.line)
    for (opening, ending), (first, *others) in remarks.items():
        where = f"line {first}" + (f" and {len(others)} more" if others else "")
        net.note(f"{opening} ({where}){ending}.")
    return net.build()


def _has_pattern(kept: int, group: int) -> bool:
    """Whether weights with this sparsity ratio surely have the pattern 2:4, as 1:4 and 1:2 do."""
    return (kept == 1 and group > 1) or (kept == KEPT and group % GROUP == 0)


def _sparsity_remark(kept: int, group: int, is_pruned: bool) -> tuple[str, str] | None:
    """A note, as its words before the lines that it is about and after them."""
    subject = f"sparsity ratio {kept}:{group}"
    if is_pruned:
        return f"{PRUNED_NOTE} for the {subject}", ""
    if _has_pattern(kept, group):
        return f"The {subject}", f" is ignored in a layer with under {GROUP} input channels"
    if kept < group:
        return f"The {subject}", f" is ignored: it is not within {PATTERN}, so the layer runs dense"
    return None


def _add_layer(net: SeededNetwork, name: str, sizes: list[int], batch: int, sparse: bool) -> None:
    if len(sizes) == len(PRODUCT):
        rows, columns, depth = sizes
        matrix = net.input(f"{name}/input", (batch * rows, depth))
        net.output(name, net.dense(name, matrix, columns, sparse=sparse))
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
    result = net.conv(name, image, filters * groups, kernel, window, groups=groups, sparse=sparse)
    net.output(name, result)
