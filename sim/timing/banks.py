"""A DRAM of banks and rows, behind a controller that serves bursts in order and leaves rows open.

`hw_rtl/bench/banks.h` and `hw_rtl/export/templates/banks.v.j2` follow the same rules.
"""

from collections import deque

from tilewright.accel.dram_timing import BankTiming
from tilewright.accel.trace import BankCounts

_CLOSED = -1
_CAUSES = ("refresh", "activation", "conflict", "turnaround")
"""Of delays. Where the bus hides part of a burst's delay, the rest is blamed in this order."""


class Banks:
    """Times are picoseconds since the start of the cycle in which the first address came."""

    def __init__(self, timing: BankTiming) -> None:
        self._timing = timing
        self._first_cycle: int | None = None
        self._open_rows = [_CLOSED] * timing.banks
        self._may_close = [0] * timing.banks
        self._may_command = self._may_access = self._may_read = self._may_write = 0
        self._may_activate = self._may_change_bank = self._last_bank = 0
        self._window_ends = deque([0] * 4, maxlen=4)
        """Of the latest four activations, each of which opens a window that allows four."""
        self._next_refresh = timing.refresh_interval
        self._hits = self._misses = self._conflicts = 0
        self._bus_free = 0
        self._delays = dict.fromkeys(_CAUSES, 0)
        """Of the burst in hand."""
        self._lost = dict.fromkeys(_CAUSES, 0)

    def first_beat(
        self, cycle: int, address: int, beats: int, beat_bytes: int, writes: bool
    ) -> int:
        """The earliest cycle from which a burst, whose address came in `cycle`, can have a beat in
        every cycle without any running ahead of the pins."""
        timing = self._timing
        if self._first_cycle is None:
            self._first_cycle = cycle
        arrival = (cycle - self._first_cycle) * timing.cycle + timing.arrival
        start, stop, due = address, address + beats * beat_bytes, 0
        while address < stop:
            row = address // timing.row_bytes
            end = min(stop, (row + 1) * timing.row_bytes)
            accesses = (end - 1) // timing.access_bytes - address // timing.access_bytes + 1
            first = self._first_access(arrival, row, writes)
            last = first + (accesses - 1) * timing.access_to_access
            self._note_access(last, row % timing.banks, writes)
            # The row's first beat needs its first access, and its last beat the last.
            due = max(
                due,
                first - (address - start) // beat_bytes * timing.cycle,
                last - (end - 1 - start) // beat_bytes * timing.cycle,
            )
            address = end
        due += timing.write_to_done if writes else timing.read_to_done
        self._blame(idle=max(due - self._bus_free, 0))
        self._bus_free = max(due, self._bus_free) + beats * timing.cycle
        return self._first_cycle + (due + timing.cycle - 1) // timing.cycle

    def counts(self) -> BankCounts:
        lost = {f"{cause}_cycles": time // self._timing.cycle for cause, time in self._lost.items()}
        return BankCounts(self._hits, self._misses, self._conflicts, **lost)

    def _blame(self, idle: int) -> None:
        """A delay is lost only so far as the bus has run out of earlier bursts."""
        for cause, delay in self._delays.items():
            if delay:
                lost = min(delay, idle)
                self._lost[cause] += lost
                self._delays[cause] = 0
                idle -= lost

    def _first_access(self, arrival: int, row: int, writes: bool) -> int:
        """A change of bank, refresh, the row and turnaround each delay it by what they add, in that
        order. The first counts as turnaround."""
        start, unhindered = max(arrival, self._may_command), max(arrival, self._may_access)
        bank = row % self._timing.banks
        if bank != self._last_bank and start < self._may_change_bank:
            start = self._may_change_bank
            self._delays["turnaround"] += max(start - unhindered, 0)
            unhindered = max(unhindered, start)
        while 0 < self._next_refresh <= start:
            start = max(start, self._refresh())
        refreshed = opened = max(unhindered, start)
        self._delays["refresh"] += refreshed - unhindered

        if self._open_rows[bank] == row:
            self._hits += 1
        elif self._open_rows[bank] == _CLOSED:
            opened = max(refreshed, self._activate(start, bank, row))
            self._misses += 1
            self._delays["activation"] += opened - refreshed
        else:
            closed = max(start, self._may_close[bank]) + self._timing.close_to_activate
            opened = max(refreshed, self._activate(closed, bank, row))
            self._conflicts += 1
            self._delays["conflict"] += opened - refreshed

        turned = max(opened, self._may_write if writes else self._may_read)
        self._delays["turnaround"] += turned - opened
        return turned

    def _refresh(self) -> int:
        """Closes every row. Returns when it is over."""
        timing = self._timing
        end = max(self._next_refresh, self._may_command, *self._may_close) + timing.refresh
        self._open_rows = [_CLOSED] * timing.banks
        self._may_command = end
        self._next_refresh += timing.refresh_interval
        return end

    def _activate(self, earliest: int, bank: int, row: int) -> int:
        """Returns when the row can be accessed."""
        timing = self._timing
        time = max(earliest, self._may_activate, self._window_ends[0])
        self._open_rows[bank] = row
        self._may_close[bank] = time + timing.activate_to_close
        self._may_activate = time + timing.activate_to_activate
        self._window_ends.append(time + timing.four_activates)
        return time + timing.activate_to_access

    def _note_access(self, time: int, bank: int, writes: bool) -> None:
        timing = self._timing
        self._may_command = time + timing.clock
        self._may_access = time + timing.access_to_access
        self._may_change_bank, self._last_bank = time + timing.access_to_other_bank, bank
        if writes:
            self._may_read = time + timing.write_to_read
        else:
            self._may_write = time + timing.read_to_write
        to_close = timing.write_to_close if writes else timing.read_to_close
        self._may_close[bank] = max(self._may_close[bank], time + to_close)
