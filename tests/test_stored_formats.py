"""`fixtures/N` has files that release N wrote. Every later release must open them, so they are
never regenerated. `support/stored_files.py` writes the next release's, which open here too."""

import json
import shutil
import sqlite3
import warnings
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import tilewright as tw
from support.stored_files import FIXTURES, WORKLOAD, write_all
from tilewright import te
from tilewright.compiler.records.database import Database
from tilewright.explore import explore
from tilewright.modules import compilation, source
from tilewright.modules import module as module_source

RELEASES = sorted(folder.name for folder in FIXTURES.iterdir())
TODAY = pytest.param("today", marks=pytest.mark.full)
since_the_second = pytest.mark.parametrize("stored", [*RELEASES[1:], TODAY], indirect=True)


@pytest.fixture(scope="module")
def written_today(tmp_path_factory):
    write_all(folder := tmp_path_factory.mktemp("fixtures") / "today")
    return folder


@pytest.fixture(params=[*RELEASES, TODAY])
def stored(request, tmp_path):
    """A release's files, and the earlier ones that it has none in place of."""
    folders = [FIXTURES / name for name in RELEASES if name <= request.param]
    if request.param == "today":
        folders.append(request.getfixturevalue("written_today"))
    for folder in folders:
        shutil.copytree(folder, tmp_path / "stored", dirs_exist_ok=True)
    return tmp_path / "stored"


def test_a_configuration_opens(stored):
    config = tw.Config.load(stored / "config.toml")
    assert (config.gemm.block_in, config.sram.weight_kib, config.dram.latency) == (8, 32, 50)


def test_a_module_gives_the_outputs_that_it_gave(stored):
    module, sample = tw.load(stored / "module.twm"), np.load(stored / "sample.npz")
    assert module.config == tw.Config.load(stored / "config.toml")
    np.testing.assert_array_equal(module.run(sample["x"]).outputs["y"], sample["y"])


@since_the_second
@pytest.mark.parametrize("name", ["state", "sizes_vary"])
def test_a_module_with_state_or_ranges_gives_the_outputs_that_it_gave(name, stored):
    module, sample = tw.load(stored / f"{name}.twm"), np.load(stored / f"{name}.npz")
    np.testing.assert_array_equal(module.run(sample["x"]).outputs["y"], sample["y"])


def holds(later, saved):
    """Keys may have been added, at any depth."""
    if isinstance(saved, dict):
        return all(key in later and holds(later[key], saved[key]) for key in saved)
    if isinstance(saved, list):
        return len(later) == len(saved) and all(map(holds, later, saved))
    return later == saved


def test_a_report_opens_whole(stored):
    report = tw.Report.load(stored / "report.json")
    saved, again = json.loads((stored / "report.json").read_text()), json.loads(report.to_json())
    assert (report.model, report.macs) == (WORKLOAD, 300 * 100 * 200)
    assert holds(again, saved)
    assert "<html" in report.to_html()
    assert report.end_to_end_seconds == saved.get("end_to_end_seconds", saved["seconds"])
    assert report.launches == 1


@since_the_second
def test_a_report_with_a_plug_in_unit_opens_whole_without_the_unit(stored):
    path = stored / "report_with_unit.json"
    report = tw.Report.load(path)
    assert holds(json.loads(report.to_json()), json.loads(path.read_text()))
    assert "divider unit" in report.to_html()


@since_the_second
@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_the_reports_of_a_generation_open_whole(phase, stored):
    saved = json.loads((stored / "generation.json").read_text())[phase]
    (stored / "phase.json").write_text(json.dumps(saved))
    report = tw.Report.load(stored / "phase.json")
    assert holds(json.loads(report.to_json()), saved)
    assert report.macs > 0 and "<html" in report.to_html()


def test_a_report_may_lack_later_keys_or_have_unknown_ones(stored):
    saved = json.loads((stored / "report.json").read_text())
    del saved["what_if"], saved["layers"][0]["spilled_bytes"], saved["config"]["energy.mac_pj"]
    saved["later"] = saved["layers"][0]["later"] = 1
    (stored / "other.json").write_text(json.dumps(saved))
    report, other = (tw.Report.load(stored / name) for name in ("report.json", "other.json"))
    assert other.total_cycles == report.total_cycles
    assert tw.Comparison(report, other).changed_keys == []


def test_a_trace_replays(stored):
    x = te.placeholder((10,), name="x")
    schedule = te.Schedule(te.kernel([x], te.compute((10,), lambda i: x[i] + 1)))
    assert "vectorized for i_inner < 4" in str(
        schedule.replay(te.load_trace(stored / "trace.json"))
    )


