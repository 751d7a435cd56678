"""Reading the rows of a SCALE-Sim topology file: sizes in digits, between commas. SCALE-Sim also
publishes files that have tabs, and then no comma."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilewright.accel.errors import TilewrightError

PRODUCT = ("M", "N", "K")
_CONV = (
    *("IFMAP Height", "IFMAP Width", "Filter Height", "Filter Width"),
    *("Channels", "Num Filter", "Strides"),
)
_FORMS = f"a name and then either {', '.join(_CONV)}, or {', '.join(PRODUCT)}"
_SHORTEST_ROW = 1 + len(PRODUCT)
_SIZE = re.compile(r"(\d{1,10})(\.0)?", re.ASCII)
"""Spreadsheets may write 24 as 24.0. 1.000 is left out, since it may mean a thousand."""
_NUMBER = re.compile(r"[-+]?\d[\d.,'\s]*([eE][-+]?\d+)?")
"""Also what was meant for a size and is none, such as 1,024."""
_SIDES = re.compile(r"\d+(\s*[x×]\s*\d+)+")
_SIZES_IN_ONE_CELL = re.compile(r"([\s,;|]\s?\d{1,10}){3}[,;|]?$")
_OTHER_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}
_SECOND_STRIDE = re.compile(r"stride|^s[hwxy]$")
_REMARK = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")
"""A spreadsheet's errors, such as #REF!, are faulty values and not remarks."""
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_SPARSITY = re.compile(r"(\d{1,9}) ?: ?(\d{1,9})(?::00)?(?: AM)?")
"""A spreadsheet takes 2:4 for a time of day, and saves it as 2:04 or 02:04:00 AM."""


class Row(NamedTuple):
    line: int
    name: str
    sizes: list[int]
    """A product's or a convolution's, which may end with a second stride, for the width."""
    unread: list[str]
    """What the row has that could have mattered and is not used, each as a sentence's subject."""
    assumed: tuple[str, ...]
    """What its columns were taken for, if their titles are of the user's own."""
    sparsity: tuple[int, int]
    """So many of every so many weights are not zero."""


def read_rows(data: bytes, file_name: str) -> list[Row]:
    rows: list[Row] = []
    header: list[str] = []
    lines = list(_lines(data, file_name))
    first_header = next((line for line, cells in lines if _columns(cells)), 0)
    for line, cells in lines:
        filled = [cell for cell in cells if cell]
        sizes = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        is_wordy = len(filled) >= _SHORTEST_ROW and not _count_numeric(filled)
        if _columns(cells) or (is_wordy and not rows and not first_header):
            header = cells
        elif line < first_header and sizes < len(PRODUCT):
            continue  # Above the header, a row is a title unless it could be a whole layer.
        elif _is_layer(filled, is_in_table=bool(rows or header)):
            try:
                rows.append(_row(line, cells, header))
            except TilewrightError as error:
                advice = ". If the line is a title, begin it with #" * (sizes < len(PRODUCT))
                raise TilewrightError(f"{file_name}, line {line}: {error}{advice}") from None
    if not rows:
        raise TilewrightError(
            f"{file_name} is not a model, and has no layers as a topology CSV, whose rows have "
            + _FORMS
        )
    return rows


def _lines(data: bytes, name: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that is not blank, a remark or a total. A header may begin with #."""
    try:
        text = data.decode("utf-8-sig")
        dialect = csv.excel if "," in text else csv.excel_tab
        reader = csv.reader(io.StringIO(text, newline=""), dialect, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip() for cell in row]
            is_skipped = not any(cells) or _REMARK.match(cells[0]) or _TOTAL.fullmatch(cells[0])
            if _columns(cells) or not is_skipped:
                _refuse_other_separators(cells[0], f"{name}, line {reader.line_num}")
                yield reader.line_num, cells
    except UnicodeDecodeError:
        raise TilewrightError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except csv.Error as error:
        raise TilewrightError(f"{name} is not a model, nor a valid CSV file: {error}") from None


def _refuse_other_separators(first_cell: str, place: str) -> None:
    """Such a line is all one cell, and would be taken for a title."""
    for separator, word in _OTHER_SEPARATORS.items():
        if len(first_cell.split(separator)) >= len(PRODUCT):
            raise TilewrightError(
                f"{place}: the cells are separated by {word}. Save the file with commas between "
                "all of its cells, or if the line is a title, begin it with #"
            )


def _is_layer(filled: list[str], is_in_table: bool) -> bool:
    """Whether a row is meant for a layer, even a faulty one, and not for a title such as
    'My network, 2024'. A title is skipped, so a row in doubt has to count as a layer."""
    if len(filled) == 1:
        return bool(_SIZES_IN_ONE_CELL.search(filled[0]))
    numbers = _count_numeric(filled[1:])
    return is_in_table or numbers > 1 or (numbers == 1 and len(filled) >= _SHORTEST_ROW)


def _count_numeric(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell) or _SIDES.fullmatch(cell)) for cell in cells)


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower()).removesuffix("s")


