"""Which designs to try next, when there are too many to try them all."""

import math
import random
from collections.abc import Callable, Iterator

import optuna

from tilewright.explore.space import Space

_FIRST_ROUND = 8
_ROUND_GROWTH = 4
"""A round is a quarter of the trials before it, so that a long search can fill a cluster."""
_PROPOSALS = 8
"""After this many proposals that are no use, a design is drawn at random."""
_DRAWS = 2000
_WORST = (1e3, 1e3, 1e3)
_LEAST = 1e-300
"""Stands for a cost of nothing, such as the energy when every price is 0."""


def search_rounds(
    space: Space,
    trials: int,
    seed: int,
    admits: Callable[[int], bool],
    objectives: Callable[[int], tuple[float, ...]],
) -> Iterator[list[int]]:
    """Rounds of new designs from Optuna's multi-objective TPE, `trials` designs in all.

    The caller must know each round's `objectives` before it asks for the next. Designs that
    `admits` refuses cost no trial. Rounds depend on the seed and on earlier results alone, so any
    number of workers visits the same designs, and a resumed search retraces its steps.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_FIRST_ROUND)
    study = optuna.create_study(directions=["minimize"] * len(_WORST), sampler=sampler)
    ranges: dict[str, optuna.distributions.BaseDistribution] = {
        key: optuna.distributions.IntDistribution(0, len(values) - 1)
        for key, values in space.values.items()
    }
    draws, seen = random.Random(seed), set[int]()

    def is_new(design: int) -> bool:
        fresh = design not in seen
        seen.add(design)
        return fresh

    def propose() -> tuple[int, optuna.Trial] | None:
        for _ in range(_PROPOSALS):
            trial = study.ask(ranges)
            if not is_new(design := space.design(trial.params)):
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
            elif admits(design):
                return design, trial
            else:
                study.tell(trial, _WORST)
        for design in draws.sample(range(min(space.size, 1 << 62)), min(space.size, _DRAWS)):
            if is_new(design) and admits(design):
                chosen = space.overrides(design)
                study.enqueue_trial({key: space.values[key].index(chosen[key]) for key in chosen})
                return design, study.ask(ranges)
        return None

    done = 0
    while done < trials:
        size = min(max(_FIRST_ROUND, done // _ROUND_GROWTH), trials - done)
        proposed = dict(pair for _, pair in zip(range(size), iter(propose, None), strict=False))
        if not proposed:
            return
        yield list(proposed)
        for design, trial in proposed.items():
            costs = objectives(design)
            study.tell(trial, [math.log(cost or _LEAST) for cost in costs] if costs else _WORST)
        done += len(proposed)
