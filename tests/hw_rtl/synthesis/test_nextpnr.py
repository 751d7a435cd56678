import pytest
from amaranth import Module, Signal
from amaranth.back import rtlil

from tilewright import Config
from tilewright.hw_rtl.names import TOP_MODULE
from tilewright.hw_rtl.synthesis import nextpnr
from tilewright.hw_rtl.synthesis.parts import PARTS


@pytest.mark.full
@pytest.mark.parametrize("routes", [True, False])
def test_the_critical_path_is_the_long_carry_chain_and_sets_fmax(tmp_path, monkeypatch, routes):
    """A small design stands in for the accelerator, which takes many minutes to route."""
    m = Module()
    step, wide, narrow = Signal(400), Signal(400), Signal(4)
    m.d.sync += [wide.eq(wide + step), narrow.eq(narrow + 1)]
    path = tmp_path / "design.il"
    path.write_text(rtlil.convert(m, TOP_MODULE, ports=[step, wide, narrow], emit_src=False))
    monkeypatch.setattr(nextpnr, "rtlil_file", lambda _: path)

    timing = nextpnr.place_and_route(Config(), PARTS["ecp5-25f"], routes=routes)
    assert timing.fmax_mhz == pytest.approx(1000 / (timing.logic_ns + timing.routing_ns), rel=0.05)
    assert timing.logic_ns > 5
    assert timing.critical_path
    assert not any("narrow" in step.net for step in timing.critical_path)
