import pytest

from tilewright import Config, TilewrightError
from tilewright.accel.memories import SCRATCHPADS, Memory, capacity_bytes
from tilewright.hw_rtl.synthesis import yosys
from tilewright.hw_rtl.synthesis.area_model import estimate
from tilewright.hw_rtl.synthesis.parts import PARTS, Resources, total
from tilewright.hw_rtl.synthesis.yosys import synthesize

HOLDERS = {
    Memory.ACTIVATION: "activation_memory",
    Memory.WEIGHT: "weight_memory",
    Memory.PARAMETER: "parameter_memory",
    Memory.ACCUMULATOR: "accumulators",
}
BLOCK_BYTES = 18 * 1024 // 8


@pytest.mark.parametrize("family", ["ecp5", pytest.param("xc7", marks=pytest.mark.full)])
def test_a_scratchpad_of_32_kib_takes_16_block_rams(family):
    result = synthesize(Config.load("tiny"), family, ["weight_memory"])
    assert (result.total.brams, result.total.dsps, result.latches) == (16, 0, 0)
    assert result.total.luts >= 16, "each of a row's 16 beats has a write enable"
    assert result.total.ffs >= 9 + 4, "counters hold the row and the beat"


@pytest.mark.parametrize(
    ("version", "is_used"), [("0.9", False), ("0.23", False), ("0.40+7", True)]
)
def test_a_yosys_on_path_is_used_unless_it_is_too_old(tmp_path, monkeypatch, version, is_used):
    bundled = yosys._version(yosys.FULL_YOSYS)
    (tmp_path / "yosys").write_text(f"#!/bin/sh\necho 'Yosys {version} (git sha1 7ce5011)'\n")
    (tmp_path / "yosys").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert yosys.yosys_version() == (f"Yosys {version}" if is_used else bundled)


# Amaranth cannot describe a latch, and Yosys 0.71 does not write the RTLIL that Amaranth does.
LATCH = r"""
module \tilewright.core.compute_engine.array_unit.array
  wire width 1 input 1 \open
  wire width 1 input 2 \d
  wire width 1 output 3 \q
  wire width 1 \next
  process $hold
    assign \next \q
    switch \open
      case 1'1
        assign \next \d
    end
    sync always
      update \q \next
  end
end
"""


@pytest.mark.full
def test_a_latch_is_counted(tmp_path, monkeypatch):
    (tmp_path / "design.il").write_text(LATCH)
    monkeypatch.setattr(yosys, "rtlil_file", lambda _: tmp_path / "design.il")
    assert synthesize(Config(), "xc7", ["array"]).latches == 1


@pytest.mark.full
@pytest.mark.parametrize("preset", ["tiny", "default"])
def test_scratchpads_are_block_ram(preset):
    config = Config.load(preset)
    result = synthesize(config, "ecp5", HOLDERS.values())
    assert result.latches == 0
    for memory in SCRATCHPADS:
        blocks = result.units[HOLDERS[memory]].brams
        assert blocks * BLOCK_BYTES >= capacity_bytes(memory, config)
        assert blocks == estimate(config)[HOLDERS[memory]].brams


@pytest.mark.full
def test_tiny_fits_the_85f_with_no_latch_and_as_the_area_model_says():
    config = Config.load("tiny")
    result, modelled = synthesize(config, "ecp5"), total(estimate(config).values())
    assert result.latches == 0
    assert not PARTS["ecp5-85f"].shortfalls(result.total)
    assert result.units["array"].dsps == config.multipliers
    assert modelled.luts == pytest.approx(result.total.luts, rel=0.15)
    assert modelled.dsps == pytest.approx(result.total.dsps, rel=0.10)
    assert modelled.brams == pytest.approx(result.total.brams, rel=0.10)


@pytest.mark.full
def test_the_alu_and_the_move_unit_take_their_logic_with_them():
    tiny, parts = Config.load("tiny"), ["accumulators", "requantizer", "sequencer", "alu", "move"]
    without = tiny.override({"units.alu": False, "units.move": False})
    whole, measured = (synthesize(config, "ecp5", parts).units for config in (tiny, without))
    assert measured["alu"] == measured["move"] == Resources()
    assert all(measured[part].luts < whole[part].luts for part in ("requantizer", "sequencer"))
    assert total(measured.values()).dsps == total(whole.values()).dsps
    modelled = total(estimate(without)[part] for part in parts)
    assert modelled.luts == pytest.approx(total(measured.values()).luts, rel=0.15)


@pytest.mark.full
@pytest.mark.parametrize("unit", ["pool", "elementwise", "lookup"])
def test_a_unit_that_is_left_out_is_not_built(unit):
    """With a lane for every column, the other units' lanes would do all of a pool's work."""
    tiny, parts = Config.load("tiny").override({"vector.lanes": 4}), ["vector", "accumulators"]
    without = tiny.override({f"units.{unit}": False})
    measured = synthesize(without, "ecp5", parts).total
    modelled = total(estimate(without)[part] for part in parts)
    assert measured.luts < synthesize(tiny, "ecp5", parts).total.luts
    assert modelled.luts == pytest.approx(measured.luts, rel=0.15)
    assert (modelled.dsps, modelled.brams) == (measured.dsps, measured.brams)


def test_an_error_that_is_only_in_the_log_is_shown(tmp_path, monkeypatch):
    """YoWASP's Yosys prints nothing once ABC has run."""
    script = "echo 'ERROR: Assert failed' > yosys.log; exit 1"
    monkeypatch.setattr(yosys, "_command", lambda: ("sh", "-c", script))
    with pytest.raises(TilewrightError, match="Yosys failed:\nERROR: Assert failed"):
        yosys.run_yosys(["synth"], tmp_path)