def _columns(header: list[str]) -> dict[str, int]:
    """Where each size is, if the row is a header that names them all."""
    keys = [_key(cell) for cell in header]
    for titles in (_CONV, PRODUCT):
        if all(_key(title) in keys for title in titles):
            return {title: keys.index(_key(title)) for title in titles}
    return {}


class _Layout(NamedTuple):
    """Which cell of a row is what, by position."""

    name: int | None
    sizes: dict[str, int]


def _layout(cells: list[str], header: list[str]) -> _Layout:
    if sizes := _columns(header):
        others = [at for at, title in enumerate(header) if title and at not in sizes.values()]
        named = [at for at in others if _key(header[at]).startswith(("layer", "name"))]
        name = named[0] if named else None if 0 in sizes.values() else 0
        return _Layout(name, sizes)
    name = next(at for at, cell in enumerate(cells) if cell)
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[name + 1 :])
    titles = sum(map(bool, header))
    form = _CONV if numbers > len(PRODUCT) + 1 or titles > len(_CONV) else PRODUCT
    return _Layout(name, {title: name + 1 + at for at, title in enumerate(form)})


def _row(line: int, cells: list[str], header: list[str]) -> Row:
    layout, given = _layout(cells, header), dict(enumerate(cells))
    sizes = [_size(given.get(at, ""), title) for title, at in layout.sizes.items()]
    further, unread = _further_cells(cells, header, layout)
    most_further = 1 if len(sizes) == len(_CONV) else 0
    if len(further) > most_further:
        raise TilewrightError(f"'{further[-1]}' is one value too many; a row has {_FORMS}")
    sizes += [_size(cell, "the second stride") for cell in further]
    name = "" if layout.name is None else " ".join(given.get(layout.name, "").split())
    assumed = tuple(layout.sizes) if header and not _columns(header) else ()
    sparsity = _sparsity(cell for at, cell in given.items() if at != layout.name)
    return Row(line, "".join(filter(str.isprintable, name)), sizes, unread, assumed, sparsity)


def _sparsity(cells: Iterable[str]) -> tuple[int, int]:
    before_remarks = itertools.takewhile(lambda cell: not _REMARK.match(cell), cells)
    ratio = next(filter(None, map(_SPARSITY.fullmatch, before_remarks)), None)
    kept, group = (int(ratio[1]), int(ratio[2])) if ratio else (1, 1)
    if not 1 <= kept <= group:
        raise TilewrightError(
            f"the sparsity ratio is {kept}:{group}. N:M keeps N of every M weights, so N must be "
            "from 1 to M"
        )
    return kept, group


def _further_cells(
    cells: list[str], header: list[str], layout: _Layout
) -> tuple[list[str], list[str]]:
    """What a row has beside its name, sizes and remarks: the values, and what is left unread."""
    values, unread = [], []
    last_size = max(layout.sizes.values())
    for at, cell in enumerate(cells):
        if not cell or at == layout.name or at in layout.sizes.values():
            continue
        title = header[at] if at < len(header) else ""
        is_number, follows_last_comma = bool(_NUMBER.fullmatch(cell)), at == len(cells) - 1
        is_stride = _SECOND_STRIDE.search(_key(title))
        if _SPARSITY.fullmatch(cell):
            continue
        if not is_stride and (at < last_size or title):
            if "sparsity" in _key(title) and not _REMARK.match(cell):
                unread.append("A sparsity that is not a ratio such as 2:4")
            elif is_number and title:
                unread.append(f"The column '{title}'")
        elif _REMARK.match(cell) or (follows_last_comma and not is_number and not title):
            break
        elif follows_last_comma and not title and header[-1:] == [""]:
            # The rows of this file end with commas, as SCALE-Sim needs, and it drops this cell.
            unread.append("A number after the last comma")
        else:
            values.append(cell)
    return values, unread


def _size(cell: str, title: str) -> int:
    digits = _SIZE.fullmatch(cell)
    if not digits or int(digits[1]) < 1:
        found = f"'{cell}'" if cell else "missing"
        raise TilewrightError(
            f"{title} is {found}, and must be a whole number from 1 up, in digits"
        )
    return int(digits[1])
