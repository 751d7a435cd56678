import dataclasses

import pytest

import tilewright as tw
from support.exploring import DESIGNS, MODEL, SPACE, query, scheduler  # noqa: F401
from tilewright.compiler.frontends import load_graph
from tilewright.explore import cluster, evaluation, explore


@pytest.fixture
def run(scheduler, tmp_path):  # noqa: F811
    def run(models=MODEL, space=SPACE, study="study", **options):
        return explore(models, space, tmp_path / study, scheduler=scheduler, **options)

    return run


ONE = {"space": {"gemm.block_in": [8]}}


def test_each_point_has_the_cycles_of_its_own_compile(run):
    models = [MODEL, "matmul:8x8x200"]
    result = run(models, {"space": {"gemm.block_in": [4, 32]}}, config="tiny")
    for point in result.points:
        config = tw.Config.load("tiny").override(point.overrides)
        reports = [tw.compile(model, config).report() for model in models]
        assert [point.models[m].total_cycles for m in models] == [r.total_cycles for r in reports]
        assert point.total_cycles == sum(r.total_cycles for r in reports)
        assert point.end_to_end_seconds == pytest.approx(sum(r.end_to_end_seconds for r in reports))
        joules = sum(r.energy_joules_estimate for r in reports)
        assert point.energy_joules_estimate == pytest.approx(joules)
    assert result.points[0].area < result.points[1].area


def test_the_front_is_what_nothing_beats_and_each_member_has_a_file(run, tmp_path):
    result = run()
    costs = [(p.end_to_end_seconds, p.area, p.energy_joules_estimate) for p in result.points]
    beaten = [any(o != c and all(map(lambda a, b: a <= b, o, c)) for o in costs) for c in costs]
    assert [not p.pareto for p in result.points] == beaten
    assert 0 < sum(beaten) < DESIGNS
    written = {tw.Config.load(path) for path in (tmp_path / "study/pareto").iterdir()}
    assert written == {tw.Config().override(p.overrides) for p in result.front}


def test_an_invalid_design_is_recorded_and_the_sweep_goes_on(run):
    good, bad = run(space={"space": {"gemm.block_in": [8, 10]}}).points
    assert good.pareto
    assert good.objectives == (good.total_cycles, good.area, good.energy_joules_estimate)
    assert good.costs("fpga") == (good.end_to_end_seconds, *good.objectives[1:])
    assert bad.objectives == ()
    assert "gemm.block_in = 10: should be a multiple of 4" in bad.reason
    assert (bad.total_cycles, bad.pareto) == (None, False)


def test_a_design_that_pushes_a_layer_to_the_host_is_ranked_by_that_time(run, monkeypatch):
    """The compiler tiles this layer for any valid design, so the smaller one is made to refuse."""

    def compile_or_fall_back(model, config, **options):
        cramped = isinstance(config, tw.Config) and config.sram.activation_kib == 16
        return tw.compile(model, config, **options | ({"device": "host"} if cramped else {}))

    monkeypatch.setattr(evaluation, "compile", compile_or_fall_back)
    result = run(space={"space": {"sram.activation_kib": [16, 64]}})
    cramped, roomy = result.points
    on_host = tw.compile(MODEL, device="host").report()
    assert (cramped.reason, cramped.total_cycles) == (None, 0)
    assert cramped.end_to_end_seconds == on_host.host_seconds_estimate > roomy.end_to_end_seconds
    assert result.front[0] is roomy


def test_a_faster_clock_or_host_beats_the_same_cycles(run):
    points = run(space={"space": {"clock_mhz": [100, 200], "host.clock_mhz": [500, 1000]}}).points
    assert len({point.total_cycles for point in points}) == 1
    assert [point.pareto for point in points] == [False, False, False, True]


def test_a_design_says_which_parts_it_fits_and_where_its_area_is_unchecked(run):
    small, large = run(space={"space": {"gemm.block_in": [8, 64]}}, config="tiny").points
    assert (small.parts, small.unchecked_sizes) == (["ecp5-85f"], [])
    assert (large.parts, large.unchecked_sizes) == ([], ["gemm.block_in = 64 (checked 4 to 16)"])


def test_a_design_that_the_first_release_left_out_gets_its_time(run, tmp_path):
    run(space=ONE)
    outcome = '{"costs": {}, "reason": "m: cannot hold layer x", "final": true}'
    query(tmp_path / "study", f"UPDATE points SET outcome = '{outcome}'")
    assert [run(space=ONE).evaluated, run(space=ONE).evaluated] == [1, 0]


def test_limits_leave_designs_out_and_may_change_between_runs(run, tmp_path):
    space = {"space": {"gemm.block_in": [4, 32], "sram.weight_kib": [16, 128]}}
    limited = run(space=space | {"limits": {"part": "ecp5-85f", "sram_kib": 100}}, config="tiny")
    reasons = [point.reason for point in limited.points]
    assert reasons[:2] == [None, "has 180 KiB of SRAM, and the limit is 100"]
    assert "does not fit ecp5-85f" in reasons[2]
    assert "DSPs of 156" in reasons[2]
    assert limited.evaluated == 1
    assert run(space=space, config="tiny").evaluated == 3
    again = run(space=space | {"limits": {"part": "ecp5-85f", "sram_kib": 100}}, config="tiny")
    assert again.points == limited.points
    assert [path.name for path in (tmp_path / "study/pareto").iterdir()] == ["design-0.toml"]


