"""The architectural state, and the ranges of it that an instruction touches."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.accel.config import Config
from tilewright.accel.memories import SCRATCHPADS, Memory, capacity_bytes, row_count
from tilewright.accel.sparse_weights import index_row_bytes

Loop = tuple[int, int]
"""An extent, and a stride in bytes."""

Unpacked = dict[tuple[int, int, int], NDArray[np.int8]]
"""Weights that earlier runs unpacked, by their stream's address and checksum, and their count."""


class Access(NamedTuple):
    """The byte range `[start, stop)` that encloses one operand."""

    memory: Memory
    start: int
    stop: int
    writes: bool
    loops: tuple[Loop, ...] = ()
    """If the operand is runs of bytes with gaps, the loops over them, outermost first."""

    @property
    def run_bytes(self) -> int:
        size = self.stop - self.start
        for extent, stride in self.loops:
            size -= (extent - 1) * stride
        return size

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(extent for extent, _ in self.loops), self.run_bytes)


class Rewritten(Access):
    """An input whose bytes the instruction replaces, each after it has read it."""


def reads(address: int, run_bytes: int, *loops: Loop, memory: Memory = Memory.ACTIVATION) -> Access:
    """An input: a run of bytes at each step of some loops, given as (extent, stride)."""
    return enclose(memory, address, run_bytes, loops, False)


def writes(
    address: int, run_bytes: int, *loops: Loop, memory: Memory = Memory.ACTIVATION
) -> Access:
    """An output: a run of bytes at each step of some loops, given as (extent, stride)."""
    return enclose(memory, address, run_bytes, loops, True)


def enclose(
    memory: Memory, address: int, run_bytes: int, loops: tuple[Loop, ...], writes: bool
) -> Access:
    stop = address + run_bytes
    for extent, stride in loops:
        stop += (extent - 1) * stride
    # Compiling makes tens of thousands, and the class's own constructor takes twice as long.
    return tuple.__new__(Access, (memory, address, stop, writes, loops))


class State:
    """DRAM and the scratchpads, as bytes. Scratchpads start full of junk, as real SRAM does."""

    def __init__(
        self,
        config: Config,
        dram: NDArray[np.uint8],
        junk_seed: int = 0,
        unpacked: Unpacked | None = None,
    ) -> None:
        self.config, self.unpacked = config, unpacked
        random = np.random.default_rng(junk_seed)
        self.memories = {Memory.DRAM: dram} | {
            memory: np.frombuffer(bytearray(random.bytes(capacity_bytes(memory, config))), np.uint8)
            for memory in SCRATCHPADS
        }
        index_bytes = row_count(Memory.WEIGHT, config) * index_row_bytes(config)
        self.indices = np.frombuffer(bytearray(random.bytes(index_bytes)), np.uint8)
        """Those of sparse tiles. An access to a tile stands for one to its indices too."""

    def array(self, access: Access, dtype: DTypeLike = np.int8) -> NDArray[Any]:
        """An operand as a writable array, with an axis for each loop and one along the run."""
        item_bytes = np.dtype(dtype).itemsize
        *extents, run_bytes = access.shape
        strides = (*(stride for _, stride in access.loops), item_bytes)
        shape = (*extents, run_bytes // item_bytes)
        return self.view(access.memory, access.start, shape, strides, dtype)

    def view(
        self,
        memory: Memory,
        start: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        dtype: DTypeLike = np.int8,
    ) -> NDArray[Any]:
        """A writable window on a memory; `start` and `strides` are in bytes."""
        return np.ndarray(shape, dtype, self.memories[memory], start, strides)
