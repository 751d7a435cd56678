import itertools
from dataclasses import replace

import numpy as np
import pytest

from support.programs import random_program, synchronise
from tilewright.accel.assembly import parse
from tilewright.accel.config import Config
from tilewright.accel.hazards import HazardError, check
from tilewright.accel.isa import MAX_WAIT, End, Engine, Load
from tilewright.sim.function import execute_program

TINY = Config.load("tiny")  # eight banks of 4096 bytes


def verdict(*lines, dram_bytes=None):
    try:
        check(parse("\n".join([*lines, "end"])), TINY, dram_bytes)
    except HazardError as error:
        return str(error)
    return "safe"


@pytest.mark.parametrize("seed", range(4))
def test_deleting_or_loosening_any_needed_wait_fails(seed):
    program = synchronise(random_program(TINY, seed)[0], TINY)
    check(program, TINY)
    needed = [(i, e) for i, op in enumerate(program) for e in Engine if op.waits[e]]
    assert len(needed) > 10
    for index, engine in needed:
        for distance in (0, program[index].waits[engine] + 1):
            waits = list(program[index].waits)
            waits[engine] = distance
            broken = program.copy()
            broken[index] = replace(program[index], waits=tuple(waits))
            with pytest.raises(HazardError, match=f"^instruction {index} "):
                check(broken, TINY)


@pytest.mark.parametrize("seed", range(4))
def test_a_checked_program_gives_one_result_in_any_order_that_its_waits_allow(seed):
    program, dram, _ = random_program(TINY, seed)
    check(program, TINY, dram.size)
    queues, random = {engine: [] for engine in Engine}, np.random.default_rng(seed)
    for op in program:
        awaited = [len(queues[e]) + 1 - op.waits[e] if op.waits[e] else 0 for e in Engine]
        queues[op.engine].append((op, awaited))
    done, shuffled = np.zeros(len(Engine), int), []
    while len(shuffled) < len(program):
        engine = Engine(random.integers(len(Engine)))
        if done[engine] < len(queues[engine]):
            op, awaited = queues[engine][done[engine]]
            if (done >= awaited).all():
                shuffled.append(op)
                done[engine] += 1
    assert shuffled != program
    expected = dram.copy()
    execute_program(program, TINY, expected)
    execute_program(shuffled, TINY, dram, junk_seed=1)
    assert np.array_equal(dram, expected)


def test_a_race_names_both_instructions_the_memory_and_the_ranges():
    assert verdict("load length=64", "store dram=4096 address=63 length=2") == (
        "instruction 1 (store) reads activation bytes 63 to 64 while instruction 0 (load) writes "
        "activation bytes 0 to 63. The ranges overlap, so instruction 1 needs a wait on the load "
        "engine."
    )


@pytest.mark.parametrize(
    ("first", "second", "wait", "message"),
    [
        ("store dram=9", "load dram=9 address=1", "store", "dram bytes 9 to 9"),
        ("load dram=9", "store dram=9 address=1", "load", "dram bytes 9 to 9"),
        ("store dram=63", "load_weights", "store", "dram bytes 0 to 63"),
        ("load_weights row=2", "gemm weights=2 output=1", "weights", "weight bytes 128 to 191"),
        ("gemm output=1", "load_parameters", "compute", "parameter bytes 0 to 95"),
        ("load address=4096", "pool output=8191", "load", "Bank 1 has one write port"),
        ("load address=4095 length=2", "pool output=5000", "load", "Bank 1 has one write port"),
        ("pool input=9000 output=1", "store address=8192", "compute", "Bank 2 has one read port"),
    ],
)
def test_a_clash_needs_a_wait(first, second, wait, message):
    assert message in verdict(first, second)
    assert verdict(first, f"{second} wait={wait}:1") == "safe"


@pytest.mark.parametrize(
    "lines",
    [
        ("load length=64", "store dram=64 address=64"),
        ("load address=4095", "pool output=4096"),
        ("load", "load_weights"),
        ("load", "load"),
        ("pool output=1", "pool input=1"),
    ],
)
def test_neighbours_shared_reads_and_one_engine_need_no_wait(lines):
    assert verdict(*lines) == "safe"


def test_waits_carry_through_other_engines_and_along_one():
    load, pool = "load address=9000", "pool output=4096 wait=load:1"
    assert verdict(load, pool, "store dram=1 address=9000 wait=compute:1") == "safe"
    assert verdict(load, pool, "pool input=9000 output=4096") == "safe"
    assert verdict(load, pool, "store dram=1 address=9000") != "safe"


def test_what_is_too_far_back_to_wait_for_has_retired():
    others = ["load address=9000"] * (MAX_WAIT - 2)
    assert verdict("load", *others, "store dram=1") != "safe"
    assert verdict("load", *others, others[0], "store dram=1") == "safe"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("load address=32767 length=2", "bytes 32767 to 32768, and that memory has 32768 bytes"),
        ("store dram=4095 length=2", "dram bytes 4095 to 4096, and that memory has 4096"),
        ("load_parameters row=127 rows=2", "parameter bytes"),
        ("pool result=partial width=257", "accumulator bytes"),
        ("lookup input=300 output=255", "an output may not overlap an input"),
        ("store length=2 rows=2 dram_row_stride=1", "runs that overlap"),
        ("pool output=64 width=2 output_x_stride=3 result=int32", "runs that overlap"),
        ("load_weights dram=1", "not a multiple"),
    ],
)
def test_an_instruction_that_is_wrong_alone_is_named(line, message):
    found = verdict(line, dram_bytes=4096)
    assert found.startswith(f"instruction 0 ({line.split()[0]}): ")
    assert message in found


def test_a_window_reads_no_further_than_its_last_real_run():
    # Runs of 4 bytes start at 0, 68 and 136, and the last of them is padding.
    window = "gemm width=3 output_x_stride=1 x_stride=68 depth=4 row_limit=1 column_limit=132"
    assert verdict(f"{window} input={32768 - 72}") == "safe"
    assert "32697 to 32768" in verdict(f"{window} input={32768 - 71}")


def test_overlapping_runs_are_found_exactly():
    for length, rows, planes, step, leap in itertools.product(*[(1, 2, 3)] * 3, *[range(10)] * 2):
        load = Load(length=length, rows=rows, planes=planes, row_stride=step, plane_stride=leap)
        written = {p * leap + r * step + i for p, r, i in np.ndindex(planes, rows, length)}
        if len(written) == planes * rows * length:
            check([load, End()], TINY)
        else:
            with pytest.raises(HazardError, match="runs that overlap"):
                check([load, End()], TINY)


@pytest.mark.parametrize("program", [[], [Load()], [End(), Load()], [End(), End()]])
def test_there_is_one_end_and_it_is_last(program):
    with pytest.raises(HazardError, match="end"):
        check(program, TINY)
