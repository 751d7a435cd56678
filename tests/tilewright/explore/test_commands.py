import csv
import json
import re
import shlex
import warnings
from pathlib import Path

import pytest

from support.browser import collisions, hover, opened
from support.exploring import DESIGNS, MODEL, SPACE_TOML, scheduler  # noqa: F401
from support.onnx_models import floats, make_model, node, saved
from tilewright.compiler.pipeline import PIPELINES
from tilewright.explore.study import Study


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def explore(cli, scheduler):  # noqa: F811
    def explore(model, space, *options):
        Path("space.toml").write_text(space)
        where = ("--space", "space.toml", "--study", "study", "--scheduler", scheduler)
        return cli("explore", model, *where, *options)

    return explore


def test_the_table_the_files_and_run_agree_on_a_design(explore, cli):
    status, out, _ = explore(MODEL, SPACE_TOML, "--json", "study/p.json", "--csv", "p.csv")
    assert status == 0
    points = json.loads(Path("study/p.json").read_text())["points"]
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert len(points) == DESIGNS
    for point, row in zip(points, rows, strict=True):
        expected = point["overrides"] | {k: point[k] for k in ("total_cycles", "area", "pareto")}
        assert {key: row[key] for key in expected} == {k: str(v) for k, v in expected.items()}
        line = rf"^ +{point['design']} .* {point['total_cycles']:,} +{point['area']:,} "
        assert bool(re.search(line, out, re.M)) == point["pareto"]

    point = next(point for point in points if point["pareto"])
    design = f"study/pareto/design-{point['design']}.toml"
    assert cli("run", MODEL, "--config", design, "--json", "run.json")[0] == 0
    assert json.loads(Path("run.json").read_text())["total_cycles"] == point["total_cycles"]


def test_the_table_marks_a_design_that_is_unchecked_or_fits_no_part(explore):
    out = explore(MODEL, '[space]\n"gemm.block_in" = [4, 32]', "--config", "tiny")[1]
    assert re.search(r"^ +1 .*J +\?!$", out, re.M) and re.search(r"^ +0 .*J *$", out, re.M)
    assert "outside the sizes on which the area model" in out and "fits none of the" in out


def test_a_sweep_that_the_host_holds_back_says_so(explore, tmp_path):
    nodes = [node("MatMul", "x w", "y")]
    model = saved(make_model(nodes, {"x": (64, 16)}, {"w": floats(16, 16)}), tmp_path)
    space = '[space]\n"gemm.block_in" = [4, 8]\n'
    printed = explore(model, space, "--quantize", "random", "--config", "ulx3s")[1]
    assert re.search(r"Host layers take 9\d% of the fastest", printed)
    assert "Host layers" not in explore(MODEL, space, "--study", "other")[1]


def test_a_key_that_no_design_uses_gets_a_warning(explore):
    status, _, err = explore(MODEL, '[space]\n"dram.banks" = [4]\n"dram.latency" = [8]')
    assert status == 0 and "dram.banks has no effect with dram.standard = fixed" in err
    assert "dram.latency" not in err


def test_names_reach_every_output_and_contradictions_are_left_out(explore, cli):
    space = """[space]
        "gemm.dataflow" = ["broadcast", "systolic"]
        "dram.standard" = ["fixed", "ddr3-800"]
        "dram.t_ras" = ["auto", 2]"""
    files = "--json", "p.json", "--csv", "p.csv", "--html", "p.html"
    status, out, _ = explore(MODEL, space, "--rank", "silicon", *files)
    points = json.loads(Path("p.json").read_text())["points"]
    assert status == 0 and "2 left out" in out and "Silicon is an estimate at 45 nm" in out
    assert "(and 1 more): is invalid: dram.t_ras = 2" in out
    for point, row in zip(
        points, csv.DictReader(Path("p.csv").read_text().splitlines()), strict=True
    ):
        chosen = point["overrides"]
        assert {key: row[key] for key in chosen} == {k: str(v) for k, v in chosen.items()}
        is_impossible = (chosen["dram.standard"], chosen["dram.t_ras"]) == ("ddr3-800", 2)
        assert ("t_ras should be at least t_rcd" in row["reason"]) == is_impossible
        assert is_impossible or float(row["area_mm2"]) == point["area_mm2"]

    point = next(point for point in points if point["pareto"])
    design = f"study/pareto/design-{point['design']}.toml"
    assert cli("run", MODEL, "--config", design, "--json", "run.json")[0] == 0
    chip = json.loads(Path("run.json").read_text())["silicon_estimate"]
    for key in ("area_mm2", "leakage_watts", "tops_per_watt"):
        assert point[key] == pytest.approx(chip[key])
    with opened(Path("p.html").absolute()) as page:
        page.select_option("#colour", "gemm.dataflow")
        page.wait_for_selector("text=gemm.dataflow = systolic")
        assert "TOPS/W" in hover(page, "plot", point["area_mm2"], point["end_to_end_seconds"] * 1e6)


