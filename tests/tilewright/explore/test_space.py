import itertools

import pytest

from support.shared import ROOT
from tilewright import TilewrightError
from tilewright.explore import Space


def load(tmp_path, text):
    path = tmp_path / "space.toml"
    path.write_bytes(text.encode())
    return Space.load(path)


def test_design_numbers_cover_every_combination_once():
    space = Space.load(ROOT / "examples/space.toml")
    designs = [tuple(space.overrides(n).values()) for n in range(space.size)]
    assert designs == list(itertools.product(*space.values.values()))
    assert space.size == 108
    assert space.design(dict.fromkeys(space.values, 1)) == designs.index((8, 16, 16, 128, 128))


@pytest.mark.parametrize(
    "text",
    [
        '[space]\n"gemm.block_in" = [8, 16]\n"clock_mhz" = [62.5]',
        '\ufeff[Space]\r\nclock_mhz = 62.5\r\n" GEMM.Block_In " = [16, 8.0, "8"]\r\n',
        "[space]\nclock_mhz = [62.5]\n[space.gemm]\nblock_in = [8, 16]",
    ],
)
def test_spelling_and_order_do_not_change_a_space(tmp_path, text):
    values = load(tmp_path, text).values
    assert list(values.items()) == [("clock_mhz", (62.5,)), ("gemm.block_in", (8, 16))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[space]\n"gemm.blok_in" = [8]', "'gemm.blok_in'. Did you mean 'gemm.block_in'"),
        ('[space]\n"gemm.block_in" = []', "gemm.block_in has no values"),
        ('[space]\n"gemm.block_in" = [8, "wide"]', "gemm.block_in: 'wide' is not a number"),
        ('[space]\n"gemm.block_in" = [[8]]', r"gemm.block_in: \[8\] is not a number"),
        ('[space]\n"dram.latency" = [true]', "dram.latency: True is not a number"),
        ('[space]\n"clock_mhz" = [nan]', "clock_mhz: nan is not a number"),
        ('"gemm.block_in" = [8]', r"'gemm.block_in' belongs under a line that reads \[space\]"),
        ('[spaces]\n"gemm.block_in" = [8]', "Did you mean 'space.gemm.block_in'"),
        ('[space]\n"gemm.dataflow" = ["sistolic"]', "gemm.dataflow = 'sistolic': .*'systolic'"),
        ('[space]\n"dram.standard" = [true]', "dram.standard = True: should be one of fixed"),
        ("[space]", "nothing to vary"),
        ("[space]\nclock_mhz = 1\n[limits]\nsram = 9", "Did you mean 'limits.sram_kib'"),
        ("[space]\nclock_mhz = 1\n[limits]\nsram_kib = 0", "limits.sram_kib = 0"),
        ("[space]\nclock_mhz = 1\n[limits]\npart = 'ecp5-85'", "Did you mean 'ecp5-85f'"),
        ("[space]\nclock_mhz = 1\n[limits]\npart = 'xc7z020'", "synth --part xc7z020"),
    ],
)  # fmt: skip
def test_a_bad_space_file_names_its_key(tmp_path, text, message):
    with pytest.raises(TilewrightError, match=rf"space\.toml: .*{message}"):
        load(tmp_path, text)


def test_a_syntax_error_shows_the_character_that_cannot_be_seen(tmp_path):
    with pytest.raises(TilewrightError, match=r"line 2.*'clock_mhz =\\xa0\[50\]'"):
        load(tmp_path, "[space]\nclock_mhz =\xa0[50]\n")


def test_names_and_numbers_are_values_in_any_spelling(tmp_path):
    text = '[space]\n"gemm.dataflow" = ["Systolic", "broadcast"]\n"dram.t_rp" = ["AUTO", 9, "7"]'
    values = load(tmp_path, text).values
    assert values == {"dram.t_rp": (7, 9, "auto"), "gemm.dataflow": ("broadcast", "systolic")}
