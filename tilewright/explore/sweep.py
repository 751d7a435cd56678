"""An exploration from start to end: choose designs, evaluate the new ones, rank them all."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from tilewright.accel.config import Config
from tilewright.accel.dram_config import unused_keys
from tilewright.accel.errors import TilewrightError, TilewrightWarning, install_command
from tilewright.compiler.checks import check_arguments, checked
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.pipeline import Pipeline
from tilewright.compiler.target import Progress
from tilewright.explore.evaluation import Outcome, Workload
from tilewright.explore.outputs import write_designs
from tilewright.explore.plug_ins import packed
from tilewright.explore.points import Exploration, Point, Rank, mark_front
from tilewright.explore.space import Space, sram_kib
from tilewright.explore.study import open_study
from tilewright.files import PathLike, make_folder
from tilewright.hw_rtl.silicon import model as silicon
from tilewright.hw_rtl.synthesis.area_model import (
    FAMILY,
    estimate,
    lut_equivalents,
    unchecked_sizes,
)
from tilewright.hw_rtl.synthesis.parts import PARTS, total
from tilewright.modules.compilation import compile, load_config

LARGEST_GRID = 100_000


@checked
def explore(
    models: PathLike | Graph | Sequence[PathLike | Graph],
    space: Space | PathLike | Mapping[str, Any],
    study: PathLike,
    *,
    config: Config | PathLike | None = None,
    rank: str = "fpga",
    trials: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    preload: Sequence[PathLike] = (),
    progress: Progress | None = None,
    **compile_options: Any,
) -> Exploration:
    """Evaluate every design in a space, or search it with `trials` of them.

    `config` gives the keys that the space leaves alone. The folder `study` gets each point as it
    finishes and a TOML file for each Pareto design; points that it already has are not repeated.
    `rank` is `fpga` or `silicon`: whether area is in LUTs, or in mm² with leakage in the energy.
    Each local worker first runs the Python files in `preload`, to register the user's own code.
    Registered units reach every worker without that.
    """
    space = space if isinstance(space, Space) else Space.load(space)
    base = load_config(config)
    ranking = _ranking(rank)
    _check(space, trials, seed)
    _check_options(compile_options)
    _warn_of_unused_keys(space, base)
    from tilewright.explore.cluster import Workers

    report = progress or (lambda *_: None)
    with contextlib.ExitStack() as stack:
        pool = Workers(stack, workers, scheduler, preload, packed(base.plug_ins))
        workloads = _load(models, compile_options, report)
        folder = make_folder(study)
        stored = stack.enter_context(open_study(folder, workloads, space, base))
        ledger = _Ledger(space, base, workloads, ranking)
        for design, outcome in stored.outcomes.items():
            ledger.record(design, outcome)

        rounds, planned = _plan(ledger, space, trials, seed)
        done, evaluated = 0, 0
        for designs in rounds:
            pending = [design for design in designs if design not in stored.outcomes]
            done += len(designs) - len(pending)
            report("Exploring", done, planned)
            for design, outcome in pool.evaluate(workloads, map(ledger.task, pending)):
                if outcome.reason is None:
                    stored.add(design, outcome)
                ledger.record(design, outcome)
                done, evaluated = done + 1, evaluated + 1
                report("Exploring", done, planned)
        exploration = ledger.ranked(evaluated)
        write_designs(exploration, folder)
    return exploration


class _Ledger:
    """The points so far. Areas and limits are applied here and not stored, so the limits and
    the ranking may change between runs of one study."""

    def __init__(
        self, space: Space, base: Config, workloads: Sequence[Workload], rank: Rank
    ) -> None:
        self._space, self._base, self._rank = space, base, rank
        self._names = {workload.digest: workload.name for workload in workloads}
        self.points: dict[int, Point] = {}

    def admits(self, design: int) -> bool:
        """Whether a design is valid and within the limits, which needs no compiling."""
        point = self._describe(design)
        self.points.setdefault(design, point)
        return point.reason is None

    def objectives(self, design: int) -> tuple[float, ...]:
        return self.points[design].costs(self._rank)

    def task(self, design: int) -> tuple[int, dict[str, Any]]:
        return design, self._base.to_dict() | self._space.overrides(design)

    def record(self, design: int, outcome: Outcome) -> None:
        point = self.points[design] = self._describe(design)
        point.reason = point.reason or outcome.reason
        if point.reason is None:
            config = self._base.override(point.overrides)
            by_digest = {digest: cost.completed(config) for digest, cost in outcome.costs.items()}
            point.models = {name: by_digest[digest] for digest, name in self._names.items()}
            costs = [by_digest[digest] for digest in sorted(self._names)]
            point.end_to_end_seconds = sum(cost.end_to_end_seconds or 0 for cost in costs)
            point.total_cycles = sum(cost.total_cycles for cost in costs)
            point.energy_joules_estimate = sum(cost.energy_joules_estimate for cost in costs)
            seconds = sum(cost.seconds(config) for cost in costs)
            point.leakage_joules = (point.leakage_watts or 0) * seconds
            point.tops_per_watt = silicon.tops_per_watt(
                sum(cost.macs or 0 for cost in costs),
                point.energy_joules_estimate + point.leakage_joules,
            )

    def ranked(self, evaluated: int) -> Exploration:
        mark_front(self.points.values(), self._rank)
        return Exploration(
            models=list(self._names.values()),
            base_config=self._base.to_dict(),
            space={key: list(values) for key, values in self._space.values.items()},
            rank=self._rank,
            evaluated=evaluated,
            points=[self.points[design] for design in sorted(self.points)],
        )

    def _describe(self, design: int) -> Point:
        point = Point(design=design, overrides=self._space.overrides(design))
        try:
            config = self._base.override(point.overrides)
        except TilewrightError as error:
            point.reason = f"is invalid: {error}"
            return point
        resources = total(estimate(config).values())
        point.area, point.resources = lut_equivalents(resources), resources._asdict()
        chip = silicon.estimate(config)
        point.area_mm2, point.leakage_watts = chip.area_mm2, chip.leakage_watts
        point.uncounted_units = chip.uncounted_units
        point.sram_kib = sram_kib(config)
        point.unchecked_sizes = unchecked_sizes(config)
        point.parts = [
            part.name
            for part in PARTS.values()
            if part.family == FAMILY and not part.shortfalls(resources)
        ]
        point.reason = self._space.limits.breach(config, resources)
        return point


def _plan(
    ledger: _Ledger, space: Space, trials: int | None, seed: int
) -> tuple[Iterable[list[int]], int]:
    """Rounds of designs that can each be evaluated at once, and how many designs they hold."""
    if trials is None or trials >= space.size:
        grid = list(filter(ledger.admits, range(space.size)))
        return [grid], len(grid)
    from tilewright.explore.search import search_rounds

    return search_rounds(space, trials, int(seed), ledger.admits, ledger.objectives), trials


def _ranking(rank: str) -> Rank:
    choices: tuple[Rank, ...] = get_args(Rank)
    for choice in choices:
        if rank.strip().lower() == choice:
            return choice
    raise TilewrightError(f"--rank must be {' or '.join(choices)}, not '{rank}'")


def _check(space: Space, trials: int | None, seed: int) -> None:
    if trials is not None and trials < 1:
        raise TilewrightError(f"--trials must be at least 1, not {trials}")
    if not 0 <= seed < 1 << 32:
        raise TilewrightError(f"--seed must be from 0 to {(1 << 32) - 1}, not {seed}")
    if min(space.size, trials or space.size) > LARGEST_GRID:
        raise TilewrightError(
            f"the space has {space.size:,} designs, and one study takes at most {LARGEST_GRID:,}. "
            "Search it with, say, --trials 200."
        )
    if not all(map(importlib.util.find_spec, ("distributed", "optuna"))):
        raise TilewrightError(f"exploring needs Dask and Optuna. Run: {install_command('explore')}")


def _warn_of_unused_keys(space: Space, base: Config) -> None:
    standards = [str(name) for name in space.values.get("dram.standard", [base.dram.standard])]
    for key in space.values:
        if all(key in unused_keys(standard) for standard in standards):
            warnings.warn(
                f"{key} has no effect with dram.standard = {' or '.join(standards)}, so designs "
                "that differ only in it will tie.",
                TilewrightWarning,
                stacklevel=1,
            )


def _check_options(options: Mapping[str, Any]) -> None:
    check_arguments(compile, "", **options)
    if refused := sorted(options.keys() & {"db", "device", "dump"}):
        raise TilewrightError(
            f"explore simulates many designs, untuned, so it takes no '{refused[0]}'. "
            "Compile or tune the design that you pick."
        )
    if isinstance(options.get("pipeline"), Pipeline):
        raise TilewrightError(
            "a pipeline reaches the workers by name; register it and give explore that name"
        )


def _load(
    models: PathLike | Graph | Sequence[PathLike | Graph],
    options: Mapping[str, Any],
    report: Progress,
) -> list[Workload]:
    listed = [models] if isinstance(models, str | os.PathLike | Graph) else list(models)
    if not listed:
        raise TilewrightError("name at least one model to explore")
    workloads: list[Workload] = []
    for done, model in enumerate(listed):
        report("Reading models", done, len(listed))
        new = Workload.load(model, options)
        for old in workloads:
            if old.digest == new.digest or old.name == new.name:
                raise TilewrightError(f"{new.name} repeats {old.name}; name each model once")
        workloads.append(new)
    return workloads
