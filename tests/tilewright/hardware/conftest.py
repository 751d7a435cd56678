import pytest

from support.registries import scratch_registries


@pytest.fixture(autouse=True)
def forget_what_a_test_registers():
    with scratch_registries():
        yield
