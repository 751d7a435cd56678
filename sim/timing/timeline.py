"""How the model's processes tell each other about time."""

from collections.abc import Generator
from typing import Any, TypeAlias

import simpy

Process: TypeAlias = Generator[simpy.Event, Any, None]


class Timeline:
    """The cycles at which one kind of thing happens, in order, such as an engine's retirements.

    A cycle is recorded as soon as it is certain, which may be far ahead of the clock. Most entries
    are therefore known by the time that a process asks, and cost no event.
    """

    def __init__(self, env: simpy.Environment) -> None:
        self.cycles: list[int] = []
        self._env = env
        self._waiting: dict[int, simpy.Event] = {}

    def record(self, cycle: int) -> None:
        if len(self.cycles) in self._waiting:
            self._waiting.pop(len(self.cycles)).succeed()
        self.cycles.append(cycle)

    def recorded(self, index: int) -> simpy.Event:
        """Fires when an entry that `cycles` does not yet have is known."""
        if index not in self._waiting:
            self._waiting[index] = simpy.Event(self._env)
        return self._waiting[index]
