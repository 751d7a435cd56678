import json
import re
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from support.kernels import refused
from support.networks import Network, cramped_config, random_network, same
from tilewright import graph
from tilewright.compiler import hosts
from tilewright.compiler.records.database import Database
from tilewright.compiler.records.keys import Key
from tilewright.compiler.search import models
from tilewright.compiler.search.stopwatch import Stopwatch
from tilewright.runtime import oracle

CONFIG = tw.Config.load("tiny").override({"sram.activation_kib": 16, "dram.latency": 200})


def network(repeats=1):
    net = Network((1, 20, 20, 24))
    x = net.input
    for _ in range(repeats):
        x = net.conv(net.conv(x, 40, (3, 3), same((3, 3))), 24)
    return net.build(x)


def cycles(model, config=CONFIG, **options):
    return tw.compile(model, config, **options).report().total_cycles


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    db = tmp_path_factory.mktemp("tuned") / "t.db"
    (gain,) = tw.tune(network(), CONFIG, db=db, trials=16)
    return db, gain


def test_the_database_gives_the_reported_gain_and_the_same_bits(tuned):
    db, gain = tuned
    before, after = (tw.compile(network(), CONFIG, db=given).run() for given in (None, db))
    assert gain.before == before.report.total_cycles > after.report.total_cycles == gain.after
    np.testing.assert_equal(after.outputs, before.outputs)


def test_a_saved_module_carries_its_choices(tuned, tmp_path):
    db, gain = tuned
    tw.compile(network(), CONFIG, db=db).save(saved := tmp_path / "m.twm")
    assert tw.load(saved).report().total_cycles == gain.after
    other = CONFIG.override({"dram.latency": 199})
    assert cycles(saved, other) == cycles(network(), other)


def test_on_a_sparse_array_a_pruned_model_has_its_own_records(tmp_path):
    db, sparse = tmp_path / "t.db", CONFIG.override({"gemm.sparsity": "2:4"})
    gains = {x: tw.tune(network(), sparse, db=db, trials=4, prune=x)[0] for x in ("2:4", None)}
    assert gains["2:4"].after < gains["2:4"].before
    for prune, gain in gains.items():
        assert gain.after == cycles(network(), sparse, db=db, prune=prune)


def test_records_are_for_one_program_on_one_design_whatever_its_clock(tuned):
    db, gain = tuned
    assert cycles(network(), CONFIG.override({"clock_mhz": 250}), db=db) == gain.after
    assert not tw.compile(network(), CONFIG.override({"dram.latency": 199}), db=db).source.tuned
    assert not tw.compile(network(repeats=2), CONFIG, db=db).source.tuned
    assert cycles(network(), db=db, pipeline="zero") == cycles(network(), pipeline="zero")


@pytest.mark.full
def test_what_if_measures_other_hardware_untuned(tuned):
    with_db, without = (tw.compile(network(), CONFIG, db=db).what_if() for db in (tuned[0], None))
    assert with_db == without


def test_a_choice_that_no_longer_fits_is_ignored(tuned, tmp_path):
    db, gain = tuned
    with Database(db) as real, Database(tmp_path / "stale.db") as stale:
        ((key, text),) = real.winners().items()
        choices = dict.fromkeys(json.loads(text), "gemm c=c:100000 weights outermost")
        stale.set_winner(Key(*key.split(" / ")), json.dumps(choices))
    assert cycles(network(), db=tmp_path / "stale.db") == gain.before


def test_a_second_run_simulates_no_trial_again_and_fewer_trials_lose_nothing(tuned, monkeypatch):
    db, gain = tuned
    simulated, real = [], oracle.simulated_traces
    monkeypatch.setattr(oracle, "simulated_traces", lambda p: simulated.append(p) or real(p))
    assert tw.tune(network(), CONFIG, db=db, trials=16) == [gain]
    assert len(simulated) == 1
    assert tw.tune(network(), CONFIG, db=db, trials=1)[0].after <= gain.after


def test_tilings_with_other_results_are_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "are_equal", lambda *outputs: False)
    (gain,) = tw.tune(network(), CONFIG, db=tmp_path / "t.db", trials=16)
    assert gain.after == gain.before == cycles(network(), db=tmp_path / "t.db")


def test_the_tuning_pipeline_tunes_once_and_its_module_loads_without_it(tuned, tmp_path):
    options = {"total_trials": 16, "max_trials_per_task": 16, "work_dir": tmp_path / "work"}
    pipeline = graph.get_pipeline("static_shape_tuning", **options)
    tw.compile(network(), CONFIG, pipeline=pipeline).save(tmp_path / "m.twm")
    loaded = tw.load(tmp_path / "m.twm")
    assert (loaded.source.pipeline, loaded.report().total_cycles) == ("default", tuned[1].after)
    assert cycles(network(), db=tmp_path / "work" / "tuning.db") == tuned[1].after
    with refused("total_trials must be a whole number of at least 0, not -1"):
        graph.get_pipeline("static_shape_tuning", total_trials=-1)


def test_a_pipeline_that_would_ignore_the_database_is_refused(tuned):
    with refused("end it with apply_tuning"):
        tw.compile(network(), db=tuned[0], pipeline=graph.Pipeline())