def test_pruning_pays_only_on_the_sparse_array_which_is_larger(explore):
    space = (
        '[space]\n"gemm.sparsity" = ["none", "2:4"]\n"gemm.dataflow" = ["broadcast", "systolic"]'
    )
    assert explore("matmul:256x128x64", space, "--prune", "2:4", "--json", "p.json")[0] == 0
    sparse, dense, both, _ = json.loads(Path("p.json").read_text())["points"]
    assert "cannot go with gemm.sparsity" in both["reason"]
    assert sparse["total_cycles"] < dense["total_cycles"]
    assert sparse["area_mm2"] > dense["area_mm2"] and sparse["area"] > dense["area"]
    assert "has changed, or has other options" in " ".join(
        explore("matmul:256x128x64", space)[2].split()
    )


def test_the_ranking_may_change_between_runs_of_a_study(explore):
    """A tile is so wide that either size takes the same block RAMs, but not the same silicon."""
    space = '[space]\n"sram.weight_kib" = [64, 128]\n"energy.sram_pj_per_byte" = 0'
    assert "2 evaluated in this run, 0 left out, 2 on the Pareto" in explore(MODEL, space)[1]
    out = explore(MODEL, space, "--rank", "silicon")[1]
    assert "0 evaluated in this run, 0 left out, 1 on the Pareto" in out
    assert "design-0.toml" in out


def test_the_page_follows_its_menus_also_after_back_and_saves_svg(explore, cli):
    other, space = "matmul:8x8x200", '[space]\n"gemm.block_in" = [4, 8, 16]'
    assert explore(MODEL, space, other, "--html", "p.html", "--json", "p.json")[0] == 0
    point = next(p for p in json.loads(Path("p.json").read_text())["points"] if p["pareto"])
    own = point["models"][other]
    place = own["energy_joules_estimate"] * 1e6, own["end_to_end_seconds"] * 1e6
    with opened(Path("p.html").absolute(), width=600) as page:
        whole = hover(page, "plot", point["area"], point["end_to_end_seconds"] * 1e6)
        assert f"{point['total_cycles']:,} cycles" in whole and "all models" in whole
        assert collisions(page) == []
        page.select_option("#model", label=other)
        page.select_option("#across", "energy")
        for _ in range(2):
            page.wait_for_selector(f"h1 >> text=Time of {other} against energy")
            assert [page.input_value(menu) for menu in ("#model", "#across")] == ["2", "energy"]
            assert f"{other}: " in (text := hover(page, "plot", *place))
            assert f"{own['total_cycles']:,} cycles" in text
            row = page.inner_text(f"[data-design='{point['design']}']")
            assert f"{own['total_cycles']:,}" in row.split()
            page.goto("about:blank")
            page.go_back()
            page.wait_for_selector("body[data-drawn]")
        with page.expect_download() as saving:
            page.click("text=Save as SVG")
        assert "energy (µJ)" in saving.value.path().read_text(encoding="utf-8")
        command = page.inner_text("#usage").splitlines()[0]
    assert cli(*shlex.split(command)[1:])[0] == 0


def test_the_hover_of_many_designs_on_one_point_fits_the_window(explore):
    prices = '"energy.mac_pj" = [1, 2, 3, 4]\n"energy.vector_pj" = [1, 2, 3, 4]\n'
    assert explore(MODEL, f"[space]\n{prices}", "--html", "p.html", "--json", "p.json")[0] == 0
    point = json.loads(Path("p.json").read_text())["points"][0]
    (cost,) = point["models"].values()
    parts = (
        cost["total_cycles"] / 100e6,
        cost["host_seconds_estimate"],
        cost["launch_seconds_estimate"],
    )
    assert point["end_to_end_seconds"] == pytest.approx(sum(parts))
    with opened(Path("p.html").absolute()) as page:
        text = hover(page, "plot", point["area"], point["end_to_end_seconds"] * 1e6)
    assert text.count("design ") == 9 and text.endswith("and 7 more")


