"""The digests here, and the files in `released`, come from release 0.1 and are never regenerated.

`released/tuning.db` holds 40 trials of resnet8 on `tiny`, and 2 each of `product` and `dense_layer`
on a machine called "host". `released/resnet8.twm` was compiled with it.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tilewright as tw
from support import keyed_kernels
from support.kernels import matmul
from support.keyed_kernels import dense_layer, product
from support.shared import model_file
from tilewright import te
from tilewright.compiler.frontends import load_graph
from tilewright.compiler.host.cpu import X86_LEVELS, Cpu
from tilewright.compiler.loops import index, printer
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.structure import structure_of
from tilewright.compiler.partition import partitioner
from tilewright.compiler.pipeline import get_pipeline
from tilewright.compiler.records import keys
from tilewright.compiler.records.apply import recorded_kernel
from tilewright.compiler.records.database import Database
from tilewright.modules.compilation import make_target
from tilewright.tensorize_intrins.cpu import cpu_intrinsics
from tilewright.tuners import kernels as kernel_tuning

RELEASED = Path(__file__).with_name("released")
TUNED_CYCLES = 211_481
DIGESTS = {  # In release 0.1, and by structure.
    "product": ("8ed2d073a80183efa7a0", "0798a6fd129d211dbbb9"),
    "padded_maximum": ("20a4bd2621681fc3d973", "9f27292cb45945a16d1f"),
    "lookup": ("ebf88442ead63c7788fa", "9bbae74615a1ce37d099"),
    "scheduled": ("eaa857fa5f0ce5680f30", "56ad25ab2cacec41256c"),
    "tensorized": ("daefe7e558e5616c1418", "a57b0e8ceddddbefd841"),
}


@pytest.fixture
def db(tmp_path, monkeypatch):
    for module in (keys, kernel_tuning):
        monkeypatch.setattr(module, "host_name", lambda threads: "host")
    return shutil.copy(RELEASED / "tuning.db", tmp_path)


def change_the_printer(monkeypatch):
    monkeypatch.setattr(printer, "expr_text", lambda *arguments: "changed")
    for printed in (Kernel, index.Var, index.Digit, index.Index, index.Guard):
        monkeypatch.setattr(printed, "__str__", lambda self: "changed")


def trial_rows(db):
    with closing(sqlite3.connect(db)) as connection:
        return connection.execute("SELECT * FROM trials").fetchall()


@pytest.mark.parametrize("name", DIGESTS)
def test_a_kernels_keys_do_not_depend_on_the_printer(name, monkeypatch):
    kernel = getattr(keyed_kernels, name)()
    change_the_printer(monkeypatch)
    key = keys.kernel_key("host", "kernel", kernel)
    assert (key.released_workload, key.workload) == tuple(f"kernel {d}" for d in DIGESTS[name])


def test_a_programs_keys_do_not_depend_on_the_printer(db, monkeypatch):
    change_the_printer(monkeypatch)
    assert list(tw.compile("resnet8", "tiny", db=db).source.tuned) == [
        "accelerator c3498ab7c7dcf490c3f7 / program 8810e3d5049b1b71199f"
    ]
    key = keys.program_keys(dense_layer(), tw.compile(dense_layer())._target)[True]
    assert key.workload == "program adaa68d6e4e3800855c5"


def test_applying_a_database_prints_each_kernel_once(db, monkeypatch):
    printed, text_of = [], keys.released_text.kernel_text
    monkeypatch.setattr(
        keys.released_text, "kernel_text", lambda k: printed.append(k) or text_of(k)
    )
    tw.compile(dense_layer(), "tiny", db=db)
    assert len(printed) == len(dense_layer().nodes)


def test_names_are_no_part_of_a_structure_but_count_where_a_trace_uses_them():
    one, other = product("ABCk"), product("XYZr")
    assert structure_of(one).form == structure_of(other).form
    assert keys.host_key(one, 1).workload != keys.host_key(other, 1).workload
    renamed = Kernel("another", one.inputs, one.outputs, one.body)
    assert keys.host_key(one, 1).workload == keys.host_key(renamed, 1).workload


def test_kernels_that_differ_in_a_shape_a_type_an_index_or_a_number_have_other_structures():
    x = te.placeholder((4, 4))
    elements = [
        lambda i, j: x[i, j] * 0.12345671,
        lambda i, j: x[i, j] * 0.12345672,
        lambda i, j: x[j, i] * 0.12345671,
        lambda i, j: x[i, j] + 0.12345671,
    ]
    kernels = [te.kernel([x], te.compute((4, 4), element)) for element in elements]
    kernels += [s.kernel for s in (matmul(8, 8, 8), matmul(8, 8, 9), matmul(8, 8, 8, "float32"))]
    assert len({structure_of(kernel).form for kernel in kernels}) == len(kernels)


def released_reports(db):
    modules = tw.compile("resnet8", "tiny", db=db), tw.load(RELEASED / "resnet8.twm")
    return [module.report() for module in modules]


def test_a_released_database_and_module_give_their_tilings(db, monkeypatch):
    """Theirs is for a convolution and an add that run one after the other."""
    monkeypatch.setattr(partitioner, "with_stages_joined", lambda regions, *_: regions)
    tuned = "gemm + vector_add: bands of 4/32 rows"
    reports = [*released_reports(db), tw.compile("resnet8", "tiny").report()]
    layers = [x for report in reports for x in report.layers if x.name.endswith("block1/add")]
    assert [layer.tiling == tuned for layer in layers] == [True, True, False]


def test_a_released_tiling_of_layers_that_now_run_as_one_gives_way_to_fewer_cycles(db):
    assert all(report.total_cycles < TUNED_CYCLES for report in released_reports(db))


def test_a_program_keeps_its_released_key_when_its_host_layers_move_to_the_accelerator():
    target = make_target(tw.Config(), "sim")
    graph = get_pipeline().run(load_graph(model_file("fastestdet")), target)
    key = keys.program_keys(graph, target)[True]
    assert key.released.workload == "program 52c52c5abea943b4cf1b"


def test_a_released_database_gives_its_host_schedules(db):
    assert "cache_read('C', 'B'" in str(tw.tune_kernel(product(), trials=0, db=db).trace)
    module = tw.compile(dense_layer(), device="host", db=db)
    assert len(module.source.tuned) == 1
    tuned_with = cpu_intrinsics(Cpu("x86_64-linux-gnu", features=X86_LEVELS["avx2"]))
    assert recorded_kernel(module.kernels()[0], module.source.tuned, tuned_with, 1)


def test_tuning_again_starts_from_the_released_winner_and_keeps_its_trials(db):
    before = trial_rows(db)
    (gain,) = tw.tune("resnet8", "tiny", db=db, trials=1)
    assert gain.after <= TUNED_CYCLES
    assert tw.compile("resnet8", "tiny", db=db).report().total_cycles == gain.after
    assert set(before) < set(trial_rows(db))


def test_trials_under_a_released_key_count_for_the_release_that_measured_them(db, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.1.0")
    before = trial_rows(db)
    tw.tune_kernel(product(), trials=2, db=db)
    assert trial_rows(db) == before


def test_a_new_winner_is_filed_by_structure_and_comes_first(db):
    key = keys.kernel_key("host", "kernel", product())
    with Database(db) as database:
        released = key.find(database.winners())
        database.set_winner(key, "newer")
        winners = database.winners()
    assert (key.find(winners), winners[str(key.released)]) == ("newer", released)


def test_a_host_key_is_in_the_accelerators_name_only_if_it_changes_the_program():
    def name(changes):
        return keys.accelerator_name(make_target(tw.Config().override(changes), "sim"))

    assert name({}) == name({"host.launch_cycles": 5}) != name({"host.offload": "all"})
