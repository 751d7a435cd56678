"""The RTL against the instruction set's semantics, and the timing model against the RTL."""

import dataclasses

import numpy as np
import pytest

from support.board import power_on
from support.circuits import SMALL
from support.programs import random_program, run_program, with_program
from tilewright.accel.config import Config
from tilewright.accel.isa import End, Engine, Gemm, Load, LoadParameters, LoadWeights, Pool, Store
from tilewright.accel.machine import machine_of
from tilewright.accel.trace import FETCH
from tilewright.hw_rtl.bench import Bench, RtlFault, first_difference
from tilewright.hw_rtl.bench.library import Outcome
from tilewright.hw_rtl.registers import (
    FAULT_SHIFT,
    Control,
    Fault,
    Status,
    engine_register,
    stall_register,
)
from tilewright.sim.function import execute_program
from tilewright.sim.timing import time_program

TINY = Config.load("tiny")
LATENCIES = (32, 1, 5, 200, 3)


def design(block_in, block_out, lanes, bus, banks, kib=32, sums_kib=8, marks=pytest.mark.full):
    keys = {
        "gemm": {"block_in": block_in, "block_out": block_out},
        "vector": {"lanes": lanes},
        "dram": {"bytes_per_cycle": bus},
        "sram": {"activation_banks": banks, "activation_kib": kib, "weight_kib": kib},
    }
    keys["sram"]["accumulator_kib"] = sums_kib
    name = f"{block_in}x{block_out}-{lanes}lanes-bus{bus}-{kib}KiB"
    return pytest.param(TINY.override(keys), id=name, marks=marks)


def without(*units, marks=pytest.mark.full):
    config = TINY.override({f"units.{unit}": False for unit in units})
    return pytest.param(config, id=f"no-{'-'.join(units)}", marks=marks)


def with_array(keys, block_in, block_out, lanes, marks=pytest.mark.full):
    sizes = {"gemm.block_in": block_in, "gemm.block_out": block_out, "vector.lanes": lanes}
    name = f"{'-'.join(map(str, keys.values()))}-{block_in}x{block_out}-{lanes}lanes"
    return pytest.param(TINY.override(keys | sizes), id=name, marks=marks)


SYSTOLIC = {"gemm.dataflow": "systolic"}
SPARSE = {"gemm.sparsity": "2:4"}
DESIGNS = [
    pytest.param(TINY, id="tiny"),
    design(4, 8, lanes=4, bus=64, banks=4, marks=()),
    design(12, 12, lanes=16, bus=8, banks=4, kib=96),
    design(20, 24, lanes=8, bus=64, banks=8, kib=37),
    design(128, 4, lanes=4, bus=16, banks=16, kib=16),
    design(4, 124, lanes=4, bus=4, banks=4, kib=23),
    design(4, 128, lanes=128, bus=32, banks=4, kib=192),
    pytest.param(Config.load("default"), id="default", marks=pytest.mark.full),
    pytest.param(Config.load("large"), id="large", marks=pytest.mark.full),
    design(4, 4, lanes=16, bus=32, banks=8, kib=4096),  # Many instructions take two words.
    design(64, 4, lanes=4, bus=8, banks=16, kib=16),
    design(4, 64, lanes=4, bus=16, banks=4, kib=64),
    design(4, 64, lanes=64, bus=8, banks=4, kib=64),
    pytest.param(SMALL.override({"units.alu": False}), id="narrow-turns", marks=pytest.mark.full),
    # Its accumulator scratchpad has more rows than its activation scratchpad has bytes.
    design(4, 4, lanes=4, bus=4, banks=4, kib=16, sums_kib=1024),
    without("pool", "elementwise", "lookup", "move", "alu", "line_buffers", "unpacker", marks=()),
    without("pool", "elementwise", "lookup"),
    without("pool", "lookup", "alu"),
    with_array(SYSTOLIC, 4, 8, lanes=4),
    with_array(SYSTOLIC | {"units.alu": False}, 20, 4, lanes=4),
    with_array(SYSTOLIC, 12, 12, lanes=12),
    with_array({"fpga.array_dsps": 13}, 8, 4, lanes=4),
    with_array(SYSTOLIC | {"fpga.array_dsps": 0}, 4, 4, lanes=4),
    with_array(SPARSE, 4, 8, lanes=4),
    with_array(SPARSE | {"dram.bytes_per_cycle": 2}, 12, 4, lanes=4),
    with_array(SPARSE | {"dram.bytes_per_cycle": 16}, 4, 12, lanes=4),
]


def expected_dram(program, config, dram):
    expected = dram.copy()
    execute_program(program, config, expected)
    return expected


def assert_same_trace(model, rtl):
    for field in dataclasses.fields(model):
        values = getattr(model, field.name), getattr(rtl, field.name)
        np.testing.assert_array_equal(*values, err_msg=field.name)


@pytest.mark.parametrize("config", DESIGNS)
def test_random_programs_give_the_specified_bytes_in_the_modelled_cycles(config):
    for seed in range(30):
        timed = config.override({"dram.latency": LATENCIES[seed % len(LATENCIES)]})
        program, dram, entry = random_program(timed, seed)
        actual = dram.copy()
        run = run_program(timed, actual, entry, junk_seed=seed)
        agrees = np.array_equal(actual, expected_dram(program, timed, dram))
        assert agrees, f"seed {seed}: {first_difference(timed, dram, entry)}"
        assert_same_trace(time_program(program, timed, entry), run.trace)


