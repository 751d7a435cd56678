"""Which bytes the host must clean from its cache, and which it must invalidate.

The host works in turns, between launches. Before a turn it invalidates what it will touch of the
lines that the accelerator writes, and after it, it cleans what it wrote of the lines that the
accelerator reads or writes. So between turns no shared line is dirty, and that holds whatever the
cache evicts or prefetches, and wherever an earlier run stopped.
"""

import bisect
from collections.abc import Iterable, Iterator

from tilewright.accel.driver import MAX_CACHE_LINE_BYTES
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory
from tilewright.compiler.program import Program, Segment

FIELD_BYTES = 4
"""Of a patched address, and of the position that chooses it."""


class SharedLines:
    def __init__(self, program: Program) -> None:
        accesses = [access for each in program.segments for access in _accesses(each, program)]
        written = [span for span, writes in accesses if writes]
        self._written = _merged(map(_whole_lines, written))
        self._used = _merged(map(_whole_lines, (span for span, _ in accesses)))

    def to_invalidate(self, touched: Iterable[range]) -> list[range]:
        """A write counts too: it could bring the rest of a stale line back to memory."""
        return _overlaps(_merged(touched), self._written)

    def to_clean(self, written: Iterable[range]) -> list[range]:
        """Also what the accelerator only overwrites, since a later eviction would undo that."""
        return _overlaps(_merged(written), self._used)


def _accesses(segment: Segment, program: Program) -> Iterator[tuple[range, bool]]:
    """Each span of DRAM that it uses and the host may change, and whether it writes it."""
    machine, patches = machine_of(program.config), {p.instruction: p for p in segment.patches}
    for number, instruction in enumerate(segment.instructions):
        for access in machine.accesses(instruction):
            if access.memory is not Memory.DRAM:
                continue
            first = last = access.start
            if patch := patches.get(number):
                first, last = int(patch.addresses.min()), int(patch.addresses.max())
                yield range(patch.field, patch.field + FIELD_BYTES), False
            yield range(first, last + access.stop - access.start), access.writes


def _whole_lines(span: range) -> range:
    start = span.start - span.start % MAX_CACHE_LINE_BYTES
    return range(start, span.stop + -span.stop % MAX_CACHE_LINE_BYTES)


def _merged(spans: Iterable[range]) -> list[range]:
    """The same bytes, as spans that are in order and apart."""
    merged: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if merged and span.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged


def _overlaps(spans: list[range], merged: list[range]) -> list[range]:
    found = []
    for span in spans:
        first = bisect.bisect_right(merged, span.start, key=lambda other: other.stop)
        last = bisect.bisect_left(merged, span.stop, key=lambda other: other.start)
        for other in merged[first:last]:
            found.append(range(max(span.start, other.start), min(span.stop, other.stop)))
    return found
