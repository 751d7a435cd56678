"""The arbiter in front of the DRAM."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from operator import length_hint

import simpy

from tilewright.accel.units.base import Bursts
from tilewright.sim.timing.dram import Dram
from tilewright.sim.timing.timeline import Process, Timeline


class Client:
    """One user of the bus. Its timelines have an entry per request."""

    def __init__(self, env: simpy.Environment, done_latency: int, data_latency: int = 0) -> None:
        self.done_latency = done_latency
        self.data_latency = data_latency
        """Cycles from a grant until the client has its first beat to give."""
        self.granted = Timeline(env)
        """When the request's last burst won the arbiter."""
        self.done = Timeline(env)
        """`done_latency` cycles after its last beat."""
        self.requests: deque[tuple[int, Bursts, Iterator[int]]] = deque()
        """The cycle from which each asks for the bus, its bursts, and the beats of those left."""
        self.read_bytes = self.written_bytes = 0

    def request(self, bursts: Bursts, ready_cycle: int) -> None:
        """Call it as soon as `ready_cycle` is known: the arbiter looks no further than these."""
        self.requests.append((ready_cycle, bursts, iter(bursts.beats)))
        if bursts.writes:
            self.written_bytes += sum(bursts.beats) * bursts.beat_bytes
        else:
            self.read_bytes += sum(bursts.beats) * bursts.beat_bytes


class Bus:
    """Grants one burst at a time into an address register, from which the DRAM takes it.

    Only the end of a request tells the other processes anything new, and whatever they then ask
    for comes later than that. So the bus needs an event for each request, not for each burst.
    """

    def __init__(self, env: simpy.Environment, dram: Dram, by_priority: Iterable[Client]) -> None:
        self._env = env
        self._dram = dram
        self._clients = tuple(by_priority)
        self._register_free_cycle = 0

    def arbitrate(self) -> Process:
        env = self._env
        while True:
            if env.peek() == env.now:
                yield env.timeout(max(self._register_free_cycle - env.now, 1))
            # The first client to be ready wins. It keeps the bus until one above it is ready.
            winner, grant, preempted = None, math.inf, math.inf
            for client in self._clients:
                if client.requests and client.requests[0][0] < grant:
                    winner, grant, preempted = client, client.requests[0][0], grant
                    if grant <= self._register_free_cycle:
                        grant = self._register_free_cycle
                        break
            if winner is None:
                return
            self._serve(winner, int(grant), preempted)

    def _serve(self, client: Client, grant: int, preempted: float) -> None:
        """Grant bursts of one request, from cycle `grant` until before `preempted`."""
        _, bursts, remaining = client.requests[0]
        grant, self._register_free_cycle, last_beat = self._dram.take(
            bursts, remaining, grant, preempted, client.data_latency
        )
        if not length_hint(remaining):
            client.requests.popleft()
            client.granted.record(grant)
            client.done.record(last_beat + client.done_latency)
