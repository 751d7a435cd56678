import itertools

import pytest

from tilewright import Config
from tilewright.accel.memories import SCRATCHPADS, capacity_bytes
from tilewright.hw_rtl.synthesis.area_model import estimate, lut_equivalents
from tilewright.hw_rtl.synthesis.parts import PARTS, Resources, total
from tilewright.hw_rtl.synthesis.units import UNITS

SIDES = [4, 8, 16, 32, 64]
KIB = [16 << n for n in range(9)]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        *((key, SIDES) for key in ("gemm.block_in", "gemm.block_out")),
        ("vector.lanes", [4, 8, 16]),
        ("sram.activation_kib", KIB[4:]),
        ("sram.weight_kib", KIB[3:]),
    ],
)
def test_more_hardware_takes_more_area(key, values):
    areas = [lut_equivalents(total(estimate(Config().override({key: v})).values())) for v in values]
    assert all(smaller < larger for smaller, larger in itertools.pairwise(areas))


@pytest.mark.parametrize("unit", ["dma", "activation_memory"])
def test_a_wider_bus_takes_more_luts_where_it_passes(unit):
    """The whole design may shrink, since a weight tile is then written in fewer pieces."""
    configs = [Config().override({"dram.bytes_per_cycle": width}) for width in SIDES]
    luts = [estimate(config)[unit].luts for config in configs]
    assert all(smaller < larger for smaller, larger in itertools.pairwise(luts))


@pytest.mark.parametrize("preset", ["tiny", "default", "large"])
def test_the_estimate_has_room_for_every_multiplier_and_byte(preset):
    config = Config.load(preset)
    units = estimate(config)
    assert units.keys() == UNITS.keys()
    assert units["array"].dsps == config.multipliers
    bits = 8 * sum(capacity_bytes(memory, config) for memory in SCRATCHPADS)
    assert total(units.values()).brams * 18 * 1024 >= bits


@pytest.mark.parametrize("unit", ["pool", "elementwise", "lookup", "move", "alu"])
def test_leaving_a_unit_out_saves_area(unit):
    whole, without = (Config().override({f"units.{unit}": built}) for built in (True, False))
    areas = [lut_equivalents(total(estimate(config).values())) for config in (without, whole)]
    assert areas[0] < areas[1]


def test_a_part_names_each_resource_that_it_lacks():
    part = PARTS["ecp5-85f"]
    assert part.shortfalls(part.capacity) == []
    assert part.shortfalls(Resources(90_000, 1, 157, 1)) == [
        "90,000 LUTs of 83,640",
        "157 DSPs of 156",
    ]
