"""Giving tensors addresses in DRAM. Any choice is correct; these avoid conflicts in its banks."""

import bisect
from collections.abc import Collection

from tilewright.accel.config import Config
from tilewright.accel.timing import WORD_BYTES
from tilewright.compiler.accelerator.codegen.allocation import aligned


def dram_alignment(config: Config) -> int:
    """A transfer from such an address wastes no part of a beat, and a program can start there."""
    return max(WORD_BYTES, config.dram.bytes_per_cycle)


class Heap:
    """First-fit allocation of DRAM, which grows as needed."""

    def __init__(self, config: Config) -> None:
        self.size_bytes, self._alignment = 0, dram_alignment(config)
        self._device = config.dram.device
        self._holes: list[tuple[int, int]] = []

    def allocate(self, size_bytes: int, beside: Collection[int] = ()) -> int:
        """`beside` are the addresses of tensors that will be moved in turns with this one."""
        size = aligned(size_bytes, self._alignment)
        offset, period = self._start_rule(size, beside)
        for position, (start, stop) in enumerate(self._holes):
            address = start + (offset - start) % period
            if address + size <= stop:
                left = (start, address), (address + size, stop)
                self._holes[position : position + 1] = [(a, b) for a, b in left if a < b]
                return address
        top = self.size_bytes
        address = top + (offset - top) % period
        self.size_bytes = address + size
        if address > top:
            self.free(top, address - top)
        return address

    def free(self, address: int, size_bytes: int) -> None:
        start, stop = address, address + aligned(size_bytes, self._alignment)
        low = high = bisect.bisect(self._holes, (start, stop))
        if high < len(self._holes) and self._holes[high][0] == stop:
            stop, high = self._holes[high][1], high + 1
        if low and self._holes[low - 1][1] == start:
            start, low = self._holes[low - 1][0], low - 1
        self._holes[low:high] = [(start, stop)]

    def _start_rule(self, size_bytes: int, beside: Collection[int]) -> tuple[int, int]:
        """A tensor should start at `offset` plus a multiple of `period`.

        Rows go round the banks. Tensors that a layer walks through at one pace, as an add does,
        stay as many banks apart as they start, and in one bank each would close the other's row.
        """
        device = self._device
        if device is None or size_bytes < device.row_bytes or not beside:
            return 0, self._alignment
        taken = {address // device.row_bytes % device.banks for address in beside}

        def distance(bank: int) -> int:
            return min(min((bank - n) % device.banks, (n - bank) % device.banks) for n in taken)

        furthest = max(range(device.banks), key=distance)
        return furthest * device.row_bytes, device.banks * device.row_bytes
