"""The timing model on programs short enough to work out on paper. Its agreement with the RTL is
tested in hw_rtl/test_random_programs.py."""

import numpy as np
import pytest

from support.programs import random_program
from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import End, Engine, Gemm, Load, LoadWeights, Result, Store
from tilewright.accel.timing import COMPUTE_LATENCY
from tilewright.sim.timing import time_program

DEFAULT = Config.load("default")


def timed(*program, config=DEFAULT):
    return time_program([*program, End()], config, entry=0)


def test_an_empty_program_costs_one_round_of_fetches():
    trace = timed()
    # The address is out in cycle 1. After the last beat: three cycles to dispatch, two to start.
    assert trace.total_cycles == 1 + 32 + (8 * DEFAULT.queues.fetch - 1) + 3 + 2
    assert (trace.dram_read_bytes, trace.dram_write_bytes) == (64 * DEFAULT.queues.fetch, 0)


@pytest.mark.parametrize(("result", "turns"), [(Result.INT8, 1), (Result.INT32, 4)])
def test_compute_instructions_follow_each_other_after_their_steps_and_a_drain(result, turns):
    op = Gemm(height=10, width=10, depth=64, channels=32, result=result)
    assert np.diff(timed(op, op).start)[0] == 10 * 10 * 4 * 2 + turns - 1 + COMPUTE_LATENCY


def test_a_wait_holds_an_instruction_until_the_cycle_after_the_retirement():
    trace = timed(Load(length=4000), Load(length=4000), Gemm(waits=(2, 0, 0, 0)))
    assert trace.start[2] == trace.retire[0] + 1 < trace.retire[1]
    assert trace.stalls[2].argmax() == Engine.LOAD


def test_a_full_queue_holds_up_the_other_engines():
    slow = [Gemm(height=100, width=10)] * (DEFAULT.queues.compute + 2)
    trace = timed(*slow, Load())
    assert trace.start[len(slow)] > trace.start[1]
    assert trace.stalls[len(slow)].argmax() == len(Engine)


@pytest.mark.parametrize("op", [LoadWeights(rows=8), Load(length=2048), Store(length=2048)])
def test_consecutive_transfers_keep_the_bus_full(op):
    trace = timed(*[op] * 100)
    assert (trace.dram_read_bytes + trace.dram_write_bytes) / 8 > 0.995 * trace.total_cycles


def test_short_runs_are_limited_by_eight_bursts_a_round_trip():
    def cycles(rows):
        return timed(Load(length=8, rows=rows, dram_row_stride=64)).total_cycles

    assert cycles(1600) - cycles(800) == 100 * (32 + 1)


def test_an_unaligned_run_pays_for_whole_beats():
    assert timed(Store(dram=7, length=10)).dram_write_bytes == 24


@pytest.mark.parametrize("seed", range(5))
def test_every_idle_cycle_has_a_cause(seed):
    program, _, entry = random_program(DEFAULT, seed)
    trace = time_program(program, DEFAULT, entry)
    for engine in Engine:
        own = [index for index, op in enumerate(program) if op.engine == engine]
        idle = trace.start[own] - [0, *(trace.retire[own][:-1] + 1)]
        assert trace.stalls[own].sum(axis=1).tolist() == np.maximum(idle, 0).tolist()


@pytest.mark.parametrize(
    ("program", "entry", "message"),
    [
        ([], 0, "needs one 'end'"),
        ([End(), Load()], 0, "needs one 'end'"),
        ([End()], 8, "entry = 8 is not a multiple of 64"),
    ],
)
def test_a_program_that_could_not_run_is_refused(program, entry, message):
    with pytest.raises(TilewrightError, match=message):
        time_program(program, DEFAULT, entry)