def test_a_models_name_is_neither_markup_nor_a_formula(explore, cli):
    name = "=<img src=x>.twm"
    cli("compile", MODEL, "-o", name)
    explore(name, '[space]\n"gemm.block_in" = [8, 9]', "--csv", "p.csv", "--html", "p.html")
    cells = [cell for row in csv.reader(Path("p.csv").read_text().splitlines()) for cell in row]
    assert f"cycles of {name}" in cells
    assert not any(cell.startswith("=") for cell in cells)
    page = Path("p.html").read_text(encoding="utf-8")
    assert "=&lt;img src=x&gt;.twm" in page
    assert name not in page
    assert "<script src" not in page


def test_a_space_with_no_usable_design_fails_with_the_reasons(explore):
    status, out, err = explore(MODEL, SPACE_TOML, "--part", "ecp5-25f")
    assert status == 2
    assert "does not fit ecp5-25f" in out
    assert "every design was left out" in err


def test_an_sram_budget_leaves_out_the_designs_above_it(explore):
    space = '[space]\n"sram.weight_kib" = [16, 1024]'
    assert explore(MODEL, space, "--sram-kib", 500, "--json", "p.json")[0] == 0
    small, large = json.loads(Path("p.json").read_text())["points"]
    assert small["total_cycles"] > 0 and small["sram_kib"] == 256 + 16 + 32 + 24
    assert large["total_cycles"] is None and "500" in large["reason"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--best", "2"], "--best counts the designs that --verify checks"),
        (["--rank", "asic"], "--rank must be fpga or silicon, not 'asic'"),
        (["--seed", "0"], "--seed is for a search"),
        (["--set", "DRAM.latency=5"], "--set gives dram.latency, and space.toml lists its values"),
        (["--config", ""], "configuration '' is neither a file nor a preset"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(explore, options, message):
    status, _, err = explore(MODEL, SPACE_TOML, *options)
    assert status == 2
    assert message in err


def test_ctrl_c_keeps_the_points_and_says_so(explore, monkeypatch):
    space, add = '[space]\n"dram.latency" = [8, 64]', Study.add

    def add_and_interrupt(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Study, "add", add_and_interrupt)
        status, _, err = explore(MODEL, space)
    assert status == 130
    assert "The points so far are kept" in err
    monkeypatch.setattr("tilewright.explore.study.RELEASE", "99.0")
    with warnings.catch_warnings(action="default"):
        _, out, err = explore(MODEL, space)
    assert "2 in all, 1 evaluated in this run" in out
    assert "note: the first points in study were measured by Tilewright" in err


@pytest.mark.full
def test_local_workers_run_the_plugins(cli, monkeypatch):
    monkeypatch.setattr(PIPELINES, "entries", dict(PIPELINES.entries))
    Path("my plugin.py").write_text(
        "from tilewright import graph\ngraph.register_pipeline('mine', graph.get_pipeline('zero'))"
    )
    Path("space.toml").write_text('[space]\n"dram.latency" = [8]')
    where = ("--space", "space.toml", "--study", "study", "--workers", 1)
    status, out, _ = cli("explore", MODEL, *where, "--plugin", "my plugin.py", "--pipeline", "mine")
    assert (status, "0 left out" in out) == (0, True)


@pytest.mark.full
def test_verify_runs_the_best_design_on_the_rtl(explore):
    space = '[space]\n"dram.latency" = [8, 64]'
    status, out, _ = explore(MODEL, space, "--config", "tiny", "--verify")
    assert status == 0
    assert re.search(rf"design 0, {MODEL}: [\d,]+ cycles on the RTL .* the bits agree", out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--part", "xc7z20"], "Did you mean 'xc7z020'"),
        (["--part", "xc7z020", "--fmax"], "cannot route xc7z020"),
        (["--no-route"], "--no-route shortens --fmax"),
        (["--json", "missing/s.json"], "its folder does not exist"),
    ],
)
def test_synth_refuses_bad_options_before_the_long_work(cli, options, message):
    status, _, err = cli("synth", *options)
    assert status == 2
    assert message in err


@pytest.mark.full
def test_synth_sums_its_units_and_says_what_does_not_fit(cli):
    status, out, _ = cli("synth", "--config", "tiny", "--part", "ecp5-25f", "--json", "s.json")
    figures = json.loads(Path("s.json").read_text())
    assert (status, figures["fits"]) == (0, False)
    assert f"{figures['dsps']} DSPs of 28" in out
    assert figures.keys() >= {"format_version", "config", "tool", "family", "part", "latches"}
    for resource in ("luts", "ffs", "dsps", "brams"):
        assert figures[resource] == sum(unit[resource] for unit in figures["units"].values()) > 0
