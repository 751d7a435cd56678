"""The report that users hold: its data, and a method for each view. Views load on first use."""

from __future__ import annotations

import os

from tilewright.compiler.checks import checked
from tilewright.report.model import ReportData


class Report(ReportData):
    """Where one run's time went. Print it, or show it in a notebook."""

    @property
    def summary(self) -> str:
        """The end-to-end time, its parts and the bottleneck, in one sentence."""
        from tilewright.report.views.losses import lead

        return lead(self)

    @staticmethod
    @checked
    def load(path: str | os.PathLike[str]) -> Report:
        """Read what `--json` or `to_json` wrote."""
        from tilewright.report.report_file import read_report

        return read_report(path, Report)

    def to_json(self) -> str:
        return self.detailed().model_dump_json(indent=1) + "\n"

    def to_html(self) -> str:
        """One page that needs no network."""
        from tilewright.report.views.page import report_page

        return report_page(self.detailed())

    def to_csv(self) -> str:
        from tilewright.report.views.spreadsheet import report_csv

        return report_csv(self)

    def to_trace(self) -> str:
        """The timeline, in the Chrome trace format that Perfetto opens."""
        from tilewright.report.views.perfetto import trace_json

        return trace_json(self.detailed())

    def __str__(self) -> str:
        from tilewright.report.views.terminal import report_text

        return report_text(self).plain

    def _repr_html_(self) -> str:
        from tilewright.report.views.page import framed

        return framed(self.to_html())
