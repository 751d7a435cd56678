import json

import pytest

from support.liberty import FLIP_FLOP_UM2, TEXT, toy_library
from support.shared import shared
from tilewright import Config
from tilewright.hw_rtl.silicon.model import estimate
from tilewright.hw_rtl.silicon.sram import sram
from tilewright.hw_rtl.silicon.synthesis import area_of, map_units, node_nm


def test_a_scratchpad_is_a_macro_at_the_librarys_node_and_not_gates():
    library = toy_library()
    (modules,) = map_units(Config.load("tiny"), library, ["weight_memory"]).values()
    area = area_of(modules, library)
    assert node_nm(library) == pytest.approx(90), "its NAND2 is four times that of 45 nm"
    assert area.sram_area_um2 == pytest.approx(4e6 * sram(bits=512, words=512).area_mm2)
    assert (9 + 4 + 32) * FLIP_FLOP_UM2 < area.logic_area_um2 < 512 * FLIP_FLOP_UM2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TEXT.replace("area : 2;", "area : two;"), [], "cells.lib, line 13: area has 'two'"),
        ("", [], "cells.lib, line 1: expected `library (NAME) {`"),
        (None, [], "cells.lib: No such file"),
        (TEXT, ["--fmax"], "--fmax is for an FPGA"),
        (TEXT, ["--part", "ecp5-85f"], "--part is for an FPGA"),
        (TEXT, ["--json", "cells.lib"], "it is being read"),
    ],
    ids=["damaged", "empty", "missing", "fmax", "part", "overwritten"],
)
def test_bad_input_is_refused_before_the_long_work(
    cli, tmp_path, monkeypatch, text, options, message
):
    monkeypatch.chdir(tmp_path)
    if text is not None:
        (tmp_path / "cells.lib").write_text(text)
    status, _, err = cli("synth", "--liberty", "cells.lib", *options)
    assert status == 2
    assert message in " ".join(err.split())


@pytest.mark.full
def test_synth_sums_its_units_and_agrees_with_the_fast_model(cli, tmp_path):
    library, file = shared("technology/sg13g2.lib"), tmp_path / "s.json"
    status, out, _ = cli("synth", "--config", "tiny", "--liberty", library, "--json", file)
    figures, modelled = json.loads(file.read_text()), estimate(Config.load("tiny"))
    units = figures["units"].values()
    assert status == 0
    assert "is scaled to the library's node, about 136 nm" in " ".join(out.split())
    for key in ("logic_area_um2", "sram_area_um2"):
        assert figures[key] == pytest.approx(sum(unit[key] for unit in units))
    assert figures["period_ns"] == max(unit["period_ns"] for unit in units)
    # Another flow found this for the same array and library.
    assert figures["units"]["array"]["logic_area_um2"] == pytest.approx(588_000, rel=0.1)
    assert modelled.logic_nand2 == pytest.approx(figures["logic_area_um2"] / 7.2576, rel=0.15)
    assert modelled.sram_mm2 == pytest.approx(figures["sram_area_um2"] / 1e6 * 0.798 / 7.2576)
