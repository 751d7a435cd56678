"""Stores into a cache, whose addresses are known only at run time.

While waits are derived and checked, each is replaced by one that spans its whole cache. What holds
for that holds wherever in the cache the real one lands.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.accel.isa import Instruction, Store


def cache_of(op: Instruction, caches: Iterable[range]) -> range | None:
    """The addresses of the cache that it stores into, if it does."""
    return next((own for own in caches if op.dram in own), None) if isinstance(op, Store) else None


def widened(program: Sequence[Instruction], caches: Sequence[range]) -> list[Instruction]:
    def wide(op: Instruction) -> Instruction:
        if not (cache := cache_of(op, caches)):
            return op
        assert isinstance(op, Store)
        span = (op.planes - 1) * op.plane_stride + (op.rows - 1) * op.row_stride + op.length
        return Store(
            dram=cache.start, address=op.address, rows=2, waits=op.waits,
            dram_row_stride=len(cache) - 1, row_stride=span - 1,
        )  # fmt: skip

    return list(map(wide, program)) if caches else list(program)


def narrowed(
    program: Sequence[Instruction], original: Sequence[Instruction], caches: Sequence[range]
) -> list[Instruction]:
    """With the `original` stores back, which take the waits of the wide ones."""
    stores = (op for op in original if cache_of(op, caches))
    return [replace(next(stores), waits=op.waits) if cache_of(op, caches) else op for op in program]
