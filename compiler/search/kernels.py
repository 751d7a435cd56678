"""Evolutionary search over the traces of one kernel's space."""

import math
import random
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.records.apply import replayed
from tilewright.compiler.records.database import Database, Trial
from tilewright.compiler.records.keys import Key
from tilewright.compiler.schedule import Schedule
from tilewright.compiler.schedule.sampling import Sampler
from tilewright.compiler.schedule.tree import ScheduleError
from tilewright.compiler.search.cost_model import CostModel
from tilewright.compiler.search.spaces import Space

_GENERATION = 8
_PARENTS = 8
_CHILDREN_PER_TRIAL = 4
_UNGUIDED_PER_GENERATION = 2
"""These are measured whatever the model thinks, or it would never learn that it is wrong."""
_MOST_FRUITLESS_DRAWS = 100


class Judge(Protocol):
    """Measures the schedules of one kernel. Each method raises if a schedule cannot be built."""

    is_slow: bool
    """Whether a learned model should choose what gets measured."""

    def cost(self, schedule: Schedule) -> float: ...

    def is_correct(self, schedule: Schedule) -> bool: ...

    def beats(self, challenger: Schedule, holder: Schedule | None) -> bool: ...


class _Child(NamedTuple):
    schedule: Schedule
    picks: Mapping[str, int]


class KernelSearch:
    """Carries on from the trials that the database has. `winner` has been checked and stored."""

    def __init__(
        self, kernel: Kernel, space: Space, judge: Judge, database: Database, key: Key,
        intrinsics: Iterable[Intrinsic] = (), seed: int = 0,
    ) -> None:  # fmt: skip
        self._kernel, self._space, self._judge = kernel, space, judge
        self._database, self._key, self._intrinsics = database, key, tuple(intrinsics)
        self._seed, self._rng = seed, random.Random(int(seed))
        self._schedules: dict[str, Schedule | None] = {}
        self._judged = {holder := key.find(database.winners())}
        self.trials = {trial.candidate: trial for trial in database.trials(key)}
        self.winner = self._schedule(holder) if holder else None
        self.refusal = ""
        """Why the latest candidate to fail did."""

    def run(self, trials: int, on_trial: Callable[[], object] = lambda: None) -> None:
        """Until there are so many trials in all, or the space has nothing new."""
        model = None
        if self._judge.is_slow and trials > max(len(self.trials), _GENERATION):
            model = CostModel(self._seed)
            for trial in self.trials.values():
                if schedule := self._schedule(trial.candidate):
                    model.learn(schedule.kernel, trial.cost)
        self._crown()
        while generation := self._generation(min(trials - len(self.trials), _GENERATION), model):
            for child in generation:
                cost = self._measure(child)
                if model:
                    model.learn(child.schedule.kernel, cost)
                on_trial()
            self._crown()

    def _generation(self, size: int, model: CostModel | None) -> list[_Child]:
        parents = self._ranked()[:_PARENTS]
        if model is None or not parents:
            return self._breed(size, parents)
        children = self._breed(size * _CHILDREN_PER_TRIAL, parents)
        unguided, rest = children[:_UNGUIDED_PER_GENERATION], children[_UNGUIDED_PER_GENERATION:]
        ranking = model.ranking([child.schedule.kernel for child in rest])
        return [*unguided, *(rest[place] for place in ranking)][:size]

    def _breed(self, count: int, parents: list[Trial]) -> list[_Child]:
        children: dict[str, _Child] = {}
        fruitless = 0
        while len(children) < count and fruitless < _MOST_FRUITLESS_DRAWS:
            # When the parents' neighbours run out, look anywhere.
            is_crowded = fruitless > _MOST_FRUITLESS_DRAWS // 4
            sampler = Sampler(self._rng, {} if is_crowded else self._inherited(parents))
            schedule, fruitless = Schedule(self._kernel, sampler), fruitless + 1
            try:
                self._space(schedule)
            except ScheduleError as error:
                self.refusal = str(error)
                continue
            text = schedule.trace.to_json()
            if text not in self.trials and text not in children:
                children[text], fruitless = _Child(schedule, sampler.picks), 0
        return list(children.values())

    def _inherited(self, parents: list[Trial]) -> dict[str, int]:
        """A parent's picks, perhaps crossed with another's, with a few moved or left to chance."""
        rng = self._rng
        if not parents or rng.random() < 0.15:
            return {}
        picks = dict(rng.choice(parents).details)
        if rng.random() < 0.3:
            picks |= {q: p for q, p in rng.choice(parents).details.items() if rng.random() < 0.5}
        for question in rng.sample(list(picks), min(len(picks), rng.choice((1, 1, 2, 3)))):
            if rng.random() < 0.5:
                picks[question] += rng.choice((-1, 1))
            else:
                del picks[question]
        return picks

    def _measure(self, child: _Child) -> float:
        try:
            cost = self._judge.cost(child.schedule)
        except TilewrightError as error:
            cost, self.refusal = math.inf, str(error)
        trial = Trial(child.schedule.trace.to_json(), cost, child.picks)
        self._schedules[trial.candidate] = child.schedule
        self._record(trial)
        return cost

    def _crown(self) -> None:
        """The cheapest trial takes over if it gives the right results and wins a rematch."""
        for trial in self._ranked():
            if trial.candidate in self._judged:
                return
            if not (schedule := self._schedule(trial.candidate)):
                continue
            if not self._judge.is_correct(schedule):
                self.refusal = "its results differ from the kernel's"
                self._record(trial._replace(cost=math.inf))
                continue
            self._judged.add(trial.candidate)
            if self._judge.beats(schedule, self.winner):
                self._database.set_winner(self._key, trial.candidate)
                self.winner = schedule
            return

    def _ranked(self) -> list[Trial]:
        finished = (trial for trial in self.trials.values() if math.isfinite(trial.cost))
        return sorted(finished, key=lambda trial: trial.cost)

    def _record(self, trial: Trial) -> None:
        self._database.add_trial(self._key, trial)
        self.trials[trial.candidate] = trial

    def _schedule(self, text: str) -> Schedule | None:
        if text not in self._schedules:
            self._schedules[text] = replayed(self._kernel, text, self._intrinsics)
        return self._schedules[text]
