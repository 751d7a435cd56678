import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

from support.eda import require_tool
from support.programs import random_program, run_program, with_program
from tilewright.accel.assembly import parse
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Engine
from tilewright.hw_rtl.bench import ENGINES, Bench, RtlError, RtlFault
from tilewright.hw_rtl.registers import Fault, engine_register
from tilewright.sim.function import execute_program

TINY = Config.load("tiny")
COPY = "load length=4\nstore dram=8 length=4 wait=load:1\nend"


def assemble(text):
    return with_program(parse(text), TINY, np.arange(64, dtype=np.uint8))


def assert_runs_right(bench, seed):
    program, dram, entry = random_program(bench.config, seed)
    expected = dram.copy()
    execute_program(program, bench.config, expected)
    run = bench.run(dram, entry)
    assert np.array_equal(dram, expected)
    return program, run


def assert_same_trace(a, b):
    np.testing.assert_equal(dataclasses.asdict(a.trace), dataclasses.asdict(b.trace))


def test_the_trace_agrees_with_the_counters():
    with Bench(TINY) as bench:
        program, run = assert_runs_right(bench, 0)
    assert run.trace.total_cycles == run.counters["cycles"] == run.trace.retire.max()
    assert (run.trace.start <= run.trace.retire).all()
    for engine in Engine:
        own = sum(op.engine == engine for op in program)
        assert run.counters[engine_register(engine.name.lower(), "retired")] == own


def test_a_program_after_another_runs_as_if_after_a_reset():
    with Bench(TINY) as used, Bench(TINY, junk_seed=5) as fresh:
        assert_runs_right(used, 1)
        assert_same_trace(assert_runs_right(used, 2)[1], assert_runs_right(fresh, 2)[1])


@pytest.mark.parametrize("seed", range(6))
def test_back_pressure_costs_cycles_and_changes_no_result(seed):
    config = TINY.override({"dram.latency": [1, 32][seed % 2]})
    with Bench(config, back_pressure_seed=seed) as pressed, Bench(config) as free:
        slow, fast = (assert_runs_right(bench, seed)[1].trace for bench in (pressed, free))
    assert slow.total_cycles > fast.total_cycles


def test_latency_is_paid_once_for_each_round_trip_and_needs_no_build():
    dram, entry = assemble(COPY)
    before = run_program(TINY.override({"dram.latency": 500}), dram, entry).trace
    reports = []
    slower = TINY.override({"dram.latency": 600, "clock_mhz": 7})
    after = run_program(slower, dram, entry, progress=lambda *report: reports.append(report)).trace
    assert after.retire[0] - before.retire[0] == 200  # its fetch, then its data
    assert {description for description, _, _ in reports} == {"Running on the RTL"}
    assert reports[-1][1:] == (3, 3)


def test_scratchpads_start_with_junk_that_follows_the_seed():
    def stored(seed):
        dram, entry = assemble("store length=64\nend")
        run_program(TINY, dram, entry, junk_seed=seed)
        return dram[:64].tobytes()

    assert stored(0) == stored(0) != stored(1)
    assert len(set(stored(0))) > 16


def test_an_illegal_instruction_stops_the_design_and_it_runs_again():
    dram, entry = assemble(COPY)
    dram[entry + 64] = 0
    with Bench(TINY) as bench:
        with pytest.raises(RtlFault, match="instruction 1 is illegal") as caught:
            bench.run(dram, entry)
        assert caught.value.fault == Fault.ILLEGAL_INSTRUCTION
        assert_runs_right(bench, 3)


@pytest.mark.parametrize("back_pressure_seed", [None, 1])
@pytest.mark.parametrize(
    "line", ["load dram=4000 length=900", "store dram=4000 length=900", "load_weights dram=4096"]
)
def test_a_bus_error_stops_the_design_and_it_runs_again(line, back_pressure_seed):
    with Bench(TINY, back_pressure_seed=back_pressure_seed) as bench:
        with pytest.raises(RtlFault, match="outside the 4096 bytes") as caught:
            bench.run(*assemble(f"{line}\nend"))
        assert caught.value.fault == Fault.BUS_ERROR
        assert_runs_right(bench, 4)


