"""Two reports side by side, with a method for each view. Views load on first use."""

from dataclasses import dataclass

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.checks import check_arguments
from tilewright.report.report import Report
from tilewright.report.views.differences import Differences


@dataclass(frozen=True)
class Comparison(Differences):
    """Report `b` against report `a`. Print it, or show it in a notebook."""

    a: Report
    b: Report

    def __post_init__(self) -> None:
        check_arguments(Comparison, self.a, self.b, self.labels)
        if len(self.labels) != 2:
            raise TilewrightError(f"a comparison takes two labels, not {self.labels!r}")

    def to_html(self) -> str:
        from tilewright.report.views.page import comparison_page

        return comparison_page(self)

    def to_csv(self) -> str:
        from tilewright.report.views.spreadsheet import comparison_csv

        return comparison_csv(self)

    def __str__(self) -> str:
        from tilewright.report.views.terminal import comparison_text

        return comparison_text(self).plain

    def _repr_html_(self) -> str:
        from tilewright.report.views.page import framed

        return framed(self.to_html())