@pytest.mark.full
@pytest.mark.parametrize("seed", range(20))
def test_tuning_never_slows_a_random_network_or_changes_its_bits(seed, tmp_path):
    model, config = random_network(seed)[0], cramped_config(np.random.default_rng(seed))
    tw.tune(model, config, db=tmp_path / "t.db", trials=16, max_trials_per_task=6)
    before, after = (tw.compile(model, config, db=db).run() for db in (None, tmp_path / "t.db"))
    assert after.report.total_cycles <= before.report.total_cycles
    np.testing.assert_equal(after.outputs, before.outputs)


def two_equal_products():
    builder = graph.GraphBuilder("mlp")
    x, weights = builder.input("x", (16, 32), "float32"), np.eye(32, dtype="float32")
    for scale in (2, 3):
        x = builder.apply(graph.op("matmul"), x, builder.constant(scale * weights))
    builder.output("y", x)
    return builder.build()


@pytest.mark.parametrize(("seconds", "tuned_layers"), [(0.5, 2), (0.99, 0)])
def test_equal_host_layers_share_a_winner_if_it_clearly_beats_the_automatic_schedule(
    seconds, tuned_layers, tmp_path, monkeypatch
):
    def clock(self, schedule):
        return seconds if schedule else 1.0

    monkeypatch.setattr(Stopwatch, "cost", clock)
    monkeypatch.setattr(Stopwatch, "race", lambda self, *all: [clock(self, s) for s in all])
    (gain,) = tw.tune(two_equal_products(), db=tmp_path / "t.db", device="host", trials=2)
    assert (gain.layers, gain.trials) == (2, 2)

    tw.compile(two_equal_products(), db=tmp_path / "t.db", device="host").save(tmp_path / "m.twm")
    automatic, real = [], hosts.schedule_for_host
    monkeypatch.setattr(hosts, "schedule_for_host", lambda *a: automatic.append(a) or real(*a))
    x = np.random.default_rng(0).standard_normal((16, 32), "float32")
    np.testing.assert_allclose(tw.load(tmp_path / "m.twm").run(x).outputs["y"], 6 * x, rtol=1e-6)
    assert len(automatic) == 2 - tuned_layers
    assert not tw.load(tmp_path / "m.twm", threads=2).source.tuned


def test_the_commands_write_and_apply_a_database(cli, tmp_path):
    tw.compile(network(), CONFIG).save(model := tmp_path / "m.twm")
    db, report = tmp_path / "t.db", tmp_path / "report.json"
    status, printed, _ = cli("tune", model, "--db", db, "--trials", 4)
    assert (status, cli("run", model, "--db", db, "--json", report)[0]) == (0, 0)
    assert f"{json.loads(report.read_text())['total_cycles']:,} cycles" in printed


def test_no_task_gets_more_than_its_most_trials(cli, tmp_path):
    options = "--db", tmp_path / "t.db", "--trials", 50, "--max-trials-per-task", 2
    status, printed, _ = cli("tune", "matmul:300x100x200", "--config", "tiny", *options)
    assert status == 0 and re.findall(r" 1 +(\d+) +[\d,]+ cycles", printed) == ["2"]


def test_an_interrupted_command_keeps_its_records(cli, tmp_path, monkeypatch):
    tw.compile(network(), CONFIG).save(model := tmp_path / "m.twm")
    keys, real = [], Database.add_trial

    def interrupt_the_third(database, key, trial):
        if len(keys) == 2:
            raise KeyboardInterrupt
        keys.append(key)
        real(database, key, trial)

    monkeypatch.setattr(Database, "add_trial", interrupt_the_third)
    status, _, message = cli("tune", model, "--db", tmp_path / "t.db")
    assert (status, "records so far are kept" in message) == (130, True)
    with Database(tmp_path / "t.db") as database:
        assert len(database.trials(keys[0])) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune"], "tune needs --db FILE"),
        (["tune", "--db", "new.db", "--trials", "-1"], "trials must be a whole number"),
        (["tune", "--db", "no/new.db"], "its folder does not exist"),
        (["tune", "--db", "junk.db"], "junk.db is damaged, or is not a tuning database"),
        (["run", "--db", "junk.db"], "junk.db is damaged, or is not a tuning database"),
        (["run", "--db", "new.db"], "new.db does not exist"),
    ],
)
def test_bad_input_gets_one_clear_error(arguments, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk.db").write_bytes(b"junk" * 500)
    status, _, printed = cli(*arguments, "matmul:8x8x8")
    assert (status, message in printed, (tmp_path / "new.db").exists()) == (2, True, False)


def test_compiling_without_a_database_imports_no_search():
    script = (
        "import sys, tilewright; tilewright.compile('matmul:8x8x8'); "
        "print([m for m in sys.modules if m.endswith(('sqlite3', 'sklearn', 'search.kernels'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_database_with_no_record_for_the_model_gets_a_note(tmp_path, cli):
    assert cli("tune", "matmul:8x8x8", "--db", tmp_path / "t.db", "--trials", 0)[0] == 0
    status, _, err = cli("inspect", "matmul:8x8x16", "--db", tmp_path / "t.db")
    assert status == 0
    assert "t.db has nothing faster for this model" in err