def test_the_watchdog_prints_each_engine():
    dram, entry = assemble("load length=4000\nstore length=4 wait=load:1\nend")
    with Bench(TINY) as bench:
        with pytest.raises(RtlError) as caught:
            bench.run(dram, entry, patience_cycles=400)
        with pytest.raises(TilewrightError, match="closed"):
            bench.run(dram, entry)
    first, fetch, load, weights, compute, store = str(caught.value).splitlines()
    assert first == "the RTL hung: no instruction started or retired for 400 cycles."
    assert re.match(r"  fetch: dispatched \d of 3", fetch)
    assert load == "  load: running; retired 0 of 1; at instruction 0: load length=4000"
    assert (weights, compute) == (
        "  weights: idle; retired 0 of 0",
        "  compute: idle; retired 0 of 0",
    )
    assert store.startswith("  store: queued, waits for load; retired 0 of 2; at instruction 1")


def test_the_watchdog_lets_a_long_instruction_finish():
    dram, entry = assemble("pool output=64 kernel_height=200 kernel_width=200\nend")
    assert run_program(TINY, dram, entry).counters["compute_steps"] == 40_000


def test_an_interrupt_is_taken_long_before_a_program_ends():
    def interrupt(description, done, total):
        if description == "Running on the RTL":
            raise KeyboardInterrupt(done)

    dram, entry = assemble("pool width=4000 kernel_height=250 kernel_width=250\nend")
    with pytest.raises(KeyboardInterrupt, match="0"):
        run_program(TINY, dram, entry, progress=interrupt)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dram, entry: (dram, entry + 4), "multiple of 64"),
        (lambda dram, entry: (dram, 4096), "within the 4096 bytes"),
        (lambda dram, entry: (dram[::2], entry), "contiguous"),
        (lambda dram, entry: (dram.view(np.int32), entry), "uint8"),
    ],
)
def test_a_bad_image_is_refused(change, message):
    with pytest.raises(TilewrightError, match=message):
        run_program(TINY, *change(*assemble(COPY)))


@pytest.mark.parametrize(
    ("name", "message"), [("missing/waves.vcd", "cannot write"), ("waves.fst", "are VCD")]
)
def test_a_bad_waveform_path_is_refused(name, message, tmp_path):
    with pytest.raises(TilewrightError, match=message):
        Bench(TINY, waves=tmp_path / name)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(5))
def test_both_engines_give_the_same_bits_and_cycles(seed):
    require_tool("verilator")
    runs = []
    for engine in ENGINES:
        with Bench(TINY, engine=engine, back_pressure_seed=seed or None) as bench:
            runs.append(assert_runs_right(bench, seed)[1])
    assert_same_trace(*runs)
    assert runs[0].counters == runs[1].counters


@pytest.mark.full
@pytest.mark.parametrize("engine", ENGINES)
def test_one_waveform_holds_every_program(engine, tmp_path):
    if engine == "verilator":
        require_tool("verilator")
    path = tmp_path / "my waves.vcd"
    with Bench(TINY.override({"clock_mhz": 50}), engine=engine, waves=path) as bench:
        runs = [bench.run(*assemble(COPY)) for _ in range(2)]
    text = path.read_text()
    code = re.search(r"\$var \w+ +1 (\S+) trace_busy \$end", text)[1]
    time_ps, edges = 0, []
    for line in text.partition("$enddefinitions")[2].splitlines():
        time_ps = int(line[1:]) if line.startswith("#") else time_ps
        if line == f"1{code}" or (edges and line == f"0{code}"):
            edges.append(time_ps)
    assert np.diff(edges)[::2].tolist() == [(r.trace.total_cycles + 1) * 20_000 for r in runs]


@pytest.mark.full
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("engine", ENGINES)
def test_a_waveform_that_fills_the_disk_is_an_error(engine):
    if engine == "verilator":
        require_tool("verilator")
    with pytest.raises(TilewrightError, match="cannot write the waveform: No space left"):
        with Bench(TINY, engine=engine, waves="/dev/full") as bench:
            bench.run(*assemble(COPY))
