"""The search, under a judge whose costs are a formula."""

import math
import random
import sys

import pytest

from support.host import assert_keeps_meaning, on_each_cpu
from support.kernels import matmul, refused
from support.networks import random_network
from tilewright import te
from tilewright.compiler.records.database import Database
from tilewright.compiler.records.keys import Key
from tilewright.compiler.schedule.sampling import Sampler
from tilewright.compiler.search.cost_model import CostModel
from tilewright.compiler.search.kernels import KernelSearch
from tilewright.compiler.search.spaces import generic_space, layer_space
from tilewright.tensorize_intrins.cpu import cpu_intrinsics

KERNEL, KEY = matmul(720, 720, 720).kernel, Key("here", "work")
IDEAL = (6, 48, 120)


def tiles(s):
    """34³ schedules."""
    for loop in s.loops("C"):
        s.split(loop, s.sample_tile_size(loop))


def sizes(s):
    return tuple(loop.extent for loop in s.loops("C")[1::2])


class Formula:
    def __init__(self, is_slow=False, interrupt_after=math.inf):
        self.is_slow, self.interrupt_after, self.measured = is_slow, interrupt_after, []

    def distance(self, s):
        return 1 + sum(abs(math.log(a / b)) for a, b in zip(sizes(s), IDEAL, strict=True))

    def cost(self, s):
        if len(self.measured) >= self.interrupt_after:
            raise KeyboardInterrupt
        self.measured.append(sizes(s))
        return self.distance(s)

    def is_correct(self, s):
        return True

    def beats(self, challenger, holder):
        return holder is None or self.distance(challenger) < self.distance(holder)


def searched(judge, trials, space=tiles, path=None):
    with Database(path) as database:
        search = KernelSearch(KERNEL, space, judge, database, KEY)
        search.run(trials)
    return search


@pytest.mark.parametrize("is_slow", [False, True])
def test_evolution_gets_closer_than_as_many_random_draws_and_measures_nothing_twice(is_slow):
    pytest.importorskip("sklearn")
    judge, drawn = Formula(is_slow), []
    search = searched(judge, 120)
    for seed in range(120):
        tiles(s := te.Schedule(KERNEL, Sampler(random.Random(seed))))
        drawn.append(judge.distance(s))
    assert len(set(judge.measured)) == len(judge.measured) == 120
    assert judge.distance(search.winner) < min(drawn)


def test_the_model_ranks_schedules_that_it_has_not_seen():
    pytest.importorskip("sklearn")
    schedules = [te.Schedule(KERNEL, Sampler(random.Random(seed))) for seed in range(140)]
    model, judge = CostModel(0), Formula()
    for s in schedules:
        tiles(s)
    for s in schedules[40:]:
        model.learn(s.kernel, judge.distance(s))
    costs = [
        judge.distance(schedules[n]) for n in model.ranking([s.kernel for s in schedules[:40]])
    ]
    assert max(costs[:5]) < min(costs[-10:])


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.ensemble", None)
    with refused("pip install 'tilewright[tune]'"):
        searched(Formula(is_slow=True), 20)


def test_a_small_space_ends_early_and_its_illegal_points_are_skipped():
    def space(s):
        s.parallel(s.sample_choice(["i", "j", "k"]))

    judge = Formula()
    judge.distance = lambda s: 1
    assert len(searched(judge, 50, space).trials) == 2


def test_a_fast_schedule_with_wrong_results_never_wins():
    judge = Formula()
    judge.is_correct = lambda s: sizes(s)[0] > 100
    search = searched(judge, 40)
    assert sizes(search.winner)[0] > 100 > min(rows for rows, _, _ in judge.measured)


def test_an_interrupted_search_keeps_its_trials_and_its_winner_and_goes_on(tmp_path):
    first, second, path = Formula(interrupt_after=13), Formula(), tmp_path / "t.db"
    with pytest.raises(KeyboardInterrupt):
        searched(first, 30, path=path)
    with Database(path) as database:
        assert (len(database.trials(KEY)), len(database.winners())) == (13, 1)
    searched(second, 30, path=path)
    assert len(set(second.measured) - set(first.measured)) == len(second.measured) == 17


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.full) for n in range(3, 30))]
)
def test_points_of_the_generic_space_keep_a_kernels_meaning(seed):
    graph, _ = random_network(seed)
    for kernel in [matmul(9, 21, 14, relu=True).kernel, *(n.kernel() for n in graph.nodes[:2])]:
        generic_space(s := te.Schedule(kernel, Sampler(random.Random(seed))), threads=2)
        assert_keeps_meaning(kernel, s.kernel, threads=2)


@on_each_cpu
def test_a_layers_space_varies_the_schedule_around_a_micro_kernel(cpu):
    kernel, traces = matmul(60, 40, 24, "float32", relu=True).kernel, set()
    for seed in range(3):
        layer_space(s := te.Schedule(kernel, Sampler(random.Random(seed))), cpu_intrinsics(cpu), 1)
        assert "tensorize" in str(s)
        assert_keeps_meaning(kernel, s.kernel)
        traces.add(str(s))
    assert len(traces) > 1
