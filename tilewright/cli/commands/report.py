"""tilewright report, and the ways of showing a report that `run` shares with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import console
from tilewright.cli.options import output_file, with_option_groups
from tilewright.files import check_outputs, write_text

if TYPE_CHECKING:
    from tilewright.report import Report
    from tilewright.report.comparison import Comparison


@dataclass(frozen=True)
class Showing:
    html: Annotated[Path | None, output_file("--html", "Write a page with charts.")] = None
    csv: Annotated[Path | None, output_file("--csv", "Write a row for each layer.")] = None
    trace: Annotated[Path | None, output_file("--trace", "Write a timeline for Perfetto.")] = None
    per_layer: Annotated[
        bool, Option("--per-layer", help="Print every layer, with its cycles, tiling and traffic.")
    ] = False

    @property
    def files(self) -> list[Path]:
        return list(filter(None, (self.html, self.csv, self.trace)))

    def show(self, report: "Report", lines_above: int = 0) -> None:
        from tilewright.report.views.terminal import MOST_LINES, report_text

        self._write_tables(report)
        if self.trace:
            write_text(self.trace, report.to_trace())
        text = report_text(
            report, console().width, per_layer=self.per_layer, most_lines=MOST_LINES - lines_above
        )
        console().print(text, soft_wrap=True)

    def compare(self, comparison: "Comparison") -> None:
        from tilewright.report.views.terminal import comparison_text

        if self.trace:
            raise TilewrightError("--trace shows one report, and two were given")
        self._write_tables(comparison)
        text = comparison_text(comparison, console().width, per_layer=self.per_layer)
        console().print(text, soft_wrap=True)

    def _write_tables(self, source: "Report | Comparison") -> None:
        if self.html:
            write_text(self.html, source.to_html())
        if self.csv:
            write_text(self.csv, source.to_csv())


@with_option_groups
def report(
    a: Annotated[Path, Argument(metavar="A.json", help="A report that `run --json` wrote.")],
    showing: Showing,
    b: Annotated[
        Path | None, Argument(metavar="[B.json]", help="Another, to compare with it.")
    ] = None,
) -> None:
    """Show a saved report again, or compare two."""
    from tilewright.report import Report
    from tilewright.report.comparison import Comparison

    check_outputs(showing.files, (a, b))
    if b is None:
        showing.show(Report.load(a))
    else:
        labels = (a.name, b.name) if a.name != b.name else (str(a), str(b))
        showing.compare(Comparison(Report.load(a), Report.load(b), labels))
