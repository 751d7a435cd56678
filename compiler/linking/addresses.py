"""Where in DRAM the tensors that change lie."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tilewright.accel.config import Config
from tilewright.compiler.accelerator.codegen.dram_heap import Heap
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.linking.layers import BoundLayer, is_constant


def lay_out_tensors(
    layers: Sequence[BoundLayer],
    kept: Sequence[Value],
    in_place: Mapping[Value, Value],
    config: Config,
) -> tuple[dict[Value, int], int]:
    """DRAM addresses for the values that change. Once dead, a value's space is used again."""
    heap, partners = Heap(config), _partners(layers)
    addresses: dict[Value, int] = {}

    def place(values: Iterable[Value]) -> None:
        for value in values:
            if value not in addresses:
                beside = [addresses[other] for other in partners[value] if other in addresses]
                addresses[value] = heap.allocate(value.size_bytes, beside)

    place(value for value in kept if not is_constant(value))
    addresses |= {old: addresses[new] for old, new in in_place.items()}
    permanent = set(addresses)
    last_use = {value: bound for bound in layers for value in bound.arguments}
    for bound in layers:
        stored = [value for value in dict.fromkeys(bound.arguments) if bound.changes_in_dram(value)]
        place(stored)
        for value in stored:
            if last_use[value] is bound and value not in permanent:
                heap.free(addresses[value], value.size_bytes)
    return addresses, heap.size_bytes


def _partners(layers: Sequence[BoundLayer]) -> defaultdict[Value, set[Value]]:
    """For each value in DRAM, those that some layer of the accelerator moves together with it."""
    partners = defaultdict[Value, set[Value]](set)
    for bound in layers:
        if bound.layer.device == "accel":
            moved = {value for value in bound.arguments if bound.changes_in_dram(value)}
            for value in moved:
                partners[value] |= moved - {value}
    return partners
