"""Paragraphs and tables that keep to a terminal's width."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from tilewright.report.views.names import short_names
from tilewright.report.views.wording import printable

_WIDTHS = 60, 120
_GAP = "  "
_WANTED_NAME_CELLS = 24
_LEAST_NAME_CELLS = 8


class Lines:
    def __init__(self, width: int) -> None:
        self.width = min(max(width, _WIDTHS[0]), _WIDTHS[1])
        self.lines: list[Text] = []

    def heading(self, text: str) -> None:
        self.lines += [Text(), Text(text, "bold")]

    def paragraph(self, text: str, label: str = "", style: str = "") -> None:
        """Wrapped, and hanging after its label."""
        wrapped = textwrap.wrap(
            printable(text),
            self.width,
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_on_hyphens=False,
        )
        self.lines += [Text(line, style) for line in wrapped]

    def table(
        self,
        header: Sequence[str],
        rows: Sequence[Sequence[str]],
        align: str,
        shown: Sequence[int] | None = None,
    ) -> None:
        """`align` has a sign for each column: < or >; * for layers' names, which get the room that
        is left; or ? and ~, which are as > and < but go, in that order, if the names need the room.

        `shown` picks rows. The names are still shortened to stand apart from those of all rows.
        """
        shown = range(len(rows)) if shown is None else shown
        picked = (rows[number] for number in shown)
        columns = [list(column) for column in zip(header, *picked, strict=True)]
        if "*" in align:
            names = [row[align.index("*")] for row in rows]
            wanted = min(_width(columns[align.index("*")]), _WANTED_NAME_CELLS)
            for sign in "?~":
                while sign in align and self._room(columns, align) < wanted:
                    spare = align.rindex(sign)
                    del columns[spare]
                    align = align[:spare] + align[spare + 1 :]
            short = short_names(names, max(self._room(columns, align), _LEAST_NAME_CELLS))
            columns[align.index("*")][1:] = [short[number] for number in shown]
        widths = list(map(_width, columns))
        self.lines.append(Text())
        for number, row in enumerate(zip(*columns, strict=True)):
            cells = []
            for cell, width, side in zip(row, widths, align, strict=True):
                padding = " " * (width - cell_len(cell))
                cells.append(padding + cell if side in ">?" else cell + padding)
            self.lines.append(Text(_GAP.join(cells).rstrip(), "" if number else "bold"))

    def text(self) -> Text:
        return Text("\n").join(self.lines)

    def _room(self, columns: Sequence[Sequence[str]], align: str) -> int:
        others = (column for column, side in zip(columns, align, strict=True) if side != "*")
        return self.width - sum(_width(column) + len(_GAP) for column in others)


def _width(column: Sequence[str]) -> int:
    return max(map(cell_len, column))