def test_a_tuning_database_from_an_earlier_release_is_applied(stored, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99.0")
    with Database(stored / "tuning.db", create=False) as database:
        winners = database.winners()
    module = tw.compile(WORKLOAD, stored / "config.toml", db=stored / "tuning.db")
    assert winners and module.source.tuned == winners


def test_tuning_records_outlive_a_new_key_and_a_new_intrinsic(stored, monkeypatch):
    keys, intrinsics = tw.Config.to_dict, compilation.accelerator_intrinsics
    later = replace(te.accelerator_intrinsic("gemm_int32", stored / "config.toml"), name="later")
    monkeypatch.setattr(tw.Config, "to_dict", lambda self: keys(self) | {"dram.channels": 1})
    monkeypatch.setattr(compilation, "accelerator_intrinsics", lambda c: (*intrinsics(c), later))
    untuned, tuned = (
        tw.compile(WORKLOAD, stored / "config.toml", db=db) for db in (None, stored / "tuning.db")
    )
    assert tuned.source.tuned
    assert tuned.report().layers[0].tiling != untuned.report().layers[0].tiling


def test_a_study_resumes_with_a_new_key_only_at_its_default(stored):
    with closing(sqlite3.connect(stored / "study" / "study.sqlite")) as connection, connection:
        connection.execute(
            """UPDATE subject SET value = json_remove(value, '$."sram.activation_banks"')"""
        )
    config = tw.Config.load(stored / "config.toml")
    resume = partial(explore, WORKLOAD, stored / "space.toml", stored / "study")
    with warnings.catch_warnings(action="ignore"):
        assert resume(config=config).evaluated == 0
    with pytest.raises(tw.TilewrightError, match="activation_banks was 8 and is now 4"):
        resume(config=config.override({"sram.activation_banks": 4}))


def test_a_study_from_an_earlier_release_keeps_its_points(stored, monkeypatch):
    monkeypatch.setattr("tilewright.explore.study.RELEASE", "99.0")
    with closing(sqlite3.connect(stored / "study" / "study.sqlite")) as connection:
        before = connection.execute("SELECT * FROM points").fetchall()
    with pytest.warns(UserWarning, match="were measured by Tilewright 0"):
        result = explore(
            [WORKLOAD], stored / "space.toml", stored / "study", config=stored / "config.toml"
        )
    assert len(result.points) == len(before) == 2
    assert result.evaluated == 0
    for (_, outcome), point in zip(sorted(before), result.points, strict=True):
        (cost,) = json.loads(outcome)["costs"].values()
        assert holds(point.models[WORKLOAD].model_dump(), cost)
        assert point.total_cycles == cost["total_cycles"] > 0
        seconds = cost.get("end_to_end_seconds", cost["total_cycles"] / 100e6)
        assert point.end_to_end_seconds == pytest.approx(seconds)
        assert point.models[WORKLOAD].macs == tw.compile(WORKLOAD).report().macs


def test_a_module_of_an_older_isa_is_rebuilt_from_its_graph(tmp_path, monkeypatch):
    module = tw.compile("matmul:8x8x8")
    module.save(tmp_path / "m.twm")
    assert tw.load(tmp_path / "m.twm").report().notes == module.report().notes
    older = module_source.ISA_VERSION
    for reader in (module_source, source):
        monkeypatch.setattr(reader, "ISA_VERSION", older + 1)
    result = tw.load(tmp_path / "m.twm").run()
    np.testing.assert_equal(result.outputs, module.run().outputs)
    assert any(f"saved with ISA {older}, was rebuilt" in note for note in result.report.notes)


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def test_a_file_from_a_newer_release_says_to_upgrade(tmp_path):
    folder = shutil.copytree(FIXTURES / "1", tmp_path / "stored")
    edit(folder / "config.toml", b"format_version = 1", b"format_version = 99")
    edit(folder / "module.twm", b"\x1a\n\x01", b"\x1a\n\x63")
    for name in ("report.json", "trace.json"):
        (folder / name).write_text(
            json.dumps(json.loads((folder / name).read_text()) | {"format_version": 99})
        )
    for name in ("tuning.db", "study/study.sqlite"):
        with closing(sqlite3.connect(folder / name)) as connection:
            connection.execute("PRAGMA user_version = 99")
    for attempt in (
        lambda: tw.Config.load(folder / "config.toml"),
        lambda: tw.load(folder / "module.twm"),
        lambda: tw.Report.load(folder / "report.json"),
        lambda: te.load_trace(folder / "trace.json"),
        lambda: tw.compile(WORKLOAD, db=folder / "tuning.db"),
        lambda: explore([WORKLOAD], folder / "space.toml", folder / "study"),
    ):
        with pytest.raises(tw.TilewrightError, match=r"(?is)99.*upgrade"):
            attempt()