@pytest.mark.parametrize("config", DESIGNS)
def test_programs_run_back_to_back_under_random_back_pressure(config):
    with Bench(config.override({"dram.latency": 2}), back_pressure_seed=1) as bench:
        for seed in range(100, 110):
            program, dram, entry = random_program(config, seed)
            expected = expected_dram(program, config, dram)
            bench.run(dram, entry)
            np.testing.assert_array_equal(dram, expected, err_msg=f"seed {seed}")


@pytest.mark.parametrize("latency", [1, 32, 1000])
def test_the_model_is_exact_when_every_engine_fights_for_the_bus(latency):
    config, draw = TINY.override({"dram.latency": latency}), np.random.default_rng(latency)
    program = []
    for _ in range(300 if latency < 1000 else 40):
        length, rows, first = (int(n) for n in draw.integers(1, (200, 6, 9000)))
        waits = tuple(int(d) for d in draw.choice([0, 0, 0, 0, 1, 2, 9, 255], len(Engine)))
        runs = {"dram": first, "length": length, "rows": rows, "dram_row_stride": 301}
        choices = [
            Load(**runs),
            Store(**runs),
            LoadWeights(dram=4 * first, rows=rows),
            LoadParameters(dram=4 * first, rows=rows),
            Pool(width=length),
        ]
        program.append(dataclasses.replace(choices[draw.integers(len(choices))], waits=waits))
    program.append(End())
    dram, entry = with_program(program, config, np.zeros(40_000, np.uint8))
    assert_same_trace(time_program(program, config, entry), run_program(config, dram, entry).trace)


def test_the_counters_account_for_every_cycle_of_every_engine():
    program, dram, entry = random_program(TINY, seed=0)
    run = run_program(TINY, dram, entry)
    counters, trace = run.counters, run.trace
    assert counters["cycles"] == trace.total_cycles
    unit_of, engines = machine_of(TINY).unit_of, machine_of(TINY).engines
    computes = [op for op in program if op.engine == Engine.COMPUTE]
    assert counters["compute_steps"] == sum(unit_of[type(op)].steps(op, TINY) for op in computes)
    for engine, name in enumerate(engines):
        own = [index for index, op in enumerate(program) if op.engine == engine]
        stalls = [counters[stall_register(name, cause)] for cause in (*engines, "fetch")]
        traced = trace.stalls[own].sum(axis=0)
        traced[FETCH] += trace.total_cycles - trace.retire[own[-1]]
        assert stalls == traced.tolist()
        assert counters[engine_register(name, "retired")] == len(own)
        assert counters[engine_register(name, "busy")] + sum(stalls) == trace.total_cycles + 1


@pytest.mark.parametrize("stray", [Load, Store, LoadWeights])
def test_a_bus_error_amid_other_work_leaves_the_design_fit_to_run_again(stray):
    busy = [Gemm(height=50, width=50), Store(length=900), LoadWeights(rows=30)]
    faulty = [*busy, stray(dram=1 << 20), Load(length=900), *busy, End()]
    program, dram, entry = random_program(TINY, seed=1)
    expected = expected_dram(program, TINY, dram)
    with Bench(TINY) as bench:
        with pytest.raises(RtlFault) as stopped:
            bench.run(*with_program(faulty, TINY, np.zeros(4096, np.uint8)))
        assert stopped.value.fault == Fault.BUS_ERROR
        assert_same_trace(time_program(program, TINY, entry), bench.run(dram, entry).trace)
    np.testing.assert_array_equal(dram, expected)


@pytest.mark.parametrize("back_pressure_seed", [None, 1])
def test_an_abort_at_any_moment_leaves_the_bus_clean_and_the_design_fit_to_run(back_pressure_seed):
    """The bench raises an error for a broken AXI rule, or an interrupt with bursts outstanding."""
    design = power_on(TINY, back_pressure_seed)
    design.write("interrupt_enable", 1)

    def start(dram, entry):
        design.attach(dram, 0)
        design.write("entry", entry)
        design.write("control", Control.CLEAR | Control.START)

    def status_at_the_end():
        while (outcome := design.await_interrupt(100_000)) == Outcome.RUNNING:
            pass
        assert outcome == Outcome.DONE
        return design.read("status")

    program, dram, entry = random_program(TINY, seed=2)
    expected, cycles = (
        expected_dram(program, TINY, dram),
        time_program(program, TINY, entry).total_cycles,
    )
    for moment in np.linspace(0, 0.9 * cycles, 12):
        start(dram.copy(), entry)
        while design.read("cycles") < moment:
            pass
        design.write("control", Control.ABORT)
        assert status_at_the_end() == Status.ERROR | Fault.ABORTED << FAULT_SHIFT
        design.write("control", Control.ABORT)  # While idle, it must not reach the next run.
        start(again := dram.copy(), entry)
        assert status_at_the_end() == Status.DONE
        assert back_pressure_seed or design.read("cycles") == cycles
        np.testing.assert_array_equal(again, expected)
