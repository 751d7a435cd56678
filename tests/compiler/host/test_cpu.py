import pytest

from support.host import CPUS, skip_unless_runnable
from tilewright import TilewrightError
from tilewright.compiler.host.cpu import Cpu


def native_as(level, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CPU", level)
    return Cpu.native.__wrapped__()


@pytest.mark.parametrize(("level", "lanes"), [("sse2", 4), ("avx2", 8), ("avx512", 16)])
def test_the_processor_can_stand_in_for_an_older_one(level, lanes, monkeypatch):
    assert CPUS[level].vector_lanes == lanes
    skip_unless_runnable(CPUS[level])
    assert native_as(level, monkeypatch) == CPUS[level]


def test_a_level_that_the_processor_cannot_run_is_refused(monkeypatch):
    with pytest.raises(TilewrightError, match="TILEWRIGHT_CPU is 'mmx', and this processor can"):
        native_as("mmx", monkeypatch)
