"""Where the cycles went."""

from tilewright.report.build import build_report
from tilewright.report.model import WhatIf
from tilewright.report.report import Report

__all__ = ["Report", "WhatIf", "build_report"]
