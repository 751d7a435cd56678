import numpy as np
import pytest

from support.programs import with_program
from tilewright.accel.assembly import parse
from tilewright.accel.config import Config
from tilewright.accel.isa import Lookup, Store
from tilewright.accel.machine import Machine
from tilewright.accel.memories import Memory
from tilewright.hw_rtl.bench import first_difference

TINY = Config.load("tiny")
PROGRAM = """load length=256
    load dram=7 address=300 length=20
    lookup input=300 channels=20 output=5001 wait=load:1
    store dram=300 address=5001 length=20 wait=compute:1
    store dram=401 length=9
    end"""


@pytest.mark.parametrize("text", ["end", "store address=99 length=9\nend"])
def test_nothing_is_found_where_the_rtl_agrees(text):
    assert first_difference(TINY, *with_program(parse(text), TINY, np.zeros(64))) is None


@pytest.mark.parametrize(
    ("cls", "which", "memory", "field"),
    [(Lookup, 0, Memory.ACTIVATION, "output"), (Store, -1, Memory.DRAM, "dram")],
)
def test_a_planted_difference_is_traced_to_its_instruction(cls, which, memory, field, monkeypatch):
    program = parse(PROGRAM)
    dram, entry = with_program(program, TINY, np.arange(512))
    index = [i for i, op in enumerate(program) if isinstance(op, cls)][which]
    address, untouched = getattr(program[index], field), dram.copy()

    execute = Machine.execute

    def execute_wrongly(machine, op, state):
        execute(machine, op, state)
        if op == program[index]:
            state.memories[memory][address] ^= 1

    monkeypatch.setattr(Machine, "execute", execute_wrongly)
    found = first_difference(TINY, dram, entry)
    assert (found.index, found.memory, found.address) == (index, memory, address)
    assert found.actual == found.expected ^ 1
    assert str(found).startswith(f"after instruction {index}, {memory} byte {address} is 0x")
    assert np.array_equal(dram, untouched)
