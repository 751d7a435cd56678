"""Designs without some of the built-in units."""

import numpy as np
import pytest

import tilewright as tw
from support.networks import Network, same
from support.programs import run_program, with_program
from tilewright.accel.isa import End, Lookup
from tilewright.hardware.verification import verify
from tilewright.hw_rtl.bench import RtlFault
from tilewright.tensorize_intrins.accelerator import absent_intrinsics, accelerator_intrinsics

TINY = tw.Config.load("tiny")
UNITS = ("pool", "elementwise", "lookup")
GENERAL = ("move", "alu")
"""Left out too, since the ALU would take over the others' work."""
INSTRUCTIONS = {"load", "store", "load_weights", "load_parameters", "gemm", "end", *UNITS}


def without(*units):
    return TINY.override({f"units.{unit}": False for unit in units})


@pytest.mark.parametrize(
    "units",
    [
        pytest.param(units, id="+".join(units), marks=[pytest.mark.full] * (units != UNITS))
        for units in [("pool",), ("elementwise",), ("lookup",), UNITS[:2], UNITS]
    ],
)
def test_its_work_goes_to_the_host_with_the_same_bits(units):
    net = Network((1, 8, 8, 12))
    x = net.conv(net.lookup(net.input), 12)  # Behind a convolution, it would be an epilogue.
    y = net.conv(net.add(net.lookup(net.conv(x, 12)), x), 20)
    model, sample = net.build(net.pool(y, "max", (3, 3), same((3, 3)))), net.sample()
    module = tw.compile(model, without(*units, *GENERAL))
    used = {op.mnemonic for segment in module.program.segments for op in segment.instructions}
    assert used == INSTRUCTIONS - set(units)
    assert f"without {' + '.join((*units, *GENERAL))}" in " ".join(str(module.report()).split())
    expected = tw.compile(model, device="host").run(sample).outputs
    np.testing.assert_equal(module.run(sample).outputs, expected)
    checked = verify(module, sample)
    assert checked.problems == [] and checked.total.error == 0


def test_its_instructions_are_refused_by_the_assembler_and_by_the_rtl():
    with pytest.raises(tw.TilewrightError, match=r"0 \(lookup\).* set units.lookup=true"):
        tw.assemble("lookup input=300 output=400\nend", without("lookup"))
    with pytest.raises(RtlFault, match="instruction 0 is illegal"):
        run_program(without(*UNITS, *GENERAL), *with_program([Lookup(), End()], TINY, np.zeros(64)))


def test_its_intrinsics_are_listed_under_the_key_that_brings_them_back():
    def names(intrinsics):
        return {intrinsic.name for intrinsic in intrinsics}

    config = without("lookup", "elementwise")
    absent = {key: names(intrinsics) for key, intrinsics in absent_intrinsics(config).items()}
    assert absent == {
        "units.elementwise": {"vector_add", "vector_multiply", "vector_prelu"},
        "units.lookup": {"vector_lookup"},
    }
    lost = names(accelerator_intrinsics(TINY)) - names(accelerator_intrinsics(config))
    with_epilogues = lost - set().union(*absent.values())
    endings = ("_lookup", "_add", "_multiply", "_prelu")
    assert lost > with_epilogues and all(name.endswith(endings) for name in with_epilogues)
    assert not any(name.endswith(endings) for name in names(accelerator_intrinsics(config)))
    assert absent_intrinsics(TINY) == {}


@pytest.mark.parametrize("value", ["false", "0", "off", False, 0])
def test_a_key_takes_any_usual_way_to_say_no(value, tmp_path):
    (tmp_path / "mine.toml").write_text("[units]\npool = false")
    assert tw.Config().override({"units.pool": value}) == tw.Config.load(tmp_path / "mine.toml")
    with pytest.raises(tw.TilewrightError, match=r"units.pool = 2: should be true or false"):
        tw.Config().override({"units.pool": 2})
