"""The compiler's waits, judged by the independent hazard checker."""

from dataclasses import replace

import pytest

import tilewright as tw
from tilewright.accel import hazards
from tilewright.accel.isa import NO_WAITS, End, Engine, Gemm, Load, LoadWeights, Lookup, Store
from tilewright.accel.memories import bank_bytes
from tilewright.compiler.accelerator.codegen.synchronize import synchronize
from tilewright.compiler.accelerator.codegen.urgency import with_loads_yielding


def test_deleting_any_wait_of_a_compiled_program_is_a_hazard_unless_the_others_imply_it():
    module = tw.compile("matmul:300x100x200", "tiny")
    program = synchronize(module.program.segments[0].instructions, module.config)
    verdicts = []
    for index, op in enumerate(program):
        for engine in (engine for engine in Engine if op.waits[engine]):
            waits = tuple(0 if other == engine else op.waits[other] for other in Engine)
            try:
                hazards.check(
                    [*program[:index], replace(op, waits=waits), *program[index + 1 :]],
                    module.config,
                )
                assert any(waits), f"the only wait of instruction {index} is not needed"
            except hazards.HazardError:
                verdicts.append(index)
    assert len(verdicts) > 20


@pytest.mark.parametrize(("banks_apart", "waits"), [(0, (1, 0, 0, 0)), (1, NO_WAITS)])
def test_two_writers_wait_only_when_they_share_a_bank(banks_apart, waits):
    config = tw.Config()
    lookup = Lookup(table=4096, input=8192, output=512 + banks_apart * bank_bytes(config))
    assert synchronize([Load(length=16), lookup, End()], config)[1].waits == waits


@pytest.mark.parametrize(("length", "waits"), [(64, NO_WAITS), (4096, (0, 1, 0, 2))])
def test_a_long_load_yields_the_bus_to_what_earlier_arithmetic_waits_for(length, waits):
    earlier = [Store(), Store(), LoadWeights(), Gemm(waits=(0, 1, 0, 2))]
    program = with_loads_yielding([*earlier, Load(length=length), Load(length=length)], tw.Config())
    assert [op.waits for op in program[-2:]] == [waits, NO_WAITS]


def test_a_load_waits_for_the_store_that_wrote_its_dram():
    config = tw.Config()
    program = [Store(dram=64, length=8), Store(dram=512), Load(dram=70, address=1024), End()]
    assert synchronize(program, config)[2].waits == (0, 0, 0, 2)
