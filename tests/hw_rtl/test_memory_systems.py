"""The simulator against the RTL over the keys of the DRAM, the bus and the queues."""

import dataclasses

import numpy as np
import pytest

from support.memory_systems import random_bus_keys, random_dram_keys
from support.programs import random_program, run_program, with_program
from tilewright.accel.config import Config
from tilewright.accel.dram_standards import STANDARDS
from tilewright.accel.isa import End, Engine, Load, LoadParameters, LoadWeights, Pool, Store
from tilewright.hw_rtl.bench import Bench
from tilewright.hw_rtl.bench.watchdog import patience_cycles
from tilewright.sim.function import execute_program
from tilewright.sim.timing import time_program

TINY = Config.load("tiny")


def design(bus, outstanding, queues, **gemm):
    keys = {
        "gemm": {"block_in": 4, "block_out": 4} | gemm,
        "dram": {"bytes_per_cycle": bus, "outstanding_bursts": outstanding},
        "queues": dict(zip(("fetch", "load", "weights", "store", "compute"), queues, strict=True)),
        "units": {"alu": False},
    }
    name = f"bus{bus}-{outstanding}outstanding"
    return pytest.param(TINY.override(keys), id=name, marks=pytest.mark.full)


DESIGNS = [
    pytest.param(TINY, id="tiny"),
    design(bus=2, outstanding=2, queues=(1, 1, 1, 1, 1)),
    design(bus=2, outstanding=62, queues=(7, 64, 3, 20, 2), sparsity="2:4"),
    design(bus=128, outstanding=64, queues=(64, 5, 64, 2, 33)),
    # Its rows take whole beats of the widest bus, packed too.
    design(bus=128, outstanding=1, queues=(3, 2, 2, 64, 5), block_in=8, block_out=32),
]


def assert_same_trace(model, rtl):
    np.testing.assert_equal(vars(model), vars(rtl))


def bus_fight(config, draw, count):
    program = []
    for _ in range(count):
        length, rows, first = (int(n) for n in draw.integers(1, (draw.choice([9, 700]), 6, 900)))
        waits = tuple(int(d) for d in draw.choice([0, 0, 0, 0, 0, 0, 2, 9, 255], len(Engine)))
        stride = int(draw.choice([301, 2048, 16384]))
        runs = {"dram": 101 * first, "length": length, "rows": rows, "dram_row_stride": stride}
        choices = [
            Load(**runs),
            Store(**runs),
            LoadWeights(dram=128 * first, rows=rows),
            LoadParameters(dram=128 * first, rows=rows),
            Pool(width=length),
        ]
        program.append(dataclasses.replace(choices[draw.integers(len(choices))], waits=waits))
    program.append(End())
    return program, *with_program(program, config, np.zeros(200_000, np.uint8))


@pytest.mark.parametrize("standard", ["fixed", *STANDARDS])
@pytest.mark.parametrize("config", DESIGNS)
def test_random_programs_give_the_specified_bytes_in_the_modelled_cycles(config, standard):
    for seed in range(2 if config is TINY else 6):
        timed = config.override(random_dram_keys(np.random.default_rng(seed), standard))
        program, dram, entry = random_program(timed, seed)
        expected = dram.copy()
        execute_program(program, timed, expected)
        trace = run_program(timed, dram, entry, junk_seed=seed).trace
        np.testing.assert_array_equal(dram, expected, err_msg=f"seed {seed}")
        assert_same_trace(time_program(program, timed, entry), trace)


@pytest.mark.parametrize("standard", ["fixed", *STANDARDS])
@pytest.mark.parametrize("config", DESIGNS)
def test_the_model_is_exact_when_every_engine_fights_for_the_bus(config, standard):
    for seed in range(2 if config is TINY else 5):
        draw = np.random.default_rng(seed)
        timed = config.override(random_dram_keys(draw, standard))
        with Bench(timed) as bench:
            for count in (60, 10):  # The second must not find the first one's rows open.
                program, dram, entry = bus_fight(timed, draw, count)
                assert_same_trace(time_program(program, timed, entry), bench.run(dram, entry).trace)


@pytest.mark.parametrize("config", DESIGNS[1:])
def test_the_bytes_are_the_same_under_random_back_pressure(config):
    with Bench(config.override({"dram.latency": 2}), back_pressure_seed=1) as bench:
        for seed in range(100, 105):
            program, dram, entry = random_program(config, seed)
            expected = dram.copy()
            execute_program(program, config, expected)
            bench.run(dram, entry)
            np.testing.assert_array_equal(dram, expected, err_msg=f"seed {seed}")


@pytest.mark.parametrize("seed", range(12))
def test_the_watchdog_outwaits_a_transfer_that_fetch_keeps_off_the_bus(seed):
    draw = np.random.default_rng(seed)
    slow = {"dram.outstanding_bursts": 1, "dram.latency": 1000, "dram.controller_latency": 1000}
    deep = {"queues.load": 64, "queues.compute": 64}
    config = TINY.override(random_bus_keys(draw) | random_dram_keys(draw) | slow | deep)
    program = [*[Load(length=4), Pool(waits=(1, 0, 0, 0))] * 100, End()]
    trace = time_program(program, config, 0)
    quiet_cycles = np.diff(np.sort([0, *trace.start, *trace.retire])).max()
    assert quiet_cycles < patience_cycles(program, config)
