"""Which nodes of an ONNX graph its outputs need, and in what order."""

from collections.abc import Iterable, Iterator, Sequence

import onnx
from onnx import AttributeProto

from tilewright.accel.errors import TilewrightError


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from (each.name for each in attribute.g.output)
            for inner in attribute.g.node:
                yield from names_read(inner)


def live_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs need, producers first, and the names that are read."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index:
                raise TilewrightError(f"two nodes compute '{name}'; export the model again")
    needed, entered, ordered = set(outputs), set(), []
    for name in (pending := list(needed)):
        if name in producers and producers[name] not in entered:
            entered.add(producers[name])
            fresh = set(names_read(nodes[producers[name]])) - needed
            needed |= fresh
            pending += fresh
    # The standard asks for sorted nodes, but converters that insert casts do not all comply.
    stack, entered = [(index, False) for index in sorted(entered, reverse=True)], set()
    while stack:
        index, expanded = stack.pop()
        if expanded:
            ordered.append(nodes[index])
        elif index not in entered:
            entered.add(index)
            stack.append((index, True))
            stack += [(producers[n], False) for n in names_read(nodes[index]) if n in producers]
    return ordered, needed
