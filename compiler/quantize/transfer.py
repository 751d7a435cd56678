"""Carrying what a calibration found over to the same model at other sizes.

The two graphs have the same nodes, but for changes of layout and the count of unrolled steps. So
each other node is known by its kind, which is its operator and its name less any number at the end,
and by its place among those of that kind. Where steps are unrolled the places differ, and it is
known by what it reads instead.
"""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph, Node, Value
from tilewright.compiler.ops.movement import Expand, Reshape, Transpose
from tilewright.compiler.ops.nn import AveragePool, Softmax
from tilewright.compiler.ops.reductions import Reduce
from tilewright.compiler.quantize.calibration import Spread, covering
from tilewright.compiler.quantize.grids import carried_inputs


class StoredSpread(NamedTuple):
    low: float
    high: float
    typical: float
    channels: list[list[float]] | None
    floor: float | None


class Finding(NamedTuple):
    """About one node. It is plain data, which a module's file holds."""

    terms: Annotated[int, Field(ge=0, lt=1 << 63)]
    spreads: list[StoredSpread | None]
    """Of its result, then of its inputs."""
    sources: tuple[str, ...] = ()
    """For each input, its operator or a constant's checksum. Empty for an input of the model."""


Findings: TypeAlias = dict[str, list[Finding]]
"""By the kind of node, in order."""

_LAYOUTS = (Expand, Reshape, Transpose)
"""Front ends choose among these, or leave them out, by which extents are 1."""

_CHECKSUM_ELEMENTS = 64
"""Enough to tell one layer's weights from another's."""


def findings_of(graph: Graph, spreads: Mapping[Value, Spread]) -> Findings:
    def stored(value: Value) -> StoredSpread | None:
        if value not in spreads:
            return None
        low, high, typical, channels, floor = spreads[value]
        rows = None if channels is None else channels.tolist()
        return StoredSpread(low, high, typical, rows, floor)

    def finding(node: Node) -> Finding:
        return Finding(_terms(node), [*map(stored, (node.output, *node.inputs))], sources[node])

    sources = _sources(graph)
    return {kind: [*map(finding, nodes)] for kind, nodes in _by_kind(graph).items()}


def spreads_from(findings: Findings, graph: Graph) -> dict[Value, Spread]:
    """If a kind has more or fewer nodes than it had, each gets the ranges of all those like it."""
    seen: defaultdict[Value, list[Spread]] = defaultdict(list)
    terms: dict[Node, int] = {}
    sources = _sources(graph)
    for kind, nodes in _by_kind(graph).items():
        found = findings.get(kind, [])
        if found and len(found) != len(nodes):
            merged = {own: _merged(_alike(found, own)) for own in {sources[n] for n in nodes}}
            found = [merged[sources[node]] for node in nodes]
        for node, finding in zip(nodes, found, strict=False):
            terms[node] = finding.terms
            for value, stored in zip((node.output, *node.inputs), finding.spreads, strict=False):
                if stored and value.data is None:
                    seen[value].append(_loaded(stored))
    spreads = {value: _fitted(covering(own), value) for value, own in seen.items()}
    for node in reversed(graph.nodes):  # An input of the model may be read only in another layout.
        if isinstance(node.op, _LAYOUTS) and node.output in spreads:
            spreads.setdefault(node.inputs[0], spreads[node.output]._replace(channels=None))
    spreads = {port.value: Spread() for port in graph.inputs} | spreads
    widened: set[Value] = set()
    for node in (node for node in graph.nodes if node.output.dtype == "float32"):
        result, moved = node.output, [spreads.get(value) for value in carried_inputs(node)]
        if result not in spreads and not (moved and all(moved)):
            raise TilewrightError(
                f"at this size the model has a step, '{node.name}', that the calibration did not "
                "see. Compile the original model for this size, with samples of it."
            )
        if result not in spreads:
            spreads[result] = covering(filter(None, moved))._replace(channels=None)
        elif terms.get(node) and _terms(node) not in (0, terms[node]):
            spreads[result] = _for_other_terms(node, terms[node], spreads)
            widened.add(result)
        if not widened.isdisjoint(carried_inputs(node)):
            spreads[result] = _fitted(covering([spreads[result], *filter(None, moved)]), result)
            widened.add(result)
    return spreads


def _by_kind(graph: Graph) -> dict[str, list[Node]]:
    kinds: defaultdict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        is_float = any(value.dtype == "float32" for value in (*node.inputs, node.output))
        if is_float and not isinstance(node.op, _LAYOUTS):
            stem = re.sub(r"(_\d+)+(?=/[a-z]+$|$)", "", node.name)
            kinds[f"{node.op.labels[0]} {stem}"].append(node)
    return kinds


def _sources(graph: Graph) -> dict[Node, tuple[str, ...]]:
    makers: dict[Value, str] = {}
    for node in graph.nodes:
        is_layout = isinstance(node.op, _LAYOUTS)
        makers[node.output] = makers.get(node.inputs[0], "") if is_layout else node.op.labels[0]

    def source(value: Value) -> str:
        if value.data is None:
            return makers.get(value, "")
        return str(zlib.crc32(value.data.flat[:_CHECKSUM_ELEMENTS].tobytes()))

    return {node: tuple(map(source, node.inputs)) for node in graph.nodes}


def _alike(found: list[Finding], sources: tuple[str, ...]) -> list[Finding]:
    """Those that read the same, or else all. A first step has inputs of the model where later steps
    have results, so those match any."""

    def matches(other: tuple[str, ...]) -> bool:
        pairs = zip(sources, other, strict=False)
        return len(sources) == len(other) and all(a == b or not (a and b) for a, b in pairs)

    return [finding for finding in found if matches(finding.sources)] or found


def _terms(node: Node) -> int:
    """How many elements each result of a softmax, a sum or a mean takes in. Otherwise, 0."""
    match node.op:
        case Softmax(axis=axis, log=False):
            return node.output.shape[axis]
        case AveragePool(kernel=kernel):
            return math.prod(kernel)
        case Reduce("sum" | "mean"):
            return math.prod(node.inputs[0].shape) // math.prod(node.output.shape)
    return 0


def _for_other_terms(node: Node, calibrated: int, spreads: Mapping[Value, Spread]) -> Spread:
    """Fewer terms give larger shares and means that stray further. More give larger sums."""
    own, source, ratio = spreads[node.output], spreads[node.inputs[0]], _terms(node) / calibrated
    is_sum = isinstance(node.op, Reduce) and node.op.function == "sum"
    if is_sum == (ratio < 1):
        return own
    if is_sum:
        return own._replace(low=own.low * ratio, high=own.high * ratio)
    low, high = (0, 1) if isinstance(node.op, Softmax) else (source.low, source.high)
    return own._replace(low=max(own.low / ratio, low), high=min(own.high / ratio, high))


def _merged(found: list[Finding]) -> Finding:
    columns = zip(*(finding.spreads for finding in found), strict=False)
    spreads = [covering(map(_loaded, filter(None, column))) for column in columns]
    return Finding(found[0].terms, [StoredSpread(*s[:3], None, s.floor) for s in spreads])


def _loaded(stored: StoredSpread) -> Spread:
    low, high, typical, rows, floor = stored
    return Spread(low, high, typical, None if rows is None else np.array(rows, np.float32), floor)


def _fitted(spread: Spread, value: Value) -> Spread:
    fits = spread.channels is None or spread.channels.shape[1:] == value.shape[-1:]
    return spread if fits else spread._replace(channels=None)
