"""Runs programs on the RTL, compiled with Verilator or CXXRTL, against a model of DRAM."""

from tilewright.hw_rtl.bench.build import ENGINES, Progress, choose_engine
from tilewright.hw_rtl.bench.library import RtlError
from tilewright.hw_rtl.bench.locate import Difference, first_difference, first_wrong_timing
from tilewright.hw_rtl.bench.runner import Bench, RtlFault, RtlRun, check_waveform_name

__all__ = [
    "ENGINES",
    "Bench",
    "Difference",
    "Progress",
    "RtlError",
    "RtlFault",
    "RtlRun",
    "check_waveform_name",
    "choose_engine",
    "first_difference",
    "first_wrong_timing",
]
