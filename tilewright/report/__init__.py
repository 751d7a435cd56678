"""Where the cycles went."""

from tilewright.report.build import build_report
from tilewright.report.comparison import Comparison
from tilewright.report.model import WhatIf
from tilewright.report.report import Report

__all__ = ["Comparison", "Report", "WhatIf", "build_report"]
