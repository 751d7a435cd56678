"""The results of an exploration, which are also its JSON form."""

import math
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel

from tilewright.accel.config import Config
from tilewright.explore.evaluation import ModelCost
from tilewright.explore.space import Value
from tilewright.hw_rtl.silicon.technology import SOURCE

FORMAT_VERSION = 1

Rank = Literal["fpga", "silicon"]
"""What a design is built in, which decides how its area and its energy count."""


class Point(BaseModel):
    """One design. If it has a `reason`, it has no cycles and is not on the Pareto front."""

    design: int
    overrides: dict[str, Value]
    end_to_end_seconds: float | None = None
    """One run of each model: the accelerator, host layers and launches."""
    total_cycles: int | None = None
    area: int | None = None
    """LUTs, with DSPs and block RAMs counted as LUTs."""
    energy_joules_estimate: float | None = None
    area_mm2: float | None = None
    leakage_watts: float | None = None
    leakage_joules: float | None = None
    tops_per_watt: float | None = None
    """These four are estimates for a chip, as in a report's `silicon_estimate`."""
    uncounted_units: list[str] = []
    """The plug-in units, which those leave out."""
    pareto: bool = False
    reason: str | None = None
    resources: dict[str, int] | None = None
    sram_kib: int | None = None
    parts: list[str] = []
    """The parts that it fits, of those that the area model knows."""
    unchecked_sizes: list[str] = []
    """Where it is outside the designs on which the area model was checked."""
    models: dict[str, ModelCost] = {}

    @property
    def objectives(self) -> tuple[float, ...]:
        """Cycles, area and energy; nothing for a design that was refused. The front is by `costs`,
        whose time includes the host's."""
        if self.total_cycles is None or self.area is None or self.energy_joules_estimate is None:
            return ()
        return self.total_cycles, self.area, self.energy_joules_estimate

    def costs(self, rank: Rank) -> tuple[float, ...]:
        """Seconds, area and energy; nothing for a design that was refused."""
        seconds, joules = self.end_to_end_seconds, self.energy_joules_estimate
        area, leaked = (self.area_mm2, self.leakage_joules) if rank == "silicon" else (self.area, 0)
        if seconds is None or area is None or joules is None or leaked is None:
            return ()
        return seconds, area, joules + leaked


class Exploration(BaseModel):
    format_version: int = FORMAT_VERSION
    models: list[str]
    base_config: dict[str, Any]
    space: dict[str, list[Value]]
    rank: Rank = "fpga"
    silicon_source: str = SOURCE
    evaluated: int
    """Designs that this run compiled and simulated, rather than found in the study."""
    points: list[Point]

    @property
    def front(self) -> list[Point]:
        """The designs that no other beats, fastest first."""
        return sorted((p for p in self.points if p.pareto), key=lambda p: p.costs(self.rank))

    def best(self, count: int) -> list[Point]:
        """The Pareto designs that give the most throughput for their area."""
        return sorted(self.front, key=lambda p: math.prod(p.costs(self.rank)[:2]))[:count]

    def config(self, point: Point) -> Config:
        return Config.from_dict(self.base_config | point.overrides)


def mark_front(points: Iterable[Point], rank: Rank) -> None:
    front: list[tuple[float, ...]] = []
    # In this order, whatever beats a point comes before it.
    for point in sorted(points, key=lambda p: p.costs(rank)):
        if not (costs := point.costs(rank)):
            continue
        point.pareto = not any(
            other != costs and all(a <= b for a, b in zip(other, costs, strict=True))
            for other in front
        )
        if point.pareto:
            front.append(costs)
