"""The designs that are promised to fit a part, a budget or a clock."""

import pytest

import tilewright as tw
from support.shared import ROOT
from tilewright.hw_rtl.synthesis.nextpnr import place_and_route
from tilewright.hw_rtl.synthesis.parts import PARTS
from tilewright.hw_rtl.synthesis.yosys import synthesize

FOR_THE_25F = ROOT / "examples/ecp5_25f.toml"


def test_pynq_z1_has_the_array_and_the_units_of_default_and_nearly_its_speed():
    pynq, default = tw.Config.load("pynq-z1"), tw.Config.load("default")
    assert (pynq.gemm, pynq.units) == (default.gemm, default.units)
    own, usual = (tw.compile("resnet18", c).report().total_cycles for c in (pynq, default))
    assert own <= 1.1 * usual


@pytest.mark.full
@pytest.mark.parametrize(
    ("design", "name"), [("pynq-z1", "xc7z020"), pytest.param(FOR_THE_25F, "ecp5-25f", id="25f")]
)
def test_a_design_for_a_part_fits_it(design, name):
    config, part = tw.Config.load(design), PARTS[name]
    result = synthesize(config, part.family)
    assert part.shortfalls(result.total) == []
    assert result.units["array"].dsps == config.fpga.array_dsps


@pytest.mark.full
def test_default_is_no_larger_than_it_was_with_fewer_units():
    used = synthesize(tw.Config.load("default"), "xc7").total
    assert used.luts <= 39_704 and used.dsps <= 352 and used.brams <= 255


@pytest.mark.full
def test_tiny_reaches_80_mhz_after_placement():
    timing = place_and_route(tw.Config.load("tiny"), PARTS["ecp5-85f"], routes=False)
    assert timing.fmax_mhz >= 80
