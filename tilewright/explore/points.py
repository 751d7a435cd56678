"""The results of an exploration, which are also its JSON form."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from tilewright.accel.config import Config
from tilewright.explore.evaluation import ModelCost

FORMAT_VERSION = 1


class Point(BaseModel):
    """One design. If it has a `reason`, it has no cycles and is not on the Pareto front."""

    design: int
    overrides: dict[str, int | float]
    end_to_end_seconds: float | None = None
    """One run of each model: the accelerator, host layers and launches."""
    total_cycles: int | None = None
    area: int | None = None
    """LUTs, with DSPs and block RAMs counted as LUTs."""
    energy_joules_estimate: float | None = None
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
        """Time, area and energy; nothing for a design that was refused."""
        seconds, joules = self.end_to_end_seconds, self.energy_joules_estimate
        if seconds is None or self.area is None or joules is None:
            return ()
        return seconds, self.area, joules


class Exploration(BaseModel):
    format_version: int = FORMAT_VERSION
    models: list[str]
    base_config: dict[str, Any]
    space: dict[str, list[int | float]]
    evaluated: int
    """Designs that this run compiled and simulated, rather than found in the study."""
    points: list[Point]

    @property
    def front(self) -> list[Point]:
        """The designs that no other beats, fastest first."""
        return sorted((p for p in self.points if p.pareto), key=lambda p: p.objectives)

    def best(self, count: int) -> list[Point]:
        """The Pareto designs that give the most throughput for their area."""
        return sorted(self.front, key=lambda p: p.objectives[0] * p.objectives[1])[:count]

    def config(self, point: Point) -> Config:
        return Config.from_dict(self.base_config | point.overrides)


def mark_front(points: Iterable[Point]) -> None:
    front: list[tuple[float, ...]] = []
    # In this order, whatever beats a point comes before it.
    for point in sorted((p for p in points if p.objectives), key=lambda p: p.objectives):
        costs = point.objectives
        point.pareto = not any(
            other != costs and all(a <= b for a, b in zip(other, costs, strict=True))
            for other in front
        )
        if point.pareto:
            front.append(costs)
