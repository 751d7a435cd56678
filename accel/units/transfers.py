"""The units that load and store."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.isa import (
    End,
    IllegalInstruction,
    Instruction,
    Load,
    LoadParameters,
    LoadWeights,
    Store,
    Transfer,
)
from tilewright.accel.memories import Memory, row_beat_bytes, row_bytes
from tilewright.accel.state import Access, State, enclose
from tilewright.accel.timing import BURST_BEATS, PAGE_BYTES
from tilewright.accel.units.base import Bursts, BusUnit


class _Copier(BusUnit):
    """Its accesses are a source and then a destination, of one shape."""

    def execute(self, op: Any, state: State) -> None:
        if not isinstance(op, End):
            source, destination = self.accesses(op, state.config)
            state.array(destination)[...] = state.array(source)


class LoadUnit(_Copier):
    name = engine = "load"
    instructions = (Load,)
    retire_latency = timing.LOAD_RETIRE_LATENCY

    def accesses(self, op: Load, config: Config) -> list[Access]:
        return [_in_dram(op, writes=False), _on_chip(op, writes=True)]

    def bursts(self, op: Load, config: Config) -> Bursts:
        return _transfer_bursts(op, config)


class StoreUnit(_Copier):
    """It also runs `end`, which moves nothing and takes one cycle."""

    name = engine = "store"
    instructions = (Store, End)
    retire_latency = timing.STORE_RETIRE_LATENCY
    data_latency = timing.STORE_DATA_LATENCY

    def accesses(self, op: Store | End, config: Config) -> list[Access]:
        if isinstance(op, End):
            return []
        return [_on_chip(op, writes=False), _in_dram(op, writes=True)]

    def cycles(self, op: End, config: Config) -> int:
        return 1

    def bursts(self, op: Store, config: Config) -> Bursts:
        return _transfer_bursts(op, config)


class WeightsUnit(_Copier):
    name = engine = "weights"
    instructions: Sequence[type[Instruction]] = (LoadWeights, LoadParameters)
    retire_latency = timing.LOAD_RETIRE_LATENCY

    def dram_bytes(self, op: Any, config: Config) -> int:
        return int(op.rows * row_bytes(op.memory, config))

    def accesses(self, op: Any, config: Config) -> list[Access]:
        size, beat_bytes = row_bytes(op.memory, config), row_beat_bytes(op.memory, config)
        if op.dram % beat_bytes:
            raise IllegalInstruction(f"dram = {op.dram} is not a multiple of {beat_bytes}")
        return [
            enclose(Memory.DRAM, op.dram, self.dram_bytes(op, config), (), writes=False),
            enclose(op.memory, op.row * size, op.rows * size, (), writes=True),
        ]

    def bursts(self, op: Any, config: Config) -> Bursts:
        length, beat_bytes = self.dram_bytes(op, config), row_bus_bytes(op.memory, config)
        beats = _split_run(op.dram % PAGE_BYTES, length, beat_bytes)
        return Bursts(beats, beat_bytes, _addresses([op.dram], length, beat_bytes))


def row_bus_bytes(memory: Memory, config: Config) -> int:
    """The size of the beats on the bus, of a transfer that fills rows."""
    return min(row_beat_bytes(memory, config), config.dram.bytes_per_cycle)


def _in_dram(op: Transfer, writes: bool) -> Access:
    loops = (op.planes, op.dram_plane_stride), (op.rows, op.dram_row_stride)
    return enclose(Memory.DRAM, op.dram, op.length, loops, writes)


def _on_chip(op: Transfer, writes: bool) -> Access:
    loops = (op.planes, op.plane_stride), (op.rows, op.row_stride)
    return enclose(Memory.ACTIVATION, op.address, op.length, loops, writes)


def _transfer_bursts(op: Transfer, config: Config) -> Bursts:
    bus_bytes = config.dram.bytes_per_cycle
    beats: list[int] = []
    for plane in range(op.planes):
        page_offset = (op.dram + plane * op.dram_plane_stride) % PAGE_BYTES
        beats += _split_rows(page_offset, op.rows, op.dram_row_stride, op.length, bus_bytes)
    addresses = _addresses(_run_starts(op), op.length, bus_bytes)
    return Bursts(beats, bus_bytes, addresses, writes=isinstance(op, Store))


def _run_starts(op: Transfer) -> Iterator[int]:
    for plane in range(op.planes):
        for row in range(op.rows):
            yield op.dram + plane * op.dram_plane_stride + row * op.dram_row_stride


def _addresses(run_starts: Iterable[int], length: int, beat_bytes: int) -> Iterator[int]:
    for start in run_starts:
        address = start - start % beat_bytes
        for beats in _split_run(start % PAGE_BYTES, length, beat_bytes):
            yield address
            address += beats * beat_bytes


@lru_cache(maxsize=4096)
def _split_rows(
    page_offset: int, rows: int, stride: int, length: int, beat_bytes: int
) -> tuple[int, ...]:
    """The beats in each burst of one plane. The simulator asks first, and the report asks again."""
    beats: list[int] = []
    for row in range(rows):
        beats += _split_run((page_offset + row * stride) % PAGE_BYTES, length, beat_bytes)
    return tuple(beats)


@lru_cache(maxsize=4096)
def _split_run(page_offset: int, length: int, beat_bytes: int) -> tuple[int, ...]:
    """The beats in each burst of one run. No burst crosses into another page."""
    beat, stop = page_offset // beat_bytes, (page_offset + length - 1) // beat_bytes + 1
    page_beats = PAGE_BYTES // beat_bytes
    beats: list[int] = []
    while beat < stop:
        in_page = min(stop - beat, page_beats - beat % page_beats)
        whole, rest = divmod(in_page, BURST_BEATS)
        beats += [BURST_BEATS] * whole
        if rest:
            beats.append(rest)
        beat += in_page
    return tuple(beats)
