"""Each layer's accesses to the memories, and how many of them more room would have saved."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from tilewright.accel.codec import word_count
from tilewright.accel.config import Config
from tilewright.accel.isa import Load, LoadSparse, RowLoad, Store, Transfer
from tilewright.accel.machine import machine_of
from tilewright.accel.memories import Memory, row_bytes
from tilewright.accel.sparse_weights import index_row_bytes
from tilewright.accel.timing import TABLE_ENTRIES, WORD_BYTES
from tilewright.accel.units.base import Work
from tilewright.compiler.program import Segment


@dataclass
class Traffic:
    """In bytes. A prefetch counts for the layer that uses it."""

    dram_read: int = 0
    dram_write: int = 0
    sram_read: Counter[Memory] = field(default_factory=Counter)
    sram_write: Counter[Memory] = field(default_factory=Counter)
    reloaded_weights: int = 0
    reloaded_activations: int = 0
    spilled: int = 0

    @property
    def dram(self) -> int:
        return self.dram_read + self.dram_write


def traffic_of(
    segment: Segment, work: Mapping[int, Work], bus: Mapping[int, tuple[int, int]], config: Config
) -> list[Traffic]:
    """`work` and `bus` are by position in the segment. `bus` has a transfer's beats and the bytes
    in each, wanted or not."""
    machine = machine_of(config)
    layers: list[Traffic] = []
    written: list[tuple[range, Traffic]] = []
    read_back: dict[int, Traffic] = {}
    for layer, positions in segment.layers:
        words = sum(word_count(segment.instructions[position], config) for position in positions)
        traffic = Traffic(dram_read=words * WORD_BYTES)
        loads: dict[tuple[int, ...], int] = {}
        row_loads: set[tuple[int, int]] = set()
        stores, loaded = [], 0
        for position in positions:
            op = segment.instructions[position]
            if position in work:
                for memory, size in work[position].read_bytes.items():
                    traffic.sram_read[memory] += size
                for memory, size in work[position].write_bytes.items():
                    traffic.sram_write[memory] += size
            elif isinstance(op, RowLoad):
                size = math.prod(bus[position])
                traffic.dram_read += size
                traffic.sram_write[op.memory] += op.rows * row_bytes(op.memory, config)
                if isinstance(op, LoadSparse):
                    traffic.sram_write[op.memory] += op.rows * index_row_bytes(config)
                traffic.reloaded_weights += size * ((op.dram, size) in row_loads)
                row_loads.add((op.dram, size))
            elif isinstance(op, Load):
                traffic.dram_read += math.prod(bus[position])
                size = loads[op.dram, op.length, op.rows, op.planes] = _payload(op)
                traffic.sram_write[Memory.ACTIVATION] += size
                loaded += size
            elif isinstance(op, Store):
                traffic.dram_write += math.prod(bus[position])
                traffic.sram_read[Memory.ACTIVATION] += _payload(op)
                _, in_dram = machine.accesses(op)
                stores += [in_dram.start, in_dram.stop - 1]

        # Tiles that overlap read more than their tensors hold, even though no two are the same.
        held = sum(math.prod(b.shape) * b.item_bytes for b in layer.kernel.inputs if b.data is None)
        once = min(sum(loads.values()), held + TABLE_ENTRIES)
        traffic.reloaded_activations = loaded - once
        for (address, *_), size in loads.items():
            writer = next((by for span, by in reversed(written) if address in span), None)
            if writer:
                traffic.spilled = min(traffic.spilled + size, once)
                read_back[id(writer)] = writer
        if stores:
            written.append((range(min(stores), max(stores) + 1), traffic))
        layers.append(traffic)

    for writer in read_back.values():
        writer.spilled += writer.dram_write
    layers[-1].dram_read += (config.queues.fetch - 1) * WORD_BYTES
    return layers


def _payload(op: Transfer) -> int:
    return op.planes * op.rows * op.length
