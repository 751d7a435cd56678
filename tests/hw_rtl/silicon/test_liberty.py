import gzip
import re

import pytest

from support.liberty import NAND2_UM2, TEXT
from support.shared import shared
from tilewright import TilewrightError
from tilewright.hw_rtl.silicon.liberty import read_library
from tilewright.hw_rtl.silicon.liberty_syntax import Attribute
from tilewright.hw_rtl.silicon.truth_tables import truth_table


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        re.sub(r"cell \((\w+)\)", r'cell ("\1")', TEXT),
        TEXT.replace(";\n", "\n"),
        TEXT.replace("  time_unit", "  vih : 0.7 * VDD; // of the supply\n  time_unit"),
    ],
    ids=["plain", "windows", "quoted", "no semicolons", "expression"],
)
def test_the_nand2_is_the_smallest_cell_with_that_function(text):
    library = read_library(text.encode(), "toy.lib")
    assert (library.nand2_um2, library.unit_ns, library.smallest_buffer) == (NAND2_UM2, 1e-3, "BUF")


def test_a_cell_that_may_not_be_used_is_not_the_nand2():
    text = TEXT.replace("cell (NAND2) {", "cell (NAND2) { dont_use : true;")
    assert read_library(text.encode(), "toy.lib").nand2_um2 == 9


def test_a_real_library_has_its_published_nand2():
    content = shared("technology/sg13g2.lib").read_bytes()
    assert read_library(content, "sg13g2.lib").nand2_um2 == 7.2576


@pytest.mark.parametrize(
    ("function", "model"),
    [
        ("A + B C", lambda a, b, c: a or (b and c)),
        ("A & B ^ C", lambda a, b, c: a and (b != c)),
        ("!A * (B | C)'", lambda a, b, c: not a and not (b or c)),
        ("(A !B) + (0 C)", lambda a, b, c: a and not b),
    ],
)
def test_operators_bind_as_liberty_says(function, model):
    table = truth_table(Attribute("function", (function,), 1), "ABC")
    assert table == sum(bool(model(n & 1, n >> 1 & 1, n >> 2)) << n for n in range(8))


@pytest.mark.parametrize(
    ("good", "bad", "place", "reason"),
    [
        ("area : 3;", "area : three;", "three", "'three', which is not a number"),
        ("area : 3;", "area : -3;", "-3", "should be one number, 0 or more"),
        ("area : 3;", "area : ;", "area : ;", "expected a value for area, and found ';'"),
        ("area : 3;", "area 3;", "area 3", "expected ':' or '(' after 'area'"),
        ("area : 3;", "", "cell (BUF)", "cell (BUF) has no area"),
        ("area : 3;", "area : 3; \0", "\0", "has no place in a liberty file"),
        ("area : 3;", "<<<<<<< HEAD", "<<<", "expected the name of an attribute"),
        ("area : 3;", "area : 3; /* oops", "/* oops", "a comment is never closed"),
        ('"!(A+B)"', '"!(A+B', "!(A+B", "a string is never closed"),
        ('"!(A+B)"', '"!(A+B"', "!(A+B", "needs ')' at its end"),
        ('"!(A+B)"', '"!(A+C)"', "A+C", "needs one of the cell's inputs at 'C'"),
        ("  }\n  cell (BUF)", "  cell (BUF)", "cell (BUF)", "is inside cell (INV) of line 12"),
        ("  cell (BUF)", "  }\n  cell (BUF)", "cell (BUF)", "the braces above close the library"),
        ('"20, 20"', '"20, 20, 21"', "20, 21", "values has 5 numbers, for a table of 2 by 2"),
        ('"20, 20"', '"20, 2O"', "2O", "'2O', which is not a number"),
        ('"20, 20"', '"20, 21', "20, 21", "a string is never closed"),
        ('"0, 2"', '"2, 0"', '"2, 0"', "the numbers of index_1 should increase"),
        ("cell_rise (by_load)", "cell_rise (other)", "(other)", "names no lu_table_template"),
        ('related_pin : "B"', 'related_pin : "Z"', '"Z"', "'Z' is no pin of cell (NOR2)"),
        ("positive_unate", "positive", "positive", "timing_sense 'positive' is none of"),
        ('"1ps"', '"fast"', "fast", "time_unit 'fast' is not like '1ns'"),
        ("setup_rising", "hold_rising", "cell (DFF)", "cell (DFF) has no setup time"),
        ("rising_edge", "rising", "cell (DFF)", "has no delay from its clock"),
        ("setup_rising", "setup_falling", "library (", "has no flip-flop for a rising clock"),
        ('next_state : "D"', 'next_state : "DX"', "DX", "one of the cell's inputs at 'DX'"),
        ("direction : output", "direction : out", ": out;", "direction 'out' is none of"),
        ("library (toy)", "module toy", "module", "with which a liberty file starts"),
    ],
)
def test_damage_is_named_with_its_line(good, bad, place, reason):
    text = TEXT.replace(good, bad, 1)
    message = f"^toy.lib, line {line_of(text, place)}: .*{re.escape(reason)}"
    with pytest.raises(TilewrightError, match=message):
        read_library(text.encode(), "toy.lib")


def test_a_file_that_is_cut_anywhere_names_a_line_near_its_end():
    for length in range(0, len(TEXT) - 2, 37):
        with pytest.raises(TilewrightError, match=r"toy.lib, line \d+: ") as caught:
            read_library(TEXT[:length].encode(), "toy.lib")
        line = int(re.search(r"line (\d+)", str(caught.value))[1])
        assert 0 <= TEXT[:length].count("\n") + 1 - line <= 1


def test_a_compressed_file_is_recognised():
    with pytest.raises(TilewrightError, match=r"toy\.lib\.gz is compressed"):
        read_library(gzip.compress(TEXT.encode()), "toy.lib.gz")
