"""What tests of whole systems need, which a developer's machine may lack and CI may not."""

import os

import pytest

from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.soc import tools


def require_system_tools(*, simulator=False):
    try:
        tools.litex_versions()
        tools.toolchain_prefix()
        if simulator:
            tools.check_simulator_tools()
    except TilewrightError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
