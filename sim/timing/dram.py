"""The DRAM as the bus sees it: a queue of bursts, of which only the oldest moves data."""

from collections import deque
from collections.abc import Iterator

from tilewright.accel.config import Config
from tilewright.accel.dram_timing import bank_timing
from tilewright.accel.units.base import Bursts
from tilewright.sim.timing.banks import Banks


class Dram:
    def __init__(self, config: Config) -> None:
        timing, depth = bank_timing(config), config.dram.outstanding_bursts
        self.banks = Banks(timing) if timing else None
        self._latency = config.dram.latency
        self._last_beats = deque([-1] * depth, maxlen=depth)

    def take(
        self,
        bursts: Bursts,
        remaining: Iterator[int],
        grant: int,
        preempted: float,
        data_latency: int,
    ) -> tuple[int, int, int]:
        """Takes the `remaining` of some bursts through the arbiter's address register, which grants
        each in the cycle in which the one before it is accepted: from `grant` until before
        `preempted`. Returns the last one's grant, acceptance and last beat."""
        banks, latency, last_beats = self.banks, self._latency, self._last_beats
        last_beat, accepted = last_beats[-1], grant
        # This loop runs once per burst, and comparisons cost a third of what `max` does.
        for beats in remaining:
            grant, oldest = accepted, last_beats[0]
            accepted = (grant if grant > oldest else oldest) + 1
            if banks is None:
                due = accepted + latency
            else:
                address = next(bursts.addresses)
                due = banks.first_beat(accepted, address, beats, bursts.beat_bytes, bursts.writes)
            if last_beat < due:
                last_beat = due - 1
            if data_latency and last_beat < grant + data_latency:
                last_beat = grant + data_latency - 1
            last_beat += beats
            last_beats.append(last_beat)
            if accepted >= preempted:
                break
        return grant, accepted, last_beat
