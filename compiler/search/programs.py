"""Search over the tilings of a program's accelerator layers, judged by its total cycles."""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.accel.errors import TilewrightError
from tilewright.accel.trace import Trace
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.lower import lower_plan, plan_graph
from tilewright.compiler.program import Program
from tilewright.compiler.records.alternatives import Labels, alternatives, task_of, with_labels
from tilewright.compiler.records.database import Database, Trial
from tilewright.compiler.records.keys import program_keys
from tilewright.compiler.target import Progress, Target

_FINALISTS_PER_TASK = 2
_LEAST_GAIN = 1 / 20_000
"""Of the program's cycles. A smaller one is not worth the simulation that would confirm it."""


@dataclass
class TilingTask:
    alternatives: list[str]
    layers: list[str] = field(default_factory=list)


class ProgramSearch:
    """`simulate` times each segment of a program, and `agree` says whether two programs give the
    same outputs."""

    def __init__(
        self, graph: Graph, target: Target, plan_memory: bool, database: Database,
        simulate: Callable[[Program], Sequence[Trace]], agree: Callable[[Program, Program], bool],
    ) -> None:  # fmt: skip
        self._target, self._plan = target, plan_graph(graph, target, plan_memory=plan_memory)
        self._search = target.partitioner.templates.search
        self._database, self._simulate, self._agree = database, simulate, agree
        self._key = program_keys(graph, target)[plan_memory]
        self._trials = {trial.candidate: trial for trial in database.trials(self._key)}
        self.tasks: dict[str, TilingTask] = {}
        for group in self._plan.groups:
            if (name := task_of(group)) not in self.tasks:
                self.tasks[name] = TilingTask(list(alternatives(group, self._search)))
            self.tasks[name].layers.append(group.name)
        self.program = lower_plan(self._plan, target)
        self._latest = "{}", self.program
        self.untuned = self.winner = self._timed("{}", self.program)
        if text := self._key.find(database.winners()):
            self.winner = self._measure(json.loads(text))

    def run(self, trials: Mapping[str, int], progress: Progress | None = None) -> None:
        """Try so many alternatives of each task, then keep those that speed the program up."""
        gains = self._screen(trials, progress)
        finalists: list[tuple[str, str]] = []
        for task, label in sorted(gains, key=lambda pair: -gains[pair]):
            rivals = sum(other == task for other, _ in finalists)
            if (
                gains[task, label] > _LEAST_GAIN * self.untuned.cost
                and rivals < _FINALISTS_PER_TASK
            ):
                finalists.append((task, label))
        best = self.untuned
        try:
            for done, (task, label) in enumerate(finalists):
                if progress:
                    progress("Confirming tilings", done, len(finalists))
                trial = self._measure({**json.loads(best.candidate), task: label})
                best = min(best, trial, key=lambda each: each.cost)
        finally:
            # Checking results is slow, so it is done once, but an interruption gets a winner too.
            self._crown()

    def _screen(
        self, trials: Mapping[str, int], progress: Progress | None
    ) -> dict[tuple[str, str], int]:
        """The cycles that each alternative seems to save. One simulation tries one of every task,
        so its neighbours' changes blur the figure."""
        gains: dict[tuple[str, str], int] = {}
        rounds = max(trials.values(), default=0)
        for turn in range(rounds):
            if progress:
                progress("Simulating tilings", turn, rounds)
            labels = {t: self.tasks[t].alternatives[turn] for t in trials if turn < trials[t]}
            if details := self._measure(labels).details:
                gains |= {(t, labels[t]): self.untuned.details[t] - details[t] for t in labels}
        return gains

    def _crown(self) -> None:
        """The fastest program that gives the right results takes over."""
        for trial in sorted(self._trials.values(), key=lambda each: each.cost):
            if trial.cost >= self.winner.cost:
                return
            if self._agree(self.program, self._program(trial.candidate)):
                self._database.set_winner(self._key, trial.candidate)
                self.winner = trial
            else:
                self._record(trial._replace(cost=math.inf))

    def _measure(self, labels: Labels) -> Trial:
        text = json.dumps(labels, sort_keys=True)
        if text not in self._trials:
            try:
                trial = self._timed(text, self._program(text))
            except TilewrightError:
                trial = Trial(text, math.inf, {})
            self._record(trial)
        return self._trials[text]

    def _timed(self, text: str, program: Program) -> Trial:
        """A layer's cycles run from the end of the one before to its own."""
        traces, by_layer = self._simulate(program), Counter[str]()
        for segment, trace in zip(program.segments, traces, strict=True):
            start = 0
            for layer, positions in segment.layers:
                end = int(trace.retire[positions.start : positions.stop].max(initial=start))
                by_layer[layer.name] += end - start
                start = end
        cycles = {name: sum(by_layer[x] for x in task.layers) for name, task in self.tasks.items()}
        return Trial(text, sum(trace.total_cycles for trace in traces), cycles)

    def _record(self, trial: Trial) -> None:
        self._database.add_trial(self._key, trial)
        self._trials[trial.candidate] = trial

    def _program(self, text: str) -> Program:
        if self._latest[0] != text:
            edited = with_labels(self._plan, json.loads(text), self._search)
            self._latest = text, lower_plan(edited, self._target)
        return self._latest[1]
