"""Plug-in units, through every command."""

import csv
import io
import json
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from support.eda import require_compiler
from support.programs import random_program, run_program, with_program
from support.shared import shared
from support.units import EXAMPLE, ScaledSquare, load_example, peak_unit, row_unit, squares
from tilewright import graph, hw, te
from tilewright.accel import hazards
from tilewright.accel.assembly import listing, parse
from tilewright.accel.codec import decode, encode
from tilewright.accel.config_file import to_toml
from tilewright.accel.isa import End, Load, Lookup, Store
from tilewright.accel.machine import machine_of
from tilewright.accel.sampling import random_instruction
from tilewright.compiler.accelerator.codegen.synchronize import synchronize
from tilewright.explore import explore
from tilewright.hardware.verification import verify
from tilewright.hw_rtl.registers import REGISTERS, register_map
from tilewright.sim.function import execute_program
from tilewright.sim.timing import time_program

FULL = pytest.mark.full
PRESETS = ["tiny", pytest.param("large", marks=FULL)]
SHAPE = (1, 9, 11, 37)


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs the example, which leaves ratios.twm here, and forgets its unit."""
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    hw.unregister_unit("divider")
    return capsys.readouterr().out


def register_three():
    """Two share the compute engine with the built-in units, and one has an engine of its own."""
    hw.register_unit(row_unit("beside", 130, on="side", depth=9))
    hw.register_unit(row_unit("within", 140))
    return load_example()["Ratio"]


def mixed_model(ratio):
    builder = graph.GraphBuilder("mixed")
    a, b = (builder.input(name, SHAPE, "int8") for name in "ab")
    builder.output("y", builder.apply(ratio(), builder.apply(ScaledSquare(), a), b))
    builder.output("z", builder.apply(ScaledSquare(), b))
    return builder.build()


def test_the_example_is_short_and_its_model_divides(example, cli, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) <= 150
    assert re.search(r"divider unit +36,\d\d\d", example)  # 4,500 vectors, of 8 cycles each.
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 1, 30, 30, 40), "int8")
    np.savez("in.npz", a=a, b=b)
    expected = np.floor(np.clip(a / np.maximum(b, 1) * 128, 0, 127))
    for options in (["--device", "rtl"], ["--set", "units.divider=false"], []):
        files = "--input", "in.npz", "--output", "out.npz", "--json", "report.json"
        assert cli("run", "ratios.twm", "--plugin", EXAMPLE, *files, *options)[0] == 0
        np.testing.assert_array_equal(np.load("out.npz")["y"], expected)
        (layer,) = json.loads((tmp_path / "report.json").read_text())["layers"]
        assert layer["device"] == ("host" if "--set" in options else "accel")
    status, out, _ = cli("verify", "ratios.twm", "--plugin", EXAMPLE)
    assert status == 0 and "+0.00%" in out


def test_a_module_that_needs_an_unregistered_unit_says_which(example, cli):
    assert cli("run", "ratios.twm") == (
        2,
        "",
        "error: ratios.twm: it needs the unit 'divider', which is not registered. First import "
        "the file that registers it, or give that file to --plugin.\n",
    )
    status, _, error = cli("run", "resnet8", "--set", "units.divider=true")
    assert status == 2 and "If 'divider' is a plug-in unit, it is not registered" in error


def test_a_module_keeps_the_units_that_it_was_saved_with(tmp_path):
    tw.compile("matmul:8x8x8").save(tmp_path / "before.twm")
    hw.register_unit(row_unit("row", 130, on="side"))
    assert machine_of(tw.load(tmp_path / "before.twm").config).plug_ins == ()
    tw.compile("matmul:8x8x8", tw.Config().override({"units.row": False})).save(
        tmp_path / "off.twm"
    )
    hw.unregister_unit("row")
    assert tw.load(tmp_path / "off.twm").config == tw.Config()


def test_a_unit_without_rtl_is_weighed_against_a_design_that_never_had_it(cli, tmp_path):
    never_added = tw.compile(squares(), "tiny")
    never_added.save(tmp_path / "before.twm")
    unit = row_unit("row", 130)
    unit.component = None
    hw.register_unit(unit)
    built = tw.compile(squares(), "tiny")
    left_out = tw.compile(squares(), built.config.override({"units.row": False}))
    cycles = [x.report().total_cycles for x in (left_out, tw.load(tmp_path / "before.twm"))]
    assert cycles == [never_added.report().total_cycles] * 2
    assert "row unit" in str(built.report())
    x = np.random.default_rng(0).integers(-128, 128, (1, 6, 500), "int8")
    expected = np.minimum(x.astype(int) ** 2 >> 6, 127)
    np.testing.assert_array_equal(built.run(x).outputs["y"], expected)
    status, _, error = cli("rtl", "-o", tmp_path / "verilog")
    assert status == 2 and "the unit 'row' has no `component`" in error


def column_peaks(shape):
    """The maximum over all axes but the last."""
    x, axes = te.placeholder(shape, "int8", "x"), [te.reduce_axis(n) for n in shape[:-1]]
    return te.kernel([x], te.compute(shape[-1:], lambda i: te.max(x[(*axes, i)], axes), "y"))


@pytest.mark.parametrize(
    ("shape", "is_on_the_unit"),
    [((21, 3000), True), ((900, 600), True), ((3000, 16), False), ((40, 40, 24), False)],
)
def test_a_unit_gets_whole_reductions_or_none(shape, is_on_the_unit):
    hw.register_unit(peak_unit())
    x = np.random.default_rng(0).normal(0, 25, shape).clip(-128, 127).astype("int8")
    function = tw.build(column_peaks(shape), device="sim", config="tiny")
    np.testing.assert_array_equal(function(x), x.reshape(-1, shape[-1]).max(axis=0))
    assert ("peak " in function.assembly) == is_on_the_unit


def test_a_units_reduction_passes_its_check_and_no_schedule_may_split_it():
    hw.register_unit(peak_unit())
    peak = te.accelerator_intrinsic("peak", "tiny")
    te.check_intrinsic(peak, config="tiny")

    s = te.Schedule(column_peaks((20, 8)))
    column, row = s.loops("y")
    outer, inner = s.split(row, 10)
    s.reorder(outer, column, inner)
    load, store = s.cache_read("y", "x", "activation"), s.cache_write("y", "activation")
    s.tensorize(column, peak)
    s.tensorize(s.own_loops(load)[0], te.accelerator_intrinsic("load", "tiny"))
    s.tensorize(s.own_loops(store)[0], te.accelerator_intrinsic("store", "tiny"))
    with pytest.raises(tw.TilewrightError, match="peak takes a whole reduction in one call"):
        tw.build(s, device="sim", config="tiny")


def test_the_report_names_a_unit_that_no_layer_uses():
    hw.register_unit(peak_unit())
    hw.register_unit(row_unit("within", 140))
    (note,) = tw.compile(squares(), "tiny").report().notes
    assert note.startswith("No layer uses the unit 'peak'")
    without = tw.Config.load("tiny").override({"units.peak": False})
    assert not tw.compile(squares(), without).report().notes


def test_the_dump_has_the_expression_that_units_are_offered(tmp_path):
    builder = graph.GraphBuilder("best")
    scores = builder.input("x", (1, 5, 64), "int8")
    builder.output("y", builder.apply(graph.op("arg_max", axis=1), scores, name="best"))
    tw.compile(builder.build(), "tiny", dump=tmp_path)
    loops, scheduled = (
        next(tmp_path.glob(f"*-{x}.txt")).read_text() for x in ("loops", "scheduled")
    )
    own, offered = loops.split("# best, as the accelerator is offered it")
    assert "positions[" not in own and "positions[" in offered and "positions[" in scheduled


def test_a_command_says_that_a_saved_module_leaves_a_new_unit_out(cli, tmp_path):
    tw.compile(squares(), "tiny").save(module := tmp_path / "before.twm")
    hw.register_unit(row_unit("row", 130))
    _, out, err = cli("run", module)
    assert "row unit" not in out and "without the unit 'row'; --set units.row=true adds it" in err
    _, out, err = cli("run", module, "--set", "units.row=true")
    assert "row unit" in out and not err
    assert not cli("run", module, "--set", "units.row=false")[2]


def test_a_comparison_says_that_its_areas_leave_a_unit_out():
    without = tw.compile(squares(), "tiny").report()
    hw.register_unit(row_unit("row", 130))
    compared = str(tw.Comparison(without, tw.compile(squares(), "tiny").report()))
    assert "area (mm2, estimate) without row" in compared


def test_a_report_with_a_unit_opens_in_every_form_without_it(example, cli, tmp_path):
    cli("run", "ratios.twm", "--plugin", EXAMPLE, "--json", "report.json")
    hw.unregister_unit("divider")
    report, plain = tw.Report.load("report.json"), tw.compile("matmul:8x8x8").report()
    cycles = dict(report.breakdown)["units.divider"]
    assert 36_000 < cycles == report.causes["units.divider"] < report.total_cycles
    assert (report.format_version, plain.format_version) == (2, 1)
    assert "the bottleneck is the divider unit" in report.summary
    assert "latency 32, with divider" in " ".join(str(report).split())
    (row,) = csv.DictReader(io.StringIO(report.to_csv()))
    assert int(row["units.divider"]) == cycles
    for page in (report.to_html(), tw.Comparison(plain, report).to_html()):
        assert "divider unit" in page


@pytest.mark.parametrize("preset", PRESETS)
def test_several_units_at_once_pass_their_checks_and_run_a_model(preset):
    module = tw.compile(mixed_model(register_three()), preset)
    for name in ("beside", "within", "divider"):
        assert len(hw.check_unit(name, config=preset, count=30)) == 30
    te.check_intrinsic(te.accelerator_intrinsic("divide", preset), config=preset, device="rtl")

    a, b = np.random.default_rng(0).integers(-128, 128, (2, *SHAPE), "int8")
    result = module.run({"a": a, "b": b}, device="rtl")
    a, b = a.astype(int), b.astype(int)
    ratio = np.minimum(np.minimum(a * a // 64, 127) * 128 // np.maximum(b, 1), 127)
    np.testing.assert_equal(result.outputs, {"y": ratio, "z": np.minimum(b * b // 64, 127)})
    assert result.report.layers == module.report().layers
    assert {layer.device for layer in result.report.layers} == {"accel"}
    assert verify(module).problems == []

    # A cycle in which both engines work counts for the compute engine alone.
    engines, parts = result.report.detailed().details.engines, dict(result.report.breakdown)
    busy = {
        name: {c for run in zip(e.start, e.retire, strict=True) for c in range(run[0], run[1] + 1)}
        for name, e in engines.items()
    }
    assert parts["units.divider"] == pytest.approx(len(busy["compute"]), abs=3)
    assert parts["units.beside"] == pytest.approx(len(busy["side"] - busy["compute"]), abs=3)
    assert busy["side"]


@pytest.mark.parametrize("preset", PRESETS)
def test_random_programs_over_five_engines_give_the_simulators_bytes_and_trace(preset):
    register_three()
    config, random = tw.Config.load(preset), np.random.default_rng(0)
    machine, whole = machine_of(config), config.sram.activation_kib * 1024
    choices = [(unit, cls) for unit in machine.plug_ins for cls in unit.instructions]
    choices.append((machine.unit_of[Lookup], Lookup))
    program = [Load(length=whole)]
    for step in range(150):
        program.append(random_instruction(*choices[random.integers(len(choices))], config, random))
        if random.random() < 0.3:
            address = int(random.integers(whole - 100))
            program.append((Load, Store)[step % 2](dram=100 * step, address=address, length=100))
    program = synchronize([*program, Store(length=whole), End()], config)
    hazards.check(program, config)
    assert parse(listing(program, config), config) == decode(encode(program, config), config)
    assert re.search(r"wait=\S*side:", listing(program, config))

    dram, entry = with_program(program, config, random.integers(0, 256, whole))
    expected = dram.copy()
    execute_program(program, config, expected)
    measured = run_program(config, dram, entry).trace
    np.testing.assert_array_equal(dram, expected)
    np.testing.assert_equal(vars(time_program(program, config, entry)), vars(measured))


def test_programs_and_drivers_for_four_engines_work_on_a_design_with_five():
    program, dram, _ = random_program(tw.Config.load("tiny"), seed=0)
    register_three()
    config = tw.Config.load("tiny")
    assert {len(op.waits) for op in program} == {4}
    hazards.check(program, config)
    dram, entry = with_program(program, config, dram)
    expected = dram.copy()
    execute_program(program, config, expected)
    run = run_program(config, dram, entry)
    np.testing.assert_array_equal(dram, expected)
    assert run.trace.total_cycles == time_program(program, config, entry).total_cycles
    registers = register_map(machine_of(config).engines)
    assert all(registers[name].offset == REGISTERS[name].offset for name in REGISTERS)


def test_a_race_with_a_units_own_engine_is_refused():
    hw.register_unit(row_unit("row", 130, on="side"))
    text = "row_square target=64 length=8\nstore address=64 length=8 {}\nend"
    with pytest.raises(tw.TilewrightError, match="needs a wait on the side engine"):
        tw.assemble(text.format(""))
    assert "wait=side:1" in str(tw.assemble(text.format("wait=side:1")))


def test_config_and_rtl_take_a_plug_in(cli, tmp_path):
    status, out, _ = cli("config", "tiny", "--plugin", EXAMPLE)
    assert status == 0 and re.search(r"(?m)^divider = true +# a plug-in unit", out)
    assert cli("rtl", "--config", "tiny", "--plugin", EXAMPLE, "-o", tmp_path)[0] == 0
    assert "divider_unit" in (tmp_path / "tilewright.v").read_text()
    assert (tmp_path / "config.toml").read_text() == to_toml(tw.Config.load("tiny")) == out


@FULL
def test_the_exported_bench_runs_a_model_on_several_units(cli, tmp_path):
    require_compiler()
    tw.compile(mixed_model(register_three()), "tiny").save(tmp_path / "model.twm")
    assert cli("rtl", tmp_path / "model.twm", "-o", tmp_path / "out")[0] == 0
    done = subprocess.run(["make"], cwd=tmp_path / "out", capture_output=True, text=True)
    assert "PASS" in done.stdout, done.stdout + done.stderr


@FULL
def test_synth_gives_the_unit_a_row(cli, tmp_path):
    status, out, _ = cli("synth", "--config", "tiny", "--plugin", EXAMPLE, "--json", tmp_path / "f")
    figures = json.loads((tmp_path / "f").read_text())
    assert status == 0 and "divider" in out
    assert figures["units"]["divider"]["ffs"] >= 8 * 4 * 7  # Four 7-bit registers in each lane.
    assert figures["luts"] == sum(unit["luts"] for unit in figures["units"].values())


@FULL
def test_synth_for_a_library_counts_the_unit_that_the_fast_model_leaves_out(cli, tmp_path):
    options = "--plugin", EXAMPLE, "--liberty", shared("technology/sg13g2.lib")
    status, out, _ = cli("synth", "--config", "tiny", *options, "--json", tmp_path / "f")
    divider = json.loads((tmp_path / "f").read_text())["units"]["divider"]
    assert status == 0 and "NAND2s without divider" in " ".join(out.split())
    assert divider["logic_area_um2"] > 8 * 4 * 7 * 47.1744  # Its registers alone.
    assert divider["period_ns"] > 0


def test_explore_weighs_a_unit_that_is_in_no_file_and_notices_when_it_changes(tmp_path):
    def run():
        space = {"space": {"units.row": [True, False]}}
        plugin = tmp_path / "my_operators.py"
        plugin.write_text("import support.units")
        return explore(squares(), space, tmp_path, config="tiny", workers=1, preload=[plugin])

    never_added = tw.compile(squares(), "tiny").report()
    hw.register_unit(row_unit("row", 130))
    result = run()
    without, built = result.points
    assert (without.uncounted_units, built.uncounted_units) == ([], ["row"])
    assert built.total_cycles == tw.compile(squares(), "tiny").report().total_cycles
    assert without.end_to_end_seconds == never_added.end_to_end_seconds
    assert built.area > without.area
    assert machine_of(result.config(without)).plug_ins == ()
    hw.register_unit(row_unit("row", 130))
    assert run().evaluated == 0
    for change in ({"depth": 1}, {"error": 1}):
        hw.register_unit(row_unit("row", 130, **change))
        with pytest.raises(tw.TilewrightError, match="before the unit 'row' was changed"):
            run()


def test_running_on_the_simulator_does_not_import_amaranth():
    code = "import sys, tilewright as tw; tw.compile('matmul:8x8x8').run(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "amaranth" not in done.stdout.split()