def test_a_resumed_search_ends_where_an_unbroken_one_does(run):
    whole = run(study="whole", trials=11)
    assert (len(whole.points), whole.evaluated) == (11, 11)
    assert run(trials=5).evaluated == 5
    resumed = run(trials=11)
    assert resumed.evaluated == 6
    assert resumed.points == whole.points


def test_a_search_takes_designs_that_cost_no_energy(run):
    free = {key: 0 for key in tw.Config().to_dict() if key.startswith("energy.")}
    (point,) = run(config=tw.Config().override(free), trials=1).points
    assert (point.energy_joules_estimate, point.pareto) == (0, True)


def test_a_search_ends_when_few_designs_are_within_the_limits(run):
    space = {"space": {"sram.weight_kib": [16, 32, 64, 128]}, "limits": {"sram_kib": 70}}
    result = run(space=space, config="tiny", trials=3)
    assert [point.reason is None for point in result.points] == [True, False, False, False]


def test_an_unexpected_failure_is_shown_and_tried_again(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "graph_from_bytes", lambda _: 1 / 0)
        assert "ZeroDivisionError" in run(space=ONE).points[0].reason
    assert run(space=ONE).points[0].pareto


def test_a_worker_of_another_release_is_refused(run, monkeypatch):
    assert cluster.RELEASE != "0.0.1"  # The client took its own on import, before the patch.
    monkeypatch.setattr(evaluation, "RELEASE", "0.0.1")
    with pytest.raises(tw.TilewrightError, match=r"a worker has Tilewright 0\.0\.1"):
        run(space=ONE)


def test_a_study_follows_its_models_content_and_not_their_names(run):
    graph = load_graph(MODEL)
    run(graph, ONE)
    assert run(dataclasses.replace(graph, name="renamed"), ONE).evaluated == 0
    with pytest.raises(tw.TilewrightError, match="has changed"):
        run(dataclasses.replace(load_graph("matmul:8x8x8"), name=graph.name), ONE)


def test_a_study_outlives_a_new_note_on_its_model(run):
    graph, space = load_graph(MODEL), {"space": {"gemm.block_in": [4, 8]}}
    run(graph, space, trials=1)
    noted = dataclasses.replace(graph, notes=(*graph.notes, "A later release has more to say."))
    assert [run(noted, space).evaluated, run(noted, space).evaluated] == [1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": [MODEL, "matmul:8x8x8"]}, "matmul:8x8x8 is not one of them"),
        ({"space": {"space": {"gemm.block_in": [8, 16]}}}, r"in was \[8\] and is now \[8, 16"),
        ({"config": "tiny"}, "another base configuration: dram.bytes_per_cycle was 8 and is now 4"),
    ],
)  # fmt: skip
def test_a_study_says_how_it_differs(run, change, message):
    run(space=ONE)
    with pytest.raises(tw.TilewrightError, match=message):
        run(**{"space": ONE} | change)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("PRAGMA user_version = 2", "format version 2"),
        ("UPDATE points SET outcome = '{'", "damaged"),
        ("UPDATE points SET outcome = '{}'", "damaged"),
        ("UPDATE points SET design = 'x'", "damaged"),
        ("DROP TABLE subject", "no such table"),
    ],
)
def test_a_newer_or_damaged_study_is_refused(run, tmp_path, damage, message):
    run(space=ONE)
    query(tmp_path / "study", damage)
    with pytest.raises(tw.TilewrightError, match=message):
        run(space=ONE)


def test_two_explorations_cannot_share_a_study(run):
    def start_another(description, *_):
        if description == "Exploring":
            run(space=ONE)

    with pytest.raises(tw.TilewrightError, match="in use by another explore"):
        run(space=ONE, progress=start_another)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "at least 1"),
        ({"trials": 1.5}, "'trials' must be a whole number or None, not 1.5"),
        ({"db": "tuning.db"}, "it takes no 'db'"),
        ({"device": "host"}, "it takes no 'device'"),
        ({"batches": 2}, "unexpected keyword argument 'batches'"),
        ({"pipeline": tw.graph.Pipeline()}, "register it and give explore that name"),
        ({"preload": ["absent.py"]}, "absent.py is not one"),
        ({"workers": 2}, "leave it out with --scheduler"),
        ({"models": [MODEL, MODEL]}, "name each model once"),
        ({"space": {"space": {"dram.latency": range(999), "clock_mhz": range(999)}}}, "--trials"),
    ],
)
def test_bad_options_are_refused(run, options, message):
    with pytest.raises(tw.TilewrightError, match=message):
        run(**options)
